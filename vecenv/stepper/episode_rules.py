"""The rules of presence: who is in an episode, who is shown, who acts, and when it is over."""

from __future__ import annotations

import numpy as np

from vecenv.core.buffers import ACTING, ALIVE, IN_EPISODE, Layout, Results, Selection, View
from vecenv.core.speedups import native
from vecenv.stepper.packing import Draft

NO_LIMIT = np.iinfo(np.int64).max

_count = np.count_nonzero  # several times quicker than any() and all() on small arrays


class EpisodeRules:
    """Each env's agents as of its latest view. Arrays have a row per env.

    Attributes:
        length, limit: The steps of the episode so far, and the most that it may have.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        shape = (layout.num_envs, layout.num_agents)
        self.acting = np.zeros(shape, bool)
        self.length = np.zeros(layout.num_envs, np.int64)
        self.limit = np.full(layout.num_envs, NO_LIMIT)
        self._alive = np.zeros(shape, bool)
        self._playing = np.zeros(shape, bool)
        self._left = np.zeros(shape, bool)
        self._masks = [group.avail for group in layout.groups if group.avail is not None]

    def begin(self, envs: Selection, view: View) -> None:
        """Correct first views in place."""
        alive, acting = view[ALIVE], view[ACTING]
        acting &= alive
        view[IN_EPISODE][...] = alive
        self._hide(view, alive, acting)
        self.length[envs.at] = 0
        self._left[envs.at] = False
        self._remember(envs, view)

    def advance_quickly(
        self, envs: Selection, draft: Draft, results: Results, returns: np.ndarray
    ) -> bool:
        """In C, all that the stepper does for a step on which nothing happens. May decline."""
        view = draft.view
        return native is not None and native.settle_ordinary(
            envs.array,
            self.acting,
            self.length,
            self.limit,
            returns,
            draft.rewards,
            draft.done,
            view[ALIVE],
            view[ACTING],
            view[IN_EPISODE],
            tuple(map(view.__getitem__, self._masks)),
            *results,
        )

    def advance(self, envs: Selection, draft: Draft) -> np.ndarray | None:
        """Correct a step's draft in place. Gives `done` per row, or `None` if no episode ended."""
        view, terminated, truncated = draft.view, draft.terminated, draft.truncated
        alive, acting, at = view[ALIVE], view[ACTING], envs.at
        self.length[at] += 1
        timed_out = self.length[at] >= self.limit[at]
        everyone = alive.size
        if (
            not (_count(terminated) or _count(truncated) or _count(timed_out))
            and _count(alive) == _count(acting) == _count(self.acting[at]) == everyone
            and not _count(draft.done == 1)
        ):
            view[IN_EPISODE].fill(True)
            return None

        flagged = terminated | truncated
        listed = alive | flagged
        # Some games go on listing an agent that has left, flag and last reward included.
        member = self._playing[at] | (alive & ~(self._left[at] & flagged))
        visible = member & (alive | self._alive[at])
        terminated &= member
        truncated &= member
        flagged &= member
        draft.rewards[~member] = 0
        alive &= member
        remains = alive & ~flagged
        done = np.where(draft.done < 0, ~remains.any(axis=1), draft.done == 1)
        playing = member & ~flagged
        ended = bool(_count(done) or _count(timed_out))
        if ended:
            cut = (timed_out & ~done) | (done & truncated.any(axis=1))
            done |= timed_out
            truncated |= playing & cut[:, None]
            terminated |= playing & (done & ~cut)[:, None]
            playing &= ~done[:, None]
            # A last view keeps those whom a value function would still bootstrap from.
            last_alive = alive & (~terminated | draft.survivors[:, None])
            acting &= np.where(done[:, None], visible, remains)
            alive[...] = np.where(done[:, None], last_alive, remains)
            self._hide(view, visible, acting, done)
        else:
            acting &= remains
            alive[...] = remains
            self._hide(view, visible, acting)
        view[IN_EPISODE][...] = playing
        self._left[at] = (self._left[at] | flagged) & listed & ~playing
        self._remember(envs, view)
        return done if ended else None

    def _remember(self, envs: Selection, view: View) -> None:
        self._alive[envs.at] = view[ALIVE]
        self._playing[envs.at] = view[IN_EPISODE]
        self.acting[envs.at] = view[ACTING]

    def _hide(
        self, view: View, visible: np.ndarray, acting: np.ndarray, done: np.ndarray | None = None
    ) -> None:
        """Zero what the absent would see, and leave only column 0 to those with no choice."""
        for group in self._layout.groups:
            if _count(visible) != visible.size:
                hidden = ~visible[:, group.columns]
                for array in view[group.obs]:
                    array[hidden] = 0
            if group.avail is not None:
                masks, idle = view[group.avail], ~acting[:, group.columns]
                if done is not None:
                    idle |= done[:, None] & ~masks.any(axis=2)
                if _count(idle):
                    masks[idle] = False
                    masks[idle, 0] = True

    def empty_masks(self, view: View) -> dict[int, object]:
        """For each row where an agent has no action to choose from, that agent."""
        found = {}
        for group in self._layout.groups:
            if group.avail is not None:
                masks = view[group.avail]
                if _count(masks[:, :, 0]) * masks.shape[2] == masks.size:
                    continue  # any() over a short last axis is slow, and column 0 often suffices
                has_choice = masks.any(axis=2)
                if _count(has_choice) != has_choice.size:
                    for row, member in np.argwhere(~has_choice).tolist():
                        found[row] = group.spec.agents[member]
        return found
