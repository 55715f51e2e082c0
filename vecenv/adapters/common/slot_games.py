"""Answers what trainers and their wrappers ask about the games behind slots."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vecenv.adapters.common.runners import game_objects, own_groups
from vecenv.errors import FailureCode, FailureKind, GameError
from vecenv.runner.runner import Runner, engine_of
from vecenv.spec.groups import GroupSpec
from vecenv.spec.wrappers import class_name
from vecenv.worker.commands import Request, Verb
from vecenv.worker.reaching import VALUE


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
        self._envs, self._engine = envs, engine_of(envs)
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

    def _kinds(self, name: str) -> list[Any] | None:
        """`None` if a server's policy refuses to tell, or a game raises when it is looked up."""
        try:
            return self._engine.ask(self._engine.everyone, Request(Verb.KIND, name))
        except GameError as error:
            if error.failure is None or error.failure.kind is not FailureKind.ERROR:
                raise
            return None

    def about(self, slots: Sequence[int]) -> list[dict[str, Any]]:
        games = self._engine.select(self.of(slots))
        return self.spread(self._engine.ask(games, Request(Verb.ABOUT)), slots)

    def metadata(self, slots: Sequence[int]) -> list[dict[str, Any]]:
        """A game that has none gets what Gymnasium's and SB3's wrappers need."""
        return [
            {"render_modes": list(filter(None, [about["render_mode"]])), "render_fps": 30}
            if about["metadata"] is None
            else dict(about["metadata"])
            for about in self.about(slots)
        ]

    def are_wrapped(self, kind: type, slots: Sequence[int]) -> list[bool]:
        return [class_name(kind) in about["wrappers"] for about in self.about(slots)]

    def groups(self, slots: Sequence[int]) -> list[GroupSpec]:
        """Each with the spaces of its own game, whose bounds may differ from the first's."""
        (common,), own = self._envs.spec.groups.values(), own_groups(self._envs)
        return [own.get(slot // self._width, [common])[0] for slot in slots]

    def objects(self, slots: Sequence[int]) -> list[Any]:
        if (games := game_objects(self._envs)) is None:
            raise AttributeError("`envs` needs workers=0; get_attr() reaches games in workers")
        return [games[slot // self._width] for slot in slots]
