"""The interfaces that vecenv accepts, and how each is recognised. `INTERFACES` is the table.

A test here only looks at an env: it imports no library and no adapter, and resets nothing.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import gymnasium
from gymnasium import spaces

from vecenv.arguments import is_list
from vecenv.games.common.introspection import (
    action_counts,
    attribute,
    class_names,
    declared_agents,
    entries,
    has_methods,
    takes,
    takes_any,
)
from vecenv.spec.spaces import from_gym
from vecenv.spec.wrappers import has_own, held, layers, owner

_SMAC_GETTERS = ("get_obs", "get_state", "get_avail_actions")
_XUANCE_MARKS = (
    "env_info",
    "get_env_info",
    "agent_mask",
    "avail_actions",
    "agent_groups",
    "state_space",
)
_PETTINGZOO_BASES = {"AECEnv", "ParallelEnv"}
_FOOTBALL_ACTIONS = 19
_FOOTBALL_VECTORS = ((115,), (4 * 115,))  # plain and stacked
_FOOTBALL_MINIMAP = (72, 96)
_DICT_GAMES = {"MComCore", "MultiGridEnv"}  # mobile-env's and multigrid's


class Interface(NamedTuple):
    """One line of the table.

    Attributes:
        is_met_by: The test, for an object with `reset` and `step` that no earlier line has taken.
        adapter: What makes a game of such an env, as `module:name` under `vecenv.games`.
        may_be_late: Whether a reset may bring the spaces that the adapter could not read.
        plays: Whether the adapter plays a trial step, so that an earlier reset is used up.
    """

    library: str
    is_met_by: Callable[[Any], bool]
    adapter: str
    may_be_late: bool = True
    plays: bool = False


def is_ding(env: Any) -> bool:
    return takes(attribute(env, "seed"), "dynamic_seed")


def is_dm_env(env: Any) -> bool:
    """By its base class, unless a subclass has given it Gymnasium's interface."""
    packages = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    return "dm_env" in packages and not _resets_as_gymnasium(env)


def has_dm_env_specs(env: Any) -> bool:
    """Wrappers between dm_env and Gym forward the other side's names, so the env's own decide."""
    if not has_methods(env, "observation_spec", "action_spec") or has_own(env, "observation_space"):
        return False
    return has_own(env, "observation_spec") or attribute(env, "observation_space") is None


def is_onpolicy(env: Any) -> bool:
    names = ("share_observation_space", "observation_space", "action_space")
    declared = (attribute(env, name) for name in names)
    return all(is_list(getattr(each, "spaces", each)) for each in declared)


def is_xuance(env: Any) -> bool:
    if not has_methods(env, "reset", "step"):
        return False
    if _has_roster(env) and not has_methods(env, "agent_mask"):
        return False
    # Not hasattr(), because on the wrapper some of these are properties that need a reset first.
    if not has_own(env, "observation_space"):
        about = env.env_info if has_own(env, "env_info") else None
        return isinstance(about, Mapping) and "observation_space" in about
    by_agent = isinstance(env.observation_space, Mapping)
    return by_agent and has_own(env, "agents") and any(has_own(env, mark) for mark in _XUANCE_MARKS)


def is_pettingzoo(env: Any) -> bool:
    """The earliest releases have dicts of spaces instead of methods."""
    has_base = bool(class_names(env) & _PETTINGZOO_BASES)
    has_dicts = has_base and hasattr(env, "observation_spaces")
    return has_dicts or has_methods(env, "observation_space", "action_space")


def is_pettingzoo_with_turns(env: Any) -> bool:
    """A parallel env may have an `observe` of its own, so that alone does not decide."""
    if not is_pettingzoo(env):
        return False
    if bases := class_names(env) & _PETTINGZOO_BASES:
        return "AECEnv" in bases
    return has_methods(env, "observe") and not takes(env.step, "actions")


