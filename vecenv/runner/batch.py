"""What the caller gets from a reset or a step. E is the number of envs in it, A of agents."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from vecenv.runner.link import Link, originals
from vecenv.runner.parts import Parts
from vecenv.spec.arrays import blank_like, spread, uncompiled
from vecenv.spec.groups import GroupSpec, only_group
from vecenv.spec.nested import arrays_in, map_arrays
from vecenv.table.episodes import Episode
from vecenv.table.layout import ACTING, ALIVE, Frame
from vecenv.worker.commands import infos_by_row

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """As in functools, but without the lock that costs a microsecond before Python 3.12."""

        def __init__(self, compute: Any) -> None:
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __set_name__(self, owner: type, name: str) -> None:
            self._name = name

        def __get__(self, batch: Any, owner: Any = None) -> Any:
            if batch is None:
                return self
            value = batch.__dict__[self._name] = self._compute(batch)
            return value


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

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._reader, self._frame = reader, frame = parts.reader, parts.frame
        self.rewards, self.terminated, self.truncated, self.done, self.faulted = parts.results
        self.alive, self.acting = frame[ALIVE], frame[ACTING]
        self.state = reader.state(frame)
        if (name := reader.plain) is not None:  # quicker now than on demand
            self.obs, self.avail_actions = reader.obs(frame, name), reader.avail(frame, name)

    def __len__(self) -> int:
        return len(self._parts.envs)

    def __repr__(self) -> str:
        groups = list(self._reader.groups)
        return f"Batch(envs={len(self)}, groups={groups}, done={int(self.done.sum())})"

    def to(self, device: Any) -> Batch:
        """A copy whose arrays of numbers are torch tensors on `device`, such as "cuda" or "cpu".

        That includes those of `groups` and the `final_*` fields. They are yours to keep, even with
        `copy=False`. `env_ids` stays a numpy array.

        Raises:
            ConfigError: torch cannot use the device.
            MissingPackageError: torch is not installed.
        """
        link = Link(device)
        try:
            batch = sent(self, link)
        finally:
            link.wait()
        columns = vars(type(self)(self._parts))
        for name in _ARRAY_FIELDS.intersection(vars(self)):  # padded, say, or the caller's own
            value = getattr(self, name)
            if name not in columns or _ids(value) != _ids(columns[name]):
                setattr(batch, name, map_arrays(link.keep, value))
        return batch

    @cached_property
    def env_ids(self) -> np.ndarray:
        """Which env each row is, (E,) int64."""
        return self._parts.envs.copy()

    @cached_property
    def groups(self) -> dict[str, GroupBatch]:
        """A `GroupBatch` for each group of agents, by the group's name."""
        twin = object.__new__(type(self))  # a cycle would keep its block until a collection
        twin.__dict__.update(self.__dict__)
        return {name: GroupBatch(twin, group) for name, group in self._reader.groups.items()}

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
        finished = self._parts.episodes
        return [] if finished is None else sorted(finished.as_objects(), key=lambda each: each.env)

    @cached_property
    @uncompiled  # or it would be compiled again for each number of ended envs
    def _final(self) -> Frame:
        parts = self._parts
        if parts.last_frames is not None and len(parts.ended) == len(self):
            return parts.last_frames
        if parts.last_frames is None:
            return [blank_like(array, array.shape) for array in originals(self._frame)]
        return [spread(rows, parts.ended, (len(self),)) for rows in parts.ended_frames()]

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
        parts = self._parts
        ended = dict.fromkeys(parts.envs[parts.ended].tolist())
        return self._by_row(infos_by_row(parts.reset_infos) | ended | infos_by_row(parts.infos))

    @cached_property
    def reset_infos(self) -> list[dict[Any, Any]]:
        """For each row that shows an episode's first frame, the info of that reset.

        The other rows have empty dicts, and so do all rows unless `infos="all"`.
        """
        return self._by_row(infos_by_row(self._parts.reset_infos))

    def _by_row(self, by_env: dict[int, Any]) -> list[dict[Any, Any]]:
        return [info or {} for info in map(by_env.get, self._parts.envs.tolist())]


_FRAME_FIELDS = ("obs", "state", "avail_actions", "action_masks", "alive")
_RESULTS = ("rewards", "terminated", "truncated", "done", "faulted")
_ARRAY_FIELDS = frozenset(
    [*_FRAME_FIELDS, *[f"final_{name}" for name in _FRAME_FIELDS], *_RESULTS, "acting"]
)


def _ids(value: Any) -> list[int]:
    return list(map(id, arrays_in(value)))


class _SentBatch(Batch):
    """One whose columns are `Packed`. Each costs a call into torch, so most wait to be read."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._reader, self._frame = reader, frame = parts.reader, parts.frame
        if (name := reader.plain) is not None:
            self.obs, self.avail_actions = reader.obs(frame, name), reader.avail(frame, name)

    state = cached_property(lambda self: self._reader.state(self._frame))
    alive = cached_property(lambda self: self._frame[ALIVE])
    acting = cached_property(lambda self: self._frame[ACTING])
    rewards = cached_property(lambda self: self._parts.results[0])
    terminated = cached_property(lambda self: self._parts.results[1])
    truncated = cached_property(lambda self: self._parts.results[2])
    done = cached_property(lambda self: self._parts.results[3])
    faulted = cached_property(lambda self: self._parts.results[4])


def sent(batch: Batch, link: Link) -> Batch:
    """The batch on the link's device. Nothing may write to its arrays until `link.wait`."""
    parts = parts_of(batch)
    last_frames = parts.last_frames
    if last_frames is not None and len(parts.ended) < len(parts.envs):
        last_frames = parts.ended_frames()
    columns: Any = link.send(parts.reader.layout, parts.frame, parts.results, last_frames)
    return _SentBatch(parts._replace(frame=columns[0], results=columns[1], last_frames=columns[2]))


def _read(kind: str, frame: str) -> Any:
    return cached_property(
        lambda own: getattr(own._batch._reader, kind)(getattr(own._batch, frame), own._name)
    )


def _own_agents(name: str) -> Any:
    return cached_property(lambda own: getattr(own._batch, name)[:, own._columns])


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
        self._batch, self._name, self._columns = batch, group.name, list(group.indices)

    obs = _read("obs", "_frame")
    avail_actions = _read("avail", "_frame")
    action_masks = _read("masks", "_frame")
    final_obs = _read("obs", "_final")
    final_avail_actions = _read("avail", "_final")
    final_action_masks = _read("masks", "_final")
    rewards = _own_agents("rewards")
    terminated = _own_agents("terminated")
    truncated = _own_agents("truncated")
    alive = _own_agents("alive")
    acting = _own_agents("acting")
    final_alive = _own_agents("final_alive")


def parts_of(batch: Batch) -> Parts:
    return batch._parts
