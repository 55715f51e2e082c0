"""A small game with a known optimum, which a trainer reaches only if it is fed correctly.

On each step each agent sees one of three cues and has six actions, two for each cue. One action of
every pair is locked at random, which only the mask shows. The cue's open action pays 1 / LENGTH.

    Returns of an episode                           best possible
    Cues()                                          OPTIMUM, 1
    ShiftedCues(): observations a step late         CHANCE, 1/3
    UnmaskedCues(): masks dropped                   1/2
    random legal play                               CHANCE, 1/3

So a mean return above LEARNED needs both. For a trainer that takes no masks, pass `locks=False`:
nothing is masked and both actions of the pair pay; the optimum and chance stay as they are.
"""

import numpy as np
from gymnasium import spaces

import vecenv

CUES = 3
LENGTH = 4
OPTIMUM = 1.0
CHANCE = 1 / CUES
LEARNED = 0.9
NOT_LEARNED = 0.65  # above what either sabotaged variant allows, with room for sampling noise


class Cues(vecenv.Game):
    """`truncate` ends episodes by time limit instead of termination. A faultless one is a win."""

    def __init__(self, agents=2, locks=True, truncate=False):
        self.spec = vecenv.GameSpec(
            [f"agent_{index}" for index in range(agents)],
            spaces.Box(0, 1, (CUES + 1,), np.float32),
            spaces.Discrete(2 * CUES),
            spaces.Box(0, 1, (agents * CUES + 1,), np.float32),
            max_episode_steps=LENGTH,
            family="smac",
        )
        self.agents = agents
        self.locks = locks
        self.truncate = truncate
        self.rng = np.random.default_rng()

    def reset(self, seed, options):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.steps = self.misses = 0
        self.deal()
        return self.show()

    def step(self, actions):
        hits = [
            action // 2 == cue and self.open[agent, action]
            for agent, (action, cue) in enumerate(zip(actions, self.cues, strict=True))
        ]
        self.steps += 1
        self.misses += self.agents - sum(hits)
        self.deal()
        over = self.steps == LENGTH
        return self.show(
            rewards=[hit / LENGTH for hit in hits],
            terminated=over and not self.truncate,
            truncated=over and self.truncate,
            info={"battle_won": bool(over and not self.misses)},
        )

    def deal(self):
        self.cues = self.rng.integers(CUES, size=self.agents)
        self.open = np.ones((self.agents, 2 * CUES), bool)
        if self.locks:
            self.open[:, 0::2] = self.rng.random((self.agents, CUES)) < 0.5
            self.open[:, 1::2] = ~self.open[:, 0::2]

    def show(self, **results):
        return self.timestep(self.cues, self.open, results)

    def timestep(self, cues, masks, results):
        obs = np.zeros((self.agents, CUES + 1), np.float32)
        obs[np.arange(self.agents), cues] = 1
        obs[:, -1] = self.steps / LENGTH
        state = np.append(obs[:, :CUES], obs[0, -1])
        return vecenv.Timestep(obs, state=state, avail_actions=masks, **results)


class ShiftedCues(Cues):
    """Shows the cues of the step before, as an adapter that is off by one would."""

    stale = None

    def show(self, **results):
        shown = np.zeros_like(self.cues) if self.stale is None else self.stale
        self.stale = self.cues
        return self.timestep(shown, self.open, results)


class UnmaskedCues(Cues):
    """Keeps its locks but does not show them, as an adapter that drops the masks would."""

    def show(self, **results):
        return self.timestep(self.cues, None, results)


def best_actions(obs, masks):
    """The optimal policy, for observations (..., 4) and masks (..., 6)."""
    pays = np.repeat(np.asarray(obs)[..., :CUES], 2, axis=-1)
    return ((pays + 1) * np.asarray(masks)).argmax(axis=-1)
