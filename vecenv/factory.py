"""`make` and `connect`: they check the caller's settings and assemble a runner."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vecenv.arguments import (
    MOST_ENVS,
    MOST_WORKERS,
    choice,
    count_within,
    is_list,
    mapping,
    optional,
    positive,
    require_int,
    without_configs,
)
from vecenv.errors import ConfigError
from vecenv.games.common.naming import Factory
from vecenv.games.registry.building import GameBuilder
from vecenv.games.registry.names import factory_for
from vecenv.hosts import Host
from vecenv.hosts.cpus import default_workers
from vecenv.hosts.remote.shares import Share, deal, other_family, unlike
from vecenv.runner.engine import Engine, Order
from vecenv.runner.runner import Runner
from vecenv.runner.specs import Join
from vecenv.settings import TRACED, Settings, names
from vecenv.spec.abilities import ModeError
from vecenv.spec.family import Family
from vecenv.spec.game import Game, GameSpec
from vecenv.spec.groups import Autoreset, common_spec
from vecenv.spec.padding import JoinedSpec, checked_cover, differ, joined_spec
from vecenv.spec.seeding import Seed, env_seeds
from vecenv.store.trace import Origin
from vecenv.store.trace_folder import prepare_folder
from vecenv.supervisor.forwarded_logs import log_levels
from vecenv.values.copying import own_copy
from vecenv.worker.commands import Builder

_Entry = tuple[Any, Mapping[str, Any]]  # an env's game and its options
_Tls = bool | str | os.PathLike[str] | None
_NO_KWARGS: Mapping[str, Any] = {}  # one object, so that envs without options share a builder


def make(
    game: str | Factory | Sequence[str | Factory],
    num_envs: int = 1,
    *,
    game_kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    workers: int | None = None,
    standby: int = Settings.standby,
    seed: Seed = None,
    rank: int | None = None,
    autoreset: str = Settings.autoreset,
    copy: bool = Settings.copy,
    pad: bool = Settings.pad,
    infos: str = Settings.infos,
    state: bool = Settings.state,
    family: Family | str | None = Settings.family,
    max_episode_steps: int | None = Settings.max_episode_steps,
    step_timeout_s: float | None = Settings.step_timeout_s,
    reset_timeout_s: float | None = Settings.reset_timeout_s,
    start_timeout_s: float | None = Settings.start_timeout_s,
    close_timeout_s: float = Settings.close_timeout_s,
    max_restarts: int = Settings.max_restarts,
    on_error: str = Settings.on_error,
    on_fault: str = Settings.on_fault,
    journal: bool | str | os.PathLike[str] = Settings.journal,
    check_finite: bool = Settings.check_finite,
    check_masks: bool = Settings.check_masks,
    clip_actions: bool = Settings.clip_actions,
    backend: str = "local",
    transforms: Sequence[Callable[[Game], Game]] = (),
    start_method: str = "spawn",
    recycle_after_episodes: int | None = Settings.recycle_after_episodes,
    recycle_above_mb: float | None = Settings.recycle_above_mb,
    stats_window: int = Settings.stats_window,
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
            usable CPU, but one for `vmas:`, and usually none for an engine on a GPU. In a Ray task,
            actor or trial, only its reserved CPUs count. With 0 the games run in the caller's
            thread, where no deadline can be enforced.
        standby: How many spare instances of its game each env has, which reset while it plays.
            Every instance then gets a worker of its own.
        seed: An int from which each env's seed is derived, or a list that gives env i exactly
            `seed[i]`. `None` takes fresh entropy.
        rank: Which of a run's trainers this is. From an int seed, its env i gets the seed that env
            `rank * num_envs + i` of a single runner would. `None` takes the variable `RANK` where
            `WORLD_SIZE` is set too, as under torchrun, and otherwise 0.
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
        ray_actors: How many Ray actors share the workers. `None` gives one for each node with CPUs,
            or in a placement group for each such bundle.
        ray_options: Ray's options for each actor, such as `num_cpus` or `resources`. Games see only
            the GPUs that `num_gpus` reserves.

    Raises:
        ConfigError: An argument, the game's name or its spaces cannot be used.
        MissingPackageError: A package or a program that is needed is not installed.
        GameError: A game raised while it was being built.
        RestartLimitError: A game kept crashing or hanging while it was being built.
    """
    given = {name: value for name, value in locals().items() if name in names()}
    entries = _for_each_env(game, game_kwargs, num_envs)
    settings = _checked(len(entries), given)
    builders = _builders(entries, transforms, is_list(game_kwargs) or settings.pad)
    order = _order(game, entries, transforms, seed, settings, given)
    # A journal and the check of numbers read every value in the table.
    can_shelve = builders[0].can_shelve and not (settings.journal or settings.check_finite)
    can_shelve &= backend == "local" and len(set(builders)) == 1
    if workers is None and sys.platform != "win32" and builders[0].wants_one_worker:
        workers = 0 if can_shelve and not _needs_workers(settings) else 1
    workers = _workers(workers, settings)
    if can_shelve and workers == 0:
        order = order._replace(is_shelved=True)
    by_row = {row: builders[settings.env_of(row)] for row in range(settings.num_rows)}
    choice("start_method", start_method, ("spawn", "forkserver", "fork"))
    if choice("backend", backend, ("local", "ray")) == "local":
        if ray_actors is not None or ray_options is not None:
            raise ConfigError('ray_actors and ray_options do nothing without backend="ray"')
        return Runner(Engine(_local_host(settings, by_row, workers, start_method), settings, order))
    if start_method == "fork":
        raise ConfigError('a Ray actor has threads, so it cannot use start_method="fork"')
    from vecenv.hosts.remote.ray import ray_host

    actors = optional(require_int, "ray_actors", ray_actors)
    options = without_configs(mapping("ray_options", ray_options))
    host = ray_host(settings, by_row, 1 if workers == 0 else workers, actors, options)
    return Runner(Engine(host, settings, order))


