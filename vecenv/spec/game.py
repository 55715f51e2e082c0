"""The protocol that a game meets: one instance at a time, or many written in place."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from vecenv.arguments import is_list
from vecenv.errors import ConfigError
from vecenv.spec.family import Family
from vecenv.spec.spaces import from_gym


@dataclass(frozen=True)
class GameSpec:
    """What a game declares about itself before its first reset.

    Attributes:
        agents: The roster, which names everyone who can ever take part. All per-agent sequences
            follow this order.
        observation_space: One space for all agents, or a sequence with one for each.
        action_space: One space for all agents, or a sequence with one for each.
        state_space: The global state's space, or `None` if there is none.
        max_episode_steps: The runner truncates an episode that is still going at this length.
        family: Which statistics to keep, unless the caller chooses others.
        name: The exact game, version included, where it is known.
        truncates_itself: Whether the game keeps its own time limit, so that `max_episode_steps`
            only informs.
        idle_action: The `Discrete` action that is legal for an agent who does not act, and that a
            `BatchedGame` is given for it. By default it is the first action.
        steps_subsets: False for a `BatchedGame` whose `step` must be given all rows.
        resets_subsets: False for a `BatchedGame` whose `reset` must be given all rows.
        resets_itself: For a `BatchedGame` that begins its next episodes itself. With "same_step",
            the step that ends an episode writes its last frame to `out.final` and the next
            episode's first to `out`. With "next_step", an ended row's next step ignores its action
            and begins an episode. Either way, the game flags every agent on an episode's last step.
        keeps_survivors: Whether terminated agents can still be `alive` in an episode's last frame,
            as after a battle that was won.
        seed_every_reset: Whether every reset needs a seed, because the game would otherwise repeat
            its last scenario or draw one that no seed decides. A game's attribute of this name sets
            it too.

    Raises:
        ConfigError: The roster is empty or repeats a name, the number of spaces does not match it,
            or `idle_action` or `resets_itself` has a value that cannot be used.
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
    seed_every_reset: bool = False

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
    if by_agent and is_list(declared) and not hasattr(declared, "spaces"):
        if all(isinstance(space, Space) for space in declared):
            return declared
        distinct = {id(space): space for space in declared}
        converted = {key: from_gym(space) for key, space in distinct.items()}
        return [converted[id(space)] for space in declared]
    if declared is None or (isinstance(declared, Sequence) and not hasattr(declared, "spaces")):
        return declared
    return from_gym(declared)


