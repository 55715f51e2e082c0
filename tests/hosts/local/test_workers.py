"""How games get into worker processes, and what those are like."""

import os
import pickle
import random
import socket
import subprocess
import sys
import textwrap

import gymnasium
import numpy as np
import pettingzoo
import pytest
from conformance import play
from games import Counter

import vecenv
from vecenv.hosts.cpus import usable_cpus

pytestmark = pytest.mark.slow

FLAT_SCRIPT = """
import dataclasses, gymnasium, vecenv

print("top level")

@dataclasses.dataclass
class Note:
    text: str

class Mine(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(99), gymnasium.spaces.Discrete(2)
    def __init__(self, value=1):
        self.value = value
    def reset(self, seed=None, options=None):
        return self.value, {}
    def step(self, action):
        return self.value, 0, True, False, {"note": Note("hello")}

gymnasium.register("Mine-v0", Mine, kwargs={"value": 3})
offset = 40
games = [Mine, lambda: Mine(offset + 2), lambda: gymnasium.make("Mine-v0"), "gym:Mine-v0"]
envs = vecenv.make(games, workers=2)
envs.reset()
batch = envs.step(envs.sample_actions())
print(batch.obs.ravel().tolist(), batch.infos[0]["note"] == Note("hello"))
"""


class Probe(Counter):
    def __init__(self, log=None):
        super().__init__(length=10**6)
        self.environment = dict(os.environ)
        self.pickles = 0
        if log:
            with open(log, "a") as file:
                print(os.getpid(), file=file)

    def look(self):
        super().look()
        self.obs["a"][2:] = np.random.random(), random.random()
        return self.obs

    def count_pickling(self):
        def count(frame, event, function):
            self.pickles += event == "c_call" and function in (pickle.dumps, pickle.loads)

        sys.setprofile(count)