def connect(
    address: str | Sequence[str],
    game: str,
    num_envs: int = 1,
    *,
    token: str | Sequence[str | None] | None = None,
    tls: _Tls | Sequence[_Tls] = None,
    connect_timeout_s: float = 10.0,
    silence_timeout_s: float = 20.0,
    game_kwargs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    workers: int | None = None,
    seed: Seed = None,
    **settings: Any,
) -> Runner:
    """Return a runner whose games run on one or more servers that `vecenv serve` has started.

    The arguments that are not listed here mean what they do in `make`. A lost connection is a fault
    in that server's envs, and each attempt to connect again counts as a restart. An attempt tries
    their own server first, and then moves them to the others.

    Args:
        address: The server's address, as "host:port", or a list of addresses. The envs are dealt
            to those in order. `token` and `tls` may then be lists too, with an entry for each.
        game: The name under which the server offers the game.
        token: The server's token. `None` takes the one that your own server on this machine has
            made, or else the environment variable `VECENV_TOKEN`.
        tls: `True`, `False`, or the path of a certificate to trust. `None` uses TLS for every
            address but loopback.
        connect_timeout_s: How long each attempt to connect waits for the server.
        silence_timeout_s: The connection counts as lost when the server gives no sign of life for
            this long. A slow game does not silence it.
        workers: The number of workers on all servers together. `None` gives one for each of their
            CPUs. A server with envs has at least one, because no game runs in its own process.
        **settings: Any others of `make`, but for `transforms`, `backend`, `start_method` and Ray's.

    Raises:
        ServiceError: A server cannot be reached, is full, or rejects the token.
        ConfigError: An argument cannot be used, a server refuses the game, an option or the size,
            or the servers' games differ.
        GameError: A game raised while it was being built.
    """
    from vecenv.hosts.remote.grpc.channels import targets_for
    from vecenv.hosts.remote.grpc.link import grpc_host

    if unknown := sorted(settings.keys() - names()):
        raise TypeError(f"connect() got an unexpected keyword argument {unknown[0]!r}")
    if not isinstance(game, str):
        raise ConfigError(f"game must be the name of one that the server offers, not {game!r}")
    entries = _for_each_env(game, game_kwargs, num_envs)
    checked = _checked(len(entries), settings)
    order = _order(game, entries, (), seed, checked, settings)
    by_row = [entries[checked.env_of(row)][1] for row in range(checked.num_rows)]
    workers = _workers(workers, checked)
    targets = targets_for(address, token, tls)
    crew = 0 if workers is None else max(workers, 1)
    shares = deal(Share(range(len(entries)), checked.standby + 1, 0, crew), range(len(targets)))
    host = grpc_host(
        targets,
        shares,
        game,
        by_row if is_list(game_kwargs) and len(by_row) > 1 else by_row[0],
        checked,
        positive("connect_timeout_s", connect_timeout_s),
        positive("silence_timeout_s", silence_timeout_s),
    )
    servers = [targets[share.place].name for share in shares for _ in share.envs]
    objection = other_family if is_list(game_kwargs) else unlike
    join = functools.partial(_join_on_servers, order.join, servers * (len(targets) > 1), objection)
    return Runner(Engine(host, checked, order._replace(join=join)))


