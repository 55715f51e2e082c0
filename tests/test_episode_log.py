import gc
import json
import pickle
import weakref
from pathlib import Path

import games
import numpy as np
import pytest
from full_disk import files_limited_to
from gymnasium import spaces

import vecenv
from vecenv.episode_log import EpisodeLog, read_log, to_json
from vecenv.episode_log.curves import panels_of
from vecenv.faults import Inject
from vecenv.rollout import Collector

# Written by the first release. Never edit it: it must always load.
VERSION_1 = Path(__file__).parent / "data" / "episodes_v1.jsonl"
# Nor this: a run with tags and records, killed in the middle of a line and then resumed.
VERSION_2 = VERSION_1.with_name("episodes_v2.jsonl")


def play(path, steps=6, game=games.Counter, **options):
    with vecenv.make(game, 2, workers=0, seed=0, **options) as envs, EpisodeLog(envs, path) as log:
        envs.reset()
        for _ in range(steps):
            log.write(envs.step(envs.sample_actions()))
    return envs.stats


def test_version_1_loads():
    records = read_log(VERSION_1)
    assert [r["type"] for r in records] == ["run", "fault", "episode", "episode", "summary"]
    assert records[0]["game"] == "mock:battle" and records[0]["settings"] == {"lr": 0.001}
    first = read_log(VERSION_1, type="episode")[0]
    assert (first["env"], first["outcome"], first["figures"]["dead_allies"]) == (1, "loss", 3)


def test_version_2_loads():
    records = read_log(VERSION_2)
    assert [r["type"] for r in records] == ["run", *["episode", "episode", "record"] * 2, "summary"]
    assert [r["steps"] for r in records] == [0, 6, 6, 6, 12, 12, 12, 12]
    assert [r["tag"] for r in read_log(VERSION_2, type="episode")] == ["easy", None] * 2
    assert [r["values"] for r in read_log(VERSION_2, type="record")] == [{"loss": 1}, {"loss": 0.5}]


def test_the_released_names_stay():
    assert vecenv.episode_log.__all__ == ["EpisodeLog", "read_log"]
    assert vecenv.episode_log.to_json([np.float32("nan")]) == "[null]"


def test_the_log_agrees_with_the_statistics(tmp_path):
    path = tmp_path / "new" / "log.jsonl"
    stats = play(path, transforms=[Inject("lose", step=2, episode=2, env_ids=1)])
    logged = [(r["env"], r["length"], tuple(r["returns"])) for r in read_log(path, type="episode")]
    assert logged == [(e.env, e.length, e.returns) for e in stats.episodes] and len(logged) == 3
    assert [r["env"] for r in read_log(path, type="fault")] == [1]
    assert read_log(path)[-1].items() >= stats.summary().items()


def test_nan_is_written_as_null(tmp_path):
    play(path := tmp_path / "log.jsonl", steps=0)
    last = json.loads(path.read_text().splitlines()[-1], parse_constant=pytest.fail)
    assert last["mean_return"] is None


class Extremes(vecenv.Game):
    """Episodes of one step, whose numbers are the hard ones to spell."""

    NUMBERS = (1e-7, 1e16, -0.0, 0.1, np.inf, np.nan, 2.5e-5)
    spec = vecenv.GameSpec(
        "ab",
        spaces.Discrete(2),
        spaces.Discrete(2),
        family=vecenv.Family("extremes", last=['pâté "%s"', "rare"], outcome="rare"),
    )
    played = 0

    def reset(self, seed, options):
        return vecenv.Timestep([0, 0])

    def step(self, actions):
        self.played += 1
        number = self.NUMBERS[self.played % len(self.NUMBERS)]
        info = {'pâté "%s"': number} | ({"rare": 1} if self.played % 3 == 0 else {})
        return vecenv.Timestep([0, 0], [number if np.isfinite(number) else 0, 1.0], True, info=info)


