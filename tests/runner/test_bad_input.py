import logging
import socket
import sys
import threading

import gymnasium
import numpy as np
import pytest
from conformance import play
from games import FLOATS, Broken, Counter, Mirror, Scripted, Unlike
from gymnasium import spaces

import vecenv


def game_with(observation_space, action_space=None, state_space=None):
    class Custom(vecenv.Game):
        spec = vecenv.GameSpec(
            ["a"], observation_space, action_space or spaces.Discrete(2), state_space
        )
        reset = step = None

    return Custom


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"obs": [[0] * 4, [0]]}, r"agent 'b'.*shape \(1,\), expected \(4,\)"),
        ({"obs": [[0], [0]]}, r"agent 'a'.*shape \(1,\), expected \(4,\)"),
        ({"obs": [[0] * 3, [0] * 5]}, r"agent 'a'.*shape \(3,\)"),
        ({"obs": [0, 0]}, r"agent 'a'.*shape \(\)"),
        ({"obs": [[0] * 4, [0, 0, 0, 256]]}, "agent 'b'.*256.*uint8"),
        ({"obs": [[0] * 4, [0, 0, 0, -1]]}, "agent 'b'.*-1.*uint8"),
        ({"obs": [[np.nan] * 4] * 2}, "agent 'a'.*nan.*uint8"),
        ({"obs": [["1"] * 4] * 2}, "agent 'a'.*expected uint8"),
        ({"obs": [[0] * 4]}, "2 observations"),
        ({"obs": {"a": [0] * 4, "b": [0] * 4}}, "2 observations"),
        ({"state": [0]}, r"state has shape \(1,\), expected \(2,\)"),
        ({"state": None}, "state is None"),
        ({"rewards": [1.0]}, r"rewards has shape \(1,\), expected \(2,\)"),
        ({"rewards": [1.0, None]}, "rewards"),
        ({"rewards": None}, "rewards"),
        ({"terminated": [False] * 3}, "terminated has shape"),
        ({"alive": [True]}, "alive has shape"),
        ({"avail_actions": [[1, 1], [1]]}, r"agent 'b'.*mask has shape \(1,\)"),
        ({"avail_actions": [[1, 1], [0, -np.inf]]}, "agent 'b'.*mask holds -inf"),
        ({"avail_actions": [[1, 1], [0, 0]]}, "agent 'b'.*step 2.*all false"),
        ({"terminated": True, "info": "done"}, "info is a str"),
        ({"terminated": True, "info": {"dead_allies": [1, 2]}}, "dead_allies.*one number"),
    ],
)
def test_misfits_name_the_env_and_what_was_expected(bad, message):
    with vecenv.make(Broken, 3, game_kwargs={"bad": bad}, workers=0, family="smac") as envs:
        with pytest.raises(vecenv.GameError, match=f"env 1: .*{message}") as caught:
            play(envs, 2)
        assert caught.value.env_id == 1


@pytest.mark.parametrize(
    "obs", [np.full((2, 4), 3.0), [(3, 3, 3, 3), np.full(4, 3, np.int64)], [[3.0] * 4] * 2]
)
def test_whole_numbers_that_fit_are_fine(obs):
    with vecenv.make(Broken, 3, game_kwargs={"bad": {"obs": obs}}, workers=0) as envs:
        assert play(envs, 2)[-1].obs[:, 1, 0].tolist() == [2, 3, 2]


