# cython: boundscheck=False, wraparound=False
"""The loops over whole columns that numpy cannot make in one pass. Their callers check shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.table.field import Field, Flat
from vecenv.table.table import GroupFields, Table


def fill_idle(
    actions: Field, idle: Any, table: Table, group: GroupFields, frames: np.ndarray
) -> None:
    """Give the action `idle` to each agent who does not act. Row i answers frame `frames[i]`."""
    acting, shown = Flat.u8(table.acting.array), Flat.i64(frames)
    agents, size, indices = table.num_agents, group.size, group.indices
    for place in range(len(frames)):
        for member in range(size):
            if acting[shown[place] * agents + indices[member]]:
                continue
            if not actions.put_item(place, member, idle):
                actions.array[place, member] = idle


def first_illegal(
    actions: np.ndarray, ranges: np.ndarray, masks: Field | None, size: int, frames: np.ndarray
) -> int:
    """The place, `row * size + member`, of the first action outside its range or mask, or -1.

    `ranges` has the first value of each number in an action, and then the count of its values.
    """
    given, bounds, shown = Flat.i64(actions), Flat.i64(ranges), Flat.i64(frames)
    width, is_masked = len(ranges[0]), masks is not None
    allowed = Flat.u8(ranges if masks is None else masks.array)
    for place in range(len(frames)):
        for member in range(size):
            at = place * size + member
            for part in range(width):
                action, start, count = given[at * width + part], bounds[part], bounds[width + part]
                if action < start or action >= start + count:
                    return at
                if (
                    is_masked
                    and not allowed[(shown[place] * size + member) * count + action - start]
                ):
                    return at
    return -1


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


def is_ascending(numbers: np.ndarray) -> bool:
    values, place = Flat.i64(numbers), 1
    while place < len(numbers) and values[place] > values[place - 1]:
        place += 1
    return place >= len(numbers)


def runs_of(column: np.ndarray, rows: np.ndarray) -> list[tuple[int, int, int]]:
    """The value, start and stop of each run of equal values in `column[rows]`."""
    values, chosen, start = Flat.i64(column), Flat.i64(rows), 0
    runs = []
    for stop in range(1, len(rows) + 1):
        if stop == len(rows) or values[chosen[stop]] != values[chosen[start]]:
            runs.append((values[chosen[start]], start, stop))
            start = stop
    return runs


def unmark_seen(unseen: np.ndarray, obs: Field, agents: np.ndarray) -> None:
    """In an (N, A) mask, clear those of a group's `agents` whose observation is not all zeros."""
    marks, indices, size, width = Flat.u8(unseen), Flat.i64(agents), len(agents), unseen.shape[1]
    for row in range(len(unseen)):
        for member in range(size):
            if marks[row * width + indices[member]] and not obs.is_blank(row, member):
                marks[row * width + indices[member]] = False


def estimate_advantages(rollout: Any, values: Any, gamma: float, lam: float) -> Any:
    """Gives the advantages and the targets.

    `values` has three (T, E, A) or (T, E, 1) float64 arrays: of each step's frame, of the one that
    it led to, and of what stands for the former after a fault.
    """
    steps, count, agents = rollout.rewards.shape
    advantages, targets = np.empty((2, steps, count, agents), np.float32)
    advantage_at, target_at = Flat.f32(advantages), Flat.f32(targets)
    rewards, valid = Flat.f32(rollout.rewards), Flat.u8(rollout.valid)
    terminated, truncated = Flat.u8(rollout.terminated), Flat.u8(rollout.truncated)
    done, faulted = Flat.u8(rollout.done), Flat.u8(rollout.faulted)
    own, reached, last_good = Flat.f64(values[0]), Flat.f64(values[1]), Flat.f64(values[2])
    width = values[0].shape[2]
    # Looking ahead from each step: the worth of what comes, and the next action's advantage.
    ahead = np.zeros((2, count, agents))
    ahead[0] = values[1][steps - 1]
    worths, carried = Flat.f64(ahead[0]), Flat.f64(ahead[1])
    for step in range(steps - 1, -1, -1):
        for env in range(count):
            row = step * count + env
            for agent in range(agents):
                at, seat = row * agents + agent, env * agents + agent
                place = at if width > 1 else row
                worth, advantage = worths[seat], gamma * carried[seat]
                if done[row] | terminated[at] | truncated[at]:
                    worth = reached[place] if truncated[at] and not terminated[at] else 0.0
                    advantage = 0.0
                worth = rewards[at] + gamma * worth
                advantage_at[at] = 0.0
                if valid[at]:
                    advantage_at[at] = advantage = worth - own[place] + lam * advantage
                    worth = own[place]
                elif faulted[row]:
                    worth = last_good[place]
                worths[seat], carried[seat] = worth, advantage
                target_at[at] = advantage_at[at] + own[place]
    return advantages, targets


def add_episodes(totals: Any, rows: np.ndarray, episodes: Any) -> None:
    """Add episode i of an `Episodes` to row `rows[i]` of a `Totals`, unless that is negative."""
    lengths, players, outcomes, returns, figures, reported = episodes.record
    agents, width, kinds = returns.shape[1], figures.shape[1], totals.outcomes.shape[1]
    chosen, steps, playing = Flat.i64(rows), Flat.i64(lengths), Flat.i64(players)
    earned, values, known = Flat.f64(returns), Flat.f64(figures), Flat.u8(reported)
    counts, judged = Flat.i64(totals.outcomes), Flat.i64(outcomes)
    length_sums, return_sums = Flat.i64(totals.length), Flat.f64(totals.mean_returns)
    figure_sums = Flat.f64(totals.figures)
    for place in range(len(rows)):
        row, total = chosen[place], 0.0
        if row < 0:
            continue
        counts[row * kinds + judged[place]] += 1
        length_sums[row] += steps[place]
        for agent in range(agents):
            total += earned[place * agents + agent]
        return_sums[row] += total / (playing[place] if playing[place] else agents)
        for figure in range(width):
            if known[place * width + figure]:
                figure_sums[row * width + figure] += values[place * width + figure]
