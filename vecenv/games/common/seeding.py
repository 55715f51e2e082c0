"""Gets a seed to another library's env in whichever way it takes one, or says that it cannot."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import pickle
import random
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.games.common.introspection import attribute, class_names, takes
from vecenv.spec.wrappers import has_own, held, layers, on_class
from vecenv.supervisor.env_context import factory_seed, notify, provider
from vecenv.supervisor.forwarded_logs import DROPPED_SEED, SHARED_SEED

# The seed of the env whose game is being built.
building_seed: ContextVar[int | None] = ContextVar("building_seed", default=None)

_BASES = ("Env", "Wrapper", "AECEnv", "ParallelEnv", "BaseWrapper")
_NO_WAY_IN = (
    "neither its reset() nor a method seed(seed) takes one, so only a factory with a parameter "
    "`seed` can pass one on, as it builds the game. What it draws from the global "
    "generators of Python, numpy and torch will repeat, but nothing else"
)
# Without a seed, a reset of sumo-rl repeats the last scenario, and one of shimmy's OpenSpiel takes
# fresh entropy.
_SEEDED_EVERY_RESET = {"SumoEnvironment", "SumoEnvironmentPZ", "OpenSpielCompatibilityV0"}
# Their resets read the seed, and then draw from generators that it has not reached.
_SEEDED_ONLY_IN_PART = {
    "MComCore": (
        "mobile-env draws from the seed in its config, so all envs play alike. Use a factory with "
        'a parameter `seed`, and have it add that to the config under "seed"',
        "twin envs",  # this matters even to a caller who has chosen no seed
    ),
    "MultiGridEnv": (
        "multigrid lays out its grid with a generator that no seed reaches, so episodes with a "
        "random layout will not repeat",
        DROPPED_SEED,
    ),
}


def report_dropped_seed(reason: str, topic: str = DROPPED_SEED) -> None:
    notify(topic, f"the game is not given its seed: {reason}")


def first_seed(seeds: Sequence[int | None]) -> int | None:
    """The seed for a batched game that has one random stream for all of its rows."""
    given = [seed for seed in seeds if seed is not None]
    if len(given) > 1:
        report_dropped_seed(
            "a worker's envs share one random stream, which takes only the first one's seed. "
            "A run repeats only with the same num_envs and workers",
            SHARED_SEED,
        )
    return given[0] if given else None


def global_states() -> list[bytes]:
    """The states of Python's and numpy's global generators. In a game's call, they are its own."""
    return [pickle.dumps(random.getstate()), pickle.dumps(np.random.get_state(legacy=False))]


def wants_every_seed(parts: Sequence[Any]) -> bool:
    """Whether one of a game's parts asks for a seed at every reset, or is known to need one."""
    if said := [part.seed_every_reset for part in parts if has_own(part, "seed_every_reset")]:
        return any(said)
    inner = [held(part, "hanabi_env") for part in parts]  # PettingZoo's Hanabi is OpenSpiel's
    kinds = [kind for part in (*parts, *inner) for kind in type(part).__mro__]
    return any(kind.__name__ in _SEEDED_EVERY_RESET for kind in kinds)


def smacv2_distributions(parts: Sequence[Any]) -> list[Any]:
    """What SMACv2 draws its teams and positions from, with the distributions inside those."""
    maps = [held(part, "env_key_to_distribution_map") for part in parts]
    found = [each for by_key in maps if isinstance(by_key, dict) for each in by_key.values()]
    for distribution in found:  # which grows
        for value in getattr(distribution, "__dict__", {}).values():
            if has_own(value, "generate") and not any(value is known for known in found):
                found.append(value)
    return found


def reach_smacv2(parts: Sequence[Any]) -> None:
    """Its distributions make unseeded generators. Have them draw from the env's global one."""
    for distribution in smacv2_distributions(parts):
        if isinstance(held(distribution, "rng"), np.random.Generator):
            distribution.rng = np.random.Generator(np.random.mtrand.get_bit_generator())


class _EnvsOwnGenerator(np.random.Generator):
    """Draws from numpy's global generator, which in a game's call is that env's own.

    With `workers=0` the caller holds the same space, and must not draw from its own global one.
    """

    def __getattribute__(self, name: str) -> Any:
        if provider.get() is None and not name.startswith("_"):
            return getattr(self._for_the_caller, name)
        return super().__getattribute__(name)

    @functools.cached_property
    def _for_the_caller(self) -> np.random.Generator:
        return np.random.default_rng()

    def __reduce__(self) -> Any:
        return np.random.default_rng, ()  # or all copies of a space would draw the same numbers