class Unreadable:
    def __bool__(self):
        raise RuntimeError("on another device")

    item = __bool__


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (tuple, "returned a tuple, not a vecenv.Timestep"),
        (lambda good: None, "returned a NoneType, not a vecenv.Timestep"),
        (lambda good: good._replace(obs=3), "1 observations"),
        (lambda good: good._replace(obs=np.array(3)), "1 observations"),
        (lambda good: good._replace(obs=[{"y": [0]}]), r"does not fit.*agent 'a'"),
        (lambda good: good._replace(obs=[{"x": [0, 0]}]), r"does not fit.*agent 'a'.*\(2,\)"),
        (lambda good: good._replace(done=Unreadable()), "raised in step: .*another device"),
        (lambda good: good._replace(info={"score_reward": "a"}), "score_reward.*one number"),
        (lambda good: good._replace(info={"score_reward": Unreadable()}), "another device"),
        (lambda good: good._replace(info={"won": Unreadable()}, done=True), "another device"),
    ],
)
def test_a_step_that_cannot_be_read_costs_only_its_own_env(spoil, message, pad):
    class Odd(vecenv.Game):
        def __init__(self):
            self.env = vecenv.current_env_id()
            self.view = {"x": np.ones(2 if pad and not self.env else 1)}
            space = spaces.Dict(x=spaces.Box(0, 1, self.view["x"].shape))
            self.spec = vecenv.GameSpec(["a"], space, spaces.Discrete(2))

        def reset(self, seed, options):
            return vecenv.Timestep([self.view])

        def step(self, actions):
            good = vecenv.Timestep([self.view], rewards=5)
            return spoil(good) if self.env else good

    family = vecenv.Family("goals", summed="score_reward", outcome="won")
    on_error = "raise" if "device" in message else "restart"  # which must not hide a misfit
    with vecenv.make(Odd, 2, workers=0, pad=pad, family=family, on_error=on_error) as envs:
        envs.send(envs.sample_actions(envs.reset()))
        with pytest.raises(vecenv.GameError, match=f"env 1: .*{message}"):
            envs.recv(2)
        assert envs.recv(env_ids=0).rewards.tolist() == [[5]]
        assert envs.reset(env_ids=1).obs["x"].sum() == 1


@pytest.mark.parametrize(
    ("game", "spoil", "message"),
    [
        (Mirror, lambda good: np.zeros((1, 2)), "actions must be a dict of arrays with the keys"),
        (Mirror, lambda good: {**good, "a": {"m": 0}}, r"actions\['a'\] must be a dict of arrays"),
        (Mirror, lambda good: {**good, "z": good["z"][:1]}, r"\['z'\] must be a tuple of 2 arrays"),
        (Mirror, lambda good: {**good, "z": np.zeros(2)}, r"\['z'\] must be a tuple of 2 arrays"),
        (Mirror, lambda good: {**good, "f": [["0", "1"]]}, r"\['f'\] must hold numbers, not <U1"),
        (Counter, lambda good: good.astype(object), "actions must hold numbers, not object"),
        (Counter, lambda good: [["left", "up"]], "actions must hold numbers"),
    ],
)
def test_ill_formed_actions_are_named_and_move_no_env(game, spoil, message):
    with vecenv.make(game, workers=0) as envs:
        good = envs.sample_actions(envs.reset())
        with pytest.raises(vecenv.ActionError, match=message):
            envs.step(spoil(good))
        envs.step(good)
        assert envs.stats.summary()["steps"] == 1


def test_groups_with_unlike_actions_need_a_dict():
    class Mixed(Unlike):
        spec = vecenv.GameSpec(["a", "b"], spaces.Discrete(2), [FLOATS, spaces.Discrete(2)])

        def step(self, actions):
            return vecenv.Timestep([0, 0])

    with vecenv.make(Mixed, workers=0) as envs:
        envs.reset()
        with pytest.raises(vecenv.ActionError, match=r"unlike actions.*keys \['a', 'b'\]"):
            envs.step([[0, 0]])


def test_padded_groups_take_a_dict_too():
    with vecenv.make(Unlike, workers=0, pad=True) as envs:
        (name,) = envs.reset().groups
        assert envs.step({name: [[1, 4, 2]]}).rewards.tolist() == [[1, 4, 2]]


def test_a_setting_that_cannot_be_copied_is_refused():
    with vecenv.make(Counter, workers=0) as envs:
        with pytest.raises(vecenv.ConfigError, match=r"its own copy of .*lock"):
            envs.set_attr("length", threading.Lock())
        assert envs.get_attr("length") == [3]


