"""A game that puts an escape code into every text that it can."""

import logging

from gymnasium.spaces import Box, Discrete

import vecenv


def coded(what):
    return f"\x1b]0;{what}\x07"  # sets the window's title


class Garish(vecenv.Game):
    spec = vecenv.GameSpec(
        ["a"],
        Box(0, 1, (1,)),
        Discrete(2),
        name=coded("name"),
        family=vecenv.Family("f", last=[coded("figure")]),
    )

    def __init__(self, trouble=None):
        self.trouble = trouble

    def reset(self, seed, options):
        return vecenv.Timestep([[0]])

    def step(self, actions):
        if self.trouble == "log":
            logging.getLogger("garish").error(coded("record"), exc_info=OSError(coded("cause")))
        elif self.trouble == "fault":
            raise vecenv.GameFault(coded("fault"))
        elif self.trouble == "error":
            raise RuntimeError(coded("error"))
        return vecenv.Timestep([[0]], terminated=True)