def _reach_spaces(found: Any) -> None:
    """An unseeded space takes fresh entropy when it is first sampled, as for a random opponent.

    A seed of its own would not do: several envs may share the space.
    """
    if isinstance(found, (Mapping, spaces.Tuple, tuple, list)):
        for part in found.values() if isinstance(found, Mapping) else found:
            _reach_spaces(part)
    elif isinstance(found, spaces.Space) and getattr(found, "_np_random", None) is None:
        found._np_random = _EnvsOwnGenerator(np.random.mtrand.get_bit_generator())


def _action_spaces(layer: Any) -> list[Any]:
    """Those of one layer of an env, which has them as attributes, or by agent from a method."""
    space = getattr(layer, "action_space", None) if has_own(layer, "action_space") else None
    if callable(space):
        is_stock = getattr(space, "__qualname__", "").removesuffix(".action_space") in _BASES
        space = None if is_stock else list(map(space, getattr(layer, "possible_agents", ())))
    return [space, held(layer, "action_spaces"), on_class(layer, "action_spaces")]


class Seeding:
    """Seeds one env. Make it while that env is being built, when its factory's seed is known."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._built_with = factory_seed.get()
        self._has_reached_spaces = False

    def give(self, seed: int, reset_accepts_it: bool) -> bool:
        """Pass the seed on if `reset` will not, and return whether it has a way into the game.

        Call this before a seeded reset, and still give that reset `seed=` if it accepts it.
        """
        if not self._has_reached_spaces:
            self._has_reached_spaces = True
            for layer in layers(self._env):
                # A wrapper may rename or hide agents, so that a layer refuses some that it lists.
                with contextlib.suppress(Exception):
                    _reach_spaces(_action_spaces(layer))
        built_with, self._built_with = self._built_with, None
        if self._known_gap is not None and seed != built_with:
            report_dropped_seed(*self._known_gap)
        if reset_accepts_it and self._reset_ignoring_seed is None:
            return True
        if (method := self._seed_method) is not None:
            with contextlib.suppress(NotImplementedError):
                method(seed)
                return True
        if seed != built_with and not (reset_accepts_it and self._needs_no_seed):
            report_dropped_seed(_NO_WAY_IN)
        return False

    # These are slow to find, and with a journal every reset has a seed.

    @functools.cached_property
    def _known_gap(self) -> tuple[str, str] | None:
        kinds = class_names(layers(self._env)[-1])
        return next((gap for kind, gap in _SEEDED_ONLY_IN_PART.items() if kind in kinds), None)

    @functools.cached_property
    def _reset_ignoring_seed(self) -> Any:
        resets = [getattr(layer, "reset", None) for layer in layers(self._env)]
        return next(filter(_ignores_seed, resets), None)

    @functools.cached_property
    def _needs_no_seed(self) -> bool:
        """A game without chance names the parameter and has no use for it."""
        return takes(self._reset_ignoring_seed, "seed")

    @functools.cached_property
    def _seed_method(self) -> Any:
        """The outermost `seed` method, provided that some layer does more than pass the seed on."""
        stack = layers(self._env)
        own = [layer.seed for layer in stack if has_own(layer, "seed")]
        usable = list(filter(_takes_one_argument, own or [attribute(self._env, "seed")]))
        return usable[0] if any(_has_effect(method, stack[-1]) for method in usable) else None


def _takes_one_argument(method: Any) -> bool:
    """SMAC's `seed()` takes none, because it returns the seed instead of setting it."""
    try:
        inspect.signature(method).bind(0)
    except (TypeError, ValueError):
        return False
    return True


def _has_effect(method: Any, core: Any) -> bool:
    """Whether this `seed` method changes what the game draws.

    That of a library's base class does nothing or passes the seed on. From gym 0.22 it seeds
    `np_random`, which counts only if the game uses that.
    """
    if getattr(method, "__qualname__", "").removesuffix(".seed") not in _BASES:
        return True
    own_classes = [kind for kind in type(core).__mro__ if kind.__name__ not in _BASES]
    return _mentions(method, "_np_random") and any(
        _mentions(member, "np_random") for kind in own_classes for member in vars(kind).values()
    )


def _mentions(function: Any, attribute: str) -> bool:
    return attribute in getattr(getattr(function, "__code__", None), "co_names", ())


def _ignores_seed(reset: Any) -> bool:
    """Whether it never looks at its parameter `seed`, or failing that at its `**kwargs`."""
    if (code := getattr(reset, "__code__", None)) is None:
        return False
    names = inspect.getargs(code)
    if (name := "seed" if "seed" in names.args else names.varkw) is None:
        return False
    used = [each.argval for each in dis.get_instructions(code)]
    # From Python 3.13, one instruction may load two variables.
    return not any(name in value if type(value) is tuple else name == value for value in used)
