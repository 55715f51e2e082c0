import functools
import importlib.util
import os
import signal
import subprocess
import sys
from types import ModuleType
from typing import ClassVar

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from processes import until
from serving import HERE
from smac_stand_in import (
    StarCraft2Env,
    StarCraftCapabilityEnvWrapper,
    XuanceStarCraft2,
    launched,
    running,
)

import vecenv
from vecenv import ConfigError, GameError, MissingPackageError, RestartLimitError
from vecenv.games.mock_battle import Battle, scripted_policy
from vecenv.games.registry.interfaces import is_smac, is_smaclite


@pytest.fixture
def client(tmp_path):
    """A factory of stand-ins. Afterwards, none of their games may be running."""
    yield functools.partial(StarCraft2Env, "3m", replay_dir=str(tmp_path))
    assert launched(tmp_path)
    try:
        until(lambda: not running(launched(tmp_path)))
    finally:
        for pid in running(launched(tmp_path)):
            os.kill(pid, signal.SIGKILL)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    until(lambda: not running([pid]))


def counts(envs):
    summary = envs.stats.summary()
    return summary["faults"], summary["battles_game"]


def smacv2(client, **options):
    return StarCraftCapabilityEnvWrapper({}, map_name="x", **client.keywords, **options)


def xuance(client, **options):
    return XuanceStarCraft2(client(**options))


any_wrapper = pytest.mark.parametrize(
    "wrap",
    [lambda client, **options: client(**options), smacv2, xuance],
    ids=["smac", "v2", "xuance"],
)


def mixed_policy(envs, batch):
    """Even envs mostly win, odd ones lose."""
    actions = envs.sample_actions()
    actions[::2] = scripted_policy(batch)[::2]
    return actions


def test_steps_and_statistics_equal_those_of_plain_battles(client):
    seeds = [11, 12, 13]
    plain = [Battle(seed=seed) for seed in seeds]
    for battle in plain:
        battle.reset()
    dead_allies = dead_enemies = rewarded_when_dead = 0
    with vecenv.make(client, 3, workers=2, seed=seeds) as envs:
        batch = envs.reset()
        for _ in range(150):
            assert np.array_equal(batch.obs, [battle.get_obs() for battle in plain])
            assert np.array_equal(batch.state, [battle.get_state() for battle in plain])
            assert np.array_equal(batch.avail_actions, [b.get_avail_actions() for b in plain])
            assert np.array_equal(batch.alive, batch.state[:, 0:12:4] > 0)
            actions, was_dead = mixed_policy(envs, batch), ~batch.alive
            batch = envs.step(actions)
            for env, battle in enumerate(plain):
                reward, over, info = battle.step(actions[env])
                assert batch.rewards[env].tolist() == pytest.approx([reward] * 3)
                assert (batch.terminated | batch.truncated)[env].tolist() == [over] * 3
                rewarded_when_dead += reward > 0 and was_dead[env].any()
                if over:
                    assert np.array_equal(batch.final_obs[env], battle.get_obs())
                    dead_allies += info["dead_allies"]
                    dead_enemies += info["dead_enemies"]
                    battle.reset()
        summary = envs.stats.summary()
    assert rewarded_when_dead
    assert summary["battles_game"] == sum(battle.battles_game for battle in plain)
    assert 0 < summary["battles_won"] == sum(battle.battles_won for battle in plain)
    assert summary["battles_won"] < summary["battles_game"]
    assert (summary["dead_allies"], summary["dead_enemies"]) == (dead_allies, dead_enemies)


class Ending(Battle):
    """Says that the battle is over on step `at`, with a limit of 3."""

    def __init__(self, at, info, survivors=True):
        super().__init__()
        self.episode_limit, self.at, self.info, self.survivors = 3, at, info, survivors

    def step(self, actions):
        super().step(actions)
        over = self._steps == self.at
        if over and not self.survivors:
            self._masks = [[1] + [0] * 8] * 3
        return 0.0, over, self.info


