"""Gives each env a random stream of its own in place of each generator that the caller passes.

A stream follows from the generator's state and the env's latest seed, and from nothing that depends
on the process. So it is the same with any workers, is new after a restart, and a journal can
replay it.
"""

from __future__ import annotations

import contextlib
import copy
import gc
import hashlib
import io
import logging
import random
import sys
import types
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from vecenv.errors import ConfigError
from vecenv.supervisor.env_context import current_instance, factory_seed
from vecenv.values.copying import is_generator
from vecenv.values.functions import globals_of, is_imported
from vecenv.values.sharing import describe, is_shared
from vecenv.worker.commands import Builder, Call, Start, Verb
from vecenv.worker.game_settings import ForOneEnv, method_of

_PLAIN = {type(None), bool, int, float, str, bytes}
_CONTAINERS = {dict, list, tuple}
# From these the whole heap can be reached, and none of it is meant for the game.
_DEAD_ENDS = (type, types.ModuleType, types.FrameType, logging.Logger, io.IOBase)

# While a stepper builds games: the streams of its envs.
_building: ContextVar[Mapping[int, EnvStreams]] = ContextVar("vecenv_streams")


def global_generators() -> Iterator[tuple[str, str, Any]]:
    """Each process has its own of these. Gives the module, the name in it, and the generator."""
    places = ("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("torch", "default_generator")
    for module, name in places:
        if (generator := getattr(sys.modules.get(module), name, None)) is not None:
            yield module, name, generator


class Template:
    """A value with the generators in it, as they stand now.

    Attributes:
        generators: Each with a digest of its state.
        iterators: The other things in it that give a sequence of values.
    """

    def __init__(self, value: Any) -> None:
        self.value = value
        found, self.iterators, holders = _search(value)
        self.generators = [(each, _digest(each)) for each in found]
        # Only what leads to a generator is copied, so the rest stays as shared as it was.
        leading, todo = {}, list(found)
        while todo:
            if id(part := todo.pop()) not in leading:
                leading[id(part)] = part
                todo += holders[id(part)]
        self._holders = [part for part in leading.values() if not is_generator(part)]
        inside = [part for holder in self._holders for part in _inside(holder)]
        self._beside = {id(part): part for part in inside if id(part) not in leading}

    def __reduce__(self) -> tuple[Any, ...]:
        return Template, (self.value,)

    def with_generators(self, others: list[Any]) -> Any:
        memo = dict(self._beside)
        memo |= {id(old): new for (old, _), new in zip(self.generators, others, strict=True)}
        # `deepcopy` leaves functions as they are, so they are made here, and filled afterwards.
        functions = [each for each in self._holders if isinstance(each, types.FunctionType)]
        for function in functions:
            memo[id(function)] = _blank(function, memo)
        for method in self._holders:
            if isinstance(method, types.BuiltinMethodType) or _is_generators_method(method):
                memo[id(method)] = getattr(copy.deepcopy(method.__self__, memo), method.__name__)
        for function in functions:
            _fill(memo[id(function)], function, memo)
        return copy.deepcopy(self.value, memo)

    def refuse_iterators(self, what: str) -> None:
        if self.iterators:
            raise ConfigError(
                f"{what} holds an iterator, {describe(self.iterators[0])}, and every worker would "
                "get the same values from its copy. Pass a list, and choose from it by "
                "vecenv.current_env_id() or by the seed, or pass workers=0"
            )


def _search(
    value: Any, in_classes: bool = False
) -> tuple[list[Any], list[Any], dict[int, list[Any]]]:
    """The generators and iterators in `value`, and by the id of each part, those that hold it."""
    generators, iterators, todo = [], [], [value]
    holders: dict[int, list[Any]] = {id(value): []}
    while todo:
        kind = type(part := todo.pop())
        is_open = in_classes and issubclass(kind, type) and not is_imported(part)
        if kind not in _CONTAINERS and not is_open:
            if issubclass(kind, _DEAD_ENDS) or _is_game(kind) or is_shared(part):
                continue
            if is_generator(part):
                if not any(part is each for _, _, each in global_generators()):
                    generators.append(part)
                continue
            if issubclass(kind, Iterator):
                iterators.append(part)
                continue
        for inner in _inside(part):
            if id(inner) not in holders:
                holders[id(inner)] = []
                todo.append(inner)
            holders[id(inner)].append(part)
    return generators, iterators, holders


def _is_game(kind: type) -> bool:
    """A game's generators are seeded by its `reset`."""
    signs = ("close", "action_space", "possible_agents")  # which a scripted opponent would lack
    return hasattr(kind, "reset") and hasattr(kind, "step") and any(hasattr(kind, s) for s in signs)


def _is_generators_method(part: Any) -> bool:
    return isinstance(part, types.MethodType) and is_generator(part.__self__)


def _inside(part: Any) -> list[Any]:
    if isinstance(part, types.FunctionType):
        inner = [part.__defaults__, part.__kwdefaults__, *_globals_of(part).values()]
        inner += gc.get_referents(*part.__closure__ or ())
    elif isinstance(part, (types.MethodType, types.BuiltinMethodType)):
        inner = [part.__self__]
    elif issubclass(type(part), type):
        inner = [*part.__bases__, *vars(part).values()]
    else:
        inner = gc.get_referents(part)
    return [each for each in inner if type(each) not in _PLAIN]


def _globals_of(function: types.FunctionType) -> dict[str, Any]:
    """Those that would travel with it. What a worker imports belongs to its module instead."""
    return {} if is_imported(function) else globals_of(function)


def _blank(function: types.FunctionType, memo: dict[int, Any]) -> types.FunctionType:
    """A copy with globals and cells of its own wherever `memo` does not keep what they hold."""

    def changes(values: Any) -> bool:
        return any(type(v) not in _PLAIN and memo.get(id(v)) is not v for v in values)

    names = function.__globals__
    cells = [
        types.CellType() if changes(gc.get_referents(cell)) else cell
        for cell in function.__closure__ or ()
    ]
    names = dict(names) if changes(_globals_of(function).values()) else names
    blank = types.FunctionType(function.__code__, names, function.__name__, None, tuple(cells))
    blank.__qualname__ = function.__qualname__
    vars(blank).update(vars(function))
    return blank


def _fill(blank: types.FunctionType, function: types.FunctionType, memo: dict[int, Any]) -> None:
    blank.__defaults__ = copy.deepcopy(function.__defaults__, memo)
    blank.__kwdefaults__ = copy.deepcopy(function.__kwdefaults__, memo)
    if blank.__globals__ is not function.__globals__:
        blank.__globals__.update(copy.deepcopy(_globals_of(function), memo))
    for new, old in zip(blank.__closure__ or (), function.__closure__ or (), strict=True):
        if new is not old:
            new.cell_contents = copy.deepcopy(old.cell_contents, memo)


def _bits(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


def _digest(generator: Any) -> str:
    if isinstance(generator, random.Random):
        return hashlib.sha256(repr(generator.getstate()).encode()).hexdigest()
    if isinstance(bits := _bits(generator), np.random.BitGenerator):
        return str(copy.deepcopy(bits).random_raw(4).tolist())  # states differ in form
    return hashlib.sha256(bytes(generator.get_state().tolist())).hexdigest()


def _sibling(generator: Any, seed: int) -> Any:
    """A generator of the same kind."""
    if isinstance(generator, random.Random):
        sibling = copy.copy(generator)
        sibling.seed(seed)
        return sibling
    if not isinstance(bits := _bits(generator), np.random.BitGenerator):
        return type(generator)(generator.device).manual_seed(seed)
    fresh = type(bits)(seed)
    return fresh if bits is generator else type(generator)(fresh)


def _reseed(generator: Any, seed: int) -> None:
    """In place, since the game holds it."""
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, np.random.RandomState):  # which also keeps a spare normal number
        generator.set_state(_sibling(generator, seed).get_state(legacy=False))
    elif isinstance(bits := _bits(generator), np.random.BitGenerator):
        bits.state = type(bits)(seed).state
    else:
        generator.manual_seed(seed)


class EnvStreams:
    """The generators that one game has been given, by the route that they took."""

    def __init__(self, env: int, streams: Streams) -> None:
        self._env, self._seeds, self._holders, self._gifts = env, streams.seeds, streams.holders, 0
        self._given: dict[str, list[tuple[Any, str]]] = {}

    def give(self, route: str, template: Template) -> Any:
        """The template's value with this env's generators, which are never the same twice."""
        if not template.generators:
            return template.value
        self._gifts += 1
        self._holders.add(self._env)
        try:
            own = [(_sibling(g, self._derive(route, key)), key) for g, key in template.generators]
            value = template.with_generators([generator for generator, _ in own])
        except Exception:  # what cannot be copied is shared, and cannot be sent to a worker
            return template.value
        self._given[route] = own
        return value

    def reseed(self) -> None:
        self._gifts = 0
        for route, given in self._given.items():
            for generator, digest in given:
                _reseed(generator, self._derive(route, digest))

    def _derive(self, route: str, digest: str) -> int:
        return _seed_from(f"{digest} {route} {self._seeds.get(self._env)} {self._gifts}")


def _seed_from(key: str) -> int:
    return int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:8], "little")


