"""What every back end must do. Subclass `Conformance` and give it a `make` fixture.

`make(game, num_envs, **settings)` gives a runner that the fixture closes. Every game is one of
`GAMES`, all options are plain JSON, and `call` uses only `METHODS`.
"""

import copy
import logging

import numpy as np
import pytest
from games import Letters

import vecenv

COUNTER, ROSTER, UNLIKE, MIRROR, TURNS, SUM, BROKEN, SCRIPTED = GAMES = [
    f"python:games.{name}"
    for name in ("Counter", "Roster", "Unlike", "Mirror", "Turns", "Sum", "Broken", "Scripted")
]
BRANCHES, LETTERS, BOUNDED, TALKER = (
    f"python:games.{name}" for name in ("Branches", "Letters", "Bounded", "Talker")
)
BATTLE = "mock:battle"
GAMES += [BRANCHES, LETTERS, BOUNDED, TALKER, BATTLE]
OPTIONS = ["length", "truncate", "keeps_listing_the_dead", "env", "phase", "bad", "infos", "level"]
METHODS = ["add", "seeds", "actions", "movers", "length", "no_such_thing"]

FIELDS = ("env_ids", "state", "final_state", "done", "faulted", "infos", "episodes")
GROUP_FIELDS = (
    *("obs", "avail_actions", "rewards", "terminated", "truncated", "alive", "acting"),
    *("final_obs", "final_avail_actions", "final_alive", "action_masks", "final_action_masks"),
)


def contents(batch):
    """Everything in a batch, as nested dicts that `assert_same` can compare."""
    groups = {
        name: {field: getattr(group, field) for field in GROUP_FIELDS}
        for name, group in batch.groups.items()
    }
    return {"groups": groups, **{field: getattr(batch, field) for field in FIELDS}}