@pytest.mark.parametrize(
    ("at", "info", "survivors", "truncated", "played"),
    [
        (3, {"battle_won": False}, True, True, 1),
        (2, {"battle_won": False, "episode_limit": True}, True, True, 1),
        (3, {"battle_won": True}, True, False, 1),
        (3, {"battle_won": False}, False, False, 1),
        (2, {"battle_won": False}, True, False, 1),
        (2, {"dead_allies": 1}, True, False, 0),
    ],
)
def test_how_an_ending_is_read(at, info, survivors, truncated, played):
    with vecenv.make(lambda: Ending(at, info, survivors), workers=0) as envs:
        envs.reset()
        for _ in range(at):
            batch = envs.step([[1, 1, 1]])
        assert batch.truncated.tolist() == [[truncated] * 3]
        assert batch.terminated.tolist() == [[not truncated] * 3]
        summary = envs.stats.summary()
    assert (summary["episodes"], summary["battles_game"], summary["faults"]) == (1, played, 0)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_killed_game_is_a_fault_and_not_a_lost_battle(client, tmp_path, workers):
    with vecenv.make(client, 2, workers=workers, seed=0) as envs:
        batch = envs.step(scripted_policy(envs.reset()))
        victim, neighbour = envs.call("game_pid")
        kill(victim)
        before, batch = batch, envs.step(scripted_policy(batch))
        assert batch.faulted.tolist() == [True, False]
        assert np.array_equal(batch.final_obs[0], before.obs[0])
        summary = envs.stats.summary()
        assert (summary["faults"], summary["episodes"], summary["battles_game"]) == (1, 0, 0)
        while not envs.stats.summary(0)["battles_won"]:
            batch = envs.step(scripted_policy(batch))
        assert envs.call("game_pid")[1] == neighbour
        assert sorted(running(launched(tmp_path))) == sorted(envs.call("game_pid"))


@any_wrapper
@pytest.mark.parametrize("relaunch", [None, "no connection", "hangs up"])
@pytest.mark.parametrize("during", ["reset", "step"])
def test_a_game_that_dies_is_one_fault_and_pays_nothing(client, wrap, relaunch, during):
    mishaps = []  # one list, which the first game empties
    with vecenv.make(lambda: wrap(client, mishaps=mishaps), workers=0, seed=0) as envs:
        envs.step(scripted_policy(envs.reset()))
        mishaps.append(relaunch)
        kill(*envs.call("game_pid"))
        if during == "reset":
            envs.reset()
        batch = envs.step([[1, 1, 1]])
        assert batch.faulted[0] == batch.done[0] == (during == "step")
        assert not batch.rewards.any() and counts(envs) == (1, 0)


@pytest.mark.parametrize("mishap", ["no connection", "hangs up", "dies", "no units"])
def test_a_first_launch_that_fails_spends_the_restart_budget(client, mishap):
    mishaps = [mishap]
    with vecenv.make(lambda: smacv2(client, mishaps=mishaps), workers=0) as envs:
        envs.reset()
        assert counts(envs) == (1, 0) and envs.get_attr("max_reward") == [365]
    with (
        vecenv.make(lambda: smacv2(client, mishaps=[mishap]), workers=0, max_restarts=1) as envs,
        pytest.raises(RestartLimitError, match="in reset, SMAC"),
    ):
        envs.reset()


def test_a_restart_on_purpose_is_a_fault_only_if_no_reset_follows(client):
    with vecenv.make(client, workers=0, seed=0) as envs:
        envs.reset()
        envs.call("full_restart")
        envs.reset()
        assert not envs.step([[1, 1, 1]]).done[0]
        envs.call("full_restart")
        assert envs.step([[1, 1, 1]]).faulted[0] and counts(envs) == (1, 0)


def test_a_picture_that_cannot_be_drawn_says_why(client):
    with vecenv.make(client, workers=0) as envs:
        envs.reset()
        with pytest.raises(GameError, match=r"pysc2 gives random\.shuffle.*Python 3\.10"):
            envs.render()
        kill(*envs.call("game_pid"))
        with pytest.raises(GameError, match="SMAC cannot reach its game"):
            envs.render()


