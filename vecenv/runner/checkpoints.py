"""Gathers a checkpoint from an engine, and brings an engine's games and totals back to one."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecenv.errors import ConfigError, FailureCode, GameError
from vecenv.runner.batch import Batch
from vecenv.runner.engine import Engine
from vecenv.runner.envs import MODES, one
from vecenv.runner.states import NO_EPISODE, RUNNING
from vecenv.store import checkpoint
from vecenv.store.checkpoint import UNKNOWN, Checkpoint, SavedEnv
from vecenv.store.tape import Tape
from vecenv.table.blocks import NO_BLOCK
from vecenv.table.episodes import OUTCOMES, as_columns
from vecenv.table.totals import Totals
from vecenv.values.plain import Unsendable, to_stored
from vecenv.worker.commands import Request, Verb
from vecenv.worker.game_settings import describe, is_kept_call

logger = logging.getLogger("vecenv")

_SUMS = ("steps", "faults", "resumed", "length", "mean_returns")
_OUTCOMES: list[Any] = [outcome.value if outcome else UNKNOWN for outcome in OUTCOMES]


def save(engine: Engine, said: set[str]) -> dict[str, Any]:
    """Warns of each thing that it leaves out, unless that is in `said`, where it then goes."""
    envs, recorder = engine.envs, engine.recorder
    with engine.guard:
        engine.scheduler.check_idle(engine.everyone)
        engine.scheduler.finish_abandoned(engine.everyone)
        by_tag = {str(tag): _stored(recorder.by_tag, row) for tag, row in recorder.tag_rows.items()}
        for totals in by_tag.values():
            totals.steps = totals.length
        saved = Checkpoint(
            envs=[_saved_env(engine, env) for env in range(len(engine.everyone))],
            by_tag=by_tag,
            recent=recorder.recent().as_objects(),
            faults=list(recorder.faults),
            sampler=engine.rng,
            notes=engine.notes,
            rank=engine.settings.rank,
        )
        left_out: list[str] = []
        state = checkpoint.write(saved, engine.spec, engine.layout, envs.specs.own, left_out)
    for what in sorted(set(left_out) - said):
        logger.warning("the state leaves out %s, so give it again before loading", what)
    said.update(left_out)
    return state


def _saved_env(engine: Engine, env: int) -> SavedEnv:
    envs, tape = engine.envs, None
    # An outdated episode has not been shown, and would have been begun again.
    if envs.journal and envs.states.episode[env] != NO_EPISODE and env not in envs.outdated:
        tape = envs.journal.live_tape(env)
    attributes = dict(envs.attributes.get(env, ()))
    return SavedEnv(
        envs.seeds.given[env],
        envs.seeds.unused[env],
        envs.seeds.replacements[env],
        upcoming=envs.states.upcoming.item(env),
        built_with=envs.built_with[env],
        options=envs.options[env],
        lost_options=[],
        attributes=attributes,
        attribute_names=list(attributes),
        tape=tape,
        obstacle=None,
        tag=engine.recorder.tags[env],
        totals=_stored(engine.recorder.by_env, env),
    )


def _stored(totals: Totals, row: int) -> checkpoint.Totals:
    outcomes = dict(zip(_OUTCOMES, totals.outcomes[row].tolist(), strict=True))
    figures = dict(zip(totals.names, totals.figures[row].tolist(), strict=True))
    reported = dict(zip(totals.names, totals.reported[row].tolist(), strict=True))
    return checkpoint.Totals(
        **{name: getattr(totals, name).item(row) for name in _SUMS},
        episodes=sum(outcomes.values()),
        outcomes={name: count for name, count in outcomes.items() if count},
        figures={name: total for name, total in figures.items() if total},
        reported={name: count for name, count in reported.items() if count},
        group_sums=totals.group_sums[row].tolist(),
    )


def _restore(totals: Totals, row: int, stored: checkpoint.Totals) -> None:
    for name in _SUMS:
        getattr(totals, name)[row] = getattr(stored, name)
    totals.outcomes[row] = [stored.outcomes.get(name, 0) for name in _OUTCOMES]
    totals.figures[row] = [stored.figures.get(name, 0.0) for name in totals.names]
    totals.reported[row] = [stored.reported.get(name, 0) for name in totals.names]
    totals.group_sums[row] = stored.group_sums or 0


def load(engine: Engine, state: Mapping[str, Any]) -> Batch:
    """Raises `ConfigError` before anything has changed."""
    scheduler, everyone = engine.scheduler, engine.everyone
    with engine.guard:
        scheduler.check_idle(everyone)
        own_specs = engine.envs.specs.own
        saved = checkpoint.read(state, engine.spec, engine.layout, own_specs, len(everyone))
        if saved.rank not in (None, rank := engine.settings.rank):
            raise ConfigError(
                f"the state is rank {saved.rank}'s, and rank {rank} would repeat its episodes; "
                f"keep a state for each rank, or pass rank={saved.rank} to make()"
            )
        scheduler.finish_abandoned(everyone)  # or a late answer would undo what has been loaded
        loader = _Loader(engine, saved)
        for name, chosen in saved.partial_settings():
            engine.check_reach(np.array(chosen), name, "of the state would reach")
        engine.guard.unfinished = everyone
        try:
            batch = loader.load_games()
        except BaseException:
            scheduler.abandon(everyone)
            raise
        finally:  # faults in the replay must not count, even if it is cut short
            loader.load_statistics()
        engine.rng, engine.notes, engine.loaded_at = saved.sampler, saved.notes, engine.version
    engine.guard.unfinished = None
    return batch


class _Loader:
    """Loads one checkpoint. Making one raises `ConfigError` if the runner lacks a setting."""

    def __init__(self, engine: Engine, saved: Checkpoint) -> None:
        self._engine, self._envs, self._scheduler = engine, engine.envs, engine.scheduler
        self._checkpoint, self._saved = saved, saved.envs
        self._streams = [(each.seed, each.unused_seed, each.replacements) for each in saved.envs]
        # A state cannot hold every value. The user must have given those again.
        envs, pairs = engine.envs, list(enumerate(saved.envs))
        for env, each in pairs:
            holders: list[Any] = [each, each.tape]
            for held in filter(None, holders):
                held.options = held.options and _own_forms(held.options, envs.options[env])
                held.attributes = _own_forms(held.attributes, envs.attributes[env])
        self._options = [_options(env, envs.options[env], each) for env, each in pairs]
        self._kept = [_kept_attributes(env, envs.attributes[env], each) for env, each in pairs]

    def load_games(self) -> Batch:
        envs, states, everyone = self._envs, self._envs.states, self._engine.everyone
        self._scheduler.abandon(everyone)
        states.mode[:] = MODES[envs.settings.autoreset]
        for tape in filter(None, envs.journal.tapes if envs.journal else ()):
            tape.is_live = False  # a game that is found dead now need not be brought back to it
        envs.seeds.restore(everyone.tolist(), self._streams)
        replayed = self._replay() if envs.journal is not None else {}
        for env, saved in enumerate(self._saved):
            states.upcoming[env], envs.options[env] = saved.upcoming, self._options[env]
        self._prepare_anew([env for env in range(len(everyone)) if env not in replayed])
        # In same-step mode, no env waits at the end of its episode.
        resets_ended = envs.settings.autoreset == "same_step"
        staying = [env for env, tape in replayed.items() if not (tape.ended and resets_ended)]
        anew = np.setdiff1d(everyone, staying)
        self._scheduler.finish_reset(anew, self._scheduler.start_reset(anew, None, None))
        states.awaited[:], states.counted[:], states.block[:] = True, False, NO_BLOCK
        states.answered[:] = states.playing
        for env in staying:
            states.episode[env] = RUNNING
            if not replayed[env].ended:
                envs.table.clear_results(states.playing[env])
        envs.table.rewards.array[:] = 0
        for waiting in (envs.infos, envs.reset_infos):
            waiting.take(everyone)
        return self._engine.presenter.hand_over(everyone)

    def _replay(self) -> dict[int, Tape]:
        """Play the saved tapes, and return those whose envs are back in their episodes."""
        envs, everyone = self._envs, self._engine.everyone
        tapes = {env: each.tape for env, each in enumerate(self._saved) if each.tape is not None}
        self._rebuild({env: (self._saved[env].built_with, tapes[env].attributes) for env in tapes})
        failed: dict[int, str] = {}
        for env, tape in tapes.items():
            try:
                set_attributes(self._engine, env, tape.attributes)
            except GameError as error:
                failed[env] = str(error).partition("\n")[0]
        for env in sorted(tapes.keys() - failed.keys()):
            tapes[env].attributes = dict(envs.attributes[env])  # with those given again
            self._scheduler.recovery.load(env, tapes[env], self._options[env], failed)
        self._scheduler.wait(everyone, len(everyone))
        envs.seeds.restore(everyone.tolist(), self._streams)
        reasons = {env: each.obstacle for env, each in enumerate(self._saved) if each.obstacle}
        if reasons := reasons | failed:
            logger.warning(
                "%d of %d envs begin new episodes, since theirs cannot be replayed; env %d's: %s",
                len(reasons),
                len(self._saved),
                *min(reasons.items()),
            )
        return {env: tape for env, tape in tapes.items() if env not in failed}

    def _prepare_anew(self, chosen: list[int]) -> None:
        """For new episodes with seeds that the run has not had, as after a restart."""
        seeds = self._envs.seeds
        played = [env for env in chosen if self._saved[env].upcoming]
        seeds.branch(played, [self._streams[env] for env in played])
        self._rebuild(
            {env: (seeds.of_next_game(env), self._saved[env].attributes) for env in chosen}
        )
        for env in chosen:
            saved = self._saved[env]
            known = {**self._kept[env], **saved.attributes}
            set_attributes(self._engine, env, {name: known[name] for name in saved.attribute_names})

    def _rebuild(self, wanted: Mapping[int, tuple[int, Mapping[str, Any]]]) -> None:
        """Replace each game that has another seed, or an attribute that it should not have."""
        envs, replaced = self._envs, []
        for env, (seed, attributes) in wanted.items():
            is_altered = envs.attributes[env].keys() - attributes.keys() - self._kept[env].keys()
            if is_altered:
                envs.attributes[env] = dict(self._kept[env])
            if is_altered or envs.built_with[env] != seed:
                envs.seeds.unused[env] = envs.built_with[env] = seed
                envs.game_seeds[envs.states.playing[env]] = seed
                replaced += [env] * bool(is_altered or envs.specs.built[env].takes_seed)
        self._scheduler.rebuild(np.array(replaced, np.int64))

    def load_statistics(self) -> None:
        saved, recorder = self._checkpoint, self._engine.recorder
        recorder.clear()
        for tag, totals in saved.by_tag.items():
            recorder.tag_rows[tag] = len(recorder.tag_rows)
            _restore(recorder.by_tag, recorder.tag_rows[tag], totals)
        for env, each in enumerate(saved.envs):
            _restore(recorder.by_env, env, each.totals)
            if each.tag != recorder.tags[env]:
                self._engine.note_tag(one(env), each.tag)
        if saved.recent:
            recorder.keep_recent(as_columns(saved.recent, recorder.by_env.family))
        recorder.faults.extend(saved.faults)


def set_attributes(engine: Engine, env: int, attributes: Mapping[str, Any]) -> None:
    """Raises the `GameError` of the first that is refused, or that kills its game twice."""
    for name, value in attributes.items():
        for is_last_try in (False, True):
            try:
                engine.ask(one(env), Request(Verb.SET, name, (value,)))
            except GameError as error:
                if error.failure is not None and error.failure.struck_a_call and not is_last_try:
                    continue
                # A file of version 1 may hold an attribute that its engine took, but never read.
                if error.failure is None or error.failure.code is not FailureCode.FIXED_SETTING:
                    raise
            break


def _own_forms(saved: Mapping[str, Any], own: Mapping[str, Any] | None) -> dict[str, Any]:
    """A config is saved as lists and dicts, so one that the runner has again takes their place."""
    found = dict(saved)
    for name, value in (own or {}).items():
        with contextlib.suppress(Unsendable):
            if name in saved and repr(to_stored(value)) == repr(to_stored(saved[name])):
                found[name] = value
    return found


def _options(env: int, own: Mapping[str, Any] | None, saved: SavedEnv) -> Mapping[str, Any] | None:
    given: dict[str, Any] = {}
    for what in saved.lost_options:
        entries = (own or {}).items()
        found = {
            name: value for name, value in entries if what.startswith(f"the option {name!r} (")
        }
        if not found:
            raise _not_given(env, what, "set_options()")
        given |= found
    return {**(saved.options or {}), **given} if given else saved.options


def _kept_attributes(env: int, own: Mapping[str, Any], saved: SavedEnv) -> dict[str, Any]:
    left_out = [name for name in saved.attribute_names if name not in saved.attributes]
    for name in left_out:
        if name not in own:
            raise _not_given(env, describe(name), "call()" if is_kept_call(name) else "set_attr()")
    return {name: value for name, value in own.items() if name in left_out}


def _not_given(env: int, what: str, method: str) -> ConfigError:
    return ConfigError(
        f"env {env}: the state could not hold {what:.300}, since it holds only plain data; give it "
        f"again with {method} before loading"
    )
