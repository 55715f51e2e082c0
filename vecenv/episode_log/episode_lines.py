"""Writes episodes' records straight from their columns, as `to_json` would spell them.

A large batch ends thousands of episodes in a step, and an object and a dict for each would cost
several times as much as playing them.
"""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable

import numpy as np

from vecenv.table.episodes import OUTCOMES, Episodes, mean_return

_OUTCOMES = [json.dumps(outcome and outcome.value) for outcome in OUTCOMES]


def episode_lines(opening: str, episodes: Episodes, steps: Iterable[int]) -> list[str]:
    """A line for each episode. `opening` is a line with only the fields that every record has."""
    opening = opening.removesuffix("}\n")
    lengths, players, outcomes, returns, figures, reported = map(np.ndarray.tolist, episodes.record)
    keys = [f"{json.dumps(name)}: " for name in episodes.names]
    tags = {tag: json.dumps(tag) for tag in set(episodes.tags)}
    rows = zip(
        steps,
        episodes.envs.tolist(),
        lengths,
        returns,
        players,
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
        f'"mean_return": {_number(mean_return(earned, played))}, '
        f'"outcome": {_OUTCOMES[outcome]}, "figures": {{{named}}}, "index": {index}, '
        f'"seed": {"null" if seed is None else seed}, "tag": {tags[tag]}}}\n'
        for at, env, length, earned, played, outcome, named, index, seed, tag in rows
    ]


def _figures(keys: list[str], values: list[float], reported: list[bool]) -> str:
    return ", ".join(itertools.compress(map(str.__add__, keys, map(_number, values)), reported))


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else "null"
