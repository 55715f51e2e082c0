import dataclasses
import functools
from collections import deque
from types import SimpleNamespace

import games
import numpy as np
import pytest
from adapter_games import Errand, Locks, Walk
from flawed_games import Flawed
from gymnasium import spaces

import vecenv
from vecenv.checking import examiner

pytestmark = pytest.mark.slow

FLAWS = [
    ("bounds", "space", "step 2 of episode 1, for agent 'b', observation[1] is 3.0"),
    ("state", "space", "state[0] is 7.0, but its space allows only 0.0 to 1.0"),
    ("shape", "space", "has shape (1,), expected (2,)"),
    ("nan", "nan", "observation[0] is nan"),
    ("infinite-reward", "nan", "reward"),
    ("mask", "empty-mask", "Agent 'b' must act after step 2"),
    ("no-observation", "missing-agent", "'b' acted, but is missing from the observations"),
    ("no-reward", "missing-agent", "'b' acted, but is missing from the rewards"),
    ("vanish", "missing-agent", "'b' left `agents` without"),
    ("unseeded", "seed", "observations differ at the start of episode 1"),
    ("fixed-seed", "seed", "whatever its seed"),
    ("rewound", "seed", "episode 3, reset() set the generator back"),
    ("class-clock", "shared-state", "when another plays beside it"),
    ("fixed-global-seed", "seed", "the same random numbers"),
    ("kept-seed", "seed", "keeps its first seed"),
    ("fresh-entropy", "seed", "decides only the first episode"),
    ("class-count", "shared-state", "after another has played: the rewards differ"),
    ("endless", "endless", "still going after 60 random steps"),
    ("leak", "memory", "grew steadily"),
    ("close", "error", "cannot save"),
    ("bad-call", "error", "unexpected keyword argument 'colour'"),
]


def check(flaw, **options):
    return vecenv.check(Flawed, game_kwargs={"flaw": flaw}, **{"steps": 60, **options})


@pytest.mark.parametrize(("flaw", "kind", "words"), FLAWS, ids=[row[0] for row in FLAWS])
def test_each_flaw_gives_its_one_finding(request, flaw, kind, words):
    if flaw not in ("class-count", "leak"):
        request.getfixturevalue("in_process")
    report = check(flaw)
    assert [finding.kind for finding in report.findings] == [kind], str(report)
    assert words in report.findings[0].problem
    assert not report.sound and "Remedy: " in str(report) and "has 1 problem" in str(report)


def test_a_process_that_outlives_close_is_found_even_if_it_detached():
    [finding] = check("daemon", steps=4).findings
    assert (finding.kind, finding.detail) == ("processes", "sleep 61")


@pytest.mark.parametrize(
    ("flaw", "kind", "detail"),
    [("raise", "error", "no such tile"), ("exit", "crash", "out of tiles")],
)
def test_a_game_that_stops_play_is_a_finding(flaw, kind, detail):
    report = check(flaw)
    assert [finding.kind for finding in report.findings] == [kind]
    assert detail in report.findings[0].detail and report.unchecked


def test_a_traceback_begins_in_the_game(in_process):
    [finding] = check("raise").findings
    assert finding.detail.count('File "') == 1 and "flawed_games.py" in finding.detail


def test_an_unseeded_reset_is_replayed_even_if_the_first_episode_is_long(in_process, monkeypatch):
    monkeypatch.setattr(examiner, "_TRACE_STEPS", 2)
    [finding] = check("fresh-entropy", steps=8).findings
    assert finding.kind == "seed" and "at the start of episode 2" in finding.problem
    assert [finding.kind for finding in check("endless", steps=8).findings] == ["endless"]


def test_fresh_entropy_is_found_where_it_shows_late_in_a_long_episode(in_process, monkeypatch):
    class Slow(Flawed):
        def look(self):
            blank = {"observation": [0, 0], "action_mask": [1, 1]}
            return super().look() if self.own["t"] > 2 else dict.fromkeys(self.agents, blank)

    monkeypatch.setattr(examiner, "_TRACE_STEPS", 3)
    [finding] = vecenv.check(lambda: Slow("fresh-entropy"), steps=12).findings
    assert "step 3 of episode 2" in finding.problem and "seed_every_reset" in finding.remedy


@pytest.mark.parametrize("flaw", ["kept-seed", "fresh-entropy"])
def test_a_seed_at_every_reset_is_the_remedy(in_process, flaw):
    class Mended(Flawed):
        seed_every_reset = True

    assert vecenv.check(lambda: Mended(flaw), steps=30).sound


@pytest.mark.parametrize("share", [0, 0.1, 0.5])
def test_episodes_that_are_alike_for_want_of_chance_are_sound(in_process, share):
    class Calm(vecenv.Game):
        spec = vecenv.GameSpec(["a"], spaces.Discrete(2), spaces.Discrete(1))

        def reset(self, seed, options):
            return vecenv.Timestep([int(np.random.random() < share)])

        def step(self, actions):
            return vecenv.Timestep([0], terminated=True)

    assert all(vecenv.check(Calm, steps=3, seed=seed).sound for seed in range(6))


def test_a_hang_is_a_finding():
    [finding] = check("hang", timeout_s=3).findings
    assert finding.kind == "hang" and "3 s" in finding.problem
    assert "instance" not in finding.problem and "one_per_process" not in finding.remedy


def test_a_large_leak_ends_play_early():
    report = check("flood", steps=100)
    assert [finding.kind for finding in report.findings] == ["memory"]
    assert report.episodes < 12


