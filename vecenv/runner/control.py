"""What the package's own loops and adapters need of a runner beyond its public methods."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.errors import ConfigError
from vecenv.runner.batch import Batch
from vecenv.runner.batch_rows import with_next_episodes
from vecenv.runner.env_state import AWAITED, ENDED, NEXT_READY, NO_EPISODE
from vecenv.runner.journal.playback import Playback
from vecenv.runner.runner import Runner
from vecenv.spec.groups import Autoreset, Spec
from vecenv.spec.seeding import episode_seed
from vecenv.spec.spaces import leaves, nest
from vecenv.store.tape import Tape
from vecenv.supervisor.interrupts import Hold
from vecenv.table.layout import ACTING, Frame, Layout
from vecenv.table.stats import Episode, as_episode
from vecenv.worker.abilities import restarts_ended_rows, working_modes

# In a runner's notes: its total of steps when a rollout last ended.
COLLECTED_UNTIL = "collected_until"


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


class Totals(NamedTuple):
    """Three of the counts in `stats.summary()`, cheap enough to ask for at every step."""

    steps: int
    episodes: int
    faults: int


def totals(envs: Runner) -> Totals:
    steps = episodes = faults = 0
    for tally in envs._recorder.tallies:
        steps += tally.steps
        episodes += tally.episodes
        faults += tally.faults
    return Totals(steps, episodes, faults)


def status(envs: Runner, env: int) -> EnvStatus:
    envs._guard.settle()
    state = envs._scheduler.states[env]
    episode = state.episode
    return EnvStatus(state.is_awaited(), episode is NO_EPISODE, episode in (ENDED, NEXT_READY))


def version(envs: Runner) -> int:
    """Return a count of resets and steps, by which a loop can tell that another has been here."""
    return envs._presenter.version


def rosters(envs: Runner) -> list[Sequence[Any]]:
    """Each env's own agents, which are fewer than the runner's where it is padded."""
    return [spec.agents for spec in envs._scheduler.own_specs] or [envs.agents] * envs.num_envs


def was_loaded(envs: Runner) -> bool:
    return envs._loaded_at is not None


def just_loaded(envs: Runner) -> tuple[Batch, np.ndarray] | None:
    """Return the batch of `load_state_dict`, and which of its rows begin an episode.

    Return `None` if nothing has been loaded, or if an env has moved since.
    """
    batch, scheduler = envs._presenter.latest, envs._scheduler
    if envs._loaded_at != version(envs) or len(batch) < envs.num_envs:
        return None
    if any(scheduler.having(state, envs._everyone) for state in (NO_EPISODE, AWAITED)):
        return None
    journal = scheduler.journal
    tapes = [None] * envs.num_envs if journal is None else journal.tapes
    batch = envs._presenter.present(batch._envs, batch._delivery)  # the caller's may be edited
    return batch, np.array([tape is None or not tape.steps for tape in tapes])


def play_tape(envs: Runner, tape: Tape) -> Iterator[Batch]:
    """Yield the batches of a tape, or raise what keeps it from playing to its end.

    The runner must have one env and a journal.
    """
    envs._recovery.reseed([0], [episode_seed(tape.seed, -tape.index)])
    playback = Playback(envs._scheduler, {0: tape})
    rounds = playback.play()
    while True:
        with envs._guard.call():
            rows = next(rounds, None)
            if playback.failed:
                raise playback.failed[0]
            if rows is None:
                return
            batch = envs._presenter.present(*rows)
        yield batch


def layout_of(envs: Runner) -> Layout:
    layout: Layout = envs._scheduler.buffers.layout
    return layout


def watchers(envs: Runner) -> list[Callable[[Any], None]]:
    """The recorder's own list, to add to and remove from."""
    return envs._recorder.watchers


def latest_episodes(envs: Runner) -> list[Episode]:
    """Unlike `stats.episodes`, this does not make the runner build an object for each later one."""
    return list(map(as_episode, envs._recorder.recent))


def notes(envs: Runner) -> dict[str, Any]:
    """Plain data that `state_dict` saves with the runner, and `load_state_dict` replaces."""
    return envs._notes


def cancel_pending(envs: Runner) -> None:
    """Stop waiting for every step under way, so that the runner accepts a reset."""
    with Hold():
        envs._guard.settle()
        envs._scheduler.abandon(envs._scheduler.having(AWAITED, envs._everyone))


