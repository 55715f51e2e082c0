"""`vmas:` games against VMAS itself."""

import random
import signal

import numpy as np
import pytest
import torch
import vmas
from tensors import assert_a_device_changes_nothing, on_each_device, shelve_on_any_device
from vector_envs import SEEDS, assert_survives, command
from vmas.scenarios.mpe import simple

import vecenv
from vecenv import ConfigError, GameError
from vecenv.games.registry.names import load
from vecenv.games.vmas import scenarios

SAME, NEXT, OFF = MODES = "same_step", "next_step", "disabled"


def make(scenario, options=None, **settings):
    settings = {"workers": 0, "seed": SEEDS, **settings}
    return vecenv.make(f"vmas:{scenario}", 4, game_kwargs=options, **settings)


def by_agent(envs, arrays):
    """From a dict by group to a list in the order of the roster."""
    found = {
        agent: arrays[name][:, member]
        for name, group in envs.spec.groups.items()
        for member, agent in enumerate(group.agents)
    }
    return [found[agent] for agent in envs.agents]


def assert_shows(envs, batch, field, tensors, rows=slice(None)):
    arrays = {name: getattr(group, field) for name, group in batch.groups.items()}
    for ours, theirs in zip(by_agent(envs, arrays), tensors, strict=True):
        np.testing.assert_array_equal(ours[rows], theirs.numpy()[rows], field)


def reset_rows(bare, rows):
    if rows.all():
        return bare.reset()
    return [bare.reset_at(row) for row in np.flatnonzero(rows).tolist()][-1]


def play_beside_vmas(scenario, options, mode, steps):
    """Gives how many steps terminated only some of the envs, and how many truncated any."""
    built = load(scenario)() if "." in scenario else scenario
    bare = vmas.make_env(built, 4, seed=SEEDS[0], terminated_truncated=True, **options)
    idle, uneven, cut = np.zeros(4, bool), 0, 0
    with make(scenario, options, autoreset=mode, infos="all") as envs:
        assert_shows(envs, envs.reset(), "obs", bare.reset(seed=SEEDS[0]))
        for _ in range(steps):
            batch = envs.step(actions := envs.sample_actions(envs.observe()))
            if idle.all():
                assert_shows(envs, batch, "obs", bare.reset())
                idle = batch.done
                continue
            grouped = actions if isinstance(actions, dict) else dict.fromkeys(batch.groups, actions)
            chosen = list(map(torch.tensor, by_agent(envs, grouped)))
            obs, rewards, terminated, truncated, infos = bare.step(chosen)
            done = (terminated | truncated).numpy() & ~idle
            assert batch.done.tolist() == done.tolist()
            assert_shows(envs, batch, "rewards", rewards, ~idle)
            assert_shows(envs, batch, "terminated", [terminated] * len(obs), ~idle)
            assert_shows(envs, batch, "truncated", [truncated] * len(obs), ~idle)
            assert_shows(envs, batch, "final_obs", obs, done)
            assert_shows(envs, batch, "obs", obs, ~idle & ~(done & (mode == SAME)))
            for row in np.flatnonzero(~idle):
                for key, values in infos[0].items():
                    assert np.array_equal(batch.infos[row][envs.agents[0]][key], values[row])
            if (due := idle if mode == NEXT else done).any():
                if mode == OFF:
                    envs.reset(env_ids=due)
                assert_shows(envs, envs.observe(), "obs", reset_rows(bare, due), due)
            idle = done & (mode == NEXT)
            uneven, cut = uneven + (0 < terminated.sum() < 4), cut + truncated.any()
    return uneven, cut


@pytest.mark.parametrize(
    ("scenario", "options"),
    [
        ("simple_spread", {"continuous_actions": False, "n_agents": 4}),
        ("simple_world_comm", {"continuous_actions": True}),
        ("simple_speaker_listener", {"continuous_actions": False}),
        ("simple_reference", {"continuous_actions": False, "multidiscrete_actions": True}),
        ("navigation", {"device": "cpu"}),
        ("football", {}),
    ],
)
def test_it_plays_as_vmas_does(scenario, options):
    assert play_beside_vmas(scenario, {"max_steps": 3, **options}, SAME, 7)[1] == 2


class Cliff(simple.Scenario):
    def done(self):
        return self.world.agents[0].state.pos[:, 0] > 0.4

    def info(self, agent):
        return {"place": agent.state.pos}


@pytest.mark.parametrize("mode", MODES)
def test_episodes_that_end_apart(mode):
    uneven, cut = play_beside_vmas(f"{__name__}.Cliff", {"max_steps": 4}, mode, 30)
    assert uneven and cut


def test_envs_that_end_together_are_reset_in_one_call(monkeypatch):
    monkeypatch.delattr(vmas.simulator.environment.Environment, "reset_at")
    for mode in (SAME, NEXT):
        with make("simple", {"max_steps": 2}, autoreset=mode) as envs:
            envs.reset()
            for _ in range(5):
                envs.step(envs.sample_actions())
            assert envs.stats.summary()["episodes"] == 8


def test_seeds_repeat_whatever_else_plays_in_the_process():
    def views(envs, between=lambda: None):
        seen = [envs.reset(seed=1).obs]
        for _ in range(5):
            between()
            seen.append(envs.step(envs.sample_actions()).obs)
        return np.array(seen)

    with make("simple", {"max_steps": 2}) as envs, make("simple") as other:
        alone = views(envs)
        np.testing.assert_array_equal(views(envs, other.reset), alone)
        assert not np.array_equal(envs.reset(seed=2).obs, alone[0])


