"""Large arrays are lent without a copy, and still keep the promise of `copy=True`."""

import os

import numpy as np
import pytest
from gymnasium import spaces

import vecenv


class Film(vecenv.Game):
    """Frames large enough to be lent, filled with the step's number."""

    spec = vecenv.GameSpec(["a"], spaces.Box(0, 255, (2**16,), np.uint8), spaces.Discrete(2))

    def reset(self, seed, options):
        self.t = -1
        return self.step(None)

    def step(self, actions):
        self.t += 1
        if actions == [1]:
            raise vecenv.GameFault("on cue")
        return vecenv.Timestep([np.full(2**16, self.t, np.uint8)])


@pytest.mark.parametrize("workers", [0, 2])
def test_large_arrays_are_lent_and_never_change_while_any_view_is_held(workers):
    rng, held, lent = np.random.default_rng(0), {}, []
    with vecenv.make(Film, 2, workers=workers, start_method="fork") as envs:
        envs.reset()
        for t in range(1, 120):
            obs = envs.step([[0], [0]]).obs
            lent.append(not obs.flags.owndata)
            held[t] = [obs, obs[1, 0, 5:9], memoryview(obs[0, 0]), obs.T[::2]][t % 4]
            if t > 20:
                held = {key: value for key, value in held.items() if rng.random() < 0.5}
            assert all((np.asarray(value) == key).all() for key, value in held.items())
    assert all((np.asarray(value) == key).all() for key, value in held.items())
    assert not any(lent[5:20]), "a caller who keeps every batch gets copies"
    assert sum(lent[20:]) > 80


def test_a_fault_leaves_lent_arrays_alone():
    with vecenv.make(Film, 2, workers=0, autoreset="next_step") as envs:
        batches = [envs.reset()] + [envs.step([[0], [0]]) for _ in range(2)]
        batches += [envs.step([[1], [0]])] + [envs.step([[0], [0]]) for _ in range(2)]
    assert [batch.obs[0, 0, 0] for batch in batches] == [0, 1, 2, 2, 0, 1]
    assert [batch.obs[1, 0, 0] for batch in batches] == [0, 1, 2, 3, 4, 5]


def test_a_forked_child_keeps_what_was_lent():
    with vecenv.make(Film, 2, workers=1) as envs:
        envs.reset()
        obs = envs.step([[0], [0]]).obs
        wait, release = os.pipe()
        if (child := os.fork()) == 0:
            os.read(wait, 1)
            os._exit(int(obs.max()))
        del obs
        for _ in range(9):
            envs.step([[0], [0]])
        os.write(release, b"x")
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
        os.close(wait)
        os.close(release)
