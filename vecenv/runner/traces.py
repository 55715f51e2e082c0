"""Saves an engine's episode as a trace, and plays a trace's tape where the caller can watch."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from vecenv.arguments import require_int
from vecenv.errors import ConfigError, GameError
from vecenv.runner.batch import Batch
from vecenv.runner.checkpoints import set_attributes
from vecenv.runner.engine import Engine
from vecenv.runner.replay import Derailed
from vecenv.runner.states import DISABLED
from vecenv.spec.seeding import episode_seed
from vecenv.store import trace
from vecenv.store.tape import Tape
from vecenv.table.blocks import NO_BLOCK
from vecenv.table.episodes import Episode
from vecenv.worker.commands import Call, Command, Reply, Reset


def save(engine: Engine, path: Path, episode: Episode | int) -> None:
    with engine.guard:
        if (journal := engine.envs.journal) is None or engine.order.origin is None:
            raise ConfigError("only a journal keeps episodes; pass journal=True to make()")
        env = episode.env if isinstance(episode, Episode) else require_int("episode", episode, 0)
        engine.select(env)
        tape = journal.find(episode) if isinstance(episode, Episode) else journal.tapes[env]
        if tape is None:
            raise ConfigError(f"the journal does not have that episode of env {env}")
        trace.write(trace.describe(tape, None, engine.order.origin, engine.layout), path)


def play(engine: Engine, tape: Tape) -> Iterator[Batch]:
    """Yield the batches of a tape, or raise what keeps it from playing to its end.

    This is the plan that resuming follows, with its commands made as a caller's. The engine must
    have one env and a journal.
    """
    engine.envs.seeds.reseed([0], [episode_seed(tape.seed, -tape.index)])
    set_attributes(engine, 0, tape.attributes)
    engine.envs.states.upcoming[0], engine.envs.options[0] = tape.index, tape.options
    plan, batch, reply = engine.scheduler.recovery.replayer.replay(0, tape), None, None
    while True:
        try:
            command = plan.send(reply)
        except (StopIteration, Derailed) as end:
            command, reason = None, str(end) if isinstance(end, Derailed) else None
        if batch is not None:
            yield batch
        if command is None:
            break
        batch, reply = _carry_out(engine, command), Reply(command.rows)
    if reason is not None:
        raise GameError(reason, 0)


def _carry_out(engine: Engine, command: Command) -> Batch | None:
    ids = engine.everyone
    if isinstance(command, Call):
        engine.ask(ids, command.requests[0])
        return None
    if isinstance(command, Reset):
        return engine.reset(ids)
    with engine.guard:
        engine.scheduler.step(ids, DISABLED, True, NO_BLOCK)
    return engine.wait(ids)
