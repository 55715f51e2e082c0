"""Says what to do with a batched engine that has been given in a way that cannot work."""

from __future__ import annotations

from typing import Any

from vecenv.errors import ConfigError
from vecenv.spec.game import BatchedGame
from vecenv.spec.gymnasium_versions import is_vector_env

_FACTORY = (
    "give a factory with a required parameter num_envs, which each worker calls with its share, "
    'such as `lambda num_envs: gymnasium.make_vec("CartPole-v1", num_envs, "sync")`'
)
_AS_IT_IS = "which vecenv cannot use as it is"
_VMAS = 'name it as "vmas:SCENARIO", or as "vmas:package.module.Scenario" if it is your own'
_JAXMARL = 'name it as "jaxmarl:ID"'
# By package and class, so that none of them is imported.
_REMEDIES = {
    ("vmas", "Environment"): _VMAS,
    ("jaxmarl", "MultiAgentEnv"): _JAXMARL,
    ("jaxmarl", "JaxMARLWrapper"): _JAXMARL,
    ("pgx", "Env"): 'name it as "pgx:ID"',
    ("envpool", "DMEnvPoolMixin"): "build it with envpool.make_gymnasium",
}


def is_a(env: Any, package: str, name: str) -> bool:
    return any(
        (kind.__module__.partition(".")[0], kind.__name__) == (package, name)
        for kind in type(env).__mro__
    )


def _refusal(env: Any, fact: str, remedy: str) -> ConfigError:
    return ConfigError(f"{type(env).__name__} is a batched engine, {fact}; {remedy}")


def _refuse_bare(env: Any) -> None:
    for kind, remedy in _REMEDIES.items():
        if is_a(env, *kind):
            raise _refusal(env, _AS_IT_IS, remedy)
    if is_a(env, "vmas", "GymnasiumVectorizedWrapper") and env.unwrapped.num_envs > 1:
        raise _refusal(env, _AS_IT_IS, _VMAS)


def check_instance(game: Any) -> None:
    """Raise if an object that was given in place of a name or a factory is a batched engine."""
    _refuse_bare(game)
    fact = "and each worker must build its own"
    if is_vector_env(game):
        raise _refusal(game, fact, _FACTORY)
    if isinstance(game, BatchedGame):
        raise _refusal(game, fact, "give its class, or a function that builds it")


def check_returned(built: Any, num_envs: int | None) -> None:
    """Raise if a factory has returned a batched engine that cannot be used.

    `num_envs` is what the factory was told, if anything. A factory that was not told is called for
    each env, so it may return a `VectorEnv` of one, which is played as a game with an extra axis.
    An EnvPool pool cannot be played so, because its spaces lack that axis.
    """
    _refuse_bare(built)
    if not is_vector_env(built):
        return
    size = getattr(built, "num_envs", 1)
    if num_envs is None and (size != 1 or is_a(built, "envpool", "EnvPoolMixin")):
        raise _refusal(built, "but its factory cannot be told how many envs to hold", _FACTORY)
    if num_envs is not None and size != num_envs:
        fact = f"which holds {size} envs although its factory was given num_envs={num_envs}"
        raise _refusal(built, fact, "build it with that number, which is one worker's share")
