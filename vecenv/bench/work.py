"""The CPU time of an env-step. It is measured in a pass of its own, in which waiting costs none.

The caller and the workers stay awake for a moment as they wait, and torch's threads do too. How
long they do depends on who else wants the cores, so the CPU time of an ordinary run does as well.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from vecenv.bench.neighbours import read_usage, yardstick_us
from vecenv.bench.players import Player, player_for
from vecenv.bench.settings import Job, Result
from vecenv.bench.timing import spread
from vecenv.factory import make_in_a_working_mode
from vecenv.games.registry import names
from vecenv.games.registry.building import GameBuilder
from vecenv.hosts.local import handover, waiter

# Beyond this share of the CPU time, the caller's other threads are a pool, which may be spinning.
_POOL_SHARE = 0.1


def _build_sleeping(builder: GameBuilder, seed: int) -> Any:
    """A factory is the one piece of our own code that a worker can be given to run."""
    waiter.YIELD_S = handover._SOCKET_YIELD_S = 0.0
    return builder(seed)


@contextlib.contextmanager
def _sleeping() -> Iterator[None]:
    before = waiter.YIELD_S, handover._SOCKET_YIELD_S
    with contextlib.ExitStack() as stack:
        if (torch := sys.modules.get("torch")) is not None:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        waiter.YIELD_S = 0.0
        try:
            yield
        finally:
            waiter.YIELD_S, handover._SOCKET_YIELD_S = before


def measure_work(job: Job, modes: Sequence[str], **settings: Any) -> list[Result | None]:
    """For each mode, the CPU times of an env-step and of the yardstick; `None` if unreliable."""
    builder = GameBuilder(names.resolve(job.game, job.game_kwargs))
    factory = functools.partial(_build_sleeping, builder)
    with _sleeping(), make_in_a_working_mode(factory, **settings) as runner:
        runner.reset()
        return [_work(player_for(job, runner, mode), job) for mode in modes]


def _work(player: Player, job: Job) -> Result | None:
    round_s, costs, first_yardstick_us = job.seconds / job.rounds / 2, [], yardstick_us()
    player.play(round_s)
    for _ in range(job.rounds):
        # The caller's own part is read apart, so as to leave out what it costs to read the others'.
        before, own_before = read_usage(), _own_s()
        steps = player.play(round_s).env_steps
        own_s, thread_s = (now - then for now, then in zip(_own_s(), own_before, strict=True))
        used = read_usage().since(before)
        cpu_s = used.cpu_s - used.thread_s + thread_s
        if own_s - thread_s <= _POOL_SHARE * cpu_s:
            costs.append(1e6 * cpu_s / steps)
    player.finish()
    if 2 * len(costs) <= job.rounds or min(costs) <= 0:
        return None
    return {"env_step_us": spread(costs), "yardstick_us": min(first_yardstick_us, yardstick_us())}


def _own_s() -> tuple[float, float]:
    return time.process_time(), time.thread_time()
