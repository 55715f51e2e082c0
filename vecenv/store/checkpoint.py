"""What `state_dict` gives and `load_state_dict` takes. docs/guide/replay.md has the format."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np

from vecenv.arguments import is_tag
from vecenv.errors import ConfigError
from vecenv.spec.family import Outcome
from vecenv.spec.game import GameSpec
from vecenv.spec.groups import Spec
from vecenv.store import stored
from vecenv.store.checks import Count, Seed, at, check_format, reading, untagged
from vecenv.store.tape import Tape
from vecenv.table.episodes import Episode, absent_from, likely_absent
from vecenv.table.layout import Layout
from vecenv.table.stats import Fault
from vecenv.values.plain import to_stored
from vecenv.worker.game_settings import method_of

_FORMAT, _VERSION = "vecenv-state", 2
UNKNOWN = "unknown"  # stands for the outcome `None`
# Stored `attribute_names` may have names with this prefix, which were never a game's.
_NOT_A_GAMES = "_vecenv."

_Outcome = Literal["win", "loss", "draw", "unknown"]


class Totals(msgspec.Struct):
    """The sums of one env or one tag, as Python's own numbers."""

    steps: Count
    faults: Count
    resumed: Count
    episodes: Count
    length: Count
    mean_returns: float
    outcomes: dict[_Outcome, Count]
    figures: dict[Any, float]
    reported: dict[Any, Count] = {}
    group_sums: list[tuple[float, float, float]] = []


class SavedEnv(msgspec.Struct):
    """One env's part of a checkpoint.

    Attributes:
        seed: The seed that the caller last chose.
        unused_seed: The seed for its next reset, or `None` if its game has been seeded.
        replacements: How many seeds have been derived from `seed` for new games.
        upcoming: The index of its next episode.
        lost_options: A description of each option that could not be saved. `write` adds to these.
        attribute_names: The names of all that were set. Only plain data is saved in `attributes`.
        tape: The episode that it shows, or `None`.
        obstacle: Why that episode could not be saved. `write` finds this out if there is a tape.
    """

    seed: Seed
    unused_seed: Seed | None
    replacements: Count
    upcoming: Count
    built_with: Seed
    options: Mapping[Any, Any] | None
    lost_options: list[str]
    attributes: dict[str, Any]
    attribute_names: list[str]
    tape: Tape | None = msgspec.field(name="episode")
    obstacle: str | None
    tag: str | None
    totals: Totals


class Checkpoint(msgspec.Struct, frozen=True):
    """All that a runner needs to go on. `notes` are what others keep with the runner."""

    envs: list[SavedEnv]
    by_tag: dict[str, Totals]
    recent: list[Episode]
    faults: list[Fault]
    sampler: np.random.Generator
    notes: dict[str, Any]
    rank: int | None
    version: int = _VERSION

    def partial_settings(self) -> list[tuple[str, tuple[int, ...]]]:
        """The name of each setting whose value only some envs have, and those envs.

        In version 1 such a setting had reached all the envs of a batched game, so none is listed.
        """
        found = collections.defaultdict(list)
        for env, saved in enumerate(self.envs if self.version > 1 else ()):
            for name, value in saved.attributes.items():
                found[method_of(name), name, repr(to_stored(value))].append(env)
        return [(key[0], tuple(ids)) for key, ids in found.items() if len(ids) < len(self.envs)]


class _Recent(msgspec.Struct):
    env: Count
    index: Count
    seed: int | None
    length: Count
    players: Count
    returns: tuple[float, ...]
    outcome: _Outcome
    figures: dict[Any, float]
    tag: str | None
    absent: tuple[Count, ...] | None = None


class _State(msgspec.Struct):
    """Its parts are checked once their tagged values have been read.

    The whole cannot be read at once, since `by_tag` may have "$" as an ordinary key.
    """

    version: int
    game: str | None
    family: str | None
    shapes: stored.Shapes
    own_shapes: list[stored.Shapes]
    envs: list[dict[str, Any]]
    by_tag: dict[str, Any]
    recent: list[Any]
    faults: list[Fault]
    sampler: dict[str, Any]
    notes: Any
    rank: Count | None = None


