"""Turns orders and answers into the service's messages, and back. Reading trusts nothing."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from vecenv.errors import ConfigError, Failure, FailureCode, FailureKind, Phase
from vecenv.hosts.remote.grpc import values
from vecenv.hosts.remote.grpc.schema import SCHEMA
from vecenv.hosts.remote.protocol import (
    Column,
    Columns,
    HostReply,
    HostRequest,
    ProtocolError,
    ReplyBatching,
)
from vecenv.spec.family import Family, Outcome
from vecenv.spec.game import GameSpec
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.table.field import is_run
from vecenv.values.plain import Unsendable
from vecenv.worker.logs import from_elsewhere
from vecenv.worker.messages import Call, Command, Request, Reset, Start, Step, StepperConfig, Verb
from vecenv.worker.reply import Reply

MAX_JSON_BYTES = 1 << 20
_MOST_FIGURES = 256
_PLAIN_SETTINGS = (
    *("max_episode_steps", "recycle_after_episodes", "recycle_above_mb"),
    *("start_timeout_s", "reset_timeout_s", "step_timeout_s", "close_timeout_s"),
)
# The first release's server refuses these, so they are sent only if they lack their default.
_LATER_SETTINGS = {"state": True, "games_per_env": 1, "journal": False, "check_finite": False}
SETTINGS = ("autoreset", "infos", "family", "on_error", *_LATER_SETTINGS, *_PLAIN_SETTINGS)


def parse(name: str, data: bytes) -> Any:
    try:
        return SCHEMA[name].FromString(data)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"the bytes are no {name} of vecenv.v1: {error!r:.200}") from error


def _write_given(message: Any, value: Any, what: str) -> None:
    try:
        values.write(message, value, with_spaces=False)
    except Unsendable as error:
        raise ConfigError(f"{what}: {error}") from error
    if len(message.json) > MAX_JSON_BYTES:
        raise ConfigError(
            f"{what} take {len(message.json)} bytes as JSON, and a server reads {MAX_JSON_BYTES} "
            "at most; put large data in numpy arrays"
        )


def _read_given(message: Any) -> Any:
    if len(message.json) > MAX_JSON_BYTES:
        raise ProtocolError(f"a Value has more than {MAX_JSON_BYTES} bytes of JSON; use blobs")
    return values.read(message, from_server=False)


def _named(value: Any, what: str) -> dict[Any, Any]:
    if value is not None and not isinstance(value, dict):
        raise ProtocolError(f"{what} must be an object, not a {type(value).__name__}")
    return value or {}


def write_open(
    game: str,
    kwargs: Mapping[str, Any] | list[Mapping[str, Any]],
    config: StepperConfig,
    workers: int,
    heartbeat_s: float,
) -> Any:
    request = SCHEMA["Request"]()
    message = request.open
    message.game, message.num_envs = game, config.num_envs
    message.workers, message.heartbeat_s = workers, heartbeat_s
    _write_given(message.game_kwargs, kwargs, "game_kwargs")
    settings = {name: getattr(config, name) for name in ("autoreset", "infos", *_PLAIN_SETTINGS)}
    settings["family"] = _plain_family(config.family)
    settings["on_error"] = "restart" if config.restart_on_error else "raise"
    for name, default in _LATER_SETTINGS.items():
        if getattr(config, name) != default:
            settings[name] = getattr(config, name)
    _write_given(message.settings, settings, "the settings")
    _write_given(message.log_levels, config.log_levels, "the log levels")
    return request


def read_open(message: Any) -> tuple[list[dict[Any, Any]], dict[str, Any]]:
    """The game's options, for all envs or for each; and unchecked arguments of `make`."""
    settings = _named(_read_given(message.settings), "settings")
    if unknown := [name for name in settings if name not in SETTINGS]:
        raise ProtocolError(f"unknown setting {unknown[0]!r:.80}; there are {', '.join(SETTINGS)}")
    settings["family"] = _family(settings.get("family"))
    given = _read_given(message.game_kwargs)
    is_for_each = isinstance(given, list) and len(given) == message.num_envs
    return [_named(each, "game_kwargs") for each in (given if is_for_each else [given])], settings


