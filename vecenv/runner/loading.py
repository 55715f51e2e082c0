"""Brings a runner's games and statistics to where a checkpoint has them."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from vecenv.core.messages import Request, Verb
from vecenv.core.own_requests import OPTIONS, is_own
from vecenv.core.tally import Recorder
from vecenv.runner.checkpoint import Checkpoint, SavedEnv
from vecenv.runner.delivery import Delivery
from vecenv.runner.env_state import ENDED
from vecenv.runner.journal.playback import Playback, set_attributes
from vecenv.runner.recovery import Recovery
from vecenv.runner.scheduler import Scheduler

logger = logging.getLogger("vecenv")


class Loader:
    """Loads one checkpoint."""

    def __init__(self, scheduler: Scheduler, recovery: Recovery, checkpoint: Checkpoint) -> None:
        self._scheduler, self._recovery, self._checkpoint = scheduler, recovery, checkpoint
        self._saved = checkpoint.envs
        self._everyone = tuple(range(len(self._saved)))
        self._streams = [saved.stream for saved in self._saved]
        # A state cannot hold every attribute. Keep those that the user has set again already.
        self._kept = [
            {name: value for name, value in state.attributes.items() if _is_left_out(name, saved)}
            for state, saved in zip(scheduler.states, self._saved, strict=True)
        ]

    def load_games(self) -> Delivery:
        """Bring every env to its saved place, and return the delivery for the rows they show."""
        scheduler = self._scheduler
        self._mention_losses()
        scheduler.abandon(self._everyone)
        self._recovery.restore(self._everyone, self._streams)
        replayed = self._replay() if scheduler.journal is not None else set()
        self._begin_anew(tuple([env for env in self._everyone if env not in replayed]))
        delivery = Delivery()
        delivery.ended.extend(scheduler.having(ENDED, self._everyone))
        for env in set(self._everyone) - set(delivery.ended):
            scheduler.buffers.clear_results(env)
        scheduler.buffers.rewards.array[:] = 0
        return delivery

    def _mention_losses(self) -> None:
        options = {what for saved in self._saved for what in saved.lost_options}
        for what in sorted(options):
            logger.warning("the state leaves out %s; give it to set_options() now", what)
        attributes = {
            name
            for saved, kept in zip(self._saved, self._kept, strict=True)
            for name in {*saved.attribute_names} - {*saved.attributes, *kept}
            if not is_own(name)
        }
        for name in sorted(attributes):
            logger.warning("the state leaves out the attribute %r; set it before loading", name)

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
        requests = [Request(Verb.CALL, OPTIONS, (self._saved[env].options,)) for env in envs]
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
            for error in set_attributes(scheduler, env, saved.attributes).values():
                raise error
            state.upcoming, state.options = saved.upcoming, saved.options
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
        recorder.tallies[:] = [saved.tally for saved in self._saved]
        recorder.tags[:] = [saved.tag for saved in self._saved]
        recorder.by_tag = self._checkpoint.by_tag
        recorder.recent.clear()
        recorder.recent.extend(self._checkpoint.recent)
        recorder.faults.clear()
        recorder.faults.extend(self._checkpoint.faults)


def _is_left_out(name: str, saved: SavedEnv) -> bool:
    return is_own(name) or (name in saved.attribute_names and name not in saved.attributes)