def write(
    checkpoint: Checkpoint,
    spec: Spec,
    layout: Layout,
    own_specs: Sequence[GameSpec],
    left_out: list[str],
) -> dict[str, Any]:
    """Return the state, and add to `left_out` a description of each thing that it cannot hold.

    `own_specs` has each env's spec before padding, or is empty if the envs are alike.
    """
    bits = checkpoint.sampler.bit_generator.state
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "game": spec.name,
        "rank": checkpoint.rank,
        "family": _family_name(spec),
        "shapes": stored.shapes(layout),
        "own_shapes": _own_shapes(own_specs),
        "envs": [_write_env(saved, left_out) for saved in checkpoint.envs],
        "by_tag": {tag: _write_totals(totals) for tag, totals in checkpoint.by_tag.items()},
        "recent": list(map(_write_recent, checkpoint.recent)),
        "faults": list(map(dataclasses.asdict, checkpoint.faults)),
        # As text, since few readers of JSON keep 128 bits.
        "sampler": {**bits, "state": {key: str(n) for key, n in bits["state"].items()}},
        "notes": to_stored(checkpoint.notes),
    }


def _family_name(spec: Spec) -> str | None:
    return None if spec.family is None else spec.family.name


def _own_shapes(own_specs: Sequence[GameSpec]) -> list[stored.Shapes]:
    return [stored.shapes(Layout(spec, 1)) for spec in own_specs]


