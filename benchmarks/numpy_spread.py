"""simple_spread in plain numpy, as a user would write a batched game."""

import numpy as np
from gymnasium.spaces import Box, Discrete

import vecenv

AGENTS, STEPS = 3, 25
_PUSHES = np.array([[0, -5, 5, 0, 0], [0, 0, 0, -5, 5]], float)
_OTHERS = np.array([[1, 2], [0, 2], [0, 1]])


class NumpySpread(vecenv.BatchedGame):
    """Its arrays are shaped (axis, body, env). Each env has a generator, as mpe2's games have."""

    spec = vecenv.GameSpec(
        [f"agent_{index}" for index in range(AGENTS)],
        Box(-np.inf, np.inf, (18,)),
        Discrete(5),
        Box(-np.inf, np.inf, (AGENTS * 18,)),
    )

    def attach(self, out):
        count = len(out.rewards)
        self.out, self.generators = out, [None] * count
        self.places, self.speeds, self.marks = np.zeros((3, 2, AGENTS, count))
        self.steps = np.zeros(count, int)

    def reset(self, rows, seeds, options):
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            if seed is not None:
                self.generators[row] = np.random.default_rng(seed)
        drawn = [self.generators[row].uniform(-1, 1, (2 * AGENTS, 2)) for row in rows.tolist()]
        at = self._index(rows)
        self.places[..., at], self.marks[..., at] = np.split(np.transpose(drawn), 2, axis=1)
        self.speeds[..., at] = self.steps[at] = 0
        self._show(at)

    def step(self, rows, actions):
        at = self._index(rows)
        places = self.places[..., at]
        apart = places[:, :, None] - places[:, _OTHERS]
        distance = _length(apart)
        overlap = np.logaddexp(0, (0.3 - distance) / 1e-3) * 1e-3
        force = _PUSHES[:, actions.T] + (100 * apart * (overlap / distance)).sum(axis=2)
        self.places[..., at] += 0.1 * self.speeds[..., at]
        self.speeds[..., at] = 0.75 * self.speeds[..., at] + 0.1 * force
        to_marks, to_others = self._show(at)
        covered, bumps = _length(to_marks).min(axis=0).sum(axis=0), _length(to_others) < 0.3
        self.out.rewards[at] = -0.5 * (covered + bumps.sum(axis=1)).T
        self.steps[at] += 1
        self.out.truncated[at] = self.steps[at, None] >= STEPS

    def _index(self, rows):
        return slice(None) if len(rows) == len(self.steps) else rows

    def _show(self, at):
        places, obs = self.places[..., at], self.out.obs
        to_marks = self.marks[..., at][:, None] - places[:, :, None]
        to_others = places[:, _OTHERS] - places[:, :, None]
        bodies = [self.speeds[..., at][:, :, None], places[:, :, None], to_marks, to_others]
        obs[at, :, :14] = np.concatenate(bodies, 2).transpose(3, 1, 2, 0).reshape(-1, AGENTS, 14)
        self.out.state[at] = obs[at].reshape(-1, AGENTS * 18)
        return to_marks, to_others


def _length(vectors):
    return np.sqrt(vectors[0] ** 2 + vectors[1] ** 2)
