"""`make` and `connect`: they check the caller's settings and assemble a runner."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.arguments import (
    MOST_ENVS,
    MOST_WORKERS,
    Default,
    choice,
    count_within,
    flag,
    mapping,
    mode,
    optional,
    positive,
    require_int,
)
from vecenv.errors import ConfigError
from vecenv.games.common.naming import Factory
from vecenv.games.registry import names
from vecenv.games.registry.building import GameBuilder
from vecenv.hosts import Backend
from vecenv.hosts.cpus import usable_cpus
from vecenv.runner.runner import Runner, RunnerConfig
from vecenv.spec.family import Family, find_family
from vecenv.spec.game import Game, GameSpec
from vecenv.spec.groups import Autoreset, InfoPolicy, common_spec
from vecenv.spec.padding import checked_cover, differ, joined_spec
from vecenv.spec.seeding import Seed, env_seeds
from vecenv.store.origin import Origin
from vecenv.store.trace_folder import prepare_folder
from vecenv.values.copying import own_copy
from vecenv.worker.abilities import ModeError
from vecenv.worker.logs import log_levels
from vecenv.worker.messages import Builder, StepperConfig

_DEFAULT_INFOS = Default("final")
_NO_KWARGS: Mapping[str, Any] = {}  # one object, so that envs without options share a builder


def make(
    game: str | Factory | Sequence[str | Factory],
    num_envs: int = 1,
    *,
    game_kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    workers: int | None = None,
    standby: int = 0,
    seed: Seed = None,
    autoreset: str = "same_step",
    copy: bool = True,
    pad: bool = False,
    infos: str = _DEFAULT_INFOS,
    state: bool = True,
    family: Family | str | None = None,
    max_episode_steps: int | None = None,
    step_timeout_s: float | None = 60.0,
    reset_timeout_s: float | None = 300.0,
    start_timeout_s: float | None = 600.0,
    close_timeout_s: float = 5.0,
    max_restarts: int = 3,
    on_error: str = "raise",
    on_fault: str = "cut",
    journal: bool | str | os.PathLike[str] = False,
    check_finite: bool = False,
    check_masks: bool = True,
    clip_actions: bool = False,
    backend: str = "local",
    transforms: Sequence[Callable[[Game], Game]] = (),
    start_method: str = "spawn",
    recycle_after_episodes: int | None = None,
    recycle_above_mb: float | None = None,
    stats_window: int = 100,
    ray_actors: int | None = None,
    ray_options: Mapping[str, Any] | None = None,
) -> Runner:
    """Start `num_envs` instances of a game, and return their runner once all are built.

    Call the runner's `reset` before its first step, and close it when you have finished.

    Args:
        game: A name of the form `source:id`, a factory that builds one instance, or a list with one
            of those for each env. A factory is given the env's seed if it has a parameter `seed` or
            `env_seed` that is required or defaults to `None`.
        num_envs: The number of envs. A list in `game` or `game_kwargs` sets it too.
        game_kwargs: Keyword arguments for the factory or the named game, or a list with one dict
            for each env. Every game gets its own copy.
        workers: The number of worker processes, at most `num_envs`. `None` gives one for each
            usable CPU, but only one for `vmas:` and for JAX games on a GPU. With 0 the games run in
            the caller's thread, where no deadline can be enforced.
        standby: How many spare instances of its game each env has, which reset while it plays.
            Every instance then gets a worker of its own.
        seed: An int from which each env's seed is derived, or a list that gives env i exactly
            `seed[i]`. `None` takes fresh entropy.
        autoreset: When an env whose episode has ended begins the next. "same_step" does so within
            the step that ends it, "next_step" on the following step, and "disabled" only when you
            call `reset`.
        copy: If true, a batch's arrays are yours to keep. If false, they are views that hold only
            until that env's next step or reset.
        pad: Pads unlike agents into one group, and envs with unlike rosters or sizes into one
            batch. Padded actions are masked.
        infos: Keeps the games' infos at episode ends ("final"), always ("all") or never ("none").
            If you leave it out, a trainer's adapter turns it to "all".
        state: `False` leaves the game's global state out of the batches, and saves its cost.
        family: Which statistics to keep, as "smac", "football", "duel" or a `Family`. `None` keeps
            those that the game suggests.
        max_episode_steps: Truncates episodes at this length. It cannot raise the game's own limit.
        step_timeout_s: How long one env's step may take before that counts as a fault. `None` waits
            for ever, here and in the next two.
        reset_timeout_s: The deadline for a reset, automatic or not, and for `call` and `render`.
        start_timeout_s: The deadline for building a game.
        close_timeout_s: How long games have to close before their worker is killed.
        max_restarts: How many times in a row an env may be restarted without finishing an episode.
            The next fault raises `RestartLimitError`.
        on_error: What an exception in game code does. "raise" raises it in the caller as a
            `GameError`, and "restart" treats it as a fault.
        on_fault: What a fault does to the episode. "cut" truncates it. "resume" plays it again in
            the new game and goes on, if it comes out as before; this turns the journal on.
        journal: `True` gives each episode a seed of its own and keeps its actions. The path of a
            folder does so too, and saves there the trace of each episode that ends in an error or a
            fault.
        check_finite: Makes NaN or infinity in an observation or a state a `GameError`, as it
            always is in a reward.
        check_masks: Refuses a masked `Discrete` action with `ActionError`. `False` lets it through.
        clip_actions: Clips continuous actions to their bounds.
        backend: "local" for workers on this machine, or "ray" for the nodes of a Ray cluster.
        transforms: Applied to each game, in order, in its worker. See `vecenv.transforms`.
        start_method: How workers start. "spawn" and "forkserver" start fresh interpreters. "fork"
            is quicker and shares memory, but is unsafe once the caller has threads.
        recycle_after_episodes: Replaces a worker and its games once one of them has played this
            many episodes. Each game is replaced between two episodes.
        recycle_above_mb: Does the same once a worker and its descendants use this much memory.
        stats_window: How many recent episodes `stats.recent()` covers.
        ray_actors: How many Ray actors share the workers. `None` gives one for each node with CPUs.
        ray_options: Ray's options for each actor, such as `num_cpus` or `resources`.

    Raises:
        ConfigError: An argument, the game's name or its spaces cannot be used.
        MissingPackageError: A package or a program that is needed is not installed.
        GameError: A game raised while it was being built.
        RestartLimitError: A game kept crashing or hanging while it was being built.
    """
    given = dict(locals())
    builders = _builders(given)
    config = checked_config(len(builders), given)
    if workers is None and sys.platform != "win32" and builders[0].wants_one_worker:
        workers = 1
    settings = _settings(config, given)
    hosted, workers = _with_standbys(config, settings.standby, workers)
    builders = {index: builders[hosted.callers_env(index)] for index in range(hosted.num_envs)}
    choice("start_method", start_method, ("spawn", "forkserver", "fork"))
    if choice("backend", backend, ("local", "ray")) == "local":
        if ray_actors is not None or ray_options is not None:
            raise ConfigError('ray_actors and ray_options do nothing without backend="ray"')
        return Runner(_local_backend(hosted, builders, workers, start_method), config, settings)
    if start_method == "fork":
        raise ConfigError('a Ray actor has threads, so it cannot use start_method="fork"')
    from vecenv.hosts.remote.ray import ray_backend

    workers = _remote_workers(workers, len(builders))
    actors = optional(require_int, "ray_actors", ray_actors)
    options = mapping("ray_options", ray_options)
    return Runner(ray_backend(hosted, builders, workers, actors, options), config, settings)


def connect(
    address: str,
    game: str,
    num_envs: int = 1,
    *,
    token: str | None = None,
    tls: bool | str | os.PathLike[str] | None = None,
    connect_timeout_s: float = 10.0,
    silence_timeout_s: float = 20.0,
    game_kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    workers: int | None = None,
    standby: int = 0,
    seed: Seed = None,
    autoreset: str = "same_step",
    copy: bool = True,
    pad: bool = False,
    infos: str = _DEFAULT_INFOS,
    state: bool = True,
    family: Family | str | None = None,
    max_episode_steps: int | None = None,
    step_timeout_s: float | None = 60.0,
    reset_timeout_s: float | None = 300.0,
    start_timeout_s: float | None = 600.0,
    close_timeout_s: float = 5.0,
    max_restarts: int = 3,
    on_error: str = "raise",
    on_fault: str = "cut",
    journal: bool | str | os.PathLike[str] = False,
    check_finite: bool = False,
    check_masks: bool = True,
    clip_actions: bool = False,
    recycle_after_episodes: int | None = None,
    recycle_above_mb: float | None = None,
    stats_window: int = 100,
) -> Runner:
    """Return a runner whose games run on a server that `vecenv serve` has started.

    The arguments that are not listed here mean what they do in `make`. A lost connection is a fault
    in every env, and each attempt to connect again counts as a restart.

    Args:
        address: The server's address, as "host:port".
        game: The name under which the server offers the game.
        token: The server's token. `None` takes the one that your own server on this machine has
            made, or else the environment variable `VECENV_TOKEN`.
        tls: `True`, `False`, or the path of a certificate to trust. `None` uses TLS for every
            address but loopback.
        connect_timeout_s: How long each attempt to connect waits for the server.
        silence_timeout_s: The connection counts as lost when the server gives no sign of life for
            this long. A slow game does not silence it.
        workers: The number of workers on the server. `None` gives one for each of its CPUs. 0 gives
            one worker, because no game runs in the server's own process.

    Raises:
        ServiceError: The server cannot be reached, is full, or rejects the token.
        ConfigError: An argument cannot be used, or the server refuses the game, an option or the
            size.
        GameError: A game raised while it was being built.
    """
    given = dict(locals())
    from vecenv.hosts.remote.grpc.channels import Target
    from vecenv.hosts.remote.grpc.link import grpc_backend

    if not isinstance(game, str):
        raise ConfigError(f"game must be the name of one that the server offers, not {game!r}")
    kwargs = [own for _, own in _for_each_env(given)]
    config = checked_config(len(kwargs), given)
    settings = _settings(config, given)
    hosted, workers = _with_standbys(config, settings.standby, workers)
    backend = grpc_backend(
        Target(address, token, tls),
        game,
        [kwargs[hosted.callers_env(env)] for env in range(hosted.num_envs)]
        if _is_list(game_kwargs)
        else kwargs[0],
        hosted,
        _remote_workers(workers, hosted.num_envs) or 0,
        positive("connect_timeout_s", connect_timeout_s),
        positive("silence_timeout_s", silence_timeout_s),
    )
    try:
        return Runner(backend, config, settings)
    except ConfigError as error:
        if _is_list(game_kwargs) and "game_kwargs must be an object, not a list" in str(error):
            raise ConfigError(
                "the server is too old for a list of game_kwargs; upgrade it"
            ) from None
        raise


def checked_config(
    num_envs: int, given: Mapping[str, Any], levels: Mapping[str, int] | None = None
) -> StepperConfig:
    """Check arguments of `make`, given by name, and return the steppers' settings.

    Arguments that are left out have their defaults, and `levels` defaults to this process's log
    levels.
    """
    given = _with_defaults(given)

    def if_given(check: Callable[[str, Any], Any], name: str) -> Any:
        return optional(check, name, given[name])

    return StepperConfig(
        num_envs=num_envs,
        autoreset=mode(Autoreset, "autoreset", given["autoreset"]),
        infos=mode(InfoPolicy, "infos", given["infos"]),
        family=find_family(given["family"]),
        max_episode_steps=if_given(require_int, "max_episode_steps"),
        restart_on_error=choice("on_error", given["on_error"], ("raise", "restart")) == "restart",
        start_timeout_s=if_given(positive, "start_timeout_s"),
        reset_timeout_s=if_given(positive, "reset_timeout_s"),
        step_timeout_s=if_given(positive, "step_timeout_s"),
        close_timeout_s=positive("close_timeout_s", given["close_timeout_s"]),
        recycle_after_episodes=if_given(require_int, "recycle_after_episodes"),
        recycle_above_mb=if_given(positive, "recycle_above_mb"),
        state=flag("state", given["state"]),
        log_levels=log_levels() if levels is None else levels,
        games_per_env=require_int("games_per_env", given.get("games_per_env", 1)),
        journal=_journal(given["journal"]) is not False or _resumes(given),
        check_finite=flag("check_finite", given["check_finite"]),
    )


def _with_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    return {**(make.__kwdefaults__ or {}), **given}


def _journal(value: Any) -> Any:
    """Return the checked `journal` argument, which is a bool or a folder's path."""
    if value is None or isinstance(value, (bool, np.bool_)):
        return bool(value)
    if not isinstance(value, (str, os.PathLike)) or not os.fspath(value):
        raise ConfigError(f"journal must be True, False or the path of a folder, not {value!r}")
    return value


