"""Which modes and calls a batched game can honour, by what its spec declares."""

from __future__ import annotations

from typing import Any

from vecenv.errors import ConfigError
from vecenv.spec.game import GameSpec
from vecenv.spec.groups import Autoreset


class ModeError(ConfigError):
    """The game cannot honour the reset mode. `working` is one that it can."""

    working: Autoreset


def takes_any_rows(game: GameSpec) -> bool:
    return game.steps_subsets and game.resets_subsets


def restarts_ended_rows(game: GameSpec) -> bool:
    """Whether a row whose episode the game has ended can begin another, while the rest wait."""
    by_stepping = game.resets_itself == "next_step" and game.steps_subsets
    return game.resets_subsets or game.resets_itself == "same_step" or by_stepping


def working_modes(game: GameSpec) -> list[Autoreset]:
    restarts = restarts_ended_rows(game)
    works = {
        Autoreset.SAME_STEP: restarts,
        Autoreset.NEXT_STEP: game.resets_itself == "next_step" or (restarts and game.steps_subsets),
        Autoreset.DISABLED: restarts or game.resets_itself is None,
    }
    return [mode for mode in Autoreset if works[mode]]


def check_settings(game: GameSpec, settings: Any) -> None:
    if takes_any_rows(game) or settings.num_envs == 1:
        return
    cannot = [
        verb
        for verb, can in (("step", game.steps_subsets), ("reset", game.resets_subsets))
        if not can
    ]
    fact = f"the game cannot {' or '.join(cannot)} some of its envs without the others"
    if settings.journal:
        raise ConfigError(
            f"{fact}, so no episode of it can be played again by itself; leave journal and "
            'on_fault="resume" out'
        )
    if game.seed_every_reset:
        raise ConfigError(f"{fact}, so it cannot have a seed for each; drop seed_every_reset")
    if settings.autoreset not in (modes := working_modes(game)):
        working = " or ".join(f'autoreset="{mode.value}"' for mode in modes)
        error = ModeError(f'{fact}, so "{settings.autoreset.value}" cannot work; pass {working}')
        error.working = modes[0]
        raise error
    if settings.recycle_after_episodes or settings.recycle_above_mb:
        raise ConfigError(f"{fact}, so they cannot be recycled one by one; drop recycle_*")
    cut = settings.max_episode_steps or (game.max_episode_steps and not game.truncates_itself)
    can_cut = game.resets_subsets and (
        game.steps_subsets or settings.autoreset is Autoreset.SAME_STEP
    )
    if cut and not can_cut and settings.autoreset is not Autoreset.DISABLED:
        other_way = ', or pass autoreset="same_step"' if game.resets_subsets else ""
        raise ConfigError(
            f"{fact}, so the runner cannot cut an episode short; in place of max_episode_steps, "
            f"give the game a time limit of its own{other_way}"
        )


def refusal(verb: str) -> ConfigError:
    return ConfigError(
        f"the game cannot {verb} some of its envs without the others; "
        f"call {verb}() for all of them, without env_ids"
    )
