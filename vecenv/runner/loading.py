"""Brings a runner's games and statistics to where a checkpoint has them."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from vecenv.errors import ConfigError
from vecenv.runner.delivery import Delivery
from vecenv.runner.env_state import ENDED, EnvState
from vecenv.runner.journal.playback import Playback, set_attributes
from vecenv.runner.recovery import Recovery
from vecenv.runner.scheduler import Scheduler
from vecenv.store.checkpoint import UNKNOWN, Checkpoint, SavedEnv, Totals
from vecenv.table.stats import as_record
from vecenv.table.tally import Recorder, Tally
from vecenv.worker.game_settings import describe, is_kept_call
from vecenv.worker.messages import Request, Verb
from vecenv.worker.own_requests import OPTIONS, is_own

logger = logging.getLogger("vecenv")


class Loader:
    """Loads one checkpoint. Making one raises `ConfigError` if the runner lacks a setting."""

    def __init__(self, scheduler: Scheduler, recovery: Recovery, checkpoint: Checkpoint) -> None:
        self._scheduler, self._recovery, self._checkpoint = scheduler, recovery, checkpoint
        self._saved = checkpoint.envs
        self._everyone = tuple(range(len(self._saved)))
        self._streams = [(each.seed, each.unused_seed, each.replacements) for each in self._saved]
        # A state cannot hold every value. The user must have given those again.
        pairs = list(zip(scheduler.states, self._saved, strict=True))
        self._options = [_options(state, saved) for state, saved in pairs]
        self._kept = [_kept_attributes(state, saved) for state, saved in pairs]

    def load_games(self) -> Delivery:
        """Bring every env to its saved place, and return the delivery for the rows they show."""
        scheduler = self._scheduler
        scheduler.abandon(self._everyone)
        for tape in filter(None, () if scheduler.journal is None else scheduler.journal.tapes):
            tape.is_live = False  # a game that is found dead now need not be brought back to it
        self._recovery.restore(self._everyone, self._streams)
        replayed = self._replay() if scheduler.journal is not None else set()
        self._begin_anew(tuple([env for env in self._everyone if env not in replayed]))
        delivery = Delivery()
        delivery.ended.extend(scheduler.having(ENDED, self._everyone))
        for env in set(self._everyone) - set(delivery.ended):
            scheduler.buffers.clear_results(env)
        scheduler.buffers.rewards.array[:] = 0
        return delivery

    def _replay(self) -> set[int]:
        """Play the saved tapes, and return the envs that are back in their episodes."""
        scheduler = self._scheduler
        tapes = {env: each.tape for env, each in enumerate(self._saved) if each.tape is not None}
        seeds = {env: self._saved[env].built_with for env in tapes}
        self._rebuild(seeds, [tapes[env].attributes for env in tapes])
        playback = Playback(scheduler, tapes)
        for _ in playback.play():
            pass
        self._recovery.restore(self._everyone, self._streams)
        reasons = {env: each.obstacle for env, each in enumerate(self._saved) if each.obstacle}
        reasons |= {env: str(error).partition("\n")[0] for env, error in playback.failed.items()}
        if reasons:
            logger.warning(
                "%d of %d envs begin new episodes, since theirs cannot be replayed; env %d's: %s",
                len(reasons),
                len(self._saved),
                *min(reasons.items()),
            )
        replayed = tapes.keys() - playback.failed.keys()
        for env in replayed:
            scheduler.states[env].upcoming = self._saved[env].upcoming
        envs = tuple(sorted(replayed))
        requests = [Request(Verb.CALL, OPTIONS, (self._options[env],)) for env in envs]
        scheduler.start_call(envs, requests)
        scheduler.finish_call(envs, requests)
        return replayed

    def _begin_anew(self, envs: tuple[int, ...]) -> None:
        """Begin new episodes with seeds that the run has not had, as after a restart."""
        scheduler, recovery = self._scheduler, self._recovery
        scheduler.abandon(envs)
        played = [env for env in envs if self._saved[env].upcoming]
        recovery.branch(played, [self._streams[env] for env in played])
        seeds = {env: recovery.next_games_seed(env) for env in envs}
        self._rebuild(seeds, [self._saved[env].attributes for env in envs])
        for env in envs:
            saved, state = self._saved[env], scheduler.states[env]
            known = {**self._kept[env], **saved.attributes}
            in_order = {name: known[name] for name in saved.attribute_names}
            for error in set_attributes(scheduler, env, in_order).values():
                raise error
            state.upcoming, state.options = saved.upcoming, self._options[env]
        scheduler.finish_reset(envs, scheduler.start_reset(envs, None, None))

    def _rebuild(self, seeds: dict[int, int], attributes: Sequence[dict[str, object]]) -> None:
        """Replace each game that has another seed, or an attribute that it should not have."""
        reseeded, altered = {}, {}
        for (env, seed), wanted in zip(seeds.items(), attributes, strict=True):
            state = self._scheduler.states[env]
            if state.attributes.keys() - wanted.keys() - self._kept[env].keys():
                state.attributes, altered[env] = dict(self._kept[env]), seed
            elif state.built_with != seed:
                reseeded[env] = seed
        self._scheduler.rebuild(altered, only_if_seeded=False)
        self._scheduler.rebuild(reseeded, only_if_seeded=True)

    def load_statistics(self, recorder: Recorder) -> None:
        recorder.tallies[:] = [_tally(saved.totals) for saved in self._saved]
        recorder.tags[:] = [saved.tag for saved in self._saved]
        recorder.by_tag = {tag: _tally(each) for tag, each in self._checkpoint.by_tag.items()}
        recorder.recent.clear()
        recorder.recent.extend(map(as_record, self._checkpoint.recent))
        recorder.faults.clear()
        recorder.faults.extend(self._checkpoint.faults)


def _tally(totals: Totals) -> Tally:
    tally = Tally()
    for name in Totals.__struct_fields__:
        setattr(tally, name, getattr(totals, name))
    tally.outcomes = {None if key == UNKNOWN else key: n for key, n in totals.outcomes.items()}
    return tally


def _options(state: EnvState, saved: SavedEnv) -> Mapping[str, Any] | None:
    given: dict[str, Any] = {}
    for what in saved.lost_options:
        entries = (state.options or {}).items()
        found = {
            name: value for name, value in entries if what.startswith(f"the option {name!r} (")
        }
        if not found:
            raise _not_given(state.env, what, "set_options()")
        given |= found
    return {**(saved.options or {}), **given} if given else saved.options


def _kept_attributes(state: EnvState, saved: SavedEnv) -> dict[str, Any]:
    left_out = [name for name in saved.attribute_names if name not in saved.attributes]
    for name in left_out:
        if name not in state.attributes:
            method = "call()" if is_kept_call(name) else "set_attr()"
            raise _not_given(state.env, describe(name), method)
    return {name: x for name, x in state.attributes.items() if is_own(name) or name in left_out}


def _not_given(env: int, what: str, method: str) -> ConfigError:
    return ConfigError(
        f"env {env}: the state could not hold {what:.300}, since it holds only plain data; give it "
        f"again with {method} before loading"
    )
