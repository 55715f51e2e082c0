"""Gymnasium's vector envs, from a factory, play as they do alone and as their single envs do."""

import signal

import gymnasium
import numpy as np
import pytest
from conformance import assert_same, contents
from gymnasium import spaces
from making import make
from old_gymnasium import HAS_MODES, needs_modes
from vector_envs import (
    SEEDS,
    assert_plays_as,
    assert_survives,
    cart_poles,
    command,
    of_single_envs,
)

import vecenv
from vecenv import ConfigError, GameError
from vecenv.adapters.xuance.envs import DummyVecMultiAgentEnv

SAME, NEXT, OFF = MODES = "same_step", "next_step", "disabled"
WORKING = {"NextStep": MODES, "SameStep": (SAME, OFF), "Disabled": (SAME, OFF)}
if not HAS_MODES:
    WORKING = {None: (NEXT,)}


def four_of(game, game_kwargs=None, **settings):
    return make(game, 4, game_kwargs=game_kwargs, **{"workers": 0, "seed": SEEDS} | settings)


def played(envs):
    with envs:
        seen = [contents(envs.reset())]
        for _ in range(16):
            seen.append(contents(batch := envs.step(envs.sample_actions(envs.observe()))))
            if envs.autoreset == OFF and batch.done.any():
                seen.append(contents(envs.reset(env_ids=batch.done)))
        assert envs.stats.summary()["episodes"] >= 4
        return seen


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("own_mode", WORKING)
@pytest.mark.parametrize(("kind", "workers"), [("sync", 0), ("async", 2)])
def test_a_mode_gives_what_single_envs_do_or_is_refused(kind, workers, own_mode, mode):
    options = {"kind": kind, "mode": own_mode, "max_episode_steps": 13}
    if mode not in WORKING[own_mode]:
        with pytest.raises(ConfigError, match=f'pass autoreset="{WORKING[own_mode][0]}"'):
            four_of(of_single_envs, options, autoreset=mode)
        return
    expected = played(four_of("gym:CartPole-v1", {"max_episode_steps": 13}, autoreset=mode))
    assert_same(played(four_of(of_single_envs, options, autoreset=mode, workers=workers)), expected)


@pytest.mark.parametrize(("build", "seed"), [(of_single_envs, SEEDS), (cart_poles, SEEDS[0])])
def test_it_plays_as_the_bare_engine(build, seed):
    bare = build(4, max_episode_steps=15)
    with four_of(build, {"max_episode_steps": 15}, autoreset=NEXT) as envs:
        assert (envs.spec.max_episode_steps, envs.agents) == (15, ["agent_0"])
        ends, cuts = assert_plays_as(envs, bare, bare.reset(seed=seed)[0], 100)
    assert ends and cuts


def test_wrappers_see_what_they_would_alone():
    def wrapped(num_envs):
        counted = gymnasium.wrappers.vector.RecordEpisodeStatistics(of_single_envs(num_envs))
        return gymnasium.wrappers.vector.NormalizeObservation(counted)

    bare = wrapped(4)
    with four_of(wrapped, autoreset=NEXT) as envs:
        assert_plays_as(envs, bare, bare.reset(seed=SEEDS)[0], 50)
        while not (batch := envs.step(envs.sample_actions())).done[0]:
            pass
        assert batch.infos[0]["episode"]["l"] == batch.episodes[0].length
    with pytest.raises(ConfigError, match=r'pass autoreset="next_step"$'):
        four_of(wrapped)


@pytest.mark.parametrize("mode", [SAME, OFF])
def test_an_engine_that_ignores_the_reset_mask_is_never_given_one(mode):
    with pytest.raises(ConfigError, match=r'pass autoreset="next_step"$'):
        four_of(cart_poles, autoreset=mode)
    with four_of(cart_poles, autoreset=NEXT) as envs, pytest.raises(ConfigError, match="for all"):
        envs.reset(env_ids=[1])


