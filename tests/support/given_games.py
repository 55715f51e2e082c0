"""Games that show what they have been given, by whichever route."""

import functools

import numpy as np
from gymnasium.spaces import Box, Discrete

import vecenv

ROUTES = ["game_kwargs", "closure", "partial", "globals", "transform"]
ROUTES += ["reset", "set_options", "set_attr", "call"]


class Shows(vecenv.Game):
    """Shows `read(given)`. Action 1 loses the game."""

    spec = vecenv.GameSpec(["a"], Box(-np.inf, np.inf, (1,), np.float64), Discrete(2))

    def __init__(self, read, given=None, length=99):
        self.read, self.given, self.length = read, given, length

    def take(self, given):
        self.given = given

    def use(self, function):
        return function(self.given)

    def reset(self, seed, options):
        self.t, self.given = 0, (options or {}).get("given", self.given)
        return self.show()

    def step(self, actions):
        if actions[0]:
            raise vecenv.GameFault("on cue")
        self.t += 1
        return self.show()

    def show(self):
        value = -1 if self.given is None else self.read(self.given)
        return vecenv.Timestep([[float(value)]], terminated=self.t == self.length)


def give_to(given, game):
    game.take(given)
    return game


def started(route, given, read, num_envs=2, length=99, **settings):
    """A runner that has been reset, and whose games have got `given` by that route."""
    game = functools.partial(Shows, read, length=length)
    script = {"__name__": "__main__", "game": game, "given": given}
    ways = {
        "game_kwargs": {"game_kwargs": {"given": given}},
        "closure": {"game": lambda: game(given)},
        "partial": {"game": functools.partial(game, given)},
        "globals": {"game": eval("lambda: game(given)", script)},
        "transform": {"transforms": [functools.partial(give_to, given)]},
    }
    envs = vecenv.make(**{"game": game, **ways.get(route, {})}, num_envs=num_envs, **settings)
    try:
        envs.reset(options={"given": given} if route == "reset" else None)
        if route == "set_options":
            envs.set_options({"given": given})
            envs.reset()
        elif route == "set_attr":
            envs.set_attr("given", given)
        elif route == "call":
            envs.call("take", given)
    except BaseException:
        envs.close()
        raise
    return envs


def shown(envs, action=0):
    return envs.step([[action]] * envs.num_envs).obs.ravel().tolist()


def first(values):
    return values[0]
