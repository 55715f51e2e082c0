"""The adapters with a slot for each agent, on a batch large enough to be lent, with uneven ends."""

import numpy as np
import pytest
from adapter_games import Ladders

import vecenv
from vecenv.adapters import gymnasium, onpolicy

COUNT = 200
ACTIONS = np.zeros(COUNT * 2, int)


def make(**settings):
    return vecenv.make(Ladders, COUNT, workers=0, **settings)


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_kept_last_observations_are_those_that_the_agents_left_with(mode, copy):
    with make(autoreset=mode, copy=copy) as envs:
        env = gymnasium.wrap(envs)
        env.reset()
        steps = [env.step(ACTIONS) for _ in range(12)]
    for t, (obs, _, terminated, truncated, info) in enumerate(steps, 1):
        ended = Ladders.ended(COUNT, t, pause=mode == "next_step")
        assert truncated.nonzero()[0].tolist() == [2 * env for env in ended]
        assert terminated.nonzero()[0].tolist() == [2 * env + 1 for env in ended]
        last = info.get("final_obs", [None] * len(obs)) if mode == "same_step" else obs
        seen = [last[slot][:2].tolist() for slot in (terminated | truncated).nonzero()[0]]
        assert seen == [[env, step] for env in ended for step in (1, Ladders.length(env))]
        if mode == "same_step":
            assert sum(each is not None for each in last) == 2 * len(ended)


def test_a_reset_forgets_who_has_left_in_its_own_games_alone():
    class Fickle(Ladders):
        def reset(self, rows, seeds, options):
            super().reset(rows, seeds, options)
            self.out.alive[rows, 0] = [not given for given in options]

    with vecenv.make(Fickle, 2, workers=0) as envs:
        env = gymnasium.wrap(envs)
        env.reset()
        env.step(np.zeros(4, int))
        env.reset(options={"reset_mask": np.array([True, True, False, False]), "alone": True})
        _, (_, _, terminated, truncated, info) = [env.step(np.zeros(4, int)) for _ in range(2)]
    assert terminated.tolist() == [True, True, False, True]
    assert truncated.tolist() == [False, False, True, False]
    assert [obs[1] for obs in info["final_obs"]] == [0, 2, 1, 3]


def test_an_entry_that_only_some_games_give_reaches_just_their_sub_envs():
    with make() as envs:
        env = gymnasium.wrap(envs)
        env.reset()
        env.step(ACTIONS)
        info = env.step(ACTIONS)[4]["final_info"]
    has_ended = np.isin(np.arange(COUNT), Ladders.ended(COUNT, 2)).repeat(2)
    is_even = (np.arange(COUNT) % 2 == 0).repeat(2)
    assert info["_battle_won"].tolist() == has_ended.tolist()
    assert info["battle_won"].tolist() == (has_ended & is_even).tolist()


@pytest.mark.parametrize("infos", ["all", "none"])
def test_on_policys_infos_are_the_callers_to_keep_and_edit(infos):
    with make(infos=infos) as envs:
        env = onpolicy.wrap(envs)
        env.reset()
        steps = [env.step(ACTIONS.reshape(COUNT, 2))[4] for _ in range(8)]
        totals = envs.stats.per_env()
    every = [info for step in steps for row in step for info in row]
    assert len(set(map(id, every))) == 8 * COUNT * 2
    for t, step in enumerate(steps, 1):
        ended = Ladders.ended(COUNT, t)
        assert [env for env in range(COUNT) if "original_obs" in step[env][0]] == ended
        seen = [step[env][0]["original_obs"][1, :2].tolist() for env in ended]
        assert seen == [[env, Ladders.length(env)] for env in ended]
        winners = [env for env in range(COUNT) if step[env][1]["won"] is True]
        assert winners == [env for env in ended if env % 2 == 0]
    for key in ("battles_game", "battles_won"):
        assert [row[1][key] for row in steps[-1]] == [own[key] for own in totals]
