"""`vmas:` names: the scenarios of the Vectorized Multi-Agent Simulator, as batched games."""

from __future__ import annotations

import contextlib
import importlib.util
import random
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vecenv.arguments import optional, require_int
from vecenv.errors import ConfigError, MissingPackageError, pip_install, require
from vecenv.games.batched.storing import store
from vecenv.games.common.naming import Factory, WithOptions, placed, suggest
from vecenv.games.common.options import refuse_reset_options
from vecenv.games.common.seeding import first_seed
from vecenv.games.registry.names import load
from vecenv.spec.game import BatchArrays, BatchedGame, GameSpec, Infos
from vecenv.spec.nested import at, map_arrays, to_array
from vecenv.spec.spaces import from_gym
from vecenv.supervisor.env_context import time_limit

_INSTALL = f"run: {pip_install('vmas')}"
_SWITCHES = ("continuous_actions", "multidiscrete_actions", "clamp_actions")
_NOT_OPTIONS = (
    *("scenario", "num_envs", "seed", "wrapper", "wrapper_kwargs"),
    *("dict_spaces", "terminated_truncated", "grad_enabled"),
)
# VMAS has no limit by default, and most of its scenarios would then never end. This one is
# ours, so it gives way to a longer `max_episode_steps`.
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
    if "max_steps" in options:
        options["max_steps"] = optional(require_int, "max_steps", options["max_steps"])
    # A worker's envs share a random stream, so their episodes would depend on the number of CPUs.
    on_cpu = str(options.get("device", "cpu")).startswith("cpu")
    return placed(WithOptions(VmasGame, game_id, options), not on_cpu, in_one_worker=True)


class VmasGame(BatchedGame):
    """VMAS steps all rows or none, and an ended row plays on. That row's step is thrown away and
    a reset takes its place, which makes this an engine that resets itself in the next step."""

    # A scenario reads most of its options only as it makes its world.
    _live_settings = ("max_steps", "clamp_action")

    def __init__(self, scenario: str, options: Mapping[str, Any], num_envs: int, seed: int) -> None:
        vmas = require("vmas", _INSTALL)
        self._torch = require("torch", _INSTALL)
        self._stream = _Stream(vmas, self._torch, options.get("device", "cpu"), seed)
        name = f"vmas:{scenario}"
        with self._stream.in_use(), _refusing_unused_options(name):
            self.env = env = vmas.make_env(
                load(scenario)() if "." in scenario else scenario,
                num_envs,
                terminated_truncated=True,
                **{"max_steps": max(_MAX_STEPS, time_limit() or 0), **options},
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
        if (seed := first_seed(seeds)) is not None:
            self._stream.seed(seed)
        with self._stream.in_use():
            self._begin(rows)

    def _begin(self, rows: np.ndarray) -> None:
        if len(rows) == len(self._ended):
            self._show(self.env.reset(), slice(None))
        else:
            with _keeping_joints(self.env.world, rows.tolist()):
                for row in rows[:-1].tolist():
                    self.env.reset_at(row, return_observations=False)
                self._show(self.env.reset_at(int(rows[-1])), rows)
        self._ended[rows] = False

    def step(self, rows: np.ndarray, actions: Any) -> Infos:
        out, playing = self._out, ~self._ended
        by_group = actions if len(out.groups) > 1 else dict.fromkeys(out.groups, actions)
        from_numpy = self._torch.from_numpy
        chosen = [from_numpy(by_group[name][:, member]) for name, member in self._places]
        with self._stream.in_use():
            obs, rewards, terminated, truncated, infos = self.env.step(chosen)
            self._show(obs, slice(None))
            if not playing.all():
                self._begin(np.flatnonzero(self._ended))
        for agent, earned in enumerate(rewards):
            store(out.rewards, slice(None), agent, to_array(earned), "the reward")
        store(out.terminated, slice(None), 0, to_array(terminated), "the scenario's done()")
        ends, cuts = out.terminated[:, 0] & playing, to_array(truncated) & playing
        out.terminated[:], out.truncated[:] = ends[:, None], cuts[:, None]
        self._ended = ends | cuts
        by_agent = {}
        for agent, info in zip(self.spec.agents, infos, strict=True):
            if info:
                by_agent[agent], by_agent[f"_{agent}"] = map_arrays(to_array, info), playing
        return by_agent or None

    def _show(self, obs: Sequence[Any], index: Any) -> None:
        for group in self._out.groups.values():
            own = map_arrays(self._stacked, *[obs[agent] for agent in group.indices])
            store(group.obs, index, None, at(own, index), "the observation")

    def _stacked(self, *by_agent: Any) -> Any:
        return self._torch.stack(by_agent, 1)

    def render(self, row: int) -> Any:
        with self._stream.in_use():
            return self.env.render("rgb_array", env_index=row)

    def close(self) -> None:
        if self.env.viewer is not None:
            self.env.viewer.close()


class _Stream:
    """One game's random state. VMAS keeps a single one for all the games of a process."""

    def __init__(self, vmas: Any, torch: Any, device: Any, seed: int) -> None:
        self._torch, self._device = torch, torch.device(device)
        self._shared = vmas.simulator.environment.Environment.vmas_random_state
        self.seed(seed)

    def seed(self, seed: int) -> None:
        """As VMAS's `seed`, which would also seed the caller's generators on every GPU."""
        seed %= 2**32
        on_cpu, self._on_device = (
            self._torch.Generator(device).manual_seed(seed).get_state()
            for device in ("cpu", self._device)
        )
        self._own = [
            on_cpu,
            np.random.RandomState(seed).get_state(),
            random.Random(seed).getstate(),
        ]

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """VMAS swaps the CPU's generators itself, but does not swap them back after an error."""
        callers = self._torch.get_rng_state(), np.random.get_state(), random.getstate()
        others, self._shared[:] = list(self._shared), self._own
        self._swap_on_device()
        try:
            yield
        except BaseException:
            self._torch.set_rng_state(callers[0])
            np.random.set_state(callers[1])
            random.setstate(callers[2])
            raise
        finally:
            self._swap_on_device()
            self._own, self._shared[:] = list(self._shared), others

    def _swap_on_device(self) -> None:
        if self._device.type != "cpu":
            module = getattr(self._torch, self._device.type)
            state, self._on_device = self._on_device, module.get_rng_state(self._device)
            module.set_rng_state(state, self._device)


@contextlib.contextmanager
def _keeping_joints(world: Any, rows: list[int]) -> Iterator[None]:
    """Resetting one row lays a joint's link anew in all rows. This undoes that outside `rows`."""
    links = {end for joint in world.joints for end in (joint.entity_a, joint.entity_b)}
    places = [(link.state, name) for link in links for name in ("pos", "rot")]
    places += [(joint, "fixed_rotation") for joint in world.joints]
    before = [
        (holder, name, value.clone())
        for holder, name in places
        if hasattr(value := getattr(holder, name), "clone")
    ]
    yield
    for holder, name, value in before:
        value[rows] = getattr(holder, name)[rows]
        setattr(holder, name, value)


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
