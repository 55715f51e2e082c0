"""A batch is the caller's: the runner never changes it, and never reads it."""

import gc
import multiprocessing
import os
import sys

import numpy as np
import pytest
from gymnasium import spaces

import vecenv
from vecenv.rollout import Collector
from vecenv.runner.runner import engine_of


class Film(vecenv.Game):
    """Frames filled with the step's number. Action 1 loses the game, and 2 is masked."""

    def __init__(self, size):
        self.space = spaces.Box(0, 255, (size,), np.uint8)
        self.spec = vecenv.GameSpec(["a"], self.space, spaces.Discrete(3), self.space)

    def reset(self, seed, options):
        self.t = 0
        return self.step(None)

    def step(self, actions):
        self.t += 1
        if actions == [1]:
            raise vecenv.GameFault("on cue")
        frame = np.full(self.space.shape, self.t, np.uint8)
        return vecenv.Timestep([frame], state=frame, avail_actions=[[1, 1, 0]])


def film(size, **settings):
    return vecenv.make(Film, 2, game_kwargs={"size": size}, start_method="fork", **settings)


@pytest.mark.parametrize("workers", [0, 2])
def test_large_batches_never_change(workers):
    with film(2**16, workers=workers, autoreset="next_step") as envs:
        batches = [envs.reset()] + [envs.step([[t == 2], [0]]) for t in range(6)]
    assert [batch.obs[0].max() for batch in batches] == [1, 2, 3, 3, 1, 2, 3]
    assert [batch.state[1].min() for batch in batches] == [1, 2, 3, 4, 5, 6, 7]


@pytest.fixture(params=[0, 2], ids="{} workers".format)
def playing(request):
    """Its next step shows 2."""
    with film(4, workers=request.param) as envs:
        envs.reset()
        yield envs


def play(envs, steps):
    for _ in range(steps):
        envs.step([[0], [0]])


def shown(batch):
    return {*batch.obs.flat, *batch.state.flat}


def test_any_number_of_batches_can_be_kept(playing):
    batches = [playing.step([[0], [0]]) for _ in range(20)]
    del batches[::3]
    play(playing, 10)
    assert list(map(shown, batches)) == [{2 + step} for step in range(20) if step % 3]


def test_a_dropped_batchs_memory_is_used_again_once_its_views_have_gone(playing):
    def addresses(steps):
        return {playing.step([[0], [0]]).state.ctypes.data for _ in range(steps)}

    view = playing.step([[0], [0]]).state[:, 1:]
    address = view.ctypes.data - 1
    assert address not in addresses(10) and (view == 2).all()
    del view
    assert address in addresses(10)


def test_a_batch_outlives_its_runner(playing):
    batch = playing.step([[0], [0]])
    playing.close()
    with film(4, workers=2) as others:
        others.reset()
        play(others, 6)
    assert shown(batch) == {2}


def test_a_forked_child_has_a_batch_of_its_own(playing):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    batches = [playing.step([[0], [0]]) for _ in range(2)]

    def child():
        theirs.recv()
        seen = list(map(shown, batches))
        batches[1].obs[...] = 0
        theirs.send(seen)

    (process := context.Process(target=child, daemon=True)).start()
    theirs.close()
    del batches[0]
    play(playing, 10)
    ours.send("look")
    assert ours.recv() == [{2}, {3}] and shown(batches[0]) == {3}
    process.join()


@pytest.mark.parametrize("size", [4, 2**16])
@pytest.mark.parametrize("workers", [0, 2])
def test_editing_a_batch_changes_nothing_else(size, workers):
    with film(size, workers=workers) as envs:
        envs.reset()
        batch = envs.step([[0], [0]])
        for array in (batch.obs, batch.state, batch.alive, batch.acting, batch.env_ids):
            array[...] = 0
        batch.avail_actions[...] = [0, 0, 1]
        assert (envs.observe().obs == 2).all() and (envs.sample_actions() != 2).all()
        cut = envs.step([[1], [0]])
        assert (cut.final_obs[0] == 2).all() and (cut.final_state[0] == 2).all()
        assert cut.truncated.tolist() == [[True], [False]]


