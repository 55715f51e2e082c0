"""`jaxmarl:` games against JaxMARL itself, step for step."""

import jax
import jaxmarl
import numpy as np
import pytest
from bare_engines import Bare, assert_close, by_agent
from doc_examples import run_page
from jaxmarl.environments import overcooked_layouts
from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

import vecenv
from vecenv.games.jax.jaxmarl import GAMES, MAPS, resolve

EAST, STOP = 1, 4


def follow(envs, env, steps, choose=None):
    """Checks observations, rewards and ends. Yields a batch, a row, and the engine's step for it:
    its observations, world and info, and then the observations and world that come next."""
    reset, step = jax.jit(env.reset), jax.jit(env.step_env)
    bares = [Bare(seed, reset, step) for seed in envs.seeds]
    batch, worlds = envs.reset(), []
    for row, bare in enumerate(bares):
        obs, world = bare.reset()
        assert_close(by_agent(batch, "obs", row), obs)
        worlds.append(world)
    for _ in range(steps):
        actions = envs.sample_actions() if choose is None else choose(batch)
        batch = envs.step(actions)
        for row, bare in enumerate(bares):
            own = {
                agent: (actions[name] if isinstance(actions, dict) else actions)[row, member]
                for name, group in envs.spec.groups.items()
                for member, agent in enumerate(group.agents)
            }
            obs, world, rewards, dones, info = bare.step(worlds[row], own)
            assert_close(dict(zip(envs.agents, batch.rewards[row], strict=True)), rewards)
            assert batch.done[row] == dones["__all__"]
            shown, worlds[row] = bare.reset() if batch.done[row] else (obs, world)
            assert_close(by_agent(batch, "obs", row), shown)
            if batch.done[row]:
                assert_close(by_agent(batch, "final_obs", row), obs)
            yield batch, row, (obs, world, info), (shown, worlds[row])


def charge_or_wait(batch):
    """Env 0 stands still. The rest shoot at the first enemy in range, or advance."""
    targets = batch.avail_actions[..., STOP + 1 :]
    actions = np.where(targets.any(-1), STOP + 1 + targets.argmax(-1), EAST)
    actions[0] = STOP
    return np.where(batch.alive, actions, STOP)


def test_smax_has_the_engines_battles_and_the_starcraft_statistics():
    env = jaxmarl.make("HeuristicEnemySMAX", scenario=MAP_NAME_TO_SCENARIO["3m"], max_steps=12)
    masks_of, ends, paid_when_dead = jax.jit(env.get_avail_actions), [], False
    with vecenv.make("jaxmarl:3m", 8, workers=0, seed=0, game_kwargs={"max_steps": 12}) as envs:
        for batch, row, (obs, world, _), (shown, now) in follow(envs, env, 60, charge_or_wait):
            assert_close(by_agent(batch, "avail_actions", row), masks_of(now))
            np.testing.assert_allclose(batch.state[row], shown["world_state"], atol=1e-4)
            assert (batch.alive[row] == now.state.unit_alive[:3]).all()
            allies, enemies = np.split(world.state.unit_alive, 2)
            paid_when_dead |= batch.rewards[row, ~allies].any()
            timed_out = batch.done[row] and allies.any() and enemies.any()
            assert (batch.truncated[row] == timed_out).all()
            assert (batch.terminated[row] == (batch.done[row] and not timed_out)).all()
            if batch.done[row]:
                np.testing.assert_allclose(batch.final_state[row], obs["world_state"], atol=1e-4)
                assert (batch.final_alive[row] == allies).all()
                assert not timed_out or world.state.step == envs.spec.max_episode_steps
                ends.append((allies.sum(), enemies.sum()))
        summary, [picture] = envs.stats.summary(), envs.render(0)
    allies, enemies = np.transpose(ends)
    assert paid_when_dead and (allies == 0).any() and (allies * enemies).any()
    assert summary["battles_won"] == ((allies > 0) & (enemies == 0)).sum() > 0
    assert summary["battles_game"] == len(ends)
    assert summary["dead_allies"] == (3 - allies).sum()
    assert summary["dead_enemies"] == (3 - enemies).sum()
    assert len(np.unique(picture.reshape(-1, 3), axis=0)) == 3  # the ground and two teams


