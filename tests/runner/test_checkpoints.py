"""`state_dict` and `load_state_dict`."""

import contextlib
import copy
import enum
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from journal_games import MODES, OwnMap, SeededOnce, Unrepeatable, Walk, kill_worker, play, shown
from processes import until

import vecenv
from vecenv.faults import Inject

DATA = Path(__file__).parents[1] / "data"


def make(game=Walk, num_envs=4, **settings):
    defaults = {"journal": True, "workers": None if settings.get("standby") else 0}
    return vecenv.make(game, num_envs, **{"start_method": "fork", **defaults, **settings})


def saved(envs):
    return json.loads(json.dumps(envs.state_dict(), allow_nan=False))


def statistics(envs):
    stats = envs.stats
    episodes = [(each, each.index, each.seed) for each in stats.episodes]
    return repr([stats.summary(), stats.per_env(), stats.recent(), episodes, list(stats.faults)])


def first_places(envs, batch, steps):
    seen, _ = play(envs, batch, steps)
    rows = [*batch.obs.tolist(), *[row for entry in seen for row in entry[1][0]]]
    return {row[0][1] for row in rows if row[0][0] == 0}


@pytest.mark.parametrize("hosts", [{"workers": 3}, {"standby": 1}], ids=["workers", "standby"])
@pytest.mark.parametrize("autoreset", MODES)
def test_a_loaded_runner_goes_on_exactly_from_any_step(autoreset, hosts):
    def meddle(step):
        if number == 1:
            envs.set_attr("bonus", np.float32(2), [1, 2])
        if number == 4:
            envs.call("push", 0.5)

    with make(seed=3, autoreset=autoreset) as envs, make(autoreset=autoreset, **hosts) as other:
        batch, states, steps = envs.reset(options={"start": 1}), [], []
        for number in range(12):
            states.append((saved(envs), shown(batch), batch.done.tolist(), statistics(envs)))
            seen, batch = play(envs, batch, 1, meddle)
            steps += seen * (number >= 6)
        expected = steps + play(envs, batch, 14)[0], statistics(envs)
        for state, view, done, counted in reversed(states):
            batch = other.load_state_dict(state)
            assert shown(batch) == view and statistics(other) == counted
            assert batch.done.tolist() == (done if autoreset != "same_step" else [False] * 4)
            assert not batch.rewards.any() and not batch.episodes
            assert "standby" in hosts or saved(other) == state  # standbys have seeds of their own
        got = play(other, other.load_state_dict(states[6][0]), 20)[0], statistics(other)
        assert got == expected and other.seeds == envs.seeds


@pytest.mark.parametrize("game", ["mock:battle", "mpe:simple_spread", "gym:Pendulum-v1", OwnMap])
def test_the_rest_of_the_run_is_as_if_it_had_not_stopped(game):
    with make(game, seed=3) as envs, make(game, workers=2) as other:
        batch = play(envs, envs.reset(), 33)[1]
        loaded = other.load_state_dict(saved(envs))
        assert play(other, loaded, 60)[0] == play(envs, batch, 60)[0]
        assert statistics(other) == statistics(envs)


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        (Walk, {"journal": False}),
        (Walk, {"journal": False, "standby": 1}),
        (SeededOnce, {"journal": False}),
        (SeededOnce, {"journal": False, "standby": 1}),
        (SeededOnce, {"workers": 2}),
        (Unrepeatable, {}),
    ],
)
def test_what_cannot_be_replayed_begins_new_episodes_and_keeps_its_statistics(game, settings):
    seen, state, counted = set(), None, None
    for _ in range(3):
        with make(game, 2, seed=3, **settings) as envs:
            batch = envs.reset() if state is None else envs.load_state_dict(state)
            assert counted in (None, statistics(envs))
            places = first_places(envs, batch, 25)
            assert len(places) > 4 and not places & seen
            while not envs.observe().obs[:, 0, 0].all():
                envs.step(envs.sample_actions())
            seen, state, counted = seen | places, saved(envs), statistics(envs)


def test_it_says_why_episodes_are_not_replayed(caplog):
    with make(Unrepeatable, 2) as envs:
        play(envs, envs.reset(), 2)
        envs.load_state_dict(saved(envs))
    assert caplog.messages == [
        "2 of 2 envs begin new episodes, since theirs cannot be replayed; env 0's: the game does "
        "not repeat, and shows something else at step 1"
    ]