def _write_env(saved: SavedEnv, left_out: list[str]) -> dict[str, Any]:
    episode, obstacle = None, saved.obstacle
    if saved.tape is not None:
        episode, obstacle = _write_episode(saved.tape, left_out)
    lost_options = list(saved.lost_options)
    options = stored.write_entries(saved.options, "option", lost_options)
    left_out += lost_options
    return {
        "seed": saved.seed,
        "unused_seed": saved.unused_seed,
        "replacements": saved.replacements,
        "upcoming": saved.upcoming,
        "built_with": saved.built_with,
        "options": options,
        "lost_options": lost_options,
        "attributes": stored.write_entries(saved.attributes, "attribute", left_out),
        "attribute_names": list(saved.attribute_names),
        "episode": episode,
        "obstacle": obstacle,
        "tag": saved.tag,
        "totals": _write_totals(saved.totals),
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


def _write_totals(totals: Totals) -> dict[str, Any]:
    names = "mean_returns", "figures", "reported", "group_sums"
    floats = to_stored({name: getattr(totals, name) for name in names})
    return {**msgspec.structs.asdict(totals), "outcomes": dict(totals.outcomes), **floats}


def _write_recent(episode: Episode) -> dict[str, Any]:
    returns, figures = to_stored([list(episode.returns), dict(episode.figures)])
    return {
        "env": episode.env,
        "index": episode.index,
        "seed": episode.seed,
        "length": episode.length,
        "players": len(returns) - len(absent := absent_from(episode)),
        "absent": list(absent),
        "returns": returns,
        "outcome": UNKNOWN if episode.outcome is None else episode.outcome.value,
        "figures": figures,
        "tag": episode.tag,
    }


def read(
    state: Any, spec: Spec, layout: Layout, own_specs: Sequence[GameSpec], num_envs: int
) -> Checkpoint:
    """Read a state. Raise `ConfigError` if it is damaged, or is from a runner unlike this one."""
    check_format(state, _FORMAT, _VERSION, "the state")
    with reading("the state"):
        saved = msgspec.convert(state, _State)
    objection = _objection(saved, spec, layout, own_specs)
    if len(saved.envs) != num_envs:
        objection = f"a runner with {len(saved.envs)} envs, but this one has {num_envs}"
    if objection is not None:
        raise ConfigError(f"the state is from {objection}; make() the runner as it was then")
    with reading("the state"):
        return _read_parts(saved, layout)


def _objection(
    saved: _State, spec: Spec, layout: Layout, own_specs: Sequence[GameSpec]
) -> str | None:
    if None not in (saved.game, spec.name) and saved.game != spec.name:
        return f"the game {saved.game}, but this is {spec.name}"
    if saved.family != (family := _family_name(spec)):
        return f"a game of the family {saved.family}, but this one's is {family}"
    if (objection := stored.shapes_objection(saved.shapes, layout)) is not None:
        return objection
    if saved.own_shapes != _own_shapes(own_specs):
        return "a runner whose envs have other rosters or sizes, or another order"
    return None


def _read_parts(saved: _State, layout: Layout) -> Checkpoint:
    by_tag, envs = {}, []
    for tag, totals in saved.by_tag.items():
        with at(f".by_tag[{tag!r:.80}]"):
            if not is_tag(tag):
                raise ValueError("its keys must be tags")
            by_tag[tag] = _fitting(untagged(totals, Totals), layout)
    for env, entry in enumerate(saved.envs):
        with at(f".envs[{env}]"):
            envs.append(_read_env(entry, env, layout, by_tag))
    with at(".recent"):
        recent = [
            _read_recent(each, len(envs), layout) for each in untagged(saved.recent, list[_Recent])
        ]
    with at(".faults"):
        for fault in saved.faults:
            if fault.env not in range(len(envs)):
                raise ValueError(f"there is no env {fault.env}")
    with at(".sampler"):
        sampler = _read_sampler(saved.sampler)
    with at(".notes"):
        notes = untagged(saved.notes, dict)
    return Checkpoint(envs, by_tag, recent, saved.faults, sampler, notes, saved.rank, saved.version)


def _fitting(totals: Totals, layout: Layout) -> Totals:
    if len(totals.group_sums) not in (0, len(layout.groups)):
        raise ValueError("its totals are of other groups")
    return totals


def _read_env(
    entry: dict[str, Any], env: int, layout: Layout, by_tag: Mapping[str, Totals]
) -> SavedEnv:
    saved = untagged({**entry, "episode": None}, SavedEnv)
    _fitting(saved.totals, layout)
    if (episode := entry["episode"]) is not None:
        with at(".episode"):
            saved.tape = stored.read_tape(episode, env)
            stored.check_actions_fit(saved.tape, layout)
    if saved.tag is not None and saved.tag not in by_tag:
        raise ValueError(f"its tag {saved.tag!r:.100} is not in by_tag")
    stored.check_kept_calls(saved.attributes)
    saved.attribute_names = [n for n in saved.attribute_names if not n.startswith(_NOT_A_GAMES)]
    if unlisted := saved.attributes.keys() - {*saved.attribute_names}:
        raise ValueError(f"attribute_names lacks {min(unlisted)!r:.80}")
    return saved


def _read_recent(saved: _Recent, num_envs: int, layout: Layout) -> Episode:
    agents, absent = layout.num_agents, saved.absent
    if saved.env >= num_envs or len(saved.returns) != agents or max(absent or [0]) >= agents:
        raise ValueError("a recent episode is of another game")
    return Episode(
        env=saved.env,
        length=saved.length,
        returns=saved.returns,
        outcome=None if saved.outcome == UNKNOWN else Outcome(saved.outcome),
        figures=saved.figures,
        index=saved.index,
        seed=saved.seed,
        tag=saved.tag,
        _absent=likely_absent(saved.returns, saved.players) if absent is None else absent,
    )


def _read_sampler(saved: Mapping[str, Any]) -> np.random.Generator:
    sampler = np.random.default_rng(0)
    words = {key: int(text) for key, text in saved["state"].items()}
    sampler.bit_generator.state = {**saved, "state": words}
    return sampler
