"""The commands that each of Malmo's handlers accepts."""

from __future__ import annotations

_AXIS, _SWITCH, _ONCE, _BARE = (" 1", " -1"), (" 1", " 0"), (" 1",), ("",)
CONTINUOUS, DISCRETE = "ContinuousMovementCommands", "DiscreteMovementCommands"
HUMAN = "HumanLevelCommands"
_HOTBAR = " ".join(f"hotbar.{slot}" for slot in range(1, 10))


def _table(*rows: tuple[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    return {verb: arguments for verbs, arguments in rows for verb in verbs.split()}


# Each handler's verbs, with the arguments that make actions of them. A verb with none needs free
# text or coordinates. The order is malmoenv's, so that action numbers mean the same there.
VERBS = {
    CONTINUOUS: _table(
        ("jump", _SWITCH), ("move pitch strafe turn", _AXIS), ("crouch attack use", _SWITCH)
    ),
    DISCRETE: _table(
        ("move jumpmove strafe jumpstrafe turn", _AXIS),
        ("movenorth moveeast movesouth movewest jumpnorth jumpeast jumpsouth jumpwest", _ONCE),
        ("jump", _ONCE),
        ("look", _AXIS),
        ("attack use jumpuse", _ONCE),
    ),
    "AbsoluteMovementCommands": _table(("tpx tpy tpz tp setYaw setPitch", ())),
    "InventoryCommands": _table(
        ("swapInventoryItems combineInventoryItems", ()),
        ("discardCurrentItem", _BARE),
        (_HOTBAR, _SWITCH),
    ),
    HUMAN: _table(
        ("forward left back right jump sneak sprint inventory swapHands drop", _SWITCH),
        (f"use attack pickItem {_HOTBAR}", _SWITCH),
        ("moveMouse", ()),
    ),
    "ChatCommands": _table(("chat", ())),
    "SimpleCraftCommands": _table(("craft", ())),
    "MissionQuitCommands": _table(("quit", _BARE)),
}
