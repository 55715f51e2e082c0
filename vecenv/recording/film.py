"""Lays out the pictures of some envs as the frames of one video."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vecenv.errors import ConfigError
from vecenv.recording.video import Video

_GAP = 4
_BACKGROUND = (128, 128, 128)
_SMALLEST_CELL = 256
_LARGEST_SIDE = 960


def as_image(env: int, picture: Any) -> Image.Image:
    if picture is None:
        raise ConfigError(
            f"env {env} has no picture to record. Its render() must return an RGB array; some "
            "games need the option render_mode=rgb_array for that"
        )
    array = np.asarray(picture) if hasattr(picture, "__array__") else np.empty(0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        got = f"shape {array.shape}" if array.size else f"a {type(picture).__name__}"
        raise ConfigError(f"env {env}: render() gave {got}; it must give (height, width, 3)")
    if array.dtype != np.uint8:
        scale = 255 if array.dtype.kind in "fb" and array.max() <= 1 else 1
        array = np.nan_to_num(array * scale).clip(0, 255).astype(np.uint8)
    return Image.fromarray(array).convert("RGB")


class Film:
    """One file: a grid with a cell for each env, which keeps the last picture put there."""

    def __init__(
        self,
        path: Path,
        env_ids: Sequence[int],
        shape: tuple[int, int],
        size: int | None,
        fps: float,
    ) -> None:
        columns = math.ceil(math.sqrt(len(env_ids)))
        rows = math.ceil(len(env_ids) / columns)
        if size is None:
            fitting = _LARGEST_SIDE / max(columns * shape[0], rows * shape[1])
            scale = min(max(_SMALLEST_CELL // max(shape), 1), fitting)
        else:
            scale = size / max(shape)
        self._cell = width, height = (
            max(round(shape[0] * scale), 1),
            max(round(shape[1] * scale), 1),
        )
        self._corners = {
            env: (index % columns * (width + _GAP), index // columns * (height + _GAP))
            for index, env in enumerate(env_ids)
        }
        whole = columns * (width + _GAP) - _GAP, rows * (height + _GAP) - _GAP
        self._canvas = Image.new("RGB", whole, _BACKGROUND)
        self.video = Video(path, whole, fps)

    def add(self, images: Mapping[int, Image.Image]) -> None:
        for env, image in images.items():
            shrinks = image.width > self._cell[0]
            method = Image.Resampling.BOX if shrinks else Image.Resampling.NEAREST
            self._canvas.paste(image.resize(self._cell, method), self._corners[env])
        self.video.add(self._canvas.copy())
