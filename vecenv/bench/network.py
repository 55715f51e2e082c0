"""The policy that is timed on a device if the user names none. Importing this imports torch."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from vecenv.runner.batch import Batch, GroupBatch
from vecenv.spec.arrays import fits_tensor
from vecenv.spec.groups import GroupSpec, Spec
from vecenv.spec.masks import branch_offsets, branch_sizes
from vecenv.spec.spaces import Leaf, choices, leaves, nest, pick

HIDDEN = 128


def perceptron(inputs: int, outputs: int) -> nn.Module:
    layers = nn.Linear(inputs, HIDDEN), nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, outputs)
    whole = nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])
    return whole.requires_grad_(False)


def choose(logits: Any, allowed: Any) -> tuple[Any, Any]:
    """Draw one of the last axis's allowed columns. Give it, and its log-probability."""
    logs = logits.masked_fill(~allowed, -1e9).log_softmax(-1)
    # The Gumbel trick, which takes fewer kernels than `Categorical`.
    chosen = (logs - torch.empty_like(logs).exponential_().log()).argmax(-1)
    return chosen, logs.gather(-1, chosen[..., None])[..., 0]


def waiter_for(device: Any) -> Callable[[], None]:
    """Gives what waits for the device, which works on after a call has returned."""
    device = torch.device(device)
    if device.type == "cpu":
        return lambda: None
    wait: Callable[..., None] = getattr(torch, device.type).synchronize
    return wait if device.type == "mps" else functools.partial(wait, device)


class Network:
    """An untrained perceptron for each group. It is the same in every run, and so plays alike."""

    def __init__(self, spec: Spec, device: Any) -> None:
        torch.manual_seed(0)
        # torch's threads spin as they wait for each other, which takes the workers' cores.
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(1)
        self._actors = {name: _Actor(group, device) for name, group in spec.groups.items()}

    def __call__(self, batch: Batch) -> tuple[Any, dict[str, Any]]:
        actions, log_probs = {}, {}
        for name, actor in self._actors.items():
            actions[name], log_probs[name] = actor(batch.groups[name])
        return actions if len(actions) > 1 else actions.popitem()[1], {"log_probs": log_probs}


class _Actor:
    def __init__(self, group: GroupSpec, device: Any) -> None:
        self._space, self._device = group.action_space, device
        # Text and the like never reach the device.
        self._seen = [leaf for leaf in leaves(group.observation_space) if fits_tensor(leaf.dtype)]
        self._heads = [_head(leaf, device) for leaf in leaves(self._space)]
        self._widths = [head.width for head in self._heads]
        self._inputs = sum(math.prod(leaf.shape) for leaf in self._seen)
        self._layers = perceptron(max(self._inputs, 1), sum(self._widths)).to(device)

    def __call__(self, group: GroupBatch) -> tuple[Any, Any]:
        outputs = self._layers(self._features(group)).nan_to_num()  # a game may show infinities
        parts = zip(self._heads, outputs.split(self._widths, -1), strict=True)
        masks = group.action_masks
        actions, logs = zip(*[head(part, masks) for head, part in parts], strict=True)
        return nest(self._space, actions), functools.reduce(torch.add, logs)

    def _features(self, group: GroupBatch) -> Any:
        if not self._inputs:
            return torch.zeros((*group.acting.shape, 1), device=self._device)
        arrays = [pick(group.obs, leaf.path) for leaf in self._seen]
        flat = [(each.flatten(2) if each.ndim > 2 else each[..., None]).float() for each in arrays]
        return torch.cat(flat, -1) if len(flat) > 1 else flat[0]


def _head(leaf: Leaf, device: Any) -> _Choices | _Numbers:
    is_plain = isinstance(leaf.space, spaces.Discrete) and not leaf.path  # masked, however wide
    sizes = np.array([leaf.space.n]) if is_plain else branch_sizes(leaf)
    return _Numbers(leaf, device) if sizes is None else _Choices(leaf, sizes, device)


class _Choices:
    """Draws one allowed value in each branch of a leaf that has masks."""

    def __init__(self, leaf: Leaf, sizes: np.ndarray, device: Any) -> None:
        first: Any = choices(leaf.space)
        self._leaf, self.width = leaf, int(sizes.sum())
        self._first = torch.tensor(np.broadcast_to(first[0], leaf.shape), device=device)
        # A row of columns for each branch, in which the shorter branches have places to spare.
        places = np.arange(sizes.max())
        is_real = places < sizes[:, None]
        columns = branch_offsets(sizes)[:, None] + places * is_real
        self._is_real, self._columns = (torch.tensor(a, device=device) for a in (is_real, columns))

    def __call__(self, logits: Any, masks: Any) -> tuple[Any, Any]:
        allowed = None if masks is None else pick(masks, self._leaf.path)
        if allowed is not None and not self._leaf.shape:
            chosen, logs = choose(logits, allowed)
            return chosen + self._first, logs
        allowed = self._is_real if allowed is None else self._is_real & allowed[..., self._columns]
        chosen, logs = choose(logits[..., self._columns], allowed)
        return chosen.reshape(*logits.shape[:2], *self._leaf.shape) + self._first, logs.sum(-1)


class _Numbers:
    """Draws normal values and keeps them within bounds: for a `Box`, or very many choices."""

    def __init__(self, leaf: Leaf, device: Any) -> None:
        self._shape, self.width = leaf.shape, math.prod(leaf.shape)
        self._is_whole = leaf.dtype.kind != "f"
        counted = choices(leaf.space)
        bounds = [counted[0], sum(counted) - 1] if counted else [leaf.space.low, leaf.space.high]
        if self._is_whole:  # torch cannot compare most unsigned types
            most = np.iinfo(np.int64).max
            bounds = [np.array(np.minimum(np.array(a, object), most), np.int64) for a in bounds]
        self._low, self._high = (torch.tensor(each, device=device) for each in bounds)

    def __call__(self, means: Any, masks: Any) -> tuple[Any, Any]:
        noise = torch.randn_like(means)
        values = (means + noise).reshape(*means.shape[:2], *self._shape)
        values = (values.round() if self._is_whole else values).to(self._low.dtype)
        return values.clamp(self._low, self._high), -0.5 * noise.square().sum(-1)