def _resumes(given: Mapping[str, Any]) -> bool:
    return choice("on_fault", given["on_fault"], ("cut", "resume")) == "resume"


def _origin(config: StepperConfig, given: Mapping[str, Any]) -> Origin:
    entries, family = _for_each_env(given), config.family
    return Origin(
        [game for game, _ in entries],
        own_copy([kwargs for _, kwargs in entries]),
        tuple(given.get("transforms", ())),
        {
            "max_episode_steps": config.max_episode_steps,
            "state": config.state,
            "check_finite": config.check_finite,
            "pad": flag("pad", given["pad"]),
            "infos": config.infos.value,
            "family": family and dataclasses.asdict(family),
        },
    )


def _settings(config: StepperConfig, given: Mapping[str, Any]) -> RunnerConfig:
    folder, on_server = _journal(given["journal"]), "address" in given
    return RunnerConfig(
        name=given["game"] if isinstance(given["game"], str) else None,
        seed=given["seed"],
        seeds=env_seeds(given["seed"], range(config.num_envs)),
        chose_infos=given["infos"] is not _DEFAULT_INFOS,
        standby=require_int("standby", given["standby"], least=0),
        copy=flag("copy", given["copy"]),
        pad=flag("pad", given["pad"]),
        max_restarts=require_int("max_restarts", given["max_restarts"], least=0),
        check_masks=flag("check_masks", given["check_masks"]),
        clip_actions=flag("clip_actions", given["clip_actions"]),
        stats_window=require_int("stats_window", given["stats_window"]),
        resumes=_resumes(given),
        origin=_origin(config, given) if config.journal else None,
        trace_folder=None if isinstance(folder, bool) else prepare_folder(folder),
        join=functools.partial(_join, flag("pad", given["pad"]), on_server, config.family),
        on_server=on_server,
    )