@pytest.mark.parametrize("how", ["file", "-c", "stdin"])
def test_a_script_needs_no_main_guard(tmp_path, how):
    (tmp_path / "flat.py").write_text(FLAT_SCRIPT)
    arguments = {"file": ["flat.py"], "-c": ["-c", FLAT_SCRIPT], "stdin": ["-"]}[how]
    done = subprocess.run(
        [sys.executable, *arguments],
        input=FLAT_SCRIPT,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == ("top level\n[1, 42, 3, 3] True\n", "")


def test_a_script_in_a_spawned_child_and_a_module_loaded_by_its_path(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/script.py").write_text(
        FLAT_SCRIPT.partition("gymnasium.register")[0].replace('print("top level")', "")
        + "def train():\n    print(vecenv.make(Mine, workers=1).reset().obs.item())\n"
        + "if __name__ == '__main__':\n    import multiprocessing\n"
        + "    multiprocessing.get_context('spawn').Process(target=train).start()\n"
    )
    by_path = (
        "import importlib.util as u, sys;s = u.spec_from_file_location('x', 'elsewhere/script.py');"
        "sys.modules['x'] = m = u.module_from_spec(s); s.loader.exec_module(m); m.train()"
    )
    for arguments in (["elsewhere/script.py"], ["-c", by_path]):
        assert subprocess.check_output([sys.executable, *arguments], cwd=tmp_path) == b"1\n"


@pytest.mark.filterwarnings("ignore:Environment .* was expected")
def test_a_pettingzoo_game_registered_at_run_time(monkeypatch):
    monkeypatch.setitem(pettingzoo.parallel_registry, "lab/counter-v2", None)
    del pettingzoo.parallel_registry["lab/counter-v2"]
    pettingzoo.register("parallel", "lab/counter-v2", lambda: Counter(length=7))
    with vecenv.make("pettingzoo:lab/counter", workers=1) as envs:
        assert (envs.spec.name, envs.get_attr("length")) == ("pettingzoo:lab/counter-v2", [7])


@pytest.mark.parametrize("game", [Counter, "mock:footsies", "mock:malmo"])
def test_another_vecenv_in_the_working_folder_is_not_imported(game, tmp_path, monkeypatch):
    (tmp_path / "vecenv").mkdir()
    (tmp_path / "vecenv/__init__.py").write_text("raise SystemExit('the wrong vecenv')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with vecenv.make(game, workers=1, max_restarts=0) as envs:
        play(envs, 1)
        assert envs.stats.summary()["steps"] == 1


def test_another_package_can_add_a_source(tmp_path, monkeypatch):
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    (tmp_path / "lab-1.dist-info/entry_points.txt").write_text("[vecenv.sources]\nlab = lab:find\n")
    source = """
        import games
        def find(game_id, kwargs):
            return lambda: games.Counter(int(game_id), **kwargs)
    """
    (tmp_path / "lab.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    with vecenv.make("lab:1", workers=1, game_kwargs={"truncate": True}) as envs:
        assert play(envs, 1)[-1].truncated.all()


def test_exactly_one_construction_per_env_and_none_in_the_parent(tmp_path):
    log = tmp_path / "pids"
    with vecenv.make(lambda: Probe(log), 5, workers=2) as envs:
        play(envs, 2)
        pids = envs.call("pid")
    assert sorted(map(int, log.read_text().split())) == sorted(pids)
    assert os.getpid() not in pids and sorted(map(pids.count, set(pids))) == [2, 3]


def test_an_ordinary_step_pickles_nothing(monkeypatch):
    with vecenv.make(Probe, 8, workers=2) as envs:
        envs.reset()
        envs.call("count_pickling", env_ids=0)
        before = [envs.get_attr("pickles", 0)[0] for _ in range(2)]
        with monkeypatch.context() as patch:
            for name in ("dumps", "loads"):
                patch.delattr(pickle, name)
            for _ in range(20):
                envs.step(envs.sample_actions())
        (after,) = envs.get_attr("pickles", 0)
    assert after - before[1] == before[1] - before[0] > 0  # just what asking costs


@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_games_that_use_the_global_generators_differ_and_repeat(start_method):
    def draws(seed):
        with vecenv.make(Probe, 2, workers=2, seed=seed, start_method=start_method) as envs:
            return envs.reset().obs[:, 0, 2:].ravel().tolist()

    ours = np.random.get_state()[1].copy()
    first = draws(1)
    assert len({*first, *draws(None)}) == 8
    assert draws(1) == first
    assert (np.random.get_state()[1] == ours).all()


def test_a_factory_gets_the_seed_only_if_it_leaves_it_open():
    factories = [
        lambda seed: Counter(seed),
        lambda env_seed=None: Counter(env_seed),
        lambda seed=3: Counter(seed),
    ]
    with vecenv.make(factories, workers=0, seed=[7, 8, 9]) as envs:
        assert envs.get_attr("length") == [7, 8, 3]


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({}, ["1", "1", "1"]),
        ({"OMP_NUM_THREADS": "4"}, ["4", None, "4"]),
        ({"MKL_NUM_THREADS": "3"}, ["1", "3", "1"]),
        ({"OMP_NUM_THREADS": "4", "MKL_NUM_THREADS": "4", "SLURM_CPUS_PER_TASK": "1"}, ["1"] * 3),
    ],
)
def test_workers_get_one_thread_unless_the_user_chose(monkeypatch, chosen, expected):
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC")
    for name in names:
        monkeypatch.delenv(name, raising=False)
    for name, value in chosen.items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    with vecenv.make(Probe, workers=1) as envs:
        assert list(map(envs.get_attr("environment")[0].get, names)) == expected
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("job", "threads", "expected"),
    [
        ({"SLURM_CPUS_PER_TASK": "8"}, "8", "4"),
        ({"SLURM_CPUS_PER_TASK": "8"}, "3", "3"),
        ({"LOCAL_WORLD_SIZE": "4"}, "16", "2"),
    ],
)
def test_a_job_s_threads_are_shared_among_the_workers(monkeypatch, job, threads, expected):
    monkeypatch.setattr("vecenv.hosts.cpus._mask", lambda pid: 16)
    monkeypatch.setattr("vecenv.hosts.cpus._quotas", lambda root: [])
    for name, value in {**job, "OMP_NUM_THREADS": threads}.items():
        monkeypatch.setenv(name, value)
    with vecenv.make(Probe, 2, workers=2) as envs:
        assert [seen["OMP_NUM_THREADS"] for seen in envs.get_attr("environment")] == [expected] * 2


@pytest.mark.parametrize("start_method", ["spawn", "fork"])
@pytest.mark.parametrize("chosen", [None, "true"])
def test_jax_in_a_worker_takes_gpu_memory_only_as_needed_unless_the_user_chose(
    monkeypatch, chosen, start_method
):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    monkeypatch.delenv(name, raising=False)
    if chosen:
        monkeypatch.setenv(name, chosen)
    with vecenv.make(Probe, workers=1, start_method=start_method) as envs:
        assert envs.get_attr("environment")[0][name] == (chosen or "false")
    assert os.environ.get(name) == chosen