def is_smaclite(env: Any) -> bool:
    by_agent = isinstance(getattr(env, "action_space", None), spaces.Tuple)
    return isinstance(env, gymnasium.Env) and by_agent and has_methods(_core(env), *_SMAC_GETTERS)


def is_smac(env: Any) -> bool:
    is_keyed = isinstance(getattr(env, "observation_space", None), Mapping)
    if isinstance(env, gymnasium.Env) or (is_keyed and hasattr(env, "agents")):
        return False
    return has_methods(env, "get_env_info", *_SMAC_GETTERS)


def is_sumo_with_one_signal(env: Any) -> bool:
    return _is_sumo(core := _core(env)) and bool(getattr(core, "single_agent", False))


def is_sumo(env: Any) -> bool:
    """A wrapper that declares spaces of its own has made another game of it."""
    return _is_sumo(core := _core(env)) and not any(
        isinstance(held(layer, f"_{name}"), gymnasium.Space)
        or attribute(layer, name) not in (None, attribute(core, name))
        for layer in layers(env)[:-1]
        for name in ("observation_space", "action_space")
    )


def is_rllib(env: Any) -> bool:
    core = _core(env)
    marks = ("observation_spaces", "possible_agents", "_agent_ids")
    if "MultiAgentEnv" in class_names(core) or any(entries(core, mark) for mark in marks):
        return True
    agents, space = entries(core, "agents"), getattr(env, "observation_space", None)
    if not isinstance(space, Mapping) or not is_list(getattr(core, "agents", None)):
        return False
    return sorted(map(str, agents)) == sorted(map(str, space))


def is_football(env: Any) -> bool:
    counts = action_counts(env)
    if not counts or _has_roster(env) or _resets_as_gymnasium(env):
        return False
    if _shows_players(_core(env), counts):
        return True
    old_style = not takes(env.reset, "seed") and set(counts) == {_FOOTBALL_ACTIONS}
    return old_style and _may_wrap_football(env, counts)


def is_gymnasium(env: Any) -> bool:
    names = ("observation_space", "action_space")
    return all(getattr(env, name, None) is not None for name in names)


def has_tuples_by_agent(env: Any) -> bool:
    if (both := _spaces_of_kind(env, spaces.Tuple)) is None:
        return False
    return len(both[0]) == len(both[1]) and declared_agents(env) in (None, len(both[1]))


def has_dicts_by_agent(env: Any) -> bool:
    if not (keys := _shared_keys(env)):
        return False
    count, core = _agents_in_dicts(env), _core(env)
    if class_names(core) & _DICT_GAMES and keys == _shared_keys(core):
        return count != 1 or len(keys) == 1
    return count == len(keys) > 1


def may_have_dicts_by_agent(env: Any) -> bool:
    """A trial may change what a game of one agent plays, so the keys must look like agents."""
    if len(keys := _shared_keys(env)) < 2 or _agents_in_dicts(env) is not None:
        return False
    if len({re.sub(r"\d+", "0", str(key)) for key in keys}) == 1:
        return True
    observations, actions = from_gym(env.observation_space), from_gym(env.action_space)
    pairs = [(observations[key], actions[key]) for key in keys]  # type: ignore[index]
    return all(pair == pairs[0] for pair in pairs)


