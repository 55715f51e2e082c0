"""Writes frames to a GIF or an MP4 as they come, so that memory does not grow with their number."""

from __future__ import annotations

import itertools
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import GifImagePlugin, Image, ImageChops

from vecenv.errors import ConfigError, VecEnvError, pip_install, require
from vecenv.store.draft import Draft

_FASTEST_GIF_FPS = 50  # viewers slow down a GIF that asks for more
_LONGEST_GIF_DELAY_CS = 2**16 - 1
_MP4_REMEDY = f"a GIF needs nothing more, but for MP4, run: {pip_install('imageio-ffmpeg')}"


def check_format(path: Path, fps: float) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".gif", ".mp4"):
        raise ConfigError(f"cannot record to {path}; give it the ending .gif or .mp4")
    if path.is_dir():
        raise ConfigError(f"cannot record to {path}, which is a folder; name a file")
    if suffix == ".mp4":
        require("imageio_ffmpeg", _MP4_REMEDY)
    elif fps > _FASTEST_GIF_FPS:
        raise ConfigError(f"a GIF shows at most {_FASTEST_GIF_FPS} fps; lower it, or use .mp4")


class Video:
    """Takes RGB frames of one size. An older file at `path` stays until this one is complete."""

    def __init__(self, path: Path, size: tuple[int, int], fps: float) -> None:
        self.path = path
        self._is_broken = False
        try:
            self._draft = Draft(path)
        except OSError as error:
            raise ConfigError(f"cannot write {path}: {error.strerror}; name another file") from None
        try:
            gif, draft = path.suffix.lower() == ".gif", self._draft.path
            self._encoder = _Gif(draft, fps) if gif else _Mp4(draft, size, fps)
        except BaseException:
            self._draft.discard()
            raise

    def add(self, frame: Image.Image) -> None:
        try:
            self._encoder.add(frame)
        except Exception:
            self._is_broken = True
            raise

    def close(self, may_replace: bool = True) -> Path | None:
        """Return where the film is, or `None` if an error in `add` has lost it."""
        try:
            is_whole = self._encoder.close()
            if self._is_broken:
                return None
            if not is_whole:
                raise VecEnvError(f"{self.path} could not be written; check that its disk has room")
            beside = None if may_replace or not self.path.exists() else _free_name(self.path)
            self._draft.keep(beside)
            return beside or self.path
        finally:
            self._draft.discard()


def _free_name(path: Path) -> Path:
    names = (path.with_suffix(f".{number}{path.suffix}") for number in itertools.count(2))
    return next(name for name in names if not os.path.lexists(name))


class _Gif:
    """Pillow's `save` would keep every frame until the end, so this has it encode one at a time."""

    def __init__(self, path: Path, fps: float) -> None:
        self._file = path.open("wb")
        self._frame_cs = 100 / fps
        self._written: Image.Image | None = None
        self._held: Image.Image | None = None  # until it is known how long it shows
        self._owed_cs = 0.0

    def add(self, frame: Image.Image) -> None:
        if self._held is not None and ImageChops.difference(frame, self._held).getbbox():
            self._write(self._held)
        self._held = frame
        self._owed_cs += self._frame_cs

    def _write(self, frame: Image.Image) -> None:
        changed = self._written and ImageChops.difference(frame, self._written).getbbox()
        box = changed or (0, 0, *frame.size)
        patch = frame.crop(box).quantize(method=Image.Quantize.MAXCOVERAGE)
        delay_cs = round(self._owed_cs)
        chunks = (
            [] if self._written else GifImagePlugin.getheader(patch.copy(), info={"loop": 0})[0]
        )
        chunks += GifImagePlugin.getdata(
            patch,
            offset=box[:2],
            duration=10 * min(delay_cs, _LONGEST_GIF_DELAY_CS),
            disposal=1,
            include_color_table=True,
        )
        self._file.write(b"".join(chunks))
        self._written, self._owed_cs = frame, self._owed_cs - delay_cs

    def close(self) -> bool:
        with self._file:
            if self._held is not None:
                self._write(self._held)
                self._file.write(b";")
        return self._held is not None


class _Mp4:
    def __init__(self, path: Path, size: tuple[int, int], fps: float) -> None:
        self._path = path
        self._frames = require("imageio_ffmpeg", _MP4_REMEDY).write_frames(
            os.path.abspath(path),
            size,
            fps=fps,
            codec="libx264",
            macro_block_size=1,
            ffmpeg_log_level="error",
            # H.264 needs even sides. Two threads leave the cores to the games.
            output_params=["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-threads", "2"],
        )
        self._frames.send(None)
        # A KeyboardInterrupt inside that generator would kill ffmpeg, and lose the whole film.
        self._thread = ThreadPoolExecutor(1)

    def add(self, frame: Image.Image) -> None:
        self._thread.submit(self._frames.send, frame.tobytes()).result()

    def close(self) -> bool:
        """imageio-ffmpeg hides ffmpeg's exit code, so look for the index, which comes last."""
        self._thread.shutdown()
        self._frames.close()
        end, kind = 0, b""
        with self._path.open("rb") as file:
            while len(header := file.read(16)) == 16:
                size, kind, long_size = struct.unpack(">I4sQ", header)
                if not (size := long_size if size == 1 else size):
                    return False
                end = file.seek(end + size)
        return kind == b"moov" and end == self._path.stat().st_size
