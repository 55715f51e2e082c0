import json
import os
import pty
import signal
import struct
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import pytest
from command_line import invoke
from PIL import Image
from processes import until
from tensorboardX.proto.event_pb2 import Event

import vecenv
from vecenv.cli.options import parse_value
from vecenv.cli.progress import Clock, Lines
from vecenv.episode_log import read_log

# The installed script: `python -m` would put the current folder on the path by itself.
VECENV = str(Path(sys.executable).with_name("vecenv"))
HERE = "--envs 2 --workers 0 --steps 3"
MINE = """
import ctypes
import gymnasium

print("a banner")

def game(kind):
    ctypes.CDLL(None).puts(b"native noise")
    return gymnasium.make(kind)

def left(batch):
    return batch.acting * 0

def wrong(batch):
    return 1 / 0

number = 3

def ragged(batch):
    return [[0], [0, 0]]
"""


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_code.py").write_text(MINE)
    Path("my_typo.py").write_text("def f(:\n")
    return lambda line: invoke(line, catch_exceptions=False)


@pytest.mark.parametrize(
    ("text", "value"),
    [("3", 3), ("3m", "3m"), ("[1, 2]", [1, 2]), ("False", False), ('"3"', "3"), ("", "")],
)
def test_values_are_json_or_else_text(text, value):
    assert parse_value(text) == value


def test_json_is_the_summary_of_the_same_run_in_python(cli):
    result = json.loads(
        cli("run mock:battle --envs 2 --workers 0 --steps 60 --seed 4 --json").stdout
    )
    with vecenv.make("mock:battle", 2, workers=0, seed=4) as envs:
        envs.reset()
        for _ in range(60):
            envs.step(envs.sample_actions())
    assert result.pop("steps_per_second") > 0 and result == envs.stats.summary()


def test_own_code_is_found_in_the_current_folder_and_kept_out_of_the_json(cli):
    line = "run python:my_code.game --set kind=CartPole-v1 --policy my_code.left --json "
    done = subprocess.run([VECENV, *(line + HERE).split()], capture_output=True, check=True)
    result = json.loads(done.stdout, parse_constant=pytest.fail)
    assert (result["steps"], result["mean_return"]) == (6, None)
    assert b"a banner" in done.stderr and b"native noise" in done.stderr


def test_a_run_takes_standbys_or_says_why_not(cli):
    result = cli("run mock:battle --envs 1 --standby 1 --steps 150 --seed 4 --json")
    with vecenv.make("mock:battle", standby=1, seed=4, start_method="fork") as envs:
        envs.reset()
        for _ in range(150):
            envs.step(envs.sample_actions())
    assert envs.stats.summary().items() <= json.loads(result.stdout).items()
    refused = cli(f"run mock:battle {HERE} --standby 1")
    assert refused.exit_code == 2 and "workers above 0" in refused.stderr


def test_the_policy_plays(cli):
    line = "run gym:CartPole --envs 1 --workers 0 --steps 100 --seed 0 --json --policy my_code:left"
    assert json.loads(cli(line).stdout.splitlines()[-1])["mean_length"] < 11


def test_a_run_ends_by_the_clock_and_prints_plain_text(cli):
    output = cli("run mock:battle --workers 0 --seconds 0.1").stdout
    assert "win rate" in output and "steps per second" in output and "\x1b" not in output


@pytest.mark.parametrize(
    ("game", "mentioned"),
    [
        ("pettingzoo:simple_tag --set num_good=2", True),
        ("pettingzoo:simple_tag --set dynamic_rescaling=true", False),
        ("mpe:simple_tag", False),
    ],
)
def test_a_built_in_twin_is_mentioned_if_it_takes_the_same_options(cli, game, mentioned):
    result = cli(f"run {game} {HERE}")
    assert result.exit_code == 0
    assert result.stderr.count("mpe:simple_tag is built in") == mentioned


