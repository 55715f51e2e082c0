# cython: auto_pickle=True
"""What goes with the rows of a batch, besides its arrays."""

from __future__ import annotations

from typing import Any

from vecenv.table.tally import EpisodeRecord


class Delivery:
    """What goes with some envs' newly shown rows. The dicts are keyed by env.

    Attributes:
        ended, faulted: The envs whose rows end an episode, and those where a fault has cut it.
    """

    def __init__(self) -> None:
        self.records: list[EpisodeRecord] = []
        self.infos: dict[int, Any] = {}
        self.reset_infos: dict[int, Any] = {}
        self.ended: list[int] = []
        self.faulted: list[int] = []

    def with_reset_infos(self, reset_infos: dict[int, Any]) -> Delivery:
        other = Delivery()
        other.records, other.ended, other.faulted = self.records, self.ended, self.faulted
        other.infos, other.reset_infos = self.infos, {**self.reset_infos, **reset_infos}
        return other

    def extend(self, other: Delivery) -> None:
        self.records += other.records
        self.ended += other.ended
        self.faulted += other.faulted
        self.infos.update(other.infos)
        self.reset_infos.update(other.reset_infos)

    def take_over(self, env: int, other: Delivery) -> None:
        self.records += [record for record in other.records if record[0] == env]
        for own, theirs in ((self.ended, other.ended), (self.faulted, other.faulted)):
            own += [env] * (env in theirs)
        for kept, given in ((self.infos, other.infos), (self.reset_infos, other.reset_infos)):
            if env in given:
                kept[env] = given[env]