def test_an_episodes_line_is_spelt_like_any_other_record(tmp_path):
    path, episodes = tmp_path / "log.jsonl", []
    with vecenv.make(Extremes, 3, workers=0, seed=[2**80, 0, 1]) as envs:
        envs.set_tag('\\"ü"', 1)
        with EpisodeLog(envs, path) as log:
            envs.reset()
            for _ in Extremes.NUMBERS:
                envs.send(np.zeros((3, 2), int))
                log.write(batch := envs.recv(env_ids=[2, 0, 1]))
                episodes += batch.episodes
    lines = path.read_text().splitlines()[1:-1]
    for number, (line, episode) in enumerate(zip(lines, episodes, strict=True)):
        opening = {key: json.loads(line)[key] for key in ("version", "type", "run", "time")}
        assert line == to_json(
            {
                **opening,
                "steps": number // 3 * 3 + 3,
                "env": episode.env,
                "length": 1,
                "returns": episode.returns,
                "mean_return": sum(episode.returns) / 2,
                "outcome": episode.outcome and episode.outcome.value,
                "figures": episode.figures,
                "index": episode.index,
                "seed": episode.seed,
                "tag": episode.tag,
            }
        )


def test_an_unpickled_rollout_is_logged_like_the_original(tmp_path):
    paths = tmp_path / "original.jsonl", tmp_path / "unpickled.jsonl"
    envs = vecenv.make("mock:battle", 3, workers=0, seed=0)
    with envs, EpisodeLog(envs, paths[0]) as one, EpisodeLog(envs, paths[1]) as other:
        one.write(rollout := Collector(envs, envs.sample_actions).collect(80))
        other.write(pickle.loads(pickle.dumps(rollout)))
    first, second = (
        [{**record, "run": None, "time": None} for record in read_log(path, type="episode")]
        for path in paths
    )
    assert first == second
    assert [record["steps"] for record in first] == [3 * e.step + 3 for e in rollout.episodes] != []


def test_a_cut_at_any_byte_loses_only_that_line(tmp_path):
    data, whole, path = VERSION_1.read_bytes(), read_log(VERSION_1), tmp_path / "log.jsonl"
    for size in range(len(data)):
        path.write_bytes(data[:size])
        assert read_log(path) == whole[: data[: size + 1].count(b"\n")]


@pytest.mark.parametrize("size", [0, 5, 40, -30, -1, None])
def test_a_new_run_keeps_what_is_there(tmp_path, size):
    before, path = VERSION_1.read_bytes()[:size], tmp_path / "log.jsonl"
    path.write_bytes(before)
    old = read_log(path)
    play(path)
    records = read_log(path)
    assert path.read_bytes().startswith(before) and records[: len(old)] == old
    assert [r["type"] for r in records[len(old) :]] == ["run", *["episode"] * 4, "summary"]


@pytest.mark.parametrize(
    "data",
    [b"notes\n", b'{"a": 1}\n', b'{"version": 2, "type": "run"}\n', b"\x89PNG\0", b"{\n}\n"],
)
def test_other_files_are_left_alone(tmp_path, data):
    (path := tmp_path / "file").write_bytes(data)
    with pytest.raises(vecenv.ConfigError, match="not an episode log"):
        play(path)
    assert path.read_bytes() == data


def test_one_writer_at_a_time(tmp_path):
    path = tmp_path / "log.jsonl"
    with vecenv.make(games.Counter, workers=0) as envs:
        with EpisodeLog(envs, path), pytest.raises(vecenv.ConfigError, match="another run"):
            EpisodeLog(envs, path)
        EpisodeLog(envs, path).close()
    assert len(read_log(path, type="run")) == 2


