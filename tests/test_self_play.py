import json
import math

import numpy as np
import pytest
from gymnasium import spaces

import vecenv
from vecenv import ActionError, ConfigError, Lineup, Timestep, tournament
from vecenv.faults import Inject
from vecenv.rollout import Collector, gae

MODES = ["same_step", "next_step", "disabled"]
PACES = [{}, {"overlap": True}, {"first_ready": True}]
TEAMS = ("red_0", "blue_0", "red_1")


class Bids(vecenv.Game):
    """Each agent earns what it bids. An episode of env e has 2 + e steps; all see the step."""

    def __init__(self, agents=("p1", "p2"), turns=False, info=None, action=None, scale=1.0):
        self.spec = vecenv.GameSpec(agents, spaces.Box(0, 99, (1,)), action or spaces.Discrete(5))
        self.turns, self.info, self.scale = turns, info or {}, scale
        self.length = (2 + vecenv.current_env_id()) * (len(agents) if turns else 1)

    def show(self, **results):
        count = len(self.spec.agents)
        self.acting = [not self.turns or self.t % count == seat for seat in range(count)]
        return Timestep(obs=[[self.t]] * count, acting=self.acting, **results)

    def reset(self, seed, options):
        self.t = 0
        return self.show()

    def step(self, actions):
        bids = [each["bid"] if isinstance(each, dict) else each for each in actions]
        earned = [self.scale * x if acts else 0 for x, acts in zip(bids, self.acting, strict=True)]
        self.t += 1
        return self.show(rewards=earned, terminated=self.t == self.length, info=self.info)


def bids(num_envs=3, game=None, **settings):
    return vecenv.make(Bids, num_envs, game_kwargs=game, **{"workers": 0, **settings})


def bidder(bid):
    return lambda batch: np.broadcast_to(bid, batch.acting.shape)


def counts(record):
    return record["wins"], record["losses"], record["draws"]


@pytest.mark.parametrize("turns", [False, True])
@pytest.mark.parametrize("pace", PACES, ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_a_learner_meets_a_new_opponent_in_each_episode_and_keeps_its_own_steps(mode, pace, turns):
    rng, memory, drawn = np.random.default_rng(0), np.zeros(3), {0: [], 1: [], 2: []}

    def learner(batch):
        memory[batch.env_ids] += 1
        return bidder(4)(batch), {"calls": memory[batch.env_ids]}

    def draw(env_ids):
        memory[env_ids] = 0
        for env in env_ids:
            drawn[env].append(rng.permutation(["4", rng.choice(["1", "2"])]))
            lineup.assign(drawn[env][-1], env)

    fault = Inject("lose", step=1, episode=2, env_ids=1, once=True)
    with bids(game={"turns": turns}, autoreset=mode, copy=False, transforms=[fault]) as envs:
        lineup = Lineup(envs, {"4": learner, "1": bidder(1), "2": bidder(2)}, "4")
        rollout = Collector(envs, lineup, on_reset=draw, **pace).collect(24)
    assert rollout.faulted.sum() == 1 and list(rollout.extras) == ["4"]
    numbers = rollout.first.cumsum(axis=0) - 1
    seated = np.stack([np.array(drawn[env], int)[numbers[:, env]] for env in range(3)], axis=1)
    np.testing.assert_array_equal(rollout.rewards, seated * rollout.valid)
    np.testing.assert_array_equal(rollout.extras["4"]["seats"], seated == 4)
    np.testing.assert_array_equal(rollout.extras["4"]["calls"], rollout.obs[:, :, 0, 0] + 1)
    # The opponents' seats hold NaN, which would show if it reached the learner's advantages.
    values = np.where(seated == 4, 0, np.nan)
    advantages, _ = gae(rollout, values, np.zeros((3, 2)), values, gamma=1, lam=1)
    own = rollout.valid & rollout.extras["4"]["seats"]
    assert (advantages[own] % 4 == 0).all() and advantages[own].max() == 16


def test_each_policy_is_called_once_on_its_own_copy_of_its_own_rows():
    calls = []

    def policy(name):
        def act(batch):
            calls.append((name, batch.env_ids.tolist(), batch.obs.any()))
            batch.obs[:] = 1
            return envs.sample_actions()

        return act

    with bids() as envs:
        lineup = Lineup(envs, {name: policy(name) for name in "abc"})
        lineup.assign("a")
        lineup.assign(["a", "b"], [0, 2])
        lineup.assign("b", np.array([False, True, False]))
        actions, extras = lineup(batch := envs.reset())
        assert calls == [("a", [0, 2], False), ("b", [0, 1, 2], False)] and extras == {}
        assert actions.shape == envs.sample_actions().shape == (3, 2) and not batch.obs.any()


@pytest.mark.parametrize("pace", PACES, ids=str)
def test_learners_in_different_envs_have_zeros_elsewhere(pace):
    policies = {
        "a": lambda batch: (bidder(1)(batch), {"env": batch.env_ids + 10}),
        "b": lambda batch: (bidder(2.0)(batch), {"deep": {"obs": batch.obs + 1}}),
    }
    with bids(2) as envs:
        lineup = Lineup(envs, policies, ["a", "b"])
        lineup.assign("a", 0)
        lineup.assign("b", 1)
        rollout = Collector(envs, lineup, **pace).collect(3)
    assert rollout.extras["a"]["env"].tolist() == [[10, 0]] * 3
    assert rollout.extras["b"]["deep"]["obs"][:, :, 0, 0].tolist() == [[0, 1], [0, 2], [0, 3]]
    assert rollout.actions.tolist() == [[[1, 1], [2, 2]]] * 3


def test_nested_actions_are_joined():
    space = spaces.Dict(bid=spaces.Discrete(5), aim=spaces.Box(-9, 9, (2,)))

    def policy(bid):
        return lambda batch: {
            "bid": bidder(bid)(batch),
            "aim": np.full((len(batch), 2, 2), bid / 2),
        }

    with bids(1, {"action": space}) as envs:
        lineup = Lineup(envs, {"a": policy(1), "b": policy(3)})
        lineup.assign(["b", "a"])
        actions = Collector(envs, lineup).collect(1).actions
    assert actions["bid"].tolist() == [[[3, 1]]]
    assert actions["aim"].tolist() == [[[[1.5, 1.5], [0.5, 0.5]]]]


def test_a_policy_may_answer_for_its_own_group_alone_or_with_one_array():
    def hunter(batch):
        return {"adversary": np.full((len(batch), 3), 2)}

    with vecenv.make("mpe:simple_tag", 2, workers=0) as envs:
        lineup = Lineup(envs, {"hunter": hunter, "any": bidder([1, 1, 1, 4])})
        lineup.assign(["hunter", "any", "hunter", "any"])
        actions, _ = lineup(batch := envs.reset())
        assert actions["adversary"].tolist() == [[2, 1, 2]] * 2
        assert actions["agent"].tolist() == [[4]] * 2
        lineup.assign("hunter")
        with pytest.raises(ActionError, match=r"policy 'hunter'.*group 'agent'"):
            lineup(batch)


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        ([[0.5, 0]], ActionError, "policy 'a': the action 0.5 does not fit int64"),
        ([0], ActionError, r"policy 'a': actions has shape \(1,\)"),
        ({"x": [[0, 0]]}, ActionError, "policy 'a': actions has the keys"),
        (([[0, 0]], {"loss": 0.1}), ConfigError, "policy 'a' gave an extra of shape"),
        (([[0, 0]], {"seats": [0]}), ConfigError, "policy 'a' gave an extra named 'seats'"),
    ],
)
def test_a_wrong_answer_names_its_policy(answer, error, words):
    with bids(1) as envs:
        lineup = Lineup(envs, {"a": lambda batch: answer, "b": bidder([np.nan, 1])}, "a")
        lineup.assign(["a", "b"])
        with pytest.raises(error, match=words):
            lineup(envs.reset())


