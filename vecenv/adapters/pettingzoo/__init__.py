"""A runner with PettingZoo's parallel interface, and a leading env axis on every array."""

from __future__ import annotations

import functools

from vecenv.adapters.common.runners import require_runner
from vecenv.adapters.pettingzoo.env import ParallelVectorEnv
from vecenv.runner.runner import Runner

__all__ = ["wrap"]


def wrap(envs: Runner) -> ParallelVectorEnv:
    """Return an env whose `reset` and `step` take and give dicts by agent of (E, ...) arrays.

    Every dict has every agent, and no later step changes an array. In every auto-reset mode, the
    step that ends an episode flags all of that env's agents and shows the next episode. Each
    agent's info has `action_mask`, `alive`, `acting`, `done` and `faulted`, and on such a step
    `final_obs`. The games' own infos come as `make`'s `infos` says. The result's `state()` gives
    the global state, its `runner` is `envs`, and closing it closes `envs`.

    PettingZoo need not be installed. Where AgileRL is, this imports it, and the result is also a
    `PettingZooVecEnv`.

    Raises:
        ConfigError: `envs` is not a runner, or its game cannot reset one env while the others wait.
    """
    require_runner(envs)
    return _env_class()(envs)


@functools.cache
def _env_class() -> type[ParallelVectorEnv]:
    try:
        from vecenv.adapters.pettingzoo.agilerl import AgileVectorEnv
    except ImportError:
        return ParallelVectorEnv
    return AgileVectorEnv
