"""Takes nested Gymnasium spaces apart into arrays, and puts the arrays together again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.arguments import is_list
from vecenv.errors import ConfigError
from vecenv.spec.gymnasium_versions import starts

Path = tuple[Any, ...]

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


@dataclass(frozen=True)
class Leaf:
    """One array in a space, and the keys and positions that lead to it.

    A value of any other space, such as Text or Graph, is one element with the dtype `object`.
    """

    path: Path
    space: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class OpaqueSpace(Space[Any]):
    """Stands for a space whose own class is out of reach: it is on a server, or of old `gym`."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text

    def __repr__(self) -> str:
        return f"OpaqueSpace({self.text})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpaqueSpace) and other.text == self.text

    def contains(self, x: Any) -> bool:
        return True


def children(space: Space[Any]) -> list[tuple[Any, Space[Any]]] | None:
    """The keys and parts of a Dict or Tuple space; `None` for any other."""
    if isinstance(space, _ARRAY_SPACES):  # first, because the checks below are slow
        return None
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space.spaces))
    return None


def leaves(space: Space[Any], what: str = "space", path: Path = ()) -> tuple[Leaf, ...]:
    """The arrays of a space, depth first. `what` names the space if it has to be refused."""
    if isinstance(space, _ARRAY_SPACES):
        return (Leaf(path, space, tuple(map(int, space.shape or ())), np.dtype(space.dtype)),)
    parts = children(space)
    if parts is not None:
        return tuple(leaf for key, part in parts for leaf in leaves(part, what, (*path, key)))
    if not isinstance(space, Space):
        raise ConfigError(f"{what}{format_path(path)} must be a Gymnasium space, not {space!r}")
    return (Leaf(path, space, (), np.dtype(object)),)


def array_leaves(space: Space[Any], what: str, why: str) -> tuple[Leaf, ...]:
    """As `leaves`, where objects will not do. `why` follows "which" in the refusal."""
    found = leaves(space, what)
    for leaf in found:
        if leaf.dtype.hasobject:
            raise ConfigError(
                f"{what}{format_path(leaf.path)} is a {type(leaf.space).__name__}, which {why}. "
                "Use Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, nested in Dict and "
                "Tuple"
            )
    return found


def is_object(space: Space[Any]) -> bool:
    return not isinstance(space, (*_ARRAY_SPACES, spaces.Dict, spaces.Tuple))


def blank(shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray:
    """Zeros, or for objects `None`s. Unlike `np.zeros_like`, it touches no memory."""
    return np.empty(shape, dtype) if dtype.hasobject else np.zeros(shape, dtype)


def nest(space: Space[Any], arrays: Iterable[Any]) -> Any:
    """Arrange one value per leaf in the dicts and tuples of `space`."""
    return _nest(space, iter(arrays))


def _nest(space: Space[Any], arrays: Iterator[Any]) -> Any:
    parts = children(space)
    if parts is None:
        return next(arrays)
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, arrays) for key, part in parts}
    return tuple([_nest(part, arrays) for _, part in parts])


def nester(space: Space[Any]) -> Callable[[Sequence[Any]], Any]:
    """A quicker `nest` for one space."""
    parts = children(space)
    if parts is None:
        return _first
    if any(children(part) is not None for _, part in parts):
        return functools.partial(nest, space)
    keys = [key for key, _ in parts]
    if isinstance(space, spaces.Dict):
        return functools.partial(_keyed, keys)
    return tuple


def _first(arrays: Sequence[Any]) -> Any:  # torch.compile cannot trace an `itemgetter`
    return arrays[0]


def _keyed(keys: Sequence[Any], arrays: Sequence[Any]) -> dict[Any, Any]:
    return dict(zip(keys, arrays, strict=True))


def zeros(space: Space[Any]) -> Any:
    parts = leaves(space)
    return nest(space, [None if x.dtype.hasobject else np.zeros(x.shape, x.dtype) for x in parts])


def pick(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def format_path(path: Path) -> str:
    return "".join(f"[{key!r}]" for key in path)


def signature(space: Space[Any] | None) -> dict[Path, Any] | None:
    """What must be equal for two spaces to share arrays. The bounds of a Box may differ."""
    if space is None:
        return None
    return {
        leaf.path: (leaf.shape, leaf.dtype, np.asarray(choices(leaf.space)).tolist())
        for leaf in leaves(space)
    }


def choices(space: Space[Any]) -> tuple[Any, Any] | None:
    """The first value and the number of values of a discrete leaf; `None` for a Box."""
    if isinstance(space, spaces.Discrete):
        return int(space.start), int(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return starts(space).astype(np.int64), space.nvec.astype(np.int64)
    if isinstance(space, spaces.MultiBinary):
        return 0, 2
    return None


def from_gym(space: Any) -> Space[Any]:
    """The equal Gymnasium space. A list or dict of spaces becomes a Tuple or Dict."""
    if isinstance(space, Space):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(np.asarray(space.nvec))
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    parts = getattr(space, "spaces", space)
    if isinstance(parts, Mapping):
        return spaces.Dict([(key, from_gym(part)) for key, part in parts.items()])
    if is_list(parts):
        return spaces.Tuple([from_gym(part) for part in parts])
    if "Space" in kinds:
        return OpaqueSpace(type(space).__name__)
    raise ConfigError(f"cannot use {space!r} as a space; declare a gym or Gymnasium space")