@pytest.mark.parametrize("as_state", [False, True])
def test_the_timestep_fits_in_observations(client, as_state):
    options = {"obs_timestep_number": True, "obs_instead_of_state": as_state}
    for factory, size in ((lambda: client(**options), 32), (lambda: smacv2(client, **options), 31)):
        with vecenv.make(factory, workers=0) as envs:
            envs.reset()
            batch = envs.step([[1, 1, 1]])
        assert (batch.obs.shape[-1], batch.state.shape[-1]) == (size, 3 * size if as_state else 48)
        assert batch.obs[0, 0, -1] == pytest.approx(1 / 60)


@pytest.mark.parametrize("trouble", ["worker killed", "game frozen"])
def test_the_game_of_a_lost_worker_does_not_outlive_it(client, trouble):
    timeout = 2 if trouble == "game frozen" else 60
    with vecenv.make(client, workers=1, seed=0, step_timeout_s=timeout) as envs:
        envs.reset()
        [game] = envs.call("game_pid")
        if trouble == "game frozen":
            os.kill(game, signal.SIGSTOP)
        else:
            os.kill(psutil.Process(game).ppid(), signal.SIGKILL)
        assert envs.step(envs.sample_actions()).faulted.all()
        until(lambda: not running([game]))
        assert running(envs.call("game_pid"))


def test_no_game_outlives_a_killed_trainer(client, tmp_path):
    script = (
        "import os, vecenv, smac_stand_in\n"
        f"factory = lambda: smac_stand_in.StarCraft2Env(replay_dir={str(tmp_path)!r})\n"
        "envs = vecenv.make(factory, 2, workers=1)\n"
        "envs.reset()\n"
        "os.kill(os.getpid(), 9)"
    )
    trainer = subprocess.run([sys.executable, "-c", script], cwd=HERE)
    assert trainer.returncode == -signal.SIGKILL
    assert len(launched(tmp_path)) == 2


def test_resets_launch_one_game_and_leave_the_reward_scale_alone(client):
    with vecenv.make(client, workers=0, seed=0) as envs:
        first = envs.reset()
        assert np.array_equal(envs.reset(seed=1).obs, first.obs)
        assert envs.get_attr("resets") == [1]
        envs.step(envs.sample_actions())
        batch = envs.reset()  # in the middle of the first episode
        while not batch.done[0]:
            batch = envs.step(envs.sample_actions())
        assert np.array_equal(envs.reset().obs, batch.obs)
        assert envs.get_attr("resets") == [3]
        assert envs.get_attr("launches") == [1]
        assert envs.get_attr("max_reward") == [365]


def test_a_standby_is_never_reset_twice_running(client):
    with vecenv.make(client, standby=1, seed=0, start_method="fork") as envs:
        for seed in (None, None, 1, None):
            envs.reset(seed=seed)
            assert envs.get_attr("resets") == [1]
            envs.set_attr("debug", False)
        envs.step(envs.sample_actions())
        envs.reset(), envs.reset()
        assert [envs.get_attr(name) for name in ("resets", "launches")] == [[2], [1]]


def test_nor_is_it_under_xuances_classes(client):
    settings = {"standby": 1, "context": "fork"}
    with vecenv.SubprocVecEnv_StarCraft2([lambda: xuance(client)], 0, **settings) as envs:
        for _ in range(3):
            envs.reset()
            assert envs.runner.get_attr("resets") == [2]  # the wrapper's constructor makes one
            envs.runner.set_attr("debug", False)


def test_a_factory_may_reset_its_client(client):
    def reset_already():
        env = client()
        env.reset()
        return env

    for factory in (reset_already, lambda: xuance(client)):
        with vecenv.make(factory, workers=0) as envs:
            envs.reset()
            assert (envs.get_attr("launches"), envs.get_attr("max_reward")) == ([1], [365])


