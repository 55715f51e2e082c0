"""The arguments and options that several commands take, as click decorators."""

from __future__ import annotations

import json
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click

from vecenv.cli.streams import stdout_reserved
from vecenv.cli.terminal import echo
from vecenv.games.registry import names

_Command = TypeVar("_Command", bound=Callable[..., Any])

# Keys of `ctx.meta`, by which an error's message is chosen.
GAME, GAME_OPTIONS = "vecenv.game", "vecenv.game_options"
_POLICY = "vecenv.policy"

_FILE_NAME = re.compile(r"[^:]*(/[^:]*|\.py)(:\w+)?|\..*")
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def import_from_current_folder() -> None:
    """As `python -m` does, and an installed script does not. Workers inherit the path."""
    if (folder := os.getcwd()) not in sys.path[:1]:
        sys.path.insert(0, folder)


def prepare_game(name: str) -> str:
    """Make a name that holds an import path work from the current folder."""
    if name.startswith("python:") or name.count(":") > 1:
        import_from_current_folder()
    return name


def parse_value(text: str) -> Any:
    """JSON where possible, else the text itself."""
    if text in _PYTHON_WORDS:  # as a string, "False" would be true
        return _PYTHON_WORDS[text]
    try:
        return json.loads(text)
    except ValueError:
        return text


def _note_game(ctx: click.Context, _param: Any, name: str | None) -> str | None:
    if name is None:
        return None
    source, _, rest = name.partition(":")
    if _FILE_NAME.fullmatch(rest) if source == "python" else "." in source:
        raise click.BadParameter(
            "for the factory `build` in my_game.py, write python:my_game.build"
        )
    ctx.meta[GAME] = name
    return prepare_game(name)


def split_setting(pair: str, flag: str | None = None) -> tuple[str, str]:
    """Give the key and the text of its value. Only outside a callback does click need `flag`."""
    key, equals, text = pair.partition("=")
    if not (equals and key.strip()):
        raise click.BadParameter(f"{pair!r} is not of the form key=value", param_hint=flag)
    return key.strip(), text


def _parse_settings(ctx: click.Context, _param: Any, pairs: Sequence[str]) -> dict[str, Any]:
    settings = {key: parse_value(text) for key, text in map(split_setting, pairs)}
    ctx.meta[GAME_OPTIONS] = settings
    return settings


def _load_policy(ctx: click.Context, _param: Any, path: str | None) -> Any:
    if path is None:
        return None
    if _FILE_NAME.fullmatch(path := path.removeprefix("python:")):
        raise click.BadParameter("for the function `act` in my_policy.py, write my_policy.act")
    import_from_current_folder()
    with stdout_reserved(True):  # click may not have read --json yet
        policy = names.load(path)
    if not callable(policy):
        raise click.BadParameter(f"{path} is not callable; name a function that takes a batch")
    ctx.meta[_POLICY] = path.replace(":", ".")
    return policy


def policy_path() -> str | None:
    """What `--policy` named, in one spelling."""
    return click.get_current_context().meta.get(_POLICY)


class Positive(click.ParamType):
    """A finite number above 0; click's ranges let NaN through."""

    name = "number"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        number: float = click.FLOAT.convert(value, param, ctx)
        if not 0 < number < math.inf:
            self.fail(f"{value} is not a number above 0", param, ctx)
        return number


def mention_twin(game: str, game_kwargs: Mapping[str, Any]) -> None:
    if (twin := names.twin_of(game, game_kwargs)) is not None:
        ties = ", except for ties if it has more than three robots" * twin.startswith("rware:")
        echo(f"{twin} is built in, and plays the same episodes far faster{ties}.", err=True)


def envs_option(default: int) -> Callable[[_Command], _Command]:
    return click.option(
        "--envs",
        type=click.IntRange(1),
        metavar="N",
        default=default,
        show_default=True,
        help="Instances of the game.",
    )


game_argument = click.argument("game", callback=_note_game)
replacement_game_option = click.option(
    "--game",
    metavar="NAME",
    callback=_note_game,
    help="A game to play it in, in place of the one that FILE names.",
)
set_option = click.option(
    "--set",
    "game_kwargs",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_settings,
    help="An option of the game; repeatable. VALUE is JSON, or else a string.",
)
workers_option = click.option(
    "--workers",
    type=click.IntRange(0),
    metavar="N",
    help="Worker processes; 0 steps in this one.  [default: one per CPU]",
)
seed_option = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="Makes the result repeatable."
)
policy_option = click.option(
    "--policy",
    metavar="MODULE.FUNCTION",
    callback=_load_policy,
    help="Takes a batch and gives actions.  [default: legal random actions]",
)
pad_option = click.option("--pad", is_flag=True, help="Pad unlike agents into one group.")
episode_limit_option = click.option(
    "--max-episode-steps", type=click.IntRange(1), metavar="N", help="Truncate longer episodes."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
