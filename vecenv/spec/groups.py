"""What a runner's batches hold: the roster, its groups and their spaces."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.errors import ConfigError, GroupError
from vecenv.spec.family import Family
from vecenv.spec.game import GameSpec
from vecenv.spec.spaces import Leaf, array_leaves, leaves, signature, zeros

MASK_KEY = "action_mask"
OBSERVATION_KEY = "observation"


class Autoreset(str, enum.Enum):
    """When an env whose episode has ended begins the next."""

    SAME_STEP = "same_step"
    NEXT_STEP = "next_step"
    DISABLED = "disabled"


class InfoPolicy(str, enum.Enum):
    """Which of the games' infos reach the caller."""

    FINAL = "final"
    ALL = "all"
    NONE = "none"


@dataclass(frozen=True)
class GroupSpec:
    """A group, which is the agents of a game that have equal observation and action spaces.

    Attributes:
        name: The group's key in `spec.groups` and `batch.groups`, made from its agents' names.
        agents: Its agents, in roster order.
        indices: Their places in the roster.
        observation_space: The space of one agent's observation.
        action_space: The space of one agent's action.
    """

    name: str
    agents: tuple[Any, ...]
    indices: tuple[int, ...]
    observation_space: Space[Any]
    action_space: Space[Any]


@dataclass(frozen=True)
class Spec:
    """What a runner's batches hold. It is the runner's `spec`.

    Attributes:
        name: The exact game, version included, or `None` if that is not known.
        agents: The roster, in the game's order.
        groups: A `GroupSpec` for each group, by its name.
        state_space: The global state's space, or `None` if batches have no state.
        max_episode_steps: The longest possible episode, or `None` if no limit is known.
        family: The `Family` whose statistics are kept, or `None`.
    """

    name: str | None
    agents: tuple[Any, ...]
    groups: Mapping[str, GroupSpec]
    state_space: Space[Any] | None
    max_episode_steps: int | None
    family: Family | None

    @property
    def observation_space(self) -> Space[Any]:
        """One agent's observation space. With several groups, this raises `GroupError`."""
        return self.groups[only_group(self.groups, "observation_space")].observation_space

    @property
    def action_space(self) -> Space[Any]:
        """One agent's action space. With several groups, this raises `GroupError`."""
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
    pairs = list(zip(game.observation_spaces, game.action_spaces, strict=True))
    groups: dict[str, GroupSpec] = {}
    numbers: dict[str, int] = {}
    for indices in _alike_agents(game.agents, pairs):
        agents = tuple(game.agents[index] for index in indices)
        name = stem = name_group(agents)
        while name in groups:
            numbers[stem] = numbers.get(stem, 1) + 1
            name = f"{stem}_{numbers[stem]}"
        observation, action = pairs[indices[0]]
        groups[name] = GroupSpec(name, agents, tuple(indices), _unmask(observation, action), action)
    return list(groups.values())


def _alike_agents(agents: Sequence[Any], pairs: Sequence[tuple[Any, Any]]) -> list[list[int]]:
    """Spaces have no hash, so each pair is compared with those in its own and the next buckets."""
    members: dict[int, list[int]] = {}  # by the index of the group's first agent
    first_with: dict[tuple[int, int], int] = {}  # most agents share their very objects
    buckets: dict[tuple[Hashable, int], list[int]] = {}
    for index, (agent, pair) in enumerate(zip(agents, pairs, strict=True)):
        identity = id(pair[0]), id(pair[1])
        if identity not in first_with:
            parts = leaves(pair[0], f"the observation space of agent {agent!r}")
            whose = f"the action space of agent {agent!r}"
            parts += array_leaves(pair[1], whose, "can be observed but cannot be an action")
            kind = tuple(frozenset(map(repr, (signature(s) or {}).items())) for s in pair)
            bucket = _bounds_bucket(parts)
            near = [
                first for step in (-1, 0, 1) for first in buckets.get((kind, bucket + step), ())
            ]
            first_with[identity] = min((i for i in near if pairs[i] == pair), default=index)
            if first_with[identity] == index:
                buckets.setdefault((kind, bucket), []).append(index)
        members.setdefault(first_with[identity], []).append(index)
    return list(members.values())