def test_smacv2_may_return_nothing_from_reset(client, tmp_path):
    def factory():
        return StarCraftCapabilityEnvWrapper({}, map_name="x", seed=4, replay_dir=str(tmp_path))

    with vecenv.make(factory, workers=0, max_episode_steps=2) as envs:
        assert np.array_equal(envs.reset().obs[0], Battle(seed=4).reset()[0])
        for _ in range(5):
            envs.step(envs.sample_actions())
        assert envs.get_attr("launches") == [1]


class Lite(gymnasium.Env):
    """SMAClite's interface."""

    action_space = spaces.Tuple([spaces.Discrete(9), spaces.Discrete(9), spaces.Discrete(8)])
    observation_space = spaces.Tuple([spaces.Box(-1, 1, (30,))] * 3)
    n_actions, state_size = 9, 48

    def __init__(self):
        self.battle = battle = Battle()
        self.get_obs = battle.get_obs
        self.last_actions = np.zeros(27)  # which a reset leaves as they are

    def get_state(self):
        return np.append(self.battle.get_state()[:-27], self.last_actions)

    def get_avail_actions(self):
        return list(np.array(self.battle.get_avail_actions(), float))

    def reset(self, seed=None, options=None):
        return tuple(self.battle.reset(seed=seed)[0]), {"battle_won": False}

    def step(self, actions):
        assert all(type(action) is int for action in actions)
        self.last_actions = np.eye(9)[actions].ravel()
        reward, over, info = self.battle.step(actions)
        return tuple(self.get_obs()), reward, over, False, {"battle_won": info["battle_won"]}


def test_smaclite_plays_like_smac():
    def factory():
        return gymnasium.wrappers.TimeLimit(Lite(), 25)

    with (
        vecenv.make(factory, 2, workers=0, seed=0) as lite,
        vecenv.make("mock:battle", 2, workers=0, seed=0, max_episode_steps=25) as envs,
    ):
        lite.reset()
        batch = envs.reset()
        for _ in range(100):
            actions = mixed_policy(envs, batch)
            batch, theirs = envs.step(actions), lite.step(actions)
            for field in ("obs", "state", "avail_actions", "alive", "rewards", "truncated", "done"):
                assert np.array_equal(getattr(batch, field), getattr(theirs, field)), field
        for key in ("battles_game", "battles_won", "dead_allies"):
            assert lite.stats.summary()[key] == envs.stats.summary()[key] > 0


