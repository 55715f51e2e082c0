"""The service's encoding: round trips, and a seeded fuzz of what reads it.

VECENV_FUZZ_CASES=200000 makes the fuzz longer.
"""

import itertools
import json
import os
import pickle
import random
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from conformance import assert_same
from games import Letters, Mirror
from gymnasium import spaces
from old_gymnasium import HAS_STARTS
from service_games import SAMPLE

import vecenv
from vecenv.errors import Failure, FailureKind, Phase
from vecenv.hosts.remote import protocol
from vecenv.hosts.remote.grpc import arrays, codec, values
from vecenv.hosts.remote.grpc.schema import SCHEMA
from vecenv.hosts.remote.host import RemoteHost
from vecenv.hosts.remote.protocol import HostReply, HostRequest, ProtocolError
from vecenv.hosts.remote.shares import Share
from vecenv.servers.service.policy import Policy
from vecenv.settings import Settings
from vecenv.supervisor.forwarded_logs import notice
from vecenv.table.layout import Layout
from vecenv.table.table import Table
from vecenv.values.plain import Unsendable
from vecenv.worker.commands import Built, Call, Reply, Request, Reset, Start, Step, Verb

CASES = int(os.environ.get("VECENV_FUZZ_CASES", 1500))
SHARE = Share(range(2), 1, 0, 1)
ENVS = np.arange(2)
FAMILY = vecenv.Family("own", last=["a"], summed=["b"], outcome="b")
TABLE = Table(Layout(Mirror.spec, len(ENVS), FAMILY))
POLICY = Policy(games={"game": {}})


def round_trip(value, **how):
    message = SCHEMA["Value"]()
    values.write(message, value, **how)
    json.loads(message.json, parse_constant=pytest.fail)
    return values.read(codec.parse("Value", message.SerializeToString()), from_server=True)