def read_log_levels(message: Any) -> dict[str, int]:
    levels = _named(_read_given(message.log_levels), "log_levels")
    if not all(type(name) is str and type(level) is int for name, level in levels.items()):
        raise ProtocolError("log_levels must give an integer for each name")
    return levels


def _plain_family(family: Family | str | None) -> Any:
    return dataclasses.asdict(family) if isinstance(family, Family) else family


def _family(plain: Any) -> Family | str | None:
    if plain is None or isinstance(plain, str):
        return plain
    shape: dict[str, Any] = {"name": str, "last": list | tuple, "summed": list | tuple}
    shape |= {"outcome": str | None, "draws": bool, "duel": bool}
    fields = _named(plain, "a family")
    if "name" in fields and all(isinstance(v, shape.get(k, ())) for k, v in fields.items()):
        keys = [*fields.get("last", ()), *fields.get("summed", ())]
        if len(keys) <= _MOST_FIGURES and all(isinstance(key, str) for key in keys):
            return Family(**fields)
    raise ProtocolError(
        f"a family has the fields of vecenv.Family, and {_MOST_FIGURES} keys at most"
    )


def write_order(order: HostRequest) -> Any:
    request, command = SCHEMA["Request"](pace=order.pace), order.command
    if isinstance(command, Step):
        request.step.env_ids.extend(command.env_ids)
        request.step.actions.extend(order.actions)
        return request
    message = getattr(request, type(command).__name__.lower())
    message.env_ids.extend(command.env_ids)
    if isinstance(command, Call):
        requests = [list(request) for request in _once(command.requests)]
        _write_given(message.requests, requests, "the arguments")
        return request
    if any(seed is not None and seed >= 2**64 for seed in command.seeds):
        raise ConfigError("a seed that crosses the network must be below 2**64")
    message.seeds.extend([seed or 0 for seed in command.seeds])
    if isinstance(command, Start):
        message.apart = any(command.apart)
        if any(command.attributes):
            _write_given(message.attributes, list(command.attributes), "the attributes")
    else:
        pairs = zip(command.env_ids, command.seeds, strict=True)
        message.unseeded.extend([env for env, seed in pairs if seed is None])
        _write_given(message.options, _once(command.options), "the options")
    return request


def _once(entries: Sequence[Any]) -> list[Any]:
    return [entries[0]] if all(entry is entries[0] for entry in entries) else list(entries)


def read_order(request: Any, num_envs: int) -> HostRequest:
    kind = request.WhichOneof("kind")
    if kind not in ("start", "reset", "step", "call"):
        raise ProtocolError(f"expected a start, reset, step or call, not {kind or 'an empty one'}")
    message = getattr(request, kind)
    if not 0 < len(message.env_ids) <= num_envs:
        raise ProtocolError(f"a {kind} must name from 1 to {num_envs} envs")
    if not 0 <= request.pace <= ReplyBatching.AT_ONCE:
        raise ProtocolError(f"unknown pace {request.pace}")
    envs, pace = tuple(message.env_ids[:]), ReplyBatching(request.pace)
    if kind == "step":
        return HostRequest(Step(envs), message.actions, pace)
    return HostRequest(_read_command(kind, message, envs), (), pace)


