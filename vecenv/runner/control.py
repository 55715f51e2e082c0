"""What the package's own loops and adapters need of a runner beyond its public methods."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from vecenv.core.abilities import restarts_ended_rows, working_modes
from vecenv.core.errors import ConfigError
from vecenv.core.interrupts import Hold
from vecenv.core.layout import ACTING, ALIVE, Frame
from vecenv.core.spaces import leaves, nest
from vecenv.core.spec import Autoreset, Spec
from vecenv.runner.batch import Batch
from vecenv.runner.env_state import AWAITED, ENDED, NEXT_READY, NO_EPISODE
from vecenv.runner.runner import Runner


class EnvStatus(NamedTuple):
    """Where one env stands.

    Attributes:
        stepping: Its step has been sent and not yet received.
        needs_reset: It has never been reset, or an error or an interrupt has stopped it.
        ended: Its latest row ended an episode, and the next has not been shown.
    """

    stepping: bool
    needs_reset: bool
    ended: bool


def status(envs: Runner, env: int) -> EnvStatus:
    envs._guard.settle()
    state = envs._scheduler.states[env]
    episode = state.episode
    return EnvStatus(state.is_awaited(), episode is NO_EPISODE, episode in (ENDED, NEXT_READY))


def version(envs: Runner) -> int:
    """Changes with every reset and step, so a loop can tell whether another has used the runner."""
    return envs._presenter.version


def notice(envs: Runner, topic: str) -> str | None:
    """The warning about its games that the runner has given on that topic, if any."""
    return envs._logs.said.get(topic)


def cancel_pending(envs: Runner) -> None:
    """Trainers recover from an error or Ctrl-C with a reset, which a step under way would bar."""
    with Hold():
        envs._guard.settle()
        envs._scheduler.abandon(envs._scheduler.having(AWAITED, envs._everyone))


@contextlib.contextmanager
def seeded_aside(envs: Runner) -> Iterator[None]:
    """Seeds given in here hold only in here. The games cannot go back, so they get new streams."""
    recovery, rng = envs._recovery, envs._rng
    streams = recovery.streams()
    try:
        try:
            yield
        finally:
            with Hold():
                recovery.branch_from(streams)
                envs._rng = rng
        envs.reset()
    finally:
        recovery.restore_unused(streams)


def unseen_agents(batch: Batch) -> np.ndarray:
    """(E, A): who waits and sees only zeros: in the last frame where `done`, else now."""

    def among(frame: Frame) -> np.ndarray:
        unseen: np.ndarray = frame[ALIVE] & ~frame[ACTING]
        for group in batch._reader.layout.groups if unseen.any() else ():
            for array in frame[group.obs]:
                seen = _nonzero(array).reshape(*array.shape[:2], -1).any(2)
                unseen[:, group.spec.indices] &= ~seen
        return unseen

    if not batch.done.any():
        return among(batch._frame)
    return np.where(batch.done[:, None], among(batch._final), among(batch._frame))


def _nonzero(array: np.ndarray) -> np.ndarray:
    if not array.dtype.hasobject:
        return array
    return np.array([value is not None for value in array.flat]).reshape(array.shape)


def check_begins_episodes(envs: Runner) -> None:
    """For loops and trainers that begin an ended env's next episode while the others wait."""
    game, mode = envs._game, envs.autoreset
    can = game.steps_subsets if mode is Autoreset.NEXT_STEP else restarts_ended_rows(game)
    if not can and envs.num_envs > 1:
        same_step = Autoreset.SAME_STEP in working_modes(game)
        raise ConfigError(
            f'with autoreset="{mode.value}" this game cannot begin one env\'s next episode while '
            "the others wait, as this needs; "
            + ('pass autoreset="same_step"' if same_step else "call the runner's step() yourself")
        )


def begin_next_episodes(envs: Runner, batch: Batch) -> Batch:
    """The batch that same-step mode gives for this step: ended envs show their next episode."""
    if envs.autoreset is Autoreset.SAME_STEP or not batch.done.any():
        return batch
    rows = np.flatnonzero(batch.done)
    ended = batch.env_ids[rows]
    # With copy=False these are lent, and the reset writes over them.
    frame = [array.copy() for array in batch._frame]
    results = [batch.rewards, batch.terminated, batch.truncated, batch.done]
    results = [*[array.copy() for array in results], batch.faulted, batch.env_ids]
    if envs.autoreset is Autoreset.NEXT_STEP:
        envs.send(_unused_actions(envs.spec, len(ended)), ended)
        begun = envs.recv(env_ids=ended)
    else:
        begun = envs.reset(env_ids=ended)
    for array, first in zip(frame, begun._frame, strict=True):
        array[rows] = first
    delivery = batch._delivery.with_reset_infos(begun._delivery.reset_infos)
    merged = Batch(batch._reader, batch._envs, frame, results, batch._last_frames, delivery)
    envs._presenter.latest = merged
    return merged


def _unused_actions(spec: Spec, count: int) -> dict[str, Any]:
    return {
        name: nest(
            group.action_space,
            [
                np.zeros((count, len(group.agents), *leaf.shape), leaf.dtype)
                for leaf in leaves(group.action_space)
            ],
        )
        for name, group in spec.groups.items()
    }
