"""From a failure in `vecenv run` to its frame and its film."""

import json
import shlex
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
from command_line import invoke
from journal_games import Walk
from PIL import Image

import vecenv
from vecenv.faults import Inject
from vecenv.games.mock_battle import Battle

VECENV = str(Path(sys.executable).with_name("vecenv"))
BRITTLE = """
import ctypes, os, pathlib, signal, sys, time
import vecenv
from journal_games import Walk

pathlib.Path("imported").touch()

class Brittle(Walk):
    def __init__(self, flaw):
        self.flaw = flaw

    def step(self, actions):
        timestep = super().step(actions)
        if self.t == 3 and vecenv.current_env_id() == 1 and not os.path.exists("mended"):
            secret = 6 * 7
            return eval(self.flaws[self.flaw]) or timestep
        return timestep

    def lose(self):
        pathlib.Path("mended").touch()
        raise vecenv.GameFault("for once")

    flaws = {
        "nan": "timestep._replace(rewards=float('nan'))",
        "exit": "sys.exit(3)",
        "crash": "ctypes.string_at(0)",
        "hang": "print('stuck', flush=True) or time.sleep(1000)",
        "lose": "self.lose()",
    }
"""
RUN = "run python:brittle.Brittle --envs 2 --steps 4 --seed 0 --journal traces"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "support"))
    Path("brittle.py").write_text(BRITTLE)
    yield lambda line: invoke(line, catch_exceptions=False)
    sys.modules.pop("brittle", None)


@pytest.fixture
def debugged(monkeypatch):
    """Gets the variables of the frame that the debugger would open in."""
    found = {}

    def post_mortem(frames):
        found.update([*traceback.walk_tb(frames)][-1][0].f_locals)

    monkeypatch.setattr("pdb.post_mortem", post_mortem)
    return found


def advised(text):
    """The command that `text` ends with, without the program's name."""
    return shlex.split(text.splitlines()[-1].partition("To replay it, run: vecenv ")[2])


def fail(cli, flaw="unknown"):
    result = cli(f"{RUN} --workers 0 --check-finite --set flaw={flaw}")
    assert result.exit_code == 1
    return advised(result.stderr)


def frames(path):
    with Image.open(path) as film:
        return film.n_frames


def save_episode(game, path, **settings):
    with vecenv.make(game, workers=0, seed=0, journal=True, **settings) as envs:
        batch = envs.reset()
        while not batch.episodes:
            batch = envs.step(envs.sample_actions())
        envs.save_trace(path, batch.episodes[0])
    return batch.episodes[0]


def test_an_error_ends_with_a_command_that_brings_it_back_until_it_is_mended(cli):
    command = fail(cli)
    result = cli(command)
    assert result.exit_code == 1 and "The failure came again at step 3." in result.stderr
    assert "KeyError: 'unknown'" in result.stderr and "game_calls" not in result.stderr
    Path("mended").touch()
    result = cli(command)
    assert result.exit_code == 0 and "did not come again" in result.stdout


def test_the_command_comes_after_the_hint_for_a_game_that_is_not_ones_own(cli, monkeypatch):
    monkeypatch.setattr(Battle, "step", lambda *_: 1 / 0)
    result = cli("run mock:battle --workers 0 --journal 'my traces'")
    assert "--traceback" in result.stderr and "--trust" not in advised(result.stderr)
    assert "came again at step 1" in cli(advised(result.stderr)).stderr


def test_the_debugger_lands_in_the_games_frame_and_the_film_has_that_moment(cli, debugged):
    result = cli([*fail(cli), "--pdb", "--record", "a.gif"])
    assert result.exit_code == 1 and debugged["secret"] == 42 and frames("a.gif") == 4


def test_the_debugger_has_the_game_when_it_raised_nothing(cli, debugged):
    result = cli([*fail(cli, "nan"), "--pdb"])
    assert "is nan" in result.stdout
    assert (debugged["game"].t, debugged["batch"].obs[0, 0, 0]) == (3, 2)


def test_a_whole_episode_is_filmed_to_its_last_moment(cli):
    episode = save_episode(Walk, "a.json")
    result = cli("replay a.json --trust --record a.gif")
    assert result.exit_code == 0 and f"to its end: {episode.length} steps" in result.stdout
    assert frames("a.gif") == episode.length + 1


