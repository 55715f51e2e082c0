# cython: auto_pickle=True
"""What the caller gets from a reset or a step. E is the number of envs in it, A of agents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from vecenv.runner.delivery import Delivery
from vecenv.runner.padding import Padding
from vecenv.spec.groups import GroupSpec, only_group
from vecenv.spec.spaces import nest, nester
from vecenv.table.layout import ACTING, ALIVE, Frame, Layout
from vecenv.table.stats import Episode, as_episode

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
    """Finds the caller's fields in a frame."""

    def __init__(self, layout: Layout, pad: bool) -> None:
        self.layout = layout
        stored = [group.spec for group in layout.groups]
        self.padding = Padding(stored, layout.game) if pad and len(stored) > 1 else None
        shown = stored if self.padding is None else [self.padding.group]
        self.groups = {group.name: group for group in shown}
        self._places = {g.spec.name: (g.obs, g.avail, g.masks) for g in layout.groups}
        self._state_places = layout.state
        self._nest_obs = {group.name: nester(group.observation_space) for group in shown}
        state = layout.game.state_space
        self._nest_state = None if state is None else nester(state)
        # The one group's name, if its fields are in a frame as they are.
        self.plain = stored[0].name if len(stored) == 1 else None

    def obs(self, frame: Frame, name: str) -> Any:
        if self.padding is None:
            arrays = frame[self._places[name][0]]
        else:
            arrays = self.padding.merge_observations([frame[g.obs] for g in self.layout.groups])
        return self._nest_obs[name](arrays)

    def avail(self, frame: Frame, name: str) -> Any:
        index = self._places[name][1] if self.padding is None else self.layout.groups[0].avail
        if index is None:
            return None
        return frame[index] if self.padding is None else self.masks(frame, name)

    def masks(self, frame: Frame, name: str) -> Any:
        if self.padding is None:
            arrays = _found(frame, self._places[name][2])
        else:
            arrays = self.padding.merge_masks([_found(frame, g.masks) for g in self.layout.groups])
        return nest(self.groups[name].action_space, arrays)

    def state(self, frame: Frame) -> Any:
        return None if self._nest_state is None else self._nest_state(frame[self._state_places])


def _found(frame: Frame, places: Sequence[int | None]) -> list[Any]:
    return [None if place is None else frame[place] for place in places]