def _join(pad: bool, on_server: bool, family: Family | None, specs: list[GameSpec]) -> GameSpec:
    if not (pad and differ(specs)):
        return common_spec(specs)
    if on_server:
        raise ConfigError(
            "a server lays out its arrays by one env's roster and sizes, so it cannot pad envs "
            "that differ; connect once for each kind"
        )
    return joined_spec(specs, family)


def _with_standbys(config: StepperConfig, standby: int, workers: Any) -> tuple[StepperConfig, Any]:
    """Return the back end's settings and its number of workers.

    With standbys every instance gets a worker, since a reset holds up all games of its process.
    """
    if not standby:
        return config, workers
    if workers is not None and not require_int("workers", workers, least=0):
        raise ConfigError(
            "standby games reset in processes of their own, so they need workers above 0"
        )
    count = count_within("num_envs * (standby + 1)", config.num_envs * (standby + 1), MOST_WORKERS)
    hosted = dataclasses.replace(
        config, num_envs=count, autoreset=Autoreset.DISABLED, games_per_env=standby + 1
    )
    return hosted, count


def _workers(workers: Any, num_envs: int) -> int:
    if (count := require_int("workers", workers, least=0)) > num_envs:
        raise ConfigError(f"workers={workers} is more than the {num_envs} envs; lower it")
    return count_within("workers", count, MOST_WORKERS, least=0)