def _bounds_bucket(parts: Sequence[Leaf]) -> int:
    """Differs by at most 1 between spaces whose bounds Gymnasium takes for equal."""
    boxes = [leaf.space for leaf in parts if isinstance(leaf.space, spaces.Box)]
    bounds = np.concatenate([[0.0], *[np.ravel((box.low, box.high)) for box in boxes]])
    # Bounds are equal within a relative 1e-5, which asinh turns into an absolute one.
    return int(np.arcsinh(np.where(np.isfinite(bounds), bounds, 0)).mean() // 2e-5)


def name_group(agents: Sequence[Any]) -> str:
    """`adversary` for adversary_0 and adversary_1; `bob_alice` for bob_0 and alice_0."""
    stems = dict.fromkeys(re.sub(r"[_\- ]?\d+$", "", str(agent)) or "agent" for agent in agents)
    return "_".join(stems) if len(stems) <= 3 else "agents"


def has_mask_entry(observation: Space[Any]) -> bool:
    return isinstance(observation, spaces.Dict) and MASK_KEY in observation.spaces


def carries_mask(observation: Space[Any], action: Space[Any]) -> bool:
    """Whether the mask is taken out of the observation.

    That of any action but a `Discrete` stays there, since the runner does not enforce it.
    """
    return has_mask_entry(observation) and isinstance(action, spaces.Discrete)


def idle_column(game: GameSpec, action: Any) -> int:
    """Where the action of an agent who does not act is, in the mask of a `Discrete` space."""
    return 0 if game.idle_action is None else int(game.idle_action - action.start)


def idle_action(game: GameSpec, action: Any) -> Any:
    """What stands in for the action of an agent who does not act."""
    if isinstance(action, spaces.Discrete):
        return int(action.start) + idle_column(game, action)
    return zeros(action)


def _unmask(observation: Any, action: Space[Any]) -> Space[Any]:
    if not carries_mask(observation, action):
        return observation
    rest = [(key, part) for key, part in observation.spaces.items() if key != MASK_KEY]
    if [key for key, _ in rest] == [OBSERVATION_KEY]:
        return rest[0][1]
    return spaces.Dict(rest)


def difference(game: GameSpec, first: GameSpec) -> str | None:
    """What the game has that keeps it from sharing arrays with the first."""
    if game.agents != first.agents:
        return f"agents {list(game.agents)}, not {list(first.agents)}"
    ours = (*game.observation_spaces, *game.action_spaces, game.state_space)
    theirs = (*first.observation_spaces, *first.action_spaces, first.state_space)
    # Agents mostly share one space object, and comparing is slow at hundreds of envs.
    distinct = {(id(a), id(b)): (a, b) for a, b in zip(ours, theirs, strict=True)}
    for space, expected in distinct.values():
        if space is not expected and signature(space) != signature(expected):
            return f"the space {space}, not {expected}"
    return None


def check_alike(env_id: int, game: GameSpec, first: GameSpec) -> None:
    if (found := difference(game, first)) is not None:
        raise ConfigError(
            f"env {env_id} has {found}: all envs of a runner must have the same agents and spaces, "
            "unless make() is given pad=True"
        )


def longest_limit(specs: Sequence[GameSpec]) -> int | None:
    limits = [spec.max_episode_steps for spec in specs]
    return max(filter(None, limits)) if all(limits) else None


def common_spec(specs: Sequence[GameSpec]) -> GameSpec:
    """The first env's spec with the longest time limit of any, once all have proved alike."""
    common = dataclasses.replace(specs[0], max_episode_steps=longest_limit(specs))
    group_agents(common)  # says best what is wrong with a space that cannot be batched
    if common.state_space is not None:
        leaves(common.state_space, "the state space")
    for env, spec in enumerate(specs):
        check_alike(env, spec, common)
    return common
