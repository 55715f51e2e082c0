"""Work and memory grow in proportion to the envs and agents. These count; they do not time."""

import gc
import re
import sys
import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import vecenv
from vecenv.rollout import Collector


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


def lines_to_collect(count, way):
    """In the code that picks and stores rows. A search for each row would show as its loop."""
    counted, lines = re.compile(r"vecenv/(rollout/|runner/batch)"), []

    def trace(frame, event, _):
        if counted.search(frame.f_code.co_filename):
            lines.append(event)
            return trace

    def policy(batch):
        return np.zeros((len(batch), 1), int)

    with vecenv.make("mpe:simple", count, workers=0, max_episode_steps=2) as envs:
        lineup = vecenv.Lineup(envs, {"even": policy, "odd": policy})
        lineup.assign("even")
        lineup.assign("odd", range(1, count, 2))
        collector = Collector(
            envs, lineup if way == "lineup" else policy, first_ready=way != "lineup"
        )
        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            rollout = collector.collect(2)
        finally:
            sys.settrace(earlier)
    assert rollout.done[-1].all()
    return len(lines)


@pytest.mark.parametrize("way", ["lineup", "first_ready"])
def test_collecting_runs_no_python_for_each_env(way):
    assert lines_to_collect(200, way) == lines_to_collect(50, way) > 0


class Name(str):
    """Counts its comparisons, of which a search through a list makes one for each item."""

    comparisons = 0
    __hash__ = str.__hash__

    def __eq__(self, other):
        Name.comparisons += 1
        return super().__eq__(other)


class Crowd(vecenv.Game):
    def __init__(self, agents):
        names = [Name(f"{side}_{n}") for side in ("red", "blue") for n in range(agents // 2)]
        self.spec = vecenv.GameSpec(names, Discrete(1), Discrete(2))

    def reset(self, seed, options):
        return vecenv.Timestep([0] * len(self.spec.agents))

    def step(self, actions):
        return vecenv.Timestep([0] * len(actions), terminated=True)


def test_a_tournament_searches_no_list_of_agents():
    with vecenv.make(Crowd, 4, workers=0, game_kwargs={"agents": 200}) as envs:
        assert type(envs.agents[0]) is Name
        Name.comparisons = 0
        standings = vecenv.tournament(envs, dict.fromkeys("ab", envs.sample_actions), 8)
    assert standings["a"]["b"]["draws"] == 8 and Name.comparisons < 10 * 200
