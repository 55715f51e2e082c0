"""A Gymnasium `VectorEnv` as a batched game of one agent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import spaces

from vecenv.errors import ConfigError
from vecenv.games.batched.storing import misfit, store
from vecenv.games.common.foreign_game import declared_limit
from vecenv.games.common.seeding import first_seed
from vecenv.spec.conversion import SpaceMismatch
from vecenv.spec.game import BatchArrays, BatchedGame, GameSpec, Infos
from vecenv.spec.groups import MASK_KEY, OBSERVATION_KEY, carries_mask, group_agents, has_mask_entry
from vecenv.spec.gymnasium_versions import FINAL_OBS, FINAL_OBS_KEYS, UNDECLARED_MODE
from vecenv.spec.masks import MaskReader, has_masks
from vecenv.spec.nested import at, map_arrays, put
from vecenv.spec.spaces import leaves, pick
from vecenv.table.batch_arrays import info_at, infos_at

_AGENTS = ("agent_0",)
_RESETS_ITSELF = {"NextStep": "next_step", "SameStep": "same_step", "Disabled": None}
_ALL = slice(None)
_FINAL_KEYS = (*FINAL_OBS_KEYS, "final_info")


class VectorGame(BatchedGame):
    """Relies on no more than every `VectorEnv` promises; vector_kinds.py has those that do more.

    One that ignores `reset_mask` resets all of its envs without a word, and a wrapper may keep
    state that a partial reset spoils. So the mask is trusted only where nothing else could begin
    an episode, or in a bare env of a kind that `knows_reset_mask`.

    Attributes:
        undeclared_mode: The auto-reset mode of a vector env that names none.
        plumbing: The keys of infos that are the vector env's own, rather than the game's.
    """

    knows_reset_mask = False
    steps_subsets = False
    undeclared_mode = UNDECLARED_MODE
    plumbing: tuple[str, ...] = (*_FINAL_KEYS, *(f"_{key}" for key in _FINAL_KEYS))

    def __init__(self, env: Any) -> None:
        self.env = env
        bare, itself = env is env.unwrapped, _resets_itself(env, self.undeclared_mode)
        observation, action = self._spaces()
        self._mask_in_obs = carries_mask(observation, action)
        self._mask_in_info = isinstance(action, spaces.Discrete) and not self._mask_in_obs
        self._is_unpacked = self._mask_in_obs and set(observation) == {MASK_KEY, OBSERVATION_KEY}
        self._has_masked = False
        self._mask_reader = None
        if has_masks(action) and not isinstance(action, spaces.Discrete):
            self._mask_reader = MaskReader(action)
        (group,) = group_agents(GameSpec(_AGENTS, observation, action))
        self._registration = _declared(env, "spec")
        name = getattr(self._registration, "id", None)
        self.spec = GameSpec(
            _AGENTS,
            group.observation_space,
            action,
            max_episode_steps=self._time_limit(),
            name=f"gym:{name}" if name else None,
            truncates_itself=True,
            steps_subsets=self.steps_subsets and bare,
            resets_subsets=itself is None or (self.knows_reset_mask and bare),
            resets_itself=itself,
        )

    def _spaces(self) -> tuple[Any, Any]:
        """One env's observation and action spaces, as `_show` and `_play` have them."""
        return self.env.single_observation_space, self.env.single_action_space

    def _time_limit(self) -> int | None:
        key, registration = "max_episode_steps", self._registration
        chosen = getattr(registration, "kwargs", {}).get(key)
        own = declared_limit(self.env.unwrapped, key)
        return own or (chosen if chosen and chosen > 0 else declared_limit(registration, key))

    def attach(self, out: BatchArrays) -> None:
        self._out, self._count, self._has_begun = out, len(out.rewards), False

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> Infos:
        if any(options) and len(rows) > 1 and self.spec.resets_subsets and _differ(options):
            if not self._has_begun:  # a mask works only once all have been reset
                self.reset(rows, seeds, [None] * len(rows))
            return [
                info_at(self.reset(rows[i : i + 1], seeds[i : i + 1], options[i : i + 1]), 0)
                for i in range(len(rows))
            ]
        index: Any = _ALL
        chosen, self._has_begun = options[0], True
        if len(rows) < self._count:
            index, mask = rows, np.zeros(self._count, bool)
            mask[rows] = True
            chosen = {**(chosen or {}), "reset_mask": mask}
        seeded = any(seed is not None for seed in seeds)
        obs, infos = self.env.reset(
            seed=self._seed(rows, seeds) if seeded else None, options=chosen
        )
        if index is not _ALL:
            obs, infos = at(obs, rows), infos_at(infos, rows)
        self._show(self._out, index, obs, infos)
        return self._own_infos(infos)

    def _seed(self, rows: np.ndarray, seeds: Sequence[Any]) -> Any:
        """What `reset` takes as its seed. One of `seeds` at least is a number."""
        return first_seed(seeds)

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        out, index = self._out, _ALL if len(rows) == self._count else rows
        obs, rewards, terminated, truncated, infos = self._play(rows, at(actions, (_ALL, 0)))
        store(out.rewards, index, 0, rewards, "the reward")
        store(out.terminated, index, 0, terminated, "terminated")
        store(out.truncated, index, 0, truncated, "truncated")
        self._show(out, index, obs, infos)
        if out.final is not None and (ended := (out.terminated | out.truncated)[:, 0]).any():
            return self._show_final(out.final, ended, infos)
        return self._own_infos(infos)

    def _play(self, rows: np.ndarray, actions: Any) -> Any:
        return self.env.step(actions)

    def _show(self, out: BatchArrays, index: Any, obs: Any, infos: Infos) -> None:
        """`obs` and `infos` are those of the rows at `index`."""
        store(self._targets(out), index, 0, obs, "the observation")
        if self._mask_in_info:
            self._show_masks(out, index, self._masks(out, index, infos))
        elif self._mask_reader is not None:
            self._show_branch_masks(self._mask_reader, out, index, obs, infos)

    def _targets(self, out: BatchArrays) -> Any:
        """Where an observation goes, in the shape of the vector env's own space."""
        if not self._mask_in_obs:
            return out.obs
        rest = {OBSERVATION_KEY: out.obs} if self._is_unpacked else out.obs
        return {**rest, MASK_KEY: out.avail_actions}

    def _show_masks(self, out: BatchArrays, index: Any, found: Sequence[Any] | None) -> None:
        masks: Any = out.avail_actions
        if found is not None:
            self._has_masked, free = True, np.ones(masks.shape[2], bool)
            store(masks, index, 0, [free if m is None else m for m in found], "the action mask")
        elif self._has_masked:  # a mask holds for one step
            masks[index] = True

    def _masks(self, out: BatchArrays, index: Any, infos: Infos) -> Sequence[Any] | None:
        return _masks_in(infos)

    def _show_branch_masks(
        self, reader: MaskReader, out: BatchArrays, index: Any, obs: Any, infos: Infos
    ) -> None:
        rows, found = np.arange(self._count)[index], self._masks(out, index, infos)
        if found is None and has_mask_entry(self.spec.observation_spaces[0]):
            found = [at(obs[MASK_KEY], position) for position in range(len(rows))]
        if found is None:
            map_arrays(lambda masks: put(masks, index, True), out.action_masks)
            return
        parts = [pick(out.action_masks, leaf.path) for leaf in leaves(self.spec.action_spaces[0])]
        arrays = [part for part in parts if part is not None]
        for row, mask in zip(rows, found, strict=True):
            try:
                read = reader.read(mask)
            except SpaceMismatch as mismatch:
                raise misfit(mismatch) from None
            for array, flags in zip(arrays, read, strict=True):
                array[row, 0] = flags

    def _show_final(self, final: BatchArrays, ended: np.ndarray, infos: Any) -> Infos:
        """Gives the infos with each ended episode's last in place of the next one's first."""
        own = self._own_infos(infos)
        listed = [info_at(own, row) or {} for row in range(self._count)]
        for row in np.flatnonzero(ended).tolist():
            info = info_at(infos, row)
            given = [info[key] for key in FINAL_OBS_KEYS if info.get(key) is not None]
            if not given:
                raise ConfigError(
                    f"{self.env} resets in the same step, but gave no last observation; put it in "
                    f'info["{FINAL_OBS}"], or build it with another autoreset mode'
                )
            listed[row] = info.get("final_info", listed[row])
            last = _as_one_row(self._targets(final), given[0])
            self._show(final, [row], last, [listed[row]])
        return listed

    def _own_infos(self, infos: Any) -> Any:
        if not isinstance(infos, Mapping):
            return infos
        return {key: value for key, value in infos.items() if key not in self.plumbing} or None

    def render(self, row: int) -> Any:
        return self._picture(row) if _declared(self.env, "render_mode") == "rgb_array" else None

    def _picture(self, row: int) -> Any:
        return self.env.render()[row]

    def close(self) -> None:
        self.env.close()


