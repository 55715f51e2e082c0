"""The game of `model_check.py`. All that it shows follows from its key, settings and actions."""

import random

import numpy as np
from gymnasium import spaces

import vecenv

FAMILY = vecenv.Family("model", last=["key", "level"], summed=["coin"], outcome="won")


def mix(*numbers):
    mixed = 12345
    for number in numbers:
        mixed = (mixed * 1000003 + int(number) * 7919 + 17) % 2147483647
        mixed ^= mixed >> 13
    return mixed


class Rules:
    """One episode, in plain loops. The game and the oracle each have their own."""

    def __init__(self, key, level, bonus, agents, size, choices, turns):
        self.key, self.level, self.first_bonus = key, level, bonus
        self.agents, self.size, self.choices, self.turns = range(agents), size, choices, turns
        self.t, self.luck, self.length = 0, mix(key, level, bonus), 1 + mix(key, 1) % 9
        self.alive, self.shown = [True] * agents, [True] * agents
        self.returns, self.coins, self.over = [0.0] * agents, 0, False

    def acting(self):
        living = [agent for agent in self.agents if self.alive[agent]]
        movers = [living[self.t % len(living)]] if self.turns and living else living
        return [agent in movers for agent in self.agents]

    def mask(self, agent):
        sure = (self.luck + agent) % self.choices
        return [mix(self.luck, agent, j) % 3 > 0 or j == sure for j in range(self.choices)]

    def obs(self, agent):
        return np.full(self.size, 1 + mix(self.luck, agent) % 9973, np.float32)

    def word(self, agent):
        return f"w{mix(self.luck, agent) % 9973}"

    def state(self):
        return np.array([self.key, self.t, self.level, self.first_bonus, self.luck], np.float64)

    def play(self, actions, bonus):
        moves = [actions[agent] + 1 if acts else 0 for agent, acts in enumerate(self.acting())]
        self.t, self.luck, self.shown = self.t + 1, mix(self.luck, bonus, *moves), self.alive
        rewards = [float(mix(self.luck, a) % 5 + bonus) * self.alive[a] for a in self.agents]
        ends = [self.alive[a] and mix(self.luck, a, 5) % 8 == 0 for a in self.agents]
        cuts = nobody = [False] * len(self.agents)
        if self.t >= self.length:
            ends, cuts = (self.alive, nobody) if self.key % 2 else (nobody, self.alive)
        self.alive = [self.alive[a] and not ends[a] and not cuts[a] for a in self.agents]
        self.returns = [self.returns[a] + rewards[a] for a in self.agents]
        self.coins += self.luck % 2
        self.over = not any(self.alive)
        return rewards, ends, cuts


class ModelGame(vecenv.Game):
    """With `flaky` as "step" or "reset", one such call in 60 loses the game."""

    def __init__(self, agents, size, choices, turns, words, flaky):
        self.shape, self.words, self.flaky = (agents, size, choices, turns), words, flaky
        self.bonus, self.mishaps = 0, random.SystemRandom()
        box = spaces.Box(0, 1e4, (size,))
        self.spec = vecenv.GameSpec(
            [f"a_{agent}" for agent in range(agents)],
            spaces.Dict({"x": box, "word": spaces.Text(9)}) if words else box,
            spaces.Discrete(choices),
            spaces.Box(-1, 2**32, (5,), np.float64),
        )

    def _trip(self, phase):
        if phase == self.flaky and self.mishaps.random() < 1 / 60:
            raise vecenv.GameFault("flaky")

    def _show(self, **results):
        rules = self.rules
        obs = [
            {"x": rules.obs(agent), "word": rules.word(agent)} if self.words else rules.obs(agent)
            for agent in rules.agents
        ]
        figures = {"key": rules.key, "level": rules.level, "coin": rules.luck % 2}
        return vecenv.Timestep(
            [view if shown else None for view, shown in zip(obs, rules.shown, strict=True)],
            state=rules.state(),
            avail_actions=list(map(rules.mask, rules.agents)),
            acting=rules.acting(),
            info={**figures, "won": rules.luck % 3 == 0, "t": rules.t},
            **results,
        )

    def reset(self, seed, options):
        self._trip("reset")
        if seed is not None:
            self.keys = random.Random(seed)
        key = self.keys.randrange(2**31) if seed is None else seed
        self.rules = Rules(key, (options or {}).get("level", 0), self.bonus, *self.shape)
        self.armed = False
        return self._show()

    def step(self, actions):
        self._trip("step")
        if self.armed:
            raise RuntimeError("armed")
        assert [action is not None for action in actions] == self.rules.acting()
        rewards, ends, cuts = self.rules.play(actions, self.bonus)
        return self._show(rewards=rewards, terminated=ends, truncated=cuts)

    def set_bonus(self, bonus):
        self.bonus = bonus

    def poke(self, value):
        self.rules.luck = mix(self.rules.luck, value)
        return self.rules.key

    def arm(self):
        self.armed = True
