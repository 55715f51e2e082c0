"""A run that fails, is interrupted or goes on from a checkpoint leaves earlier files whole."""

import json
import stat
from pathlib import Path

import pytest
from command_line import invoke
from full_disk import files_limited_to
from PIL import Image

import vecenv
from vecenv.bench import plot, saved
from vecenv.bench.settings import Job
from vecenv.episode_log import curves, drawing
from vecenv.recording import Recording
from vecenv.store.draft import Draft
from vecenv.supervisor import Command, Prints, Supervisor

DATA = Path(__file__).parent / "data"


@pytest.fixture
def envs():
    with vecenv.make("mock:battle", workers=0, seed=0) as envs:
        envs.reset()
        yield envs


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def film(envs, path, steps=3):
    with Recording(envs, path) as recording:
        for _ in range(steps):
            envs.step(envs.sample_actions())
            recording.capture()
    return recording.paths


def test_a_draft_keeps_links_and_modes(tmp_path):
    (real := tmp_path / "real.json").write_text("old")
    real.chmod(0o640)
    (link := tmp_path / "link.json").symlink_to(real)
    with Draft(link) as draft:
        draft.write_text("new")
        assert real.read_text() == "old"
    assert link.is_symlink() and contents(tmp_path) == {"real.json": b"new", "link.json": b"new"}
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


@pytest.mark.parametrize("name", ["curves.png", "bench.svg", "bench.json", "a.gif", "a.mp4"])
def test_a_full_disk_leaves_the_earlier_file(tmp_path, envs, name):
    report = json.loads((DATA / "bench_v2.json").read_text())
    panels = curves.panels_of([str(DATA / "episodes_v1.jsonl")])
    write = {
        "curves.png": lambda path: drawing.draw(panels, path),
        "bench.svg": lambda path: plot.draw(report, path),
        "bench.json": lambda path: saved.write(report, path),
    }.get(name, lambda path: film(envs, path))
    write(path := tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises((OSError, vecenv.VecEnvError)), files_limited_to(len(before[name]) // 2):
        write(path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_film_that_is_cut_short_goes_beside_the_earlier_one(tmp_path, envs, error):
    (path := tmp_path / "a.gif").write_text("old")
    for name in ("a.2.gif", "a.3.gif"):
        with pytest.raises(error), Recording(envs, path) as recording:
            recording.capture()
            raise error
        assert recording.paths == [tmp_path / name] and path.read_text() == "old"
        Image.open(tmp_path / name).close()
    assert film(envs, path) == [path] and path.read_bytes().startswith(b"GIF")


def interrupt(batch):
    raise KeyboardInterrupt


def test_an_interrupted_record_command_keeps_both_films(tmp_path):
    (path := tmp_path / "a.gif").write_text("old")
    line = ["record", "mock:battle", str(path), "--workers", "0", "--policy"]
    result = invoke([*line, f"{__name__}.interrupt"])
    assert result.exit_code == 130 and "a.2.gif" in result.output and path.read_text() == "old"


def test_a_continued_run_keeps_the_films_of_its_earlier_episodes(tmp_path, envs):
    film(envs, tmp_path / "train-{episode}.gif")
    before = contents(tmp_path)
    envs.load_state_dict(envs.state_dict())
    assert film(envs, tmp_path / "train-{episode}.gif") == [tmp_path / "train-0.2.gif"]
    assert contents(tmp_path).items() > before.items()


def test_a_failed_comparison_does_not_replace_its_baseline(tmp_path):
    path = str(tmp_path / "baseline.json")
    line = ["bench", "mock:battle", "--seconds", "0.05", "--rounds", "1", "--save", path]
    invoke([*line, "--envs", "1", "--workers", "0", "--mode", "lock-step"])
    report = json.loads(Path(path).read_text())
    report["results"][0]["env_steps_per_s"]["median"] = 1e12
    Path(path).write_text(json.dumps(report))
    result = invoke([*line, "--compare", path])
    assert result.exit_code == 1 and json.loads(Path(path).read_text()) == report


def test_failed_launches_do_not_push_out_a_games_log(tmp_path):
    speaks = Command(["sh", "-c", "echo up; exec sleep 100"], ready=Prints("up"), name="game")
    Supervisor(speaks, log_dir=tmp_path).start().stop()
    for _ in range(2):
        with pytest.raises(vecenv.MissingPackageError):
            Supervisor(Command(["./no-such-game"], name="game"), log_dir=tmp_path).start()
    assert contents(tmp_path)["game.previous.log"] == b"up\n"
    Supervisor(speaks, log_dir=tmp_path).start().stop()
    assert contents(tmp_path) == {"game.log": b"up\n", "game.previous.log": b"up\n"}


@pytest.mark.parametrize("depth", [500, 900, 5000])
@pytest.mark.parametrize("key", ["version", "game", "results"])
def test_a_deeply_nested_bench_result_gets_a_short_error(tmp_path, key, depth):
    report = json.loads((DATA / "bench_v2.json").read_text())
    job = Job(report["game"], report["game_kwargs"], None, 1, 1, None)
    text = json.dumps({**report, key: "?"}).replace('"?"', "[" * depth + "]" * depth)
    (path := tmp_path / "a.json").write_text(text)
    with pytest.raises(vecenv.ConfigError, match=r"a\.json") as caught:
        saved.read(path, job)
    assert len(str(caught.value).replace(str(path), "")) < 300
