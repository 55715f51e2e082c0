"""`pgx:` games against Pgx itself, move for move."""

import jax
import numpy as np
import pgx
import pytest
from bare_engines import Bare
from doc_examples import run_page
from pgx import backgammon

import vecenv
from vecenv.games.jax import pgx_rules
from vecenv.games.jax.pgx import GAMES


@pytest.mark.filterwarnings("ignore:.*player_id")
@pytest.mark.parametrize(
    ("game_id", "moves"), [("connect_four", 80), ("leduc_holdem", 30), ("2048", 250)]
)
def test_games_are_the_engines_and_show_only_the_mover(game_id, moves):
    env = pgx.make(game_id)
    init, observe = jax.jit(env.init), jax.jit(env.observe)
    step = jax.jit(lambda key, world, action: env.step(world, action, key))
    with vecenv.make(f"pgx:{game_id}", 4, workers=0, seed=[0, 1, 2, 3]) as envs:
        bares = [Bare(seed, init, step) for seed in envs.seeds]
        batch, worlds, last_rewards = envs.reset(), [bare.reset() for bare in bares], []
        for _ in range(moves):
            for row, world in enumerate(worlds):
                moving = np.arange(env.num_players) == world.current_player
                assert (batch.acting[row] == moving).all() and batch.alive[row].all()
                assert (batch.obs[row, moving] == world.observation).all()
                assert (batch.avail_actions[row, moving] == world.legal_action_mask).all()
                assert not batch.obs[row, ~moving].any()
            batch = envs.step(actions := envs.sample_actions())
            for row, bare in enumerate(bares):
                world = bare.step(worlds[row], actions[row, worlds[row].current_player])
                assert (batch.rewards[row] == world.rewards).all()
                assert (batch.terminated[row] == world.terminated).all()
                assert batch.done[row] == world.terminated and not batch.truncated.any()
                if world.terminated:
                    for player in range(env.num_players):
                        assert (batch.final_obs[row, player] == observe(world, player)).all()
                    last_rewards.append(world.rewards[0])
                worlds[row] = bare.reset() if world.terminated else world
        summary = envs.stats.summary()
    assert summary["episodes"] == len(last_rewards) > 0
    if env.num_players == 2:
        assert summary["p1_wins"] == np.greater(last_rewards, 0).sum()
        assert summary["p2_wins"] == np.less(last_rewards, 0).sum()


def test_a_game_that_the_clock_ends_is_truncated():
    with vecenv.make("pgx:minatar-freeway", workers=0, seed=0) as envs:
        batch = envs.reset()
        while not batch.done[0]:
            batch = envs.step([[1]])
        assert batch.truncated.all() and not batch.terminated.any()
        assert batch.episodes[0].length == envs.spec.max_episode_steps


@pytest.mark.filterwarnings("ignore:.*player_id")
@pytest.mark.parametrize("autoreset", ["same_step", "next_step"])
def test_the_runners_limit_shows_the_waiting_player_its_last_position(autoreset):
    env = pgx.make("connect_four")
    bare = Bare(5, env.init, jax.jit(lambda key, world, action: env.step(world, action, key)))
    settings = {"workers": 0, "seed": [5], "max_episode_steps": 3, "autoreset": autoreset}
    with vecenv.make("pgx:connect_four", **settings) as envs:
        batch = envs.reset()
        for _ in range(2):
            world = bare.reset()
            for column in range(3):
                assert not batch.obs[~batch.acting].any()
                batch, world = envs.step([[column] * 2]), bare.step(world, column)
            assert batch.truncated.all()
            for player in range(2):
                assert (batch.final_obs[0, player] == env.observe(world, player)).all()
            if autoreset == "next_step":
                batch = envs.step([[0, 0]])


def test_in_backgammon_each_player_ends_on_its_own_side_of_the_board():
    with vecenv.make("pgx:backgammon", workers=0, seed=0) as envs:
        batch = envs.reset()
        while not batch.done[0]:
            batch = envs.step(envs.sample_actions())
    loser, winner = batch.final_obs[0, batch.rewards[0].argsort(), :28]
    assert winner[26] == 15 == -loser[27]
    assert (loser == backgammon._flip_board(jax.numpy.array(winner))).all()


def test_a_pgx_that_shows_only_the_movers_side_is_refused(monkeypatch):
    monkeypatch.setattr(type(pgx.make("hex")), "_observe", lambda self, state: None)
    with pytest.raises(vecenv.GameError, match="pip install pgx=="):
        vecenv.make("pgx:hex", workers=0)


def test_the_move_limits_and_the_ids_are_the_engines():
    from pgx import animal_shogi, gardner_chess
    from pgx._src.games import chess, shogi

    for module in (animal_shogi, gardner_chess, chess, shogi):
        game_id = module.__name__.rpartition(".")[2]
        assert pgx_rules.rules_for(game_id).spec.max_episode_steps == module.MAX_TERMINATION_STEPS
    assert set(GAMES) == set(pgx.available_envs())


def test_an_illegal_move_that_is_let_through_loses():
    with vecenv.make("pgx:connect_four", 4, workers=0, seed=0, check_masks=False) as envs:
        batch = envs.reset()
        for _ in range(7):  # a column holds six
            movers, batch = batch.acting, envs.step(np.zeros((4, 2), int))
        assert batch.terminated.all() and (batch.rewards == np.where(movers, -1, 1)).all()


def test_pictures_and_reset_options_are_refused_with_the_reason():
    with vecenv.make("pgx:connect_four", 4, workers=0, game_kwargs={"device": "cpu"}) as envs:
        envs.reset()
        with pytest.raises(vecenv.GameError, match="Pgx draws SVG"):
            envs.render()
        with pytest.raises(vecenv.VecEnvError, match="takes no options at a reset"):
            envs.reset(options={"board": 1})


def test_the_manuals_example_runs():
    assert run_page("games/pgx.md")["envs"].stats.summary()["p1_wins"] > 0
