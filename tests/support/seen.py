"""What a user sees, as plain data that holds every value and no wording, and a policy to go on by.

Recorded digests depend on all of this, and earlier releases must be able to run it.
"""

import hashlib
import json
import random
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

import vecenv

FIELDS = ["env_ids", "state", "final_state", "done", "faulted", "reset_infos", "episodes"]
FRAME = ["obs", "avail_actions", "action_masks", "alive"]
GROUP_FIELDS = [*FRAME, *[f"final_{name}" for name in FRAME]]
GROUP_FIELDS += ["rewards", "terminated", "truncated", "acting"]
ROLLOUT_FIELDS = [when + name for when in ("", "final_", "last_") for name in (*FRAME, "state")]
ROLLOUT_FIELDS += ["acting", "first", "actions", "extras", "rewards", "terminated", "truncated"]
ROLLOUT_FIELDS += ["done", "faulted", "valid", "episodes"]


def plain(value):
    """Any value, as nested lists that also tell its types, the same under every numpy."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return plain(value.tolist())
    if isinstance(value, (np.ndarray, np.generic)):
        return [type(value) is np.ndarray, value.dtype.str, value.shape, value.tobytes().hex()]
    if isinstance(value, Mapping):
        return {str(key): plain(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(plain, value)]
    if isinstance(value, vecenv.Episode):
        result = [value.length, value.returns, value.outcome and value.outcome.value, value.figures]
        return plain([value.env, value.index, value.seed, value.tag, value.step, *result])
    return repr(value)


def digest(data):
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]


def contents(batch):
    groups = {
        name: [getattr(group, field) for field in GROUP_FIELDS]
        for name, group in batch.groups.items()
    }
    infos = [{**info, "fault": True} if "fault" in info else info for info in batch.infos]
    return plain([groups, infos, *[getattr(batch, field) for field in FIELDS]])


def rollout_contents(rollout):
    return plain([getattr(rollout, field) for field in ROLLOUT_FIELDS])


def rounded(summary):
    """The last digit of a sum depends on its order, and on the version of Python."""
    if isinstance(summary, dict):
        return {key: rounded(value) for key, value in summary.items()}
    if isinstance(summary, (list, tuple)):
        return list(map(rounded, summary))
    return round(summary, 9) + 0.0 if isinstance(summary, float) else summary


def statistics(envs):
    stats = envs.stats
    summaries = rounded([stats.summary(), stats.per_env(), stats.recent(), stats.by_tag()])
    faults = sorted(fault.env for fault in stats.faults)
    return plain([summaries, list(stats.episodes), faults, envs.seeds])


def _row(nested, index):
    if isinstance(nested, dict):
        return {key: _row(part, index) for key, part in nested.items()}
    if isinstance(nested, tuple):
        return tuple(_row(part, index) for part in nested)
    return None if nested is None else nested[index]


class Policy:
    """Legal actions that follow from each row alone, and so not from timing or from the sampler."""

    def __init__(self, envs):
        self.groups = envs.spec.groups

    def __call__(self, batch):
        actions = {}
        for name, spec in self.groups.items():
            group = batch.groups[name]
            lucks = [
                random.Random(digest(plain([int(env), _row(group.obs, row)])))
                for row, env in enumerate(batch.env_ids)
            ]
            actions[name] = _draw(spec.action_space, group.action_masks, lucks, len(spec.agents))
        return actions if len(actions) > 1 else actions[name]


def _draw(space, masks, lucks, agents):
    if isinstance(space, spaces.Dict):
        return {
            key: _draw(space[key], masks and masks[key], lucks, agents) for key in sorted(space)
        }
    if isinstance(space, spaces.Tuple):
        parts = enumerate(space)
        return tuple(_draw(part, masks and masks[i], lucks, agents) for i, part in parts)
    actions = np.zeros((len(lucks), agents, *space.shape), space.dtype)
    for row, agent in np.ndindex(actions.shape[:2]):
        if isinstance(space, spaces.Box):
            actions[row, agent] = lucks[row].randrange(24) / 2  # sometimes out of bounds
        else:
            branches = np.split(masks[row, agent], np.cumsum(branch_sizes(space))[:-1])
            chosen = [lucks[row].choice(np.flatnonzero(each).tolist()) for each in branches]
            actions[row, agent] = np.reshape(chosen, space.shape) + getattr(space, "start", 0)
    return actions


def branch_sizes(space):
    """How many values each choice of a discrete space has."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.tolist() if isinstance(space, spaces.MultiDiscrete) else [2] * space.n
