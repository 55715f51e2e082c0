"""Which envs play at which place: at first, and once their server is out of reach."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from vecenv.spec.game import GameSpec
from vecenv.spec.groups import difference
from vecenv.worker.commands import partition


class Share(NamedTuple):
    """Consecutive envs that one link serves, each with all of its instances.

    Attributes:
        place: The number of their server or actor.
        workers: How many they get there. With 0, that is the server's choice.
        may_part: It may be cut up when it moves.
    """

    envs: range
    games_per_env: int
    place: int
    workers: int
    may_part: bool = True

    @property
    def rows(self) -> range:
        return range(self.envs.start * self.games_per_env, self.envs.stop * self.games_per_env)

    @property
    def title(self) -> str:
        first, last = self.envs[0], self.envs[-1]
        return f"env {first}" if first == last else f"envs {first} to {last}"


def deal(share: Share, places: Sequence[int]) -> list[Share]:
    """Deal envs to workers as on one machine, and then the workers to the places.

    Each place gets at least one worker, unless there are too few envs for it to get any.
    """
    envs, games = share.envs, share.games_per_env
    places = places[: len(envs)]
    runs = partition(envs, max(share.workers // games, len(places)))
    shares = []
    for place, crew in zip(places, partition(range(len(runs)), len(places)), strict=True):
        own = range(runs[crew[0]][0], runs[crew[-1]][-1] + 1)
        workers = len(crew) * games if share.workers else 0
        shares.append(share._replace(envs=own, place=place, workers=workers))
    return shares


def move(
    share: Share, untried: Sequence[int], away: Collection[int], shares: Sequence[Share]
) -> list[Share]:
    """Where the envs of one among `shares` try next. `away` are the places that seem to be down.

    A lock-step waits for the busiest place, so they spread over all that seem well. That happens
    only once, or a long outage would leave each env with a connection of its own.
    """

    def load(place: int) -> int:
        return sum(len(each.envs) for each in shares if each.place == place)

    ranked = sorted(untried, key=lambda place: (place in away, load(place)))
    well = [place for place in ranked if place not in away]
    if share.may_part and len(well) > 1:
        return deal(share._replace(may_part=False), well)
    return [share._replace(place=ranked[0])]


def unlike(game: GameSpec, first: GameSpec) -> str | None:
    """What a server's game has that keeps it from standing in for another's."""
    return other_family(game, first) or difference(game, first)


def other_family(game: GameSpec, first: GameSpec) -> str | None:
    """Each server keeps the figures of its own first game's family."""
    is_same = game.family == first.family
    return None if is_same else f"the family {game.family!r}, not {first.family!r}"
