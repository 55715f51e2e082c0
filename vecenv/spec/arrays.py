"""What numpy and torch spell differently, so that other code is written once for both.

Nothing here imports torch: whoever holds a tensor has done that.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from vecenv.spec.nested import to_array
from vecenv.spec.spaces import blank

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
# Large zeros come from numpy, whose pages cost nothing until they are written. torch fills its own.
_LAZY_BYTES = 1 << 20


def uncompiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keeps `torch.compile` out, which would put its own imitation in the place of numpy."""
    disabled: list[Callable[_Arguments, _Result]] = []

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if not disabled and "torch._dynamo" in sys.modules:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return (disabled[0] if disabled else function)(*args, **kwargs)

    return call


def is_tensor(value: Any) -> bool:
    if type(value) is np.ndarray or (torch := sys.modules.get("torch")) is None:
        return False
    return isinstance(value, torch.Tensor)


def namespace(array: Any) -> Any:
    """`torch` or `numpy`, for the functions and dtypes that they spell alike."""
    return sys.modules["torch"] if is_tensor(array) else np


def fits_tensor(dtype: np.dtype[Any]) -> bool:
    return dtype.char in "?bBhHiIlLqQefdFD"


def to_tensor(value: Any, device: Any, copy: bool = False) -> Any:
    """What `to_array` gives, but on `device`. Text and other objects stay an array."""
    torch = sys.modules["torch"]
    if is_tensor(value):
        dtype = torch.float32 if value.dtype == torch.bfloat16 else value.dtype
        return value.detach().to(device, dtype, copy=copy)
    if not fits_tensor((array := to_array(value)).dtype):
        return array.copy() if copy else array
    # torch takes no read-only memory, negative stride or foreign byte order.
    own = np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
    return torch.from_numpy(own).to(device, copy=copy)


def like(value: Any, model: Any) -> Any:
    """`value` as an array, or as a tensor on the device of `model` if that is one."""
    return to_tensor(value, model.device) if is_tensor(model) else to_array(value)


def cast(array: Any, dtype: str) -> Any:
    """It is not copied if it has that dtype."""
    if is_tensor(array):
        return array.to(getattr(sys.modules["torch"], dtype))
    return np.asarray(array, dtype)


def blank_like(model: Any, shape: Sequence[int], dtype: np.dtype[Any] | None = None) -> Any:
    """Zeros of the kind of `model`, or for objects `None`s."""
    if not is_tensor(model):
        return blank(shape, model.dtype if dtype is None else dtype)
    kind = model.dtype if dtype is None else tensor_dtype(dtype)
    if not model.is_cpu or (size := math.prod(shape) * kind.itemsize) < _LAZY_BYTES:
        return model.new_zeros(shape, dtype=kind)
    return namespace(model).from_numpy(np.zeros(size, np.uint8)).view(kind).view(shape)


def tensor_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def joined(arrays: Sequence[Any]) -> Any:
    return namespace(arrays[0]).concatenate(arrays)


def rows_at(array: Any, rows: Any) -> Any:
    """A copy of `array[rows]`, by the quickest way."""
    if not is_tensor(array):
        return array.take(to_array(rows), 0)
    picked = _indexable(array).index_select(0, like(rows, array))
    return picked if picked.dtype == array.dtype else picked.view(array.dtype)  # a view has no grad


def put_rows(target: Any, index: Any, rows: Any) -> None:
    """`target[index] = rows`."""
    if is_tensor(target):
        target, rows = _indexable(target), _indexable(rows.to(target.dtype))
    target[index] = rows


def _indexable(tensor: Any) -> Any:
    """torch cannot index unsigned ints of over 8 bits, so those are viewed as signed."""
    dtype = tensor.dtype
    if dtype.itemsize == 1 or dtype.is_signed:
        return tensor
    return tensor.view(tensor_dtype(np.dtype(f"i{dtype.itemsize}")))


def spread(rows: Any, index: Any, lead: Sequence[int]) -> Any:
    """An array whose first axes are `lead`, which is blank but for `rows` at `index`."""
    whole = blank_like(rows, (*lead, *rows.shape[1:]))
    put_rows(whole, index, rows)
    return whole
