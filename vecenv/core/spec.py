"""What a runner's batches hold: the roster, its groups and their spaces."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gymnasium import Space, spaces

from vecenv.core.errors import ConfigError, GroupError
from vecenv.core.family import Family
from vecenv.core.game import GameSpec
from vecenv.core.spaces import leaves, signature

MASK_KEY = "action_mask"
OBSERVATION_KEY = "observation"


class Autoreset(str, enum.Enum):
    SAME_STEP = "same_step"
    NEXT_STEP = "next_step"
    DISABLED = "disabled"


class InfoPolicy(str, enum.Enum):
    FINAL = "final"
    ALL = "all"
    NONE = "none"


@dataclass(frozen=True)
class GroupSpec:
    """Agents with equal spaces. `indices` are their places in the roster; spaces are per agent."""

    name: str
    agents: tuple[Any, ...]
    indices: tuple[int, ...]
    observation_space: Space[Any]
    action_space: Space[Any]


@dataclass(frozen=True)
class Spec:
    """The shape of a runner's data.

    Attributes:
        name: The exact game, version included, where it is known.
        max_episode_steps: The longest possible episode, or `None` if no limit is known.
    """

    name: str | None
    agents: tuple[Any, ...]
    groups: Mapping[str, GroupSpec]
    state_space: Space[Any] | None
    max_episode_steps: int | None
    family: Family | None

    @property
    def observation_space(self) -> Space[Any]:
        """One agent's observation space. Needs a single group."""
        return self.groups[only_group(self.groups, "observation_space")].observation_space

    @property
    def action_space(self) -> Space[Any]:
        """One agent's action space. Needs a single group."""
        return self.groups[only_group(self.groups, "action_space")].action_space


def only_group(groups: Mapping[str, object], wanted: str) -> str:
    if len(groups) != 1:
        raise GroupError(
            f"the agents have unlike spaces, so there is no single {wanted}. Read "
            f"groups[name].{wanted} for each of {list(groups)}, or pass pad=True to make()"
        )
    return next(iter(groups))


def group_agents(game: GameSpec) -> list[GroupSpec]:
    """Group the roster by equal spaces, in order of first appearance."""
    members: list[list[int]] = []
    pairs = list(zip(game.observation_spaces, game.action_spaces, strict=True))
    for index, (agent, pair) in enumerate(zip(game.agents, pairs, strict=True)):
        leaves(pair[0], f"the observation space of agent {agent!r}")
        leaves(pair[1], f"the action space of agent {agent!r}")
        for indices in members:
            if pairs[indices[0]] == pair and _signatures(pairs[indices[0]]) == _signatures(pair):
                indices.append(index)
                break
        else:
            members.append([index])
    groups: list[GroupSpec] = []
    for indices in members:
        agents = tuple(game.agents[index] for index in indices)
        name = name_group(agents, [group.name for group in groups])
        observation, action = pairs[indices[0]]
        groups.append(GroupSpec(name, agents, tuple(indices), _unmask(observation, action), action))
    return groups


def name_group(agents: Sequence[Any], taken: Sequence[str] = ()) -> str:
    """`adversary` for adversary_0 and adversary_1; `bob_alice` for bob_0 and alice_0."""
    stems = dict.fromkeys(re.sub(r"[_\- ]?\d+$", "", str(agent)) or "agent" for agent in agents)
    stem = "_".join(stems) if len(stems) <= 3 else "agents"
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def carries_mask(observation: Space[Any], action: Space[Any]) -> bool:
    return (
        isinstance(observation, spaces.Dict)
        and MASK_KEY in observation.spaces
        and isinstance(action, spaces.Discrete)
    )


def _unmask(observation: Any, action: Space[Any]) -> Space[Any]:
    if not carries_mask(observation, action):
        return observation
    rest = [(key, part) for key, part in observation.spaces.items() if key != MASK_KEY]
    if [key for key, _ in rest] == [OBSERVATION_KEY]:
        return rest[0][1]
    return spaces.Dict(rest)


def _signatures(pair: Sequence[Space[Any] | None]) -> list[Any]:
    return [signature(space) for space in pair]


def check_alike(env_id: int, game: GameSpec, first: GameSpec) -> None:
    """Refuse an env that cannot share arrays with the first."""
    remedy = "all envs of a runner must have the same agents and spaces; make one runner per kind"
    if game.agents != first.agents:
        raise ConfigError(
            f"env {env_id} has agents {list(game.agents)}, not {list(first.agents)}: {remedy}"
        )
    ours = (*game.observation_spaces, *game.action_spaces, game.state_space)
    theirs = (*first.observation_spaces, *first.action_spaces, first.state_space)
    # Agents mostly share one space object, and comparing is slow at hundreds of envs.
    distinct = {(id(a), id(b)): (a, b) for a, b in zip(ours, theirs, strict=True)}
    for space, expected in distinct.values():
        if signature(space) != signature(expected):
            raise ConfigError(f"env {env_id} has the space {space}, not {expected}: {remedy}")
