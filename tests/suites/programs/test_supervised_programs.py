"""`Supervisor` around the real sumo and vizdoom, the manual's page on them, and its duel."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
import sumo
import sumo_rl
import traci
import vizdoom
from doc_examples import run_page
from doom_duel import DoomDuel
from processes import living, until

import vecenv
from vecenv.supervisor import Command, Listening, Prints, State, Supervisor

NETS = Path(sumo_rl.__file__).parent / "nets"


def test_the_manuals_examples_run():
    names = run_page("games/your-binary.md")
    assert (names["batch"].obs > 0).all() and not names["envs"].stats.faults
    assert names["server"].restarts == 1
    with vecenv.make(names["Junction"], seed=0) as envs:
        envs.reset()
        [pid] = [info.pid for info in envs.processes() if info.kind == "game"]
        os.kill(pid, signal.SIGKILL)
        for _ in range(55):
            envs.step([[0]])
        summary = envs.stats.summary()
    assert (summary["faults"], summary["episodes"], summary["mean_length"]) == (1, 1, 50)
    assert os.listdir() == []


@pytest.mark.parametrize("portable", ["0", "1"])
@pytest.mark.parametrize("check_listener", [True, False])
def test_sumo_keeps_its_one_connection_for_the_client(monkeypatch, portable, check_listener):
    monkeypatch.setenv("VECENV_PORTABLE", portable)
    argv = [f"{sumo.SUMO_HOME}/bin/sumo", "-n", NETS / "2x2grid/2x2.net.xml"]
    command = Command([*argv, "--remote-port", "{port}"])
    with Supervisor(command, check_listener=check_listener, max_restarts=0) as server:
        client = traci.connect(server.port, numRetries=0)
        client.simulationStep(5.0)
        assert (client.simulation.getTime(), server.state) == (5, State.RUNNING)
        client.close()


def doom(name, *role, **options):
    os.mkdir(name)
    files = ["-iwad", f"{vizdoom.root_path}/freedoom2.wad", "-config", "settings.ini"]
    files += ["-file", f"{vizdoom.scenarios_path}/multi_duel.wad", "+map", "map01"]
    headless = ["-nosound", "+viz_noxserver", "1", "+viz_window_hidden", "1"]
    argv = [f"{vizdoom.root_path}/vizdoom", *files, *headless, *role]
    return Command(argv, cwd=name, name=name, env={"SDL_VIDEODRIVER": "dummy"}, **options)


@pytest.mark.parametrize("ready", [Listening(), Prints("Total players: 2")], ids=["udp", "waits"])
def test_two_vizdoom_programs_start_as_a_match(ready):
    host = doom("host", "-host", "2", "-port", "{port}", "-deathmatch", ready=ready)
    guest = doom("guest", "-join", "127.0.0.1:{port}")
    with Supervisor([host, guest], max_restarts=0) as match:
        until(lambda: match.tail().count("Found Player (node 1") >= 2)
        programs = [psutil.Process(pid) for pid in match.pids]
        assert [program.name() for program in programs] == ["vizdoom"] * 2
        programs[1].kill()
        assert "guest was killed by SIGKILL" in match.failure(wait_s=30)
        assert not living(programs)


def duel_frames(seed):
    with contextlib.closing(DoomDuel()) as game:
        frames, results = [game.reset(seed, None).obs], []
        for actions in np.random.default_rng(0).integers(4, size=(250, 2)):
            timestep = game.step(actions)
            frames.append(timestep.obs)
            if timestep.terminated:
                results.append(sorted(timestep.rewards))
                frames.append(game.reset(None, None).obs)
    return np.array(frames), results


def test_the_duel_repeats_for_a_seed_and_has_winners():
    (frames, results), (again, _), (other, _) = map(duel_frames, (1, 1, 2))
    assert np.array_equal(frames, again) and not np.array_equal(frames, other)
    assert [-1, 1] in results


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("seat", [0, 1])
def test_the_duel_leaves_nothing_after_a_blow(seat, blow):
    with contextlib.closing(DoomDuel()) as game:
        game.reset(0, None)
        ids, programs = [player.get_instance_id() for player in game.players], game.programs()
        programs[seat].send_signal(blow)
        if blow == signal.SIGKILL:
            with pytest.raises((vizdoom.ViZDoomErrorException, ChildProcessError)):
                game.step([0, 0])
    assert len(programs) == 2 and not living(programs)
    assert [name for name in os.listdir("/dev/shm") if name.endswith(tuple(ids))] == []
    assert os.listdir() == []


def test_the_duel_raises_when_its_library_does_not_notice_a_death():
    release = threading.Event()
    with contextlib.closing(DoomDuel()) as game:
        game.reset(0, None)
        players, programs = list(game.players), game.programs()
        programs[0].kill()
        with pytest.raises(ChildProcessError):
            game.both(lambda player, seat: seat or release.wait())
        release.set()
    players[0].close()
    assert not living(programs)


def test_a_check_lets_libsumo_play_alone():
    code = """
import real_programs, vecenv
report = vecenv.check(real_programs.traffic, steps=30, timeout_s=30)
assert report.sound and report.replayable, str(report)
"""
    # sumo-rl looks at the variable when it is imported, which here it has been.
    variables = {"LIBSUMO_AS_TRACI": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Using libsumo" in done.stdout + done.stderr