def _remote_workers(workers: Any, num_envs: int) -> int | None:
    return None if workers is None else max(_workers(workers, num_envs), 1)


def _local_backend(
    config: StepperConfig, builders: Mapping[int, Builder], workers: int | None, start_method: str
) -> Backend:
    if workers is None:
        workers = 0 if sys.platform == "win32" else min(usable_cpus(), len(builders))
    if _workers(workers, len(builders)) == 0:
        if config.recycle_after_episodes or config.recycle_above_mb:
            raise ConfigError("recycling replaces worker processes, so it needs workers above 0")
        from vecenv.hosts.inline import InlineBackend

        return InlineBackend(config, builders)
    from vecenv.hosts.local.backend import LocalBackend

    return LocalBackend(config, builders, int(workers), start_method)


def _for_each_env(given: Mapping[str, Any]) -> list[tuple[Any, Mapping[str, Any]]]:
    """Return each env's game and options. A list of either sets the number of envs."""
    num_envs = count_within("num_envs", given["num_envs"], MOST_ENVS)
    for name, what in (("game", "factories"), ("game_kwargs", "dicts of game_kwargs")):
        if _is_list(entries := given[name]):
            if not entries or num_envs not in (1, len(entries)):
                raise ConfigError(
                    f"got {len(entries)} {what} with num_envs={num_envs}; give one for each env"
                )
            num_envs = len(entries)
    games, kwargs = (
        given[name] if _is_list(given[name]) else [given[name]] * num_envs
        for name in ("game", "game_kwargs")
    )
    if len(games) != len(kwargs):
        raise ConfigError(f"got {len(games)} factories and {len(kwargs)} dicts of game_kwargs")
    return [
        (game, mapping("game_kwargs", own) or _NO_KWARGS)
        for game, own in zip(games, kwargs, strict=True)
    ]


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple))


