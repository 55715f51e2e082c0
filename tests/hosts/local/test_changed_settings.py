"""What the script has changed on an imported game's classes and modules reaches the workers."""

import functools
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import acrobot, pendulum

import vecenv

pytestmark = pytest.mark.slow

FILES = {
    "__init__": "",
    "config": """
import dataclasses, os

@dataclasses.dataclass(frozen=True)
class Physics:
    gravity: float = 1.0

class Rules:
    def __init__(self):
        self.lives, self.judge = 1, lambda: None

class Engine:
    def __init__(self):
        self.pid, self.starts = os.getpid(), 0
    def start(self):
        self.starts += 1

SIZE, SPEED, LOCK, BOARD = 1, 1, None, None
TABLE = {"win": 1, "gone": 0}
DEFAULTS = CHOSEN = {"walls": 1}
PHYSICS, RULES, ENGINE = Physics(), Rules(), Engine()
PID = os.getpid()
LOG = f"run-{PID}.log"

def set_speed(speed):
    global SPEED
    SPEED = speed
""",
    "late": "FOG = 1",
    "cave": """
import dataclasses, os
from lab.maze import Maze

def where():
    return os.getpid()

def locate():
    global HOME
    HOME = where()

def use_map(path):
    global MAP
    MAP = path

@dataclasses.dataclass
class Link:
    port: int = dataclasses.field(default_factory=where)

@dataclasses.dataclass(eq=False)
class Tile:
    tags: frozenset

class Tuning:
    def __init__(self):
        self.pace = abs(1)
    def update(self, pace):
        self.pace = pace

@dataclasses.dataclass
class Style:
    shade: int = 1
    marks: list = dataclasses.field(default_factory=list)

@dataclasses.dataclass
class Tally:
    count: int = 0
    def bump(self):
        self.count += 1

@dataclasses.dataclass
class Score:
    points: int = 0

def warm_up():
    global WARM
    was_warm, WARM = WARM, True
    return was_warm

WALLS, FLOOR = Style(), Style()
TALLY = Tally()
SCORE = Score()
WARM = False
locate()
PORT, LINK = where(), Link()
PORTS = {"game": PORT}
MAP = os.path.join(os.path.dirname(__file__), "easy")
ROCK, EXIT = Tile(frozenset("abcdefghijkl")), Tile(frozenset("mnopqrstuvwx"))
LEGEND, COSTS = {"#": ROCK, "E": EXIT}, {ROCK: 1}
VISITS, NOTES, TUNING = [], [], Tuning()

class Cave(Maze):
    WIDTH, seats, link = 1, [], {"open": False}

    def __init__(self, port=PORT):
        self.port, self.was_open = port, self.link["open"]
        self.link["open"] = True
        self.seats.append(0)
        self.visits = VISITS
        self.visits.append(0)
        notes = NOTES
        notes.append(0)
        TALLY.bump()
        SCORE.points += 1

    @classmethod
    def resize(cls, width):
        cls.WIDTH = width

    def render(self):
        self.labels.update(pace=TUNING.pace)
        return self.image.resize(64)

    def read(self, text):
        return eval(text)
""",
    "trainer": "def factory():\n    from lab.maze import Maze\n    return lambda: Maze()",
    "maze": """
import os, sys
import gymnasium
from lab import config
from lab.config import TABLE as REWARDS

_cache, _launches = {}, 0

def launch():
    global _launches
    _launches += 1

def build():
    launch()
    return Maze()

class Base(gymnasium.Env):
    DOORS = 1

class Maze(Base):
    LEVEL, built, stage = 1, 0, 0
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, rewards=REWARDS):
        Maze.built += 1
        type(self).stage += 1
        _cache[os.getpid()] = True
        config.ENGINE.start()
        self.rewards = rewards

    @classmethod
    def choose(cls, level):
        cls.LEVEL = level

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}

    def bonus(self):
        return 0

    def read(self, text):
        from . import late
        return eval(text, globals(), {"self": self, "late": late})
""",
}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    for name, source in FILES.items():
        (tmp_path / "lab" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("maze", "late", "trainer", "cave"):
        importlib.import_module(f"lab.{name}")
    gymnasium.register("LabMaze-v0", "lab.maze:Maze")
    yield sys.modules["lab"]
    del gymnasium.registry["LabMaze-v0"]
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def read(game, text):
    with vecenv.make(game, workers=1) as envs:
        return envs.call("read", text)[0]


@pytest.mark.parametrize(
    "name",
    [
        lambda maze: maze.Maze,
        lambda maze: functools.partial(maze.build),
        lambda maze: lambda: gymnasium.make("LabMaze-v0"),
        lambda maze: "python:lab.maze.Maze",
        lambda maze: "gym:LabMaze-v0",
    ],
)
def test_a_setting_arrives_however_the_game_is_named(lab, name):
    lab.maze.Maze.choose(4)
    assert read(name(lab.maze), "self.LEVEL") == 4


def change_unseen(config):
    """Where `make` cannot see who has done it."""
    config.set_speed(2)
    config.TABLE["win"] = 3
    del config.TABLE["gone"]
    config.CHOSEN, config.RULES.lives = {"walls": 4}, 5
    config.PHYSICS, config.SIZE = config.Physics(6.0), np.array([7])


def test_settings_of_every_form_arrive_and_keep_their_other_names(lab):
    change_unseen(lab.config)
    lab.maze.Base.DOORS, lab.late.FOG, lab.maze.Maze.bonus = 8, 9, lambda self: 10
    text = """[config.SPEED, self.rewards["win"], config.CHOSEN["walls"], config.RULES.lives,
        config.PHYSICS.gravity, config.SIZE[0], self.DOORS, late.FOG, self.bonus(),
        REWARDS is config.TABLE is self.rewards, len(REWARDS), config.DEFAULTS]"""
    assert read(lab.maze.Maze, text) == [*range(2, 11), True, 1, {"walls": 1}]


def test_a_worker_keeps_its_own_state_unless_the_script_has_set_it(lab):
    lab.maze.build()
    lab.maze.Maze.stage = 20
    text = """[self.built, _launches, len(_cache), config.ENGINE.starts, self.stage,
        config.PID == config.ENGINE.pid == os.getpid(), config.LOG == f"run-{os.getpid()}.log"]"""
    assert read(lab.maze.build, text) == [1, 1, 1, 1, 21, True, True]


def test_what_a_probe_has_edited_through_self_or_another_name_stays_behind(lab):
    lab.cave.Cave()
    text = "self.was_open, self.seats, VISITS, NOTES, TALLY.count, SCORE.points"
    assert read(lab.cave.Cave, text) == (False, [0], [0], [0], 1, 1)


def test_what_a_probe_of_a_scripts_class_has_cached_stays_behind(lab):
    script = {"__name__": "__main__", "cave": lab.cave}
    exec("class Game(cave.Cave):\n def __init__(self): self.was_warm = cave.warm_up()", script)
    script["Game"]()
    assert read(script["Game"], "self.was_warm") is False


def test_a_computed_object_that_the_script_edits_arrives(lab):
    from lab.cave import FLOOR

    walls = lab.cave.WALLS
    walls.shade = 2
    for key, value in {"shade": 3}.items():
        setattr(FLOOR, key, value)
    assert read(lab.cave.Cave, "WALLS.shade, FLOOR.shade") == (2, 3)


def test_a_notebooks_earlier_cells_count(lab):
    cells = ["cave.MAP = 'hard'", "found = read(cave.Cave, 'MAP')"]
    notebook = {"get_ipython": None, "In": cells, "cave": lab.cave, "read": read}
    for cell in cells:
        exec(cell, notebook)
    assert notebook["found"] == "hard"


def test_what_an_import_computes_is_each_workers_own(lab):
    text = "{PORT, HOME, LINK.port, PORTS['game'], self.port} == {os.getpid()}"
    assert read(lab.cave.Cave, text) is True


def test_equal_values_remain_the_workers_own_objects(lab, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "12345")  # sets are then in another order there
    text = "LEGEND['#'] is ROCK, LEGEND['E'] is EXIT, ROCK in COSTS, len(LEGEND), len(EXIT.tags)"
    assert read(lab.cave.Cave, text) == (True, True, True, 2, 12)
    lab.cave.LEGEND["."], lab.cave.EXIT.tags = None, frozenset()
    assert read(lab.cave.Cave, text) == (True, True, True, 3, 0)


def test_a_setter_counts_though_the_default_is_computed_or_its_name_is_common(lab):
    lab.cave.use_map("hard")
    lab.cave.Cave.resize(9)
    lab.cave.TUNING.update(4)
    assert read(lab.cave.Cave, "MAP, self.WIDTH, TUNING.pace") == ("hard", 9, 4)


@pytest.mark.parametrize("way", ["-c", "-"])
def test_a_script_without_a_file_is_read_too(lab, tmp_path, way):
    script = f"""
import sys; sys.path.append({str(tmp_path)!r})
import vecenv, lab.cave
lab.cave.MAP = "hard"
with vecenv.make(lab.cave.Cave, workers=1) as envs:
    print(*envs.call("read", "MAP"))
"""
    command = [sys.executable, way, script]
    assert subprocess.check_output(command, input=script, text=True, timeout=60) == "hard\n"


def test_restarts_and_standbys_get_the_settings_as_they_were_at_make(lab):
    lab.maze.Maze.LEVEL = 4
    with vecenv.make(lab.maze.Maze, standby=1) as envs:
        lab.maze.Maze.LEVEL = 5
        envs.reset()
        for info in envs.processes():
            os.kill(info.pid, signal.SIGKILL)
        assert envs.step([[0]]).faulted.all()
        assert envs.get_attr("LEVEL") == [4]


def test_an_installed_games_class_and_module_count_too(monkeypatch):
    monkeypatch.setattr(acrobot.AcrobotEnv, "LINK_MASS_1", 3.0)
    monkeypatch.setattr(pendulum, "DEFAULT_X", 0.0)
    with vecenv.make("gym:Acrobot-v1") as envs:
        assert envs.get_attr("LINK_MASS_1") == [3.0]
    with vecenv.make("gym:Pendulum-v1") as envs:
        assert envs.reset().obs[0, 0, :2].tolist() == [1, 0]


def test_an_edit_of_one_of_gymnasiums_registrations_arrives(monkeypatch):
    vecenv.make("gym:Pendulum-v1").close()  # an earlier runner has seen it unedited
    monkeypatch.setattr(gymnasium.spec("Pendulum-v1"), "max_episode_steps", 7)
    monkeypatch.setitem(gymnasium.spec("Pendulum-v1").kwargs, "g", 2.0)
    with vecenv.make("gym:Pendulum-v1") as envs:
        assert envs.spec.max_episode_steps == 7 and envs.get_attr("g") == [2.0]


def test_the_module_that_only_wrote_the_factory_is_not_imported(lab):
    assert read(lab.trainer.factory(), "'lab.trainer' in sys.modules") is False


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_what_is_there_to_be_shared_is_shared_or_refused(lab):
    lab.config.BOARD = board = multiprocessing.RawArray("i", 1)
    with vecenv.make(lab.maze.Maze) as envs:
        board[0] = 9
        assert envs.call("read", "config.BOARD[0]") == [9]
    lab.config.LOCK = multiprocessing.Lock()
    with pytest.raises(vecenv.ConfigError, match=r"lab\.config\.LOCK cannot be sent"):
        vecenv.make(lab.maze.Maze)
