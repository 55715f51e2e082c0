"""Turns orders and answers into the service's messages, and back. Reading trusts nothing."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from vecenv.errors import ConfigError, Failure, FailureCode, FailureKind, Phase
from vecenv.hosts.remote.grpc import arrays, values
from vecenv.hosts.remote.grpc.schema import SCHEMA
from vecenv.hosts.remote.protocol import (
    Columns,
    HostReply,
    HostRequest,
    ProtocolError,
    ReplyBatching,
    ascends,
)
from vecenv.hosts.remote.shares import Share
from vecenv.settings import SERVED, Settings, names, plain_family
from vecenv.spec.family import Family
from vecenv.spec.game import GameSpec
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.forwarded_logs import from_elsewhere
from vecenv.table.field import is_run
from vecenv.table.layout import Column
from vecenv.values.plain import Unsendable
from vecenv.worker.commands import (
    Built,
    Call,
    Command,
    Reply,
    Request,
    Reset,
    Start,
    Step,
    Verb,
    infos_by_row,
)

MAX_JSON_BYTES = 1 << 20
_MOST_FIGURES = 256
_USUAL = {"packed_env_ids", "packed_shown", "packed_episodes"}  # of an Answer without news
_AS_OPENED, _AT_ONCE, _NOT_YET = range(3)  # the .proto's Resetting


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
    settings: Settings,
    share: Share,
    heartbeat_s: float,
) -> Any:
    """A list of `kwargs` has an entry for each row of the runner."""
    request = SCHEMA["Request"]()
    message = request.open
    message.game, message.num_envs = game, len(share.rows)
    message.workers, message.heartbeat_s = share.workers, heartbeat_s
    message.packed = True
    own = kwargs[share.rows.start : share.rows.stop] if isinstance(kwargs, list) else kwargs
    _write_given(message.game_kwargs, own, "game_kwargs")
    served = {**settings.as_plain(SERVED), "games_per_env": settings.standby + 1}
    if share.envs.start:
        served["first_env"] = share.envs.start
    _write_given(message.settings, served, "the settings")
    _write_given(message.log_levels, settings.log_levels, "the log levels")
    return request


def read_open(message: Any) -> tuple[dict[Any, Any] | list[dict[Any, Any]], dict[str, Any]]:
    """The game's options, or a list with each row's; and the settings, unchecked."""
    settings = _named(_read_given(message.settings), "settings")
    known = [*names(SERVED), "games_per_env", "first_env"]
    if unknown := [name for name in settings if name not in known]:
        raise ProtocolError(f"unknown setting {unknown[0]!r:.80}; there are {', '.join(known)}")
    settings["family"] = _family(settings.get("family"))
    given = _read_given(message.game_kwargs)
    if isinstance(given, list) and len(given) == message.num_envs:
        return [_named(each, "game_kwargs") for each in given], settings
    return _named(given, "game_kwargs"), settings


def read_log_levels(message: Any) -> dict[str, int]:
    levels = _named(_read_given(message.log_levels), "log_levels")
    if not all(type(name) is str and type(level) is int for name, level in levels.items()):
        raise ProtocolError("log_levels must give an integer for each name")
    return levels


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


def write_order(order: HostRequest) -> bytes:
    """A serialized `Request`."""
    request, command = SCHEMA["Request"](pace=order.pace), order.command
    if isinstance(command, Step):
        step = SCHEMA["Step"](
            packed_env_ids=arrays.write_ids(command.rows),
            resetting=_AT_ONCE if command.resets else _NOT_YET,
            all_infos=command.all_infos,
        )
        head: bytes = request.SerializeToString()
        return head + arrays.frame("step", {"actions": order.actions}, step.SerializeToString())
    _write_command(getattr(request, type(command).__name__.lower()), command, order.replaces)
    return bytes(request.SerializeToString())


def _write_command(message: Any, command: Start | Reset | Call, replaces: bool) -> None:
    message.env_ids.extend(rows := command.rows.tolist())
    if isinstance(command, Call):
        requests = [list(request) for request in _once(command.requests)]
        _write_given(message.requests, requests, "the arguments")
        return
    if any(seed is not None and seed >= 2**64 for seed in command.seeds):
        raise ConfigError("a seed that crosses the network must be below 2**64")
    message.seeds.extend([seed or 0 for seed in command.seeds])
    if isinstance(command, Start):
        message.apart, message.replace = command.apart, replaces
        if any(command.attributes):
            _write_given(message.attributes, list(command.attributes), "the attributes")
    else:
        message.all_infos = command.all_infos
        pairs = zip(rows, command.seeds, strict=True)
        message.unseeded.extend([env for env, seed in pairs if seed is None])
        _write_given(message.options, _once(command.options), "the options")


def _once(entries: Sequence[Any]) -> list[Any]:
    return [entries[0]] if all(entry is entries[0] for entry in entries) else list(entries)


def read_order(request: Any, num_envs: int, resets: bool) -> HostRequest:
    """`resets` is for a step that does not say."""
    kind = request.WhichOneof("kind")
    if kind not in ("start", "reset", "step", "call"):
        raise ProtocolError(f"expected a start, reset, step or call, not {kind or 'an empty one'}")
    message = getattr(request, kind)
    packed = message.packed_env_ids if kind == "step" else b""
    if packed and message.env_ids:
        raise ProtocolError("a step has both env_ids and packed_env_ids; give one of them")
    if not 0 < (len(packed) // 4 or len(message.env_ids)) <= num_envs:
        raise ProtocolError(f"a {kind} must name from 1 to {num_envs} envs")
    if not 0 <= request.pace <= ReplyBatching.AT_ONCE:
        raise ProtocolError(f"unknown pace {request.pace}")
    rows = arrays.read_ids(packed) if packed else np.array(message.env_ids[:], np.int64)
    pace = ReplyBatching(request.pace)
    if kind == "step":
        resets = resets if message.resetting == _AS_OPENED else message.resetting == _AT_ONCE
        return HostRequest(Step(rows, resets, message.all_infos), message.actions, pace)
    command = _read_command(kind, message, rows)
    return HostRequest(command, (), pace, None, kind == "start" and message.replace)


def _read_command(kind: str, message: Any, envs: np.ndarray) -> Command:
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
        return Start(envs, list(message.seeds), attributes, message.apart)
    if len(message.unseeded) > len(envs):
        raise ProtocolError("unseeded names more envs than env_ids")
    seeds = dict(zip(envs.tolist(), message.seeds, strict=False)) | dict.fromkeys(message.unseeded)
    options = each(message.options, lambda e: None if e is None else _named(e, "options"))
    return Reset(envs, list(map(seeds.get, envs.tolist())), options, message.all_infos)


def _request(entry: Any) -> Request:
    match entry:
        case [str(verb), str(name), list(args) | tuple(args), dict() | None as kwargs]:
            takes_one = verb in (Verb.SET, Verb.OPTIONS)
            if verb in [known.value for known in Verb] and (len(args) == 1 or not takes_one):
                return Request(Verb(verb), name, tuple(args), kwargs)
    raise ProtocolError("a request is [verb, name, args, kwargs]; the .proto lists the verbs")


def write_answer(answer: HostReply, view_size: int, packed: bool) -> bytes:
    """A serialized `Response`. The wire has the first `view_size` of a frame's columns apart."""
    message, reply = SCHEMA["Answer"](), answer.reply
    if packed:
        message.packed_env_ids = arrays.write_ids(reply.rows)
        message.packed_shown = arrays.write_ids(answer.shown)
    else:
        message.env_ids.extend(reply.rows.tolist())
        message.shown.extend(answer.shown.tolist())
    if answer.episodes is not None and packed:
        arrays.write_episodes(message.packed_episodes, answer.episodes)
    elif answer.episodes is not None:
        arrays.write_each_episode(message.episodes, answer.episodes)
    if answer.columns is not None:
        for section, columns in answer.columns._asdict().items():
            for name, shape, dtype in columns:
                getattr(message.layout, section).add(name=name, dtype=dtype.str, shape=shape)
    if not reply.is_ordinary():
        _write_news(message, reply)
    sections = {
        "view": answer.frames[:view_size],
        "results": answer.results,
        "final": answer.final[:view_size],
        "masks": answer.frames[view_size:],
        "final_masks": answer.final[view_size:],
    }
    return arrays.frame("answer", sections, message.SerializeToString())


