"""`vmas:` names: the scenarios of the Vectorized Multi-Agent Simulator, as batched games."""

from __future__ import annotations

import contextlib
import importlib.util
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vecenv.core.arguments import optional, require_int
from vecenv.core.errors import ConfigError, MissingPackageError, pip_install, require
from vecenv.core.game import BatchArrays, BatchedGame, GameSpec, Infos
from vecenv.core.nested import at, map_arrays, put, to_array
from vecenv.core.old_spaces import from_gym
from vecenv.games.common.naming import Factory, WithOptions, suggest
from vecenv.games.common.options import refuse_reset_options
from vecenv.games.common.seeding import first_seed
from vecenv.games.registry.names import load

_INSTALL = f"run: {pip_install('vmas')}"
_SWITCHES = ("continuous_actions", "multidiscrete_actions", "clamp_actions")
_NOT_OPTIONS = (
    *("scenario", "num_envs", "seed", "wrapper", "wrapper_kwargs"),
    *("dict_spaces", "terminated_truncated", "grad_enabled"),
)
# VMAS has no limit by default, and most of its scenarios would then never end.
_MAX_STEPS = 100


def scenarios() -> list[str]:
    """The names of VMAS's scenarios, read from its folder because importing it loads torch."""
    package = importlib.util.find_spec("vmas")
    if package is None or package.origin is None:
        raise MissingPackageError(f"VMAS is not installed; {_INSTALL}")
    files = Path(package.origin).with_name("scenarios").rglob("[!_]*.py")
    return sorted(file.stem for file in files)


def resolve(game_id: str, kwargs: Mapping[str, Any]) -> Factory:
    """`game_id` is one of VMAS's scenarios, or the import path of a scenario's class."""
    known = scenarios()
    if game_id not in known and "." not in game_id:
        raise ConfigError(f"unknown game 'vmas:{game_id}'. {suggest(game_id, known)}")
    for key, value in kwargs.items():
        if key in _NOT_OPTIONS:
            raise ConfigError(f"vmas:{game_id} has no option {key!r}; vecenv sets that itself")
        if key in _SWITCHES and not isinstance(value, (bool, np.bool_)):
            raise ConfigError(f"{key} must be True or False, not {value!r}")
    options = {"continuous_actions": not kwargs.get("multidiscrete_actions"), **kwargs}
    if options["continuous_actions"] and options.get("multidiscrete_actions"):
        raise ConfigError("multidiscrete_actions needs continuous_actions=False")
    options["max_steps"] = optional(require_int, "max_steps", kwargs.get("max_steps", _MAX_STEPS))
    return WithOptions(VmasGame, game_id, options)


class VmasGame(BatchedGame):
    """VMAS steps all rows or none, and an ended row plays on. That row's step is thrown away and
    a reset takes its place, which makes this an engine that resets itself in the next step."""

    def __init__(self, scenario: str, options: Mapping[str, Any], num_envs: int, seed: int) -> None:
        vmas = require("vmas", _INSTALL)
        self._from_numpy = require("torch", _INSTALL).from_numpy
        self._shared_stream = vmas.simulator.environment.Environment.vmas_random_state
        self._stream = list(self._shared_stream)
        name = f"vmas:{scenario}"
        with self._own_stream(), _refusing_unused_options(name):
            self.env = env = vmas.make_env(
                load(scenario)() if "." in scenario else scenario,
                num_envs,
                seed=_numpy_seed(seed),
                terminated_truncated=True,
                **options,
            )
        self.spec = GameSpec(
            [agent.name for agent in env.agents],
            [from_gym(space) for space in env.observation_space],
            [from_gym(space) for space in env.action_space],
            max_episode_steps=env.max_steps,
            name=name,
            truncates_itself=True,
            steps_subsets=False,
            resets_itself="next_step",
        )

    @contextlib.contextmanager
    def _own_stream(self) -> Iterator[None]:
        """Swap in this game's random stream, since a process's VMAS envs would all share one."""
        others, self._shared_stream[:] = list(self._shared_stream), self._stream
        try:
            yield
        finally:
            self._stream, self._shared_stream[:] = list(self._shared_stream), others

    def attach(self, out: BatchArrays) -> None:
        self._out = out
        self._ended = np.zeros(len(out.rewards), bool)
        places = {
            agent: (name, member)
            for name, group in out.groups.items()
            for member, agent in enumerate(group.indices)
        }
        self._places = [places[agent] for agent in sorted(places)]

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> None:
        refuse_reset_options(self.spec.name, *options)
        with self._own_stream():
            if (seed := first_seed(seeds)) is not None:
                self.env.seed(_numpy_seed(seed))
            self._begin(rows)

    def _begin(self, rows: np.ndarray) -> None:
        if len(rows) == len(self._ended):
            self._show(self.env.reset(), slice(None))
        else:
            for row in rows[:-1].tolist():
                self.env.reset_at(row, return_observations=False)
            self._show(self.env.reset_at(int(rows[-1])), rows)
        self._ended[rows] = False

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        out, playing = self._out, ~self._ended
        by_group = actions if len(out.groups) > 1 else dict.fromkeys(out.groups, actions)
        chosen = [self._from_numpy(by_group[name][:, member]) for name, member in self._places]
        with self._own_stream():
            obs, rewards, terminated, truncated, infos = self.env.step(chosen)
            self._show(obs, slice(None))
            if not playing.all():
                self._begin(np.flatnonzero(self._ended))
        for agent, earned in enumerate(rewards):
            out.rewards[:, agent] = to_array(earned).reshape(-1)
        ends, cuts = to_array(terminated) & playing, to_array(truncated) & playing
        out.terminated[:], out.truncated[:] = ends[:, None], cuts[:, None]
        self._ended = ends | cuts
        by_agent = {}
        for agent, info in zip(self.spec.agents, infos, strict=True):
            if info:
                by_agent[agent], by_agent[f"_{agent}"] = map_arrays(to_array, info), playing
        return by_agent or None

    def _show(self, obs: Sequence[Any], index: Any) -> None:
        for (name, member), seen in zip(self._places, obs, strict=True):
            put(self._out.groups[name].obs, (index, member), at(map_arrays(to_array, seen), index))

    def render(self, row: int) -> Any:
        with self._own_stream():
            return self.env.render("rgb_array", env_index=row)

    def close(self) -> None:
        if self.env.viewer is not None:
            self.env.viewer.close()


def _numpy_seed(seed: int) -> int:
    return seed % 2**32


@contextlib.contextmanager
def _refusing_unused_options(name: str) -> Iterator[None]:
    """A scenario only warns of an option that it does not know."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Scenario kwargs")
        yield
    for each in caught:
        _, found, rest = str(each.message).partition("Scenario kwargs: ")
        if found:
            raise ConfigError(f"{name} has no such option: {rest.partition(' passed but')[0]}")
        warnings.showwarning(each.message, each.category, each.filename, each.lineno)
