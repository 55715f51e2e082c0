"""How the adapters report an agent whose episode ends before its game's."""

import numpy as np
import pytest
from adapter_games import Shifts

import vecenv
from vecenv.adapters import gymnasium, onpolicy


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", ["same_step", "next_step", "disabled"])
def test_a_sub_env_ends_as_its_agent_did(mode, copy):
    with vecenv.make(Shifts, 2, workers=0, autoreset=mode, copy=copy) as envs:
        env = gymnasium.wrap(envs)
        env.reset()
        *earlier, (obs, _, ends, cuts, info) = [env.step(np.zeros(6, int)) for _ in range(4)]
    assert not any(step[2].any() or step[3].any() for step in earlier)
    assert ends.tolist() == [True, False, True] * 2 and cuts.tolist() == [False, True, False] * 2
    last = info["final_obs"] if mode == "same_step" else obs
    assert np.stack(last).ravel().tolist() == [11, 12, 14] * 2


def test_on_policy_is_told_of_one_agents_truncation():
    with vecenv.make(Shifts, workers=0) as envs:
        env = onpolicy.wrap(envs)
        env.reset()
        infos = [env.step(np.zeros((1, 3), int))[4][0] for _ in range(4)]
    bad = [[info["bad_transition"] for info in step] for step in infos]
    assert np.argwhere(bad).tolist() == [[1, 1]]


def test_xuances_classes_never_terminate_a_truncated_agent():
    with vecenv.DummyVecMultiAgentEnv([Shifts], 0) as envs:
        envs.reset()
        steps = [envs.step([dict.fromkeys(envs.agents, 0)]) for _ in range(8)]
    assert not any(terminated[0]["cut"] for _, _, terminated, _, _ in steps)
    assert [truncated[0] for _, _, _, truncated, _ in steps] == [False, False, False, True] * 2
    assert [obs[0]["cut"].item() for obs, *_ in steps] == [11, 12, 12, 12] * 2
    assert [rewards[0]["cut"] for _, rewards, *_ in steps] == [1, 1, 0, 0] * 2
    assert steps[3][2] == [{"out": True, "cut": False, "stays": True}]