class CancelOnError:
    """A context that calls `cancel_pending` if anything is raised in it, Ctrl-C included.

    Trainers recover from an error with a reset, which a step under way would bar. This is not a
    generator, because one that a second Ctrl-C left suspended would cancel later steps when it was
    collected.
    """

    def __init__(self, envs: Runner) -> None:
        self._envs = envs

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is not None:
            cancel_pending(self._envs)


@contextlib.contextmanager
def uncounted(envs: Runner) -> Iterator[None]:
    """A context whose steps and episodes stay out of the statistics."""
    scheduler = envs._scheduler
    counted = scheduler.counts_play
    if COLLECTED_UNTIL in envs._notes:
        envs._notes[COLLECTED_UNTIL] = -1  # the total will not show that the envs have moved
    try:
        scheduler.counts_play = False
        yield
    finally:
        scheduler.counts_play = counted


@contextlib.contextmanager
def seeded_aside(envs: Runner) -> Iterator[None]:
    """A context after which the runner has its earlier seeds again, whatever it was given inside.

    Games cannot go back in their random streams, so on the way out they are reset with new seeds
    that derive from the earlier ones.
    """
    recovery, rng = envs._recovery, envs._rng
    streams, states = recovery.streams(), envs._scheduler.states
    upcoming = [state.upcoming for state in states]
    try:
        try:
            yield
        finally:
            with Hold():
                recovery.branch(envs._everyone, streams)
                for state, index in zip(states, upcoming, strict=True):
                    state.upcoming = index
                envs._rng = rng
        envs.reset()
    finally:
        recovery.restore_unused(streams)
        for state, index in zip(states, upcoming, strict=True):
            state.upcoming = state.upcoming if index else 0  # a first reset is as if none had been


def unseen_agents(batch: Batch) -> np.ndarray:
    """Return an (E, A) mask of the agents who do not act and see only zeros.

    Rows that are `done` are judged by their final frame.
    """

    def among(frame: Frame, rows: np.ndarray) -> np.ndarray:
        unseen: np.ndarray = rows[:, None] & ~frame[ACTING]
        for group in batch._reader.layout.groups if unseen.any() else ():
            columns = np.array(group.spec.indices)
            envs, members = np.nonzero(unseen[:, columns])
            for array in frame[group.obs]:
                shown = _nonzero(array[envs, members])
                unseen[envs, columns[members]] &= ~shown.any(axis=tuple(range(1, shown.ndim)))
        return unseen

    unseen = among(batch._frame, ~batch.done)
    return unseen | among(batch._final, batch.done) if batch.done.any() else unseen


def _nonzero(array: np.ndarray) -> np.ndarray:
    if not array.dtype.hasobject:
        return array
    return np.array([value is not None for value in array.flat], bool).reshape(array.shape)


def check_begins_episodes(envs: Runner) -> None:
    """Raise unless an ended env can begin its next episode while the others wait."""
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
    """Begin the ended envs' next episodes, and return the batch that same-step mode would give."""
    if envs.autoreset is Autoreset.SAME_STEP or not batch.done.any():
        return batch
    rows = np.flatnonzero(batch.done)
    ended = batch.env_ids[rows]
    # With copy=False these are lent, and the reset writes over them.
    frame, results = ([a.copy() for a in arrays] for arrays in (batch._frame, batch._results()))
    own = Batch(batch._reader, batch._envs, frame, results, batch._last_frames, batch._delivery)
    if envs.autoreset is Autoreset.NEXT_STEP:
        send_resets(envs, ended)
        begun = envs.recv(env_ids=ended)
    else:
        begun = envs.reset(env_ids=ended)
    return as_latest(envs, with_next_episodes(own, rows, begun))


def send_resets(envs: Runner, ended: np.ndarray) -> None:
    """Begin the next episodes of envs that have ended, and leave their first frames to `recv`."""
    if envs.autoreset is Autoreset.NEXT_STEP:
        envs.send(unused_actions(envs.spec, len(ended)), ended)
        return
    with envs._guard.call():
        envs._scheduler.start_reset(tuple(sorted(ended.tolist())), None, None)


def as_latest(envs: Runner, batch: Batch) -> Batch:
    """Make `batch` the one that `sample_actions()` uses by default, and return it."""
    envs._presenter.latest = batch
    return batch


def steps_subsets(envs: Runner) -> bool:
    return envs._game.steps_subsets or envs.num_envs == 1


def check_first_ready(envs: Runner) -> None:
    if not steps_subsets(envs):
        raise ConfigError(
            "the game cannot step some of its envs without the others; leave first_ready out"
        )


def unused_actions(spec: Spec, count: int) -> dict[str, Any]:
    """Return zeros by group, as the actions of `count` envs that will ignore them."""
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