def _read_command(kind: str, message: Any, envs: tuple[int, ...]) -> Command:
    def each(value: Any, convert: Any) -> list[Any]:
        entries = _read_given(value)
        entries = [None] if entries is None else entries
        if not isinstance(entries, list) or len(entries) not in (1, len(envs)):
            raise ProtocolError(f"a {kind}'s Value must list one entry for all envs, or one each")
        return list(map(convert, entries)) * (len(envs) // len(entries))

    if kind == "call":
        return Call(envs, each(message.requests, _request))
    if len(message.seeds) != len(envs) and (message.seeds or kind == "start"):
        raise ProtocolError(f"got {len(message.seeds)} seeds for {len(envs)} envs; give one each")
    if kind == "start":
        attributes = each(message.attributes, lambda entry: _named(entry, "attributes"))
        return Start(envs, list(message.seeds), attributes, [message.apart] * len(envs))
    if len(message.unseeded) > len(envs):
        raise ProtocolError("unseeded names more envs than env_ids")
    seeds = dict(zip(envs, message.seeds, strict=False)) | dict.fromkeys(message.unseeded)
    options = each(message.options, lambda e: None if e is None else _named(e, "options"))
    return Reset(envs, list(map(seeds.get, envs)), options)


def _request(entry: Any) -> Request:
    match entry:
        case [str(verb), str(name), list(args) | tuple(args), dict() | None as kwargs]:
            if verb in [known.value for known in Verb] and (verb != "set" or len(args) == 1):
                return Request(Verb(verb), name, tuple(args), kwargs)
    raise ProtocolError("a request is [verb, name, args, kwargs]; the .proto lists the verbs")


def write_answer(answer: HostReply) -> bytes:
    """A serialized `Response`. protobuf's own encoder takes twenty times as long over the rows."""
    message, reply = SCHEMA["Answer"](), answer.reply
    message.env_ids.extend(reply.env_ids)
    message.shown.extend(answer.shown)
    if answer.columns is not None:
        for section, columns in answer.columns._asdict().items():
            for column in columns:
                getattr(message.layout, section).add(**column._asdict())
    if not reply.is_ordinary():
        _write_news(message, reply)
    pieces = [message.SerializeToString()]
    for name in ("view", "results", "final", "masks", "final_masks"):
        for rows in getattr(answer, name):
            pieces += _field_header("Answer", name, len(rows)), rows
    return b"".join([_field_header("Response", "answer", sum(map(len, pieces))), *pieces])


@functools.lru_cache(256)
def _field_header(message: str, field: str, length: int) -> bytes:
    """What precedes a field of `length` bytes on the wire. Its number must be below 16."""
    header = [SCHEMA[message].DESCRIPTOR.fields_by_name[field].number << 3 | 2]
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length])


def _write_news(message: Any, reply: Reply) -> None:
    failures = reply.failures | _write_specs(message, reply.specs)
    failures |= _write_results(message.values, reply.values)
    failures |= _write_objects(message.objects, reply.objects)
    for name in ("infos", "reset_infos"):
        if infos := getattr(reply, name):
            by_env = {str(env): info for env, info in infos.items()}
            values.write(getattr(message, name), by_env, lenient=True)
    if reply.logs:
        values.write(message.logs, list(itertools.chain(*reply.logs.values())))
    for env, length, returns, outcome, figures, players in reply.episodes.values():
        episode = message.episodes.add(env_id=env, length=length, returns=returns, outcome=outcome)
        if players < len(returns):
            episode.players = players
        if figures:
            episode.figure_names.extend(figures)
            episode.figures.extend(figures.values())
    for env, failure in failures.items():
        message.failures.add(
            env_id=env,
            kind=failure.kind.value,
            phase=failure.phase.name.lower(),
            cause=failure.cause.encode(errors="replace").decode(),
            detail=failure.detail.encode(errors="replace").decode(),
            blamed=failure.blamed,
            code=failure.code.value,
            fact=failure.fact.encode(errors="replace").decode(),
        )


def _write_objects(message: Any, objects: Mapping[int, Any]) -> dict[int, Failure]:
    """An observation never goes as its repr: the env that showed it fails instead."""
    failures = {}
    try:
        if objects:
            values.write(message, {str(env): own for env, own in objects.items()})
    except Unsendable:
        for env, own in objects.items():
            try:
                values.write(SCHEMA["Value"](), {str(env): own})
            except Unsendable as error:
                cause = f"in the game's observation, {error}"
                failures[env] = Failure(FailureKind.ERROR, Phase.STEP, cause)
        _write_objects(message, {env: own for env, own in objects.items() if env not in failures})
    return failures


def _write_results(message: Any, results: Mapping[int, Any]) -> dict[int, Failure]:
    if not results:
        return {}
    try:
        values.write(message, {str(env): result for env, result in results.items()})
    except Unsendable as error:
        failure = Failure(FailureKind.ERROR, Phase.CALL, f"the call was made, but {error}")
        return dict.fromkeys(results, failure)
    return {}