@needs_modes
@pytest.mark.parametrize("mode", [SAME, OFF])
@pytest.mark.parametrize("own_mode", ["SameStep", "Disabled"])
def test_a_wrapped_env_in_another_mode_gives_what_single_envs_do(own_mode, mode):
    def wrapped(num_envs):
        bare = of_single_envs(num_envs, mode=own_mode, max_episode_steps=13)
        return gymnasium.wrappers.vector.DictInfoToList(bare)

    expected = played(four_of("gym:CartPole-v1", {"max_episode_steps": 13}, autoreset=mode))
    assert_same(played(four_of(wrapped, autoreset=mode)), expected)


@needs_modes
def test_a_last_observation_that_is_lost_is_an_error():
    class Forgetful(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            return *self.env.step(actions)[:4], {}

    def build(num_envs):
        return Forgetful(of_single_envs(num_envs, mode="SameStep", max_episode_steps=1))

    with four_of(build) as envs:
        envs.reset()
        with pytest.raises(GameError, match="gave no last observation"):
            envs.step(envs.sample_actions())


class Corridor(gymnasium.Env):
    """Nested spaces, a mask in the observation, and a length that the options choose."""

    observation_space = spaces.Dict(
        place=spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 1, (2,))]),
        action_mask=spaces.MultiBinary(3),
    )
    action_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = (options or {}).get("length", 2) + int(self.np_random.integers(3))
        return self.view(), {}

    def view(self):
        noise = self.np_random.random(2, np.float32)
        return {"place": (self.left, noise), "action_mask": np.arange(3) != self.left % 3}

    def step(self, action):
        self.left -= 1
        return self.view(), float(action), not self.left, False, {"deep": {"left": self.left}}


def corridors(num_envs, mode):
    return gymnasium.vector.SyncVectorEnv([Corridor] * num_envs, autoreset_mode=mode)


@needs_modes
@pytest.mark.parametrize("own_mode", WORKING)
def test_nested_spaces_masks_and_infos_are_those_of_single_envs(own_mode):
    assert_same(played(four_of(corridors, {"mode": own_mode})), played(four_of(Corridor)))
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    options = {"env_id": taxi, "mode": own_mode, "max_episode_steps": 7}
    ours = played(four_of(of_single_envs, options))
    theirs = played(four_of(f"gym:{taxi}", {"max_episode_steps": 7}))
    assert_same([step["groups"] for step in ours], [step["groups"] for step in theirs])
    assert not next(iter(ours[0]["groups"].values()))["avail_actions"].all()


@needs_modes
@pytest.mark.parametrize(
    ("own_mode", "mode"), [(own, mode) for own, modes in WORKING.items() for mode in modes]
)
def test_each_envs_options_reach_its_every_episode(own_mode, mode):
    with four_of(corridors, {"mode": own_mode}, autoreset=mode) as envs:
        envs.reset(options={"length": 5})
        envs.reset(options={"length": 1}, env_ids=[1, 2])
        for _ in range(40):
            batch = envs.step(envs.sample_actions(envs.observe()))
            for each in batch.episodes:
                assert each.length - (1 if each.env in (1, 2) else 5) in range(3)
            if mode == OFF and batch.done.any():
                envs.reset(env_ids=batch.done)
        assert envs.stats.summary()["episodes"] > 20


@needs_modes
def test_one_env_can_be_seeded_again():
    with four_of(of_single_envs) as envs:
        first = envs.reset().obs
        stepped = envs.step(envs.sample_actions()).obs
        envs.reset(seed=[SEEDS[2]], env_ids=[2])
        assert_same(envs.observe().obs, np.stack([*stepped[:2], first[2], stepped[3]]))


@pytest.mark.parametrize("build", [of_single_envs, cart_poles])
def test_pictures_and_attributes(build):
    with four_of(build, {"render_mode": "rgb_array"}, autoreset=NEXT) as envs:
        envs.reset()
        assert [picture.shape for picture in envs.render([0, 3])] == [(400, 600, 3)] * 2
        assert envs.get_attr("num_envs") == [4] * 4