def _write_news(message: Any, reply: Reply) -> None:
    built = {env: value for env, value in reply.values.items() if type(value) is Built}
    failures = reply.failures | _write_specs(message, built)
    failures |= _write_results(message.values, {} if built else reply.values)
    failures |= _write_objects(message.objects, reply.objects)
    for name in ("infos", "reset_infos"):
        by_env = infos_by_row(getattr(reply, name))
        if infos := {str(env): info for env, info in by_env.items() if info}:
            values.write(getattr(message, name), infos, lenient=True)
    if reply.logs:
        values.write(message.logs, reply.logs)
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


def _write_specs(message: Any, built: Mapping[int, Built]) -> dict[int, Failure]:
    """Each distinct spec goes once, and so does each distinct space in it: bounds can be large."""
    written: dict[bytes, Any] = {}
    failures = {}
    for env, (spec, is_batched, takes_seed) in built.items():
        every = (*spec.observation_spaces, *spec.action_spaces)
        distinct = {id(space): space for space in every}
        index = {key: position for position, key in enumerate(distinct)}
        plain = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}
        plain |= {
            "spaces": list(distinct.values()),
            "observation_space": [index[id(space)] for space in spec.observation_spaces],
            "action_space": [index[id(space)] for space in spec.action_spaces],
            "family": plain_family(spec.family),
            "is_batched": is_batched,
            "takes_seed": takes_seed,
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


def read_response(data: bytes) -> HostReply | list[ProcessInfo] | None:
    """What follows `Opened`. The rows of an answer are views of `data`."""
    sections, rest = arrays.unframe(data)
    response = parse("Response", rest)
    if response.HasField("answer"):
        return _read_answer(response.answer, sections)
    return _read_processes(response.census) if response.HasField("census") else None


def _read_answer(message: Any, sections: dict[str, list[Any]]) -> HostReply:
    """`sections` has the rows that `unframe` has taken out of `message`."""
    given = {field.name: value for field, value in message.ListFields()}
    for name in sections.keys() & given.keys():
        sections[name] += given[name]
    reply, shown = (
        Reply(arrays.read_ids(message.packed_env_ids)),
        arrays.read_ids(message.packed_shown),
    )
    columns = episodes = None
    try:
        if not given.keys() <= _USUAL:
            _read_news(message, reply)
        if "packed_episodes" in given:
            episodes = arrays.read_episodes(message.packed_episodes)
        if "layout" in given:
            parts = [getattr(message.layout, name) for name in Columns._fields]
            columns = Columns(*[list(map(_read_column, part)) for part in parts])
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise ProtocolError(f"an Answer cannot be read: {error!r:.300}") from error
    _check_envs(reply, [shown, *([] if episodes is None else [episodes.envs])])
    frames, final = (
        sections["view"] + sections["masks"],
        sections["final"] + sections["final_masks"],
    )
    return HostReply(reply, shown, frames, sections["results"], final, episodes, columns)


def _check_envs(reply: Reply, others: list[np.ndarray]) -> None:
    """All that an answer tells must be of the envs that it names, in their order."""
    rows = reply.rows
    told = [*reply.failures, *reply.values, *reply.objects]
    told += [env for envs, _ in (*reply.infos, *reply.reset_infos) for env in envs]
    is_sound = ascends(rows) and all(envs is rows or _are_among(envs, rows) for envs in others)
    if not is_sound or (told and not set(rows.tolist()).issuperset(told)):
        raise ProtocolError("an Answer names an env twice, or tells of one it does not name")


def _are_among(envs: np.ndarray, rows: np.ndarray) -> bool:
    """Whether they ascend, as `rows` do, and are all among those."""
    if not ascends(envs):
        return False
    if is_run(rows) and len(envs):
        return bool(rows.item(0) <= envs.item(0) and envs.item(-1) <= rows.item(-1))
    return bool(np.isin(envs, rows).all())


def _read_column(message: Any) -> Column:
    if not re.fullmatch(r"[<>|][biuf]\d\d?", message.dtype):  # numpy evaluates other texts
        raise ValueError(f"{message.dtype!r:.40} is no dtype of a column")
    return Column(message.name, tuple(message.shape), np.dtype(message.dtype))


def _read_news(message: Any, reply: Reply) -> None:
    for name in ("infos", "reset_infos", "values", "objects"):
        if message.HasField(name):
            given = values.read(getattr(message, name), from_server=True)
            by_env = {int(env): value for env, value in given.items()}
            is_infos = name.endswith("infos")
            setattr(reply, name, [(list(by_env), list(by_env.values()))] if is_infos else by_env)
    if not all(type(entry) is dict for entry in reply.objects.values()):
        raise TypeError("objects must hold a dict for each env")
    if message.HasField("logs"):
        reply.logs += map(from_elsewhere, values.read(message.logs, from_server=True))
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
        built = Built(_record(GameSpec, plain), plain["is_batched"], plain["takes_seed"])
        reply.values.update(dict.fromkeys(entry.env_ids, built))


def _code(failure: Any) -> FailureCode:
    return next((code for code in FailureCode if code.value == failure.code), FailureCode.OTHER)


def _record(cls: Any, plain: Mapping[str, Any]) -> Any:
    return cls(**{f.name: plain[f.name] for f in dataclasses.fields(cls) if f.name in plain})


def write_processes(processes: Sequence[ProcessInfo]) -> Any:
    response = SCHEMA["Response"]()
    values.write(response.census, list(map(dataclasses.asdict, processes)))
    return response


def _read_processes(message: Any) -> list[ProcessInfo]:
    try:
        return [_record(ProcessInfo, plain) for plain in values.read(message, from_server=True)]
    except (TypeError, ValueError, LookupError) as error:
        raise ProtocolError(f"a census cannot be read: {error!r:.300}") from error
