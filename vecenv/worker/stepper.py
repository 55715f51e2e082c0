# cython: wraparound=False
"""The one loop: step, check, auto-reset, record episodes. It knows no process and no family."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vecenv.errors import Failure, FailureCode, FailureKind, Phase
from vecenv.spec.conversion import SpaceMismatch
from vecenv.spec.family import find_family
from vecenv.spec.figures import judge, read_figure
from vecenv.spec.groups import Autoreset, InfoPolicy
from vecenv.spec.seeding import episode_seed
from vecenv.supervisor.env_context import provider
from vecenv.table.buffers import Buffers
from vecenv.values.copying import copier
from vecenv.worker.episode_rules import NO_LIMIT, EnvProgress, EpisodeRules
from vecenv.worker.finite import first_not_finite
from vecenv.worker.game_store import GameStore
from vecenv.worker.global_generators import Loan
from vecenv.worker.messages import Builder, Command, Request, Reset, Start, Step, StepperConfig
from vecenv.worker.monitor import GameMonitor
from vecenv.worker.own_requests import KEEP_INFOS, OPTIONS
from vecenv.worker.packing import RawStep
from vecenv.worker.reply import Reply
from vecenv.worker.snapshot import snapshot
from vecenv.worker.streams import Streams, Template

_IDLE, _RESET, _STEP = int(Phase.IDLE), int(Phase.RESET), int(Phase.STEP)


class Stepper:
    """Carries out commands for the envs that `builders` names, in the calling thread.

    Args:
        mark: A writable buffer of one int64; see `GameMonitor`.
        on_change: Called when the supervised processes have changed.
        over_memory_limit: If given, it is asked when episodes end. True retires every game here.
        on_episodes: If given, it gets the reply so far when episodes have ended and more game code
            is about to run, which may take this process along.
    """

    def __init__(
        self,
        config: StepperConfig,
        builders: Mapping[int, Builder],
        mark: memoryview,
        on_change: Callable[[], None] | None = None,
        over_memory_limit: Callable[[], bool] | None = None,
        on_episodes: Callable[[Reply], None] | None = None,
    ) -> None:
        self.monitor = GameMonitor(config, mark, on_change)
        self.store = GameStore(builders, self.monitor, self._obey)
        self._config = config
        self._env_ids = list(builders)
        self._context = self.monitor.context
        self._over_memory_limit, self._on_episodes = over_memory_limit, on_episodes
        self._resets_at_once = config.autoreset is Autoreset.SAME_STEP
        self._keeps_every_info = config.infos is InfoPolicy.ALL
        self._keeps_last_info = config.infos is not InfoPolicy.NONE
        self._episodes_per_game = min(config.recycle_after_episodes or NO_LIMIT, NO_LIMIT)
        self._seeds_episodes, self._checks_finite = config.journal, config.check_finite
        self._retiring = False
        self._streams, self._loan = Streams(), Loan()
        self._last_stepped: tuple[int, ...] = ()
        self._stepped: list[EnvProgress] = []

    def attach(self, buffers: Buffers) -> None:
        """Take the memory, which can be sized only after the games have declared their spaces."""
        self._buffers = buffers
        self._family = self._config.family or find_family(buffers.layout.game.family)
        self._summed = () if self._family is None else tuple(self._family.summed)
        self._agents = buffers.layout.game.agents
        self._raw = RawStep(buffers.num_agents)
        self._rules = EpisodeRules(buffers, self._raw)
        self._progress = {env: EnvProgress(env, buffers.num_agents) for env in self._env_ids}
        self.store.attach(buffers, self._raw)

    def execute(self, command: Command) -> Reply:
        with self._loan:
            return self._execute(command)

    def _execute(self, command: Command) -> Reply:
        self._reply = reply = Reply(command.env_ids)
        self._failures = self.monitor.failures = reply.failures
        self.monitor.logs = reply.logs
        self._games = self.store.games
        token = provider.set(self._context)
        try:
            if isinstance(command, Step):
                self._step(command.env_ids)
            elif isinstance(command, Reset):
                for env, options in zip(command.env_ids, command.options, strict=True):
                    self._choose_options(env, options)
                self._require_games(command.env_ids, _RESET)
                if self.store.requests.owed:
                    self._catch_up(command)
                self._reset([self._progress[env] for env in command.env_ids], list(command.seeds))
            elif isinstance(command, Start):
                with self._streams.starting(command) as own:
                    self.store.start(own, reply)
            else:
                self.store.call(self._streams.for_call(command), reply)
            if self._failures:
                self.store.clear_away(reply)
        finally:
            provider.reset(token)
        # A game's sys.exit() skips this, so that the mark still names the env to blame.
        self.monitor.mark(0, _IDLE)
        return reply

    def _catch_up(self, command: Reset) -> None:
        """Reset unseen the games that would not take a setting, and give it to them then."""
        seeds = dict(zip(command.env_ids, command.seeds, strict=True))
        envs = self.store.requests.owing(command.env_ids)
        self._reset([self._progress[env] for env in envs], [seeds[env] for env in envs])
        self.store.requests.give_owed(envs)

    def _obey(self, env: int, request: Request) -> None:
        if request.name == KEEP_INFOS:
            self._keeps_every_info = True
        elif request.name == OPTIONS:
            self._choose_options(env, request.args[0])

    def _choose_options(self, env: int, options: Any) -> None:
        """Each reset gets a copy, because some games pop what they have read."""
        if options is not None:
            options = copier(self._streams.by_env[env].give("options", Template(options)))
        self._progress[env].options = options

    def _step(self, envs: tuple[int, ...]) -> None:
        self._require_games(envs, _STEP)
        playing: list[EnvProgress] = []
        due: list[EnvProgress] = []
        if envs is not self._last_stepped:  # in lock-step it is always the same
            self._last_stepped, self._stepped = envs, [self._progress[env] for env in envs]
        for progress in self._stepped:
            if self._has_failed(progress):
                continue
            if progress.ended:  # in next-step mode, this step is spent on its reset
                due.append(progress)
            else:
                playing.append(progress)
        if playing:
            self._games.step(playing)
        any_ended = False
        for progress in playing:
            if self._show(progress, _STEP) and self._advance(progress):
                any_ended = True
                if self._resets_at_once:
                    due.append(progress)
        if any_ended and self._over_memory_limit is not None and not self._retiring:
            self._retiring = self._over_memory_limit()
        if any_ended and self._on_episodes is not None and (due or self._failures):
            self._on_episodes(self._reply)
        if due:
            self._reset(due, [self._next_seed(progress) for progress in due])

    def _next_seed(self, progress: EnvProgress) -> int | None:
        if progress.seed is None:  # a client other than vecenv's may leave it out
            return None
        is_seeded = self._seeds_episodes or progress.spec.seed_every_reset
        return episode_seed(progress.seed, 1) if is_seeded else None

    def _require_games(self, envs: Sequence[int], phase: int) -> None:
        if len(self._games.by_env) != len(self._progress):
            self.store.require(envs, Phase(phase))

    def _has_failed(self, progress: EnvProgress) -> bool:
        return len(self._failures) > 0 and progress.env in self._failures

    def _show(self, progress: EnvProgress, phase: int) -> bool:
        """Write what the game returned to the env's target row. False if the env has failed."""
        if self._has_failed(progress):
            return False
        self.monitor.mark(progress.env, phase)
        try:
            self._games.show(progress, self._buffers.target_row(progress.env))
        except SpaceMismatch as mismatch:
            source = Phase(phase).name.lower()
            fact = f"the game's data from {source} does not fit its spaces: {mismatch}"
            remedy = "Correct the data or the space"
            self.monitor.refuse(progress.env, FailureCode.SPACE_MISMATCH, fact, remedy)
            return False
        except Exception as error:  # from a method of something that the game returned
            self.monitor.raised(progress.env, error)
            return False
        if self._raw.objects:
            self._reply.objects.setdefault(progress.env, {}).update(self._raw.objects)
            self._raw.objects.clear()
        return True

    def _advance(self, progress: EnvProgress) -> bool:
        """Apply the rules to a step that has been shown. True if it has ended the episode."""
        row = self._buffers.target_row(progress.env)
        is_finite = self._rules.advance(progress, row)
        self._hide(progress, row)
        if self._checks_finite or not is_finite:
            self._check_finite(progress, row)
        if self._summed:
            self._add_figures(progress)
        if self._keeps_every_info or (progress.ended and self._keeps_last_info):
            self._keep_info(self._reply.infos, progress)
        if progress.ended:
            self._finish(progress, row)
        return progress.ended

    def _hide(self, progress: EnvProgress, row: int) -> None:
        stuck = self._rules.hide(progress, row)
        if stuck >= 0:
            self.monitor.refuse(
                progress.env,
                FailureCode.EMPTY_MASK,
                f"agent {self._buffers.layout.game.agents[stuck]!r} must act after step "
                f"{progress.length} of the episode, but its action mask is all false",
                "Leave it at least one action, such as a no-op",
            )

    def _check_finite(self, progress: EnvProgress, row: int) -> None:
        fact = first_not_finite(
            self._buffers, progress.env, row if self._checks_finite else None, progress.length
        )
        if fact is not None:
            self.monitor.refuse(progress.env, FailureCode.NOT_FINITE, fact)

    def _add_figures(self, progress: EnvProgress) -> None:
        info = self._games.info_of(progress)
        try:
            for key in self._summed:
                value = read_figure(info, key, self._agents)
                if value is not None:
                    progress.sums[key] = progress.sums.get(key, 0.0) + value
        except ValueError as error:
            self.monitor.refuse(progress.env, FailureCode.OTHER, str(error))
        except Exception as error:  # such as from `item` of a tensor with several numbers
            self.monitor.raised(progress.env, error)

    def _keep_info(self, kept: dict[int, Any], progress: EnvProgress) -> None:
        env, info = progress.env, self._games.info_of(progress)
        if info is not None and not isinstance(info, (dict, Mapping)):  # the slow check last
            fact = f"the info is a {type(info).__name__}, not a dict"
            self.monitor.refuse(env, FailureCode.OTHER, fact)
        elif info:
            kept[env] = snapshot(info, True)

    def _finish(self, progress: EnvProgress, row: int) -> None:
        """Keep the last frame and the record of an episode, before a reset can change them."""
        env, outcome = progress.env, None
        figures: dict[str, float] = {}
        self._buffers.keep_as_final(env, row)
        if not self._resets_at_once:
            self._buffers.clear_acting(row)
        returns = tuple([progress.returns[agent] for agent in range(self._buffers.num_agents)])
        if self._family is not None:
            info = self._games.info_of(progress)
            try:
                outcome, figures = judge(self._family, info, progress.sums, returns, self._agents)
            except ValueError as error:
                self.monitor.refuse(env, FailureCode.OTHER, str(error))
            except Exception as error:  # as in `_add_figures`
                self.monitor.raised(env, error)
        if not self._has_failed(progress):
            players = self._rules.players(progress)
            self._reply.episodes[env] = (env, progress.length, returns, outcome, figures, players)
        progress.episodes += 1
        self._retiring |= progress.episodes == self._episodes_per_game

    def _reset(self, asked: list[EnvProgress], given_seeds: list[int | None]) -> None:
        envs: list[EnvProgress] = []
        seeds, options = [], []
        for position in range(len(asked)):
            progress = asked[position]
            if self._retiring:
                self._failures.setdefault(progress.env, Failure(FailureKind.RECYCLED, Phase.RESET))
            if not self._has_failed(progress):
                envs.append(progress)
                progress.seed = given_seeds[position]
                seeds.append(progress.seed)
                options.append(None if progress.options is None else progress.options())
                if progress.seed is not None:
                    self._streams.by_env[progress.env].reseed(progress.seed)
        if envs:
            self._games.reset(envs, seeds, options)
        for progress in envs:
            if self._show(progress, _RESET):
                self._begin(progress)

    def _begin(self, progress: EnvProgress) -> None:
        row, spec = self._buffers.target_row(progress.env), self._games.spec_of(progress)
        if spec is not progress.spec:
            own = None if spec.truncates_itself else spec.max_episode_steps
            limit = min(own or NO_LIMIT, self._config.max_episode_steps or NO_LIMIT, NO_LIMIT)
            progress.spec, progress.limit = spec, int(limit)
        self._rules.begin(progress, row)
        self._hide(progress, row)
        if self._checks_finite:
            self._check_finite(progress, row)
        if self._keeps_every_info:
            self._keep_info(self._reply.reset_infos, progress)