def test_options_attributes_and_faults_come_back_without_a_journal():
    lose = Inject("lose", step=2, once=True)
    with make(journal=False, transforms=[lose]) as envs, make(journal=False) as other:
        envs.set_attr("bonus", 3.0)
        play(envs, envs.reset(options={"start": 50}), 5)
        batch = other.load_state_dict(saved(envs))
        assert (batch.obs[..., 1] > 50).all() and (batch.obs[..., 2] == 3).all()
        assert list(other.stats.faults) == list(envs.stats.faults) != []


def test_a_runner_that_was_never_reset_loads_as_its_first_reset():
    for journal in (True, False):
        with make(seed=3, journal=journal) as envs, make(journal=journal) as other:
            assert shown(other.load_state_dict(saved(envs))) == shown(envs.reset())


class Level(float, enum.Enum):
    HARD = 2.0


def test_a_value_that_is_no_plain_data_is_left_to_be_set_again(caplog):
    with make(seed=3) as envs, make() as other:
        envs.set_attr("bonus", Level.HARD)
        batch = play(envs, envs.reset(), 3)[1]
        state, _ = saved(envs), saved(envs)
        other.set_attr("bonus", Level.HARD)
        assert shown(other.load_state_dict(state)) == shown(batch)
    (message,) = caplog.messages
    assert "leaves out the attribute 'bonus' (a Level is no plain data)" in message


def test_an_episode_that_needs_what_the_state_lacks_is_not_replayed(caplog):
    with make(seed=3) as envs, make() as other:
        envs.reset(options={"start": Level.HARD}, env_ids=0)
        envs.reset(env_ids=[1, 2, 3])
        state = saved(envs)
        other.set_options({"start": Level.HARD})
        starts = other.load_state_dict(state).obs[:, 0, 1]
    assert (starts >= 2).tolist() == [True, False, False, False]
    assert caplog.messages[-1].startswith("1 of 4 envs begin new episodes")


@pytest.mark.parametrize("standby", [0, 1])
def test_a_load_ends_though_a_worker_has_died_meanwhile(standby):
    with make(num_envs=2, workers=2, on_fault="resume", standby=standby) as envs:
        batch = play(envs, envs.reset(), 3)[1]
        state = saved(envs)
        envs.set_attr("bonus", 5.0)
        kill_worker(envs)
        assert shown(envs.load_state_dict(state)) == shown(batch)


def test_a_load_straight_after_an_error_is_exact(tmp_path, caplog):
    class Late(Walk):
        """Env 1 ends its episode, but only once the runner has given the step up."""

        def step(self, actions):
            if not (tmp_path / "armed").exists():
                return super().step(actions)
            if vecenv.current_env_id() == 0:
                raise ValueError("armed")
            until((tmp_path / "given up").exists)
            (tmp_path / "armed").unlink()
            return super().step(actions)._replace(terminated=True)

    with make(Late, 2, workers=2, seed=3) as envs:
        batch = play(envs, envs.reset(), 2)[1]
        state, expected = saved(envs), play(envs, batch, 12)[0]
        (tmp_path / "armed").touch()
        with pytest.raises(vecenv.GameError, match="armed"):
            envs.step([[0, 0]] * 2)
        (tmp_path / "given up").touch()
        assert play(envs, envs.load_state_dict(state), 12)[0] == expected
    assert not caplog.messages


def test_a_fault_during_a_load_costs_no_episode(caplog):
    with make(num_envs=1, seed=1) as envs:
        play(envs, envs.reset(), 3)
        state, shown = saved(envs), envs.observe().obs.tolist()
    with make(num_envs=1, transforms=[Inject("lose", step=2, once=True)]) as envs:
        assert envs.load_state_dict(state).obs.tolist() == shown
        assert saved(envs) == state and not caplog.messages
    with make(num_envs=1, transforms=[Inject("lose", step=2)]) as envs:
        assert envs.load_state_dict(state).obs.tolist() != shown
    assert caplog.messages[-1].endswith("it has killed its game twice at one step")


@pytest.mark.parametrize("standby", [0, 1])
def test_an_env_whose_replay_loses_its_game_begins_anew_with_its_settings(standby):
    with make(num_envs=1, seed=1) as envs:
        envs.set_attr("bonus", 2.0)
        play(envs, envs.reset(), 3)
        state = saved(envs)
    with make(num_envs=1, transforms=[Inject("lose", step=2)], standby=standby) as envs:
        assert envs.load_state_dict(state).obs[0, 0, 0] == 0
        assert envs.get_attr("bonus") == [2.0]


