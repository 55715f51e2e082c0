"""What `state_dict` gives and `load_state_dict` takes. docs/guide/replay.md has the format."""

from __future__ import annotations

import collections
import itertools
import logging
import operator
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from vecenv.arguments import is_tag
from vecenv.errors import ConfigError
from vecenv.runner.env_state import NO_EPISODE
from vecenv.runner.recovery import Recovery, Stream
from vecenv.runner.scheduler import Scheduler
from vecenv.spec.family import Outcome
from vecenv.spec.groups import Spec
from vecenv.store import stored
from vecenv.store.stored import count, each, part, typed
from vecenv.store.tape import Tape
from vecenv.table.layout import Layout
from vecenv.table.stats import Fault
from vecenv.table.tally import EpisodeRecord, Recorder, Tally
from vecenv.values.plain import from_stored, to_stored
from vecenv.worker.game_settings import method_of

logger = logging.getLogger("vecenv")

_FORMAT, _VERSION = "vecenv-state", 2
_COUNTS = ("steps", "faults", "resumed", "episodes", "length")
_UNKNOWN = "unknown"  # the key of the outcome `None`


@dataclass(frozen=True)
class SavedEnv:
    """One env's part of a checkpoint.

    Attributes:
        upcoming: The index of its next episode.
        attribute_names: The names of all that were set. `attributes` has only the plain data.
        tape: The episode that it shows, or `None`.
        obstacle: Why that episode could not be saved, if the runner had a journal.
        lost_options: A description of each option that could not be saved.
    """

    stream: Stream
    upcoming: int
    built_with: int
    options: Mapping[str, Any] | None
    attributes: dict[str, Any]
    attribute_names: list[str]
    tape: Tape | None
    obstacle: str | None
    tally: Tally
    tag: str | None
    lost_options: list[str]


@dataclass(frozen=True)
class Checkpoint:
    """A state that has been read and checked. `notes` are what others keep with the runner."""

    envs: list[SavedEnv]
    by_tag: dict[str, Tally]
    recent: list[EpisodeRecord]
    faults: list[Fault]
    sampler: np.random.Generator
    notes: dict[str, Any]
    version: int

    def partial_settings(self) -> list[tuple[str, tuple[int, ...]]]:
        """The name of each setting whose value only some envs have, and those envs.

        In version 1 such a setting had reached all the envs of a batched game, so none is listed.
        """
        found = collections.defaultdict(list)
        for env, saved in enumerate(self.envs if self.version > 1 else ()):
            for name, value in saved.attributes.items():
                found[method_of(name), name, repr(to_stored(value))].append(env)
        return [(key[0], tuple(ids)) for key, ids in found.items() if len(ids) < len(self.envs)]


class CheckpointWriter:
    """Writes one runner's checkpoints, and warns once of each thing that they leave out."""

    def __init__(self, scheduler: Scheduler, recovery: Recovery, recorder: Recorder) -> None:
        self._scheduler, self._recovery, self._recorder = scheduler, recovery, recorder
        self._said: set[str] = set()

    def write(
        self, spec: Spec, sampler: np.random.Generator, notes: dict[str, Any]
    ) -> dict[str, Any]:
        left_out: list[str] = []
        recorder, streams = self._recorder, enumerate(self._recovery.streams())
        bits = sampler.bit_generator.state
        state = {
            "format": _FORMAT,
            "version": _VERSION,
            **_identity(spec),
            "shapes": stored.shapes(self._scheduler.buffers.layout),
            "own_shapes": _own_shapes(self._scheduler),
            "envs": [self._env(env, stream, left_out) for env, stream in streams],
            "by_tag": {tag: _write_tally(tally) for tag, tally in recorder.by_tag.items()},
            "recent": list(map(_write_record, recorder.recent)),
            "faults": list(map(asdict, recorder.faults)),
            # As text, since few readers of JSON keep 128 bits.
            "sampler": {**bits, "state": {key: str(n) for key, n in bits["state"].items()}},
            "notes": to_stored(notes),
        }
        for what in sorted(set(left_out) - self._said):
            logger.warning("the state leaves out %s, so give it again before loading", what)
        self._said.update(left_out)
        return state

    def _env(self, env: int, stream: Stream, left_out: list[str]) -> dict[str, Any]:
        state, journal = self._scheduler.states[env], self._scheduler.journal
        tape = None if journal is None or state.episode is NO_EPISODE else journal.tapes[env]
        # An outdated episode has not been shown, and would have been begun again.
        if tape is not None and (not tape.is_live or state.is_outdated):
            tape = None
        episode, obstacle = (None, None) if tape is None else _write_episode(tape, left_out)
        lost_options: list[str] = []
        options = stored.write_entries(state.options, "option", lost_options)
        left_out += lost_options
        return {
            **dict(zip(("seed", "unused_seed", "replacements"), stream, strict=True)),
            "upcoming": state.upcoming,
            "built_with": state.built_with,
            "options": options,
            "lost_options": lost_options,
            "attributes": stored.write_entries(state.attributes, "attribute", left_out),
            "attribute_names": list(state.attributes),
            "episode": episode,
            "obstacle": obstacle,
            "tag": self._recorder.tags[env],
            "totals": _write_tally(self._recorder.tallies[env]),
        }


