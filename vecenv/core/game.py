"""The protocol that a game meets: one instance at a time, or many written in place."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from vecenv.core.errors import ConfigError
from vecenv.core.family import Family
from vecenv.core.old_spaces import from_gym


@dataclass(frozen=True)
class GameSpec:
    """What a game declares before its first reset.

    Attributes:
        agents: Everyone who can ever appear. All per-agent sequences follow this order.
        observation_space, action_space: One space for all agents, or a sequence with one each.
        state_space: The global state's space, or `None` if there is none.
        max_episode_steps: The runner truncates an episode that is still going at this length.
        family: Which statistics to keep, unless the caller chooses others.
        name: The exact game, version included, where it is known.
        truncates_itself: The game keeps its own time limit, so `max_episode_steps` only informs.
        idle_action: The `Discrete` action that is legal for an agent who does not act, and that a
            `BatchedGame` is given for it. Default: the first.
        keeps_survivors: `alive` holds even for terminated agents, as after a battle won.

    The rest are for a `BatchedGame`:
        steps_subsets, resets_subsets: False if `step`, or `reset`, must be given all rows.
        resets_itself: "same_step" if the step that ends an episode writes its last frame to
            `out.final` and the next episode's first to `out`. "next_step" if an ended row's next
            step ignores its action and begins an episode. Either way, the game flags every agent
            on an episode's last step.
    """

    agents: Sequence[Any]
    observation_space: Space[Any] | Sequence[Space[Any]]
    action_space: Space[Any] | Sequence[Space[Any]]
    state_space: Space[Any] | None = None
    max_episode_steps: int | None = None
    family: Family | str | None = None
    name: str | None = None
    truncates_itself: bool = False
    _: KW_ONLY
    idle_action: int | None = None
    steps_subsets: bool = True
    resets_subsets: bool = True
    resets_itself: str | None = None
    keeps_survivors: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "agents", tuple(self.agents))
        if not self.agents or len(set(self.agents)) != len(self.agents):
            raise ConfigError(f"a game needs agents with distinct names, not {list(self.agents)}")
        for name in ("observation_space", "action_space", "state_space"):
            object.__setattr__(self, name, _converted(getattr(self, name), name != "state_space"))
        for spaces in (self.observation_spaces, self.action_spaces):
            if len(spaces) != len(self.agents):
                raise ConfigError(
                    f"the game has {len(self.agents)} agents but {len(spaces)} spaces; "
                    "give one space for all, or one each"
                )
        if self.resets_itself not in (None, "same_step", "next_step"):
            raise ConfigError(
                f'resets_itself must be None, "same_step" or "next_step": {self.resets_itself!r}'
            )
        for space in () if self.idle_action is None else self.action_spaces:
            if not (isinstance(space, Discrete) and space.contains(self.idle_action)):
                raise ConfigError(f"idle_action={self.idle_action!r} is no action of {space}")

    @property
    def observation_spaces(self) -> tuple[Space[Any], ...]:
        """One observation space per agent."""
        return self._each(self.observation_space)

    @property
    def action_spaces(self) -> tuple[Space[Any], ...]:
        """One action space per agent."""
        return self._each(self.action_space)

    def _each(self, spaces: Space[Any] | Sequence[Space[Any]]) -> tuple[Space[Any], ...]:
        if isinstance(spaces, Space) or not isinstance(spaces, Sequence):
            return (spaces,) * len(self.agents)
        return tuple(spaces)


def _converted(declared: Any, by_agent: bool) -> Any:
    """With any spaces of the old `gym` package as Gymnasium's."""
    if by_agent and isinstance(declared, (list, tuple)):
        if all(isinstance(space, Space) for space in declared):
            return declared
        distinct = {id(space): space for space in declared}
        converted = {key: from_gym(space) for key, space in distinct.items()}
        return [converted[id(space)] for space in declared]
    if declared is None or (isinstance(declared, Sequence) and not hasattr(declared, "spaces")):
        return declared
    return from_gym(declared)


class Timestep(NamedTuple):
    """What a game shows after a reset or a step. Build it with keywords.

    Per-agent values are sequences (or arrays) in roster order. The runner copies all of it before
    it calls the same game again, so a game may reuse its arrays and dicts.

    Attributes:
        obs: An observation per agent; `None` for one that has nothing to see, which shows as zeros.
        rewards: A number per agent, or one number that every agent in the episode gets.
        terminated, truncated: A flag per agent whose episode ends on this step, or one flag for
            all. An agent that is flagged leaves: it is shown once more, and may return later.
        state: The global state, if the spec has a space for it.
        avail_actions: A mask per agent over its actions: flat, or nested as its space's `sample`
            takes it. `None`, for all or for one, allows everything, unless the observation has an
            `action_mask` entry.
        alive: Who is in the game. Default: those with an observation. An agent that stops being
            alive without a flag still gets rewards, and its flag when the episode ends.
        acting: Whose action the next step needs. Default: everyone alive.
        info: Anything else. The family reads its figures here.
        done: Whether the episode is over. Default: when nobody is left alive and unflagged.
    """

    obs: Sequence[Any] | np.ndarray
    rewards: float | Sequence[float] | np.ndarray = 0.0
    terminated: bool | Sequence[bool] | np.ndarray = False
    truncated: bool | Sequence[bool] | np.ndarray = False
    state: Any = None
    avail_actions: Sequence[Any] | np.ndarray | None = None
    alive: Sequence[bool] | np.ndarray | None = None
    acting: Sequence[bool] | np.ndarray | None = None
    info: Mapping[Any, Any] | None = None
    done: bool | None = None