@pytest.mark.parametrize("journal", [True, False])
def test_a_setting_that_meets_a_fault_in_a_load_is_given_again(journal):
    faults = []

    class Touchy(Walk):
        def tune(self, bonus):
            if faults:
                raise faults.pop()
            self.bonus = bonus

    with make(Touchy, 1, journal=journal) as envs:
        envs.call("tune", 2.0)
        play(envs, envs.reset(), 2)
        state = saved(envs)
        faults.append(vecenv.GameFault("once"))
        assert envs.load_state_dict(state).obs[0, 0, 0] == 2 * journal
        assert envs.get_attr("bonus") == [2.0] and not faults
    faults.extend([vecenv.GameFault("always")] * 9)
    with make(Touchy, 1, journal=False) as envs, pytest.raises(vecenv.GameError, match="always"):
        envs.load_state_dict(state)
    assert len(faults) == 7


class Pushed(Walk):
    """Its `push` is no setting, since it returns something."""

    def push(self, by):
        super().push(by)
        return self.place


class Unpushable(Pushed):
    def push(self, by):
        if not vecenv.current_env_id():
            raise ValueError("stuck")
        return super().push(by)


class Masked(Pushed):
    def show(self):
        return super().show()._replace(avail_actions=[[1, 1, vecenv.current_env_id()]] * 2)


@pytest.mark.parametrize(
    ("game", "argument", "reason"),
    [
        (Unpushable, 1, "the game raised in call: ValueError: stuck"),
        (Masked, 1, "shows something else at its reset"),
        (Pushed, "far", "'push' has failed in the middle of it"),
    ],
)
def test_an_episode_that_cannot_be_replayed_costs_the_others_nothing(
    game, argument, reason, caplog
):
    with make(Pushed, 2, seed=3) as envs, make(game, 2) as other:
        envs.reset()
        with contextlib.suppress(vecenv.GameError):
            envs.call("push", argument, env_ids=0)
        envs.call("push", 1)
        batch = envs.step([[2, 2]] * 2)
        loaded = other.load_state_dict(saved(envs))
        assert loaded.obs[0, 0, 0] == 0 and (loaded.obs[1] == batch.obs[1]).all()
        assert other.step([[0, 0]] * 2).obs[:, 0, 0].tolist() == [1, 2]
    (message,) = caplog.messages
    assert message.startswith("1 of 2 envs begin new episodes") and reason in message


@pytest.mark.parametrize("journal", [True, False])
def test_an_attribute_that_the_game_refuses_fails_the_load_and_a_reset_goes_on(journal):
    class Fixed(Walk):
        bonus = property(lambda self: 0.0)

    with make(journal=journal) as envs, make(Fixed, journal=journal) as other:
        envs.set_attr("bonus", 2.0)
        play(envs, envs.reset(), 2)
        other.reset()
        with pytest.raises(vecenv.GameError, match=r"env 0: .*AttributeError"):
            other.load_state_dict(saved(envs))
        with pytest.raises(vecenv.NotSteppingError, match="reset"):
            other.step([[0, 0]] * 4)
        assert play(other, other.reset(), 2)[1].obs[:, 0, 0].tolist() == [2] * 4


def edited(state, path, value):
    *way, last = path
    holder = state = copy.deepcopy(state)
    for key in way:
        holder = holder[key]
    if value is KeyError:
        del holder[last]
    else:
        holder[last] = value
    return state


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing():
    with make("mock:battle", 2) as battle, make(num_envs=3) as three:
        foreign = saved(battle), saved(three)
    with make(num_envs=2, seed=1) as envs, make(num_envs=2, seed=1) as untouched:
        batch = play(envs, envs.reset(), 12)[1]
        state, episode = saved(envs), ("envs", 1, "episode")
        for bad, text in [
            (foreign[0], "from a game with the agents"),
            (foreign[1], "a runner with 3 envs, but this one has 2"),
            (edited(state, ["family"], "duel"), "family duel, but this one's is smac"),
            ("state.json", "is not a vecenv state"),
            ({"model": {}, "envs": state}, "is not a vecenv state"),
            (edited(state, ["version"], 3), "version 3.*upgrade vecenv"),
            (edited(state, ["sampler"], KeyError), "damaged: .*missing .*`sampler`"),
            (edited(state, ["envs", 1, "upcoming"], -1), r"at envs\[1\].upcoming, .*>= 0"),
            (edited(state, [*episode, "seed"], -1), r"at envs\[1\].episode.seed, .*>= 0"),
            (edited(state, ["envs", 1, "upcoming"], 2**70), "damaged"),
            (edited(state, [*episode, "checksum"], 1), "damaged: .*checksum"),
            (edited(state, [*episode, "steps"], 77), "damaged: .*77 steps"),
            (edited(state, ["envs", 1, "tag"], "unheard of"), "damaged: .*its tag"),
            (edited(state, ["recent", 0, "outcome"], "rout"), "damaged"),
            (edited(state, ["recent", 0, "env"], 2), "damaged: .*of another game"),
        ]:
            with pytest.raises(vecenv.ConfigError, match=text):
                envs.load_state_dict(bad)
        assert play(envs, batch, 9)[0] == play(untouched, untouched.reset(), 21)[0][12:]