def test_calls_out_of_order_say_what_comes_first():
    with vecenv.make(Counter, 2, workers=0) as envs:
        with pytest.raises(vecenv.NotSteppingError, match=r"call reset\(\) first"):
            envs.sample_actions()
        envs.reset()
        envs.send([[1, 2]], 0)
        with pytest.raises(vecenv.NotSteppingError, match=r"env 1 is not stepping; send\(\)"):
            envs.recv(env_ids=[0, 1])
        assert envs.recv(env_ids=0).rewards.tolist() == [[1, 2]]


def test_large_observations_are_checked_too():
    class Frames(vecenv.Game):
        spec = vecenv.GameSpec(["a"], spaces.Box(0, 255, (200, 200), np.uint8), spaces.Discrete(2))

        def reset(self, seed, options):
            return vecenv.Timestep([np.full(options["shape"], options["value"])])

        step = None

    with vecenv.make(Frames, 2, workers=0) as envs:
        assert (envs.reset(options={"shape": (200, 200), "value": 7.0}).obs == 7).all()
        for shape, value in [((1, 200), 7), ((200, 200), 0.5)]:
            with pytest.raises(vecenv.GameError, match="agent 'a'"):
                envs.reset(options={"shape": shape, "value": value})


@pytest.mark.parametrize("change", [{"extra": 1}, {"a": {"m": [0, 0]}}, {"z": (0,)}])
def test_nested_values_must_have_exactly_their_entries(change):
    class Odd(Mirror):
        def reset(self, seed, options):
            step = super().reset(seed, options)
            return step._replace(obs=[step.obs[0], {**step.obs[1], **change}])

    with (
        vecenv.make(Odd, workers=0) as envs,
        pytest.raises(vecenv.GameError, match=r"'y'.*entries"),
    ):
        envs.reset()


