"""Where to find the games that PettingZoo no longer has."""

from __future__ import annotations

from vecenv.errors import pip_install

_MAGENT = ("adversarial_pursuit", "battle", "battlefield", "combined_arms", "gather", "tiger_deer")
# These releases declare Python 3.10 as their newest, and import a gym from before 0.26.
_OLD = "--ignore-requires-python pettingzoo=={release} gym==0.25.2"
# The last release that has each, and what to install.
_DROPPED = {
    "prison": ("1.17.0", f"{_OLD} pygame"),
    "prospector": ("1.20.1", f"{_OLD} pygame 'pymunk<7'"),
    **dict.fromkeys(("backgammon", "checkers"), ("1.20.1", _OLD)),
    **dict.fromkeys(("dou_dizhu", "mahjong", "uno"), ("1.20.1", f"{_OLD} rlcard")),
    "waterworld": ("1.25.0", "pettingzoo=={release} pygame 'pymunk<7' scipy"),
}


def whereabouts(game: str) -> str | None:
    """The rest of a sentence that begins with the game's name."""
    if game in _MAGENT:
        return f"has moved to MAgent2; run: {pip_install('magent2')}"
    if game not in _DROPPED:
        return None
    release, packages = _DROPPED[game]
    command = pip_install(packages.format(release=release))
    return f"was last in PettingZoo {release}; run: {command}"
