"""Hands skrl's agents the last frame of a truncated episode.

skrl's trainers give one `next_observations` both to `record_transition`, which bootstraps from it,
and to the next `act`. No env can make that right for both, so the last frame travels with the infos
and is put in its place on the way into `record_transition`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from skrl.multi_agents.torch.ippo import IPPO
from skrl.multi_agents.torch.mappo import MAPPO

# In every step's infos: the arguments of `record_transition` to replace, if any.
OUTCOME_KEY = "final_transition"


@functools.cache
def install() -> None:
    """The steps of other envs pass through unchanged."""
    for kind in (IPPO, MAPPO):
        kind.record_transition = _with_last_frames(kind.record_transition)


def _with_last_frames(record: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(record)
    def record_transition(agent: Any, **transition: Any) -> None:
        if isinstance(infos := transition.get("infos"), Mapping) and OUTCOME_KEY in infos:
            # While it is off, a truncated episode's return runs on into the next episode.
            agent.cfg.time_limit_bootstrap = dict.fromkeys(agent.possible_agents, True)
            transition.update(infos[OUTCOME_KEY])
        record(agent, **transition)

    return record_transition
