"""`make`: checks the caller's settings and assembles a runner."""

from __future__ import annotations

import enum
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from vecenv.backends import Backend
from vecenv.backends.inline import InlineBackend
from vecenv.cpus import usable_cpus
from vecenv.errors import ConfigError
from vecenv.family import Family, find_family
from vecenv.game import Game
from vecenv.games import names
from vecenv.games.building import GameBuilder
from vecenv.messages import Builder, Rules
from vecenv.runner import Runner, Settings
from vecenv.seeding import Seed, env_seeds
from vecenv.spec import Autoreset, InfoPolicy

Mode = TypeVar("Mode", bound=enum.Enum)
Factory = Callable[..., Any]


def make(
    game: str | Factory | Sequence[str | Factory],
    num_envs: int = 1,
    *,
    game_kwargs: Mapping[str, Any] | None = None,
    workers: int | None = None,
    seed: Seed = None,
    autoreset: str = "same_step",
    copy: bool = True,
    pad: bool = False,
    infos: str = "final",
    family: Family | str | None = None,
    max_episode_steps: int | None = None,
    step_timeout_s: float | None = 60.0,
    reset_timeout_s: float | None = 300.0,
    start_timeout_s: float | None = 600.0,
    close_timeout_s: float = 5.0,
    max_restarts: int = 3,
    on_error: str = "raise",
    check_masks: bool = True,
    clip_actions: bool = False,
    backend: str = "local",
    transforms: Sequence[Callable[[Game], Game]] = (),
    start_method: str = "spawn",
    recycle_after_episodes: int | None = None,
    recycle_above_mb: float | None = None,
    stats_window: int = 100,
) -> Runner:
    """Start `num_envs` instances of a game, and return once all are built.

    Args:
        game: A name `source:id`; a factory; or a list with one of those per env. A factory gets
            the env's seed if it has a parameter `seed` or `env_seed` that is required or `None`.
        game_kwargs: Passed to the factory or the named game.
        workers: Worker processes; by default one per usable CPU. 0 steps in the caller's thread,
            where no deadline can be enforced.
        seed: An int derives a seed per env; a list gives env i exactly `seed[i]`.
        autoreset: "same_step", "next_step" or "disabled", as Gymnasium defines them.
        copy: `False` lends views, which are valid until that env's next step or reset.
        pad: Pads unlike agents into one group. Padded actions are masked.
        infos: Keep the games' infos at episode ends ("final"), always ("all") or never ("none").
        family: Which statistics to keep; by default those that the game suggests.
        max_episode_steps: Truncates longer episodes.
        step_timeout_s, reset_timeout_s, start_timeout_s: Per env; `None` waits for ever. An
            auto-reset, `call` and `render` get the reset deadline.
        close_timeout_s: How long games have to close before their worker is killed.
        max_restarts: Per env, in a row without a finished episode.
        on_error: "restart" treats an exception in game code as a fault.
        check_masks: `False` lets masked actions through.
        clip_actions: Clips continuous actions to their bounds.
        backend: "local".
        transforms: Applied to each game, in order, in its worker; see `vecenv.transforms`.
        start_method: "spawn" and "forkserver" start fresh interpreters. "fork" is quicker and
            shares memory, but is unsafe once the caller has threads.
        recycle_after_episodes, recycle_above_mb: Replace a worker and its games, each between two
            episodes, once a game has played so many or the worker's process tree is so large.
        stats_window: How many recent episodes `stats.recent()` covers.
    """
    builders, name = _builders(game, num_envs, game_kwargs, transforms)
    rules = Rules(
        num_envs=len(builders),
        autoreset=_mode(Autoreset, "autoreset", autoreset),
        infos=_mode(InfoPolicy, "infos", infos),
        family=find_family(family),
        max_episode_steps=_optional(_whole, "max_episode_steps", max_episode_steps),
        restart_on_error=_choice("on_error", on_error, ("raise", "restart")) == "restart",
        start_timeout_s=_optional(_positive, "start_timeout_s", start_timeout_s),
        reset_timeout_s=_optional(_positive, "reset_timeout_s", reset_timeout_s),
        step_timeout_s=_optional(_positive, "step_timeout_s", step_timeout_s),
        close_timeout_s=_positive("close_timeout_s", close_timeout_s),
        recycle_after_episodes=_optional(_whole, "recycle_after_episodes", recycle_after_episodes),
        recycle_above_mb=_optional(_positive, "recycle_above_mb", recycle_above_mb),
    )
    settings = Settings(
        name=name,
        seeds=env_seeds(seed, range(len(builders))),
        copy=bool(copy),
        pad=bool(pad),
        max_restarts=_whole("max_restarts", max_restarts, least=0),
        check_masks=bool(check_masks),
        clip_actions=bool(clip_actions),
        stats_window=_whole("stats_window", stats_window),
    )
    _choice("backend", backend, ("local",))
    _choice("start_method", start_method, ("spawn", "forkserver", "fork"))
    return Runner(local_backend(rules, builders, workers, start_method), rules, settings)


