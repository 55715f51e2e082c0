"""Gives SB3 a record of each episode, unless a `Monitor` inside the game does."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnvWrapper, VecMonitor

from vecenv.adapters.common.agent_infos import Info, has_infos
from vecenv.adapters.common.runners import all_or_reset
from vecenv.adapters.sb3.env import AgentVecEnv, Step
from vecenv.errors import ServiceError
from vecenv.runner.batch import parts_of
from vecenv.runner.runner import Runner, engine_of
from vecenv.table.episodes import Episodes


class Monitored(VecMonitor):
    """Adds a record to the info of each finished episode, from the runner's own sums.

    Being a `VecMonitor` makes `evaluate_policy` count only the episodes that have a record, which
    leaves out those that a fault cut short.
    """

    def __init__(self, envs: Runner) -> None:
        self.runner = envs
        self._view = view = AgentVecEnv(envs)
        VecEnvWrapper.__init__(self, view)
        self.metadata, self.reset_infos = view.metadata, view.reset_infos
        self._began = time.monotonic()
        self._has_monitor = [False] * view.num_envs
        with contextlib.suppress(ServiceError):
            self._has_monitor = view.env_is_wrapped(Monitor)
        if any(self._has_monitor):
            engine_of(envs).keep_every_info(even_if_declined=True)

    def getattr_depth_check(self, name: str, already_found: bool) -> str | None:
        """SB3 refuses a name that two layers have, but these two are one to the user."""
        return self._view.getattr_depth_check(name, already_found)

    def reset(self) -> Any:
        obs = self._view.reset()
        self.reset_infos = self._view.reset_infos
        return obs

    @all_or_reset
    def step_wait(self) -> Step:
        batch = self.runner.step_wait()
        step = self._view.present(batch)
        for info in step[3] if has_infos(batch) else ():
            if "episode" in info and not isinstance(info["episode"], Mapping):
                del info["episode"]  # SB3 would take it for a record
        if (episodes := parts_of(batch).episodes) is not None:
            self._add_records(step[3], episodes)
        return step

    def _add_records(self, infos: list[Info], episodes: Episodes) -> None:
        limit = self.runner.spec.max_episode_steps
        elapsed_s = round(time.monotonic() - self._began, 6)
        columns = episodes.envs.tolist(), episodes.lengths.tolist(), episodes.returns.tolist()
        for env, length, returns in zip(*columns, strict=True):
            for slot, earned in enumerate(returns, env * len(returns)):
                # A Monitor may go on over several lives, but never learns of the runner's limit.
                if not self._has_monitor[slot] or length == limit:
                    info, record = infos[slot], {"r": earned, "l": length, "t": elapsed_s}
                    info["episode"] = {**record, **info["episode"]} if "episode" in info else record

    def close(self) -> None:
        self._view.close()
