"""Takes the episodes from a batch or a rollout, and turns them into lines, all as columns.

A large batch ends thousands of episodes in a step, and an object and a dict for each would cost
several times as much as playing them.
"""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from vecenv.episode_log.records import to_line
from vecenv.runner.batch import Batch, parts_of
from vecenv.spec.family import Family
from vecenv.spec.nested import to_array
from vecenv.table.episodes import OUTCOMES, Episode, Episodes, as_columns, mean_return
from vecenv.table.kernels import is_ascending

_OUTCOMES = [json.dumps(outcome and outcome.value) for outcome in OUTCOMES]


class Played(Protocol):
    """A `Batch` or a `Rollout`."""

    @property
    def episodes(self) -> Sequence[Episode]: ...

    @property
    def faulted(self) -> np.ndarray: ...


class Finished(NamedTuple):
    """Episodes, and for each the env steps that were taken after the step that ended it."""

    episodes: Episodes
    later: np.ndarray

    def identities(self) -> list[tuple[int, int]]:
        return list(zip(self.episodes.envs.tolist(), self.episodes.indices.tolist(), strict=True))


def finished_in(played: Played, family: Family | None) -> Finished | None:
    if isinstance(played, Batch):
        if (episodes := parts_of(played).episodes) is None:
            return None
        if not is_ascending(episodes.envs):
            episodes = episodes.take(episodes.envs.argsort())
        return Finished(episodes, np.zeros_like(episodes.envs))
    if (ended := getattr(played, "_ended", None)) is not None:
        if (columns := ended.columns()) is None:
            return None
        episodes, steps = columns
    elif listed := played.episodes:  # a rollout that was unpickled, or built by its user
        episodes = as_columns(listed, family)
        if listed[0].step is None:
            return Finished(episodes, np.zeros_like(episodes.envs))
        steps = [each.step for each in listed]
    else:
        return None
    so_far = (~to_array(played.faulted)).sum(axis=1).cumsum()  # faulted steps are not counted
    return Finished(episodes, so_far[-1] - so_far[steps])


def episode_lines(run: str, episodes: Episodes, steps: Iterable[int]) -> list[str]:
    """A line for each episode, spelt as `to_line` would."""
    opening = to_line(run, "episode").removesuffix("}\n")
    lengths, absentees, outcomes, returns, figures, reported = episodes.record_lists()
    keys = [f"{json.dumps(name)}: " for name in episodes.names]
    tags = {tag: json.dumps(tag) for tag in set(episodes.tags)}
    rows = zip(
        steps,
        episodes.envs.tolist(),
        lengths,
        returns,
        absentees,
        outcomes,
        map(_figures, itertools.repeat(keys), figures, reported) if keys else [""] * len(lengths),
        episodes.indices.tolist(),
        episodes.seeds,
        episodes.tags,
        strict=True,
    )
    return [
        f'{opening}, "steps": {at}, "env": {env}, "length": {length}, '
        f'"returns": [{", ".join(map(_number, earned))}], '
        f'"mean_return": {_number(mean_return(earned, absent))}, '
        f'"outcome": {_OUTCOMES[outcome]}, "figures": {{{named}}}, "index": {index}, '
        f'"seed": {"null" if seed is None else seed}, "tag": {tags[tag]}{_absent(absent)}}}\n'
        for at, env, length, earned, absent, outcome, named, index, seed, tag in rows
    ]


def _absent(agents: tuple[int, ...]) -> str:
    return f', "absent": {list(agents)}' if agents else ""


def _figures(keys: list[str], values: list[float], reported: list[bool]) -> str:
    return ", ".join(itertools.compress(map(str.__add__, keys, map(_number, values)), reported))


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else "null"