def test_a_log_that_fails_to_open_is_free_for_the_next(tmp_path):
    path = tmp_path / "log.jsonl"
    with vecenv.make(games.Counter, workers=0) as envs:
        EpisodeLog(envs, path).close()
        envs.load_state_dict(envs.state_dict())
        whole = path.read_text()
        path.write_text(f"{whole}damage\n{whole}")
        # The traceback keeps the failed log alive, so that no finalizer can release its lock.
        with pytest.raises(vecenv.ConfigError, match="line 3") as caught:
            EpisodeLog(envs, path)
        path.write_text(whole)
        EpisodeLog(envs, path).close()
    assert caught.tb and len(read_log(path, type="run")) == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"version": 1, "type": "epi', "not a whole JSON record"),
        ('{"version": 1, "type": "Episode"}', "not a type of record"),
        ("hello", "not a whole JSON record"),
        ("[1]", "not a record"),
        ('{"version": 2, "type": "episode"}', "upgrade vecenv"),
        ('{"version": 1, "type": "episode", "run": "x", "env": "0"}', "env must be"),
    ],
)
def test_other_damage_names_the_line(tmp_path, line, words):
    lines = VERSION_1.read_text().splitlines()
    (path := tmp_path / "log.jsonl").write_text("\n".join([lines[0], line, *lines[1:]]))
    with pytest.raises(vecenv.ConfigError, match=f"line 2: .*{words}"):
        read_log(path)


def test_a_damaged_last_line_is_not_taken_for_a_cut(tmp_path):
    (path := tmp_path / "log.jsonl").write_text(VERSION_1.read_text().rstrip("}\n") + ",}\n")
    with pytest.raises(vecenv.ConfigError, match="line 5"):
        read_log(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = VERSION_1.read_text().replace("\n", "\r\n\r\n")
    (path := tmp_path / "log.jsonl").write_bytes(text.encode(encoding))
    assert read_log(path) == read_log(VERSION_1)


def test_episodes_and_the_summary_have_tags(tmp_path):
    path = tmp_path / "log.jsonl"
    with vecenv.make(games.Counter, 2, workers=0) as envs, EpisodeLog(envs, path) as log:
        envs.set_tag("hard", 1)
        log.write(Collector(envs, envs.sample_actions).collect(6))
    episodes = read_log(path, type="episode")
    assert [r["tag"] for r in episodes] == [None, "hard"] * 2
    mean = np.mean([r["mean_return"] for r in episodes[1::2]])
    assert mean == envs.stats.by_tag()["hard"]["mean_return"]
    assert read_log(path)[-1]["by_tag"] == envs.stats.by_tag()


@pytest.mark.parametrize(
    ("mode", "how"),
    [("same_step", {}), ("next_step", {"overlap": True}), ("disabled", {"first_ready": True})],
)
def test_a_rollouts_episodes_have_the_steps_at_which_they_ended(tmp_path, mode, how):
    options = {"workers": 0, "transforms": [Inject("lose", step=2, episode=2, env_ids=1)]}
    expected, path = [], tmp_path / "log.jsonl"
    with vecenv.make(games.Counter, 2, **options) as envs:
        envs.reset()
        for _ in range(14):
            episodes = envs.step(envs.sample_actions()).episodes
            expected += [(each.env, envs.stats.summary()["steps"]) for each in episodes]
    options["autoreset"] = mode
    with vecenv.make(games.Counter, 2, **options) as envs, EpisodeLog(envs, path) as log:
        collector = Collector(envs, envs.sample_actions, **how)
        for _ in range(2):
            log.write(collector.collect(7))
    assert [(r["env"], r["steps"]) for r in read_log(path, type="episode")] == expected
    steps = [record["steps"] for record in read_log(path)]
    assert steps == sorted(steps) and steps[-1] == 28 - len(envs.stats.faults) < 28


def test_records_of_ones_own(tmp_path):
    path = tmp_path / "log.jsonl"
    with vecenv.make("mock:battle", 2, workers=0) as envs, EpisodeLog(envs, path) as log:
        log.record("train", {"loss": np.float32(0.5), "type": np.array([1, 2]), "kl": np.nan})
        log.record("eval", result := vecenv.evaluate(envs, envs.sample_actions, 2))
    train, evaluation = read_log(path, type="record")
    assert (train["name"], train["steps"]) == ("train", 0)
    assert train["values"] == {"loss": 0.5, "type": [1, 2], "kl": None}
    assert evaluation["steps"] == envs.stats.summary()["steps"]
    assert evaluation["values"] == json.loads(json.dumps(result))
    with pytest.raises(vecenv.ConfigError, match="closed"):
        log.record("train", {})


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [("", {}, "needs a name"), ("loss", 0.5, "by name"), ("a", {"b": ["1"]}, "'b' of the record")],
)
def test_a_record_of_no_numbers_is_refused(tmp_path, name, values, words):
    path = tmp_path / "log.jsonl"
    with vecenv.make(games.Counter, workers=0) as envs, EpisodeLog(envs, path) as log:
        with pytest.raises(vecenv.ConfigError, match=words):
            log.record(name, values)
        assert len(read_log(path)) == 1


