"""A batch is the caller's: the runner never changes it, and never reads it."""

import numpy as np
import pytest
from gymnasium import spaces

import vecenv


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
def test_a_policy_may_edit_its_batch(way):
    def policy(batch):
        marks = batch.env_ids.copy()
        batch.env_ids[...] = batch.obs[...] = 0
        return np.zeros((len(batch), 1), int), {"marks": marks}

    with film(4, workers=2) as envs:
        rollout = vecenv.rollout.Collector(envs, policy, **{way: True}).collect(3)
    assert rollout.extras["marks"].tolist() == [[0, 1]] * 3
    assert rollout.obs[:, 1, 0, 0].tolist() == [1, 2, 3]
