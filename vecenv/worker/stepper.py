"""The one loop: step, apply the rules, record episodes, reset. It knows no process or family."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

import numpy as np

from vecenv.errors import Failure, FailureCode, FailureKind, Phase
from vecenv.settings import Settings
from vecenv.spec.game import Infos
from vecenv.spec.groups import InfoPolicy
from vecenv.spec.seeding import episode_seed
from vecenv.supervisor.env_context import provider
from vecenv.table.blocks import NO_BLOCK, Blocks
from vecenv.table.rules import Rules, Said
from vecenv.table.table import Outlet, Table
from vecenv.worker.commands import Builder, Command, Reply, Reset, Start, Step
from vecenv.worker.finite import first_not_finite, not_finite_frames
from vecenv.worker.games import GameStore
from vecenv.worker.global_generators import Loan
from vecenv.worker.infos import InfoReader, infos_of
from vecenv.worker.monitor import GameMonitor
from vecenv.worker.programs import LAUNCH_S
from vecenv.worker.requests import GameRequests


class Stepper:
    """Carries out commands for the rows that `builders` names, in the calling thread.

    Args:
        mark: A writable buffer of two int64s; see `GameMonitor`.
        on_change: Called when the games' processes have changed.
        over_memory_limit: If given, it is asked when episodes end. True retires every game here.
        send_ahead: If given, it gets the reply so far when episodes have ended and more game code
            is about to run, which may take this process along.
    """

    def __init__(
        self,
        settings: Settings,
        builders: Mapping[int, Builder],
        mark: memoryview,
        on_change: Callable[[], None] | None = None,
        over_memory_limit: Callable[[], bool] | None = None,
        send_ahead: Callable[[Reply], None] | None = None,
    ) -> None:
        rows = range(min(builders), max(builders) + 1)
        self.monitor = GameMonitor(settings, rows, mark, on_change)
        self.games = GameStore(rows, builders, self.monitor)
        self._requests = GameRequests(self.games, self.monitor)
        self._settings, self._context = settings, self.monitor.context
        self._over_memory_limit, self._send_ahead = over_memory_limit, send_ahead
        self._keeps_every_info = settings.infos is InfoPolicy.ALL
        self._keeps_last_info = settings.infos is not InfoPolicy.NONE
        self._retiring = False
        self._seeds: dict[int, int | None] = {}  # the latest, of rows whose every reset has one
        self._loan = Loan()
        self._programs, self._left_at = self.monitor.programs, 0.0
        self._lookout = self._programs.lookout
        self._launch_s = LAUNCH_S if settings.in_process else float("inf")

    def attach(self, table: Table, blocks: Blocks) -> None:
        """Take the memory, which can be sized only after the games have declared their spaces."""
        self._table, self._blocks, self._outlet = table, blocks, Outlet(table)
        said = Said(table.num_rows, table.num_agents)
        self._rules, self._infos = Rules(table, said, self._outlet), InfoReader(table, self.monitor)
        self._has_family = table.layout.family is not None
        self.games.attach(table, said, self._rules)

    def execute(self, command: Command) -> Reply:
        self._reply = self.monitor.reply = reply = Reply(command.rows)
        programs, now = self._programs, monotonic()
        if now - self._left_at > self._launch_s:  # the trainer may have launched one of its own
            programs.skip()
        self._lookout.is_busy = True
        if now >= programs.next_look:
            programs.before_command()
        token = provider.set(self._context)
        try:
            with self._loan:
                if isinstance(command, Step):
                    self._step(command)
                elif isinstance(command, Reset):
                    self._reset_as_asked(command)
                elif isinstance(command, Start):
                    self._requests.start(command)
                else:
                    self._requests.call(command)
                if reply.failures:
                    self.games.clear_away()
        finally:
            provider.reset(token)
            self._lookout.is_busy = False
            if programs.has_news:
                programs.after_command(isinstance(command, Step))
        # A game's sys.exit() skips this, so that the mark still names the row to blame.
        self.monitor.mark(0, Phase.IDLE)
        self._left_at = monotonic()
        return reply

    def _step(self, command: Step) -> None:
        if command.block == NO_BLOCK:
            self._outlet.close()
        else:
            sections = self._blocks[command.block].fields(command.total or len(command.rows))
            self._outlet.open(sections, command.rows, command.places if command.total else None)
        playing, due = self._rules.split(self.games.require(command.rows, Phase.STEP))
        changed = due
        if len(playing) and len(ended := self._play(playing, command)):
            changed = np.union1d(due, ended) if len(due) else ended
            due = changed if command.resets else due
        if len(due):
            self._reset(due, self._next_seeds(due), command.all_infos)
        if len(changed):  # since `advance` copied them out
            self._outlet.copy(changed)

    def _play(self, rows: np.ndarray, command: Step) -> np.ndarray:
        """Give the rows that have finished an episode."""
        rules, reader, reply = self._rules, self._infos, self._reply
        infos = self.games.batch.step(rows)
        if reply.failures:
            rows, infos = self._healthy(rows, infos)
        ended = rules.advance(rows)
        if rules.stuck or rules.not_finite or self._settings.check_finite:
            self._refuse_unusable(rows)
        if reader.has_sums:
            reader.add_to_sums(rows, infos)
        keeps_all = command.all_infos or self._keeps_every_info
        if keeps_all:
            reader.keep(reply.infos, rows, infos)
        if not len(ended):
            return ended
        infos = infos_of(ended, rows, infos)
        if self._keeps_last_info and not keeps_all:
            reader.keep(reply.infos, ended, infos)
        return self._finish(ended, infos, command.resets)

    def _finish(self, rows: np.ndarray, infos: Infos, resets: bool) -> np.ndarray:
        reply = self._reply
        most_episodes = self._rules.record(rows, resets)
        self._outlet.copy_final(rows)
        if self._has_family:
            self._infos.judge(rows, infos)
        if reply.failures:
            rows = self._healthy(rows)[0]
        self._retiring = (
            self._retiring
            or most_episodes == self._settings.recycle_after_episodes
            or (self._over_memory_limit is not None and self._over_memory_limit())
        )
        if self._send_ahead is not None and (reply.infos or reply.objects):
            self._send_ahead(reply)
        self._table.finished[rows] = True
        return rows

    def _healthy(self, rows: np.ndarray, infos: Infos = None) -> tuple[np.ndarray, Infos]:
        healthy = rows[~np.isin(rows, list(self._reply.failures))]
        return healthy, infos_of(healthy, rows, infos)

    def _refuse_unusable(self, rows: np.ndarray) -> None:
        """Fail the rows that have an agent without an action, or a number that is not finite."""
        rules, table, checks_frames = self._rules, self._table, self._settings.check_finite
        for row, agent in rules.stuck.items():
            self.monitor.refuse(
                row,
                FailureCode.EMPTY_MASK,
                f"agent {table.layout.game.agents[agent]!r} must act after step "
                f"{rules.lengths[row]} of the episode, but its action mask is all false",
                "Leave it at least one action, such as a no-op",
            )
        suspects = {*rules.not_finite, *(not_finite_frames(table, rows) if checks_frames else ())}
        for row in sorted(suspects):
            fact = first_not_finite(table, row, checks_frames, int(rules.lengths[row]))
            self.monitor.refuse(row, FailureCode.NOT_FINITE, fact)
        rules.stuck.clear()
        rules.not_finite.clear()

    def _next_seeds(self, rows: np.ndarray) -> list[int | None]:
        if not self._seeds:
            return [None] * len(rows)
        latest = map(self._seeds.get, rows.tolist())
        return [None if seed is None else episode_seed(seed, 1) for seed in latest]

    def _reset_as_asked(self, command: Reset) -> None:
        requests, seeds = self._requests, command.seeds
        requests.choose_options(command.rows, command.options)
        rows = self.games.require(command.rows, Phase.RESET)
        if requests.owed:  # reset unseen the games that would not take a setting, and try again
            owing = requests.owing(rows)
            self._reset(owing, _entries(seeds, command.rows, owing), False)
            requests.give_owed(owing.tolist())
        self._reset(command.rows, seeds, command.all_infos)

    def _reset(self, rows: np.ndarray, seeds: list[int | None], all_infos: bool) -> None:
        reply = self._reply
        for row in rows.tolist() if self._retiring else ():
            reply.failures.setdefault(row, Failure(FailureKind.RECYCLED, Phase.RESET))
        if reply.failures:
            asked, rows = rows, self._healthy(rows)[0]
            seeds = _entries(seeds, asked, rows)
        if not len(rows):
            return
        options = self._requests.options_for(rows)
        if self._seeds or seeds.count(None) < len(seeds):
            self._note_seeds(rows.tolist(), seeds)
        infos = self.games.batch.reset(rows, seeds, options)
        if reply.failures:
            rows, infos = self._healthy(rows, infos)
        self._rules.begin(rows)
        if self._rules.stuck or self._settings.check_finite:
            self._refuse_unusable(rows)
        if self._infos.has_sums:
            self._infos.forget_sums(rows)
        if all_infos or self._keeps_every_info:
            self._infos.keep(reply.reset_infos, rows, infos)

    def _note_seeds(self, rows: list[int], seeds: list[int | None]) -> None:
        has_journal, given = bool(self._settings.journal), {}
        for row, seed in zip(rows, seeds, strict=True):
            if has_journal or self.games.by_row[row].spec.seed_every_reset:
                self._seeds[row] = seed
            if seed is not None:
                given[row] = seed
        self._requests.reseed_streams(given)


def _entries(entries: list[Any], rows: np.ndarray, chosen: np.ndarray) -> list[Any]:
    """From an entry for each of `rows` to one for each of some of them."""
    return [entries[place] for place in rows.searchsorted(chosen).tolist()]