def _write_specs(message: Any, specs: Mapping[int, GameSpec]) -> dict[int, Failure]:
    """Each distinct spec goes once, and so does each distinct space in it: bounds can be large."""
    written: dict[bytes, Any] = {}
    failures = {}
    for env, spec in specs.items():
        every = (*spec.observation_spaces, *spec.action_spaces)
        distinct = {id(space): space for space in every}
        index = {key: position for position, key in enumerate(distinct)}
        plain = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}
        plain |= {
            "spaces": list(distinct.values()),
            "observation_space": [index[id(space)] for space in spec.observation_spaces],
            "action_space": [index[id(space)] for space in spec.action_spaces],
            "family": _plain_family(spec.family),
        }
        value = SCHEMA["Value"]()
        try:
            values.write(value, plain)
        except Unsendable as error:
            failures[env] = Failure(FailureKind.ERROR, Phase.START, f"in the game's spec, {error}")
            continue
        if (key := value.SerializeToString()) not in written:
            written[key] = message.specs.add(spec=value)
        written[key].env_ids.append(env)
    return failures


def read_answer(message: Any) -> HostReply:
    reply, shown = Reply(tuple(message.env_ids[:])), tuple(message.shown[:])
    columns = None
    try:
        _read_news(message, reply)
        if message.HasField("layout"):
            sections = [getattr(message.layout, name) for name in Columns._fields]
            columns = Columns(
                *[tuple([Column(c.name, c.dtype, tuple(c.shape)) for c in s]) for s in sections]
            )
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ProtocolError(f"an Answer cannot be read: {error!r:.300}") from error
    if not (is_run(shown) and shown == reply.env_ids and reply.is_ordinary()):
        envs = set(reply.env_ids)
        if len(envs) != len(reply.env_ids) or not all(map(envs.issuperset, (*reply.news(), shown))):
            raise ProtocolError("an Answer names an env twice, or tells of one it does not name")
    rows = message.view, message.results, message.final
    return HostReply(
        reply, shown, *rows, columns, masks=message.masks, final_masks=message.final_masks
    )


def _read_news(message: Any, reply: Reply) -> None:
    for name in ("infos", "reset_infos", "values", "objects"):
        if message.HasField(name):
            by_env = values.read(getattr(message, name), from_server=True)
            getattr(reply, name).update({int(env): value for env, value in by_env.items()})
    if not all(type(entry) is dict for entry in reply.objects.values()):
        raise TypeError("objects must hold a dict for each env")
    if message.HasField("logs"):
        entries = values.read(message.logs, from_server=True)
        reply.logs[reply.env_ids[0]] = list(map(from_elsewhere, entries))
    for episode in message.episodes:
        env, outcome, names = episode.env_id, episode.outcome, episode.figure_names
        reply.episodes[env] = (
            env,
            episode.length,
            tuple(episode.returns[:]),
            Outcome(outcome).value if outcome else None,
            dict(zip(names, episode.figures, strict=True)) if names else {},
            episode.players,
        )
    for failure in message.failures:
        kind, phase = FailureKind(failure.kind), Phase[failure.phase.upper()]
        reply.failures[failure.env_id] = Failure(
            kind, phase, failure.cause, failure.detail, failure.blamed, _code(failure), failure.fact
        )
    for entry in message.specs:
        plain = values.read(entry.spec, from_server=True)
        for name in ("observation_space", "action_space"):
            plain[name] = [plain["spaces"][index] for index in plain[name]]
        plain["family"] = _family(plain["family"])
        reply.specs.update(dict.fromkeys(entry.env_ids, _record(GameSpec, plain)))


def _code(failure: Any) -> FailureCode:
    # The first release's server sends none, and trainers that probe for attributes need this one.
    if not failure.code and ": AttributeError:" in failure.cause:
        return FailureCode.NO_ATTRIBUTE
    return next((code for code in FailureCode if code.value == failure.code), FailureCode.OTHER)


def _record(cls: Any, plain: Mapping[str, Any]) -> Any:
    """Fields that a later server has added are left out."""
    return cls(**{f.name: plain[f.name] for f in dataclasses.fields(cls) if f.name in plain})


def write_processes(processes: Sequence[ProcessInfo]) -> Any:
    response = SCHEMA["Response"]()
    values.write(response.census, list(map(dataclasses.asdict, processes)))
    return response


def read_processes(message: Any) -> list[ProcessInfo]:
    try:
        return [_record(ProcessInfo, plain) for plain in values.read(message, from_server=True)]
    except (TypeError, ValueError, LookupError) as error:
        raise ProtocolError(f"a census cannot be read: {error!r:.300}") from error
