"""Changes to what a game shows, made in the worker: `make(..., transforms=[...])`.

A transform is any picklable callable from a `Game` to a `Game`. Those here also take a
`BatchedGame`. They leave an `action_mask` entry alone, treat each agent by its own space, and
forget an agent's past when it leaves.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.arguments import require_int
from vecenv.errors import ConfigError
from vecenv.transforms.observers import Appender, Observer, Recaller, Shrinker, Stacker, StatePart
from vecenv.transforms.protocols import checked, observed

__all__ = ["AgentId", "Downsample", "FrameStack", "PreviousStep", "StateFromObservations"]


class _BuiltIn:
    takes_batched_games = True


@dataclass(frozen=True)
class FrameStack(_BuiltIn):
    """Shows each agent its last few observations, oldest first.

    At the start of an episode, the first observation is repeated to fill the stack.

    Attributes:
        frames: How many observations to show. They lie along a new first axis.
        join: Puts them end to end along the last axis instead, which keeps a vector a vector and
            adds channels to an image.

    Raises:
        ConfigError: `frames` is not a positive int.
    """

    frames: int
    _: KW_ONLY
    join: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "frames", require_int("FrameStack's frames", self.frames))

    def __call__(self, game: Any) -> Any:
        return observed(game, lambda agent, space: Stacker(space, self.frames, self.join))


@dataclass(frozen=True)
class Downsample(_BuiltIn):
    """Shrinks the images in an observation by averaging their pixels.

    An image is any `Box` of shape (height, width, channels) in the observation, or a 2-D `Box` that
    is the whole observation. A game without one is refused with `ConfigError`.

    Attributes:
        height: The new height, in pixels.
        width: The new width, in pixels.
        grayscale: Leaves one channel.
    """

    height: int
    width: int
    _: KW_ONLY
    grayscale: bool = False

    def __post_init__(self) -> None:
        for side in ("height", "width"):
            object.__setattr__(self, side, require_int(f"Downsample's {side}", getattr(self, side)))

    def __call__(self, game: Any) -> Any:
        shrinkers: list[Shrinker] = []

        def observer(agent: int, space: Space[Any]) -> Observer:
            shrinkers.append(Shrinker(space, self.height, self.width, self.grayscale))
            return shrinkers[-1]

        wrapped = observed(game, observer)
        if not any(shrinker.has_image for shrinker in shrinkers):
            raise ConfigError(
                f"Downsample found no image in {game.spec.observation_spaces[0]}; it needs a Box "
                "of (height, width, channels), so put it before FrameStack"
            )
        return wrapped


@dataclass(frozen=True, kw_only=True)
class PreviousStep(_BuiltIn):
    """Adds to each agent's observation its last action, and the rewards that it has had since.

    Both are zeros at the start of an episode. A vector observation grows longer. Any other becomes
    a dict, with `previous_action` and `previous_reward` beside `observation` or beside its own
    entries.

    Attributes:
        action: Whether to add the action, which is one-hot if it is discrete.
        reward: Whether to add the reward.

    Raises:
        ConfigError: Both are false.
    """

    action: bool = True
    reward: bool = True

    def __post_init__(self) -> None:
        if not (self.action or self.reward):
            raise ConfigError("PreviousStep would add nothing; keep action or reward")

    def __call__(self, game: Any) -> Any:
        return observed(
            game,
            lambda agent, space: Recaller(
                space, game.spec.action_spaces[agent], self.action, self.reward
            ),
        )


@dataclass(frozen=True)
class AgentId(_BuiltIn):
    """Adds to each agent's observation its place in the roster, as A one-hot numbers.

    A vector observation grows longer. Any other becomes a dict with the entry `agent_id`.
    """

    def __call__(self, game: Any) -> Any:
        def observer(agent: int, space: Space[Any]) -> Observer:
            one_hot = np.zeros(len(game.spec.agents), np.float32)
            one_hot[agent] = 1
            return Appender(space, {"agent_id": spaces.Box(0, 1, one_hot.shape)}, [one_hot])

        return observed(game, observer)


@dataclass(frozen=True, kw_only=True)
class StateFromObservations(_BuiltIn):
    """Gives a game a global state, which is all observations flattened and joined in roster order.

    An agent without an observation shows as zeros.

    Attributes:
        replace: Replaces a state that the game has already. Without this, such a game is refused
            with `ConfigError`.
    """

    replace: bool = False

    def __call__(self, game: Any) -> Any:
        if checked(game).spec.state_space is not None and not self.replace:
            raise ConfigError(
                "the game has a global state already; drop StateFromObservations, or give it "
                "replace=True"
            )
        return observed(game, lambda agent, space: StatePart(space), as_state=True)