@pytest.mark.slow
@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("victim", ["cart poles", "worker", "its child"])
def test_a_crash_or_a_hang_is_survived(victim, signum):
    build, options = of_single_envs, {"kind": "async"}
    if victim == "cart poles":
        build, options = cart_poles, {}

    def choose(worker):
        return max(worker.children(), key=lambda c: c.pid) if victim == "its child" else worker

    settings = {"workers": 2, "autoreset": NEXT, "step_timeout_s": 1}
    with four_of(build, {**options, "max_episode_steps": 5}, **settings) as envs:
        assert_survives(envs, signum, choose)


class Brittle(Corridor):
    def step(self, action):
        raise KeyError("broken")


@pytest.mark.filterwarnings("ignore:.*ERROR")
def test_an_async_env_is_built_again_after_an_error_in_it():
    def build(num_envs):
        return gymnasium.vector.AsyncVectorEnv([Brittle] * num_envs)

    with four_of(build, autoreset=NEXT, workers=1) as envs:
        envs.reset()
        with pytest.raises(GameError, match="broken"):
            envs.step(envs.sample_actions())
        assert envs.reset().alive.all()


def test_the_commands_work():
    summary = command("run", "python:vector_envs.cart_poles", "--steps", 100, "--workers", 0)
    assert summary["episodes"] > 8
    report = vecenv.check(cart_poles, steps=100)
    assert report.episodes and not report.findings


def _of_package(package, name):
    return type(name, (), {"__module__": f"{package}.core"})()


@pytest.mark.parametrize(
    ("factory", "remedy"),
    [
        (lambda: cart_poles(4), "required parameter num_envs"),
        (lambda num_envs=4: cart_poles(num_envs), "required parameter num_envs"),
        (lambda num_envs: cart_poles(3), "holds 3 envs although .* num_envs=4"),
        (lambda: _of_package("jaxmarl", "MultiAgentEnv"), "batched engine.*jaxmarl:ID"),
        (lambda num_envs: _of_package("pgx", "Env"), "batched engine.*pgx:ID"),
        (
            lambda num_envs: gymnasium.vector.AsyncVectorEnv(
                [Corridor] * num_envs, shared_memory=False
            ),
            "pass shared_memory=True",
        ),
    ],
)
def test_an_engine_given_in_a_wrong_way_is_told_the_right_one(factory, remedy):
    with pytest.raises(GameError, match=remedy):
        four_of(factory)


def test_an_instance_is_told_to_be_a_factory():
    with pytest.raises(ConfigError, match=r"batched engine.*required parameter num_envs"):
        vecenv.make(cart_poles(4))


def test_a_vector_env_of_one_from_a_plain_factory_is_a_single_game_as_released():
    with four_of(lambda: of_single_envs(1)) as envs:
        envs.reset()
        assert envs.step(envs.sample_actions()).obs.shape == (4, 1, 1, 4)


def test_xuance_gets_one_row_for_each_env():
    envs = DummyVecMultiAgentEnv([lambda num_envs: cart_poles(num_envs)] * 2, 1)
    try:
        assert [obs["agent_0"].shape for obs in envs.reset()[0]] == [(4,)] * 2
    finally:
        envs.close()


def test_vmas_says_what_to_install(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(vecenv.MissingPackageError, match="-m pip install vmas"):
        vecenv.make("vmas:balance")


@needs_modes
def test_envs_may_have_their_first_resets_one_at_a_time():
    def build(num_envs):
        return gymnasium.make_vec("CartPole-v1", num_envs, "sync")

    def first_frames(game):
        with vecenv.make(game, 3, workers=0, seed=0) as envs:
            envs.reset(env_ids=[1], options={"low": 0.1, "high": 0.2})
            envs.reset(env_ids=[2], seed=5)
            envs.reset(env_ids=[0])
            return envs.step([[0]] * 3).obs

    np.testing.assert_array_equal(first_frames(build), first_frames("gym:CartPole-v1"))
