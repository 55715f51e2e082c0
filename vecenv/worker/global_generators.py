# cython: wraparound=False
"""Gives each game its own state of the global generators, which all code in a process shares.

A game's state is copied in before each call, since no sign tells beforehand whether it will draw.
It is copied out only if the game has drawn.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from vecenv.spec.seeding import after_imports
from vecenv.supervisor.env_context import factory_seed
from vecenv.table.field import Field
from vecenv.worker import twisters
from vecenv.worker.commands import Builder


def _words(seed: int) -> np.ndarray:
    return np.random.SeedSequence([seed]).generate_state(4)


class _State:
    """A copy of one generator's state."""

    def __init__(self, twister: twisters.Twister) -> None:
        self.parts = [Field(np.zeros_like(part)) for part in twister.parts]
        self.held: Any = None


class _Generator:
    """One of the global generators. `holds` is what `held` gave last, or what was loaded since."""

    def __init__(self, twister: twisters.Twister) -> None:
        self.twister = twister
        self.parts = list(map(Field, twister.parts))
        self._mark_field = Field(twister.mark.view(np.int64))
        self._mark = self._mark_field.longs_at(0)
        self._get_object, self._set_object = twister.get_object, twister.set_object
        self.common, callers = _State(twister), _State(twister)
        self.save(callers)
        twister.seed(0)
        self.save(self.common)
        self.load(callers)

    def held(self) -> Any:
        self.holds = None if self._get_object is None else self._get_object()
        return self.holds

    def mark(self) -> Any:
        return self._mark[0] ^ self._mark[1]

    def save(self, state: _State) -> None:
        state.held = self.held()
        for place in range(len(self.parts)):
            state.parts[place].copy_rows(0, self.parts[place], 0, 1)

    def load(self, state: _State, is_untouched: bool = False) -> None:
        """`is_untouched` says that nothing can have drawn since `held` was called."""
        if (self.holds if is_untouched else self.held()) is not state.held:
            self._set_object(state.held)  # type: ignore[misc]
            self.holds = state.held
        for place in range(len(self.parts)):
            self.parts[place].copy_rows(0, state.parts[place], 0, 1)


_generators: list[_Generator] = []
_loans: list[Loan] = []
_unmet = {"random", "numpy", "torch"}


def _meet(name: str, find: Callable[..., twisters.Twister], *arguments: Any) -> None:
    _unmet.discard(name)
    try:
        _generators.append(_Generator(find(*arguments)))
    except (LookupError, AttributeError) as error:
        warnings.warn(
            f"vecenv cannot give each game its own state of the global generator of this version "
            f"of {name} ({error}). Games that draw from it will not repeat",
            RuntimeWarning,
            stacklevel=1,
        )


def _meet_generators() -> None:
    if "random" in _unmet:
        _meet("random", twisters.of_python)
        _meet("numpy", twisters.of_numpy)
    torch = sys.modules.get("torch")
    if "torch" in _unmet and hasattr(torch, "manual_seed"):  # or it is still loading
        _meet("torch", twisters.of_torch, torch)


class Loan:
    """A context in which games may use the generators. Afterwards they are as they were."""

    def __init__(self) -> None:
        self._kept: list[_State] = []
        if "random" in _unmet:
            _meet_generators()

    def __enter__(self) -> None:
        if _unmet and "torch" in sys.modules:
            _meet_generators()
        for place in range(len(_generators)):
            generator = _generators[place]
            if place == len(self._kept):
                self._kept.append(_State(generator.twister))
            generator.save(self._kept[place])
            if self._kept[place].held is not generator.common.held:  # no copy would protect it
                generator.load(generator.common)
        _loans.append(self)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if _loans[len(_loans) - 1] is self:
            for place in range(len(self._kept)):
                _generators[place].load(self._kept[place])
        else:  # the next is another thread's, which has kept a game's state for the caller's
            heir = _loans[_loans.index(self) + 1]
            heir._kept, self._kept = self._kept, heir._kept
        _loans.remove(self)


class _Stream:
    """One game's state of one generator."""

    def __init__(self, generator: _Generator) -> None:
        self.generator = generator
        self.state = _State(generator.twister)
        self._as_built: _State | None = None
        self.is_drawn = False

    def seed(self, seed: int | np.ndarray) -> None:
        self.generator.twister.seed(seed)
        self.generator.save(self.state)
        self.is_drawn = False

    def keep_as_built(self) -> None:
        if self.is_drawn:
            self._as_built = _State(self.generator.twister)
            self.generator.load(self.state)
            self.generator.save(self._as_built)

    def return_to_built(self) -> None:
        if self._as_built is not None:
            self.generator.load(self._as_built)
            self.generator.save(self.state)
            self.is_drawn = True

    def enter(self, is_untouched: bool) -> None:
        self.generator.load(self.state, is_untouched)
        self._mark = self.generator.mark()

    def leave(self) -> None:
        if self.is_drawn or self.generator.mark() != self._mark or self._is_replaced():
            self.generator.save(self.state)
            self.is_drawn = True

    def _is_replaced(self) -> bool:
        return self.generator.held() is not self.state.held


class OwnGenerators:
    """One game's states. Within a `Loan`, call the game between `enter` and `leave`."""

    def __init__(self, seed: int) -> None:
        self._streams: list[_Stream] = []
        self._seed: int | np.ndarray = _words(seed)
        self._by_episode = False
        self._built_with = seed

    def build(self, builder: Builder, journal: bool) -> Any:
        """Build the game that these are for."""
        token = after_imports.set(self._start_over)
        try:
            with self:
                game = builder(self._built_with)
        finally:
            after_imports.reset(token)
        self._by_episode = journal or game.spec.seed_every_reset
        # A factory that takes the seed may have seeded the generators with it, so a reset with that
        # seed goes on from here, unless each episode must depend on its own seed alone.
        if factory_seed.get() is not None and not self._by_episode:
            for stream in self._streams:
                stream.keep_as_built()
        return game

    def _start_over(self) -> None:
        """Only a process's first game imports its modules, which may draw, seed, or load torch."""
        self.leave()
        _meet_generators()
        if self.is_drawn():
            self.seed(self._built_with)
        self.enter()

    def seed(self, seed: int) -> None:
        """Call this before a reset that has a seed."""
        # An int is quicker. The offset avoids the stream of a game's own `Random(seed)`.
        self._seed = seed + 2**31 if self._by_episode else _words(seed)
        for stream in self._streams:
            stream.seed(self._seed)
            if seed == self._built_with:
                stream.return_to_built()

    def enter(self, follows_game: bool = False) -> None:
        """`follows_game` says that no foreign code has run since another's `leave`."""
        if len(self._streams) < len(_generators):
            self._add_streams()
        for stream in self._streams:
            stream.enter(follows_game)

    def leave(self) -> None:
        for stream in self._streams:
            stream.leave()

    def _add_streams(self) -> None:
        for generator in _generators[len(self._streams) :]:
            stream = _Stream(generator)
            stream.seed(self._seed)
            self._streams.append(stream)

    def is_drawn(self) -> bool:
        """Whether the game has used any of them since it was seeded."""
        drawn = False
        for stream in self._streams:
            drawn |= stream.is_drawn
        return drawn

    def __enter__(self) -> None:
        self.enter()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.leave()