def assert_same(actual, expected, where=""):
    """Equal in structure, dtypes, shapes and values."""
    if isinstance(expected, dict):
        assert type(actual) in (dict, type(expected)) and set(actual) == set(expected), where
        for key in expected:
            assert_same(actual[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, (list, tuple)):
        assert (type(actual), len(actual)) == (type(expected), len(expected)), where
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    elif isinstance(expected, np.ndarray):
        assert isinstance(actual, (np.ndarray, np.generic)), where
        np.testing.assert_array_equal(actual, expected, where, strict=True)
    else:
        assert getattr(actual, "shape", ()) == getattr(expected, "shape", ()), where
        assert actual == expected, where


def play(envs, steps, **reset):
    batches = [envs.reset(**reset)]
    batches += [envs.step(envs.sample_actions()) for _ in range(steps)]
    return batches


def clock(obs):
    """Each env's (episode, t) in the Counter game."""
    return obs[:, 0, :2].astype(int).tolist()


class Conformance:
    @pytest.mark.parametrize("game", [COUNTER, ROSTER, UNLIKE, MIRROR, TURNS, SUM, BATTLE])
    def test_values_equal_those_stepped_in_process(self, make, game):
        settings = {"seed": 5, "infos": "all"}
        with vecenv.make(game, 5, workers=0, **settings) as reference:
            expected = [contents(batch) for batch in play(reference, 40)]
        envs = make(game, 5, **settings)
        assert_same([contents(batch) for batch in play(envs, 40)], expected)
        assert envs.spec == reference.spec
        assert envs.stats.summary() == reference.stats.summary()
        assert envs.stats.summary()["episodes"] > 0

    def test_same_step_mode_keeps_the_last_view_and_loses_no_action(self, make):
        envs = make(COUNTER, 3, game_kwargs={"length": [2, 3, 3]})
        first = envs.reset()
        assert (first.obs.shape, first.obs.dtype) == ((3, 2, 4), np.float32)
        assert first.alive.all() and first.acting.all() and not first.done.any()
        sent = []
        for _ in range(2):
            sent.append(envs.sample_actions())
            batch = envs.step(sent[-1])
        assert batch.done.tolist() == [True, False, False]
        assert batch.terminated.tolist() == [[True] * 2, [False] * 2, [False] * 2]
        assert not batch.truncated.any() and not batch.faulted.any()
        assert clock(batch.obs) == batch.state.tolist() == [[1, 0], [0, 2], [0, 2]]
        assert clock(batch.final_obs) == batch.final_state.tolist() == [[0, 2], [0, 0], [0, 0]]
        assert batch.avail_actions[0, 0].tolist() == [False, True, True]
        assert batch.final_avail_actions[0, 0].tolist() == [True, True, False]
        assert batch.rewards.dtype == np.float32 and (batch.rewards == sent[-1]).all()
        assert batch.infos[0]["a"]["t"] == 2 and batch.infos[1:] == [{}, {}]
        returns = tuple((sent[0] + sent[1])[0])
        assert batch.episodes == [vecenv.Episode(0, 2, returns, None, {}, seed=envs.seeds[0])]
        sent.append(envs.sample_actions())
        assert clock(envs.step(sent[-1]).obs) == [[1, 1], [1, 0], [1, 0]]
        assert envs.get_attr("actions") == np.stack(sent, axis=1).tolist()

    def test_next_step_mode_spends_a_step_on_the_reset(self, make):
        envs = make(COUNTER, 3, game_kwargs={"length": [1, 2, 3]}, autoreset="next_step")
        _, one, two, three = play(envs, 3)
        assert clock(one.obs) == [[0, 1]] * 3 and one.done.tolist() == [True, False, False]
        assert clock(one.final_obs)[0] == [0, 1]
        assert not one.acting[0].any() and one.avail_actions[0, 0].tolist() == [True, False, False]
        assert clock(two.obs) == [[1, 0], [0, 2], [0, 2]]
        assert two.done.tolist() == [False, True, False]
        assert not two.rewards[0].any() and not two.terminated[0].any() and two.acting[0].all()
        assert clock(three.obs) == [[1, 1], [1, 0], [0, 3]]
        assert list(map(len, envs.get_attr("actions"))) == [2, 2, 3]
        assert envs.stats.summary()["steps"] == 7

    def test_disabled_mode_waits_for_the_caller(self, make):
        envs = make(COUNTER, 3, game_kwargs={"length": [3, 1, 3]}, autoreset="disabled")
        _, batch = play(envs, 1)
        with pytest.raises(vecenv.NotSteppingError, match=r"env 1 .*reset\(env_ids=\[1\]\)"):
            envs.step(envs.sample_actions())
        fresh = envs.reset(env_ids=batch.done)
        assert fresh.env_ids.tolist() == [1] and clock(fresh.obs) == [[1, 0]]
        assert not fresh.done.any() and not fresh.rewards.any()
        assert clock(envs.observe().obs) == [[0, 1], [1, 0], [0, 1]]
        assert clock(envs.step(envs.sample_actions(envs.observe())).obs) == [[0, 2], [1, 1], [0, 2]]

    def test_a_time_limit_truncates_but_a_real_end_at_the_limit_terminates(self, make):
        envs = make(COUNTER, 3, game_kwargs={"length": [3, 9, 9]}, max_episode_steps=3)
        batch = play(envs, 3)[-1]
        assert envs.spec.max_episode_steps == 3 and batch.done.all()
        assert batch.terminated.all(axis=1).tolist() == [True, False, False]
        assert batch.truncated.any(axis=1).tolist() == [False, True, True]
        assert batch.final_alive.all(axis=1).tolist() == [False, True, True]
        assert clock(batch.final_obs) == [[0, 3]] * 3

    def test_results_never_change_afterwards(self, make):
        envs = make(COUNTER, 4, infos="all")
        batches, copies = [envs.reset()], []
        for _ in range(12):
            copies.append(copy.deepcopy(contents(batches[-1])))
            batches.append(envs.step(envs.sample_actions()))
        unread = envs.step(envs.sample_actions())
        play(envs, 4)
        envs.close()
        assert_same([contents(batch) for batch in batches[:-1]], copies)
        assert clock(unread.obs) == [[4, 1]] * 4

    def test_lent_views_hold_until_that_envs_next_step(self, make):
        envs = make(COUNTER, 4, copy=False, game_kwargs={"length": 9})
        envs.reset()
        envs.send(np.ones((2, 2), int), [0, 1])
        lent = envs.recv(2)
        for action in (1, 2, 0):
            envs.send(np.full((2, 2), action), [2, 3])
            envs.recv(2)
        assert clock(lent.obs) == [[0, 1]] * 2 and (lent.rewards == 1).all()

    def test_a_game_is_seeded_once_and_a_seed_repeats(self, make):
        envs = make(COUNTER, 3, seed=[7, 8, 9])
        noise = np.array([batch.obs[:, 0, 3] for batch in play(envs, 7)])
        assert envs.get_attr("seeds") == [[seed, None, None] for seed in (7, 8, 9)]
        assert len(np.unique(noise)) == noise.size
        again = np.array([batch.obs[:, 0, 3] for batch in play(envs, 7, seed=[7, 8, 9])])
        assert (again == noise).all()
        envs.reset(seed=0)
        run_0 = envs.seeds
        envs.reset(seed=1)
        assert len({*run_0, *envs.seeds}) == 6
        envs.reset(seed=0, env_ids=[2])
        assert envs.seeds[2] == run_0[2]

    def test_options_persist_per_env(self, make):
        envs = make(COUNTER, 3, game_kwargs={"length": 1})
        envs.reset(options={"level": 10})
        subset = envs.reset(options={"level": 20}, env_ids=[2, 0])
        assert subset.env_ids.tolist() == [2, 0] and subset.obs[:, 0, 2].tolist() == [20, 20]
        assert [batch.obs[:, 0, 2].tolist() for batch in play(envs, 2)] == [[20, 10, 20]] * 3
        assert not envs.reset(options={}).obs[:, 0, 2].any()

    @pytest.mark.parametrize(
        ("policy", "expected"),
        [("all", [0, 1, 2, 1]), ("final", [None, None, 2, None]), ("none", [None] * 4)],
    )
    def test_info_policy(self, make, policy, expected):
        batches = play(make(COUNTER, 3, game_kwargs={"length": 2}, infos=policy), 3)
        assert [batch.infos[1].get("a", {}).get("t") for batch in batches] == expected
        assert batches[2].reset_infos[1].get("a", {}).get("t") == expected[0]

    def test_first_ready_stepping_gives_each_env_its_own_trajectory(self, make):
        envs = make(COUNTER, 5, game_kwargs={"length": 4})
        batch, seen = envs.reset(), {env: [] for env in range(5)}
        while min(map(len, seen.values())) < 10:
            wanted = np.array([len(seen[env]) < 10 for env in batch.env_ids])
            envs.send(envs.sample_actions(batch)[wanted][::-1], batch.env_ids[wanted][::-1])
            batch = envs.recv(1)
            for env, time in zip(batch.env_ids, clock(batch.obs), strict=True):
                seen[env].append(time)
        expected = [list(divmod(step, 4)) for step in range(1, 11)]
        assert all(times == expected for times in seen.values())
        assert envs.stats.summary()["steps"] == 50

    def test_recv_can_wait_for_chosen_envs(self, make):
        envs = make(COUNTER, 4)
        envs.reset()
        envs.send([[1, 1], [2, 2], [1, 2], [2, 1]])
        batch = envs.recv(env_ids=[3, 0])
        assert batch.env_ids.tolist() == [3, 0] and batch.rewards.tolist() == [[2, 1], [1, 1]]
        assert envs.recv(2).env_ids.tolist() == [1, 2]

    def test_calls_out_of_order(self, make):
        envs = make(COUNTER, 3)
        ones = np.ones((3, 2), int)
        with pytest.raises(vecenv.NotSteppingError, match="reset"):
            envs.step(ones)
        envs.reset()
        for call in (envs.step_wait, envs.recv):
            with pytest.raises(vecenv.NotSteppingError):
                call()
        envs.step_async(ones)
        for call in (lambda: envs.step(ones), envs.reset, envs.render):
            with pytest.raises(vecenv.AlreadySteppingError, match="env 0"):
                call()
        with pytest.raises(vecenv.NotSteppingError, match="3 envs are stepping"):
            envs.recv(4)
        assert clock(envs.step_wait().obs) == [[0, 1]] * 3
        envs.close()
        envs.close()
        with pytest.raises(vecenv.VecEnvError, match="closed"):
            envs.reset()

    def test_bad_actions_are_refused_before_any_env_steps(self, make):
        envs = make(COUNTER, 4)
        envs.reset()
        for value, message in [(0, "masked"), (3, "outside"), (-1, "outside"), (1.5, "whole")]:
            actions = [[1, 1], [1, 1], [1, 1], [1, value]]
            with pytest.raises(vecenv.ActionError, match=f"env 3, agent 'b': .*{message}"):
                envs.step(actions)
        with pytest.raises(ValueError, match="NaN"):
            envs.step(np.full((4, 2), np.nan))
        for wrong in (np.ones((4, 1), int), np.ones((4, 2, 1), int), 1, [[1], [1, 1]], {"x": 1}):
            with pytest.raises(vecenv.ActionError):
                envs.step(wrong)
        assert envs.get_attr("actions") == [[]] * 4
        assert clock(envs.step(np.full((4, 2), 2.0)).obs) == [[0, 1]] * 4

    def test_masks_can_be_ignored_and_continuous_actions_clipped(self, make):
        envs = make(COUNTER, 3, check_masks=False)
        envs.reset()
        envs.step(np.zeros((3, 2), int))
        assert envs.get_attr("actions") == [[[0, 0]]] * 3
        for clip, expected in [(False, 5), (True, 1)]:
            envs = make(SCRIPTED, 3, game_kwargs={"infos": [[{}, {}]] * 3}, clip_actions=clip)
            assert envs.reset().avail_actions is None
            assert (envs.step(np.full((3, 2, 2), 5.0)).obs == expected).all()

    @pytest.mark.parametrize("careless", [False, True])
    def test_changing_roster(self, make, careless):
        envs = make(ROSTER, 3, game_kwargs={"keeps_listing_the_dead": careless})
        batches = [envs.reset()]
        for _ in range(7):  # what the absent are told to do does not matter
            batches.append(envs.step(np.where(batches[-1].acting, 6, -99)))

        def column(field, agent):
            return [int(np.ravel(getattr(batch, field)[1, agent])[0]) for batch in batches]

        assert column("alive", 1) == column("acting", 1) == [1, 1, 0, 0, 0, 1, 1, 1]
        assert column("alive", 2) == [0, 0, 0, 1, 1, 1, 1, 0]
        assert column("obs", 1) == [10, 11, 12, 0, 0, 15, 16, 10]
        assert column("obs", 2) == [0, 0, 0, 13, 14, 15, 16, 0]
        assert column("rewards", 1) == [0, 1, 1, 0, 0, 1, 1, 1]
        assert column("terminated", 1) == [0, 0, 1, 0, 0, 0, 0, 0]
        assert batches[3].avail_actions[1].tolist() == [[True, True], [True, False], [True, True]]
        assert batches[7].truncated.all() and batches[7].final_alive.all()
        assert batches[7].episodes[0].returns == (7, 5, 5)
        assert envs.get_attr("movers")[1] == ["ab", "ab", "a", "ac", "ac", "abc", "abc"]

    def test_unlike_agents_form_groups(self, make):
        envs = make(UNLIKE, 3)
        batch = envs.reset()
        assert {name: group.agents for name, group in batch.groups.items()} == {
            "scout": ("scout_0", "scout_1"),
            "tank": ("tank_0",),
        }
        with pytest.raises(vecenv.VecEnvError, match=r"groups.*pad"):
            batch.obs  # noqa: B018
        batch = envs.step({"scout": [[1, 2]] * 3, "tank": [[4]] * 3})
        assert batch.rewards.tolist() == [[1, 4, 2]] * 3
        assert batch.groups["scout"].obs[0].tolist() == [[2] * 3, [3] * 3]
        assert batch.groups["tank"].avail_actions.shape == (3, 1, 5)
        batch = envs.step([[0, 3, 0]] * 3)
        assert batch.groups["tank"].final_obs.tolist() == [[[4] * 11]] * 3

    def test_unlike_agents_can_be_padded(self, make):
        envs = make(UNLIKE, 3, pad=True)
        batch = envs.reset()
        assert batch.avail_actions[0].sum(axis=1).tolist() == [3, 5, 3]
        with pytest.raises(vecenv.ActionError, match="scout_1"):
            envs.step([[0, 0, 4]] * 3)
        batch = envs.step([[1, 4, 2]] * 3)
        assert batch.obs[0].tolist() == [[2] * 3 + [0] * 8, [5] * 11, [3] * 3 + [0] * 8]
        assert all(obs in envs.spec.observation_space for obs in batch.obs[0])
        assert envs.step(envs.sample_actions()).final_obs.shape == (3, 3, 11)

    def test_nested_spaces(self, make):
        envs = make(MIRROR, 3)
        envs.reset()
        actions = envs.sample_actions()
        batch = envs.step(actions)
        assert_same(batch.obs, actions)
        assert batch.obs["z"][1].shape == (3, 2, 2, 2) and batch.obs["a"]["b"].dtype == np.uint8
        assert_same(batch.state["a"]["m"], actions["a"]["m"][:, 1])

    def test_a_turn_is_a_step(self, make):
        envs = make(TURNS, 3)
        batches = [envs.reset()] + [envs.step([[2, 2]] * 3) for _ in range(4)]
        assert [batch.acting[0].argmax() for batch in batches] == [0, 1, 1, 0, 0]
        assert [batch.obs[0, :, 0].tolist() for batch in batches[:3]] == [[10, 0], [0, 21], [0, 31]]
        assert batches[0].avail_actions[0].tolist() == [[False, True, True], [True, False, False]]
        assert all(batch.alive.all() for batch in batches)
        assert [batch.rewards[0].tolist() for batch in batches[1:3]] == [[2, -1], [-1, 2]]
        assert batches[4].terminated.all() and batches[4].final_obs[0, :, 0].tolist() == [50, 51]
        assert batches[4].episodes[0].returns == (2, 2)

    def test_a_batched_game(self, make):
        envs = make(SUM, 5)
        envs.reset()
        actions = np.array([[2, 1], [1, 1], [2, 2], [1, 2], [1, 1]])
        batch = [envs.step(actions) for _ in range(3)][-1]
        assert batch.done.tolist() == [True, False, True, False, False]
        assert batch.obs[:, 0].tolist() == [[0, 7], [3, 7], [0, 7], [3, 7], [3, 7]]
        assert batch.final_obs[0].tolist() == [[6, 7], [3, 7]] and batch.infos[0] == {"steps": 3}
        assert (batch.rewards == actions).all()
        assert envs.step(actions).truncated[:, 0].tolist() == [False, True, False, True, True]

    def test_reaching_the_games(self, make):
        envs = make(COUNTER, 3)
        envs.reset()
        envs.reset(env_ids=2)
        assert envs.call("add", 1, y=10, env_ids=[2, 0]) == [12, 11]
        envs.set_attr("length", 1, env_ids=[1])
        assert envs.get_attr("length") == [3, 1, 3]
        with pytest.raises(vecenv.GameError, match=r"AttributeError.*no_such_thing"):
            envs.call("no_such_thing")
        assert envs.step(np.ones((3, 2), int)).done.tolist() == [False, True, False]
        assert [frame[0, 0, 0] for frame in envs.render()] == [1, 0, 1]

    @pytest.mark.parametrize("phase", ["constructor", "reset", "step"])
    def test_the_games_exception_reaches_the_caller(self, make, phase):
        with pytest.raises(vecenv.GameError) as caught:
            play(make(BROKEN, 3, game_kwargs={"phase": phase}), 1)
        assert caught.value.env_id == 1
        for part in ("env 1", "Stubborn", f"code 7: trouble in {phase}", "Traceback", "fail_in"):
            assert part in str(caught.value)

    def test_data_that_does_not_fit_is_an_error_and_a_reset_recovers(self, make):
        envs = make(BROKEN, 3, game_kwargs={"bad": {"obs": [[0] * 4, [0, 0, 0.5, 0]]}})
        with pytest.raises(vecenv.GameError, match=r"env 1.*agent 'b'.*0\.5.*uint8"):
            play(envs, 2)
        with pytest.raises(vecenv.NotSteppingError, match="reset"):
            envs.step(envs.sample_actions())
        assert (play(envs, 1)[-1].obs == 1).all()

    def test_family_statistics(self, make):
        infos = [
            [{}, {"battle_won": True, "dead_allies": 1, "dead_enemies": 3}],
            [{"battle_won": False, "dead_allies": 2, "dead_enemies": 0}],
            [{"battle_won": False}, {}, {}, {"dead_allies": 1}],
        ]
        envs = make(SCRIPTED, 3, game_kwargs={"infos": infos}, family="smac", infos="none")
        batch = play(envs, 4)[-1]
        assert [episode.outcome for episode in batch.episodes] == ["win", "loss", None]
        assert envs.stats.summary() == {
            "episodes": 7,
            "steps": 12,
            "mean_return": 1.5 * 12 / 7,
            "mean_length": 12 / 7,
            "faults": 0,
            "battles_game": 6,
            "battles_won": 2,
            "win_rate": 2 / 6,
            "dead_allies": 11,
            "dead_enemies": 6,
        }
        assert [env["battles_game"] for env in envs.stats.per_env()] == [2, 4, 0]

    def test_masks_of_nested_actions_are_shown_and_obeyed(self, make):
        envs = make(BRANCHES, 3, seed=0)
        batch = envs.reset()
        for t in range(4):
            masks, actions = batch.action_masks, envs.sample_actions()
            assert batch.avail_actions is None and masks["aim"] is None
            assert (masks["move"][:, 0] == [*np.eye(3)[t % 3], 0, 1, 0, 1]).all()
            assert (masks["move"][:, 1] == [1, 0, 0, 1, 0, 0, 0]).all()
            assert (actions["move"][:, 0, 0] == t % 3).all() and (
                actions["move"][:, 0, 1] % 2
            ).all()
            assert (actions["gear"][:, 0] == 1 + t % 2).all()
            batch = envs.step(actions)
        assert batch.done.all() and batch.final_action_masks["move"][:, 0, 1].all()

    def test_parts_without_a_fixed_size_travel_as_objects(self, make):
        envs = make(LETTERS, 2)
        assert envs.spec.observation_space == Letters.OBSERVATION
        batches = play(envs, 3)  # read only now, after the game has edited its arrays
        for t, obs in enumerate([*(batch.obs for batch in batches[:3]), batches[3].final_obs]):
            assert obs["t"].dtype == np.int64 and obs["text"].dtype == object
            assert obs["text"].tolist() == [
                [f"{e}é{t}", f"{e}é{t}" if t < 2 else None] for e in (0, 1)
            ]
            assert obs["items"][1, 0] == tuple(range(t))
            assert obs["graph"][1, 0].nodes.tolist() == [[t], [t]]
            assert obs["either"][1, 0] == (1, [t])
        assert batches[3].state.tolist() == ["0", "0"] == envs.observe().state.tolist()
        assert batches[3].final_state.tolist() == ["3", "3"]
        assert batches[2].final_state.tolist() == [None, None]

    def test_each_env_is_sampled_and_clipped_by_its_own_bounds(self, make):
        envs = make(BOUNDED, 3, clip_actions=True)
        envs.reset()
        assert (envs.sample_actions() // 10).tolist() == [[0], [1], [2]]
        assert envs.step(np.full((3, 1), 10.5)).obs.tolist() == [[1], [10.5], [20]]
        envs.send([[99], [-99]], [2, 0])
        assert envs.recv(env_ids=[2, 0]).obs.tolist() == [[21], [0]]

    def test_log_records_arrive_with_their_env(self, make, caplog):
        caplog.set_level(logging.INFO, "talker")
        caplog.handler.setLevel(logging.NOTSET)
        play(make(TALKER, 2), 3)
        heard = [(r.vecenv_env_id, r.door, r.message) for r in caplog.records if r.name == "talker"]
        assert sorted(heard) == [(0, 0, "door 0 opened")] * 3 + [(1, 1, "door 1 opened")] * 3

    def test_a_nan_reward_is_an_error(self, make):
        with pytest.raises(vecenv.GameError, match="env 2: the reward of agent 'a' is nan after"):
            play(make(TALKER, 3), 1)

    @pytest.mark.parametrize("game", [COUNTER, SUM])
    def test_the_state_can_be_turned_off(self, make, game):
        with vecenv.make(game, 2, workers=0, seed=1) as reference:
            expected = contents(play(reference, 5)[-1]) | {"state": None, "final_state": None}
        envs = make(game, 2, seed=1, state=False)
        assert envs.spec.state_space is None
        assert_same(contents(play(envs, 5)[-1]), expected)

    def test_standby_games_give_the_same_values_everywhere(self, make):
        def played(envs):
            with envs:
                envs.set_attr("length", 2, env_ids=1)
                batches = play(envs, 8, options={"level": 3})
                assert sorted(info.standby for info in envs.processes()) == [0, 0, 1, 1]
            return list(map(contents, batches))

        if getattr(self, "settings", {}).get("workers") == 0:
            with pytest.raises(vecenv.ConfigError, match="workers above 0"):
                make(COUNTER, 2, standby=1)
            return
        expected = played(vecenv.make(COUNTER, 2, seed=5, standby=1, start_method="fork"))
        assert_same(played(make(COUNTER, 2, seed=5, standby=1)), expected)
