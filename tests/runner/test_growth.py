"""Work and memory grow in proportion to the envs and agents. These count; they do not time."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import vecenv


class Idle(vecenv.Game):
    def __init__(self, agents=1):
        unlike = [Box(0, 1 + agent, (1,)) for agent in range(agents)]
        self.spec = vecenv.GameSpec(range(agents), unlike, Discrete(2))

    def reset(self, seed, options):
        return vecenv.Timestep([[0]])

    def step(self, actions):
        return vecenv.Timestep([[0]])


def calls_to_make(envs, agents):
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        vecenv.make(Idle, envs, workers=0, game_kwargs={"agents": agents}).close()
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize(("small", "large"), [((100, 1), (400, 1)), ((2, 50), (2, 200))])
def test_make_is_linear(small, large):
    calls_to_make(*small)  # the first time imports
    assert calls_to_make(*large) < 4.5 * calls_to_make(*small)


@pytest.mark.parametrize("workers", [0, 2])
def test_stepping_ever_other_subsets_keeps_no_memory(workers):
    rng = np.random.default_rng(0)
    with vecenv.make(Idle, 400, workers=workers, start_method="fork") as envs:
        envs.reset()

        def held_after(steps):
            for _ in range(steps):
                ids = rng.permutation(400)[:200]
                envs.send(np.zeros((200, 1), int), ids)
                envs.recv(env_ids=ids)
            gc.collect()
            return tracemalloc.get_traced_memory()[0]

        tracemalloc.start()
        try:
            before, after = held_after(5), held_after(60)
        finally:
            tracemalloc.stop()
    assert after - before < 30_000  # a tuple of the ids, kept for each step, would be 100,000