def _checked(num_envs: int, given: Mapping[str, Any], first_env: int = 0) -> Settings:
    settings = Settings(num_envs=num_envs, log_levels=log_levels(), first_env=first_env, **given)
    if isinstance(settings.journal, str):
        return dataclasses.replace(settings, journal=str(prepare_folder(settings.journal)))
    return settings


def _order(
    game: Any,
    entries: list[_Entry],
    transforms: Sequence[Any],
    seed: Seed,
    settings: Settings,
    given: Mapping[str, Any],
) -> Order:
    origin = None
    if settings.journal:
        games, kwargs = map(list, zip(*entries, strict=True))
        origin = Origin(games, own_copy(kwargs), tuple(transforms), settings.as_plain(TRACED))
    return Order(
        game if isinstance(game, str) else None,
        seed,
        env_seeds(seed, settings.numbers),
        functools.partial(_join, settings),
        given.get("infos", Settings.infos) is not Settings.infos,
        origin,
    )


def _join(settings: Settings, specs: list[GameSpec]) -> GameSpec:
    if settings.pad and differ(specs):
        return joined_spec(specs, settings.family)
    return common_spec(specs)


def _join_on_servers(
    join: Join, servers: Sequence[str], objection: Callable[..., Any], specs: list[GameSpec]
) -> GameSpec:
    """`servers` has the name of each env's, or is empty if there is only one."""
    for env, server in enumerate(servers):
        if (found := objection(specs[env], specs[0])) is not None:
            raise ConfigError(
                f"the game on {server} is unlike that on {servers[0]}: env {env} has {found}. Give "
                "all servers the same version of the game, the same --set, and envs of one family"
            )
    if isinstance(game := join(specs), JoinedSpec):
        raise ConfigError(
            "a server lays out its arrays by one env's roster and sizes, so it cannot pad envs "
            "that differ; connect once for each kind"
        )
    return game


def _needs_workers(settings: Settings) -> bool:
    """Whether the caller has asked for anything that only a worker can do."""
    limits = ["step_timeout_s", "reset_timeout_s", "start_timeout_s"]
    limits += ["recycle_after_episodes", "recycle_above_mb", "standby"]
    return any(getattr(settings, name) not in (None, getattr(Settings, name)) for name in limits)


