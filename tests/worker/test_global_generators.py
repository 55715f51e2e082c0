"""Each env has its own state of the global generators, and the caller keeps its own."""

import functools
import random
import threading

import engines
import numpy as np
import pytest
from global_luck import DRAWS, Dice, rolls
from gymnasium.spaces import Box, Discrete
from journal_games import GlobalLuck, run

import vecenv
from vecenv.faults import Inject
from vecenv.games.common.seeding import global_states

LATE = 150


@pytest.mark.parametrize("start", [-1, 0, 3, LATE])
@pytest.mark.parametrize("name", DRAWS)
def test_an_env_draws_the_same_whoever_plays_beside_it(name, start):
    game, steps = functools.partial(Dice, DRAWS[name], start), max(start, 0) + 15
    random.gauss(0, 1), np.random.standard_normal()
    before = global_states()
    together = rolls(game, steps, seed=[4, 5, 6])
    assert global_states() == before
    assert np.array_equal(together[:, :1], rolls(game, steps, 1, seed=[4]))
    assert np.array_equal(together[:, 1], rolls(game, steps, 2, seed=[9, 5])[:, 1])
    drawn = together[max(start, 0) :]
    assert len(np.unique(drawn)) == drawn.size


@pytest.mark.parametrize("start", [-1, LATE])
def test_the_number_of_workers_does_not_matter(start):
    game = functools.partial(Dice, DRAWS["many"], start)
    here = rolls(game, LATE + 9)
    assert np.array_equal(here, rolls(game, LATE + 9, workers=2, start_method="spawn"))
    assert np.array_equal(here, rolls(game, LATE + 9, workers=1))


def test_standbys_have_their_own():
    both = [rolls(Dice, standby=1, workers=workers) for workers in (2, 3)]
    assert np.array_equal(*both) and len(np.unique(both[0])) == both[0].size


def test_the_order_of_steps_and_a_neighbours_restart_do_not_matter():
    lose = Inject("lose", step=2, env_ids=0, once=True)
    with vecenv.make(Dice, 3, workers=0, seed=0, transforms=[lose]) as envs:
        envs.reset()
        seen = []
        for env in [0, 0, 1, 0, 2, 2, 0, 1, 1, 2, 1]:
            envs.send([[0]], env_ids=[env])
            batch = envs.recv()
            seen += [batch.obs.item()] if env == 1 else []
        assert len(envs.stats.faults) == 1
    assert seen == rolls(Dice, 4)[1:, 1].tolist()


def test_calls_and_transforms_draw_from_the_envs_own():
    class Noisy(vecenv.GameWrapper):
        def step(self, actions):
            return self.game.step(actions)._replace(rewards=np.random.random())

    def play(num_envs):
        with vecenv.make(
            lambda: Dice(start=999), num_envs, workers=0, seed=0, transforms=[Noisy]
        ) as envs:
            envs.reset()
            rewards = [envs.step(envs.sample_actions()).rewards[0, 0] for _ in range(LATE)]
            return [*rewards, envs.call("roll")[0], envs.call("roll")[0]]

    assert play(1) == play(2) and len(set(play(1))) == LATE + 2


@pytest.mark.parametrize("place", ["constructor", "reset"])
def test_a_game_that_seeds_them_gets_what_it_would_by_itself(place):
    class Seeder(Dice):
        def __init__(self, seed):
            super().__init__(DRAWS["normal"])
            if place == "constructor":
                np.random.seed(seed)

        def reset(self, seed, options):
            if place == "reset" and seed is not None:
                np.random.seed(seed)
            return super().reset(seed, options)

    expected = np.random.RandomState(8).standard_normal(5)
    assert np.array_equal(rolls(Seeder, 4, 2, seed=[7, 8])[:, 1], expected)


def test_a_seed_that_is_fixed_in_the_constructor_makes_no_twins():
    first = rolls(lambda: random.seed(0) or Dice(), 0)
    assert len(np.unique(first)) == 3


@pytest.mark.parametrize("start", [-1, LATE])
def test_a_seed_that_is_given_again_gives_the_same_again(start):
    def play(envs):
        envs.set_attr("age", 0)
        envs.reset(seed=3)
        return [envs.step([[0]]).obs.item() for _ in range(LATE + 3)]

    with vecenv.make(lambda seed: Dice(DRAWS["normal"], start), workers=0, seed=3) as envs:
        assert play(envs) == play(envs)


