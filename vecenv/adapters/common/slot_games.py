"""Answers what trainers and their wrappers ask about the games behind slots."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vecenv.errors import FailureCode, GameError, ServiceError
from vecenv.runner import adapter_access
from vecenv.runner.runner import Runner
from vecenv.spec.groups import GroupSpec
from vecenv.worker.messages import Request, Verb
from vecenv.worker.own_requests import ABOUT, KIND, PICTURES, VALUE, class_name

# An older server cannot describe its games, so this is assumed of them.
_ASSUMED = {"wrappers": None, "render_mode": PICTURES, "metadata": None}


class MissingAttribute(GameError, AttributeError):
    """Trainers probe for optional attributes by catching `AttributeError`."""


@contextlib.contextmanager
def attribute_errors() -> Iterator[None]:
    try:
        yield
    except GameError as error:
        if error.failure is None or error.failure.code is not FailureCode.NO_ATTRIBUTE:
            raise
        raise MissingAttribute(str(error), error.env_id, failure=error.failure) from None


class SlotGames:
    """Asks each game once, and gives a list with an answer for each of the `slots`."""

    def __init__(self, envs: Runner) -> None:
        self._envs = envs
        self._width = len(envs.agents)

    def of(self, slots: Iterable[int]) -> list[int]:
        """The games that these slots belong to, each once."""
        return list(dict.fromkeys(slot // self._width for slot in slots))

    def spread(self, results: Sequence[Any], slots: Sequence[int]) -> list[Any]:
        """From a result for each game of the slots to one for each slot."""
        by_game = dict(zip(self.of(slots), results, strict=True))
        return [by_game[slot // self._width] for slot in slots]

    def get_attr(self, name: str, slots: Sequence[int]) -> list[Any]:
        with attribute_errors():
            return self.spread(self._envs.get_attr(name, self.of(slots)), slots)

    def have(self, name: str) -> bool:
        """Whether all games have the attribute."""
        if (kinds := self._kinds(name)) is not None:
            return None not in kinds
        try:
            self.get_attr(name, range(self._envs.num_envs * self._width))
        except MissingAttribute:
            return False
        return True

    def hold_values(self, name: str) -> bool:
        """Whether the attribute is known to be something that cannot be called, in all games."""
        return set(self._kinds(name) or ()) == {VALUE}

    def _kinds(self, name: str) -> Any:
        return adapter_access.try_asking(self._envs, Request(Verb.CALL, KIND, (name,)))

    def about(self, slots: Sequence[int]) -> list[dict[str, Any]]:
        games = self.of(slots)
        told = adapter_access.try_asking(self._envs, Request(Verb.CALL, ABOUT), games)
        return self.spread(told or [_ASSUMED] * len(games), slots)

    def metadata(self, slots: Sequence[int]) -> list[dict[str, Any]]:
        """A game that has none gets what Gymnasium's and SB3's wrappers need."""
        return [
            {"render_modes": list(filter(None, [about["render_mode"]])), "render_fps": 30}
            if about["metadata"] is None
            else dict(about["metadata"])
            for about in self.about(slots)
        ]

    def are_wrapped(self, kind: type, slots: Sequence[int]) -> list[bool]:
        found = [about["wrappers"] for about in self.about(slots)]
        if None in found:
            raise ServiceError("the server does not say how its games are wrapped; update it")
        return [class_name(kind) in wrappers for wrappers in found]

    def groups(self, slots: Sequence[int]) -> list[GroupSpec]:
        """Each with the spaces of its own game, whose bounds may differ from the first's."""
        (common,), own = self._envs.spec.groups.values(), adapter_access.own_groups(self._envs)
        return [own.get(slot // self._width, [common])[0] for slot in slots]

    def objects(self, slots: Sequence[int]) -> list[Any]:
        if (games := adapter_access.game_objects(self._envs)) is None:
            raise AttributeError("`envs` needs workers=0; get_attr() reaches games in workers")
        return [games[slot // self._width] for slot in slots]
