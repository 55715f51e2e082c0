"""Gives each agent its part of a game's info."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vecenv.runner.batch import Batch, parts_of
from vecenv.spec.figures import is_mapping

Info = dict[Any, Any]


def has_infos(batch: Batch) -> bool:
    """If not, its `infos` and `reset_infos` are all empty, and need not be built."""
    parts = parts_of(batch)
    return bool(parts.infos or parts.reset_infos)


def split_infos(batch: Batch) -> tuple[list[Info], list[Info]]:
    """By game: the infos of the frames that are shown, and those of episodes that have ended."""
    shown = list(batch.infos)
    last: list[Info] = [{}] * len(batch)
    for game in batch.done.nonzero()[0].tolist():
        shown[game], last[game] = batch.reset_infos[game], batch.infos[game]
    return shown, last


def names_agents(infos: Sequence[Info], agents: Sequence[Any]) -> bool:
    """If not, all the agents of a game get the same entries."""
    return not set(agents).isdisjoint(itertools.chain.from_iterable(infos))


def agent_infos(info: Mapping[Any, Any], agents: Sequence[Any]) -> list[Info]:
    """A dict per agent: the game's own entries, and then those filed under that agent's name."""
    filed = {agent: info[agent] for agent in agents if is_mapping(info.get(agent))}
    shared = {key: value for key, value in info.items() if key not in filed}
    return [{**shared, **filed.get(agent, {})} for agent in agents]


def slot_infos(
    infos: Sequence[Info], agents: Sequence[Any], added: Sequence[Info] = ()
) -> list[Info]:
    """A new dict for each agent of each game.

    Args:
        infos: By game. It may be left empty if `added` is not.
        added: By game, a trainer's own entries, which come last.
    """
    if names_agents(infos, agents):
        by_slot = [own for info in infos for own in agent_infos(info, agents)]
        for own, entries in zip(by_slot, _repeated(added, len(agents)), strict=False):
            own.update(entries)
        return by_slot
    if infos and added:
        added = [{**info, **entries} for info, entries in zip(infos, added, strict=True)]
    # These dicts are most of a large step, and a copy is the quickest way to make one.
    return list(map(dict.copy, _repeated(added or list(map(dict, infos)), len(agents))))


def _repeated(items: Sequence[Info], times: int) -> Iterator[Info]:
    return itertools.chain.from_iterable(zip(*[items] * times, strict=True))
