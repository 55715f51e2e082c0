import gc
import weakref

import games
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

import vecenv
from vecenv.recording import Recording
from vecenv.recording.video import Video


class Painted(games.Counter):
    """Its picture is the colour (50 * env, 10 * episode, 40 * t)."""

    renders = 0

    def render(self):
        self.renders += 1
        colour = 50 * vecenv.current_env_id(), 10 * self.episode, 40 * self.t
        return np.full((4, 6, 3), colour, np.uint8)


def frames(path):
    with Image.open(path) as gif:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]


def moments(path, x=0, y=0):
    return [tuple((frame[y, x] // (50, 10, 40)).tolist()) for frame in frames(path)]


def film(path, steps, num_envs=1, autoreset="same_step", length=3, **options):
    settings = {"workers": 0, "autoreset": autoreset, "game_kwargs": {"length": length}}
    with vecenv.make(Painted, num_envs, **settings) as envs, Recording(envs, path, **options) as r:
        envs.reset()
        r.capture()
        for _ in range(steps):
            envs.step(envs.sample_actions())
            r.capture()
        return r, envs.get_attr("renders")


@pytest.mark.parametrize(("autoreset", "count"), [("same_step", 3), ("next_step", 4)])
def test_only_the_chosen_env_and_episode_are_rendered(tmp_path, autoreset, count):
    recording, renders = film(tmp_path / "a.gif", 12, 2, autoreset, env_ids=1, episodes=[1])
    assert moments(tmp_path / "a.gif") == [(1, 1, t) for t in range(count)]
    assert renders == [0, count] and recording.finished and recording.frames == count


def test_a_grid_keeps_the_last_picture_of_an_env_that_is_done(tmp_path):
    path = tmp_path / "a.gif"
    film(path, 6, 3, "next_step", [1, 3, 2], env_ids=None, episodes=range(1), size=6)
    assert frames(path)[0].shape == (12, 16, 3)
    assert moments(path) == [(0, 0, t) for t in (0, 1, 1, 1)]
    assert moments(path, x=10) == [(1, 0, t) for t in (0, 1, 2, 3)]
    assert moments(path, y=8) == [(2, 0, t) for t in (0, 1, 2, 2)]


def test_a_file_for_each_env_and_episode(tmp_path):
    pattern = tmp_path / "new" / "{env}-{episode}.gif"
    recording, _ = film(pattern, 8, 2, env_ids=None, episodes=lambda number: number % 2 == 0)
    assert sorted(recording.paths) == sorted(pattern.parent.iterdir())
    assert sorted(path.stem for path in recording.paths) == ["0-0", "0-2", "1-0", "1-2"]
    assert moments(pattern.parent / "1-2.gif") == [(1, 2, t) for t in range(3)]


def test_an_evaluation_can_be_filmed(tmp_path):
    with vecenv.make(Painted, workers=0) as envs, Recording(envs, tmp_path / "a.gif") as recording:
        assert vecenv.evaluate(envs, recording.watch(envs.sample_actions), 2)["episodes"] == 2
    assert moments(tmp_path / "a.gif") == [(0, e, t) for e in range(2) for t in range(3)]


def test_mp4_takes_odd_sizes(tmp_path):
    film(tmp_path / "a.mp4", 2, size=51, fps=5)
    reader = imageio_ffmpeg.read_frames(str(tmp_path / "a.mp4"))
    about = next(reader)
    blues = [frame[2] for frame in reader]
    assert (about["size"], about["fps"]) == ((52, 34), 5)
    assert blues == pytest.approx([0, 40, 80], abs=8)


def test_a_gif_is_exact_keeps_time_and_holds_no_frames(tmp_path):
    video, held, expected = Video(tmp_path / "a.gif", (9, 7), fps=30), [], []
    picture, rng = np.zeros((7, 9, 3), np.uint8), np.random.default_rng(0)
    for index in range(60):
        if index % 2 == 0:
            picture[rng.integers(7), rng.integers(9)] = rng.integers(256, size=3)
            expected.append(picture.copy())
        video.add(frame := Image.fromarray(picture.copy()))
        held.append(weakref.ref(frame))
    gc.collect()
    assert sum(frame() is not None for frame in held) <= 2
    video.close()
    np.testing.assert_array_equal(frames(video.path), expected)
    with Image.open(video.path) as gif:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 2000


@pytest.mark.parametrize(
    "picture", [np.ones((4, 4)), np.ones((4, 4, 1), bool), np.full((4, 4, 4), 255)]
)
def test_other_kinds_of_picture_are_converted(tmp_path, monkeypatch, picture):
    monkeypatch.setattr(Painted, "render", lambda self: picture)
    film(tmp_path / "a.gif", 0)
    assert (frames(tmp_path / "a.gif")[0] == 255).all()


@pytest.mark.parametrize("picture", [None, "text", np.zeros((3, 8, 8))])
def test_a_failed_recording_keeps_the_old_file(tmp_path, monkeypatch, picture):
    monkeypatch.setattr(Painted, "render", lambda self: picture)
    (path := tmp_path / "a.gif").write_text("old")
    with pytest.raises(vecenv.ConfigError, match=r"render\(\)"):
        film(path, 1)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.avi", {}),
        ("a.gif", {"fps": 0}),
        ("a.gif", {"fps": 60}),
        ("a.gif", {"env_ids": [2]}),
        ("a.gif", {"env_ids": []}),
        ("a.gif", {"episodes": 3}),
        ("a.gif", {"episodes": [-1]}),
        ("a.gif", {"size": 0}),
        ("{episode}.gif", {"env_ids": None}),
    ],
)
def test_bad_settings_are_refused(tmp_path, name, options):
    with pytest.raises(vecenv.ConfigError):
        film(tmp_path / name, 1, 2, **options)
    assert not list(tmp_path.iterdir())


class Fragile(Painted):
    """Its process is lost while it draws step 1 of a game's second episode."""

    def render(self):
        if (self.episode, self.t) == (1, 1):
            raise vecenv.GameFault("the window is gone")
        return super().render()


def test_a_fault_while_drawing_costs_an_episode_and_not_the_run(tmp_path):
    with vecenv.make(Fragile, workers=0) as envs, Recording(envs, tmp_path / "{episode}.gif") as r:
        envs.reset()
        for _ in range(7):
            r.capture()
            envs.step(envs.sample_actions())
        assert envs.stats.summary()["faults"] == 1
    assert list(map(moments, r.paths))[1:] == [[(0, 1, 0)], [(0, 0, 0), (0, 0, 1)]]


def test_a_fault_that_cuts_no_episode_does_not_count_as_one(tmp_path):
    lose = vecenv.faults.Inject("lose", phase="reset", once=True)
    with vecenv.make(Painted, workers=0, transforms=[lose]) as envs:
        with Recording(envs, tmp_path / "a.gif", episodes=[0]) as recording:
            envs.reset()
            recording.capture()
        assert envs.stats.faults and recording.frames == 1 and not recording.finished


def test_first_ready_films_the_envs_that_have_answered(tmp_path):
    with (
        vecenv.make(Painted, 2, workers=0) as envs,
        Recording(envs, tmp_path / "{env}.gif", env_ids=None) as recording,
    ):
        envs.send(envs.sample_actions(envs.reset()))
        for env in (1, 0, 1):
            batch = envs.recv(env_ids=env)
            recording.capture()
            envs.send(envs.sample_actions(batch), env)
    assert moments(tmp_path / "0.gif") == [(0, 0, 1)]
    assert moments(tmp_path / "1.gif") == [(1, 0, 1), (1, 0, 2)]
