"""Statistics by tag, wherever the commands show them."""

import json
import struct
import sys
from pathlib import Path

import pytest
from command_line import invoke
from journal_games import Walk
from serving import Server
from tensorboardX.proto.event_pb2 import Event

import vecenv
from vecenv.cli.live import LiveView
from vecenv.cli.progress import Clock
from vecenv.cli.tag_table import tag_table
from vecenv.episode_log import read_log

MAPS = "run mock:battle --vary map_name=3m --vary map_name=8m --workers 0 --envs 3 --seed 0"
SHORT = "--pad --steps 4 --max-episode-steps 2"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: invoke(line, catch_exceptions=False)


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_varied_envs_play_as_those_tagged_in_python(cli):
    result = json.loads(cli(f"{MAPS} --pad --steps 50 --json --log a.jsonl").stdout)
    kwargs = [{"map_name": name} for name in ("3m", "8m", "3m")]
    with vecenv.make("mock:battle", 3, workers=0, seed=0, pad=True, game_kwargs=kwargs) as envs:
        envs.set_tag("map_name=3m", [0, 2])
        envs.set_tag("map_name=8m", 1)
        envs.reset()
        for _ in range(50):
            envs.step(envs.sample_actions())
    assert result["by_tag"] == envs.stats.by_tag()
    assert {record["tag"] for record in read_log("a.jsonl", type="episode")} == {*result["by_tag"]}


def test_several_keys_give_every_combination_on_top_of_what_is_set(cli):
    varied = "--vary max_cycles=1 --vary local_ratio=0 --vary max_cycles=9 --vary local_ratio=1"
    line = f"run mpe:simple_spread --set N=2 --set max_cycles=3 {varied} --workers 0 --steps 2"
    found = json.loads(cli(f"{line} --json --log a.jsonl").stdout)["by_tag"]
    assert {tag: summary["mean_length"] for tag, summary in found.items()} == {
        "max_cycles=1 local_ratio=0": 1,
        "max_cycles=1 local_ratio=1": 1,
        "max_cycles=9 local_ratio=0": None,
        "max_cycles=9 local_ratio=1": None,
    }
    assert len(read_log("a.jsonl")[0]["agents"]) == 2


def test_the_summary_ends_with_a_line_for_each_tag(cli):
    heading, *lines = rows(cli(f"{MAPS} {SHORT}").stdout)[-3:]
    assert heading[:2] == ["tag", "episodes"] and "win" in heading
    assert [line[:2] for line in lines] == [["map_name=3m", "4"], ["map_name=8m", "2"]]


def test_tensorboard_gets_each_tag(cli):
    cli(f"{MAPS} {SHORT} --tensorboard tb")
    [data], scalars = [path.read_bytes() for path in Path("tb").iterdir()], {}
    while data:  # each record: its length, a checksum, an event and a checksum
        [size] = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        scalars.update({value.tag: value.simple_value for value in event.summary.value})
    assert [scalars[f"by_tag/episodes/map_name_{name}"] for name in ("3m", "8m")] == [4, 2]
    assert scalars["by_tag/mean_length/map_name_8m"] == 2


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (MAPS, "--pad"),
        (f"{MAPS} --envs 1", "--envs 2 or more"),
        (f"{MAPS} --vary 5m", "key=value"),
        (f"{MAPS} --vary map_name=9z", "has no map '9z'"),
        (f"{MAPS} --vary seed={'1' * 100}", "100 printable characters"),
        (MAPS + "".join(f" --vary k{n // 2}={n}" for n in range(80)), "there can be 1,000"),
    ],
    ids=["unlike", "few-envs", "no-key", "no-map", "long", "many"],
)
def test_a_mistake_gets_a_message(cli, line, words):
    result = cli(line)
    assert result.exit_code == 2 and words in result.stderr


def test_of_many_tags_the_busiest_are_shown_in_their_order():
    by_tag = {f"t{n}": {"episodes": n % 5, "win_rate": None} for n in range(1000)}
    lines = rows("\n".join(tag_table(by_tag, most=2)))
    assert lines[1:] == [["t4", "4", "-"], ["t9", "4", "-"], ["and", "998", "more"]]


@pytest.mark.parametrize(("width", "height"), [(80, 24), (120, 50), (60, 18)])
def test_the_live_view_fits_many_long_tags_on_the_screen(monkeypatch, capsys, width, height):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("LINES", str(height))
    with vecenv.make(Walk, 40, workers=2, start_method="fork") as envs:
        for env in range(40):
            envs.set_tag(f"[red]{'long' * 20}-{env}", env)
        view = LiveView("")
        view.show(envs, Clock(1, None))
    view._console.print(view._draw())
    lines = capsys.readouterr().out.splitlines()
    tagged = [line for line in lines if line.startswith("[re")]
    assert len(lines) < height and f"and {40 - len(tagged)} more" in lines
    assert "long-1 " in tagged[1] and any(line.startswith("worker") for line in lines)


def test_a_servers_tag_stays_on_its_line(cli, monkeypatch):
    game = {"step_latency": {"counts": []}, "stats": {}, "by_tag": {"a\n\x1b[2J": {"episodes": 3}}}
    found = {"version": "1", "state": "up", "games": {"g": game}, "clients": []}
    found |= dict.fromkeys(["uptime_s", "refusals", "memory_bytes"], 0)
    found |= {"limits": {"max_clients": 1}}
    monkeypatch.setattr(sys.modules["vecenv.cli.status"], "fetch_status", lambda target: found)
    assert rows(cli("status 127.0.0.1:1").stdout)[-1] == [r"a\n\x1b[2J", "3"]


@pytest.mark.slow
def test_status_shows_the_tags_of_a_servers_clients(cli):
    with (
        Server("mock:battle") as server,
        vecenv.connect(server.address, "mock:battle", 2, workers=1, max_episode_steps=1) as envs,
    ):
        envs.set_tag("easy", 0)
        envs.reset()
        for _ in range(3):
            envs.step(envs.sample_actions())
        text = cli(f"status {server.address}").stdout
    assert ["easy", "3"] in [row[:2] for row in rows(text)]