def _write_episode(tape: Tape, left_out: list[str]) -> tuple[dict[str, Any] | None, str | None]:
    """Return the stored tape and `None`, or `None` and why the episode cannot be replayed.

    A missing attribute is no obstacle, since the user can set it again before loading.
    """
    if tape.obstacle is not None:
        return None, tape.obstacle
    lacks: list[str] = []
    episode = stored.write_tape(tape, lacks)
    left_out += lacks
    for what in lacks:
        if not what.startswith(("the attribute", "the call of")):
            return None, f"the state leaves out {what}"
    return episode, None


def _own_shapes(scheduler: Scheduler) -> list[dict[str, list[str]]]:
    """Return each env's shapes before padding, or an empty list if the envs are alike."""
    return [stored.shapes(Layout(spec, 1)) for spec in scheduler.own_specs]


def _identity(spec: Spec) -> dict[str, str | None]:
    return {"game": spec.name, "family": None if spec.family is None else spec.family.name}


def read(state: Any, spec: Spec, scheduler: Scheduler) -> Checkpoint:
    """Read a state. Raise `ConfigError` if it is damaged, or is from a runner unlike this one."""
    stored.check_format(state, _FORMAT, _VERSION, "the state")
    with stored.reading("the state"):
        objection = _objection(state, spec, layout := scheduler.buffers.layout)
        if objection is None and part(state, "own_shapes", operator.ne, _own_shapes(scheduler)):
            objection = "a runner whose envs have other rosters or sizes, or another order"
    if objection is not None:
        raise ConfigError(f"the state is from {objection}; make() the runner as it was then")
    with stored.reading("the state"):
        by_tag = part(state, "by_tag", _read_by_tag)
        envs = part(state, "envs", each, _read_env, itertools.count(), layout, by_tag)
        return Checkpoint(
            envs,
            by_tag,
            part(state, "recent", each, _read_record, layout),
            part(state, "faults", each, _read_fault, layout),
            part(state, "sampler", _read_sampler),
            part(state, "notes", _read_notes),
            state["version"],
        )


def _read_sampler(saved: Mapping[str, Any]) -> np.random.Generator:
    sampler = np.random.default_rng(0)
    words = {key: int(text) for key, text in saved["state"].items()}
    sampler.bit_generator.state = {**saved, "state": words}
    return sampler


def _read_notes(saved: Any) -> dict[str, Any]:
    if type(notes := from_stored(saved)) is not dict:
        raise ValueError(f"it must be a dict, not a {type(notes).__name__}")
    return notes


def _read_by_tag(saved: Mapping[str, Any]) -> dict[str, Tally]:
    if not all(map(is_tag, saved.keys())):
        raise ValueError("its keys must be tags")
    return {tag: part(saved, tag, _read_tally) for tag in saved}


def _read_fault(saved: Mapping[str, Any], layout: Layout) -> Fault:
    if (env := count(saved, "env")) >= layout.num_envs:
        raise ValueError(f"there is no env {env}")
    texts = typed(saved, "cause", str), typed(saved, "detail", str)
    trace = typed(saved, "trace", str, type(None))
    return Fault(env, typed(saved, "time", float, int), *texts, trace)


