"""The class that EPyMARL builds for `runner=vecenv`.

It imports no torch: an `EpisodeBatch` makes its own tensors from lists.
"""

from __future__ import annotations

import collections
import functools
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.adapters.common.float_views import FloatViews
from vecenv.adapters.common.object_parts import refuse_objects
from vecenv.adapters.common.runners import closed_on_error
from vecenv.adapters.epymarl.game import RegisteredGame
from vecenv.errors import ConfigError, require
from vecenv.factory import make
from vecenv.games.common.naming import suggest
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner
from vecenv.settings import Settings
from vecenv.spec.nested import to_array

REMEDY = "call this from EPyMARL's src/main.py, in a clone of https://github.com/uoe-agents/epymarl"
# SMAC and SMACv2 cannot both be imported, so EPyMARL registers either on demand.
_ON_DEMAND = {"sc2": "register_smac", "sc2v2": "register_smacv2"}


@dataclass
class _Totals:
    """The figures of the training or the test episodes since they were last logged."""

    returns: list[np.ndarray] = field(default_factory=list)
    sums: dict[str, float] = field(default_factory=lambda: collections.defaultdict(float))


class EpisodeRunner:
    """Takes the place of EPyMARL's `ParallelRunner`: a run plays one whole episode in each env.

    Attributes:
        t_env: The steps of all training episodes so far.
        runner: The runner behind it, for `stats`.
    """

    def __init__(self, args: Any, logger: Any, **settings: Any) -> None:
        self.args, self.logger = args, logger
        self.batch_size = args.batch_size_run
        self._is_named = args.env == "vecenv"
        if args.common_reward and args.reward_scalarisation not in ("sum", "mean"):
            raise ConfigError(
                f'reward_scalarisation must be "sum" or "mean", not {args.reward_scalarisation!r}'
            )
        game = _named_game(args.env_args) if self._is_named else _registered_game(args)
        in_run = Settings(num_envs=self.batch_size, rank=settings.get("rank")).numbers
        seeds = [args.env_args["seed"] + env for env in in_run]
        self.runner = make(
            num_envs=self.batch_size, seed=seeds, autoreset="disabled", **{**game, **settings}
        )
        with closed_on_error(self.runner):
            own = {} if self._is_named else self.runner.call("get_env_info", env_ids=0)[0]
            refuse_objects(self.runner.spec, "EPyMARL keeps what it sees as floats")
            self._floats = FloatViews(self.runner.spec)
            self.env_info = {**own, **_sizes(self.runner, self._floats)}
        self.episode_limit = self.env_info["episode_limit"]
        spec = self.runner.spec
        # Where every agent is shown the team's one reward, their sum would count it many times.
        is_shared = not self._is_named or (spec.family is not None and spec.family.name == "smac")
        self._combine: Any = np.mean if is_shared or args.reward_scalarisation == "mean" else np.sum
        self._first_action = getattr(spec.action_space, "start", 0)
        self._train, self._test = _Totals(), _Totals()
        self.t = self.t_env = 0
        self.log_train_stats_t = -100_000

    def setup(self, scheme: Any, groups: Any, preprocess: Any, mac: Any) -> None:
        self.scheme, self.groups, self.preprocess, self.mac = scheme, groups, preprocess, mac
        self.new_batch = functools.partial(
            require("components.episode_buffer", REMEDY).EpisodeBatch,
            scheme,
            groups,
            self.batch_size,
            self.episode_limit + 1,
            preprocess=preprocess,
            device=self.args.device,
        )

    def get_env_info(self) -> dict[str, Any]:
        return self.env_info

    def save_replay(self) -> None:
        self.runner.call("save_replay", env_ids=0)

    def close_env(self) -> None:
        self.runner.close()

    def run(self, test_mode: bool = False) -> Any:
        """A new `EpisodeBatch`. An episode that a fault cuts is thrown away and played anew."""
        self.batch = self.new_batch()
        totals = self._test if test_mode else self._train
        returns = np.zeros((self.batch_size, 1 if self.args.common_reward else self._agents))
        due, steps = list(range(self.batch_size)), 0
        while True:  # the runner raises once its restart budget is spent, so this ends
            due, played = self._play(due, test_mode, returns, totals)
            steps += played
            if not due:
                break
            totals.sums["faults"] += len(due)
            returns[due] = 0
            for key in self.batch.scheme:
                self.batch[key][due] = 0
        totals.returns.extend(returns)
        totals.sums["ep_length"] += steps
        if not test_mode:
            self.t_env += steps
        self._log_if_due(totals, test_mode)
        return self.batch

    @property
    def _agents(self) -> int:
        return len(self.runner.agents)

    def _play(
        self, envs: list[int], test_mode: bool, returns: np.ndarray, totals: _Totals
    ) -> tuple[list[int], int]:
        """Play an episode in each of `envs`. Give the faulted ones, and the others' steps."""
        runner, steps, self.t = self.runner, 0, 0
        faulted: list[int] = []
        shown = runner.reset(env_ids=envs)
        self._store(self._frames(shown), envs)
        self.mac.init_hidden(batch_size=self.batch_size)
        while True:
            rows = {"bs": envs} if self.batch_size > 1 else {}  # MADDPG's controller takes none
            # As in EPyMARL, actions are chosen and stored for an episode's last frame too.
            chosen = self.mac.select_actions(
                self.batch, t_ep=self.t, t_env=self.t_env, test_mode=test_mode, **rows
            )
            going_on = ~shown.done
            playing = shown.env_ids[going_on].tolist()
            if playing:
                runner.send(to_array(chosen)[going_on] + self._first_action, playing)
            self._store({"actions": chosen[:, None]}, envs, mark_filled=False)
            if not playing:
                return sorted(faulted), steps
            envs, shown = playing, runner.recv(env_ids=playing)
            returns[envs] += self._store_results(shown, envs)
            self.t += 1
            self._store(self._frames(shown), envs)
            faulted += shown.env_ids[shown.faulted].tolist()
            for row in np.flatnonzero(shown.done & ~shown.faulted):
                steps += self.t
                for key, value in _figures(shown.infos[row]):
                    totals.sums[key] += value
            if test_mode and self.args.render and envs[0] == 0 and not shown.faulted[0]:
                runner.call("render", env_ids=0)

    def _store(self, data: dict[str, Any], envs: list[int], mark_filled: bool = True) -> None:
        # Indexing with a list makes a copy, which a slice does not.
        rows = slice(None) if len(envs) == self.batch_size else envs
        self.batch.update(data, bs=rows, ts=self.t, mark_filled=mark_filled)

    def _store_results(self, shown: Batch, envs: list[int]) -> np.ndarray:
        """Gives the rewards, with one column or one for each agent."""
        rewards = shown.rewards.astype(np.float64)
        if self.args.common_reward:
            rewards = self._combine(rewards, axis=1, keepdims=True)
        # EPyMARL's rule: a time limit is a termination too, unless the info says this.
        terminated = shown.done.copy()
        for row in np.flatnonzero(terminated):
            terminated[row] = not shown.infos[row].get("episode_limit", False)
        results = {"reward": list(rewards), "terminated": list(terminated[:, None])}
        self._store(results, envs, mark_filled=False)
        return rewards

    def _frames(self, shown: Batch) -> dict[str, Any]:
        obs, state = self._floats.of(shown.obs, shown.state, len(shown.env_ids))
        masks = shown.avail_actions
        if shown.done.any():  # nobody acts in those rows, but learners read their real masks
            masks = np.where(shown.done[:, None, None], shown.final_avail_actions, masks)
            masks[..., 0] |= ~masks.any(axis=-1)  # EPyMARL cannot choose from nothing
        return {"state": list(state), "avail_actions": list(masks), "obs": list(obs)}

    def _log_if_due(self, totals: _Totals, test_mode: bool) -> None:
        args, prefix = self.args, "test_" if test_mode else ""
        test_size = max(1, args.test_nepisode // self.batch_size) * self.batch_size
        if test_mode and len(totals.returns) == test_size:
            self._log(totals, prefix)
        elif self.t_env - self.log_train_stats_t >= args.runner_log_interval:
            self._log(totals, prefix)
            if hasattr(self.mac.action_selector, "epsilon"):
                self.logger.log_stat("epsilon", self.mac.action_selector.epsilon, self.t_env)
            self.log_train_stats_t = self.t_env

    def _log(self, totals: _Totals, prefix: str) -> None:
        returns = np.array(totals.returns)
        if self.args.common_reward:
            series = {"return": returns[:, 0]}
        else:
            series = {f"agent_{agent}_return": each for agent, each in enumerate(returns.T)}
            series["total_return"] = returns.sum(axis=1)
        for name, values in series.items():
            self.logger.log_stat(f"{prefix}{name}_mean", values.mean(), self.t_env)
            self.logger.log_stat(f"{prefix}{name}_std", values.std(), self.t_env)
        for name, total in totals.sums.items():
            self.logger.log_stat(f"{prefix}{name}_mean", total / len(returns), self.t_env)
        totals.returns.clear()
        totals.sums.clear()


def _registered_game(args: Any) -> dict[str, Any]:
    """The arguments of `make` for an env from EPyMARL's own registry."""
    envs = require("envs", REMEDY)
    if args.env in _ON_DEMAND:
        getattr(envs, _ON_DEMAND[args.env])()
    if args.env not in envs.REGISTRY:
        hint = suggest(args.env, [*envs.REGISTRY, *_ON_DEMAND, "vecenv"])
        raise ConfigError(f"EPyMARL has no env {args.env!r}. {hint}")
    rewards = {key: getattr(args, key) for key in ("common_reward", "reward_scalarisation")}
    arguments = {**args.env_args, **rewards}
    return {"game": functools.partial(RegisteredGame, envs.REGISTRY[args.env], arguments)}


def _named_game(env_args: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `make` for `env=vecenv`, whose keys are those of EPyMARL's gymma.yaml."""
    options = {key: value for key, value in env_args.items() if key != "seed"}
    name, limit = options.pop("key", None), options.pop("time_limit", None)
    if not name:
        raise ConfigError("env=vecenv needs a game's name, such as env_args.key=mock:battle")
    if options.pop("pretrained_wrapper", None):
        raise ConfigError("a pretrained_wrapper is for EPyMARL's own envs; use env=gymma")
    return {"game": name, "game_kwargs": options, "max_episode_steps": limit, "pad": True}


def _sizes(runner: Runner, floats: FloatViews) -> dict[str, int]:
    spec = runner.spec
    if not isinstance(spec.action_space, spaces.Discrete):
        raise ConfigError(f"EPyMARL takes only Discrete actions, not {spec.action_space}")
    if spec.max_episode_steps is None:
        raise ConfigError("EPyMARL needs a limit on an episode's steps; set env_args.time_limit")
    return {
        "state_shape": floats.state_space.shape[0],
        "obs_shape": floats.observation_space.shape[0],
        "n_actions": int(spec.action_space.n),
        "n_agents": len(runner.agents),
        "episode_limit": spec.max_episode_steps,
    }


def _figures(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """The numbers in an info. An agent's own are named after it, as by EPyMARL's wrappers."""
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from _figures(value, f"{prefix}{key}_")
        elif isinstance(value, (numbers.Real, np.bool_)):
            yield f"{prefix}{key}", float(value)