class Game(abc.ABC):
    """One instance of a game. Set `spec` in the constructor or on the class.

    Raise `GameFault` from any method when the process behind the game is lost.
    """

    spec: GameSpec

    @property
    def source(self) -> Any:
        """The object that `call`, `get_attr` and `set_attr` reach: what an adapter wraps."""
        return self

    @abc.abstractmethod
    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        """Start an episode. `seed` (below 2**31 unless the caller chose it) comes on the first
        reset; `None` means to go on with the same random stream."""

    @abc.abstractmethod
    def step(self, actions: Sequence[Any]) -> Timestep:
        """Play one step. There is an action per agent, `None` for those not acting; a `Discrete`
        action is a built-in int. Never called on an ended episode."""

    def render(self) -> Any:
        """An RGB picture (height, width, 3) of the game, or `None` if it has none."""
        return None

    def close(self) -> None:  # noqa: B027 - optional
        """Release what the game holds. Called once."""


class GameWrapper(Game):
    """Forwards everything to `game`; override what should differ."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.spec = game.spec

    @property
    def source(self) -> Any:
        return self.game.source

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        return self.game.reset(seed, options)

    def step(self, actions: Sequence[Any]) -> Timestep:
        return self.game.step(actions)

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()


class GroupArrays(NamedTuple):
    """The arrays of agents with equal spaces. `indices` are their places in the roster."""

    indices: tuple[int, ...]
    obs: Any
    avail_actions: np.ndarray | None
    action_masks: Any = None


@dataclass(frozen=True)
class BatchArrays:
    """The arrays that a `BatchedGame` writes in place, with a row for each of its N instances.

    Values stay as written, except that `rewards`, `terminated` and `truncated` are cleared before
    each step. Dict and Tuple spaces give dicts and tuples of arrays.

    Attributes:
        obs: (N, A, ...). With unlike agents, this and `avail_actions` are `None`; see `groups`.
        state: (N, ...), or `None` without a state space.
        avail_actions: (N, A, n) bool, initially true; `None` unless actions are `Discrete`.
        rewards: (N, A).
        terminated, truncated: (N, A) bool, as in `Timestep`.
        alive, acting: (N, A) bool, initially true. Only an agent that is alive acts.
        groups: By name, as in a batch: each has `indices`, `obs` and both kinds of mask.
        final: For a game that resets itself in the same step: arrays for ended episodes' last
            frames. Its rewards and flags are those above.
        action_masks: For any action space, as in a batch; initially true.
    """

    obs: Any
    state: Any
    avail_actions: np.ndarray | None
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    alive: np.ndarray
    acting: np.ndarray
    groups: Mapping[str, GroupArrays] = field(default_factory=dict)
    final: BatchArrays | None = None
    action_masks: Any = None


# A dict for each row, or one dict of arrays that have a row each.
Infos = Sequence[Mapping[Any, Any]] | Mapping[Any, Any] | None


class BatchedGame(abc.ABC):
    """Many instances in one object; each worker builds one.

    `rows` is an int array that names instances, in ascending order. `reset` and `step` must leave
    the others alone, and may return infos: a dict for each row, or one dict of arrays. The spec
    declares what an engine cannot do.
    """

    spec: GameSpec

    @abc.abstractmethod
    def attach(self, out: BatchArrays) -> None:
        """Take the arrays to write to. `len(out.rewards)` is the number of instances."""

    @abc.abstractmethod
    def reset(
        self,
        rows: np.ndarray,
        seeds: Sequence[int | None],
        options: Sequence[Mapping[str, Any] | None],
    ) -> Infos:
        """Start an episode in each of `rows`, with a seed and options for each as in `Game`."""

    @abc.abstractmethod
    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        """Play one step. `actions` is (len(rows), A, ...), or with unlike agents a dict of such
        by group. Ignore those of agents not acting."""

    def render(self, row: int) -> Any:
        """An RGB picture of one instance, or `None`."""
        return None

    def close(self) -> None:  # noqa: B027 - optional
        """Release what the game holds. Called once."""
