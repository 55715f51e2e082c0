"""What the caller gets from a reset or a step. E is the number of envs in it, A of agents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from vecenv.core.buffers import ACTING, ALIVE, Layout, View
from vecenv.core.spaces import nester
from vecenv.core.spec import GroupSpec, only_group
from vecenv.core.stats import Episode
from vecenv.runner.padding import Padding

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """As in functools, but without the lock that costs a microsecond before Python 3.12."""

        def __init__(self, compute: Any) -> None:
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, batch: Any, owner: Any = None) -> Any:
            if batch is None:
                return self
            value = batch.__dict__[self._compute.__name__] = self._compute(batch)
            return value


class FieldReader:
    """Finds the caller's fields in a view."""

    def __init__(self, layout: Layout, pad: bool) -> None:
        self.layout = layout
        stored = [group.spec for group in layout.groups]
        self.padding = Padding(stored, layout.game.agents) if pad and len(stored) > 1 else None
        shown = stored if self.padding is None else [self.padding.group]
        self.groups = {group.name: group for group in shown}
        self._stored = {group.spec.name: group for group in layout.groups}
        self._nest_obs = {group.name: nester(group.observation_space) for group in shown}
        self._nest_state = nester(layout.game.state_space)
        # The one group's name, if its fields are in a view as they are.
        self.plain = stored[0].name if len(stored) == 1 else None

    def obs(self, view: View, name: str) -> Any:
        if self.padding is None:
            arrays = view[self._stored[name].obs]
        else:
            arrays = self.padding.merge_observations([view[g.obs] for g in self.layout.groups])
        return self._nest_obs[name](arrays)

    def avail(self, view: View, name: str) -> Any:
        if self.padding is None:
            index = self._stored[name].avail
            return None if index is None else view[index]
        masks = [view[group.avail] for group in self.layout.groups if group.avail is not None]
        return self.padding.merge_masks(masks) if masks else None

    def state(self, view: View) -> Any:
        return self._nest_state(view[self.layout.state])


class Batch:
    """Rows for some envs. Unless `copy=False`, every array is the caller's and never changes.

    Attributes:
        env_ids: (E,) Which env each row is.
        state: (E, ...), or `None` if the game has no global state.
        rewards: (E, A) float32.
        terminated, truncated: (E, A) bool. True on the step on which that agent's episode ends.
        alive, acting: (E, A) bool. Who is in the game, and whose action the next step uses.
        done, faulted: (E,) bool. The episode ended; it was cut by a crash or a hang.
        episodes: A record for each episode that finished on this step.

    Row i of a `final_*` field is the ended episode's last view where `done[i]`, and zero elsewhere.
    """

    def __init__(
        self,
        reader: FieldReader,
        env_ids: np.ndarray,
        view: View,
        results: Sequence[np.ndarray],
        faulted: np.ndarray,
        last_views: View | None,
        episodes: list[Episode],
        infos: Mapping[int, Any],
        reset_infos: Mapping[int, Any],
    ) -> None:
        self.env_ids = env_ids
        self.rewards, self.terminated, self.truncated, self.done = results
        self.faulted = faulted
        self.alive = view[ALIVE]
        self.acting = view[ACTING]
        self.episodes = episodes
        self._reader = reader
        self._view = view
        # Only the rows that ended were copied; the full-size fields are built if someone asks.
        self._last = None if last_views is None else (np.flatnonzero(self.done), last_views)
        self._infos = infos
        self._reset_infos = reset_infos
        self.state = reader.state(view)
        if (name := reader.plain) is not None:  # quicker now than on demand
            self.obs, self.avail_actions = reader.obs(view, name), reader.avail(view, name)

    def __len__(self) -> int:
        return len(self.env_ids)

    def __repr__(self) -> str:
        groups = list(self._reader.groups)
        return f"Batch(envs={len(self)}, groups={groups}, done={int(self.done.sum())})"

    @cached_property
    def groups(self) -> dict[str, GroupBatch]:
        """The same data by group of agents with equal spaces."""
        return {name: GroupBatch(self, group) for name, group in self._reader.groups.items()}

    @cached_property
    def obs(self) -> Any:
        """(E, A, ...). Dict and Tuple spaces give dicts and tuples of arrays."""
        return self._reader.obs(self._view, only_group(self._reader.groups, "obs"))

    @cached_property
    def avail_actions(self) -> Any:
        """(E, A, n) bool, where column i is action `start + i`; `None` unless `Discrete`."""
        return self._reader.avail(self._view, only_group(self._reader.groups, "avail_actions"))

    @cached_property
    def _final(self) -> View:
        final = self._reader.layout.new_view(len(self))
        if self._last is not None:
            rows, views = self._last
            for array, last in zip(final, views, strict=True):
                array[rows] = last
        return final

    @cached_property
    def final_obs(self) -> Any:
        return self._reader.obs(self._final, only_group(self._reader.groups, "final_obs"))

    @cached_property
    def final_avail_actions(self) -> Any:
        name = only_group(self._reader.groups, "final_avail_actions")
        return self._reader.avail(self._final, name)

    @cached_property
    def final_state(self) -> Any:
        return self._reader.state(self._final)

    @cached_property
    def final_alive(self) -> np.ndarray:
        return self._final[ALIVE]

    @cached_property
    def infos(self) -> list[dict[Any, Any]]:
        """A dict per env, empty where the info policy drops it. Where `done`, the last step's."""
        ended = set() if self._last is None else set(self.env_ids[self._last[0]].tolist())
        return [
            self._infos.get(env) or (env not in ended and self._reset_infos.get(env)) or {}
            for env in self.env_ids.tolist()
        ]

    @cached_property
    def reset_infos(self) -> list[dict[Any, Any]]:
        """With `infos="all"`, the info of the reset whose view a row shows; else empty dicts."""
        return [self._reset_infos.get(env, {}) for env in self.env_ids.tolist()]


class GroupBatch:
    """One group's part of a `Batch`: the same fields, with the group's agents on axis 1."""

    def __init__(self, batch: Batch, group: GroupSpec) -> None:
        self.agents = group.agents
        self.indices = group.indices
        columns = list(group.indices)
        self.rewards = batch.rewards[:, columns]
        self.terminated = batch.terminated[:, columns]
        self.truncated = batch.truncated[:, columns]
        self.alive = batch.alive[:, columns]
        self.acting = batch.acting[:, columns]
        self.obs = batch._reader.obs(batch._view, group.name)
        self.avail_actions = batch._reader.avail(batch._view, group.name)
        self.final_obs = batch._reader.obs(batch._final, group.name)
        self.final_avail_actions = batch._reader.avail(batch._final, group.name)
        self.final_alive = batch.final_alive[:, columns]
