"""Foresees a setting's time and memory from those that have been measured."""

from __future__ import annotations

from typing import NamedTuple

import psutil

from vecenv.bench.settings import Setting

# What a worker and its keeper take before any game is built.
_WORKER_MB = 50


class _Cost(NamedTuple):
    overhead_s: float  # a runner's life, beyond the time asked for
    memory_mb: float


class Costs:
    """Keeps what each measured setting has cost, in order to judge the next."""

    def __init__(self) -> None:
        self._known: dict[Setting, _Cost] = {}

    def note(self, setting: Setting, overhead_s: float, memory_mb: float) -> None:
        self._known[setting] = _Cost(overhead_s, memory_mb)

    def objection(self, setting: Setting, spare_s: float) -> str | None:
        """Why to skip the setting, if at all. `spare_s` is the time left beyond its rounds."""
        cost = self._foresee(setting)
        options = "--envs and --standby" if setting.standby else "--envs"
        if cost.memory_mb * 1e6 > psutil.virtual_memory().available:
            return f"might not fit in memory; name it with {options} to try it"
        # The recommended setting is started again for its shares, and may be the slowest to start.
        again_s = max(each.overhead_s for each in (cost, *self._known.values()))
        if self._known and cost.overhead_s + again_s > spare_s:
            return f"would take too long; name it with {options} to try it"
        return None

    def _foresee(self, setting: Setting) -> _Cost:
        alike = [each for each in self._known if setting.standby or not each.standby]
        if not alike:
            return _Cost(0, _WORKER_MB * setting.processes if setting.standby else 0)
        if setting.standby:  # nearly all of its cost is in processes
            nearest = max(alike, key=lambda each: (each.processes, -each.games))
            growth = setting.processes / max(nearest.processes, 1)
        else:
            nearest = alike[-1]
            growth = setting.envs / nearest.envs
        overhead_s, memory_mb = self._known[nearest]
        return _Cost(max(growth, 1) * overhead_s, growth * memory_mb)
