"""vecenv keeps to what Ray has reserved: in trials, placement groups, tasks and actors."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import local_cluster
import psutil
import pytest
import ray
from processes import until
from ray import tune
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from service_games import PLAY, Diary

import vecenv
from vecenv.hosts.cpus import usable_cpus
from vecenv.runner.runner import engine_of

pytestmark = pytest.mark.timeout(300)

THREADS = ("OMP_NUM_THREADS", "PJRT_NPROC")


@pytest.fixture(scope="module")
def cluster():
    """Six CPUs and two GPUs, which exist only in Ray's books."""
    shapes = {"head": {"num_cpus": 4, "num_gpus": 2}, "second": {"num_cpus": 2}}
    with local_cluster.cluster(Path(__file__).parents[2] / "support", **shapes) as nodes:
        yield nodes


def _survey():
    """Made in a function, so that Ray ships it whole."""

    def survey(loses_actor=False, **settings):
        """The workers of each parent process, the actors' groups, and what the games see."""
        with vecenv.make(Diary, 8, start_timeout_s=60, max_restarts=1, **settings) as envs:
            envs.reset()
            if loses_actor:
                psutil.Process(envs.processes()[0].pid).parents()[1].kill()
                until(lambda: envs.step([[PLAY]] * 8).faulted.any())
            parents = [psutil.Process(info.pid).parents()[1].pid for info in envs.processes()]
            lanes = engine_of(envs).host._lanes if "backend" in settings else []
            actors = [lane.link._actor for lane in lanes]
            names = (*THREADS, "CUDA_VISIBLE_DEVICES")
            return {
                "crews": sorted(map(parents.count, set(parents))),
                "nodes": len({psutil.Process(pid).ppid() for pid in parents}),
                "groups": {ray.get(each.__ray_call__.remote(group_of)) for each in actors},
                **{name: sorted(set(envs.call("environment", name)), key=str) for name in names},
            }

    def group_of(actor):
        return ray.get_runtime_context().get_placement_group_id()

    return survey


survey = _survey()


def trials(resources, count=1, **settings):
    def train(config):
        group = ray.get_runtime_context().get_placement_group_id()
        try:
            found = survey(**settings)
        except vecenv.ConfigError as error:
            return {"error": str(error)}
        return {**found, "groups": None, "stayed": found["groups"] == {group}}

    trainable = train if resources is None else tune.with_resources(train, resources)
    with tempfile.TemporaryDirectory() as folder:
        results = tune.run(trainable, num_samples=count, storage_path=folder, verbose=0)
        return [trial.last_result for trial in results.trials]


def test_a_default_trial_has_one_worker_in_its_own_bundle(cluster):
    (found,) = trials(None, backend="ray")
    assert found["stayed"] and found["crews"] == [1]


def test_trials_that_hold_every_cpu_each_get_their_own(cluster):
    for found in trials({"cpu": 2}, 3, backend="ray", loses_actor=True):
        assert found["stayed"] and found["crews"] == [2]


def test_each_bundle_has_an_actor_with_a_worker_for_each_cpu(cluster):
    bundles = tune.PlacementGroupFactory([{"CPU": 1}, {"CPU": 3}], strategy="STRICT_SPREAD")
    (found,) = trials(bundles, backend="ray")
    assert found["stayed"] and (found["crews"], found["nodes"]) == ([1, 3], 2)


def test_a_trials_games_get_a_gpu_only_from_a_bundle_that_has_one_free(cluster):
    trainer, asking = {"CPU": 1, "GPU": 1}, {"backend": "ray", "ray_options": {"num_gpus": 1}}
    (found,) = trials(trainer, backend="ray")
    assert found["CUDA_VISIBLE_DEVICES"] == [""]
    (found,) = trials(trainer, **asking)
    assert "no room" in found["error"]
    (found,) = trials(tune.PlacementGroupFactory([trainer, {"CPU": 2, "GPU": 1}]), **asking)
    assert found["stayed"] and found["crews"] == [2]
    assert found["CUDA_VISIBLE_DEVICES"] in (["0"], ["1"])