# The first line that fits is taken. The narrower come first: most of these are Gymnasium envs too.
# fmt: off
INTERFACES = (
    Interface("DI-engine",  is_ding,                  "ding:DingGame", may_be_late=False),
    Interface("dm_env",     is_dm_env,                "dm_env:DmEnvGame"),
    Interface("on-policy",  is_onpolicy,              "onpolicy:OnPolicyGame"),
    Interface("xuance",     is_xuance,                "xuance.game:XuanceGame"),
    Interface("PettingZoo", is_pettingzoo_with_turns, "pettingzoo.game:TurnBasedGame"),
    Interface("PettingZoo", is_pettingzoo,            "pettingzoo.game:ParallelGame"),
    Interface("SMAClite",   is_smaclite,              "smac.game:SmacLiteGame", may_be_late=False),
    Interface("SMAC",       is_smac,                  "smac.game:SmacGame", may_be_late=False),
    Interface("sumo-rl",    is_sumo_with_one_signal,  "sumo:OneSignalGame"),
    Interface("sumo-rl",    is_sumo,                  "sumo:SignalsGame"),
    Interface("RLlib",      is_rllib,                 "rllib:RllibGame"),
    Interface("Football",   is_football,              "football:FootballGame", may_be_late=False),
    Interface("dm_env",     has_dm_env_specs,         "dm_env:DmEnvGame"),
    Interface("Gymnasium",  has_tuples_by_agent,      "gymnasium.game:TupleGame"),
    Interface("Gymnasium",  has_dicts_by_agent,       "gymnasium.game:DictGame"),
    Interface("Gymnasium",  may_have_dicts_by_agent,  "gymnasium.game:by_trial", plays=True),
    Interface("Gymnasium",  is_gymnasium,             "gymnasium.game:SingleAgentGame"),
)
# fmt: on


def recognise(env: Any) -> Interface | None:
    if not has_methods(env, "reset", "step"):
        return None
    return next((interface for interface in INTERFACES if interface.is_met_by(env)), None)


def _core(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def _has_roster(env: Any) -> bool:
    return attribute(env, "possible_agents") is not None


def _is_sumo(core: Any) -> bool:
    return hasattr(core, "ts_ids") and has_methods(core, "observation_spaces", "action_spaces")


def _shared_keys(env: Any) -> set[Any]:
    """The keys of its observation and action spaces, if both are Dicts with the same."""
    if (both := _spaces_of_kind(env, spaces.Dict)) is None:
        return set()
    keys = set(both[1].spaces)
    return keys if keys == set(both[0].spaces) else set()


def _agents_in_dicts(env: Any) -> int | None:
    """The number that it declares. A wrapper's `n_agents` overrules the game's."""
    counts = getattr(owner(env, "n_agents"), "n_agents", None), declared_agents(env)
    return next((int(count) for count in counts if isinstance(count, Integral)), None)


def _spaces_of_kind(env: Any, kind: type) -> tuple[Any, Any] | None:
    """The observation and action spaces, if both are of that kind."""
    if not is_gymnasium(env):
        return None
    both = from_gym(env.observation_space), from_gym(env.action_space)
    return both if all(isinstance(space, kind) for space in both) else None


def _resets_as_gymnasium(env: Any) -> bool:
    """Such an env also steps to five values, so it is not played as Football whatever it wraps."""
    if takes(env.reset, "options"):
        return True
    return isinstance(env, gymnasium.Env) and (takes(env.reset, "seed") or takes_any(env.reset))


def _may_wrap_football(env: Any, counts: Sequence[int]) -> bool:
    """Whether more than its number of actions suggests that `env` is a wrapper around Football."""
    # A wrapper can hide the real game entirely, but not the import of its package.
    if "gfootball" in sys.modules or _shows_players(layers(env)[-1], counts):
        return True
    if (space := getattr(env, "observation_space", None)) is None:  # raw observations have none
        return True
    shape = tuple(getattr(space, "shape", None) or ())
    if len(counts) > 1:
        return shape[:1] == (len(counts),)
    return shape in _FOOTBALL_VECTORS or shape[:2] == _FOOTBALL_MINIMAP


def _shows_players(core: Any, counts: Sequence[int]) -> bool:
    """Whether its `observation()` gives a dict for each player. Other envs have the method too."""
    if not has_methods(core, "observation"):
        return False
    try:
        return all(isinstance(seen, Mapping) for seen in core.observation())
    except Exception:  # it needs a reset first
        return min(counts) >= _FOOTBALL_ACTIONS
