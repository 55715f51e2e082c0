"""What the adapters for Gymnasium-style envs share: resetting, rendering, closing and masks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from vecenv.games.common.introspection import (
    close_env,
    options_for,
    render_rgb,
    reset_takes_seed,
    takes,
    takes_any,
)
from vecenv.games.common.probing import resetting_early
from vecenv.games.common.seeding import Seeding, building_seed, global_states
from vecenv.games.common.smac_guard import guard_client
from vecenv.spec.game import Game
from vecenv.spec.wrappers import layers
from vecenv.supervisor.env_context import has_standbys

_LIMIT_NAMES = (
    "_max_episode_steps",
    "max_episode_steps",
    "max_steps",
    "episode_limit",
    "max_cycles",
)


class ForeignGame(Game):
    """The base of the games that wrap another library's `env`."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.core = getattr(env, "unwrapped", env)
        self._early_reset: tuple[int | None, Any] | None = None  # its seed and its result
        self._after_early_reset: list[bytes] | None = None  # the global generators, if it drew
        self._seeding = Seeding(env)
        self._takes_seed: bool | None = None
        self._smac = guard_client(env)
        self._latest_reset: Any = None

    @property
    def source(self) -> Any:
        return self.env

    def reset_env(self, seed: int | None, options: Mapping[str, Any] | None) -> Any:
        """Call the env's `reset` with what it accepts."""
        if seed is None and options is None and self._early_reset is None and self._smac is None:
            return self.env.reset()
        early, self._early_reset = self._early_reset, None
        if early is not None and early[0] == seed and options is None and self._draws_go_on():
            return early[1]
        is_unplayed = self._smac is not None and self._smac.is_unplayed
        if is_unplayed and self._latest_reset is not None and has_standbys() and not options:
            # The runner resets a standby again after a change, but SMAC is never reset twice in a
            # row. A wrapper's result cannot be read again as SMAC's own can, so it was kept.
            return self._latest_reset
        arguments = options_for(self.env, options)
        if seed is not None:
            if self._takes_seed is None:
                self._takes_seed = self.accepts_seed()
            self._seeding.give(seed, self._takes_seed)
            if self._takes_seed:
                arguments["seed"] = seed
        result = self.env.reset(**arguments)
        self._latest_reset = None if self._smac is None else result
        return result

    def reset_early(self, why: str) -> Any:
        """Reset in order to learn a shape. If it can, this also serves as the first reset.

        Args:
            why: Ends the sentence "vecenv reset it as it was built, ...", should the reset raise.
        """
        seed, before = building_seed.get(), global_states()
        with resetting_early(why):
            self._early_reset = seed, self.reset_env(seed, None)
        self._after_early_reset = None if (after := global_states()) == before else after
        return self._early_reset[1]

    def take_early_reset(self, earlier: ForeignGame) -> None:
        """Begin with the reset that `earlier` gave the same env, unless there was a later one."""
        if self._early_reset is None:
            self._early_reset, self._seeding = earlier._early_reset, earlier._seeding
            self._after_early_reset = earlier._after_early_reset

    def _forget_reset(self) -> None:
        """The worker calls this after `set_attr` or `call`. SMAC is never reset twice in a row."""
        if self._smac is None or not self._smac.is_unplayed:
            self._early_reset = None

    def _draws_go_on(self) -> bool:
        """False if the early reset drew from global generators that have been seeded since."""
        return self._after_early_reset is None or self._after_early_reset == global_states()

    def accepts_seed(self) -> bool:
        resets = [getattr(layer, "reset", None) for layer in layers(self.env)]
        return reset_takes_seed(self.env) or all(map(takes_any, resets))

    def render(self) -> Any:
        if self._mode_cannot_reach_core():
            return self.core.render(mode="rgb_array")
        metadata = getattr(self.core, "metadata", None) or {}
        modes = metadata.get("render_modes", ())
        if getattr(self.core, "render_mode", "") is not None or "rgb_array" not in modes:
            try:
                return render_rgb(self.env)
            except NotImplementedError:
                return None
            except AssertionError:  # how games from before Gymnasium refuse a mode
                if "rgb_array" in (*modes, *metadata.get("render.modes", ())):
                    raise
                return None
        # Built without a mode, as is usual for training. Most games read it only when they draw.
        self.core.render_mode = "rgb_array"
        try:
            return self.env.render()
        finally:
            self.core.render_mode = None

    def _mode_cannot_reach_core(self) -> bool:
        """lbforaging and rware keep `render(mode)`, and Gymnasium's wrappers pass no mode on."""
        *wrappers, core = (getattr(layer, "render", None) for layer in layers(self.env))
        modules = {getattr(render, "__module__", "").partition(".")[0] for render in wrappers}
        return modules == {"gymnasium"} and takes(core, "mode")

    def close(self) -> None:
        close_env(self.env)


def any_limit(core: Any) -> int | None:
    """The env's own time limit, under any of the names that games give it."""
    return declared_limit(core, *_LIMIT_NAMES)


def declared_limit(env: Any, *names: str) -> int | None:
    for name in names:
        value = getattr(env, name, None)
        if isinstance(value, (int, float)) or hasattr(value, "__index__"):
            limit: Any = value
            if 0 < limit < 2**62:
                return int(limit)
    return None