def refuse_partial_batches(size: int, num_envs: int) -> None:
    if size not in (0, num_envs):
        raise ConfigError(
            f"with batch_size={size} the engine answers for only some of its {num_envs} envs; "
            "leave batch_size out, and use the runner's send() and recv()"
        )


def int32_seed(seed: int) -> int:
    return seed % 2**31


def _declared(env: Any, name: str) -> Any:
    """Before Gymnasium 1.0, not every vector env has each of the usual attributes."""
    return getattr(env, name, None)


def _resets_itself(env: Any, undeclared: str) -> str | None:
    # The attribute comes first, because some classes write the mode to metadata that they share.
    key, metadata = "autoreset_mode", _declared(env, "metadata") or {}
    mode = getattr(env.unwrapped, key, None) or metadata.get(key)
    name = getattr(mode, "value", mode) or undeclared
    if name not in _RESETS_ITSELF:
        raise ConfigError(f"the autoreset_mode of {env} must be an AutoresetMode, not {mode!r}")
    return _RESETS_ITSELF[name]


def _as_one_row(target: Any, seen: Any) -> Any:
    """One env's observation with an axis for envs. What does not match is left for `store`."""
    if isinstance(target, Mapping) and isinstance(seen, Mapping):
        return {key: _as_one_row(target.get(key), part) for key, part in seen.items()}
    if isinstance(target, tuple) and len(target) == len(seen):
        return tuple(map(_as_one_row, target, seen))
    return [seen]


def _differ(options: Sequence[Any]) -> bool:
    return len(set(map(cloudpickle.dumps, options))) > 1


def _masks_in(infos: Any) -> Sequence[Any] | None:
    """A mask or `None` for each row, if any has one."""
    if not isinstance(infos, Mapping):
        return [info.get(MASK_KEY) for info in infos]
    if MASK_KEY not in infos:
        return None
    marks = infos.get(f"_{MASK_KEY}")
    if isinstance(infos[MASK_KEY], Mapping) and marks is not None:  # for a Dict of actions
        return [info_at(infos, row).get(MASK_KEY) for row in range(len(marks))]
    return [m if marks is None or marks[row] else None for row, m in enumerate(infos[MASK_KEY])]
