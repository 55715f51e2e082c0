"""`vecenv replay`: play a trace in this process, and say what came of it."""

from __future__ import annotations

import contextlib
import faulthandler
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vecenv.adapters.common.runners import game_objects
from vecenv.checking.tracebacks import from_game_code, until_game_code
from vecenv.checking.unlogged import unlogged
from vecenv.cli import options
from vecenv.cli.failures import FAILURE
from vecenv.cli.streams import Terminated, until_stopped
from vecenv.cli.terminal import echo, mention_files, one_line
from vecenv.errors import FailureCode, GameError, Phase, VecEnvError
from vecenv.replaying import Replay
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner
from vecenv.store.trace import Trace

if TYPE_CHECKING:
    from vecenv.recording import Recording

_FPS = 10.0
# Memory addresses differ between two runs that meet the same error.
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")


@click.command()
@click.argument("file")
@options.replacement_game_option
@click.option(
    "--trust",
    is_flag=True,
    help="Let FILE import its game, call its methods, and name files and programs.",
)
@click.option("--pdb", "debug", is_flag=True, help="Open the debugger where the game fails.")
@click.option(
    "--record",
    "out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="OUT",
    help="Film the episode into a .gif or an .mp4.",
)
def replay(file: str, game: str | None, trust: bool, debug: bool, out: Path | None) -> None:
    """Play the episode in FILE again, in this process.

    FILE is a trace, as `vecenv run --journal FOLDER` saves them. The exit code is 1 if the game
    fails or does not repeat, and 0 if it plays every step.
    """
    if out is not None:
        from vecenv.recording.video import check_format

        check_format(out, _FPS)
    episode = Replay(file, game, None, trust)
    name = options.prepare_game(game or str(episode.trace.game))  # only now is the file trusted
    _introduce(name, episode.trace)
    with _stack_on_crash(), unlogged(), until_stopped() as stop:
        stop.exit_code = _Session(episode, out).run(debug)
    click.get_current_context().exit(stop.exit_code)


def _introduce(game: str, trace: Trace) -> None:
    tape = trace.tape
    echo(
        f"{one_line(game)}: env {tape.env}, episode {tape.index}, seed {one_line(str(tape.seed))}, "
        f"{_steps(tape.steps)}"
    )
    if trace.failure is not None:
        echo(f"Recorded failure: {one_line(trace.failure)}")


