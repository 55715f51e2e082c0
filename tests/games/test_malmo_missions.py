import codecs
import random
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from malmo_missions import MOVES, TURNS, agent, mission, save

from vecenv import ConfigError, MissingPackageError
from vecenv.games import malmo
from vecenv.games.malmo.commands import choose_commands
from vecenv.games.malmo.document import Document
from vecenv.games.malmo.mission import load_mission, read_roles
from vecenv.games.malmo.options import PlayOptions

TEXT = mission(agent("Zoë"), agent("Bob", TURNS, width=20, height=10, depth="1"))
BODY = TEXT.partition("\n")[2]


def test_roles_are_read_from_their_sections(tmp_path):
    roles = load_mission(save(tmp_path, TEXT)).roles
    assert [(r.name, r.image_shape, r.turn_based, r.time_limit_ms) for r in roles] == [
        ("Zoë", (36, 48, 3), False, 600),
        ("Bob", (10, 20, 4), True, 600),
    ]


SAVED_AS = {
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "utf-16 that says utf-8": TEXT.encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + TEXT.replace("UTF-8", "UTF-16").encode("utf-16-be"),
    "utf-16 without a mark": TEXT.encode("utf-16-le"),
    "utf-32": TEXT.encode("utf-32"),
    "utf-32 without a mark": TEXT.encode("utf-32-be"),
    "utf-8 that says utf-16": TEXT.replace("UTF-8", "UTF-16"),
    "latin-1": TEXT.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    "no declaration": BODY,
    "blank lines first": "\n  \n" + TEXT,
    "comment first": "<!-- <Mission> -->" + TEXT,
    "comments within": TEXT.replace("<Width>4", "<Width>4<!-- <AgentSection> -->"),
    "plain doctype": "<!DOCTYPE Mission>" + BODY,
    "no namespace": TEXT.replace(' xmlns="http://ProjectMalmo.microsoft.com"', ""),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_loads_alike(tmp_path, form):
    expected = load_mission(save(tmp_path, TEXT))
    assert load_mission(save(tmp_path, SAVED_AS[form])) == expected


LAUGHS = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))
REFUSED = {
    r"line 14: mismatched tag.*<Width> that opens on line 13": TEXT.replace(
        "</Width>", "\n</W>", 1
    ),
    r"line 3: not well-formed": TEXT.replace("A test", "A & B"),
    r"line 14: mismatched": ("\n" + TEXT.replace("</Width>", "</W>")).encode("utf-16"),
    r"line 8: byte 0xeb is not utf-8": TEXT.encode("latin-1"),
    r"line 8: byte 0xeb is not utf-8-sig": codecs.BOM_UTF8 + TEXT.encode("latin-1"),
    r"line 1: the encoding 'klingon'": TEXT.replace("UTF-8", "Klingon").encode("latin-1"),
    r"line 1: the file is empty": "",
    r"line 1: the file holds a <html>": "<html/>",
    r"line 1: the mission has 0 <AgentSection>": "<Mission/>",
    r"has 65 <AgentSection>": mission(*(agent(n) for n in range(65))),
    r"line 19: each agent needs its own name": mission(agent("A"), agent("A")),
    r"line 10: <AgentHandlers> has no <VideoProducer>": TEXT.replace("VideoProducer", "Video"),
    r"line 13: <Width> is '1000000000'": mission(agent("A", width=10**9)),
    r"line 13: <Width> is '9999": mission(agent("A", width="9" * 5000)),
    r"line 14: <Height> is '-4'": mission(agent("A", height=-4)),
    r"line 12: want_depth is 'yes'": mission(agent("A", depth="yes")),
    r"line 5: timeLimitMs is '6 s'": TEXT.replace('"600"', '"6 s"'),
    r"line 1: a DOCTYPE": f'<!DOCTYPE m [<!ENTITY e0 "ha">{LAUGHS}]><Mission>&e11;</Mission>',
    r"line 2: a DOCTYPE": '\n<!DOCTYPE m [<!ENTITY e SYSTEM "other.xml">]><Mission>&e;</Mission>',
    r"nested 64 deep": "<Mission>" + "<a>" * 5000,
    r"is over 8 MB": "<Mission>" + " " * 2**23,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_gets_its_line_and_cause(tmp_path, message):
    with pytest.raises(ConfigError, match=rf"mission\.xml.*{message}"):
        load_mission(save(tmp_path, REFUSED[message]))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(TEXT)), st.integers(0, 20), st.binary(max_size=4))