def _workers(workers: Any, settings: Settings) -> int | None:
    """With standbys every instance gets one, since a reset holds up all games of its process."""
    count = optional(require_int, "workers", workers, 0)
    if settings.standby and count == 0:
        raise ConfigError(
            "standby games reset in processes of their own, so they need workers above 0"
        )
    if settings.standby or count is None:
        return settings.num_rows if settings.standby else None
    if count > settings.num_envs:
        raise ConfigError(f"workers={workers} is more than the {settings.num_envs} envs; lower it")
    return count_within("workers", count, MOST_WORKERS, least=0)


def _local_host(
    settings: Settings, builders: Mapping[int, Builder], workers: int | None, start_method: str
) -> Host:
    if workers is None:
        workers = 0 if sys.platform == "win32" else min(default_workers(), len(builders))
    if workers == 0:
        if settings.recycle_after_episodes or settings.recycle_above_mb:
            raise ConfigError("recycling replaces worker processes, so it needs workers above 0")
        from vecenv.hosts.inline import InlineHost

        return InlineHost(settings, builders)
    from vecenv.hosts.local.host import LocalHost

    return LocalHost(settings, builders, workers, start_method)


def _for_each_env(game: Any, game_kwargs: Any, num_envs: int) -> list[_Entry]:
    """Return each env's game and options. A list of either sets the number of envs."""
    num_envs = count_within("num_envs", num_envs, MOST_ENVS)
    for entries, what in ((game, "factories"), (game_kwargs, "dicts of game_kwargs")):
        if is_list(entries):
            if not entries or num_envs not in (1, len(entries)):
                raise ConfigError(
                    f"got {len(entries)} {what} with num_envs={num_envs}; give one for each env"
                )
            num_envs = len(entries)
    games, kwargs = (each if is_list(each) else [each] * num_envs for each in (game, game_kwargs))
    if len(games) != len(kwargs):
        raise ConfigError(f"got {len(games)} factories and {len(kwargs)} dicts of game_kwargs")
    return [
        (game, mapping("game_kwargs", own) or _NO_KWARGS)
        for game, own in zip(games, kwargs, strict=True)
    ]


def _builders(
    entries: list[_Entry], transforms: Any, may_differ: bool, alone: bool = False
) -> list[GameBuilder]:
    if not is_list(transforms) or not all(map(callable, transforms)):
        raise ConfigError(f"transforms must be a list of callables, not {transforms!r}")
    for transform in transforms:
        if isinstance(transform, type) and not issubclass(transform, Game):
            raise ConfigError(f"give {transform.__name__}(...) in transforms, not the class")
    distinct = {(id(game), id(kwargs)): (game, kwargs) for game, kwargs in entries}
    # One batched game cannot play envs that differ, so each of those gets a game of its own.
    alone |= len(distinct) > 1 and may_differ
    built = {
        key: GameBuilder(factory_for(*entry), tuple(transforms), alone)
        for key, entry in distinct.items()
    }
    return [built[id(game), id(kwargs)] for game, kwargs in entries]


def make_one_of_many(
    game: Any,
    env: int,
    joined: GameSpec | None,
    game_kwargs: Mapping[str, Any],
    transforms: Sequence[Any],
    seed: Seed,
    **given: Any,
) -> Runner:
    """Run one env in this process, with `env` as its id and its game padded to `joined`."""
    entries, settings = _for_each_env(game, game_kwargs, 1), _checked(1, given, env)
    (builder,) = _builders(entries, transforms, False, alone=joined is not None)
    order = _order(game, entries, transforms, seed, settings, given)
    if joined is not None:
        order = order._replace(join=functools.partial(checked_cover, joined))
    return Runner(Engine(_local_host(settings, {0: builder}, 0, ""), settings, order))


def make_in_a_working_mode(game: Any, *arguments: Any, **settings: Any) -> Runner:
    """Call `make`, and call it again in the other auto-reset mode if an engine has only that."""
    try:
        return make(game, *arguments, **settings)
    except ModeError as error:
        if error.working is Autoreset.DISABLED:
            raise
        settings["autoreset"] = error.working
    return make(game, *arguments, **settings)