def _objection(state: Mapping[str, Any], spec: Spec, layout: Layout) -> str | None:
    if (num_envs := len(typed(state, "envs", list))) != layout.num_envs:
        return f"a runner with {num_envs} envs, but this one has {layout.num_envs}"
    game, family = _identity(spec).values()
    if None not in (typed(state, "game", str, type(None)), game) and state["game"] != game:
        return f"the game {state['game']}, but this is {game}"
    if typed(state, "family", str, type(None)) != family:
        return f"a game of the family {state['family']}, but this one's is {family}"
    objection: str | None = part(state, "shapes", stored.shapes_objection, layout)
    return objection


def _read_episode(saved: Mapping[str, Any], env: int, layout: Layout) -> Tape:
    tape = stored.read_tape(saved, env)
    stored.check_actions_fit(tape, layout)
    return tape


def _read_env(
    saved: Mapping[str, Any], ids: Iterator[int], layout: Layout, by_tag: Mapping[str, Tally]
) -> SavedEnv:
    env = next(ids)
    tape = None if saved["episode"] is None else part(saved, "episode", _read_episode, env, layout)
    if (tag := typed(saved, "tag", str, type(None))) is not None and tag not in by_tag:
        raise ValueError(f"its tag {tag!r:.100} is not in by_tag")
    attributes = part(saved, "attributes", stored.read_attributes)
    names = part(saved, "attribute_names", each, stored.text)
    if unlisted := attributes.keys() - {*names}:
        raise ValueError(f"attribute_names lacks {min(unlisted)!r:.80}")
    unused_seed = None if saved["unused_seed"] is None else stored.seed(saved, "unused_seed")
    return SavedEnv(
        (stored.seed(saved, "seed"), unused_seed, count(saved, "replacements")),
        count(saved, "upcoming"),
        stored.seed(saved, "built_with"),
        part(saved, "options", stored.read_entries),
        attributes,
        names,
        tape,
        typed(saved, "obstacle", str, type(None)),
        part(saved, "totals", _read_tally),
        tag,
        part(saved, "lost_options", each, stored.text),
    )


def _write_tally(tally: Tally) -> dict[str, Any]:
    return {
        **{name: getattr(tally, name) for name in _COUNTS},
        "mean_returns": to_stored(tally.mean_returns),
        "outcomes": {outcome or _UNKNOWN: times for outcome, times in tally.outcomes.items()},
        "figures": to_stored(tally.figures),
    }


def _read_tally(saved: Mapping[str, Any]) -> Tally:
    tally, outcomes = Tally(), typed(saved, "outcomes", dict)
    for name in _COUNTS:
        setattr(tally, name, count(saved, name))
    tally.mean_returns = part(saved, "mean_returns", _read_number)
    tally.outcomes = {_read_outcome(key): count(outcomes, key) for key in outcomes}
    tally.figures = part(saved, "figures", _read_figures)
    return tally


def _read_outcome(saved: str) -> str | None:
    return None if saved == _UNKNOWN else Outcome(saved).value


def _read_figures(saved: Any) -> dict[str, float]:
    return {name: float(value) for name, value in from_stored(saved).items()}


def _read_number(saved: Any) -> float:
    if type(value := from_stored(saved)) not in (float, int):
        raise ValueError(f"it must be a number, not a {type(value).__name__}")
    return float(value)


def _write_record(record: EpisodeRecord) -> dict[str, Any]:
    env, length, returns, outcome, figures, players, index, seed, tag = record
    return {
        "env": env,
        "index": index,
        "seed": seed,
        "length": length,
        "players": players,
        "returns": to_stored(list(returns)),
        "outcome": outcome or _UNKNOWN,
        "figures": to_stored(figures),
        "tag": tag,
    }


def _read_record(saved: Mapping[str, Any], layout: Layout) -> EpisodeRecord:
    env, length, players, index = (count(saved, k) for k in ("env", "length", "players", "index"))
    returns = tuple(part(saved, "returns", each, _read_number))
    if env >= layout.num_envs or len(returns) != layout.num_agents:
        raise ValueError("a recent episode is of another game")
    outcome, figures = part(saved, "outcome", _read_outcome), part(saved, "figures", _read_figures)
    seed, tag = typed(saved, "seed", int, type(None)), typed(saved, "tag", str, type(None))
    return env, length, returns, outcome, figures, players, index, seed, tag