@pytest.mark.parametrize(
    "space",
    [
        spaces.Text(5),
        spaces.Sequence(FLOATS),
        spaces.Graph(FLOATS, None),
        spaces.OneOf([FLOATS, spaces.Discrete(2)]),
    ],
)
def test_a_space_that_cannot_be_an_action_is_refused_by_name(space):
    name = type(space).__name__
    with pytest.raises(vecenv.ConfigError, match=rf"agent 'a'\['inner'\]\[0\] is a {name}"):
        vecenv.make(game_with(FLOATS, spaces.Dict(inner=spaces.Tuple([space]))), workers=0)


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [
        (Counter, {"num_envs": 10**9}, "num_envs=1000000000 is past vecenv's limit"),
        (Counter, {"num_envs": 10**5, "workers": 10**5}, "workers=100000 is past"),
        (game_with(FLOATS, spaces.Discrete(2**40)), {"workers": 0}, "GiB, past vecenv's limit"),
    ],
)
def test_absurd_sizes_are_refused_at_once(game, settings, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        vecenv.make(game, **settings)


def test_connect_has_the_same_limit():
    with socket.socket() as ours, pytest.raises(vecenv.ConfigError, match="past vecenv's limit"):
        ours.bind(("127.0.0.1", 0))
        vecenv.connect(f"127.0.0.1:{ours.getsockname()[1]}", "mock:battle", 10**9)


def test_a_limit_above_the_games_own_is_said_to_do_nothing(caplog):
    vecenv.make(Unlike, workers=0, max_episode_steps=2).close()
    assert not caplog.records
    vecenv.make(Unlike, workers=0, max_episode_steps=3).close()
    assert "max_episode_steps=3 has no effect" in caplog.text and "after 2 steps" in caplog.text


def test_envs_must_be_alike():
    with pytest.raises(vecenv.ConfigError, match="env 1 has agents"):
        vecenv.make([Counter, Unlike], workers=0)
    with pytest.raises(vecenv.ConfigError, match=r"env 1 has the space Discrete\(3\)"):
        vecenv.make([game_with(FLOATS), game_with(FLOATS, spaces.Discrete(3))], workers=0)


def test_padding_refuses_what_it_cannot_mask():
    class Mixed(Unlike):
        spec = vecenv.GameSpec(["a", "b"], FLOATS, [FLOATS, spaces.Discrete(2)])

    with pytest.raises(vecenv.ConfigError, match="pad=True cannot merge the action spaces"):
        vecenv.make(Mixed, workers=0, pad=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pettingzoo:simple_spred", "Did you mean 'simple_spread'"),
        ("pettingzoo:simple_spread_v1", r"there is simple_spread_v\d"),
        ("petingzoo:simple_spread", "Did you mean 'pettingzoo'"),
        ("simple_spread", "source:id.*'pettingzoo:simple_spread'"),
        ("mock:batle", "Did you mean 'mock:battle'"),
        ("gym:CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("python:games.Countr", "Did you mean 'Counter'"),
        ("python:games", "import path"),
        ("python:games.FLOATS", "not callable"),
    ],
)
def test_an_unknown_name_suggests_near_ones(name, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        vecenv.make(name)


@pytest.mark.parametrize(
    ("missing", "name", "remedy"),
    [
        ("pettingzoo", "pettingzoo:simple_spread", r"pip install pettingzoo mpe2"),
        ("mpe2", "pettingzoo:simple_spread", r"MPE game.*pip install pettingzoo mpe2"),
        ("ale_py", "gym:ALE/Pong-v5", "pip install ale_py"),
        ("my_games", "python:my_games.build", "PYTHONPATH"),
    ],
)
def test_a_missing_package_says_what_to_install(monkeypatch, missing, name, remedy):
    monkeypatch.setattr("pettingzoo.parallel_registry", {})
    monkeypatch.setattr("pettingzoo.aec_registry", {})
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(vecenv.MissingPackageError, match=remedy):
        vecenv.make(name)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_envs": 0},
        {"num_envs": 2.5},
        {"workers": 3},
        {"workers": -1},
        {"seed": -1},
        {"seed": [1]},
        {"seed": "1"},
        {"autoreset": "always"},
        {"infos": True},
        {"family": "chess"},
        {"on_error": "ignore"},
        {"step_timeout_s": 0},
        {"max_restarts": -1},
        {"max_episode_steps": 0},
        {"backend": "slurm"},
        {"game_kwargs": {"lenght": 3}},
        {"recycle_after_episodes": 2, "workers": 0},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(vecenv.ConfigError):
        vecenv.make(Counter, **{"num_envs": 2, **settings})


@pytest.mark.parametrize("env_ids", [[2], [-1], [0, 0], [0.0], [[0]], [True], "0"])
def test_bad_env_ids(env_ids):
    with vecenv.make(Counter, 2, workers=0) as envs, pytest.raises(vecenv.ConfigError):
        envs.reset(env_ids=env_ids)


def test_no_env_ids_give_an_empty_batch():
    with vecenv.make(Counter, 2, workers=0) as envs:
        batch = envs.reset(env_ids=[])
        assert batch.obs.shape == (0, 2, 4)
        envs.send(envs.sample_actions(batch), batch.env_ids)
        assert envs.stats.summary()["steps"] == 0


def test_what_is_no_factory_or_returns_no_game():
    with pytest.raises(vecenv.ConfigError, match="lambda"):
        vecenv.make(Counter())
    with pytest.raises(vecenv.ConfigError, match="2 factories with num_envs=3"):
        vecenv.make([Counter, Counter], 3)
    with pytest.raises(vecenv.GameError, match="returned a dict, which is no game"):
        vecenv.make(dict, workers=0)
    shared = Counter()
    with pytest.raises(vecenv.GameError, match="same object as for env 0"):
        vecenv.make(lambda: shared, 2, workers=0)
    lock = threading.Lock()
    with pytest.raises(vecenv.ConfigError, match="factory cannot be sent to a worker"):
        vecenv.make(lambda: lock and Counter(), workers=1)


def test_a_step_of_no_known_form_is_named():
    class Odd(gymnasium.Env):
        observation_space = action_space = spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, 0.0, False

    with vecenv.make(Odd, workers=0) as envs, pytest.raises(vecenv.GameError, match="3 values"):
        play(envs, 1)


def test_what_cannot_be_pickled_is_never_dropped_in_silence(caplog):
    infos = [[{"lock": threading.Lock(), "score": 3}]]
    with vecenv.make(lambda: Scripted(infos), workers=0) as envs, caplog.at_level(logging.WARNING):
        (info,) = play(envs, 1)[-1].infos
    assert info["score"] == 3 and "lock" in info["lock"] and "cannot be pickled" in caplog.text
    with vecenv.make(lambda: Scripted([[threading.Lock()]]), workers=1) as envs:
        with pytest.raises(vecenv.GameError, match="cannot be sent from the worker"):
            envs.get_attr("infos")
        with pytest.raises(vecenv.ConfigError, match="cannot be sent to a worker"):
            envs.call("render", threading.Lock())
        assert envs.reset().obs.shape == (1, 2, 4)


def test_under_recv_an_error_costs_only_its_own_env():
    with vecenv.make(Broken, 3, game_kwargs={"phase": "step"}, workers=0) as envs:
        envs.send(envs.sample_actions(envs.reset()))
        with pytest.raises(vecenv.GameError):
            envs.recv(3)
        assert envs.recv(2).env_ids.tolist() == [0, 2]
        assert envs.reset(env_ids=1).obs.sum() == 0


@pytest.mark.parametrize(
    "name", ["state", "copy", "pad", "check_finite", "check_masks", "clip_actions"]
)
def test_a_flag_given_as_text_is_refused(name):
    with pytest.raises(vecenv.ConfigError, match=f"{name} must be True or False, not 'false'"):
        vecenv.make("mock:battle", workers=0, **{name: "false"})


@pytest.mark.parametrize("timeout_s", ["1", float("nan"), [1]])
def test_a_timeout_that_is_no_number_is_refused_and_loses_no_step(timeout_s):
    with vecenv.make("mock:battle", workers=0) as envs:
        envs.send(envs.sample_actions(envs.reset()))
        with pytest.raises(vecenv.ConfigError, match="timeout_s must be a number"):
            envs.recv(timeout_s=timeout_s)
        assert len(envs.recv(timeout_s=float("inf"))) == 1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_past_the_limit_is_refused_after_one_game_in_each_process(workers, tmp_path):
    class Camera(vecenv.Game):
        spec = vecenv.GameSpec(["a"], spaces.Box(0, 255, (2**21,), np.uint8), spaces.Discrete(2))
        reset = step = None

        def __init__(self):
            (tmp_path / str(vecenv.current_env_id())).touch()

    with pytest.raises(vecenv.ConfigError, match="50000 envs would take 98 GiB"):
        vecenv.make(Camera, 50_000, workers=workers, start_method="fork")
    assert {path.name for path in tmp_path.iterdir()} <= {"0", "25000"}


@pytest.mark.parametrize("reward", [float("nan"), -float("inf"), 1e39])
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_reward_that_is_not_finite_is_an_error_and_spoils_no_statistic(reward):
    class Spoilt(vecenv.Game):
        spec = vecenv.GameSpec(["a", "b"], spaces.Discrete(2), spaces.Discrete(2))

        def reset(self, seed, options):
            return vecenv.Timestep([0, 0])

        def step(self, actions):
            return vecenv.Timestep([0, 0], [1, reward if actions[1] else 1], terminated=True)

    with vecenv.make(Spoilt, workers=0, on_error="restart") as envs:
        envs.reset()
        with pytest.raises(vecenv.GameError, match=r"reward of agent 'b' is .* after step 1"):
            envs.step([[0, 1]])
        envs.reset()
        envs.step([[0, 0]])
        assert envs.stats.summary()["mean_return"] == 1