@pytest.mark.parametrize("room", [0, 1, 250])
@pytest.mark.parametrize("retries", [False, True])
def test_a_failed_write_spoils_nothing_and_the_next_makes_up_for_it(
    tmp_path, room, retries, caplog
):
    path = tmp_path / "log.jsonl"
    with vecenv.make(games.Counter, 2, workers=0) as envs, EpisodeLog(envs, path) as log:
        collector = Collector(envs, envs.sample_actions)
        rollout = collector.collect(6)
        with (
            pytest.raises(OSError, match=r"log\.jsonl"),
            files_limited_to(path.stat().st_size + room),
        ):
            log.write(rollout)
        assert len(read_log(path, type="episode")) == (room == 250) and not caplog.text
        if retries:
            log.write(rollout)
        log.write(collector.collect(3))
    logged = [(record["env"], record["index"]) for record in read_log(path, type="episode")]
    assert logged == [(env, index) for index in range(3) for env in range(2)]


def test_a_log_that_cannot_begin_leaves_the_file_as_it_was(tmp_path):
    (path := tmp_path / "log.jsonl").write_bytes(before := VERSION_1.read_bytes())
    with pytest.raises(OSError), files_limited_to(len(before) + 20):
        play(path)
    assert path.read_bytes() == before


def test_more_faults_than_the_statistics_keep_are_all_logged(tmp_path, caplog):
    caplog.set_level("ERROR", "vecenv")
    path, count = tmp_path / "log.jsonl", 1005
    lose = [Inject("lose", step=1, episode=1)]
    with vecenv.make(games.Counter, count, workers=0, transforms=lose) as envs:
        with EpisodeLog(envs, path) as log:
            envs.reset()
            log.write(envs.step(envs.sample_actions()))
        assert len(envs.stats.faults) == 1000
        closed, log = weakref.ref(log), None
        gc.collect()
        assert closed() is None, "the runner still holds the log"
    assert sorted(record["env"] for record in read_log(path, type="fault")) == list(range(count))


@pytest.mark.parametrize(
    ("number", "key", "text"),
    [
        (1, "game", "[]"),
        (1, "settings", '{"a":' * 400 + "1" + "}" * 400),
        (2, "steps", '"soon"'),
        (3, "tag", "7"),
        (3, "steps", "9" * 400),
        (3, "length", "9" * 5000),
        (3, "length", "-1"),
        (3, "returns", "[[1]]"),
        (3, "mean_return", '"1.5"'),
        (3, "figures", "[1]"),
        (3, "figures", "[" * 100_000),
        (3, "outcome", "{}"),
        (3, "run", '"\xff"'),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_damaged_field_names_its_line_to_reader_plot_and_writer(tmp_path, number, key, text):
    lines = VERSION_1.read_text().splitlines()
    lines[number - 1] = json.dumps({**json.loads(lines[number - 1]), key: "?"}).replace('"?"', text)
    (path := tmp_path / "log.jsonl").write_bytes(before := "\n".join(lines).encode("latin-1"))
    for use in (read_log, lambda path: panels_of([path]), play):
        with pytest.raises(vecenv.ConfigError, match=f"line {number}: "):
            use(path)
    assert path.read_bytes() == before


def test_what_the_reader_would_refuse_is_not_written(tmp_path):
    endless = {}
    endless["self"] = endless
    with vecenv.make(games.Counter, workers=0) as envs:
        with pytest.raises(vecenv.ConfigError, match="nested"):
            EpisodeLog(envs, tmp_path / "log.jsonl", settings=endless)
        assert not list(tmp_path.iterdir())