@pytest.mark.parametrize("twin", ["lbf:Foraging-5x5-2p-1f-v3", "rware:rware-tiny-2ag-v2"])
def test_a_grid_games_twin_is_mentioned(cli, twin):
    assert f"{twin} is built in" in cli(f"run gym:{twin.partition(':')[2]} {HERE}").stderr


def test_a_pipe_gets_a_line_now_and_then(capsys):
    with vecenv.make("mock:battle", workers=0) as envs:
        lines, clock = Lines(), Clock(10, None)
        clock._began, clock.steps = clock._began - 100, 5
        lines.show_if_due(envs, clock)
        lines.show_if_due(envs, clock)
    [line] = capsys.readouterr().out.splitlines()
    assert "50%" in line and "win rate -" in line and "faults 0" in line


def test_a_terminal_gets_the_live_view_and_ctrl_c_keeps_the_results(cli):
    ours, theirs = pty.openpty()
    command = [VECENV, "run", "mock:battle", "--workers=1", "--seconds=100", "--log=a.jsonl"]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "LINES": "30"}
    with subprocess.Popen(
        command,
        stdout=theirs,
        stderr=theirs,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(theirs)
        seen = b""
        while b" MB" not in seen:
            seen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        while b"dead enemies" not in seen:
            seen += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 130 and b"Traceback" not in seen
    assert all(word in seen for word in (b"win rate", b"worker", b"cpu", b"stopped after"))
    assert read_log("a.jsonl")[-1]["type"] == "summary"


@pytest.mark.parametrize(
    ("signum", "code", "last"), [(signal.SIGKILL, -9, "episode"), (signal.SIGTERM, 143, "summary")]
)
def test_the_log_outlives_a_kill(cli, signum, code, last):
    command = [VECENV, "run", "mock:battle", "--workers=0", "--seconds=100", "--log=a.jsonl"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        until(lambda: os.path.exists("a.jsonl") and read_log("a.jsonl", type="episode"))
        process.send_signal(signum)
    assert (process.returncode, read_log("a.jsonl")[-1]["type"]) == (code, last)


def test_tensorboard_gets_the_summary(cli):
    result = json.loads(
        cli("run mock:battle --workers 0 --steps 50 --tensorboard tb --json").stdout
    )
    [data], scalars = [path.read_bytes() for path in Path("tb").iterdir()], {}
    while data:  # each record: its length, a checksum, an event and a checksum
        [size] = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        scalars.update({v.tag: (event.step, v.simple_value) for v in event.summary.value})
    assert scalars["total/mean_return"] == (400, pytest.approx(result["mean_return"]))
    assert "recent/win_rate" in scalars


def test_record_films_whole_episodes(cli):
    result = cli("record mock:battle a.gif --workers 0 --episodes 2 --max-episode-steps 3 --seed 0")
    with Image.open("a.gif") as gif:
        assert (gif.n_frames, gif.size) == (8, (256, 256)) and "Wrote a.gif" in result.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a display")
@pytest.mark.parametrize("game", ["Foraging-8x8-2p-1f-v3", "rware-tiny-2ag-v2"])
def test_record_says_how_to_get_a_display(cli, monkeypatch, game):
    monkeypatch.delenv("DISPLAY", raising=False)
    result = cli(f"record gym:{game} a.gif --workers 1 --steps 1")
    assert result.exit_code == 1 and "xvfb-run -a" in result.output
    assert not Path("a.gif").exists()


def test_an_interrupted_mp4_is_complete(cli):
    line = "record mock:battle a.mp4 --workers 0 --steps 1000000 --size 512"
    with subprocess.Popen([VECENV, *line.split()], stdout=subprocess.DEVNULL) as process:
        until(lambda: any(draft.stat().st_size for draft in Path().glob(".a.*.mp4")))
        process.terminate()
    assert process.returncode == 143 and not list(Path().glob(".a.*"))
    assert imageio_ffmpeg.count_frames_and_secs("a.mp4")[0] > 0


def test_check_exits_with_its_verdict(cli):
    assert cli("check python:flawed_games.Flawed --steps 8").exit_code == 0
    result = cli("check python:flawed_games.Flawed --steps 8 --set flaw=nan --json")
    [finding] = json.loads(result.stdout)["findings"]
    assert (result.exit_code, finding["kind"]) == (1, "nan") and finding["remedy"]


def test_list_tells_what_is_here_from_what_is_not(cli, monkeypatch):
    found = json.loads(cli("list --json").stdout)
    assert "pettingzoo:multiwalker" in found["pettingzoo"]["games"]
    assert len(found["mock"]["games"]) == 4 and "gym:CartPole" in found["gym"]["games"]
    monkeypatch.setattr("vecenv.games.registry.catalogue._has", lambda module: module != "Box2D")
    monkeypatch.setenv("PATH", "")
    output = cli("list").stdout
    assert "pettingzoo:multiwalker" not in output and "'pettingzoo[sisl]'" in output
    assert "footsies.x86_64" in output and "footsies:gym" not in output


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("run battle", 2, "Did you mean 'mock:battle'"),
        ("run mock:battle --envs 0", 2, "--envs"),
        ("run mock:battle --envs 2 --workers 3", 2, "more than the 2 envs"),
        ("run mock:battle --seconds nan", 2, "above 0"),
        ("run mock:battle --seed -1", 2, "--seed"),
        ("run mock:battle --set 3m", 2, "key=value"),
        ("run mock:battle --set map=3m", 2, "map_name"),
        (f"run mock:battle --set map_name=9z {HERE}", 2, "Error: mock:battle has no map"),
        (f"run gym:CartPole --set poles=2 {HERE}", 2, "poles"),
        ("run python:nowhere.game", 2, "cannot import nowhere"),
        (f"run python:my_code.game {HERE}", 2, "argument: 'kind'\nCheck the options"),
        ("run my_code.game", 2, "write python:my_game.build"),
        ("check python:./my_code.py:game", 2, "write python:my_game.build"),
        ("run mock:battle --policy my_code.py", 2, "write my_policy.act"),
        (f"run mock:battle --policy my_code.ragged {HERE}", 1, "do not make an array"),
        ("run python:my_typo.f", 1, "SyntaxError"),
        ("run mock:battle --policy my_code.lfet", 2, "Did you mean 'left'"),
        ("run mock:battle --policy my_code.number", 2, "not callable"),
        (f"run mock:battle --policy my_code.wrong {HERE}", 1, "my_code.py:15"),
        (f"run mock:battle --policy my_code.left {HERE}", 1, "env 0"),
        (f"run mock:battle --log my_code.py {HERE}", 2, "not an episode log"),
        (f"run mock:battle --log my_code.py/a {HERE}", 2, "cannot write"),
        ("run mock:battle --tensorboard my_code.py", 2, "is a file"),
        ("record mock:battle a.avi", 2, ".gif or .mp4"),
        (f"record mock:battle my_code.py/a.gif {HERE}", 2, "cannot write"),
        (f"record python:games.Roster a.gif {HERE}", 2, "no picture"),
        ("check mock:battle --timeout 0", 2, "above 0"),
        ("list petting", 2, "Did you mean 'pettingzoo'"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(cli, line, code, words):
    result = cli(line)
    assert result.exit_code == code and words in result.output
    assert "Traceback (most" not in result.output and Path("my_code.py").read_text() == MINE


@pytest.mark.parametrize("flaw", ["raise", "bad-call"])
def test_a_bug_in_ones_own_game_keeps_its_traceback(cli, flaw):
    result = cli(f"run python:flawed_games.Flawed --set flaw={flaw} {HERE}")
    assert result.exit_code == 1 and "flawed_games.py" in result.output
    with pytest.raises(ZeroDivisionError):
        cli(f"--traceback run mock:battle --policy my_code.wrong {HERE}")


def test_the_help_of_check_shows_its_default_seed():
    text = invoke(["check", "--help"]).output
    assert "default: 0" in " ".join(text.partition("--seed")[2].partition("--")[0].split())