def _builders(given: Mapping[str, Any], alone: bool = False) -> dict[int, GameBuilder]:
    entries, transforms = _for_each_env(given), given["transforms"]
    if not _is_list(transforms) or not all(map(callable, transforms)):
        raise ConfigError(f"transforms must be a list of callables, not {transforms!r}")
    for transform in transforms:
        if isinstance(transform, type) and not issubclass(transform, Game):
            raise ConfigError(f"give {transform.__name__}(...) in transforms, not the class")
    distinct = {(id(game), id(kwargs)): (game, kwargs) for game, kwargs in entries}
    # One batched game cannot play envs that differ, so each of those gets a game of its own.
    alone |= len(distinct) > 1 and (_is_list(given["game_kwargs"]) or flag("pad", given["pad"]))
    built = {
        key: GameBuilder(names.factory_for(*entry), tuple(transforms), alone)
        for key, entry in distinct.items()
    }
    return {env: built[id(game), id(kwargs)] for env, (game, kwargs) in enumerate(entries)}


def make_one_of_many(game: Any, env: int, joined: GameSpec | None, **arguments: Any) -> Runner:
    """Run one env in this process, with `env` as its id and its game padded to `joined`."""
    given = _with_defaults({**arguments, "game": game, "num_envs": 1})
    config = dataclasses.replace(checked_config(1, given), first_env=env)
    builders, settings = _builders(given, alone=joined is not None), _settings(config, given)
    if joined is not None:
        settings = dataclasses.replace(settings, join=functools.partial(checked_cover, joined))
    return Runner(_local_backend(config, builders, 0, ""), config, settings)


def make_in_a_working_mode(game: Any, *arguments: Any, **settings: Any) -> Runner:
    """Call `make`, and call it again in the other auto-reset mode if an engine has only that."""
    try:
        return make(game, *arguments, **settings)
    except ModeError as error:
        if error.working is Autoreset.DISABLED:
            raise
        settings["autoreset"] = error.working
    return make(game, *arguments, **settings)