def test_damage_gives_roles_or_a_config_error(start, length, noise):
    data = TEXT.encode()
    try:
        document = Document(data[:start] + noise + data[start + length :], "damaged")
        assert read_roles(document, document.root)
    except ConfigError as error:
        assert str(error).startswith("damaged, line ")


def test_only_seeds_left_to_chance_are_filled(tmp_path):
    maze = "<MazeDecorator><Seed>random</Seed><MaterialSeed>7</MaterialSeed></MazeDecorator>"
    loaded = load_mission(save(tmp_path, mission(server=maze)))
    first, again, other = (loaded.text(random.Random(seed)) for seed in (0, 0, 1))
    assert first == again != other
    root = ElementTree.fromstring(first)
    assert root.find(".//FlatWorldGenerator").get("seed").isdigit()
    assert root.findtext(".//Seed").isdigit()
    assert root.findtext(".//MaterialSeed") == "7"


def only(handler, kind, *verbs):
    listed = "".join(f"<command>{verb}</command>" for verb in verbs)
    return f'<{handler}><ModifierList type="{kind}-list">{listed}</ModifierList></{handler}>'


def commands(tmp_path, handlers, **options):
    roles = load_mission(save(tmp_path, mission(agent("Ann", handlers)))).roles
    return list(choose_commands(roles, PlayOptions(**options))[0])


@pytest.mark.parametrize(
    ("handlers", "options", "expected"),
    [
        (MOVES, {}, "move 1,move -1,turn 1,turn -1,attack 1,use 1"),
        (MOVES, {"action_filter": ["look"], "idle": True}, "look 1,look -1,turn 0"),
        (MOVES, {"commands": ["move 1\nturn 1"], "idle": "jump 0"}, "move 1\nturn 1,jump 0"),
        (MOVES, {"commands": {"Ann": ["chat hi"]}}, "chat hi"),
        (only("DiscreteMovementCommands", "deny", "move", "turn"), {}, "attack 1,use 1"),
        (only("DiscreteMovementCommands", "allow", "movewest"), {}, "movewest 1"),
        (
            only("DiscreteMovementCommands", "allow", "look"),
            {"idle": True},
            "look 1,look -1,look 0",
        ),
        (only("DiscreteMovementCommands", "allow", "use"), {"idle": True}, "use 1,move 0"),
        (
            only("ContinuousMovementCommands", "allow", "move", "attack"),
            {"idle": True},
            "move 1,move -1,attack 1,attack 0,move 0\nattack 0",
        ),
    ],
)
def test_actions_come_from_handlers_and_options(tmp_path, handlers, options, expected):
    assert commands(tmp_path, handlers, **options) == expected.split(",")


@pytest.mark.parametrize(
    ("handlers", "options", "message"),
    [
        (MOVES, {"action_filter": ["mvoe"]}, "Did you mean 'move'"),
        ("<ChatCommands/>", {"action_filter": ["chat"]}, "needs arguments"),
        ("", {}, "Ann has no action"),
        (MOVES, {"commands": {"Anne": []}}, "Did you mean 'Ann'"),
        (MOVES, {"commands": {"Ann": "move 1"}}, "must be lists"),
        (TURNS, {"commands": ["move 1\nturn 1"]}, "exactly one command"),
        (
            TURNS.replace(MOVES, only("DiscreteMovementCommands", "allow", "use")),
            {"idle": True},
            "can pass a turn only with",
        ),
        (MOVES, {"experiment": "a:b"}, "no colon"),
        (MOVES, {"resync": -1}, "resync must be"),
        (MOVES, {"call_timeout_s": float("inf")}, "must be finite"),
        (MOVES, {"attach": {"127.0.0.1:1"}}, "attach must be"),  # a set would shuffle the roles
        (MOVES, {"extra_args": ["-replaceable"]}, "hide crashes"),
        (MOVES, {"attach": "127.0.0.1:1", "binary": "x"}, "one or the other"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(tmp_path, handlers, options, message):
    with pytest.raises(ConfigError, match=message):
        malmo.resolve(str(save(tmp_path, mission(agent("Ann", handlers)))), options)


def test_missing_things_are_explained(tmp_path):
    path = str(save(tmp_path, TEXT))
    with pytest.raises(ConfigError, match="no mission file"):
        malmo.resolve(str(tmp_path / "absent.xml"), {})
    with pytest.raises(MissingPackageError, match=r"Java 8.*mock:malmo"):
        malmo.resolve(path, {"binary": tmp_path / "launchClient.sh"})
    with pytest.raises(ConfigError, match="2 roles, but attach lists 1"):
        malmo.resolve(path, {"attach": "127.0.0.1:1"})
