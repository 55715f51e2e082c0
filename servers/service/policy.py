"""What the operator lets clients do: which games, options and methods, and how much of them."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vecenv.core.errors import VecEnvError
from vecenv.core.messages import Call, Command, Request, Reset, Start, Verb
from vecenv.core.own_requests import ABOUT, CHECK, FORGET_OPTIONS, KEEP_INFOS, KIND
from vecenv.games.common.naming import suggest

# Any text could name a file or a program, so by default only these options may hold some: they
# choose from a fixed list in the games that vecenv knows.
_CHOICES = ("map_name", "render_mode", "representation", "rewards", "difficulty")
_CHOICE = re.compile(r"[A-Za-z0-9_,]{1,64}")
# Even a number can name a file, as a descriptor, or somewhere to connect to.
_PLACES = re.compile(
    r"(file|filename|path|dir|directory|folder|binary|executable|script)s?($|_)"
    r"|(^|_)(fd|exe|cmd|command|args|argv|attach|host|port|url|address|mission|module)s?($|_)",
    re.IGNORECASE,
)
_DEEPEST = 16


class Refusal(VecEnvError):
    """Ends a client's call. `code` names a gRPC status."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, kw_only=True)
class Limits:
    """All but the first are per client, so that no client can use up another's."""

    max_clients: int
    max_envs: int
    max_workers: int
    max_request_mb: float
    max_batch_mb: float


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Names are matched as shell patterns.

    Attributes:
        games: The operator's own options for each game.
        options: Those that clients may give any value.
        strict: Clients may give no others, not even numbers.
    """

    games: Mapping[str, Mapping[str, Any]]
    options: Sequence[str] = ()
    strict: bool = False
    methods: Mapping[Verb, Sequence[str]] = field(default_factory=dict)

    def game_kwargs(self, game: str, given: Mapping[Any, Any]) -> dict[str, Any]:
        """The operator's options and the client's. Raises `Refusal`."""
        if game not in self.games:
            hint = suggest(game[:80], self.games)
            raise Refusal("PERMISSION_DENIED", f"it does not serve {game!r:.80}. {hint}")
        if (problem := self._judge_options(game, given)) is not None:
            raise Refusal("PERMISSION_DENIED", problem)
        return {**self.games[game], **given}

    def objection(self, game: str, command: Command) -> str | None:
        """Why the command may not be carried out, if so."""
        found: list[str | None] = []
        if isinstance(command, Reset):
            found = [self._judge_options(game, entry or {}) for entry in _distinct(command.options)]
        elif isinstance(command, Call):
            found = list(map(self._judge_request, _distinct(command.requests)))
        elif isinstance(command, Start):
            names = [name for entry in _distinct(command.attributes) for name in entry]
            found = [self._judge_request(Request(Verb.SET, name)) for name in names]
        problem = next(filter(None, found), None)
        return problem and f"the server refuses: {problem}"

    def _judge_options(self, game: str, options: Mapping[Any, Any]) -> str | None:
        for name, value in options.items():
            if not isinstance(name, str):
                return f"an option's name must be a string, not {name!r:.80}"
            if _matches(name, self.options):
                continue
            if name in self.games[game]:
                reason = "is fixed by the operator"
            elif self.strict:
                reason = "is not among those allowed"
            elif not _harmless(name, value, 0):
                reason = "could name a file or a program"
            else:
                continue
            return f"option {name!r:.80} {reason}; the operator can pass --allow-option {name:.80}"
        return None

    def _judge_request(self, request: Request) -> str | None:
        verb, name = request.verb, request.name
        if name in (ABOUT, CHECK, FORGET_OPTIONS, KEEP_INFOS):
            return None
        if name == KIND and request.args:  # of what the client may read or call
            verb, name = Verb.GET, request.args[0]
            if _matches(name, self.methods.get(Verb.CALL, ())):
                return None
        if verb is Verb.RENDER or _matches(name, self.methods.get(verb, ())):
            return None
        return (
            f"{verb.value} of {name!r:.80} is not allowed; "
            f"the operator can pass --allow-{verb.value} {name!s:.80}"
        )


def _distinct(entries: Sequence[Any]) -> list[Any]:
    return list({id(entry): entry for entry in entries}.values())


def _matches(name: Any, patterns: Sequence[str]) -> bool:
    """No wildcard reaches a private name."""
    if not isinstance(name, str) or name.startswith("_"):
        return name in patterns
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _harmless(name: str, value: Any, depth: int) -> bool:
    if len(name) > 200 or _PLACES.search(name) or depth > _DEEPEST:
        return False
    if isinstance(value, str):
        return name in _CHOICES and _CHOICE.fullmatch(value) is not None
    if isinstance(value, (list, tuple)):
        return all(_harmless("", item, depth + 1) for item in value)
    if isinstance(value, dict):
        return all(
            re.fullmatch(r"\w+", str(key)) and _harmless(str(key), item, depth + 1)
            for key, item in value.items()
        )
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "biuf"
    return value is None or isinstance(value, (int, float))