def test_the_caller_keeps_a_bit_generator_of_its_own_choice():
    expected, usual = rolls(lambda: Dice(DRAWS["numpy"])), np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.PCG64(1))
    try:
        assert np.array_equal(rolls(lambda: Dice(DRAWS["numpy"])), expected)
        assert np.random.random() == np.random.default_rng(1).random()
    finally:
        np.random.set_bit_generator(usual)


def test_the_caller_gets_its_own_back_after_an_interrupt():
    class Interrupted(Dice):
        def step(self, actions):
            self.draw()
            raise KeyboardInterrupt

    before = global_states()
    with pytest.raises(KeyboardInterrupt):
        rolls(Interrupted)
    assert global_states() == before


def test_the_caller_gets_its_own_back_from_runners_in_two_threads():
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def waiting(entered, awaited):
        class Waiting(Dice):
            def step(self, actions):
                entered.set()
                assert awaited.wait(30)
                return super().step(actions)

        return vecenv.make(Waiting, workers=0)

    with waiting(first_in, second_in) as first, waiting(second_in, first_out) as second:
        first.reset(), second.reset()
        before = global_states()
        thread = threading.Thread(target=lambda: first_in.wait(30) and second.step([[0]]))
        thread.start()
        first.step([[0]])
        first_out.set()
        thread.join()
        assert global_states() == before


def test_an_episode_is_resumed_beside_others():
    lose = Inject("lose", episode=2, step=2, env_ids=1, once=True)
    calm = run(GlobalLuck, workers=0, on_fault="resume")
    struck = run(GlobalLuck, workers=0, on_fault="resume", transforms=[lose])
    assert struck[0] == calm[0] and struck[2] == 1


def test_a_checkpoint_and_a_trace_hold_an_episode_that_was_played_beside_others(tmp_path):
    settings = {"workers": 0, "seed": 0, "journal": True}
    with vecenv.make(Dice, 3, **settings) as envs, vecenv.make(Dice, 3, **settings) as other:
        envs.reset()
        last = [envs.step([[0]] * 3) for _ in range(9)][-1]
        envs.save_trace(tmp_path / "trace", 1)
        other.load_state_dict(envs.state_dict())
        assert np.array_equal(other.step([[0]] * 3).obs, envs.step([[0]] * 3).obs)
    assert list(vecenv.replay(tmp_path / "trace", Dice))[-1].obs[0] == last.obs[1]


def test_a_reset_that_only_learnt_the_shapes_does_not_decide_an_episode():
    class Shapeless:
        possible_agents = ("a",)

        def observation_space(self, agent):
            return Box(0, 1, (1,), np.float64)

        def action_space(self, agent):
            return Discrete(2)

        def reset(self, seed=None, options=None):
            self.agents = ["a"]
            return {"a": np.random.random(1)}, {}

        def step(self, actions):
            return *self.reset()[:1], {"a": 0}, {"a": False}, {"a": False}, {}

        def state(self):
            return np.zeros(len(self.agents))

    for journal in (False, True):
        expected = rolls(lambda: Dice(DRAWS["numpy"]), 3, journal=journal)
        assert np.array_equal(rolls(Shapeless, 3, journal=journal), expected)


def test_the_rows_of_a_batched_game_share_one_and_the_user_is_told(caplog):
    class Noisy(engines.Engine):
        def step(self, rows, actions):
            infos = super().step(rows, actions)
            self.out.rewards[rows] = np.random.random((len(rows), 1))
            return infos

    def rewards(game, seed):
        with vecenv.make(game, 2, workers=0, seed=seed) as envs:
            envs.reset()
            return envs.step(envs.sample_actions()).rewards.tolist()

    rewards(engines.Engine, 0)
    assert not caplog.messages
    before = global_states()
    assert rewards(Noisy, 0) == rewards(Noisy, 0) != rewards(Noisy, 1)
    assert global_states() == before and "same num_envs and workers" in caplog.text


def test_a_set_of_strings_has_one_order_in_all_workers():
    class Picker(vecenv.Game):
        spec = vecenv.GameSpec(["a"], Discrete(2), Discrete(2))
        reset = step = None

        def order(self):
            return "".join(set("abcdefghijklmnop"))

    with vecenv.make(Picker, 2, workers=2) as envs:
        assert len(set(envs.call("order"))) == 1
