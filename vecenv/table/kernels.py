# cython: boundscheck=False, wraparound=False
"""The loops over whole columns that numpy cannot make in one pass. Their callers check shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.table.field import Field, Flat, find_runs, new_longs
from vecenv.table.table import GroupFields, Table


def fill_idle(
    actions: Field, idle: Any, table: Table, group: GroupFields, frames: np.ndarray
) -> None:
    """Give the action `idle` to each agent who does not act. Row i answers frame `frames[i]`."""
    acting, shown = Flat.u8(table.acting.array), Flat.i64(frames)
    agents, size, indices = table.num_agents, group.size, group.indices
    items, count = new_longs(len(frames) * size), 0
    found = Flat.i64(items)
    for place in range(len(frames)):
        for member in range(size):
            found[count] = place * size + member
            count += acting[shown[place] * agents + indices[member]] == 0
    actions.fill_items(items, count, idle)


def store_choices(
    column: Any, actions: np.ndarray, table: Table, frames: np.ndarray, rows: np.ndarray
) -> int:
    """Check an `_ActionColumn`'s int64 actions, and write them or the idle one to `rows` of it.

    Row i answers frame `frames[i]`. Gives the place, `i * size + member`, of the first action that
    is outside its range or mask, or -1.
    """
    group, is_masked, width = column.group, column.masks is not None, len(column.ranges[0])
    given, stored, bounds = Flat.i64(actions), Flat.i64(column.checked), Flat.i64(column.ranges)
    acting, shown, chosen = Flat.u8(table.acting.array), Flat.i64(frames), Flat.i64(rows)
    allowed = Flat.u8(column.masks.array if is_masked else column.ranges)
    agents, size, indices = table.num_agents, group.size, group.indices
    first = end = len(frames) * size
    # In a group that has every agent, a run of frames can be taken as one long row, unless it
    # goes on into another slot.
    runs = find_runs(frames) if size == agents else np.arange(len(frames) + 1)
    starts = Flat.i64(runs)
    for part in range(width):
        start, count, idle = bounds[part], bounds[width + part], Flat.i64(column.idle)[part]
        place, run = 0, 1
        while place * size < end:
            run += starts[run] == place
            length = starts[run] - place
            if chosen[place + length - 1] - chosen[place] != length - 1:
                length = 1
            source, target = place * size * width + part, chosen[place] * size * width + part
            actors, mask = shown[place] * agents, shown[place] * size * count - start
            for member in range(length * size):
                acts = acting[actors + (member if size == agents else indices[member])]
                action = given[source]
                stored[target] = action = action if acts else idle
                if not start <= action < start + count or (
                    is_masked and not allowed[mask + action]
                ):
                    first = min(first, place * size + member)
                source, target, mask = source + width, target + width, mask + count
            place += length
    return first if first < end else -1


def choose_masked(masks: np.ndarray, start: int, rng: np.random.Generator) -> np.ndarray:
    """From (E, A, n) masks, random (E, A) int64 actions. Column i is action `start + i`."""
    masks, draws = np.ascontiguousarray(masks), rng.random(masks.shape, np.float32)
    chosen, width = np.empty(masks.shape[:2], np.int64), masks.shape[2]
    allowed, scores, actions = Flat.u8(masks), Flat.f32(draws), Flat.i64(chosen)
    for agent in range(chosen.size):
        best, top = 0, -1.0
        for column in range(width):
            place = agent * width + column
            if allowed[place] or top < 1:  # a masked action scores below any allowed one
                scores[place] = scores[place] * 0.5 + (allowed[place] != 0)
                if scores[place] > top:
                    best, top = column, scores[place]
        actions[agent] = start + best
    return chosen


def is_all_true(flags: np.ndarray) -> bool:
    values, count, place = Flat.u8(flags), flags.size, 0
    while place < count and values[place]:
        place += 1
    return place == count


def is_ascending(numbers: np.ndarray) -> bool:
    values, descents = Flat.i64(numbers), 0
    for place in range(1, len(numbers)):
        descents += values[place] <= values[place - 1]
    return not descents


def runs_of(column: np.ndarray, rows: np.ndarray) -> list[tuple[int, int, int]]:
    """The value, start and stop of each run of equal values in `column[rows]`."""
    values, chosen, start, count = Flat.i64(column), Flat.i64(rows), 0, len(rows)
    runs = []
    for stop in range(1, count + 1):
        if stop == count or values[chosen[stop]] != values[chosen[start]]:
            runs.append((values[chosen[start]], start, stop))
            start = stop
    return runs


def unmark_seen(unseen: np.ndarray, obs: Field, agents: np.ndarray) -> None:
    """In an (N, A) mask, clear those of a group's `agents` whose observation is not all zeros."""
    marks, indices, size, width = Flat.u8(unseen), Flat.i64(agents), len(agents), unseen.shape[1]
    items, count = new_longs(len(unseen) * size + 1), 0
    found = Flat.i64(items)
    for row in range(len(unseen)):  # first without a branch, which would be hard to predict
        for member in range(size):
            found[count] = row * size + member
            count += marks[row * width + indices[member]]
    for place in range(count):
        if not obs.is_blank(found[place]):
            row, member = divmod(found[place], size)
            marks[row * width + indices[member]] = False


def add_episodes(totals: Any, rows: np.ndarray, episodes: Any) -> None:
    """Add episode i of an `Episodes` to row `rows[i]` of a `Totals`, unless that is negative."""
    lengths, absent, outcomes, returns, figures, reported = episodes.record
    agents, width, kinds = returns.shape[1], figures.shape[1], totals.outcomes.shape[1]
    chosen, steps, missing = Flat.i64(rows), Flat.i64(lengths), Flat.u8(absent)
    earned, values, known = Flat.f64(returns), Flat.f64(figures), Flat.u8(reported)
    counts, judged = Flat.i64(totals.outcomes), Flat.i64(outcomes)
    length_sums, return_sums = Flat.i64(totals.length), Flat.f64(totals.mean_returns)
    figure_sums, figure_counts = Flat.f64(totals.figures), Flat.i64(totals.reported)
    group_sums, groups = Flat.f64(totals.group_sums), len(totals.group_ends)
    members, ends = Flat.i64(totals.members), Flat.i64(totals.group_ends)
    for place in range(len(rows)):
        row, total, players, first = chosen[place], 0.0, 0, place * agents
        if row < 0:
            continue
        counts[row * kinds + judged[place]] += 1
        length_sums[row] += steps[place]
        for agent in range(agents):
            total += earned[first + agent]
            players += missing[first + agent] == 0
        return_sums[row] += total / max(players, 1)
        for figure in range(width):
            if known[place * width + figure]:
                figure_sums[row * width + figure] += values[place * width + figure]
                figure_counts[row * width + figure] += 1
        for group in range(groups):
            total, players, at = 0.0, 0, (row * groups + group) * 3
            for member in range(ends[group - 1] if group else 0, ends[group]):
                total += earned[first + members[member]]
                players += missing[first + members[member]] == 0
            if players:
                group_sums[at] += 1
                group_sums[at + 1] += total / players
                group_sums[at + 2] += total
