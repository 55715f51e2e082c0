"""Run game binaries so that they are found, watched, restarted and never left behind."""

from vecenv.supervisor.command import Command, Listening, Prints
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.lifecycle import State, Supervisor
from vecenv.supervisor.ports import reserve_port

__all__ = ["Command", "Listening", "Prints", "ProcessInfo", "State", "Supervisor", "reserve_port"]