def test_one_object_for_all_envs_is_shared_state(in_process):
    only = Flawed()
    assert [f.kind for f in vecenv.check(lambda: only, steps=20).findings] == ["shared-state"]


def test_a_limit_makes_an_endless_game_sound(in_process):
    assert check("endless", max_episode_steps=5).sound


def test_what_could_not_be_judged_is_said(in_process):
    report = check("endless", max_episode_steps=1000, steps=2)
    assert report.sound and "how episodes end" in str(report) and "memory growth" in str(report)


SOUND = [
    *[
        functools.partial(Flawed, flaw)
        for flaw in (None, "history", "tidy-child", "global-generator")
    ],
    *[games.Counter, games.Roster, games.Unlike, games.Mirror, games.Turns, games.Sum],
    *["mock:battle", "mock:football", "gym:CartPole", "gym:Foraging-8x8-2p-1f"],
    "mpe:simple_world_comm",
    *[f"pettingzoo:{name}" for name in ("simple_spread", "leduc_holdem", "multiwalker")],
]


@pytest.mark.parametrize("game", SOUND, ids=lambda game: str(getattr(game, "args", game)))
def test_sound_games_give_no_finding(in_process, monkeypatch, game):
    monkeypatch.setattr(examiner, "_TRACE_STEPS", 30)
    state = np.random.get_state()
    report = vecenv.check(game, steps=40, max_episode_steps=20, seconds=100)
    np.random.set_state(state)
    assert report.findings == () and report.steps >= 40 and report.episodes > 1


def test_supervised_servers_are_not_taken_for_leftovers():
    assert vecenv.check("mock:footsies", steps=10, max_episode_steps=5).findings == ()


@pytest.mark.parametrize(
    ("game", "options", "words"),
    [
        ("mock:batle", {}, "Did you mean"),
        ("mock:battle", {"game_kwargs": {"map_name": "9z"}}, "has no map"),
        ("gym:CartPole", {"game_kwargs": {"poles": 2}}, "no such option"),
        (lambda: 5, {}, "no game that vecenv knows"),
        ("mock:battle", {"steps": 0}, "steps must be"),
        ("mock:battle", {"timeout_s": -1}, "timeout_s must be"),
    ],
)
def test_the_callers_mistakes_raise(in_process, game, options, words):
    with pytest.raises(vecenv.ConfigError, match=words):
        vecenv.check(game, **options)


@pytest.mark.parametrize(
    ("game", "options", "kind", "words"),
    [
        (
            Errand,
            {"flaw": "long"},
            "space",
            "step 2 of episode 1, for agent 'agent_0', observation['order']",
        ),
        (Errand, {"flaw": "unseeded"}, "seed", "the observations differ"),
        (Locks, {"flaw": "unseeded"}, "seed", "the action masks differ"),
        (Locks, {"flaw": "short"}, "mask", "action mask does not fit"),
        (Locks, {"flaw": "empty"}, "empty-mask", "branch 1 of its action no value"),
        (Locks, {"flaw": "empty", "actions": "nested"}, "empty-mask", "action['move']"),
    ],
)
def test_flaws_in_text_and_in_branch_masks(in_process, game, options, kind, words):
    [finding] = vecenv.check(game, game_kwargs=options, steps=30).findings
    assert finding.kind == kind and words in finding.problem and finding.remedy


@pytest.mark.parametrize("game", [Errand, Locks, functools.partial(Locks, "bits")])
def test_sound_games_with_text_or_branch_masks(in_process, game):
    report = vecenv.check(game, steps=30)
    assert report.sound and report.episodes == 10, str(report)


class Anything(spaces.Space):
    def contains(self, x):
        return x.__class__ is not str or x.no_such_attribute


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


def looped(value):
    holder = SimpleNamespace(value=value)
    holder.owner = holder
    return holder


class Holder(Walk):
    """Shows a random number in the object that `hold` makes."""

    observation_space = Anything()

    def __init__(self, hold, seeded=True):
        super().__init__()
        self.hold, self.seeded = hold, seeded

    def look(self):
        return self.hold((self.np_random if self.seeded else np.random.default_rng()).random())


@pytest.mark.parametrize(
    "hold",
    [
        lambda value: {"in": {value, "a"}},
        lambda value: [np.array([value, None])],
        lambda value: deque([value]),
        Slotted,
        looped,
    ],
)
@pytest.mark.parametrize(("seeded", "kinds"), [(True, []), (False, ["seed"])])
def test_objects_are_compared_by_what_they_hold(in_process, hold, seeded, kinds):
    report = vecenv.check(lambda: Holder(hold, seeded), steps=6)
    assert [finding.kind for finding in report.findings] == kinds, str(report)


def test_a_value_on_which_its_space_raises_is_outside_it(in_process):
    [finding] = vecenv.check(lambda: Holder(str), steps=6).findings
    assert finding.kind == "space" and "its Anything space does not contain" in finding.problem


@pytest.mark.parametrize(("shown", "kinds"), [(None, []), ("too long", ["space"])])
def test_an_agent_that_waits_is_judged_only_if_it_sees_something(in_process, shown, kinds):
    class Waiting(vecenv.Game):
        seen = spaces.Tuple([spaces.Box(1, 2), spaces.Text(2)])
        spec = vecenv.GameSpec(["a", "b"], seen, spaces.Discrete(2), max_episode_steps=2)

        def reset(self, seed, options):
            return vecenv.Timestep([([1], "go"), shown and ([0], shown)], acting=[True, False])

        def step(self, actions):
            return self.reset(None, None)

    assert sorted({each.kind for each in vecenv.check(Waiting, steps=6).findings}) == kinds