@pytest.mark.parametrize(
    ("options", "limit", "length"), [({}, 103, 103), ({}, 4, 4), ({"max_steps": 5}, 103, 5)]
)
def test_the_default_limit_gives_way_to_the_runners(options, limit, length):
    with make("simple", options, max_episode_steps=limit) as envs:
        assert vecenv.evaluate(envs, envs.sample_actions, episodes=4)["mean_length"] == length


def test_a_setting_takes_effect_or_is_refused():
    with make("balance") as envs:
        for name in ("n_agents", "package_mass"):
            with pytest.raises(vecenv.VecEnvError, match="give it in game_kwargs"):
                envs.set_attr(name, 2)
        assert envs.get_attr("n_agents") == [3] * 4
        envs.set_attr("max_steps", 2)
        assert vecenv.evaluate(envs, envs.sample_actions, episodes=4)["mean_length"] == 2


@pytest.mark.parametrize(
    "scenario",
    [
        *("asym_joint", "ball_trajectory", "buzz_wire"),
        *("joint_passage", "joint_passage_size", "waterfall"),
    ],
)
def test_a_reset_leaves_the_joints_of_the_other_envs_alone(scenario):
    def others(resets):
        options = {"obs_noise": 0} if scenario == "asym_joint" else {}  # a reset shifts the draws
        with make(scenario, options, autoreset=OFF) as envs:
            envs.reset()
            for step in range(5):
                if resets and step == 3:
                    envs.reset(env_ids=[0])
                batch = envs.step(envs.sample_actions(envs.observe()))
            return [group.obs[1:].tolist() for group in batch.groups.values()]

    assert others(True) == others(False)


def callers_generators():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


def test_the_callers_generators_are_left_alone_even_by_an_error(monkeypatch):
    seeded = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    before = callers_generators()
    with make("simple") as envs:
        envs.reset()
        with pytest.raises(GameError, match="out of its range"):
            envs.step(np.full((4, 1, 2), 9.0))
    assert callers_generators() == before and not seeded


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_the_game_has_a_generator_of_its_own():
    before = torch.cuda.get_rng_state()
    with make("simple", {"device": "cuda"}) as envs:
        first, second = envs.reset().obs, envs.reset().obs
        assert torch.equal(torch.cuda.get_rng_state(), before) and (first != second).any()
        np.testing.assert_array_equal(envs.reset(seed=SEEDS).obs, first)


def test_by_default_a_seed_gives_the_same_episodes_on_any_number_of_cpus():
    with make("simple", workers=None) as envs, make("simple") as alone:
        np.testing.assert_array_equal(envs.reset().obs, alone.reset().obs)


class OneReward(simple.Scenario):
    def reward(self, agent):
        return super().reward(agent)[:1]


def test_one_reward_for_all_envs_is_not_spread_over_them():
    with make(f"{__name__}.OneReward") as envs:
        envs.reset()
        with pytest.raises(GameError, match=r"reward has shape \(1,\), expected \(4,\)"):
            envs.step(envs.sample_actions())


class Nested(simple.Scenario):
    def observation(self, agent):
        return {"place": agent.state.pos, "more": {"speed": agent.state.vel}}


def test_a_scenario_of_ones_own_with_nested_observations():
    with make(f"{__name__}.Nested") as envs:
        envs.reset()
        obs = envs.step(np.ones((4, 1, 2))).obs
        assert obs["place"].shape == (4, 1, 2) and (obs["more"]["speed"] > 0).all()
        assert envs.spec.max_episode_steps == 100


def test_each_env_has_a_picture():
    with make("simple") as envs:
        envs.reset()
        first, second = envs.render([0, 1])
    assert first.shape == (700, 700, 3) and (first != second).any()


@pytest.mark.parametrize(
    ("scenario", "options", "error", "message"),
    [
        ("balanse", {}, ConfigError, "Did you mean 'balance'"),
        ("balance", {"seed": 1}, ConfigError, "no option 'seed'"),
        ("balance", {"max_steps": 0}, ConfigError, "max_steps"),
        ("balance", {"continuous_actions": "no"}, ConfigError, "True or False"),
        ("balance", {"agents": 2}, GameError, "no such option: {'agents': 2}"),
        ("balance", {"device": "nowhere"}, GameError, "nowhere"),
    ],
)
def test_mistakes_are_named(scenario, options, error, message):
    with pytest.raises(error, match=message):
        make(scenario, options)


def test_what_vmas_cannot_do_is_refused():
    with pytest.raises(GameError, match=r"batched engine.*vmas:SCENARIO"):
        vecenv.make(lambda: vmas.make_env("simple", 4), workers=0)
    with make("simple") as envs:
        envs.reset()
        with pytest.raises(ConfigError, match="for all of them"):
            envs.send(np.zeros((1, 1, 2)), [0])
        with pytest.raises(GameError, match="takes no options"):
            envs.reset(options={"level": 1})


def test_every_scenario_has_a_name():
    assert scenarios() == sorted(vmas.scenarios + vmas.mpe_scenarios + vmas.debug_scenarios)


def test_a_crash_and_a_hang_are_survived():
    with make("simple", {"max_steps": 5}, workers=2, step_timeout_s=2) as envs:
        assert_survives(envs, signal.SIGKILL)
        assert_survives(envs, signal.SIGSTOP)


def test_the_commands_work():
    assert command("run", "vmas:simple_tag", "--steps", 100, "--workers", 0)["episodes"] == 8
    assert not command("check", "vmas:simple", "--steps", 200)["findings"]


@on_each_device
@pytest.mark.parametrize("scenario", ["balance", "simple_tag"])
def test_shelved_frames_give_the_rollouts_that_a_worker_gives(scenario, device, monkeypatch):
    shelve_on_any_device(monkeypatch, vecenv.games.vmas)
    options = {"max_steps": 5, "device": device}
    assert_a_device_changes_nothing(lambda n: make(scenario, options, workers=n), device, 12)
