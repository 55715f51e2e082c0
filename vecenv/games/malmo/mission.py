"""What a mission file says about its roles, and the file as it is sent."""

from __future__ import annotations

import math
import os
import random
import uuid
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from vecenv.errors import ConfigError
from vecenv.games.malmo.document import MAX_BYTES, NAMESPACE, Document
from vecenv.games.malmo.verbs import VERBS

MAX_SIDE = 4096
MAX_ROLES = 64
TICK_MS = 50
_WORLD_GENERATORS = ("FlatWorldGenerator", "DefaultWorldGenerator")


class Quota(NamedTuple):
    """A limit on the commands that have one of `verbs`, or with `None` on all."""

    verbs: tuple[str, ...] | None
    limit: float


@dataclass(frozen=True)
class Role:
    """One `AgentSection`.

    Attributes:
        image_shape: Height, width and 3 channels, or 4 with depth.
        verbs: The (handler, verb) pairs that the mission allows, in its order.
        time_limit_ms: When this role's episode ends, or infinity.
        sees_clock: Whether its infos have the world's `TotalTime`.
    """

    name: str
    image_shape: tuple[int, int, int]
    verbs: tuple[tuple[str, str], ...]
    turn_based: bool
    time_limit_ms: float
    quotas: tuple[Quota, ...]
    sees_clock: bool

    def has_spent_a_quota(self, sent: Counter[str]) -> bool:
        """`sent` counts its commands by verb."""
        return any(
            (sent.total() if verbs is None else sum(sent[verb] for verb in verbs)) >= limit
            for verbs, limit in self.quotas
        )


@dataclass(frozen=True)
class Mission:
    """A checked file.

    Attributes:
        pieces: The XML, cut at each seed that the file leaves to chance.
        ends_together: Whether the first role to finish ends it for all.
        keeps_world: Whether the world's seed is left to chance, but counts only for the first.
    """

    roles: tuple[Role, ...]
    pieces: tuple[str, ...]
    ends_together: bool
    keeps_world: bool

    def text(self, rng: random.Random) -> str:
        """The `<Mission>` element for one episode."""
        return self.pieces[0] + "".join(f"{rng.getrandbits(31)}{p}" for p in self.pieces[1:])


def load_mission(path: str | os.PathLike[str]) -> Mission:
    """Read and check a mission file. A `ConfigError` gives the line and the cause."""
    source = os.path.expanduser(path)
    if not os.path.isfile(source):
        raise ConfigError(
            f"there is no mission file {source!r} (the working folder is {os.getcwd()}); "
            "name one as in malmo:path/to/mission.xml"
        )
    try:
        with open(source, "rb") as file:
            document = Document(file.read(MAX_BYTES + 1), source)
    except OSError as error:
        raise ConfigError(f"cannot read the mission {source}: {error.strerror}") from error
    root = document.root
    if root.tag != "Mission":
        raise document.error(
            root, f'the file holds a <{root.tag}>, not a <Mission xmlns="{NAMESPACE}">'
        )
    roles, keeps_world = read_roles(document, root), any(map(_keeps_world, root.iter()))
    return Mission(roles, _cut_at_seeds(root), ends_together(root), keeps_world)


def ends_together(mission: Element) -> bool:
    return mission.find(".//ServerQuitWhenAnyAgentFinishes") is not None


def verb_of(command: str) -> str:
    return command.strip().partition(" ")[0]


def read_roles(document: Document, mission: Element) -> tuple[Role, ...]:
    sections = mission.findall("AgentSection")
    if not 0 < len(sections) <= MAX_ROLES:
        raise document.error(
            mission, f"the mission has {len(sections)} <AgentSection>s; give it 1 to {MAX_ROLES}"
        )
    clocks = mission.findall("ServerSection/ServerHandlers/ServerQuitFromTimeUp")
    roles: list[Role] = []
    for section in sections:
        name_element = _child(document, section, "Name")
        name = (name_element.text or "").strip()
        if not name or name in (role.name for role in roles):
            raise document.error(name_element, f"each agent needs its own name, not {name!r}")
        handlers = _child(document, section, "AgentHandlers")
        own_clocks = handlers.findall("AgentQuitFromTimeUp")
        role = Role(
            name=name,
            image_shape=_image_shape(document, handlers),
            verbs=tuple(dict.fromkeys(_verbs(document, handlers))),
            turn_based=handlers.find("TurnBasedCommands") is not None,
            time_limit_ms=_lowest(document, clocks + own_clocks, "timeLimitMs"),
            quotas=_quotas(document, handlers),
            sees_clock=handlers.find("ObservationFromFullStats") is not None,
        )
        roles.append(role)
    return tuple(roles)