def test_the_default_worker_count_respects_the_affinity_mask():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with vecenv.make(Counter, 4) as envs:
            assert len(set(envs.call("pid"))) == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        (
            "3:cpu,cpuacct:/j",
            {"cpu/j/cpu.cfs_quota_us": "400", "cpu/j/cpu.cfs_period_us": "100"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_cgroup_quotas(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **paths}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cpus(tmp_path) == expected


def test_a_small_dev_shm_does_not_matter():
    script = """
        import gymnasium, numpy as np, vecenv
        class Big(vecenv.Game):
            space = gymnasium.spaces.Box(0, 255, (2**21,), np.uint8)
            spec = vecenv.GameSpec(["a"], space, gymnasium.spaces.Discrete(2))
            def reset(self, seed, options): return self.step(None)
            def step(self, actions): return vecenv.Timestep([np.ones(2**21, np.uint8)])
        with vecenv.make(Big, 4, workers=1) as envs:
            envs.reset()
            print(envs.step(envs.sample_actions()).obs.sum())
    """
    mount = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"'
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow a private mount namespace")
    command = [*isolated, sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.check_output(command, text=True) == f"{4 * 2**21}\n"


def test_on_windows_only_in_process_stepping_works(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with vecenv.make(Counter, 2) as envs:
        assert envs.call("pid") == [os.getpid()] * 2
    with pytest.raises(vecenv.ConfigError, match=r"Windows.*workers=0"):
        vecenv.make(Counter, 2, workers=1)


def test_attributes_are_reached_through_wrappers():
    with vecenv.make(lambda: gymnasium.make("CartPole-v1"), workers=0) as envs:
        envs.set_attr("gravity", 0.0)
        assert envs.get_attr("unwrapped")[0].gravity == envs.get_attr("gravity")[0] == 0.0
        envs.set_attr("_max_episode_steps", 1)
        assert play(envs, 1)[-1].truncated.all()


def test_a_registration_with_arguments_that_need_an_import():
    import rware

    def build():
        return gymnasium.make("rware-tiny-2ag-v2", disable_env_checker=True)

    with vecenv.make(build, workers=1) as envs:
        assert envs.get_attr("reward_type") == [rware.warehouse.RewardType.INDIVIDUAL]


def test_a_default_socket_timeout_does_not_reach_the_workers(mode):
    socket.setdefaulttimeout(1e-6)
    try:
        with vecenv.make(Counter, 2, workers=2, start_method="fork") as envs:
            assert len(play(envs, 20)) == 21 and not envs.stats.faults
    finally:
        socket.setdefaulttimeout(None)


@pytest.mark.parametrize(
    ("workers", "settings"),
    [
        (0, {}),
        (1, {}),
        (0, {"on_fault": "resume"}),
        (1, {"on_fault": "resume", "standby": 1}),
    ],
)
def test_a_forked_child_may_use_only_a_runner_that_shares_nothing(workers, settings):
    with vecenv.make(Counter, workers=workers, **settings, start_method="fork") as envs:
        envs.reset()
        if (child := os.fork()) == 0:
            code = 2
            try:
                envs.step([[1, 1]])
                code = 0
            except vecenv.NotSteppingError as error:
                envs.close()
                code = 1 if "forked child" in str(error) else 2
            finally:
                os._exit(code)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == workers
        assert envs.step([[1, 1]]).obs[0, 0, 1] == 1 and not envs.stats.faults


class Unloadable:
    def __deepcopy__(self, memo):
        return self

    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.parametrize("settings", [{}, {"standby": 1}])
def test_what_cannot_be_unpickled_is_an_error_and_costs_no_worker(settings):
    class Giver(Counter):
        def give(self):
            return Unloadable()

    with vecenv.make(Giver, workers=1, start_method="fork", **settings) as envs:
        envs.reset()
        for ask in (
            lambda: envs.call("add", Unloadable()),
            lambda: envs.set_attr("length", Unloadable()),
        ):
            with pytest.raises(vecenv.GameError, match=r"env 0: .*cannot unpickle.*no number"):
                ask()
        with pytest.raises(vecenv.GameError, match=r"cannot be unpickled here.*no number"):
            envs.call("give")
        assert envs.step([[1, 1]]).obs[0, 0, 1] == 1
        with pytest.raises(vecenv.GameError, match=r"cannot unpickle.*no number"):
            envs.reset(options={"level": Unloadable()})
        assert play(envs, 3)[-1].done.all() and not envs.stats.faults