def local_backend(
    rules: Rules, builders: Mapping[int, Builder], workers: int | None, start_method: str
) -> Backend:
    if workers is None:
        workers = 0 if sys.platform == "win32" else min(usable_cpus(), len(builders))
    if _whole("workers", workers, least=0) > len(builders):
        raise ConfigError(f"workers={workers} is more than the {len(builders)} envs; lower it")
    if workers == 0:
        if rules.recycle_after_episodes or rules.recycle_above_mb:
            raise ConfigError("recycling replaces worker processes, so it needs workers above 0")
        return InlineBackend(rules, builders)
    from vecenv.backends.subprocess import SubprocessBackend

    return SubprocessBackend(rules, builders, int(workers), start_method)


def _builders(
    game: Any, num_envs: int, kwargs: Mapping[str, Any] | None, transforms: Sequence[Any]
) -> tuple[dict[int, Builder], str | None]:
    num_envs = _whole("num_envs", num_envs)
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise ConfigError(f"game_kwargs must be a dict, not {kwargs!r}")
    if not isinstance(transforms, (list, tuple)) or not all(map(callable, transforms)):
        raise ConfigError(f"transforms must be a list of callables, not {transforms!r}")
    entries = list(game) if isinstance(game, (list, tuple)) else [game] * num_envs
    if not entries or num_envs not in (1, len(entries)):
        raise ConfigError(
            f"got {len(entries)} factories with num_envs={num_envs}; give one for each env"
        )
    distinct = {id(entry): entry for entry in entries}
    built = {
        key: GameBuilder(_factory(entry, kwargs or {}), tuple(transforms))
        for key, entry in distinct.items()
    }
    name = game if isinstance(game, str) else None
    return {env: built[id(entry)] for env, entry in enumerate(entries)}, name


def _factory(game: Any, kwargs: Mapping[str, Any]) -> Factory:
    if isinstance(game, str):
        return names.resolve(game, kwargs)
    if not callable(game):
        raise ConfigError(
            f"game must be a name or a function that builds one, not a {type(game).__name__}; "
            "each env needs its own, so pass something like `lambda: MyGame()`"
        )
    return names.bind(game, kwargs, getattr(game, "__name__", "the factory"))


def _mode(modes: type[Mode], name: str, value: Any) -> Mode:
    if isinstance(value, enum.Enum):  # ours, or Gymnasium's AutoresetMode
        value = value.name.lower()
    return modes(_choice(name, value, [mode.value for mode in modes]))


def _choice(name: str, value: Any, allowed: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ConfigError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def _whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ConfigError(f"{name} must be an int from {least} up, not {value!r}")
    return int(value)


def _positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) > 0:
        raise ConfigError(f"{name} must be a number above 0, not {value!r}")
    return float(value)


def _optional(check: Callable[[str, Any], Any], name: str, value: Any) -> Any:
    return None if value is None else check(name, value)