class _Session:
    """One play. The game stays open until the user has left the debugger."""

    def __init__(self, episode: Replay, out: Path | None) -> None:
        self._episode, self._trace, self._out = episode, episode.trace, out
        self._envs: Runner | None = None
        self._film: Recording | None = None
        self._batch: Batch | None = None
        self._shown = 0  # batches, of which the reset's is the first

    def run(self, debug: bool) -> int:
        """Gives the exit code."""
        with contextlib.ExitStack() as stack:
            error = self._attempt(stack)
            if error is None:
                echo(self._ending())
            else:
                self._report(error)
            self._finish_film(error)
            if debug and error is not None and not isinstance(error, Terminated):
                self._debug(error)
        if isinstance(error, KeyboardInterrupt):
            raise error
        return 0 if error is None else FAILURE

    def _attempt(self, stack: contextlib.ExitStack) -> BaseException | None:
        """Gives what has stopped the game, if anything has."""
        try:
            self._envs = envs = stack.enter_context(self._episode.runner())
            if self._out is not None:
                from vecenv.recording import Recording

                self._film = stack.enter_context(Recording(envs, self._out, fps=_FPS))
            self._before_move()
            for batch in self._episode.play(envs):
                self._batch, self._shown = batch, self._shown + 1
                if self._film is not None:
                    self._film.capture()
                self._before_move()
        except GameError as error:
            failure = error.failure
            refusals = (FailureCode.UNUSABLE, FailureCode.PROBE)
            if failure and failure.phase is Phase.START and failure.code in refusals:
                raise  # a wrong option or a missing package, as in any other command
            return error
        except (SystemExit, KeyboardInterrupt) as error:
            return error
        return None

    def _before_move(self) -> None:
        """What has ended a worker may end this process, and must not take the film with it."""
        tape, cause = self._trace.tape, self._trace.failure or ""
        was_fatal = f"in env {tape.env}'s" in cause and "deadline" not in cause
        if was_fatal and self._shown == tape.steps:
            self._finish_film(None)
            echo(f"It ended its worker {self._place()}, which comes now.")

    def _place(self) -> str:
        if self._envs is None:
            return "while the game was built"
        return f"at step {self._shown}" if self._shown else "at the reset"

    def _finish_film(self, error: BaseException | None) -> None:
        film, self._film = self._film, None
        if film is None:
            return
        if isinstance(error, GameError | SystemExit):
            try:
                film.capture()
            except VecEnvError:
                echo("The game cannot be drawn as it is now, so the film ends before that.")
        # The game's failure is what the film is for, but an interrupted one is incomplete.
        film.__exit__(type(error) if isinstance(error, KeyboardInterrupt) else None)
        mention_files(film.paths)

    def _ending(self) -> str:
        assert self._batch is not None
        if self._batch.episodes:
            (episode,) = self._batch.episodes
            returns = ", ".join(f"{value:.6g}" for value in episode.returns)
            outcome = "" if episode.outcome is None else f", a {episode.outcome.value}"
            played = f"It played to its end: {_steps(episode.length)}{outcome}, returns {returns}."
        else:
            played = f"It played its {_steps(self._shown - 1)}, and the episode was not over."
        if self._trace.failure is None:
            return played
        return f"The recorded failure did not come again. {played}"

    def _report(self, error: BaseException) -> None:
        place = self._place()
        if not isinstance(error, GameError):
            detail = "".join(traceback.format_exception(error))
            stopped = isinstance(error, KeyboardInterrupt)
            verdict = f"Interrupted {place}." if stopped else f"The game called exit() {place}."
        elif error.failure is None:
            detail = "`vecenv check` may tell why. A game that has been changed differs too."
            if left_out := ", ".join(self._trace.left_out):
                detail = f"The file could not hold {one_line(left_out)}."
            verdict = f"The replay has stopped: {error}."
        else:
            cause, detail = error.failure.cause, error.failure.detail
            if error.failure.phase is Phase.CALL:  # one of the trace's, or for a picture
                place = f"after step {self._shown - 1}" if self._shown else "before the reset"
            if self._trace.failure is None:
                verdict = f"The game failed {place}: {cause}"
            elif _ADDRESS.sub("", cause) == _ADDRESS.sub("", self._trace.failure):
                verdict = f"The failure came again {place}."
            else:
                verdict = f"The game failed {place}, in other words than were recorded: {cause}"
        echo(f"{verdict}\n{from_game_code(detail) or detail}".rstrip(), err=True)

    def _debug(self, error: BaseException) -> None:
        import pdb

        raised = error.__cause__ if isinstance(error, GameError) else error
        is_open = self._envs is not None and not self._envs.closed
        if self._envs is not None and not is_open:
            echo("The game was lost, so it has been closed.")
        if raised is None:
            echo(
                "The game raised no exception, so there is no frame of its own to enter. Here, "
                "`game` is the game as it is now, and `batch` is the last that was in order."
            )
            games = game_objects(self._envs) if self._envs is not None and is_open else None
            raised = _with_frame(games and games[0], self._batch)
        pdb.post_mortem(until_game_code(raised.__traceback__))


def _with_frame(game: Any, batch: Batch | None) -> Exception:
    """An error whose one frame has these two arguments, for the debugger to open."""
    try:
        raise RuntimeError("look at `game` and `batch`")
    except RuntimeError as error:
        return error


def _steps(count: int) -> str:
    return f"{count:,} step{'s' * (count != 1)}"


@contextlib.contextmanager
def _stack_on_crash() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if not faulthandler.is_enabled():
            faulthandler.enable(2)
            stack.callback(faulthandler.disable)
        yield
