"""With `on_fault="resume"`, a run that loses a node or an actor is the local run."""

import os
import signal

import psutil
import pytest
from journal_games import Walk, run
from local_cluster import node
from processes import alive, until

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.timeout(300)]


def on_ray(before_step, **settings):
    settings |= {"backend": "ray", "start_method": "spawn", "on_fault": "resume"}
    return run(Walk, 4, 30, before_step, **settings)


def undisturbed():
    return run(Walk, 4, 30, workers=0, on_fault="resume")[:2]


@pytest.mark.parametrize("standby", [0, 1])
def test_a_killed_actor_changes_nothing(standby):
    def kill(envs, step):
        if step == 11:
            _keeper, actor = psutil.Process(envs.processes()[0].pid).parents()[:2]
            os.kill(actor.pid, signal.SIGKILL)
            until(lambda: not alive(actor.pid))

    assert on_ray(kill, standby=standby) == (*undisturbed(), 2 * (1 + standby))


def test_a_removed_node_changes_nothing(cluster):
    def remove(envs, step):
        if step == 11:
            (second,) = cluster.worker_nodes
            actors = [psutil.Process(info.pid).parents()[1] for info in envs.processes()]
            raylet = second.all_processes["raylet"][0].process.pid
            (doomed,) = [actor for actor in actors if actor.ppid() == raylet]
            cluster.remove_node(second, allow_graceful=False)
            until(lambda: not alive(doomed.pid))  # it outlives its raylet for a moment

    assert on_ray(remove) == (*undisturbed(), 2)
    cluster.add_node(**node("second"))
    cluster.wait_for_nodes()