def _child(document: Document, parent: Element, tag: str, why: str = "") -> Element:
    found = parent.findall(tag)
    if not found:
        raise document.error(parent, f"<{parent.tag}> has no <{tag}>{why}; add one")
    if len(found) > 1:
        raise document.error(found[1], f"<{parent.tag}> has a second <{tag}>; keep one")
    return found[0]


def _image_shape(document: Document, handlers: Element) -> tuple[int, int, int]:
    video = _child(document, handlers, "VideoProducer", ", without which Malmo takes no commands")
    sides = []
    for tag in ("Height", "Width"):
        side = _child(document, video, tag)
        text = (side.text or "").strip()
        digits = text.removeprefix("+")
        if not (digits.isascii() and digits.isdigit() and 0 < float(digits) <= MAX_SIDE):
            raise document.error(
                side, f"<{tag}> is {text[:20]!r}; give a whole number from 1 to {MAX_SIDE}"
            )
        sides.append(int(float(digits)))
    depth = video.get("want_depth", "false").strip()
    if depth not in ("true", "1", "false", "0"):
        raise document.error(video, f"want_depth is {depth[:20]!r}; write true or false")
    return sides[0], sides[1], 4 if depth in ("true", "1") else 3


def _verbs(document: Document, handlers: Element) -> list[tuple[str, str]]:
    verbs = []
    for handler in handlers:
        if handler.tag == "TurnBasedCommands":
            verbs += _verbs(document, handler)
        if handler.tag not in VERBS:
            continue
        lists: dict[str, list[str]] = {"allow-list": [], "deny-list": []}
        for modifier in handler.findall("ModifierList"):
            kind = modifier.get("type", "deny-list").strip()
            if kind not in lists:
                raise document.error(modifier, f"type is {kind!r}; write allow-list or deny-list")
            lists[kind] += [(entry.text or "").strip() for entry in modifier.findall("command")]
        allowed = lists["allow-list"] or VERBS[handler.tag]
        verbs += [(handler.tag, verb) for verb in allowed if verb not in lists["deny-list"]]
    return verbs


def _quotas(document: Document, handlers: Element) -> tuple[Quota, ...]:
    found = handlers.findall("AgentQuitFromReachingCommandQuota")
    by_verb = [
        Quota(tuple(quota.get("commands", "").split()), _lowest(document, [quota], "quota"))
        for handler in found
        for quota in handler.findall("Quota")
    ]
    return Quota(None, _lowest(document, found, "total")), *by_verb


def _lowest(document: Document, elements: list[Element], attribute: str) -> float:
    lowest = math.inf
    for element in elements:
        text = element.get(attribute, "inf")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not value >= 0:
            raise document.error(
                element, f"{attribute} is {text[:20]!r}; give a plain number that is not negative"
            )
        lowest = min(lowest, value)
    return lowest


def _keeps_world(element: Element) -> bool:
    unseeded = element.tag in _WORLD_GENERATORS and not element.get("seed", "").strip()
    return unseeded and element.get("forceReset", "").strip() not in ("true", "1")


def _cut_at_seeds(mission: Element) -> tuple[str, ...]:
    mark = uuid.uuid4().hex
    for element in mission.iter():
        unseeded = "" if element.tag in _WORLD_GENERATORS else "random"
        if element.get("seed", "").strip() == unseeded:
            element.set("seed", mark)
        if element.tag in ("Seed", "MaterialSeed") and (element.text or "").strip() == "random":
            element.text = mark
    return tuple(tostring(mission).decode("ascii").split(mark))