@pytest.mark.parametrize(
    "value",
    [
        SAMPLE,
        np.zeros((0, 3)),
        np.array(1.5, np.float16),
        np.array(["ab", "c"]),
        np.arange(3, dtype=">u4"),
        np.float64("inf"),
        np.bool_(True),
        {"$": "array"},
        "\ud800",
        Mirror.SPACE,
        spaces.Box(-np.inf, np.arange(3, dtype=np.float32)),
        spaces.Box(0, 1, (2,), bool),
        spaces.MultiDiscrete([2, 3], np.int8, **({"start": [-1, 1]} if HAS_STARTS else {})),
        spaces.MultiBinary(3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_the_same(value):
    back = round_trip(value)
    assert type(back) is type(value) and repr(back) == repr(value)
    assert_same(back, value)


def test_what_has_no_form_is_refused_or_in_an_info_spelled_out():
    loop = []
    loop += [loop, loop]
    for value in (
        loop,
        np.array([None]),
        np.ma.array([1], mask=[1]),
        pickle.Pickler,
    ):
        with pytest.raises(Unsendable):
            round_trip(value)
    assert round_trip({"x": loop}, lenient=True) == {"x": [repr(loop)] * 2}
    broken = type("Broken", (), {"__repr__": lambda self: 1 / 0})()
    assert "Broken object" in round_trip(broken, lenient=True)


def test_attributes_are_restored_in_a_message_for_each_env():
    link = mock.Mock()
    host = RemoteHost([SHARE], lambda *_: link, 0)
    host.submit(Start(ENVS, [1, 2], [{"weights": np.ones(3)}, {}]))
    assert [call.args[0].command.rows.tolist() for call in link.prepare.call_args_list] == [
        [0],
        [1],
    ]


@pytest.mark.parametrize(
    "text",
    [
        '{"$":"array","dtype":"|O8","shape":[1],"blob":0}',
        '{"$":"array","dtype":"<f8","shape":[99999999999],"blob":0}',
        '[{"$":"bytes","blob":0},{"$":"bytes","blob":0}]',
        '{"$":"tuple","items":{"$":"array","dtype":"<f8","shape":[99999999999,0],"blob":1}}',
        '{"$":"space","kind":"MultiBinary","fields":{"n":3}}',
        '{"$":"pickle","blob":0}',
        "[" * 100_000,
    ],
    ids=range(7),
)
def test_a_server_builds_only_what_the_message_holds(text):
    with pytest.raises(ProtocolError):
        values.read(SCHEMA["Value"](json=text, blobs=[bytes(8), b""]), from_server=False)


def requests():
    yield codec.write_open(
        "game", {"N": [1, {"x": 2}]}, Settings(num_envs=2, family=FAMILY), SHARE, 1
    )
    for command in (
        Start(ENVS, [1, 2], [{"x": SAMPLE}, {}]),
        Reset(ENVS, [None, 2**63], [{"level": np.ones(3)}, None]),
        Call(ENVS, [Request(Verb.CALL, "f", (SAMPLE,), {"y": 1}), Request(Verb.SET, "x", (1,))]),
    ):
        yield codec.parse("Request", codec.write_order(HostRequest(command)))
    actions = list(map(bytes, protocol.pack(TABLE.actions, ENVS)))
    yield SCHEMA["Request"](step={"env_ids": [0, 1], "actions": actions})
    step = HostRequest(Step(ENVS), protocol.pack(TABLE.actions, ENVS))
    yield codec.parse("Request", codec.write_order(step))


def responses():
    stepped = Reply(ENVS, {1: Failure(FailureKind.FAULT, Phase.STEP, "cause", "detail")})
    infos = [([0], [SAMPLE])], [([0], [{"x": 1}])]
    stepped.add(({}, {}, {0: {7: "text"}}, *infos, [notice(0, "topic", "text")]))
    for column in (*TABLE.record, TABLE.done):
        column.array[0] = 1
    TABLE.finished[0] = True
    answer = protocol.pack_answer(stepped, TABLE, ENVS[:1], True)
    started = HostReply(Reply(ENVS))
    started.reply.values = {0: Built(Mirror.spec, False, True), 1: Built(Letters.spec, True, False)}
    for each in (answer._replace(columns=protocol.describe(TABLE.layout)), started):
        yield codec.parse("Response", codec.write_answer(each, len(TABLE.frames), True))
    yield codec.write_processes([vecenv.ProcessInfo("worker", 1, "running", env_ids=(0, 1))])


def test_rows_of_any_length_are_framed_as_protobuf_frames_them():
    rows = [bytes(length) for length in (0, 1, 127, 128, 16_383, 16_384, 1 << 21)]
    fields = {"view": rows, "results": rows[:3], "final": rows[3:]}
    expected = SCHEMA["Response"](answer={"env_ids": [0, 1], "shown": [0, 1], **fields})
    answer = HostReply(Reply(ENVS), ENVS, *fields.values())
    assert codec.parse("Response", codec.write_answer(answer, len(rows), False)) == expected
    back = codec.read_response(data := codec.write_answer(answer, len(rows), True))
    assert [back.frames, back.results, back.final] == list(fields.values())
    assert all(each.obj is data for each in back.frames)


def test_an_answer_is_read_whatever_the_order_of_its_fields():
    ids = arrays.write_ids(ENVS)
    parts = [{"view": [b"a"]}, {"packed_env_ids": ids}, {"view": [b"b"]}, {"results": [b"c"]}]
    for order in itertools.permutations(parts):
        views = [view for part in order for view in part.get("view", ())]
        fields = b"".join(SCHEMA["Answer"](**part).SerializeToString() for part in order)
        merged = b"".join(SCHEMA["Response"](answer=part).SerializeToString() for part in order)
        for data in (arrays.frame("answer", {}, fields), merged):
            back = codec.read_response(data)
            assert (back.reply.rows.tolist(), back.frames, back.results) == ([0, 1], views, [b"c"])


@pytest.mark.parametrize(
    "wrong",
    [
        {"outcomes": b"\x04"},
        {"lengths": bytes(7)},
        {"absent": b""},
        {"returns": bytes(80)},
        {"env_ids": bytes([2, 0, 0, 0])},
        {"figure_names": ["a", "c"]},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_packed_episodes_that_do_not_fit_are_refused(wrong):
    response = next(responses())
    read_response(response.SerializeToString())
    response.answer.packed_episodes.ClearField(*wrong)
    response.answer.packed_episodes.MergeFrom(SCHEMA["PackedEpisodes"](**wrong))
    with pytest.raises(ProtocolError):
        read_response(response.SerializeToString())


@pytest.mark.parametrize(
    ("step", "text"),
    [
        ({"packed_env_ids": bytes(5)}, "four bytes each"),
        ({"packed_env_ids": bytes(3)}, "from 1 to 2 envs"),
        ({"packed_env_ids": bytes(12)}, "from 1 to 2 envs"),
        ({"packed_env_ids": bytes(4), "env_ids": [0]}, "give one of them"),
    ],
)
def test_packed_env_ids_are_checked(step, text):
    with pytest.raises(ProtocolError, match=text):
        codec.read_order(SCHEMA["Request"](step=step), len(ENVS), True)


def read_request(data):
    request = codec.parse("Request", data)
    if request.HasField("open"):
        given, settings = codec.read_open(request.open)
        settings.pop("games_per_env", None)
        Settings(num_envs=2, **settings)
        for each in given if isinstance(given, list) else [given]:
            POLICY.game_kwargs(request.open.game, each)
        return
    order = codec.read_order(request, len(ENVS), True)
    POLICY.objection("game", order.command)
    if isinstance(order.command, Step):
        protocol.as_arrays(order.actions, TABLE.actions, len(ENVS))


def read_response(data):
    answer = codec.read_response(data)
    if isinstance(answer, HostReply) and answer.shown.tolist() == [0]:
        protocol.unpack_answer(answer, TABLE, True)


ODDITIES = [None, True, -1, 2**31, 10**400, 1e308, "", "$", "|O8", "<U999999", "set", "Box", [], {}]
ODDITIES += [[2**31, 2**31], [10**10, 0], {"$": "float", "text": "nan"}, {"$": "bytes", "blob": 0}]


def damage_bytes(message, luck):
    data = bytearray(message.SerializeToString())
    for _ in range(luck.randint(1, 3)):
        at, size = luck.randrange(len(data) + 1), luck.choice([0, 1, 1, 1, 4, 100])
        patch = luck.choice([luck.randbytes(size), b"\xff\xff\xff\xff\x07", b"", data[:size]])
        data[at : at + size] = patch
    return bytes(data)


def damage_json(message, luck):
    """Random bytes seldom get past the parsers, so this swaps one node of valid JSON."""
    message = type(message).FromString(message.SerializeToString())
    if found := list(values_in(message)):
        value = luck.choice(found)
        root = [json.loads(value.json)]
        parent, key = luck.choice(list(places_in(root)))
        parent[key] = luck.choice(ODDITIES)
        value.json = json.dumps(root[0])
    return message.SerializeToString()


def values_in(message):
    if isinstance(message, SCHEMA["Value"]):
        yield message
    for field, content in message.ListFields():
        if field.message_type is not None:
            for inner in [content] if hasattr(content, "ListFields") else content:
                yield from values_in(inner)


def places_in(node):
    if isinstance(node, (list, dict)):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places_in(node[key])


@pytest.mark.timeout(60 + CASES // 100)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("corpus", "read"), [(requests, read_request), (responses, read_response)])
def test_fuzz(corpus, read):
    luck, messages, refused = random.Random(0), list(corpus()), 0
    for message in messages:
        read(message.SerializeToString())
    for _ in range(CASES):
        data = luck.choice([damage_bytes, damage_json])(luck.choice(messages), luck)
        tracemalloc.start()
        try:
            read(data)
        except vecenv.VecEnvError:
            refused += 1
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 2**20, data
    assert 0.2 * CASES < refused < 0.98 * CASES