class Timestep(NamedTuple):
    """What a `Game` returns from a reset or a step. Build it with keywords.

    Per-agent values are sequences or arrays in roster order. The runner copies all of it before it
    calls the same game again, so a game may reuse its arrays and dicts.

    Attributes:
        obs: An observation for each agent. Give `None` for one that has nothing to see, which the
            caller sees as zeros.
        rewards: A number for each agent, or one number that every agent in the episode gets.
        terminated: A flag for each agent, or one for all, that is true if the game's rules end its
            episode on this step. A flagged agent leaves: it is shown once more, and may return
            later.
        truncated: The same for an episode that is cut short, as by a time limit.
        state: The global state, if the spec has a space for it.
        avail_actions: A mask for each agent, either flat or nested as its action space's `sample`
            takes it. `None`, for all agents or for one, allows everything, unless the observation
            has an `action_mask` entry.
        alive: Who is in the game; by default, those with an observation. An agent that stops being
            alive without a flag still gets rewards, and gets its flag when the episode ends.
        acting: Whose action the next step needs; by default, everyone who is alive.
        info: A dict of anything else. The family reads its figures here.
        done: Whether the episode is over. By default it is over once no agent is both alive and
            unflagged.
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
    """The base class of a game of your own. One object is one instance.

    Write `reset` and `step`, and set `spec`. Raise `GameFault` from any method when the process
    behind the game is lost, and the runner builds a new instance. By default, any other exception
    reaches the caller as a `GameError`.

    Attributes:
        spec: The game's `GameSpec`. Set it in the constructor or on the class.
    """

    spec: GameSpec

    @property
    def source(self) -> Any:
        """The object that the runner's `call`, `get_attr` and `set_attr` reach.

        It is the game itself. Override this if your game wraps another object that they should
        reach.
        """
        return self

    @abc.abstractmethod
    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        """Begin an episode and return its first frame.

        Args:
            seed: The seed for the game's random stream, or `None` to go on with the same stream.
                The first reset gets one, and with a journal or `seed_every_reset` every reset does.
                It is below `2**31` unless the caller chose it.
            options: The caller's reset options, or `None`.
        """

    @abc.abstractmethod
    def step(self, actions: Sequence[Any]) -> Timestep:
        """Play one step and return what came of it. It is never called on an ended episode.

        Args:
            actions: An action for each agent in roster order, with `None` for those who are not
                acting. A `Discrete` action is a built-in int.
        """

    def render(self) -> Any:
        """Return a (height, width, 3) uint8 RGB picture of the game, or `None` if it has none."""
        return None

    def close(self) -> None:  # noqa: B027 - optional
        """Release what the game holds. Called once."""


class GameWrapper(Game):
    """The base class of a transform. It forwards everything, so override what should differ.

    Attributes:
        game: The `Game` that it wraps.
        spec: That game's spec. Replace it if the wrapper changes a space.
    """

    def __init__(self, game: Game) -> None:
        self.game = game
        self.spec = game.spec

    @property
    def source(self) -> Any:
        """The wrapped game's `source`."""
        return self.game.source

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        """Reset the wrapped game and return its first frame."""
        return self.game.reset(seed, options)

    def step(self, actions: Sequence[Any]) -> Timestep:
        """Step the wrapped game and return its `Timestep`."""
        return self.game.step(actions)

    def render(self) -> Any:
        """Return the wrapped game's picture."""
        return self.game.render()

    def close(self) -> None:
        """Close the wrapped game."""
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

    The runner makes them and gives them to `attach`. Values stay as written, except that `rewards`,
    `terminated` and `truncated` are cleared before each step. Dict and Tuple spaces give dicts and
    tuples of arrays. If the agents form several groups, `obs` and the masks are `None` here, and
    you write to those in `groups`.

    Attributes:
        obs: (N, A, ...). The observations of the A agents.
        state: (N, ...). The global state, or `None` without a state space.
        avail_actions: (N, A, n) bool. The masks, which start out true, or `None` unless actions are
            `Discrete`.
        rewards: (N, A) float64. What each agent got on this step.
        terminated: (N, A) bool. The game's rules end this agent's episode on this step.
        truncated: (N, A) bool. This agent's episode is cut short on this step.
        alive: (N, A) bool. Who is in the game. It starts out true.
        acting: (N, A) bool. Whose action the next step needs. It starts out true, and counts only
            for agents who are alive.
        groups: Each group's `indices`, `obs`, `avail_actions` and `action_masks`, by its name.
        final: For a game with `resets_itself="same_step"`, a second set of arrays for the last
            frames of ended episodes. Rewards and flags still go in the first set.
        action_masks: The masks for any action space, laid out as in `Batch`. They start out true.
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
    """The base class of a game that steps many instances at once. Each worker builds one.

    The game writes its frames and results into the arrays that `attach` is given. In `reset` and
    `step`, `rows` is an int array that names instances in ascending order, and the others must be
    left alone. Both may return infos for those rows, as a list of dicts or as one dict of arrays.

    Attributes:
        spec: The game's `GameSpec`, which also declares whether it can step or reset only some
            rows, and whether it resets itself.
    """

    spec: GameSpec

    @abc.abstractmethod
    def attach(self, out: BatchArrays) -> None:
        """Keep the arrays to write to. `len(out.rewards)` is the number of instances."""

    @abc.abstractmethod
    def reset(
        self,
        rows: np.ndarray,
        seeds: Sequence[int | None],
        options: Sequence[Mapping[str, Any] | None],
    ) -> Infos:
        """Begin an episode in each of `rows`, and write its first frame.

        `seeds` and `options` have an entry for each of `rows`, which means what it does in
        `Game.reset`.
        """

    @abc.abstractmethod
    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        """Play one step in each of `rows`, and write its frame, rewards and flags.

        `actions` has shape (len(rows), A, ...). With several groups it is a dict of such arrays by
        group name. Ignore the actions of agents who are not acting.
        """

    def render(self, row: int) -> Any:
        """Return a (height, width, 3) uint8 RGB picture of one instance, or `None`."""
        return None

    def close(self) -> None:  # noqa: B027 - optional
        """Release what the game holds. Called once."""
