"""A game whose options are nested lists and dicts."""

from gymnasium import spaces

import vecenv


def total(sizes=(), extra=None):
    return sum(sizes) + sum(extra["more"] if extra else ())


class Echo(vecenv.Game):
    """Shows the sum of all the numbers in its own options and in those of its reset."""

    spec = vecenv.GameSpec(["a"], spaces.Discrete(99), spaces.Discrete(2))

    def __init__(self, sizes=(), extra=None):
        self.sizes, self.extra = sizes, extra

    def reset(self, seed, options):
        self.options = options or {}
        return self.step(None)

    def step(self, actions):
        return vecenv.Timestep([total(self.sizes, self.extra) + total(**self.options)])
