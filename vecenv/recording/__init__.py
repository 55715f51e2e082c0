"""Records chosen envs and episodes to a GIF or an MP4, during training or evaluation."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from PIL import Image

from vecenv.arguments import optional, positive, require_int
from vecenv.errors import ConfigError, GameError
from vecenv.recording.film import Film, as_image
from vecenv.recording.video import check_format
from vecenv.rollout.policy_calls import Policy
from vecenv.runner.batch import Batch
from vecenv.runner.engine import EnvIds
from vecenv.runner.runner import Runner, engine_of

__all__ = ["Recording"]

logger = logging.getLogger("vecenv")

# What pyglet, SDL, Tk and GLFW say when there is no display to open a window on.
_NO_DISPLAY = re.compile(
    r"NoSuchDisplay|No available video device|no display name|DISPLAY environment variable"
)


class Recording:
    """Films some envs of a runner. Call `capture` after the reset and after each step.

    A film that an exception in the `with` block cuts short never replaces an earlier file, but gets
    a free name such as `a.2.gif`. So do films by `{episode}` once the runner has loaded a state.

    Args:
        path: Ends in .gif or .mp4. Several envs make a grid, unless the path holds `{env}`, which
            gives each its own file. `{episode}` gives each episode its own.
        env_ids: As in `Runner`.
        episodes: Which to film: their numbers, or a function of the number. Each env counts its
            own from 0, from now on. Default: all.
        fps: Captures per second of video.
        size: The longer side of each env's picture, in pixels. By default tiny pictures are
            enlarged and large grids reduced.

    Attributes:
        paths: The files that are complete.
        frames: How many captures have found something to film.
    """

    def __init__(
        self,
        envs: Runner,
        path: str | os.PathLike[str],
        *,
        env_ids: EnvIds = 0,
        episodes: Iterable[int] | Callable[[int], bool] | None = None,
        fps: float = 10.0,
        size: int | None = None,
    ) -> None:
        self.paths: list[Path] = []
        self.frames = 0
        self._envs = envs
        self._pattern = os.fspath(path)
        self._fps = positive("fps", fps)
        self._size = optional(require_int, "size", size)
        check_format(Path(path), self._fps)
        self._env_ids: list[int] = envs.observe(env_ids).env_ids.tolist()
        if not self._env_ids:
            raise ConfigError("env_ids is empty; name at least one env to record")
        self._by_env = "{env}" in self._pattern
        if "{episode}" in self._pattern and len(self._env_ids) > 1 and not self._by_env:
            raise ConfigError("envs end their episodes apart, so {episode} needs {env} in the path")
        self._is_chosen, self._last_chosen = _choice(episodes)
        self._counts = {env: _EpisodeCount(envs, env) for env in self._env_ids}
        self._films: dict[int | None, Film] = {}
        self._closed = self._is_cut_short = False

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, exception_type: object, *exception: object) -> None:
        if exception_type is not None:
            self._closed = self._is_cut_short = True  # and no warning about an empty film
        self.close()

    @property
    def finished(self) -> bool:
        """Whether every env has ended the last of the episodes that were given by number."""
        return all(count.ended() > self._last_chosen for count in self._counts.values())

    def capture(self) -> None:
        """Add what the envs show now. Outside the chosen episodes nothing is rendered.

        Envs that are still stepping are left out, so after `send` call it after each `recv`.
        In same-step mode an episode's last moment cannot be filmed: its game has been reset.
        """
        if self._closed:
            raise ConfigError("the recording is closed; start another")
        episodes = {env: count.shown() for env, count in self._counts.items()}
        idle = [env for env in self._env_ids if not engine_of(self._envs).status(env).stepping]
        images = self._render([env for env in idle if self._is_chosen(episodes[env])])
        for key in self._env_ids if self._by_env else [None]:
            env_ids = self._env_ids if key is None else [key]
            name = self._pattern.replace("{env}", str(key))
            path = Path(name.replace("{episode}", str(episodes[env_ids[0]])))
            if key in self._films and self._films[key].video.path != path:
                self._finish(key)
            if shown := {env: images[env] for env in env_ids if env in images}:
                if key not in self._films:
                    first = next(iter(shown.values()))
                    self._films[key] = Film(path, env_ids, first.size, self._size, self._fps)
                self._films[key].add(shown)
        self.frames += bool(images)

    def watch(self, policy: Policy) -> Policy:
        """`policy`, with a capture before each call: for `evaluate` and other loops not yours."""

        def watched(batch: Batch) -> Any:
            self.capture()
            return policy(batch)

        return watched

    def close(self) -> None:
        """Complete the files. Safe to repeat, and after the runner has closed."""
        if not self._closed and not self.frames:
            logger.warning("%s was not written: no chosen episode was captured", self._pattern)
        self._closed = True
        with contextlib.ExitStack() as stack:
            for key in reversed(self._films):
                stack.callback(self._finish, key)

    def _finish(self, key: int | None) -> None:
        # A run that goes on from a checkpoint counts its episodes from 0 again.
        is_renumbered = "{episode}" in self._pattern and engine_of(self._envs).loaded_at is not None
        may_replace = not (self._is_cut_short or is_renumbered)
        if (path := self._films.pop(key).video.close(may_replace)) is not None:
            self.paths.append(path)

    def _render(self, chosen: list[int]) -> dict[int, Image.Image]:
        """Give no pictures if a game is lost: that is a fault, which the next step reports."""
        if not chosen:
            return {}
        try:
            pictures = self._envs.render(chosen)
        except GameError as error:
            if _NO_DISPLAY.search(str(error)):
                raise GameError(
                    f"env {error.env_id}: this game draws in a window, and there is no display. "
                    "Install xvfb (`apt install xvfb libglu1-mesa` on Debian or Ubuntu), and put "
                    "`xvfb-run -a` before your command",
                    error.env_id,
                ) from error
            if error.env_id is None or not self._counts[error.env_id].has_new_fault():
                raise
            return {}
        return {
            env: as_image(env, picture)
            for env, picture in zip(chosen, pictures, strict=True)
            if not self._counts[env].has_new_fault()  # or else it is the next game's picture
        }


class _EpisodeCount:
    """Numbers an env's episodes from now on: those that finish, and those that a fault cuts."""

    def __init__(self, envs: Runner, env: int) -> None:
        self._envs, self._env = envs, env
        self._seen = envs.stats.summary(env)
        self._ended = 0
        self._under_way = False
        self.ended()

    def ended(self) -> int:
        status = engine_of(self._envs).status(self._env)
        if not status.stepping:
            # Faults between episodes, and further ones during a restart, cut nothing.
            self._ended += self._under_way and self.has_new_fault()
            before, self._seen = self._seen, self._envs.stats.summary(self._env)
            self._ended += self._seen["episodes"] - before["episodes"]
        self._under_way = not (status.needs_reset or status.ended)
        return self._ended

    def shown(self) -> int:
        """Outside same-step mode, an env goes on showing the episode that it has just ended."""
        return self.ended() - engine_of(self._envs).status(self._env).ended

    def has_new_fault(self) -> bool:
        return bool(self._envs.stats.summary(self._env)["faults"] > self._seen["faults"])


def _choice(episodes: Any) -> tuple[Callable[[int], bool], float]:
    """Whether an episode is wanted, and the number of the last that is."""
    if episodes is None or callable(episodes):
        return lambda number: number >= 0 and (episodes is None or episodes(number)), math.inf
    if isinstance(episodes, range) and episodes:
        return episodes.__contains__, max(episodes[0], episodes[-1])
    listed = list(episodes) if isinstance(episodes, Iterable) else []
    if not listed:
        raise ConfigError(
            f"episodes must be some numbers, such as range(3), or a function, not {episodes!r}"
        )
    numbers = {require_int("an episode's number", number, least=0) for number in listed}
    return numbers.__contains__, max(numbers)