def _route(name: str) -> str:
    """The same for a call and for the setting that repeats it."""
    return f"given to {method_of(name)}"


class Streams:
    """Those of one stepper's envs, for which it rewrites the commands.

    Attributes:
        seeds: Each env's latest.
        holders: The envs that have been given a generator. Most often there are none.
    """

    def __init__(self, envs: range) -> None:
        self.seeds: dict[int, int] = {}
        self.holders: set[int] = set()
        self.by_env = {env: EnvStreams(env, self) for env in envs}

    def reseed(self, seeds: dict[int, int]) -> None:
        self.seeds |= seeds
        for env in self.holders.intersection(seeds):
            self.by_env[env].reseed()

    @contextlib.contextmanager
    def starting(self, command: Start) -> Iterator[Start]:
        attributes: list[Mapping[str, Any]] = []
        for env, seed, given in zip(command.rows.tolist(), *command[1:3], strict=True):
            self.by_env[env] = own = EnvStreams(env, self)
            self.seeds[env] = seed
            attributes.append({k: own.give(_route(k), Template(v)) for k, v in given.items()})
        token = _building.set(self.by_env)
        try:
            yield command._replace(attributes=attributes)
        finally:
            _building.reset(token)

    def for_call(self, command: Call) -> Call:
        requests, template, last = [], None, None
        for env, request in zip(command.rows.tolist(), command.requests, strict=True):
            is_exact = type(request) is ForOneEnv or request.verb is Verb.OPTIONS
            if (request.args or request.kwargs) and not is_exact:
                if template is None or request is not last:  # most often all envs have the same
                    template, last = Template(request), request
                request = self.by_env[env].give(_route(request.name), template)
            requests.append(request)
        return command._replace(requests=requests)


class StreamBuilder:
    """Builds each game with generators of its own, in its factory, options and transforms."""

    def __init__(self, builder: Builder, for_workers: bool) -> None:
        self.template = Template(builder)
        # A script's class takes copies of its generators to every worker. The envs there share the
        # class, so the most that can be done is to set the workers apart.
        found = _search(builder, in_classes=True)[0] if for_workers else []
        self._copied = [(each, _digest(each)) for each in found]

    def __call__(self, seed: int) -> Any:
        for generator, digest in self._copied:
            _reseed(generator, _seed_from(f"{digest} {seed} {current_instance()}"))
        if not self.template.generators:
            return self.template.value(seed)
        game = _building.get()[current_instance()].give("factory", self.template)(seed)
        factory_seed.set(seed)  # another seed would have built another game
        return game


def with_own_streams(
    builders: Mapping[int, Builder], for_workers: bool = False
) -> dict[int, StreamBuilder]:
    distinct = {id(builder): builder for builder in builders.values()}
    wrapped = {key: StreamBuilder(builder, for_workers) for key, builder in distinct.items()}
    return {env: wrapped[id(builder)] for env, builder in builders.items()}