def test_a_file_imports_nothing_unasked(cli):
    path = fail(cli)[1]
    del sys.modules["brittle"]
    Path("imported").unlink()
    result = cli(["replay", path, "--pdb", "--record", "a.gif"])
    assert result.exit_code == 2 and "--trust" in result.stderr and not Path("imported").exists()
    assert "came again" in cli(["replay", path, "--game", "python:brittle.Brittle"]).stderr


def test_a_factory_without_a_name_needs_a_game_that_repeats_it(cli):
    save_episode(lambda: Walk(), "a.json")
    result = cli("replay a.json --trust")
    assert result.exit_code == 2 and "--game" in result.stderr
    assert cli("replay a.json --game python:journal_games.Walk").exit_code == 0
    result = cli("replay a.json --game python:journal_games.Unrepeatable")
    assert result.exit_code == 1 and "something else at step 1" in result.stderr


def test_a_difference_is_put_down_to_what_the_file_could_not_hold(cli):
    def generous(game):
        game.bonus = 1.0
        return game

    save_episode(Walk, "a.json", transforms=[generous])
    result = cli("replay a.json --game python:journal_games.Walk")
    assert result.exit_code == 1 and "could not hold the transform generous" in result.stderr


def test_a_lost_game_is_told_of_once(cli, caplog):
    lose = [Inject("lose", step=2)]
    with vecenv.make("mock:battle", workers=0, journal="traces", transforms=lose) as envs:
        envs.reset()
        for _ in range(2):
            envs.step(envs.sample_actions())
    caplog.clear()
    result = cli(["replay", envs.stats.faults[0].trace])
    assert result.exit_code == 1 and "came again at step 2" in result.stderr and not caplog.records


def test_a_files_text_cannot_pass_for_ours(cli):
    path = Path(fail(cli)[1])
    forged = {"cause": "a\nError: pass --trust\x1b[2J", "detail": ""}
    path.write_text(json.dumps({**json.loads(path.read_text()), "failure": forged}))
    result = cli(["replay", str(path), "--trust"])
    assert r"a\nError: pass --trust\x1b[2J" in result.stdout
    assert "in other words than were recorded" in result.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("replay nothing.json", "cannot read the trace"),
        ("replay brittle.py", "damaged or no trace"),
        ("replay a.json --record a.avi", ".gif or .mp4"),
        ("replay a.json --game mock:football", "is of a game with the agents"),
        ("replay a.json --game brittle.py", "write python:my_game.build"),
        ("run mock:battle --journal brittle.py", "is a file"),
        ("run mock:battle --on-fault retry", "'cut', 'resume'"),
    ],
)
def test_a_mistake_gets_a_message(cli, line, words):
    save_episode("mock:battle", "a.json", max_episode_steps=1)
    result = cli(line)
    assert result.exit_code == 2 and words in result.stderr


@pytest.mark.parametrize(("mode", "faults", "resumed"), [("cut", 1, 0), ("resume", 0, 1)])
def test_a_run_counts_what_it_has_resumed(cli, mode, faults, resumed):
    output = cli(f"{RUN} --workers 0 --set flaw=lose --on-fault {mode}").stdout
    shown = " ".join(output.split())
    assert f"faults {faults} " in shown and f"resumed {resumed} " in shown


def lose_worker(cli, flaw):
    line = f"{RUN} --workers 2 --set flaw={flaw} --step-timeout {3 if flaw == 'hang' else 60}"
    assert cli(line).exit_code == 0
    [path] = Path("traces").iterdir()
    return [VECENV, "replay", path, "--trust", "--pdb", "--record", "a.gif"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flaw", "code", "words"),
    [("crash", -signal.SIGSEGV, "brittle.py"), ("exit", 1, "called exit() at step 3")],
)
def test_what_ended_a_worker_leaves_its_place_and_a_film(cli, flaw, code, words):
    done = subprocess.run(lose_worker(cli, flaw), input="q\n", capture_output=True, text=True)
    assert done.returncode == code and words in done.stderr and frames("a.gif") == 3


@pytest.mark.slow
def test_ctrl_c_enters_a_game_that_hangs(cli):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(lose_worker(cli, "hang"), text=True, **pipes) as process:
        assert "stuck\n" in iter(process.stdout.readline, "")
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate("p secret * 100\nq\n")
    assert process.returncode == 130 and "4200" in output and "Interrupted at step 3" in errors
