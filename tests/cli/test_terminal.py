"""What a game or a server says reaches the terminal as text."""

import io
import logging
import sys

import pytest
from click.testing import CliRunner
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
    assert_spelt_out(CliRunner().invoke(main, line, color=True).output, *words)


@pytest.mark.parametrize(("trouble", "words"), [("log", ["record", "cause"]), ("fault", ["fault"])])
def test_log_records_through_any_handler(monkeypatch, trouble, words):
    stream, before = io.StringIO(), logging.getLogRecordFactory()
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(stream)])
    CliRunner().invoke(main, f"{RUN} --set trouble={trouble}")
    assert_spelt_out(stream.getvalue(), *words)
    assert logging.getLogRecordFactory() is before


def test_a_traceback(monkeypatch, capsys):
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    result = CliRunner().invoke(main, f"--traceback {RUN} --set trouble=error")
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
    result = CliRunner().invoke(main, "status 127.0.0.1:1", color=True)
    assert_spelt_out(result.output, "version", "game", "figure")
