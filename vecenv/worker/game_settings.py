"""A game's *settings*: what the caller has changed in it, and what a new game must be given too.

They are the values of `set_attr`, and the calls that have arguments and return nothing. Both are
kept in one dict of `attributes`, oldest first. A call is kept there as if it had set the attribute
`"name()"` to `(args, kwargs)`, so whatever carries attributes carries calls as well.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from vecenv.errors import ConfigError
from vecenv.values.copying import kept_copy, own_copy
from vecenv.worker.commands import Request, Verb

_CALLED = "()"


class ForOneEnv(Request):
    """Its random generators reach the game as they are, since no other env gets the same."""


def callers_request(
    verb: Verb, name: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
) -> Request:
    """A checked request, with arguments that the caller's later edits cannot reach."""
    if not isinstance(name, str) or is_kept_call(name):
        raise ConfigError(f"{name!r:.80} cannot be the name of a game's method or attribute")
    if verb is Verb.SET:
        return Request(verb, name, (kept_copy(args[0]),))
    return Request(verb, name, *own_copy((args, kwargs)))


def is_kept_call(name: Any) -> bool:
    return isinstance(name, str) and name.endswith(_CALLED)


def as_setting(request: Request, result: Any) -> Request | None:
    """The request that gives another game the same setting, if this one has made a setting."""
    if request.verb is Verb.SET:
        return Request(*request)
    if request.verb is not Verb.CALL:
        return None
    if result is not None or not (request.args or request.kwargs):
        return None
    return Request(Verb.SET, request.name + _CALLED, ((request.args, request.kwargs or {}),))


def as_made(request: Request) -> Request:
    """The call that a setting stands for. Any other request stands for itself."""
    if request.verb is not Verb.SET or not is_kept_call(request.name):
        return request
    ((args, kwargs),) = request.args
    return Request(Verb.CALL, method_of(request.name), tuple(args), dict(kwargs))


def method_of(kept_call: str) -> str:
    return kept_call.removesuffix(_CALLED)


def keep(attributes: dict[str, Any], setting: Request) -> None:
    """The latest goes last, since two settings may change the same thing."""
    attributes.pop(setting.name, None)
    attributes[setting.name] = setting.args[0]


def displaces_another(attributes: Mapping[str, Any], setting: Request) -> bool:
    """Whether it is like `set_param("f", 4)` after `set_param("g", 3)`, which is then not kept."""
    if not is_kept_call(setting.name) or setting.name not in attributes:
        return False
    (earlier, _), (args, _) = attributes[setting.name], setting.args[0]
    are_keyed = all(len(each) > 1 and isinstance(each[0], str) for each in (earlier, args))
    return are_keyed and bool(earlier[0] != args[0])


def describe(name: str) -> str:
    return f"the call of {method_of(name)!r}" if is_kept_call(name) else f"the attribute {name!r}"
