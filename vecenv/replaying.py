"""`replay`: plays a trace in the caller's process."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from vecenv import transforms as built_in
from vecenv.arguments import flag
from vecenv.errors import ConfigError, GameError, RestartLimitError, explained
from vecenv.factory import make_one_of_many
from vecenv.faults import Inject
from vecenv.games.common.naming import Factory
from vecenv.runner import traces
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner, engine_of
from vecenv.spec.family import SUMMARY_KEYS, Family
from vecenv.spec.game import Game
from vecenv.store import stored, trace
from vecenv.store.checks import reading

logger = logging.getLogger("vecenv")

Transforms = Sequence[Callable[[Game], Game]]


def replay(
    path: str | os.PathLike[str],
    game: str | Factory | None = None,
    *,
    transforms: Transforms | None = None,
    trust: bool = False,
) -> Iterator[Batch]:
    """Play a trace in this process, and yield a batch of one row for its reset and for each step.

    The batches are yours to keep. Nothing is reset at the episode's end, so the last batch shows
    its last frame.

    Args:
        path: The trace, from `Runner.save_trace` or from the folder that `journal` named.
        game: A factory or a name to play in place of the trace's. It gets the trace's
            `game_kwargs`.
        transforms: The transforms to use in place of the trace's. A trace can hold only those that
            come with vecenv.
        trust: Lets the file import its game, call its methods, and name files and programs.

    Raises:
        ConfigError: The file is damaged, or needs `trust` or `game`; this is raised at once. It is
            raised on the first batch if the game's shapes are not those of the trace.
        GameError: The game fails, with its exception as the cause, or does not show what it showed
            when the trace was made.
    """
    return Replay(path, game, transforms, trust).batches()


class Replay:
    """What `replay` does, in parts, for callers that also need the `trace` and the runner."""

    def __init__(
        self, path: str | os.PathLike[str], game: Any, transforms: Transforms | None, trust: bool
    ) -> None:
        self.trace = saved = trace.read(path)
        self._path = os.fspath(path)
        if game is None and saved.game is None:
            raise ConfigError(
                f"{path} is of a factory that has no name; pass game=, or --game python:MODULE.NAME"
            )
        if not flag("trust", trust) and (risk := saved.risk(game)) is not None:
            raise ConfigError(
                f"{path} is not played unasked, since {risk}. If you trust the file, pass "
                "trust=True, or --trust"
            )
        self._game = saved.game if game is None else game
        with reading(self._path):
            family = saved.settings["family"]
            self._settings = {**saved.settings, "family": family and _family(**family)}
            own = [_transform(*each) for each in saved.transforms]
        self._transforms = own if transforms is None else transforms
        if saved.left_out and game is None and transforms is None:
            logger.warning("%s could not hold %s", path, ", ".join(saved.left_out))

    def batches(self) -> Iterator[Batch]:
        with self.runner() as envs:
            yield from self.play(envs)

    @contextlib.contextmanager
    def runner(self) -> Iterator[Runner]:
        """Build the trace's game, and yield the runner that `play` takes."""
        tape = self.trace.tape
        with _faults_as_errors():
            envs = make_one_of_many(
                self._game,
                tape.env,
                self.trace.joined,
                game_kwargs=self.trace.game_kwargs,
                transforms=self._transforms,
                seed=[tape.built_with],
                autoreset="disabled",
                journal=True,
                max_restarts=0,
                **self._settings,
            )
        with envs:
            self._check_fit(envs)
            yield envs

    def _check_fit(self, envs: Runner) -> None:
        layout = engine_of(envs).layout
        if (objection := stored.shapes_objection(self.trace.shapes, layout)) is not None:
            lacks = "".join(f"; it could not hold {what}" for what in self.trace.left_out)
            raise ConfigError(f"{self._path} is of {objection}{lacks}")
        with reading(self._path):
            stored.check_actions_fit(self.trace.tape, layout)

    def play(self, envs: Runner) -> Iterator[Batch]:
        with _faults_as_errors():
            yield from traces.play(engine_of(envs), self.trace.tape)


@contextlib.contextmanager
def _faults_as_errors() -> Iterator[None]:
    try:
        yield
    except RestartLimitError as error:
        assert error.failure is not None
        message = f"the game was lost: {error.failure.cause}"
        raise explained(GameError, message, 0, error.failure) from error.__cause__


def _family(last: Sequence[str], summed: Sequence[str], **rest: Any) -> Family:
    """A trace of version 1 may have a figure under a name that summaries now keep for their own."""
    last, summed = ([key for key in keys if key not in SUMMARY_KEYS] for keys in (last, summed))
    return Family(last=last, summed=summed, **rest)


def _transform(name: str, arguments: dict[str, Any]) -> Any:
    if name == "Inject" and arguments.get("kind") in ("raise", "lose"):
        return Inject(**arguments)
    if name not in built_in.__all__:
        raise ValueError(f"there is no transform {name!r:.40}")
    return getattr(built_in, name)(**arguments)