def test_a_lineup_refuses_misuse():
    with bids() as envs:
        lineup, batch = Lineup(envs, {"a": bidder(1)}), envs.reset()
        lineup.assign("a", [0, 2])
        for call, words in [
            (lambda: lineup(batch), "env 1 has no policy"),
            (lambda: lineup.assign(["a"]), "one for each of"),
            (lambda: lineup.assign(["a", "b"]), "among the policies' names"),
            (lambda: lineup.assign("a", 3), "env_ids must"),
            (lambda: Lineup(envs, {"a": bidder(1)}, "b"), "learners must"),
            (lambda: Lineup(envs, {"a": 1}), r"policies\['a'\] must"),
            (lambda: Lineup(None, {}), "envs must"),
        ]:
            with pytest.raises(ConfigError, match=words):
                call()
        lineup.assign("a")
        del lineup.policies["a"]
        with pytest.raises(ConfigError, match="'a' still plays"):
            lineup(batch)


@pytest.mark.parametrize("game", [{}, {"turns": True}, {"agents": TEAMS}], ids=str)
@pytest.mark.parametrize("first_ready", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_every_pair_plays_its_episodes_through_a_fault(mode, first_ready, game):
    policies = {"low": bidder(2), "high": bidder(3), 7: bidder(3)}
    fault = Inject("lose", step=1, env_ids=1, once=True)
    with bids(game=game, autoreset=mode, transforms=[fault]) as envs:
        result = tournament(envs, policies, 7, first_ready=first_ready)
        assert envs.stats.summary()["faults"] == 1
    assert {a: {b: counts(result[a][b]) for b in result[a]} for a in result} == {
        "low": {"high": (0, 7, 0), 7: (0, 7, 0)},
        "high": {"low": (7, 0, 0), 7: (0, 0, 7)},
        7: {"low": (7, 0, 0), "high": (0, 0, 7)},
    }


def test_seats_are_swapped_and_the_table_shows_it():
    with bids(game={"agents": TEAMS}) as envs:
        policies = {"idle": bidder(0), "a": bidder([2, 1, 2]), "b": bidder([2, 1, 2])}
        result = tournament(envs, policies, 9, confidence=0.9)
        single = tournament(envs, policies, 1)
    assert list(map(counts, result["a"]["b"]["by_side"])) == [(5, 0, 0), (0, 4, 0)]
    assert json.loads(json.dumps(result))["b"]["a"]["win_rate"] == 4 / 9
    assert str(result).splitlines() == [
        "policy  against  wins  losses  draws  win rate  90% interval  as red_0 +1  as blue_0",
        "a       idle        9       0      0      100%   77% to 100%         100%       100%",
        "        b           5       4      0       56%    30% to 78%         100%         0%",
        "b       idle        9       0      0      100%   77% to 100%         100%       100%",
        "        a           4       5      0       44%    22% to 70%         100%         0%",
        "idle    a           0       9      0        0%     0% to 23%           0%         0%",
        "        b           0       9      0        0%     0% to 23%           0%         0%",
    ]
    assert math.isnan(single["a"]["b"]["by_side"][1]["win_rate"]) and str(single).endswith("-")


@pytest.mark.parametrize(
    ("info", "sides", "expected"),
    [
        ({"duel_result": -1}, None, [(0, 1, 0), (1, 0, 0)]),
        ({"duel_result": -1}, [["p2"], ["p1"]], [(1, 0, 0), (0, 1, 0)]),
        ({"duel_result": 0}, None, [(0, 0, 1), (0, 0, 1)]),
        ({}, [["p2"], ["p1"]], [(1, 0, 0), (1, 0, 0)]),
    ],
)
def test_the_familys_outcome_goes_before_the_returns(info, sides, expected):
    with bids(game={"info": info}, family="duel") as envs:
        result = tournament(envs, {"a": bidder(3), "b": bidder(1)}, 2, sides=sides)
    assert list(map(counts, result["a"]["b"]["by_side"])) == expected


def test_an_agent_that_an_env_lacks_does_not_weigh_on_its_side():
    rosters = [{"agents": ("blue_0", "red_0")}, {"agents": TEAMS}]
    with bids(2, rosters, pad=True) as envs:
        result = tournament(envs, {"a": bidder(3), "b": bidder(2)}, 8)
    assert counts(result["a"]["b"]) == (8, 0, 0)
    envs = bids(2, [{"agents": ["red_0"]}, {"agents": TEAMS}], pad=True)
    with envs, pytest.raises(ConfigError, match=r"env 0 .* all on one side"):
        tournament(envs, {"a": bidder(3), "b": bidder(2)}, 8)


def test_a_duels_own_win_rate_is_the_first_seats():
    with bids(family="duel") as envs:
        result = tournament(envs, {"a": bidder(3), "b": bidder(1)}, 6)
        assert (result["a"]["b"]["win_rate"], envs.stats.summary()["episodes"]) == (1, 0)
        assert vecenv.evaluate(envs, bidder([1, 3]), 3)["win_rate"] == 0


@pytest.mark.parametrize(
    ("agents", "family"),
    [
        ("a", None),
        ("abc", None),
        ((0, 1, 2, 3), None),
        ((0, 1), "smac"),
        (("stalker_0", "zealot_0"), "smac"),
    ],
)
def test_sides_are_not_guessed(agents, family):
    envs = bids(1, {"agents": agents}, family=family)
    with envs, pytest.raises(ConfigError, match="pass sides="):
        tournament(envs, {"a": bidder(3), "b": bidder(1)}, 2)


@pytest.mark.parametrize(
    "wrong",
    [
        {"envs": None},
        {"policies": [bidder(1), bidder(2)]},
        {"policies": {"a": bidder(1)}},
        {"policies": {1: bidder(1), "1": bidder(1), 2: bidder(1)}},
        {"episodes": 0},
        {"confidence": 95},
        *[{"sides": x} for x in (2, ["p1", "p2"], [["p1"], ["p1"]], [["p1", "p2"], []])],
    ],
)
def test_a_tournament_refuses_bad_arguments(wrong):
    with bids(1) as envs, pytest.raises(ConfigError, match=f"{next(iter(wrong))} must"):
        policies = {"a": bidder(1), "b": bidder(2)}
        tournament(**{"envs": envs, "policies": policies, "episodes": 2, **wrong})


def test_the_first_mover_wins_real_tictactoe_between_equals_and_a_seed_repeats():
    def lowest(batch):
        return batch.avail_actions.argmax(axis=-1)

    begun = []
    with vecenv.make("pettingzoo:tictactoe", 2, workers=0) as envs:
        policies = {"a": lowest, "b": lowest, "random": envs.sample_actions}
        result = tournament(envs, policies, 4, seed=1, on_reset=begun.append)
        assert tournament(envs, policies, 4, seed=1) == result
    assert list(map(counts, result["a"]["b"]["by_side"])) == [(2, 0, 0), (0, 2, 0)]
    assert begun[0].tolist() == [0, 1]