def test_huge_seeds_and_a_tag_that_looks_like_a_tagged_value_come_back():
    with make(num_envs=1, seed=[2**200]) as envs, make(num_envs=1) as other:
        envs.set_tag("$")
        play(envs, envs.reset(), 12)
        other.load_state_dict(state := saved(envs))
        assert state["envs"][0]["seed"] == 2**200 and state["by_tag"]["$"]["episodes"]
        assert saved(other) == state


def test_names_that_were_never_a_games_are_dropped_from_a_state():
    with make(num_envs=1) as envs:
        envs.reset()
        state = saved(envs)
        envs.load_state_dict(edited(state, ["envs", 0, "attribute_names"], ["_vecenv.tag"]))
        assert saved(envs) == state


def places(value, path=()):
    """The way to every entry, but for the later ones of a list."""
    entries = value.items() if type(value) is dict else enumerate(value[:1])
    for key, entry in entries:
        yield (*path, key)
        if type(entry) in (dict, list):
            yield from places(entry, (*path, key))


def test_any_damage_is_refused_with_its_place_or_does_no_harm():
    nested = []
    for _ in range(5000):
        nested = [nested]
    lose = Inject("lose", step=2, once=True)
    with make(num_envs=1, seed=1, transforms=[lose]) as envs, make(num_envs=1) as other:
        envs.set_tag("easy")
        envs.reset(options={"start": 1})
        envs.call("push", 1)
        play(envs, envs.observe(), 12)
        envs.call("push", 2)
        state, refusals = saved(envs), 0
        for path, value in itertools.product(places(state), [KeyError, "x", -1, [{}], nested]):
            try:
                batch = other.load_state_dict(edited(state, path, value))
            except vecenv.ConfigError as error:
                refusals += 1
                if "damaged" in str(error):
                    assert path[0] in str(error), (path, error)
            except vecenv.GameError:  # the game has its own say on options and arguments
                assert {"options", "attributes", "args"} & {*path}
            else:
                play(other, batch, 1)
                assert statistics(other) and saved(other)
    assert refusals > 300


def test_a_state_of_another_named_game_with_the_same_spaces_is_refused():
    with (
        make("gym:CartPole-v0") as old,
        make("gym:CartPole-v1") as new,
        pytest.raises(vecenv.ConfigError, match="gym:CartPole-v0, but this is gym:CartPole-v1"),
    ):
        new.load_state_dict(saved(old))


def test_a_state_from_after_a_seeded_evaluation_gives_the_same_first_reset():
    with make(seed=0) as envs, make() as other:
        vecenv.evaluate(envs, envs.sample_actions, 4, seed=1)
        other.load_state_dict(saved(envs))
        assert shown(other.reset()) == shown(envs.reset())


def test_a_step_under_way_must_be_received_first():
    with make() as envs:
        state = saved(envs)
        envs.send(envs.sample_actions(envs.reset()))
        for method in (envs.state_dict, lambda: envs.load_state_dict(state)):
            with pytest.raises(vecenv.AlreadySteppingError):
                method()


def test_a_state_of_version_1_loads():
    with make(seed=3) as envs, make() as other:
        batch = play(envs, envs.reset(options={"start": 1}), 12)[1]
        loaded = other.load_state_dict(json.loads((DATA / "state_v1.json").read_text()))
        assert play(other, loaded, 20)[0] == play(envs, batch, 20)[0]
        assert statistics(other) == statistics(envs)


def test_a_state_of_version_2_loads():
    with make(seed=3) as envs, make() as other:
        envs.reset()
        envs.call("set_bonus", 2.0)
        batch = play(envs, envs.observe(), 12)[1]
        loaded = other.load_state_dict(json.loads((DATA / "state_v2.json").read_text()))
        assert play(other, loaded, 20)[0] == play(envs, batch, 20)[0]
