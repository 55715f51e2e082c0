"""PettingZoo 1.18 and gym 0.23: `gym` spaces, no info from `reset`, and one `done` flag."""

import gym
import pytest
from pettingzoo.classic import backgammon_v3, uno_v4
from pettingzoo.mpe import simple_spread_v2
from plain_loops import (
    assert_repeats_by_seed,
    assert_replays,
    old_gym_loop,
    plain_run,
    turn_based_loop,
)

import vecenv

SEEDS = [3, 4, 5]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize(
    ("name", "build"), [("uno", uno_v4.env), ("backgammon", backgammon_v3.env)]
)
def test_card_and_board_games(name, build, by_name, caplog):
    game = f"pettingzoo:{name}" if by_name else build
    with vecenv.make(game, 3, seed=SEEDS, workers=2 * by_name) as envs:
        ends, cuts = assert_replays(envs, plain_run(build, turn_based_loop, SEEDS, 250))
        assert ends > 0 and cuts == 0
        assert_repeats_by_seed(envs, 30)
        assert envs.render() == [None] * 3  # they only print
    assert not caplog.records


@pytest.mark.parametrize("style", ["parallel_env", "env"])
def test_dones_at_max_cycles_are_truncations(style):
    build, moves = getattr(simple_spread_v2, style), 4 if style == "parallel_env" else 12
    with vecenv.make(build, 2, workers=0, game_kwargs={"max_cycles": 4}) as envs:
        envs.reset()
        batches = [envs.step(envs.sample_actions()) for _ in range(2 * moves)]
        assert_repeats_by_seed(envs, moves + 1)
    assert [batch.truncated.all() for batch in batches] == 2 * [*[False] * (moves - 1), True]
    assert not any(batch.terminated.any() for batch in batches)


def test_a_gym_env_whose_reset_takes_the_seed():
    def build():
        return gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 20)

    with vecenv.make(build, 3, seed=SEEDS, workers=0) as envs:
        assert all(assert_replays(envs, plain_run(build, old_gym_loop, SEEDS, 100)))


@pytest.mark.parametrize("uses_it", [True, False])
def test_the_base_classes_seed_counts_only_if_the_game_draws_from_it(uses_it, caplog):
    class Dice(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(10**6), gym.spaces.Discrete(2)

        def reset(self):
            return self.observation_space.sample()

    class FairDice(Dice):
        def reset(self):
            return self.np_random.integers(10**6)

    with vecenv.make(FairDice if uses_it else Dice, workers=0) as envs:
        first, again = (envs.reset(seed=1).obs.item() for _ in range(2))
    assert (first == again) == uses_it == ("not given its seed" not in caplog.text)
