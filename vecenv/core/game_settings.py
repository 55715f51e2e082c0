"""A game's *settings*: what the caller has changed in it, and what a new game must be given too.

They are the values of `set_attr`, and the calls that have arguments and return nothing. Both are
kept in one dict of `attributes`, oldest first. A call is kept there as if it had set the attribute
`"name()"` to `(args, kwargs)`, so whatever carries attributes carries calls as well.
"""

from __future__ import annotations

from typing import Any

from vecenv.core.messages import Request, Verb
from vecenv.core.own_requests import is_own

_CALLED = "()"


def is_kept_call(name: Any) -> bool:
    return isinstance(name, str) and name.endswith(_CALLED)


def as_setting(request: Request, result: Any) -> Request | None:
    """The request that gives another game the same setting, if this one has made a setting."""
    if request.verb is Verb.SET:
        return request
    if request.verb is not Verb.CALL or is_own(request.name):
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


def describe(name: str) -> str:
    return f"the call of {method_of(name)!r}" if is_kept_call(name) else f"the attribute {name!r}"
