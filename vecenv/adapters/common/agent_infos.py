"""Gives each agent its part of a game's info."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vecenv.runner.batch import Batch, parts_of
from vecenv.spec.figures import is_mapping

Info = dict[Any, Any]


def agent_infos(info: Mapping[Any, Any], agents: Sequence[Any]) -> list[Info]:
    """A dict per agent: the game's own entries, and then those filed under that agent's name."""
    if info.keys().isdisjoint(agents):
        return [{**info} for _ in agents]
    filed = {agent: info[agent] for agent in agents if is_mapping(info.get(agent))}
    shared = {key: value for key, value in info.items() if key not in filed}
    return [{**shared, **filed.get(agent, {})} for agent in agents]


def has_infos(batch: Batch) -> bool:
    """If not, its `infos` and `reset_infos` are all empty, and need not be built."""
    parts = parts_of(batch)
    return bool(parts.infos or parts.reset_infos)


def slot_infos(
    infos: Sequence[Info], games: Iterable[int], agents: Sequence[Any]
) -> dict[int, Info]:
    """By slot, the infos of the agents in those of `games` whose info is not empty."""
    return {
        slot: own
        for game in filter(infos.__getitem__, games)
        for slot, own in enumerate(agent_infos(infos[game], agents), game * len(agents))
    }


def add_game_infos(by_slot: list[Info], batch: Batch, agents: Sequence[Any]) -> None:
    """Put the games' entries before a trainer's own, which win where the keys are the same."""
    if has_infos(batch):
        for slot, own in slot_infos(batch.infos, range(len(batch)), agents).items():
            own.update(by_slot[slot])
            by_slot[slot] = own