class Batch:
    """What `reset`, `step` and `recv` return: arrays with one row for each env.

    E is the number of rows, which is `len(batch)`, and A is the number of agents in the roster.

    Every array is yours: the runner neither changes nor reads it. With `copy=False` the arrays are
    views instead, which you must not edit, and which hold only until that env's next step or reset.

    Where `done` is set, the `final_*` fields hold the ended episode's last frame; their other rows
    are zeros. In same-step mode, `obs`, `state`, the masks, `alive` and `acting` then show the next
    episode's first frame, while the rewards and the other flags belong to the episode that ended.

    If the agents form several groups, reading observations or masks here raises `GroupError`. Read
    them from `groups`, or pass `pad=True` to `make`.

    Attributes:
        env_ids: (E,) int64. Which env each row is.
        state: (E, ...). The global state, or `None` if the game has none or `state=False`.
        rewards: (E, A) float32. What each agent got on this step.
        terminated: (E, A) bool. True on the step on which the game's rules end that agent's
            episode.
        truncated: (E, A) bool. True on the step on which that agent's episode is cut short, as by a
            time limit or a fault.
        alive: (E, A) bool. Who is in the game, in the frame that `obs` shows.
        acting: (E, A) bool. Whose action the next step uses.
        done: (E,) bool. The env's episode ended on this step.
        faulted: (E,) bool. A fault cut the episode. The row is `done`, its rewards are zero, and
            its `final_*` fields hold the last good frame.
    """

    def __init__(
        self,
        reader: FieldReader,
        envs: tuple[int, ...],
        frame: Frame,
        results: Sequence[np.ndarray],
        last_frames: Frame | None,
        delivery: Delivery,
    ) -> None:
        """`last_frames` has a row for each of `delivery.ended`."""
        self.rewards, self.terminated, self.truncated, self.done, self.faulted, self.env_ids = (
            results
        )
        self.alive = frame[ALIVE]
        self.acting = frame[ACTING]
        self._reader = reader
        self._envs = envs
        self._frame = frame
        self._last_frames = last_frames
        self._delivery = delivery
        self.state = reader.state(frame)
        if (name := reader.plain) is not None:  # quicker now than on demand
            self.obs, self.avail_actions = reader.obs(frame, name), reader.avail(frame, name)

    def __len__(self) -> int:
        return len(self.env_ids)

    def _results(self) -> list[np.ndarray]:
        return [
            self.rewards,
            self.terminated,
            self.truncated,
            self.done,
            self.faulted,
            self.env_ids,
        ]

    def __repr__(self) -> str:
        groups = list(self._reader.groups)
        return f"Batch(envs={len(self)}, groups={groups}, done={int(self.done.sum())})"

    @cached_property
    def groups(self) -> dict[str, GroupBatch]:
        """A `GroupBatch` for each group of agents, by the group's name."""
        return {name: GroupBatch(self, group) for name, group in self._reader.groups.items()}

    @cached_property
    def obs(self) -> Any:
        """The observations, (E, A, ...). Dict and Tuple spaces give dicts and tuples of arrays.

        An agent that has left shows its last observation once, and zeros after that.
        """
        return self._reader.obs(self._frame, only_group(self._reader.groups, "obs"))

    @cached_property
    def avail_actions(self) -> Any:
        """The masks of `Discrete` actions, (E, A, n) bool, or `None` for any other action space.

        Column i says whether the action `start + i` is allowed.
        """
        return self._reader.avail(self._frame, only_group(self._reader.groups, "avail_actions"))

    @cached_property
    def action_masks(self) -> Any:
        """The masks for any action space, nested like that space.

        Each `Discrete`, `MultiDiscrete` or `MultiBinary` part has an (E, A, n) bool array, with the
        flags of its branches end to end. A part without a mask, such as a `Box`, has `None`.
        """
        return self._reader.masks(self._frame, only_group(self._reader.groups, "action_masks"))

    @cached_property
    def episodes(self) -> list[Episode]:
        """An `Episode` for each that finished on this step, in order of env. A fault gives none."""
        return list(map(as_episode, self._delivery.records))

    @cached_property
    def _final(self) -> Frame:
        final = self._reader.layout.blank_frame(len(self._envs))
        if self._last_frames is not None:
            rows = list(map(self._row_of.__getitem__, self._delivery.ended))
            for array, last in zip(final, self._last_frames, strict=True):
                array[rows] = last
        return final

    @cached_property
    def _row_of(self) -> dict[int, int]:
        return dict(zip(self._envs, range(len(self._envs)), strict=True))

    @cached_property
    def final_obs(self) -> Any:
        """The last `obs` of each episode that has ended, and zeros in the other rows."""
        return self._reader.obs(self._final, only_group(self._reader.groups, "final_obs"))

    @cached_property
    def final_avail_actions(self) -> Any:
        """The last `avail_actions` of each episode that has ended, and false in the other rows."""
        name = only_group(self._reader.groups, "final_avail_actions")
        return self._reader.avail(self._final, name)

    @cached_property
    def final_action_masks(self) -> Any:
        """The last `action_masks` of each episode that has ended, and false in the other rows."""
        name = only_group(self._reader.groups, "final_action_masks")
        return self._reader.masks(self._final, name)

    @cached_property
    def final_state(self) -> Any:
        """The last `state` of each episode that has ended, and zeros in the other rows."""
        return self._reader.state(self._final)

    @cached_property
    def final_alive(self) -> np.ndarray:
        """Who was alive when the episode ended, (E, A) bool, and false in the other rows.

        Truncated agents and a battle's survivors count as alive. Other terminated agents do not.
        """
        return self._final[ALIVE]

    @cached_property
    def infos(self) -> list[dict[Any, Any]]:
        """The game's info for each row, or an empty dict where `make` was told not to keep it.

        Where `done` is set, it is the info of the ended episode's last step. After a fault it has
        the cause under "fault".
        """
        delivery = self._delivery
        by_env = delivery.reset_infos | dict.fromkeys(delivery.ended) | delivery.infos
        return [info or {} for info in map(by_env.get, self._envs)]

    @cached_property
    def reset_infos(self) -> list[dict[Any, Any]]:
        """For each row that shows an episode's first frame, the info of that reset.

        The other rows have empty dicts, and so do all rows unless `infos="all"`.
        """
        return [self._delivery.reset_infos.get(env, {}) for env in self._envs]


class GroupBatch:
    """One group's part of a `Batch`, from `batch.groups`.

    Each array means what it does in the batch, and holds for as long. Axis 1 has only the G agents
    of the group.

    Attributes:
        agents: The group's agents, in the order of axis 1.
        indices: Their places in the roster.
        obs: (E, G, ...). The observations.
        avail_actions: (E, G, n) bool. The masks, or `None` unless actions are `Discrete`.
        action_masks: The masks for any action space, nested like that space.
        rewards: (E, G) float32.
        terminated: (E, G) bool.
        truncated: (E, G) bool.
        alive: (E, G) bool.
        acting: (E, G) bool.
        final_obs: The last `obs` of each episode that has ended.
        final_avail_actions: The last `avail_actions` of each.
        final_action_masks: The last `action_masks` of each.
        final_alive: (E, G) bool. Who was alive when the episode ended.
    """

    def __init__(self, batch: Batch, group: GroupSpec) -> None:
        self.agents = group.agents
        self.indices = group.indices
        columns = list(group.indices)
        self.rewards = batch.rewards[:, columns]
        self.terminated = batch.terminated[:, columns]
        self.truncated = batch.truncated[:, columns]
        self.alive = batch.alive[:, columns]
        self.acting = batch.acting[:, columns]
        self.obs = batch._reader.obs(batch._frame, group.name)
        self.avail_actions = batch._reader.avail(batch._frame, group.name)
        self.action_masks = batch._reader.masks(batch._frame, group.name)
        self.final_obs = batch._reader.obs(batch._final, group.name)
        self.final_avail_actions = batch._reader.avail(batch._final, group.name)
        self.final_action_masks = batch._reader.masks(batch._final, group.name)
        self.final_alive = batch.final_alive[:, columns]