class Words(vecenv.Game):
    spec = vecenv.GameSpec(["a"], spaces.Sequence(spaces.Discrete(9)), spaces.Discrete(2))

    def reset(self, seed, options):
        return vecenv.Timestep([[1, 2]])

    def step(self, actions):
        return vecenv.Timestep([[3]], terminated=True, info={"coins": 4})


def test_editing_objects_and_episodes_changes_nothing_else():
    with vecenv.make(Words, workers=0, family=vecenv.Family("words", last="coins")) as envs:
        envs.reset().obs[0, 0].append(9)
        assert envs.observe().obs[0, 0] == [1, 2]
        envs.step([[0]]).episodes[0].figures["coins"] = 0
        assert envs.stats.recent()["coins"] == 4


@pytest.mark.parametrize("way", ["overlap", "first_ready"])
def test_a_policy_may_edit_its_batch(way, monkeypatch):
    def policy(batch):
        marks = batch.env_ids.copy()
        batch.env_ids[...] = batch.obs[...] = 0
        return np.zeros((len(batch), 1), int), {"marks": marks}

    with film(4, workers=2) as envs:
        # Env 0 gets a step ahead, so that its last step comes with one of env 1 that goes on.
        engine, ready = engine_of(envs), map(np.array, [[0], [0, 1], [0, 1], [1]])
        monkeypatch.setattr(engine, "receive", lambda _: engine.wait(next(ready)))
        rollout = vecenv.rollout.Collector(envs, policy, **{way: True}).collect(3)
    assert rollout.extras["marks"].tolist() == [[0, 1]] * 3
    assert rollout.obs[:, 1, 0, 0].tolist() == [1, 2, 3]


def test_keeping_rewards_and_flags_holds_no_block(playing):
    kept, addresses = [], set()
    for _ in range(12):
        batch = playing.step([[0], [0]])
        kept += [batch.rewards, batch.terminated, batch.truncated, batch.done]
        assert batch.state.base is not None  # a plain copy would own its memory
        addresses.add(batch.state.ctypes.data)
    assert len(addresses) == 2


@pytest.mark.parametrize("workers", [0, 2])
def test_a_blocks_last_frames_are_only_its_own_steps_and_no_rollout_holds_it(workers):
    with film(2**17, workers=workers, max_episode_steps=2) as envs:
        envs.reset()
        assert [envs.step([[0], [0]]).final_state.max() for _ in range(2)] == [0, 3]
        envs.step([[0], [0]])
        envs.reset(env_ids=0)
        finals = [envs.step([[0], [0]]).final_state.max(1).tolist() for _ in range(3)]
        assert finals == [[0, 3], [3, 0], [0, 3]]
        addresses = set()

        def policy(batch):
            addresses.add(batch.state.ctypes.data)
            return np.zeros((2, 1), int)

        collector = Collector(envs, policy)
        collector.collect(1)
        addresses.clear()
        assert collector.collect(12).final_state.max((1, 2)).tolist() == [3, 0] * 6
        assert len(addresses) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_kept_batch_holds_only_its_own_part_of_the_shared_memory():
    with film(2**20, workers=2) as envs:
        envs.reset()
        batches = [envs.step([[0], [0]]) for _ in range(3)]
        file = os.dup(engine_of(envs).host._memory)
    try:
        assert os.fstat(file).st_blocks * 512 > 4 * batches[0].obs.nbytes
        del envs, batches[1:]
        gc.collect()
        own = batches[0].obs.nbytes + batches[0].state.nbytes
        assert os.fstat(file).st_blocks * 512 < 1.1 * own and shown(batches[0]) == {2}
    finally:
        os.close(file)


def test_a_forked_child_that_lets_go_of_the_runner_frees_none_of_its_memory():
    runners = [film(4, workers=2)]

    def child():
        runners.clear()
        gc.collect()

    try:
        runners[0].reset()
        (process := multiprocessing.get_context("fork").Process(target=child)).start()
        process.join()
        assert process.exitcode == 0 and shown(runners[0].observe()) == {1}
    finally:
        runners[0].close()
