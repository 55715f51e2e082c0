"""Tells whether a journal can replay a game, by keeping one and playing its tapes in new games.

Each game has a worker of its own, as after a crash. Nothing that happens here is a finding: a game
that cannot be replayed trains as well as any other.
"""

from __future__ import annotations

import collections
import time
from typing import Any

from vecenv.checking.examiner import CheckPlan, CheckProgress
from vecenv.checking.unlogged import unlogged
from vecenv.errors import GameError, VecEnvError
from vecenv.factory import make
from vecenv.runner import traces
from vecenv.runner.runner import Runner, engine_of
from vecenv.store import stored

_Stored = dict[str, Any]  # a tape, as a checkpoint holds it

_STEPS = 200  # of one episode at most, and of all together at least
_FEWEST_EPISODES, _MOST_EPISODES = 3, 10
_SHARE = 0.2  # of the time to play

_WHOLE_BATCHES = "It is a batched game whose rows cannot be stepped and reset apart."
_SHARED_ROWS = (
    "Its rows depend on each other, since it repeats when it has only one. Give each row a "
    "generator of its own, made from that row's seed."
)
_ENTROPY = (
    "It differs even when the whole run is played again, so it draws fresh entropy or runs in "
    "real time."
)
_SEEDED_ONCE = (
    "It takes a seed only when it is built. Make its generator from the seed that reset() gets."
)
_LEFTOVERS = (
    "It keeps something from earlier episodes, since it repeats when those are played first. Set "
    "all of its state in reset()."
)


def judge_replays(
    plan: CheckPlan, progress: CheckProgress, timeout_s: float
) -> tuple[bool | None, str]:
    """Whether it can be replayed, or `None` if that cannot be told; and why, unless it can."""
    if not progress.takes_any_rows:
        return False, _WHOLE_BATCHES
    try:
        with unlogged():
            obstacle = _Trials(plan, timeout_s).obstacle(2 if progress.is_batched else 1)
    except VecEnvError as error:
        return None, f"With a seed for each episode, {_reason(error)}."
    return obstacle is None, obstacle or ""


class _Trials:
    def __init__(self, plan: CheckPlan, timeout_s: float) -> None:
        self._plan, self._timeout_s = plan, timeout_s

    def obstacle(self, rows: int) -> str | None:
        tapes = self._record(rows)
        # Backwards, so that no episode comes after those that it came after in the run.
        if (difference := self._difference(tapes[::-1])) is None:
            return None
        return f"{difference} {self._cause(tapes, rows)}"

    def _cause(self, tapes: list[_Stored], rows: int) -> str:
        if self._difference(tapes) is not None:
            return _ENTROPY if rows == 1 else self._cause_in_batch()
        first, other = tapes[0], self._plan.seeds[1]
        ignores_seed = self._difference([{**first, "seed": other}]) is None
        if ignores_seed and self._difference([{**first, "built_with": other}]) is not None:
            return _SEEDED_ONCE
        return _LEFTOVERS

    def _cause_in_batch(self) -> str:
        tapes = self._record(1)
        return _SHARED_ROWS if self._difference(tapes[::-1]) is None else self._cause(tapes, 1)

    def _runner(self, seeds: list[int]) -> Runner:
        return make(
            self._plan.factory,
            len(seeds),
            workers=1,
            seed=seeds,
            journal=True,
            autoreset="disabled",
            max_episode_steps=self._plan.max_episode_steps,
            max_restarts=0,
            start_timeout_s=self._timeout_s,
            reset_timeout_s=self._timeout_s,
            step_timeout_s=self._timeout_s,
        )

    def _record(self, rows: int) -> list[_Stored]:
        """The first episodes of env 0. Long ones are cut."""
        tapes: list[_Stored] = []
        steps, budget_s = min(_STEPS, self._plan.steps), self._plan.seconds * _SHARE
        with self._runner(self._plan.seeds[:rows]) as envs:
            envs.reset()
            until = time.monotonic() + budget_s
            while True:
                _play_episode(envs, steps, time.monotonic() + budget_s / _FEWEST_EPISODES)
                saved = envs.state_dict()["envs"][0]
                if saved["episode"] is None:
                    raise GameError(f"an episode was not kept: {saved['obstacle']}")
                tapes.append(saved["episode"])
                enough = sum(tape["steps"] for tape in tapes) >= steps or time.monotonic() > until
                if len(tapes) >= (_FEWEST_EPISODES if enough else _MOST_EPISODES):
                    return tapes
                envs.reset(env_ids=0)

    def _difference(self, tapes: list[_Stored]) -> str | None:
        """Where one new game first leaves these tapes, if it does."""
        with self._runner([tapes[0]["built_with"]]) as envs:
            for tape in [stored.read_tape(each, 0) for each in tapes]:
                try:
                    collections.deque(traces.play(engine_of(envs), tape), maxlen=0)
                except GameError as error:
                    return f"In episode {tape.index + 1}, played again, {_reason(error)}."
        return None


def _reason(error: VecEnvError) -> str:
    failure = getattr(error, "failure", None)
    return (str(error).partition("\n")[0] if failure is None else failure.cause).rstrip(".")


def _play_episode(envs: Runner, steps: int, until: float) -> None:
    for _ in range(steps):
        done = envs.step(envs.sample_actions(envs.observe())).done
        if done[1:].any():
            envs.reset(env_ids=1)
        if done[0] or time.monotonic() > until:
            return
