"""The logs of a run's ranks read as the log of one runner with all their envs."""

import contextlib
import os

import pytest

import vecenv
from vecenv.episode_log import EpisodeLog, read_log
from vecenv.episode_log.curves import panels_of


def play(paths, steps=60, states=None, num_envs=2, seed=0, **options):
    """A rank for each path, or one runner of twice the size. Gives their states."""
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank, path in enumerate(paths):
            size = num_envs if len(paths) > 1 else 2 * num_envs
            envs = vecenv.make("mock:battle", size, workers=0, seed=seed, rank=rank, journal=True)
            stack.enter_context(envs).set_tag("odd", env_ids=range(1, size, 2))
            ranks.append((envs, stack.enter_context(EpisodeLog(envs, path, **options))))
        for rank, (envs, log) in enumerate(ranks):
            batch = envs.load_state_dict(states[rank]) if states else envs.reset()
            for _ in range(steps):
                log.write(batch := envs.step(batch.avail_actions.argmax(-1)))
        ranks[0][1].record("eval", {"score": steps})
        return [envs.state_dict() for envs, _ in ranks]


def comparable(path):
    unlike = dict.fromkeys(("time", "run", "rank"))
    return [record | unlike for record in read_log(path)]


def assert_same(path, whole):
    (*records, summary), (*expected, whole_summary) = comparable(path), comparable(whole)
    assert records == expected and len(records) > 5
    for key in ("by_tag", "by_group"):
        for name, own in whole_summary.pop(key).items():
            assert summary[key][name] == pytest.approx(own)
        del summary[key]
    assert summary == pytest.approx(whole_summary)


def test_ranks_share_a_name_and_read_as_one_runner(tmp_path):
    play([path := tmp_path / "log.jsonl"] * 2)
    play([whole := tmp_path / "whole.jsonl"])
    assert_same(path, whole)
    assert {record["run"] for record in read_log(path)} == {read_log(path)[0]["run"]}
    assert {r["rank"] == r["env"] // 2 for r in read_log(path, type="episode")} == {True}
    assert read_log(tmp_path / "log.rank1.jsonl")[0]["num_envs"] == 2


def test_ranks_go_on_from_a_checkpoint_as_one_run(tmp_path):
    path, whole = tmp_path / "log.jsonl", tmp_path / "whole.jsonl"
    for paths in ([path] * 2, [whole]):
        states = play(paths, 40)
        play(paths, 70, states)  # which the next takes back
        play(paths, 30, states)
    assert_same(path, whole)


@pytest.mark.parametrize("name", ["log.jsonl", "seed{seed}", "seed{seed}-{rank}.jsonl"])
@pytest.mark.parametrize("span_steps", [None, 50])
def test_a_plot_tells_seeds_from_ranks(tmp_path, name, span_steps):
    for seed in range(3):
        paths = [tmp_path / name.format(seed=seed, rank=rank) for rank in range(2)]
        play(paths, seed=seed, span_steps=span_steps)
        play([tmp_path / "whole" / "log.jsonl"], seed=seed, span_steps=span_steps and 100)
    logs = [str(path) for path in tmp_path.iterdir() if path.is_file()]
    for figure in ("return", "eval.score"):
        ours, whole = (
            panels_of(each, [figure], points=4)[0].curves[0]
            for each in (logs, [str(tmp_path / "whole" / "log.jsonl")])
        )
        assert ours.runs == whole.runs == 3
        assert [*ours.steps, *ours.mean] == pytest.approx([*whole.steps, *whole.mean])


def test_a_rank_that_never_opened_its_log_does_not_shift_the_later_runs(tmp_path, monkeypatch):
    path = tmp_path / "log.jsonl"
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    play([path], num_envs=1)
    monkeypatch.setenv("SLURM_JOB_ID", "2")
    play([path] * 2)
    assert [record["num_envs"] for record in read_log(path, type="run")] == [2, 4]


def test_a_rank_that_has_not_finished_leaves_the_run_without_a_summary(tmp_path):
    play([path := tmp_path / "log.jsonl"] * 2)
    other = tmp_path / "log.rank1.jsonl"
    other.write_text("".join(other.read_text().splitlines(True)[:-1]))
    assert read_log(path, type="episode") and not read_log(path, type="summary")


@pytest.mark.parametrize("rank", [None, 0])
def test_a_plot_mentions_the_launcher_s_ranks_without_a_log(tmp_path, monkeypatch, caplog, rank):
    monkeypatch.setenv("WORLD_SIZE", "3")
    record(path := tmp_path / "log.jsonl", rank, 1)
    panels_of([str(path)])
    assert ("only 1 of its 3 ranks" in caplog.text) == (rank is None)


def record(path, rank, value, steps=0, **settings):
    with vecenv.make("mock:battle", workers=0, seed=0, rank=rank) as envs:
        envs.reset()
        for _ in range(steps):
            envs.step(envs.sample_actions())
        with EpisodeLog(envs, path, settings={"rank": rank, **settings}) as log:
            log.record("eval", {"score": value})


def scores(folder, *by):
    (panel,) = panels_of(sorted(map(str, folder.iterdir())), ["eval.score"], by)
    return [(curve.runs, *curve.mean) for curve in panel.curves]


def test_the_ranks_of_a_sweep_are_told_apart_by_their_settings(tmp_path):
    for rank, lr in [(0, 1), (1, 2), (1, 1), (0, 2)]:
        record(tmp_path / "log.jsonl", rank, 10 * lr + rank, lr=lr)
    assert scores(tmp_path, "lr") == [(1, 10.5), (1, 20.5)]


def test_runs_that_are_alike_in_all_else_join_in_their_order(tmp_path):
    for rank, value in [(0, 0), (0, 10), (1, 0), (1, 10)]:
        record(tmp_path / "log.jsonl", rank, value)
    assert sorted(scores(tmp_path, "run")) == [(1, 0), (1, 10)]


def test_ranks_of_other_launches_never_join(tmp_path, monkeypatch):
    for rank in range(2):
        monkeypatch.setenv("SLURM_JOB_ID", str(rank))
        record(tmp_path / f"{rank}.jsonl", rank, rank)
    assert scores(tmp_path) == [(2, 0.5)]


def test_what_a_deleted_log_has_left_behind_is_no_seed(tmp_path, monkeypatch, caplog):
    for value in (0, 10):
        monkeypatch.setattr("time.time", lambda hour=value: 3600.0 * hour)
        (path := tmp_path / "log.jsonl").unlink(missing_ok=True)
        for rank in range(3):
            record(path, rank, value)
    assert scores(tmp_path) == [(1, 10)] and "is left out" in caplog.text
    assert len(read_log(tmp_path / "log.rank1.jsonl", type="run")) == 2


def test_the_ranks_records_are_averaged_though_their_steps_have_drifted(tmp_path):
    for rank in range(2):
        record(tmp_path / "log.jsonl", rank, 10 * rank, steps=40 - rank)
    assert scores(tmp_path) == [(1, 5)]


def test_a_rank_may_log_to_nowhere():
    with vecenv.make("mock:battle", workers=0, rank=1) as envs:
        EpisodeLog(envs, os.devnull).close()
    assert not os.path.exists(f"{os.devnull}.rank1")
