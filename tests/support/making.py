"""`vecenv.make` with the defaults that tests want."""

import vecenv


def make(game, num_envs=2, *transforms, **settings):
    """Seeded, and with a forked worker for each env, which costs a fraction of a spawned one."""
    defaults = {"workers": num_envs, "seed": 0, "start_method": "fork", "transforms": transforms}
    return vecenv.make(game, num_envs, **defaults | settings)
