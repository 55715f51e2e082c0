"""A program that a game launches by itself belongs to its env."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import launching_games
import psutil
import pytest
from launching_games import ARGV, Client, Launching, Sharing, once, suspend
from processes import alive, kill, owner, until

import vecenv
from vecenv.supervisor.program import Program
from vecenv.supervisor.usage import is_stopped

MOMENTS = ["constructor", "first reset", "every reset", "first step"]


def make(num_envs=2, game=Launching, workers=1, seed=0, **given):
    own = {key: given.pop(key) for key in ("when", "how", "folder", "forgets") if key in given}
    return vecenv.make(game, num_envs, game_kwargs=own, workers=workers, seed=seed, **given)


def step(envs):
    return envs.step([[0]] * envs.num_envs)


def begin(envs):
    envs.reset()
    step(envs)
    return envs.get_attr("pid")


def games(envs):
    return [(info.pid, *info.env_ids) for info in envs.processes() if info.kind == "game"]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(("when", "how"), [*zip(MOMENTS, ["direct", "thread"] * 2, strict=True)])
def test_its_death_cuts_one_episode_of_its_own_env(workers, when, how, tmp_path):
    with make(3, workers=workers, when=when, how=how, folder=tmp_path) as envs:
        pids = begin(envs)
        assert games(envs) == [(pid, env) for env, pid in enumerate(pids)]
        assert all(info.memory_bytes and info.state == "running" for info in envs.processes())
        assert envs.processes()[-1].command == tuple(ARGV)
        kill(pids[1])
        batch = step(envs)
        assert batch.faulted.tolist() == [False, True, False]
        assert batch.obs.ravel().tolist() == [2, 0, 2]
        assert f"(pid {pids[1]}) was killed by SIGKILL" in batch.infos[1]["fault"]
        for _ in range(12):
            assert not step(envs).faulted.any()
        assert envs.stats.summary()["faults"] == 1
        pids = envs.get_attr("pid")
        assert [pid for pid, _ in games(envs)] == pids
    assert not any(map(alive, pids)) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("workers", [0, 1])
def test_without_linuxs_lists(workers, monkeypatch):
    monkeypatch.setenv("VECENV_PORTABLE", "1")
    with make(workers=workers, when="every reset") as envs:
        pids = begin(envs)
        assert games(envs) == [(pids[0], 0), (pids[1], 1)]
        kill(pids[1])
        batch = step(envs)
        assert batch.faulted.tolist() == [False, True] and "SIGKILL" in batch.infos[1]["fault"]


@pytest.mark.parametrize("how", ["script", "daemon"])
def test_one_behind_a_launcher_counts_too(how):
    with make(how=how, forgets=True) as envs:
        pids = begin(envs)
        assert {(pids[0], 0), (pids[1], 1)} <= set(games(envs))
        before = [pid for pid, env in games(envs) if env == 0]
        kill(pids[0])
        assert step(envs).faulted.tolist() == [True, False]
        assert not any(map(alive, before))


def test_so_does_one_that_its_launcher_starts_only_after_the_constructor():
    class Slow(Launching):
        def __init__(self):
            super().__init__(when="never")
            argv = ["sh", "-c", 'read go; "$@"; true', "sh", *ARGV]
            self.launcher = subprocess.Popen(argv, stdin=subprocess.PIPE)

        def close(self):
            self.launcher.stdin.close()

    with make(1, Slow, workers=0) as envs:
        (launcher,) = envs.get_attr("launcher")
        launcher.stdin.write(b"go\n")
        launcher.stdin.flush()
        (program,) = until(psutil.Process(launcher.pid).children)
        envs.reset()
        assert games(envs) == [(launcher.pid, 0), (program.pid, 0)]
    kill(program.pid)
    assert launcher.wait() == 0


def test_one_that_its_game_keeps_suspended_is_not_lost():
    class Pausing(Launching):
        def ask(self):
            os.kill(self.pid, signal.SIGCONT)
            obs = super().ask()
            suspend(self.pid)
            until(lambda: is_stopped(self.pid))
            return obs

    with make(1, Pausing, standby=1) as envs:
        envs.reset()
        for _ in range(12):
            step(envs)
        assert not envs.stats.faults


class WithProcess(Launching):
    def __init__(self, method):
        super().__init__(when="never")
        self.process = multiprocessing.get_context(method).Process(target=time.sleep, args=[300])
        self.process.start()
        self.pid = self.process.pid

    def ask(self):
        if not self.process.is_alive():
            raise EOFError
        return super().ask()

    def close(self):
        self.process.kill()
        self.process.join()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_so_does_a_process_of_multiprocessing_but_not_its_helpers(method):
    with make(game=lambda: WithProcess(method)) as envs:
        pids = begin(envs)
        assert games(envs) == [(pids[0], 0), (pids[1], 1)]
        kill(pids[1])
        until(lambda: method != "forkserver" or not psutil.pid_exists(pids[1]))
        assert until(lambda: step(envs).infos[1].get("fault"))


@pytest.mark.parametrize("status", [0, 3])
@pytest.mark.parametrize("how", ["direct", "thread"])
def test_its_exit_status_is_in_the_cause(status, how):
    with make(1, workers=0, how=how) as envs:
        begin(envs)
        envs.call("plan", f"os._exit({status})")
        cause = step(envs).infos[0]["fault"]
        assert f"exited with status {status}" in cause or (how == "thread" and "ended" in cause)
        assert "Connection closed by the game" in envs.stats.faults[0].detail


def test_a_status_that_popen_has_taken_is_found_without_the_kernels_help(monkeypatch):
    monkeypatch.setattr(Program, "_code_of_pidfd", lambda self: None)

    def notice(game):
        game.client.process.stdin.write(b"os._exit(7)\n")
        raise RuntimeError(game.client.process.wait())

    with make(1, workers=0) as envs:
        begin(envs)
        envs.call("plan", notice)
        assert "exited with status 7" in step(envs).infos[0]["fault"]


def test_one_whose_status_is_lost_counts_as_dead(monkeypatch):
    monkeypatch.setattr(Program, "_code_of_pidfd", lambda self: None)
    with make(1, workers=0, how="thread") as envs:
        (pid,) = begin(envs)
        kill(pid)
        until(lambda: not psutil.pid_exists(pid))
        envs.reset()
        assert [fault.cause.endswith("has ended") for fault in envs.stats.faults] == [True]


def test_its_episode_can_be_resumed():
    with make(on_fault="resume") as envs:
        kill(begin(envs)[0])
        batch = step(envs)
        assert not batch.faulted.any() and batch.obs.ravel().tolist() == [2, 2]
        assert envs.stats.summary()["resumed"] == 1


@pytest.mark.parametrize("blow", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize("how", ["direct", "thread"])
def test_a_blow_in_the_very_call_that_launched_it_is_a_fault(blow, how, tmp_path):
    class Struck(Launching):
        def __init__(self):
            super().__init__(how=how)
            if once(tmp_path / "struck"):
                until(lambda: self.pid in {info.pid for info in programs().describe()})
                self.client.ask(f"os.kill(os.getpid(), {int(getattr(signal, blow))})")

    def programs():
        return vecenv.supervisor.env_context.provider.get().__self__.programs

    with make(game=Struck, start_timeout_s=4 if blow == "SIGSTOP" else 60) as envs:
        begin(envs)
        (fault,) = envs.stats.faults
        assert ("SIGKILL" if blow == "SIGKILL" else "missed the start deadline") in fault.cause


def test_so_is_one_while_vecenv_is_probing_the_game(tmp_path):
    class Late(Launching):
        observation_space = None

        def reset(self, seed=None, options=None):
            if once(tmp_path / "struck"):
                kill(self.pid)
            self.observation_space = Launching.observation_space
            return super().reset(seed, options)

    with make(1, Late, workers=0) as envs:
        begin(envs)
        assert [fault.cause.endswith("SIGKILL") for fault in envs.stats.faults] == [True]


def bug(game):
    raise RuntimeError("a bug")


def bug_after_a_tool(game):
    subprocess.run(["sh", "-c", "sleep 0.1; exit 1"])
    bug(game)


def bug_after_asking_it_to_quit(game):
    game.client.process.stdin.write(b"os._exit(0)\n")
    game.client.process.wait()
    bug(game)


@pytest.mark.parametrize(
    ("when", "method", "mistake"),
    [
        ("constructor", "step", bug),
        ("constructor", "step", bug_after_a_tool),
        ("every reset", "step", bug),
        ("every reset", "reset", bug),
        ("every reset", "reset", bug_after_a_tool),
        ("constructor", "reset", bug_after_asking_it_to_quit),
    ],
)
def test_an_ordinary_bug_stays_an_error(when, method, mistake):
    with make(1, workers=0, when=when) as envs:
        envs.reset()
        for _ in range(7):
            step(envs)
        envs.call("plan", mistake)
        with pytest.raises(vecenv.GameError, match="a bug"):
            envs.reset() if method == "reset" else step(envs)
        assert not envs.stats.faults


def test_so_does_one_after_a_helper_has_ended_or_beside_a_neighbours_loss():
    def launch_helper(game):
        game.helper = Client()

    with make(workers=0) as envs:
        pids = begin(envs)
        envs.call("plan", launch_helper, env_ids=[0])
        step(envs)
        (helper,) = {pid for pid, _ in games(envs)} - set(pids)
        envs.call("plan", lambda game: game.helper.process.stdin.write(b"exit(1)\n"), env_ids=[0])
        step(envs)
        until(lambda: step(envs) and helper not in dict(games(envs)))
        kill(pids[1])
        envs.call("plan", bug, env_ids=[0])
        with pytest.raises(vecenv.GameError, match="a bug"):
            step(envs)


class WithHelper(Launching):
    """Every reset runs `script`, for which it does not wait, and may then signal it."""

    def __init__(self, script, signum=None, bug_at=None):
        super().__init__()
        self.script, self.signum, self.bug_at, self.helpers = script, signum, bug_at, []

    def reset(self, seed=None, options=None):
        self.helpers.append(helper := subprocess.Popen(["sh", "-c", self.script]))
        if self.signum:
            os.kill(helper.pid, self.signum)
        return super().reset(seed, options)

    def step(self, action):
        if self.bug_at:
            until(lambda: "while" in self.script or not alive(self.helpers[-1].pid))
        if (len(self.helpers), self.t + 1) == self.bug_at:
            bug(self)
        return super().step(action)

    def close(self):
        for helper in self.helpers:
            helper.kill()
            helper.wait()
        super().close()


HELPERS = [("exit 0", None), ("exit 1", None), ("exec sleep 9", signal.SIGTERM)]


@pytest.mark.parametrize(("script", "signum"), [*HELPERS, ("while sleep 0.01; do :; done", None)])
def test_so_does_one_beside_helpers_that_come_and_go(script, signum):
    with make(1, lambda: WithHelper(script, signum, (2, 1 + bool(signum))), workers=0) as envs:
        envs.reset()
        with pytest.raises(vecenv.GameError, match="a bug"):
            for _ in range(7):
                step(envs)


@pytest.mark.parametrize(("script", "signum"), [*HELPERS, ("while :; do :; done", 9)])
def test_such_helpers_cost_a_standby_one_game_at_most(script, signum):
    with make(1, lambda: WithHelper(script, signum), standby=1) as envs:
        envs.reset()
        for _ in range(40):
            assert not step(envs).faulted.any()
        assert len(envs.stats.faults) <= 2, [fault.cause for fault in envs.stats.faults]


def test_so_does_one_long_after_a_neighbour_has_lost_a_program_for_good():
    def record(game):
        game.recorder = subprocess.Popen(["sleep", "300"])
        game.ask()

    def break_a_pipe(game):
        raise BrokenPipeError("a bug")

    with make() as envs:
        pids = begin(envs)
        envs.call("plan", record, env_ids=[0])
        step(envs)
        kill(*{pid for pid, _ in games(envs)} - set(pids))
        kill(pids[0])
        assert step(envs).faulted.tolist() == [True, False]
        envs.call("plan", break_a_pipe, env_ids=[1])
        with pytest.raises(vecenv.GameError, match="a bug"):
            step(envs)


def test_so_does_one_in_a_transform_for_which_the_game_is_closed():
    with pytest.raises(vecenv.GameError, match="a bug"):
        make(1, workers=0, transforms=[bug], max_restarts=0)


@pytest.mark.parametrize("when", ["step", "reset"])
def test_one_that_hangs_is_killed_first_and_its_neighbours_play_on(when, tmp_path):
    with make(folder=tmp_path, **{f"{when}_timeout_s": 1}) as envs:
        pids, worker = begin(envs), envs.processes()[0].pid
        envs.call("plan", "time.sleep(300)", env_ids=[0])
        if when == "step":
            assert step(envs).faulted.tolist() == [True, False]
        else:
            envs.reset(env_ids=[0])
        assert [fault.env for fault in envs.stats.faults] == [0]
        assert f"missed the {when} deadline" in envs.stats.faults[0].cause
        assert not alive(pids[0]) and alive(pids[1]) and envs.processes()[0].pid == worker
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("when", ["step", "reset"])
def test_so_is_one_that_hangs_in_a_late_call_that_launches_it(when):
    def relaunch(game):
        game.client.close()
        game.client = Client()
        game.client.ask("time.sleep(300)")

    with make(**{f"{when}_timeout_s": 1.5}) as envs:
        begin(envs)
        for _ in range(12):
            step(envs)
        envs.call("plan", relaunch, env_ids=[1])
        envs.reset() if when == "reset" else step(envs)
        assert [fault.env for fault in envs.stats.faults] == [1]
        assert "its programs were killed" in envs.stats.faults[0].cause


def test_a_game_that_hides_that_is_faulted_all_the_same():
    def hide(game):
        with pytest.raises(RuntimeError):
            game.client.ask("time.sleep(300)")

    with make(step_timeout_s=1) as envs:
        begin(envs)
        envs.call("plan", hide, env_ids=[1])
        assert step(envs).faulted.tolist() == [False, True]


@pytest.mark.slow
def test_the_worker_is_killed_if_that_does_not_help():
    with make(step_timeout_s=1) as envs:
        pids = begin(envs)
        envs.call("plan", lambda game: time.sleep(300), env_ids=[0])
        batch = step(envs)
        assert batch.faulted.all() and "missed the step deadline" in batch.infos[0]["fault"]
        until(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize("order", ["os.kill(os.getpid(), 19)", "time.sleep(300)"])
def test_a_close_that_waits_for_it_still_ends(order, tmp_path):
    class Polite(Launching):
        def close(self):
            self.client.process.stdin.write(b"os._exit(0)\n")
            self.client.process.wait()
            super().close()

    with make(1, Polite, folder=tmp_path, close_timeout_s=3) as envs:
        (pid,) = begin(envs)
        envs.call("plan", lambda game: game.client.process.stdin.write(f"{order}\n".encode()))
        step(envs)
        until(lambda: "sleep" in order or is_stopped(pid))
    assert not alive(pid) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("blow", [kill, suspend])
def test_a_standby_that_has_lost_it_is_rebuilt_before_its_turn(blow):
    with make(1, standby=1, when="first reset") as envs:
        envs.reset()
        (pid,) = until(lambda: [i.pid for i in envs.processes() if i.standby and i.kind == "game"])
        for _ in range(10):  # by now it has been reset for certain
            step(envs)
        assert envs.get_attr("pid") != [pid]
        blow(pid)
        until(lambda: not alive(pid) or is_stopped(pid))
        for _ in range(12):
            assert not step(envs).faulted.any()
        assert not alive(pid) and len(envs.stats.faults) == 1
        assert envs.stats.faults[0].cause.startswith("a standby game")


def test_a_standby_that_relaunches_has_no_fault():
    with make(1, standby=1, when="every reset") as envs:
        envs.reset()
        for _ in range(30):
            step(envs)
        assert not envs.stats.faults


def test_its_memory_counts_toward_recycling_even_if_it_has_left_its_launcher():
    with make(1, how="daemon", recycle_above_mb=250) as envs:
        pids = begin(envs)
        envs.call("plan", "ballast = b'x' * 300 * 2**20")
        until(lambda: step(envs) and envs.get_attr("pid") != pids)
        assert not envs.stats.faults


@pytest.mark.parametrize("workers", [0, 1])
def test_one_that_its_game_forgets_to_end_goes_all_the_same(workers):
    def lose(game):
        raise vecenv.GameFault("lost")

    with make(workers=workers, forgets=True) as envs:
        pids = begin(envs)
        envs.call("plan", lose, env_ids=[0])
        step(envs)
        assert [psutil.pid_exists(pid) for pid in pids] == [False, True]
        pids = envs.get_attr("pid")
    assert not any(map(alive, pids))


def test_a_server_that_all_games_use_outlives_the_one_that_launched_it():
    with make(game=Sharing) as envs:
        kill(begin(envs)[0])
        servers = envs.get_attr("server_pid", env_ids=[1])
        assert step(envs).faulted.tolist() == [True, False]
        assert not step(envs).faulted.any() and envs.get_attr("server_pid") == servers * 2


@pytest.mark.parametrize("num_envs", [1, 2])
def test_if_that_server_dies_they_go_on_in_a_new_worker(num_envs):
    with make(num_envs, Sharing) as envs:
        begin(envs)
        kill(envs.get_attr("server_pid")[0])
        assert step(envs).faulted.all() and not step(envs).faulted.any()


def test_without_workers_one_that_other_code_holds_outlasts_the_runner(monkeypatch):
    monkeypatch.setattr(launching_games, "_server", None)
    for _ in range(2):
        with make(1, Sharing, workers=0) as envs:
            begin(envs)
    assert launching_games._server.ask()
    launching_games._server.close()


def test_a_check_reports_one_that_is_left_running():
    class Careless(Launching):
        def close(self):
            self.client.close(ends=False)
            self.client = None

    (finding,) = vecenv.check(Careless, steps=20).findings
    assert finding.kind == "processes" and "sys.stdin.readline" in finding.detail


def test_the_trainers_own_children_and_threads_are_left_alone():
    theirs, asked, done = [], threading.Event(), threading.Event()

    def launch_meanwhile():
        asked.wait()
        theirs.append(Client())
        done.wait()

    thread = threading.Thread(target=launch_meanwhile)
    thread.start()
    theirs.append(Client())
    with make(1, workers=0, when="every reset") as envs:
        theirs.append(Client())
        begin(envs)
        theirs.append(Client())
        envs.call("plan", lambda game: asked.set() or until(lambda: len(theirs) == 4))
        envs.reset()
        assert games(envs) == [(*envs.get_attr("pid"), 0)]
    done.set()
    thread.join()
    for client in theirs:
        assert client.ask()
        client.close()
    assert "vecenv-programs" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("blow", [signal.SIGCONT, signal.SIGSTOP])
def test_it_does_not_outlive_a_killed_trainer(workers, blow):
    code = (
        f"sys.path[:] = {sys.path!r}\nimport vecenv, launching_games\n"
        f"envs = vecenv.make(launching_games.Launching, 2, workers={workers}, "
        "game_kwargs={'how': 'script', 'when': 'first reset', 'forgets': True})\n"
        "envs.reset(); print(*envs.get_attr('pid'), flush=True); time.sleep(300)"
    )
    with owner(code) as trainer:
        os.kill(int(trainer.stdout.readline().split()[0]), blow)
        family = [process.pid for process in psutil.Process(trainer.pid).children(recursive=True)]
        assert len(family) >= 5
        trainer.kill()
        trainer.wait()
        until(lambda: not any(map(alive, family)), 20)
