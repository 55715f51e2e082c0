"""What a game or a server says reaches the terminal as text."""

import io
import json
import logging
import re
import sys

import pytest
from command_line import invoke
from garish_game import Garish, coded

import vecenv
from vecenv.cli import main
from vecenv.cli.live import LiveView
from vecenv.cli.progress import Clock
from vecenv.cli.terminal import printable

GAME = "python:garish_game.Garish"
RUN = f"run {GAME} --envs 1 --workers 0 --steps 1"


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def assert_spelt_out(output, *words):
    assert "\x1b]" not in output
    assert [word for word in words if rf"\x1b]0;{word}\x07" not in output] == []


def test_only_what_is_not_text_is_spelt_out():
    text = "Zoë\tの\u3000C:\\maps 👩\u200d🚀\n"
    assert printable(text) == text
    assert printable("a\r\nb\rc\b\x7f\x9b\u202e\udcff") == "a\nb" r"\rc\x08\x7f\x9b\u202e\udcff"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (RUN, ["name", "figure"]),
        (f"{RUN} --set trouble=error", ["error"]),
        (f"check {GAME} --steps 1 --set trouble=error", ["error"]),
    ],
)
def test_results_errors_and_reports(line, words):
    assert_spelt_out(invoke(line, color=True).output, *words)


@pytest.mark.parametrize(("trouble", "words"), [("log", ["record", "cause"]), ("fault", ["fault"])])
def test_log_records_through_any_handler(monkeypatch, trouble, words):
    stream, before = io.StringIO(), logging.getLogRecordFactory()
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(stream)])
    invoke(f"{RUN} --set trouble={trouble}")
    assert_spelt_out(stream.getvalue(), *words)
    assert logging.getLogRecordFactory() is before


def test_a_traceback(monkeypatch, capsys):
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    result = invoke(f"--traceback {RUN} --set trouble=error")
    sys.excepthook(*result.exc_info)
    assert_spelt_out(capsys.readouterr().err, "error")


def test_the_live_view(capsys):
    with vecenv.make(lambda: Garish("fault"), workers=0) as envs:
        envs.reset()
        envs.step([[0]])
        view = LiveView("")
        view.show(envs, Clock(1, None))
    view._console.print(view._draw())
    assert_spelt_out(capsys.readouterr().out, "name", "fault")


def test_a_servers_status(monkeypatch):
    game = {"step_latency": {"counts": []}, "stats": {coded("figure"): 1}}
    found = {"version": coded("version"), "state": "up", "games": {coded("game"): game}}
    found |= dict.fromkeys(["uptime_s", "refusals", "memory_bytes"], 0)
    found |= {"clients": [], "limits": {"max_clients": 1}}
    monkeypatch.setattr(sys.modules["vecenv.cli.status"], "fetch_status", lambda target: found)
    result = invoke("status 127.0.0.1:1", color=True)
    assert_spelt_out(result.output, "version", "game", "figure")


def test_bench_draws_its_bar_on_a_terminal_and_keeps_stdout_for_the_result(monkeypatch, capsys):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    line = (
        "bench mock:battle --envs 2 --workers 0 --seconds 0.02 --rounds 2 --mode lock-step --json"
    )
    main(line.split(), standalone_mode=False)
    assert [each["envs"] for each in json.loads(capsys.readouterr().out)["results"]] == [2]
    drawn = screen.getvalue()
    assert "2 envs, 0 workers, lock-step" in drawn and "Measuring" not in drawn
    shares = list(map(int, re.findall(r"(\d+)%", drawn)))
    assert shares == sorted(shares) and shares[0] == 0 < shares[-1] <= 100
    assert drawn.rindex("\x1b[?25h") > drawn.rindex("\x1b[?25l")  # the cursor is shown again
