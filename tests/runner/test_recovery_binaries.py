"""Supervised game processes under the runner."""

import functools
import os
import pathlib
import re
import signal

import numpy as np
import psutil
import pytest
from fault_games import ECHO, Clock, Clocks, Remote, T, pids, python, step
from making import make
from processes import kill, living, until

from vecenv import GameFault, RestartLimitError
from vecenv.faults import Inject
from vecenv.supervisor import Supervisor

pytestmark = pytest.mark.slow

both_modes = pytest.mark.usefixtures("mode")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dead_game_process_costs_one_env_its_episode(workers):
    with make(Remote, 2, workers=workers) as envs:
        envs.reset()
        step(envs)
        before = pids(envs, "game")
        kill(before[1])
        assert envs.processes()[-1].state == "failed"
        batch = step(envs)
        assert batch.faulted.tolist() == [False, True] and batch.obs[:, 0, T].tolist() == [2, 0]
        (fault,) = envs.stats.faults
        assert fault.cause == "in step, echo was killed by SIGKILL"
        assert f"listening as {before[1]}" in fault.detail
        assert pids(envs, "game") == envs.call("server_pid") != before
        assert [info.restarts for info in envs.processes()] == [0] * workers + [0, 1]


def test_a_dead_process_is_noticed_even_if_its_game_goes_on_answering():
    class Oblivious(Remote):
        step = Clock.step

    with make(functools.partial(Oblivious, length=10**9), 3, workers=0) as envs:
        envs.reset()
        assert not step(envs).faulted.any()
        os.kill(pids(envs, "game")[1], signal.SIGKILL)
        until(lambda: step(envs).faulted.any())
        assert [fault.env for fault in envs.stats.faults] == [1]
        assert not step(envs).faulted.any()


def test_a_batched_games_dead_process_costs_all_its_envs_their_episodes():
    class Served(Clocks):
        def __init__(self):
            self.server = Supervisor(python(ECHO, "{port}", name="echo")).start()

        def step(self, rows, actions):
            self.out.obs[rows, :, T] += 1

    with make(Served, 2, workers=0) as envs:
        envs.reset()
        assert not step(envs).faulted.any()
        (before,) = pids(envs, "game")
        kill(before)
        faulted = until(lambda: np.flatnonzero(step(envs).faulted).tolist())
        assert faulted == [0, 1] and step(envs).obs[:, 0, T].tolist() == [1, 1]
        assert [fault.cause for fault in envs.stats.faults] == [
            "in step, echo was killed by SIGKILL"
        ] * 2
        (after,) = pids(envs, "game")
        assert after != before


def test_a_game_fault_gets_the_exit_status_and_log_of_the_dead_process():
    class Careful(Remote):
        def step(self, actions):
            try:
                return super().step(actions)
            except (OSError, ValueError):
                raise GameFault("no answer") from None

    with make(Careful, 1, workers=0, max_restarts=0) as envs:
        envs.reset()
        kill(*pids(envs, "game"))
        with pytest.raises(RestartLimitError, match=r"(?s)SIGKILL.*listening as.*no answer"):
            step(envs)


def test_processes_describes_workers_and_games():
    with make(Remote, 3, workers=2) as envs:
        infos = envs.processes()
        assert [(info.kind, info.env_ids) for info in infos] == [
            ("worker", (0,)),
            ("game", (0,)),
            ("worker", (1, 2)),
            ("game", (1,)),
            ("game", (2,)),
        ]
        assert pids(envs, "game") == envs.call("server_pid")
        assert all(info.state == "running" and info.memory_bytes > 2**20 for info in infos)
        assert infos[0].cpu_s >= infos[1].cpu_s and sum(info.cpu_s for info in infos) > 0
        assert infos[1].command[-1] == str(*infos[1].ports)
        assert pathlib.Path(infos[1].log_path).read_text() == f"listening as {infos[1].pid}\n"
    assert envs.processes() == []


def test_a_pair_restarts_as_a_unit_a_bounded_number_of_times():
    pair = [python(ECHO, "{port}", name="host"), python(ECHO, "{port2}", name="guest")]
    with make(functools.partial(Remote, pair), 1, max_restarts=1) as envs:
        envs.reset()
        for fatal in (False, True):
            host, guest = map(psutil.Process, pids(envs, "game"))
            keeper = guest.parent()
            guest.kill()
            until(lambda keeper=keeper: not living([keeper]))
            if fatal:
                with pytest.raises(RestartLimitError, match="guest was killed by SIGKILL"):
                    step(envs)
            else:
                assert step(envs).faulted[0]
            assert not living([host])


@both_modes
def test_a_hung_game_is_killed_without_its_worker_and_reported():
    with make(Remote, 1, step_timeout_s=0.5) as envs:
        envs.reset()
        worker, game = envs.processes()
        both = [psutil.Process(worker.pid), psutil.Process(game.pid)]
        kill(game.pid, signal.SIGSTOP)
        assert step(envs).faulted[0] and living(both) == both[:1]
        assert "missed the step deadline" in envs.stats.faults[0].cause
        detail = envs.stats.faults[0].detail
        assert "in server_pid" in detail and f"port={game.ports[0]}" in detail
        assert f"listening as {game.pid}" in detail


@both_modes
def test_a_dead_workers_report_has_the_log_of_each_envs_game():
    chatty = python("print('chatter\\n' * 2000)" + ECHO, "{port}")
    with make(functools.partial(Remote, chatty), 2, Inject("crash", once=True), workers=1) as envs:
        envs.reset()
        games = pids(envs, "game")
        step(envs)
        for fault, pid in zip(envs.stats.faults, games, strict=True):
            assert re.findall(r"listening as (\d+)", fault.detail) == [str(pid)]
            assert not psutil.pid_exists(pid)


@pytest.mark.parametrize(
    ("code", "cause", "options"),
    [
        ("time.sleep(99)", "not listening on port", {"start_timeout_s": 4, "max_restarts": 0}),
        ("sys.exit(1)", "exited with status 1", {"start_timeout_s": None, "max_restarts": 1}),
    ],
)
def test_a_failed_launch_gives_command_port_and_log(code, cause, options):
    script = f"import sys, time; print('no', 'display', flush=True); {code}"
    game = functools.partial(Remote, python(script, "--port={port}"))
    with pytest.raises(RestartLimitError, match=cause) as caught:
        make(game, 1, **options)
    text = str(caught.value)
    assert re.search(r"ports: port=(\d+)\ncommand: .*--port=\1\n", text) and "no display" in text


def test_a_lost_port_race_is_no_fault(tmp_path):
    first = f"""
import os, sys
if not os.path.exists({str(tmp_path / "lost")!r}):
    open({str(tmp_path / "lost")!r}, "w").write(sys.argv[1])
    sys.exit("bind: Address already in use")
"""
    with make(functools.partial(Remote, python(first + ECHO, "{port}")), 1, max_restarts=0) as envs:
        assert (tmp_path / "lost").exists() and envs.call("server_pid") == pids(envs, "game")


def test_a_game_that_launches_for_each_episode_piles_nothing_up():
    class Relauncher(Clock):
        server = None

        def reset(self, seed, options):
            if self.server is not None:
                self.server.stop()
            self.server = Supervisor(python("import time; time.sleep(99)")).start()
            return super().reset(seed, options)

    with make(Relauncher, 1, workers=0) as envs:
        for _ in range(3):
            envs.reset()
        (game,) = envs.processes()
    assert not psutil.pid_exists(game.pid)