def test_any_placement_group_counts_whether_it_is_the_callers_or_named(cluster):
    group = ray.util.placement_group([{"CPU": 2}])
    try:
        strategy = PlacementGroupSchedulingStrategy(group)
        task = ray.remote(num_cpus=2, scheduling_strategy=strategy)(survey)
        inside = ray.get(task.remote(backend="ray"))
        named = survey(backend="ray", ray_options={"scheduling_strategy": strategy})
        for found in (inside, named):
            assert (found["crews"], found["groups"]) == ([2], {group.id.hex()})
    finally:
        ray.util.remove_placement_group(group)


def test_games_see_the_gpus_that_were_asked_for(cluster):
    def seen(actors=1, **options):
        options["resources"] = {"head": 1}
        found = survey(backend="ray", ray_actors=actors, workers=actors, ray_options=options)
        return found["CUDA_VISIBLE_DEVICES"]

    assert seen() == [""]
    assert seen(2, num_gpus=1) == ["0", "1"]
    assert seen(runtime_env={"env_vars": {"CUDA_VISIBLE_DEVICES": "1"}}) == ["1"]


def test_workers_share_the_threads_that_ray_gives_an_actor_but_not_the_users(cluster):
    found = survey(backend="ray", ray_actors=1, ray_options={"num_cpus": 4})
    assert found["crews"] == [4] and [found[name] for name in THREADS] == [["1"]] * 2
    options = {"runtime_env": {"env_vars": {"OMP_NUM_THREADS": "3"}}}
    found = survey(backend="ray", ray_actors=1, workers=2, ray_options=options)
    assert [found[name] for name in THREADS] == [["3"]] * 2


@pytest.mark.skipif(usable_cpus() < 2, reason="needs two CPUs")
def test_local_workers_are_as_many_as_ray_has_reserved(cluster):
    class Trainer:
        def run(self):
            return survey()

    for cpus, workers in [(0.5, 1), (1, 1), (2, 2)]:
        found = ray.get(ray.remote(num_cpus=cpus)(survey).remote())
        assert (found["crews"], found["OMP_NUM_THREADS"]) == ([workers], ["1"])
    for options, workers in [({"max_restarts": 0}, 1), ({"num_cpus": 2}, 2)]:
        trainer = ray.remote(**options)(Trainer).remote()
        assert ray.get(trainer.run.remote())["crews"] == [workers]
        ray.kill(trainer)
    assert [trials(cpus)[0]["crews"] for cpus in (None, {"cpu": 2})] == [[1], [2]]
    assert survey()["crews"] == [min(usable_cpus(), 8)]  # a driver reserves nothing


@pytest.mark.parametrize("found_by", [None, "variable", "file"])
def test_a_ray_that_vecenv_starts_has_only_the_usable_cpus(cluster, found_by):
    code = """if True:
        import os, ray, vecenv
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        with vecenv.make("mock:battle", 2, backend="ray") as envs:
            print(ray.cluster_resources()["CPU"], len(envs.processes()))
    """
    with tempfile.TemporaryDirectory(prefix="ray") as folder:
        env = {**os.environ, "RAY_TMPDIR": folder}
        env.pop("RAY_ADDRESS", None)
        if found_by == "variable":
            env["RAY_ADDRESS"] = cluster.address
        elif found_by == "file":  # as `ray start` leaves it
            Path(folder, "ray").mkdir()
            Path(folder, "ray", "ray_current_cluster").write_text(cluster.address)
        said = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert ("6.0 2" if found_by else "1.0 1") in said.splitlines()


def test_the_envs_of_a_bundle_whose_node_is_lost_restart_in_another(cluster):
    third = cluster.add_node(**local_cluster.node("third"))
    cluster.wait_for_nodes()
    group = ray.util.placement_group([{"CPU": 1, "head": 1}, {"CPU": 1, "third": 1}])
    options = {"scheduling_strategy": PlacementGroupSchedulingStrategy(group)}
    try:
        with vecenv.make(Diary, 2, backend="ray", ray_options=options, start_timeout_s=30) as envs:
            envs.reset()
            cluster.remove_node(third, allow_graceful=False)
            until(lambda: envs.step([[PLAY]] * 2).faulted.any())
            assert not envs.step([[PLAY]] * 2).faulted.any()
            assert {fault.env for fault in envs.stats.faults} == {1}
    finally:
        ray.util.remove_placement_group(group)
