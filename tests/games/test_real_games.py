"""Real games give the same values through the runner as in a plain loop, for any worker count."""

import functools
import importlib

import gymnasium
import numpy as np
import pytest
from plain_loops import assert_replays, gymnasium_loop, parallel_loop, plain_run, turn_based_loop

import vecenv
from vecenv.games.pettingzoo.names import installed_games

SEEDS = [11, 12, 13, 14, 15]

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def pettingzoo_env(stem, style, **kwargs):
    versions = installed_games()[stem]
    return getattr(importlib.import_module(versions[max(versions)]), style)(**kwargs)


def backgammon():
    import shimmy

    class Repeatable(shimmy.OpenSpielCompatibilityV0):
        """shimmy takes fresh entropy at every unseeded reset, so no two runs would agree."""

        seed_every_reset = False

        def reset(self, seed=None, options=None):
            super().reset(int(self.np_random.integers(2**31)) if seed is None else seed)

    return Repeatable(game_name="backgammon")


def parallel(stem, steps=27, **kwargs):
    build = functools.partial(pettingzoo_env, stem, "parallel_env", **kwargs)
    return f"pettingzoo:{stem}", kwargs, build, parallel_loop, steps


def poker(stem):
    return (
        f"pettingzoo:{stem}",
        {},
        functools.partial(pettingzoo_env, stem, "env"),
        turn_based_loop,
        20,
    )


def gym(env_id, steps, limit=None, **kwargs):
    build = functools.partial(gymnasium.make, env_id, disable_env_checker=True, **kwargs)
    return f"gym:{env_id}", kwargs, build, functools.partial(gymnasium_loop, limit=limit), steps


CASES = {
    "spread": parallel("simple_spread"),
    "adversary": parallel("simple_adversary", continuous_actions=True),
    "crypto": parallel("simple_crypto"),
    "speaker_listener": parallel("simple_speaker_listener"),
    "world_comm": parallel("simple_world_comm"),
    "multiwalker": parallel("multiwalker", 130, terminate_on_fall=False, max_cycles=120),
    "leduc": poker("leduc_holdem"),
    "limit_holdem": poker("texas_holdem"),
    "no_limit_holdem": poker("texas_holdem_no_limit"),
    "backgammon": (backgammon, {}, backgammon, turn_based_loop, 150),
    "lbforaging": gym("lbforaging:Foraging-8x8-2p-1f-v3", 55, limit=50),
    "rware": gym("rware:rware-tiny-2ag-v2", 12, limit=10, max_steps=10),
    "cartpole": gym("CartPole-v1", 40),
}


@functools.cache
def run_of(case):
    _, _, build, loop, steps = CASES[case]
    return plain_run(build, loop, SEEDS, steps)


@pytest.mark.parametrize("workers", [0, 1, pytest.param(2, marks=pytest.mark.slow), 5])
@pytest.mark.parametrize("case", CASES)
def test_same_values_as_a_plain_loop(case, workers):
    game, kwargs = CASES[case][:2]
    # Fresh interpreters spend the test importing, so only the two workers start that way.
    method = "spawn" if workers == 2 else "fork"
    settings = {"workers": workers, "start_method": method, "state": case != "multiwalker"}
    with vecenv.make(game, 5, game_kwargs=kwargs, seed=SEEDS, **settings) as envs:
        assert_replays(envs, run_of(case))


def test_the_walkers_do_fall_mid_episode():
    rows = [row for step in run_of("multiwalker") for row, _ in step]
    assert any(0 < len(row["alive"]) < 3 for row in rows)


def test_multiwalker_keeps_the_state_before_the_fall_that_ends_it(caplog):
    with vecenv.make("pettingzoo:multiwalker", workers=0, seed=1) as envs:
        batch = envs.reset()
        while not batch.done[0]:
            before, batch = batch, envs.step(envs.sample_actions())
    assert before.state.any() and (batch.final_state == before.state).all()
    assert "state() raised AttributeError" in caplog.text


def test_multiwalker_has_no_state_for_those_who_walk_on_after_a_fall():
    options = {"terminate_on_fall": False}
    with vecenv.make("pettingzoo:multiwalker", workers=0, seed=1, game_kwargs=options) as envs:
        envs.reset()
        with pytest.raises(vecenv.GameError, match="state=False"):
            for _ in range(500):
                envs.step(envs.sample_actions())


def test_the_spec_names_the_version_and_a_game_renders_without_being_asked_beforehand():
    with vecenv.make("pettingzoo:simple_spread", workers=0) as envs:
        assert (
            envs.spec.name == f"pettingzoo:simple_spread_v{max(installed_games()['simple_spread'])}"
        )
        assert envs.spec.max_episode_steps == 25
        envs.reset()
        (frame,) = envs.render()
        assert frame.ndim == 3 and frame.std() > 0
        envs.set_attr("max_cycles", 2)
        assert [envs.step(envs.sample_actions()).done[0] for _ in range(2)] == [False, True]


def test_masks_in_a_gymnasium_info():
    with vecenv.make("gym:Taxi", 2, workers=0, seed=0, infos="all") as envs:
        batch = envs.reset()
        masks = [info["action_mask"] for info in batch.infos]
        assert batch.avail_actions[:, 0].tolist() == np.array(masks, bool).tolist()
        assert not batch.avail_actions.all()