@pytest.mark.parametrize(
    ("game_id", "options", "groups"),
    [
        ("MPE_simple_spread_v3", {}, 1),
        ("MPE_simple_speaker_listener_v4", {"max_steps": 7}, 2),
        ("MPE_simple_tag_v3", {"action_type": "Continuous", "num_adversaries": 2}, 2),
    ],
)
def test_particle_games_are_the_engines_and_end_by_truncation(game_id, options, groups):
    with vecenv.make(f"jaxmarl:{game_id}", 2, workers=0, seed=0, game_kwargs=options) as envs:
        for batch, row, _, _ in follow(envs, jaxmarl.make(game_id, **options), 54):
            assert (batch.truncated[row] == batch.done[row]).all() and not batch.terminated.any()
        assert len(envs.spec.groups) == groups
        assert envs.stats.summary()["mean_length"] == envs.spec.max_episode_steps
        first, second = envs.render()
        assert first.shape == (400, 400, 3) and (first != second).any()


def test_overcooked_is_the_engines_with_its_shaped_rewards():
    env = jaxmarl.make("overcooked", layout=overcooked_layouts["coord_ring"], max_steps=60)
    options = {"layout": "coord_ring", "max_steps": 60}
    with vecenv.make(
        "jaxmarl:overcooked", 2, workers=0, seed=0, infos="all", game_kwargs=options
    ) as envs:
        for batch, row, (_, _, info), _ in follow(envs, env, 125):
            assert batch.infos[row] == info
            assert (batch.truncated[row] == batch.done[row]).all() and not batch.terminated.any()
        assert envs.stats.summary()["mean_length"] == envs.spec.max_episode_steps == 60
        with pytest.raises(vecenv.GameError, match="only SMAX and MPE are drawn"):
            envs.render()


def test_hanabi_is_turn_based():
    env = jaxmarl.make("hanabi")
    masks_of = jax.jit(env.get_legal_moves)
    with vecenv.make("jaxmarl:hanabi", 2, workers=0, seed=0) as envs:
        for batch, row, _, (_, now) in follow(envs, env, 40):
            assert_close(by_agent(batch, "avail_actions", row), masks_of(now))
            assert (batch.acting[row] == now.cur_player_idx).all() and not batch.truncated.any()
        assert envs.stats.summary()["episodes"] > 0


def test_every_id_of_the_engine_is_played_or_refused_with_a_reason():
    assert set(MAPS) == set(MAP_NAME_TO_SCENARIO)
    assert set(GAMES) - set(MAPS) < set(jaxmarl.registered_envs)
    for game_id in set(jaxmarl.registered_envs) - set(GAMES):
        with pytest.raises(vecenv.ConfigError, match=r"is not supported: \w+"):
            resolve(game_id, {})


@pytest.mark.parametrize(
    ("game_id", "options", "message"),
    [
        ("3m", {"max_step": 5}, "no option 'max_step'. Did you mean 'max_steps'"),
        ("3m", {"max_steps": 0}, "max_steps must be an int from 1 up"),
        ("3m", {"num_allies": 4}, "the map sets num_allies"),
        ("3m", {"walls_cause_death": "no"}, "must be True or False"),
        ("3m", {"action_type": "Discrete"}, "Expected 'discrete' or 'continuous'"),
        ("SMAX", {"scenario": "3s5"}, "no scenario '3s5'. Did you mean '3s5z'"),
        ("MPE_simple_spread_v3", {"N": 4}, "no option 'N'"),
        ("MPE_simple_spread_v3", {"local_ratio": "half"}, "must be a number"),
        ("MPE_simple_facmac_3a_v1", {"max_steps": 5}, "no option 'max_steps'"),
        ("overcooked", {"layout": "cramped"}, "Did you mean 'cramped_room'"),
        ("overcooked", {"device": "cpu:9"}, "no device 'cpu:9' here; it has cpu:0"),
    ],
)
def test_bad_options_are_refused(game_id, options, message):
    with pytest.raises(vecenv.GameError) as refusal:
        vecenv.make(f"jaxmarl:{game_id}", workers=0, game_kwargs=options)
    assert message in refusal.value.failure.fact


def test_the_manuals_example_runs():
    assert run_page("games/jaxmarl.md")["envs"].stats.summary()["battles_game"] > 0
