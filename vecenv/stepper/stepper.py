"""The one loop: step, validate, auto-reset, record episodes. It knows no process and no family."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from vecenv.core import env_context
from vecenv.core.buffers import Buffers, Results, Selection, copy_rows, select
from vecenv.core.family import Family, find_family, judge, read_figure
from vecenv.core.messages import (
    Builder,
    Call,
    Command,
    Failure,
    FailureKind,
    Phase,
    Reply,
    Reset,
    Start,
    Step,
    StepperConfig,
)
from vecenv.core.spec import Autoreset, InfoPolicy
from vecenv.core.stats import Episode
from vecenv.stepper.episode_rules import NO_LIMIT, EpisodeRules
from vecenv.stepper.game_store import GameStore
from vecenv.stepper.monitor import GameMonitor
from vecenv.stepper.packing import Draft, SpaceMismatch
from vecenv.stepper.snapshot import snapshot


class _Work(NamedTuple):
    """Arrays to work in for some envs: their own rows where those are consecutive."""

    envs: Selection
    rows: Selection
    draft: Draft
    results: Results


class Stepper:
    """Carries out commands for the envs that `builders` names, in the calling thread.

    Args:
        progress, on_change: See `GameMonitor`.
        is_bloated: Asked when an episode ends; true retires every game here.
    """

    def __init__(
        self,
        config: StepperConfig,
        builders: Mapping[int, Builder],
        progress: Any,
        on_change: Callable[[], None] = lambda: None,
        over_memory_limit: Callable[[], bool] = lambda: False,
    ) -> None:
        self.monitor = GameMonitor(config, progress, on_change)
        self.host = GameStore(builders, self.monitor)
        self._config = config
        self._over_memory_limit = over_memory_limit
        self._reply = Reply(())
        self._options: dict[int, Mapping[str, Any] | None] = {}
        self._sums: dict[int, dict[str, float]] = {}
        self._episodes_played: dict[int, int] = {}
        self._ended: set[int] = set()
        self._retiring = False

    def attach(self, buffers: Buffers) -> None:
        """Take the memory, which can be sized only after the games have declared their spaces."""
        layout = buffers.layout
        self._buffers = buffers
        self._family: Family | None = self._config.family or find_family(layout.game.family)
        self._roster = EpisodeRules(layout)
        self._returns = np.zeros((layout.num_envs, layout.num_agents))
        self._scratch = layout.new_view(self.host.size), layout.new_results(self.host.size)
        self._work = functools.lru_cache(maxsize=256)(self._new_work)
        self.host.attach(buffers)

    def execute(self, command: Command) -> Reply:
        self._reply = reply = Reply(command.env_ids)
        self.monitor.failures = reply.failures
        token = env_context.provider.set(self.monitor.scope)
        try:
            if isinstance(command, Step):
                self._step(command)
            elif isinstance(command, Reset):
                self._options.update(zip(command.env_ids, command.options, strict=True))
                seeds = dict(zip(command.env_ids, command.seeds, strict=True))
                self._reset(command.rows, seeds)
            elif isinstance(command, Start):
                self.host.start(command, reply)
            else:
                assert isinstance(command, Call)
                self.host.call(command, reply)
            if reply.failures:
                self.host.clear_away(reply)
        finally:
            env_context.provider.reset(token)
        # Not on the way out of a game's sys.exit(): the mark then says whose it was.
        self.monitor.progress[0] = Phase.IDLE
        return reply

    def _new_work(self, rows: tuple[int, ...], phase: Phase) -> _Work:
        count, buffers = len(rows), self._buffers
        places = select(rows)
        envs = select(tuple([row % self._config.num_envs for row in rows]))
        if places.consecutive and envs.consecutive:
            view = [array[places.at] for array in buffers.views]
            results = Results(*[array[envs.at] for array in buffers.results])
        else:
            places = places._replace(consecutive=False)
            view = [array[:count] for array in self._scratch[0]]
        if not places.consecutive or phase is Phase.RESET:  # a reset leaves the results alone
            results = Results(*[array[:count] for array in self._scratch[1]])
        draft = Draft(
            view,
            np.zeros(results.rewards.shape),
            results.terminated,
            results.truncated,
            np.zeros(count, bool),
            np.zeros(count, np.int8),
        )
        return _Work(envs, places, draft, results)

    def _without(self, rows: tuple[int, ...], envs: Any) -> tuple[int, ...]:
        if not envs:
            return rows
        return tuple([row for row in rows if row % self._config.num_envs not in envs])

    def _draft(self, rows: tuple[int, ...], phase: Phase) -> tuple[_Work, Sequence[Any]] | None:
        """Write what the games showed, leaving out the envs that failed or do not fit."""
        while rows := self._without(rows, self.monitor.failures):
            work = self._work(rows, phase)
            try:
                return work, self.host.cohort.draft(work.envs, work.draft)
            except SpaceMismatch as misfit:
                self.monitor.refuse(
                    work.envs.ids[misfit.position],
                    phase,
                    f"the game's data from {phase.name.lower()} does not fit its spaces: "
                    f"{misfit.problem}. Correct the data or the space",
                )
        return None

    def _step(self, command: Step) -> None:
        self.host.require(command.env_ids, Phase.STEP)
        rows = stepping = self._without(command.rows, self.monitor.failures)
        if self._ended:  # in next-step mode, these get their reset instead
            stepping = self._without(rows, self._ended)
        resting = () if stepping is rows else tuple(set(rows).difference(stepping))
        finished: tuple[int, ...] = ()
        if stepping:
            envs = self._work(stepping, Phase.STEP).envs
            self.host.cohort.step(envs, self._roster.acting[envs.at])
            if drafted := self._draft(stepping, Phase.STEP):
                finished = self._settle(*drafted)
        due = finished if self._config.autoreset is Autoreset.SAME_STEP else resting
        if due:
            self._reset(tuple(sorted(due, key=lambda row: row % self._config.num_envs)), {})

    def _settle(self, work: _Work, infos: Sequence[Any]) -> tuple[int, ...]:
        """Apply the rules to a drafted step and store it. Gives the rows whose episodes ended."""
        envs, draft, results = work.envs, work.draft, work.results
        finished: list[int] = []
        if not self._roster.advance_quickly(envs, draft, results, self._returns):
            done = self._roster.advance(envs, draft)
            results.done[...] = False if done is None else done
            results.rewards[...] = draft.rewards
            self._returns[envs.at] += draft.rewards
            self._check_masks(work, Phase.STEP)
            finished = [] if done is None else np.flatnonzero(done).tolist()
        if self._family is not None and self._family.summed:
            self._add_figures(envs.ids, infos, self._family.summed)
        if self._config.infos is InfoPolicy.ALL:
            self._keep_infos(self._reply.infos, envs.ids, infos, Phase.STEP)
        if finished:
            self._finish(work, finished, infos)
        if not work.rows.consecutive:
            copy_rows(self._buffers.views, work.rows.array, draft.view, ...)
            copy_rows(self._buffers.results, envs.at, results, ...)
        return tuple([work.rows.ids[position] for position in finished])

    def _finish(self, work: _Work, positions: Sequence[int], infos: Sequence[Any]) -> None:
        """Keep the last views and records of ended episodes, before any reset can change them."""
        envs = [work.envs.ids[position] for position in positions]
        last_infos = [infos[position] for position in positions]
        ended, at = select(tuple(envs)).at, select(tuple(positions)).at
        copy_rows(self._buffers.final, ended, work.draft.view, at)
        if self._config.autoreset is not Autoreset.SAME_STEP:
            self._buffers.layout.silence(work.draft.view, at)
        if self._config.infos is InfoPolicy.FINAL:
            self._keep_infos(self._reply.infos, envs, last_infos, Phase.STEP)
        lengths, returns = self._roster.length[ended].tolist(), self._returns[ended].tolist()
        for env, length, earned, info in zip(envs, lengths, returns, last_infos, strict=True):
            self._record(env, length, tuple(earned), info)
        self._ended.update(envs)
        self._retiring = self._retiring or self._over_memory_limit()

    def _record(self, env: int, length: int, returns: tuple[float, ...], info: Any) -> None:
        outcome = None
        figures: dict[str, float] = {}
        if self._family is not None:
            try:
                outcome, figures = judge(self._family, info, self._sums.get(env, {}), returns)
            except ValueError as error:
                self.monitor.refuse(env, Phase.STEP, str(error))
        if env not in self.monitor.failures:
            self._reply.episodes[env] = Episode(env, length, returns, outcome, figures)
        self._episodes_played[env] = played = self._episodes_played.get(env, 0) + 1
        self._retiring |= played == self._config.recycle_after_episodes

    def _add_figures(self, envs: Sequence[int], infos: Sequence[Any], keys: Sequence[str]) -> None:
        for env, info in zip(envs, infos, strict=True):
            sums = self._sums.setdefault(env, {})
            try:
                for key in keys:
                    if (value := read_figure(info, key)) is not None:
                        sums[key] = sums.get(key, 0.0) + value
            except ValueError as error:
                self.monitor.refuse(env, Phase.STEP, str(error))

    def _keep_infos(
        self, kept: dict[int, Any], envs: Sequence[int], infos: Sequence[Any], phase: Phase
    ) -> None:
        for env, info in zip(envs, infos, strict=True):
            if not isinstance(info, (NoneType, dict, Mapping)):  # the slow check last
                self.monitor.refuse(env, phase, f"the info is a {type(info).__name__}, not a dict")
            elif info:
                kept[env] = snapshot(info)

    def _check_masks(self, work: _Work, phase: Phase) -> None:
        for position, agent in self._roster.empty_masks(work.draft.view).items():
            env = work.envs.ids[position]
            self.monitor.refuse(
                env,
                phase,
                f"agent {agent!r} must act after step {self._roster.length[env]} of the episode, "
                "but its action mask is all false. Leave it at least one action, such as a no-op",
            )

    def _reset(self, rows: tuple[int, ...], seeds: Mapping[int, int | None]) -> None:
        rows = self._without(rows, self.monitor.failures)
        envs = [row % self._config.num_envs for row in rows]
        self._ended.difference_update(envs)
        self.host.require(envs, Phase.RESET)
        if self._retiring:
            for env in envs:
                self.monitor.failures.setdefault(env, Failure(FailureKind.RECYCLED, Phase.RESET))
        envs = [env for env in envs if env not in self.monitor.failures]
        if not envs:
            return
        # A copy each time, because some games pop what they have read.
        options = [None if o is None else copy.deepcopy(o) for o in map(self._options.get, envs)]
        self.host.cohort.reset(envs, [seeds.get(env) for env in envs], options)
        if drafted := self._draft(rows, Phase.RESET):
            self._begin(*drafted)

    def _begin(self, work: _Work, infos: Sequence[Any]) -> None:
        envs = work.envs
        self._roster.begin(envs, work.draft.view)
        self._returns[envs.at] = 0
        for env in envs.ids:
            self._sums.pop(env, None)
            spec = self.host.cohort.games[env].spec
            own = None if spec.truncates_itself else spec.max_episode_steps
            limits = (own or NO_LIMIT, self._config.max_episode_steps or NO_LIMIT)
            self._roster.limit[env] = min(limits)
        self._check_masks(work, Phase.RESET)
        if self._config.infos is InfoPolicy.ALL:
            self._keep_infos(self._reply.reset_infos, envs.ids, infos, Phase.RESET)
        if not work.rows.consecutive:
            copy_rows(self._buffers.views, work.rows.array, work.draft.view, ...)