def test_other_interfaces_are_not_claimed():
    keyed = Battle()
    keyed.agents, keyed.observation_space = ["a"], {"a": spaces.Discrete(2)}
    for env in (keyed, gymnasium.make("CartPole-v1"), object()):
        assert not is_smac(env) and not is_smaclite(env)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The stand-ins, laid out as the packages smac and smacv2."""
    for package, maps in (("smac", '{"3m": {}, "8m": {}}'), ("smacv2", '{"10gen_zerg": {}}')):
        folder = tmp_path / "site" / package / "env"
        (folder / "starcraft2" / "maps").mkdir(parents=True)
        (folder.parent / "__init__.py").touch()
        (folder / "__init__.py").write_text("from smac_stand_in import *")
        registry = f"# coding: latin-1\nregistry = {maps}  # Zoë's maps"
        (folder / "starcraft2" / "maps" / "smac_maps.py").write_text(registry, "latin-1")
    (tmp_path / "game" / "Versions").mkdir(parents=True)
    monkeypatch.setenv("SC2PATH", str(tmp_path / "game"))
    monkeypatch.syspath_prepend(tmp_path / "site")


def test_smac_by_name_gets_its_options_and_seed_in_the_worker(installed):
    options = {"step_mul": 4, "difficulty": 7, "replay_prefix": 1}
    with vecenv.make("smac:3m", 2, workers=1, seed=[7, 8], game_kwargs=options) as envs:
        assert envs.reset().obs.shape == (2, 3, 30)
        expected = {"step_mul": 4, "difficulty": "7", "replay_prefix": "1"}
        assert envs.get_attr("arguments")[1] == {"map_name": "3m", "seed": 8, **expected}
    assert "smac" not in sys.modules


def test_smacv2_by_name_has_the_benchmarks_teams(installed):
    with vecenv.make("smacv2:zerg_10_vs_11", workers=1) as envs:
        [config], [arguments] = envs.get_attr("capability_config"), envs.get_attr("arguments")
    assert arguments["map_name"] == "10gen_zerg"
    assert (config["n_units"], config["n_enemies"]) == (10, 11)
    assert config["team_gen"]["exception_unit_types"] == ["baneling"]


@pytest.mark.parametrize(
    ("name", "options", "text"),
    [
        ("smac:3n", {}, "3m"),
        ("smac:3m", {"step_mull": 4}, "step_mul"),
        ("smac:3m", {"step_mul": 0}, "above 0"),
        ("smac:3m", {"seed": 1}, r"to make\(\)"),
        ("smac:3m", {"difficulty": 10}, "difficulty must be 1 to 9"),
        ("smacv2:zerg_5_vs_5", {"n_units": 3}, "team sizes"),
        ("smaclite:3s5", {}, "3s5z"),
        ("smaclite:custom", {}, "map_file"),
        ("smaclite:custom", {"map_file": "absent.json"}, "absent.json"),
    ],
)
def test_bad_names_and_options_are_refused(installed, name, options, text):
    with pytest.raises(ConfigError, match=text):
        vecenv.make(name, game_kwargs=options)


def test_a_missing_game_says_where_it_was_sought(installed, monkeypatch, tmp_path):
    monkeypatch.setenv("SC2PATH", str(tmp_path / "nowhere"))
    with pytest.raises(MissingPackageError, match=r"nowhere.*SC2PATH"):
        vecenv.make("smac:3m")


def test_the_other_smac_is_told_apart(tmp_path, monkeypatch):
    (tmp_path / "smac").mkdir()
    (tmp_path / "smac" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingPackageError, match="SMAC3"):
        vecenv.make("smac:3m")


@pytest.mark.parametrize("name", ["smac:3m", "smacv2:10gen_zerg", "smaclite:2s3z"])
def test_a_missing_client_says_how_to_get_it(name, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MissingPackageError, match=r"github\.com"):
        vecenv.make(name)


def test_an_end_with_an_empty_info_is_a_fault_and_no_battle():
    class Lost(Battle):
        def step(self, actions):
            return 0, True, {}

    with vecenv.make(Lost, workers=0) as envs:
        batch = envs.step(envs.sample_actions(envs.reset()))
        assert batch.faulted.all() and batch.truncated.all() and not batch.terminated.any()
        assert "empty info" in batch.infos[0]["fault"] and counts(envs) == (1, 0)


class NamedLite(Lite):
    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    state_size, n_enemies, enemies = None, 3, ("the last",)

    def __init__(self, **arguments):
        super().__init__()
        self.arguments, self.render_mode = arguments, arguments["render_mode"]

    def render(self):
        return np.full((2, 2, 3), 7, np.uint8)


@pytest.mark.parametrize(
    ("name", "options", "limit"),
    [
        ("2s3z", {}, 120),
        ("2s3z", {"episode_limit": 2, "use_cpp_rvo2": True}, 2),
        ("custom", {"map_file": __file__}, None),
    ],
)
def test_smaclite_by_name_gets_its_options_and_its_maps_limit(monkeypatch, name, options, limit):
    for module in ("smaclite", "smaclite.env"):
        monkeypatch.setitem(sys.modules, module, ModuleType(module))
    spec = gymnasium.envs.registration.EnvSpec(f"smaclite/{name}-v0", NamedLite)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with vecenv.make(f"smaclite:{name}", workers=0, game_kwargs=options, infos="all") as envs:
        assert envs.spec.max_episode_steps == limit and envs.reset().state.shape == (1, 48)
        expected = {"render_mode": "rgb_array", "use_cpp_rvo2": False, **options}
        expected.pop("episode_limit", None)
        assert envs.get_attr("arguments") == [expected] and (envs.render()[0] == 7).all()
        assert envs.step(envs.sample_actions()).infos[0]["dead_enemies"] == 2
        assert envs.step(envs.sample_actions()).truncated.all() == (limit == 2)
