"""What the operator lets clients do: which games, options and methods, and how much of them."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vecenv.errors import VecEnvError
from vecenv.games.common.naming import suggest
from vecenv.values.harmless import is_harmless
from vecenv.worker.commands import Call, Command, Request, Reset, Start, Verb
from vecenv.worker.game_settings import is_kept_call, method_of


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
            found = [self._judge_request(game, each) for each in _distinct(command.requests)]
        elif isinstance(command, Start):
            names = [name for entry in _distinct(command.attributes) for name in entry]
            found = [self._judge_request(game, Request(Verb.SET, name)) for name in names]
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
            elif not is_harmless(name, value):
                reason = "could name a file or a program"
            else:
                continue
            return f"option {name!r:.80} {reason}; the operator can pass --allow-option {name:.80}"
        return None

    def _judge_request(self, game: str, request: Request) -> str | None:
        verb, name = request.verb, request.name
        if verb in (Verb.ABOUT, Verb.CHECK, Verb.SHARERS):
            return None
        if verb is Verb.SOURCE:
            return "its games cannot leave it"
        if verb is Verb.OPTIONS:
            if not isinstance(options := request.args[0], dict | None):
                return "options must be a dict"
            return self._judge_options(game, options or {})
        if verb is Verb.SET and is_kept_call(name):
            verb, name = Verb.CALL, method_of(name)
        elif verb is Verb.KIND:  # of what the client may read or call
            verb = Verb.GET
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
