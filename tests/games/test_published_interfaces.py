"""dm_env, dicts by agent in Gymnasium, HARL and on-policy, and sumo-rl, on stand-ins."""

import collections
import functools
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from conformance import assert_same, contents, play
from gymnasium import spaces
from published_games import (
    PAIR,
    Array,
    Catch,
    Cells,
    Grid,
    Particles,
    Squad,
    Substrate,
    SumoEnvironment,
    discrete,
    pair,
)

import vecenv
from vecenv.adapters import onpolicy
from vecenv.faults import Inject

GAMES = [Catch, Substrate, Cells, Grid, Squad, Particles, SumoEnvironment]


def run(game, steps=3, attribute="given", **settings):
    with vecenv.make(game, workers=0, **settings) as envs:
        return envs.spec, play(envs, steps), envs.get_attr(attribute)[0]


def field(batches, name):
    return [getattr(batch, name)[0].tolist() for batch in batches]


def everything(game, **settings):
    with vecenv.make(game, 2, seed=1, **settings) as envs:
        return [contents(batch) for batch in play(envs, 8)]


@pytest.mark.slow
@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("autoreset", ["same_step", "next_step"])
def test_workers_change_nothing(game, autoreset):
    theirs, ours = (everything(game, workers=count, autoreset=autoreset) for count in (1, 0))
    assert_same(theirs, ours)


@pytest.mark.parametrize("game", GAMES)
def test_without_a_state_or_auto_reset(game):
    with vecenv.make(game, workers=0, state=False, autoreset="disabled") as envs:
        batches = play(envs, 3)
        assert field(batches, "done") == [False, False, False, True]
        assert batches[-1].state is None and envs.get_attr("t") == [3]
        assert not envs.reset().done.any()


@pytest.mark.parametrize("game", GAMES)
def test_a_lost_episode_is_resumed(game):
    settings = {"workers": 0, "on_fault": "resume"}
    struck = Inject("lose", step=2, env_ids=[0], once=True)
    with vecenv.make(game, 2, seed=1, transforms=[struck], **settings) as envs:
        resumed = [contents(batch) for batch in play(envs, 8)]
        assert envs.stats.summary()["resumed"] == 1
    for ours, plain in zip(resumed, everything(game, **settings), strict=True):
        assert_same(ours["groups"], plain["groups"])


def test_only_the_adapter_in_use_is_loaded():
    script = (
        "import sys, gymnasium, vecenv\n"
        "vecenv.make(lambda: gymnasium.make('CartPole-v1'), workers=0).close()\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "vecenv.games.gymnasium.game" in loaded
    others = ["dm_env", "onpolicy", "sumo", "rllib", "ding", "xuance.game", "pettingzoo.game"]
    assert not {f"vecenv.games.{name}" for name in others} & set(loaded)


@pytest.mark.parametrize(
    ("discount", "flag"), [(0.0, "terminated"), (1.0, "truncated"), (np.float32(0.9), "truncated")]
)
def test_dm_envs_last_discount_decides_the_flag(discount, flag):
    spec, batches, given = run(functools.partial(Catch, discount))
    last = batches[-1]
    assert spec.action_space == spaces.Discrete(3) and {type(each) for each in given} == {np.int32}
    assert field(batches, "rewards") == [[0], [1], [2], [3]]
    assert getattr(last, flag).all() and (last.terminated != last.truncated).all()
    assert last.final_obs.tolist() == [[[3, given[-1]]]] and not last.obs.any()


def test_a_discount_in_mid_episode_ends_nothing_and_is_kept():
    _, batches, _ = run(functools.partial(Catch, discount=0.0), 1, infos="all")
    assert not batches[1].done.any() and batches[1].infos[0] == {"discount": 0.0}


def test_dm_envs_specs_become_spaces_and_actions_regain_their_form():
    Hand = collections.namedtuple("Hand", "turn grip")

    class Arm(Catch):
        def observation_spec(self):
            angles = Array((2,), np.float64, minimum=-1, maximum=[1, 2])
            return {"angles": angles, "more": [Array((), bool), Array((), object), discrete(4)]}

        def action_spec(self):
            turn = Array((), np.int32, minimum=-1, maximum=1)
            return {"hand": Hand(turn, Array((2,), np.float32, minimum=0, maximum=1))}

        def look(self, action):
            return {"angles": [0.1, 2], "more": [True, "lift", 3]}

    spec, batches, given = run(Arm, 1)
    assert spec.observation_space["angles"] == spaces.Box(-1, np.array([1, 2]), (2,), np.float64)
    assert spec.action_space["hand"][0] == spaces.Discrete(3, start=-1)
    assert [part.item() for part in batches[1].obs["more"]] == [True, "lift", 3]
    hand = given[0]["hand"]
    assert (type(hand), type(hand.turn), hand.grip.dtype) == (Hand, np.int32, np.float32)


@pytest.mark.parametrize(("limit", "flag"), [(9, "terminated"), (3, "truncated")])
def test_melting_pots_world_is_the_state_and_its_time_limit_truncates(limit, flag):
    spec, batches, given = run(functools.partial(Substrate, limit))
    assert spec.agents == ("player_0", "player_1") and list(spec.observation_space) == ["POS"]
    assert batches[2].obs["POS"][0].tolist() == [[2, action] for action in given[1]]
    assert batches[2].state.shape == (1, 4, 4, 3) and (batches[2].state == 2).all()
    last = batches[3]
    assert last.rewards.tolist() == [[3, -1]] and (last.final_state == 3).all()
    assert getattr(last, flag).all() and (last.terminated != last.truncated).all()


def test_melting_pot_is_drawn_without_a_state_too():
    with vecenv.make(Substrate, workers=0, state=False) as envs:
        assert list(play(envs, 2)[-1].obs) == ["POS"]
        assert (envs.render()[0] == np.full((4, 4, 3), 2)).all()


def test_players_may_have_discounts_of_their_own():
    last = run(functools.partial(Substrate, last_discount=[0.0, 1.0]))[1][-1]
    assert last.terminated.tolist() == [[True, False]] and last.truncated.tolist() == [
        [False, True]
    ]


def test_one_players_specs_may_be_lists():
    class Limbs(Substrate):
        def reward_spec(self):
            return Array((), np.float64)

        def pay(self, actions):
            return 1.0

    spec, batches, _ = run(Limbs)
    assert spec.agents == ("agent_0",) and "WORLD.RGB" in batches[0].obs[1]


class Undecided(Substrate):
    """It gives dm_env's default reward spec, as a wrapper passes it on."""

    def reward_spec(self):
        return Array((), float, name="reward")


class OneReward(Undecided):
    def pay(self, actions):
        return 1.0


def test_with_the_default_reward_spec_only_like_entries_are_players():
    class Unlike(OneReward):
        def action_spec(self):
            return [discrete(3), discrete(2)]

    class Team(OneReward):
        def num_agents(self):
            return 2

    assert [len(run(game)[0].agents) for game in (Undecided, Unlike, Team)] == [2, 1, 2]
    with pytest.raises(vecenv.GameError, match="n_agents = 1 or n_agents = 2"):
        run(OneReward)


def test_dm_envs_base_class_counts_for_more_than_gym_spaces():
    base = type("Environment", (), {"__module__": "dm_env._environment"})
    both = type("Both", (Catch, base), {"observation_space": PAIR, "action_space": PAIR})
    assert field(run(both)[1], "rewards") == [[0], [1], [2], [3]]


def test_an_rllib_game_may_have_methods_with_dm_envs_names():
    class Described:
        possible_agents = (0, 1)
        observation_spaces = dict.fromkeys(possible_agents, PAIR)
        action_spaces = dict.fromkeys(possible_agents, spaces.Discrete(3))
        observation_spec = action_spec = dict

        def __init__(self):
            env = Cells()
            self.reset, self.step, self.given = env.reset, env.step, env.given

    assert field(run(Described)[1], "rewards")[1:] == [[1, 0], [1, 1], [1, 1]]


def test_a_seed_that_dm_env_cannot_take_is_reported(caplog):
    class Forwarding(Catch):
        def reset(self, *args, **kwargs):
            return super().reset(*args, **kwargs)

    run(lambda seed: Catch(), seed=1)
    assert not caplog.records
    run(Forwarding, seed=1)
    assert "not given its seed" in caplog.text


def test_a_gymnasium_wrapper_that_forwards_dm_envs_names_is_gymnasiums():
    class Shim(gymnasium.Env):
        observation_space, action_space, inner = PAIR, spaces.Discrete(3), Catch()

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def reset(self, *, seed=None, options=None):
            return pair(4, 5), {}

    assert run(Shim, 0)[1][0].obs.tolist() == [[[4, 5]]]


@pytest.mark.parametrize("names", [(0, 1), ("a", "b")])
@pytest.mark.parametrize("roster", [False, True])
def test_dicts_by_agent_with_one_pair_of_flags(names, roster):
    kind = type("Listed", (Cells,), {"possible_agents": names}) if roster else Cells
    spec, batches, given = run(functools.partial(kind, names))
    given = given[-3:]
    assert spec.agents == names and [list(each) for each in given[:2]] == [[names[0]], [*names]]
    assert field(batches, "alive")[:2] == [[True, False], [True, True]]
    assert field(batches, "rewards")[1:] == [[1, 0], [1, 1], [1, 1]]
    assert batches[3].truncated.all() and not batches[3].terminated.any()
    assert (batches[3].final_obs == batches[2].obs).all()


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper])
@pytest.mark.parametrize("names", [(0,), (0, 1)])
def test_mobile_env_is_known_without_a_trial(wrap, names):
    kind = type("MComCore", (Cells,), {"num_agents": len(names)})
    spec, _, resets = run(lambda: wrap(kind(names)), 0, "resets")
    assert (spec.agents, resets) == (names, 1)


@pytest.mark.parametrize("roster", [collections.UserList, np.array])
def test_a_roster_in_another_container(roster):
    name = "agents" if roster is collections.UserList else "possible_agents"

    def game():
        (env := Cells()).action_space = spaces.Discrete(3)
        setattr(env, name, roster([0, 1]))
        return env

    assert run(game)[0].agents == (0, 1)


def test_an_attribute_agents_may_be_an_array_of_objects():
    crowd = type("Crowd", (Cells,), {"agents": np.array([object(), object()])})
    assert field(run(crowd)[1], "rewards") == field(run(Cells)[1], "rewards")


def test_an_agent_that_is_flagged_once_and_still_observed_stays_out():
    class Once(Grid):
        def step(self, actions):
            obs, rewards, _, cuts, info = super().step(actions)
            return obs, rewards, {0: self.t == 1, 1: False}, cuts, info

    assert_same(everything(Once, workers=0), everything(Grid, workers=0))


@pytest.mark.parametrize(
    ("reward", "declared"), [(1.0, {}), (1.0, {"n_agents": 2}), (np.ones(2), {"num_agents": 2})]
)
def test_dict_flags_or_a_count_mean_agents_whatever_the_rewards(reward, declared):
    class Team(Grid):
        def step(self, actions):
            obs, _, *rest = super().step(actions)
            return obs, reward, *rest

    game = type("Team", (Team,), declared)
    assert field(run(game)[1], "done") == [False, False, False, True]
    spec, _, resets = run(game, 0, "resets")
    assert (spec.agents, resets) == ((0, 1), 1 if declared else 2)


@pytest.mark.parametrize("source", ["method", "info", "obs"])
def test_the_trial_keeps_to_the_masks(source):
    masks = {0: np.int8([0, 0, 1]), 1: np.int8([0, 1, 0])}
    seen = spaces.Dict(observation=PAIR, action_mask=spaces.MultiBinary(3))

    class Strict(Cells):
        def __init__(self):
            super().__init__()
            if source == "method":
                self.action_masks = lambda: masks
            if source == "obs":
                self.observation_space = spaces.Dict(dict.fromkeys(masks, seen))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            obs = dict.fromkeys(masks, pair(0, 0))
            if source == "obs":
                obs = {name: {"observation": obs[name], "action_mask": masks[name]} for name in obs}
            return obs, {"action_mask": masks} if source == "info" else {}

    assert run(Strict, 0)[2] == [{0: 2, 1: 1}]


def test_flags_may_be_a_list_beside_the_dicts():
    class Listing(Grid):
        def step(self, actions):
            obs, rewards, ends, cuts, info = super().step(actions)
            return obs, rewards, list(ends.values()), np.bool_(cuts[1]), info

    assert field(run(Listing)[1], "terminated") == field(run(Grid)[1], "terminated")


def test_dicts_by_agent_with_flags_by_agent():
    _, batches, _ = run(Grid)
    assert field(batches, "terminated")[1:] == [[True, False], [False, False], [False, False]]
    assert field(batches, "rewards")[1:] == [[1, 1], [0, 1], [0, 1]]
    assert field(batches, "done") == [False, False, False, True]
    assert batches[3].truncated.tolist() == [[False, True]]


def test_a_time_limit_wrapper_and_masks_by_agent():
    class Masked(Grid):
        def action_masks(self):
            return {0: [0, 0, 1], 1: [0, 1, 0]}

    spec, batches, _ = run(lambda: gymnasium.wrappers.TimeLimit(Masked(), 2), 2)
    assert spec.max_episode_steps == 2 and batches[1].obs[0].tolist() == [[1, 2], [1, 1]]
    assert batches[2].done.all() and batches[2].truncated.tolist() == [[False, True]]


class Robot(Grid):
    """One agent, whose observation and action have the same parts."""

    def step(self, actions):
        obs = super().step(actions)[0]
        return obs, float(np.random.random()), False, self.t == 3, {}


@pytest.mark.parametrize("names", [("arm", "leg"), (0, 1), ("agent_0", "agent_1")])
def test_a_step_tells_agents_from_the_parts_of_one(names):
    assert run(functools.partial(Grid, names))[0].agents == names
    spec, batches, _ = run(functools.partial(Robot, names), seed=3)
    assert spec.agents == ("agent_0",) and list(batches[0].obs) == list(names)

    class Declared(Robot):
        n_agents = 1

    _, untried, resets = run(functools.partial(Declared, names), attribute="resets", seed=3)
    assert resets == 2 and field(batches, "rewards") == field(untried, "rewards")
    assert run(Declared)[0].agents == ("agent_0",)


@pytest.mark.parametrize(
    ("names", "count", "is_tried"),
    [
        ((0, 1), None, True),
        (("car_9", "car_10"), None, True),
        (("arm", "leg"), None, False),
        (("arm",), None, False),
        ((0,), 1, False),
        ((0, 1), 1, False),
        ((0, 1), 3, False),
    ],
)
def test_unlike_parts_get_a_trial_only_if_they_are_numbered(names, count, is_tried):
    class Unlike(Robot):
        def __init__(self):
            super().__init__(names)
            self.action_space[names[0]] = spaces.Discrete(2)

    def game():
        (env := gymnasium.Wrapper(Unlike())).n_agents = count
        return env

    spec, _, resets = run(game, 0, "resets")
    assert (spec.agents, resets) == (("agent_0",), 1 + is_tried)


def test_dict_spaces_with_other_keys_are_one_agents_without_a_trial():
    class Goal(Robot):
        def __init__(self):
            super().__init__()
            self.action_space = spaces.Dict({**self.action_space.spaces, 2: spaces.Discrete(2)})

    spec, _, resets = run(Goal, 1, "resets")
    assert spec.agents == ("agent_0",) and resets == 1


@pytest.mark.parametrize(("timed_out", "flag"), [(False, "terminated"), (True, "truncated")])
def test_harls_interface(timed_out, flag):
    with vecenv.make(Squad, workers=0, seed=[5], game_kwargs={"timed_out": timed_out}) as envs:
        batches = play(envs, 3)
        (given,), (seeds,), (resets,) = map(envs.get_attr, ("given", "seeds", "resets"))
        assert envs.stats.summary()["win_rate"] == (not timed_out)
    assert seeds == [5] and resets == 2
    assert given[1].shape == (3, 1) and given[0].all() and given[1][0] == 0
    assert field(batches, "state") == [[[step, 7]] * 3 for step in (0, 1, 2, 0)]
    assert batches[0].avail_actions[0].tolist() == [[False, True, True]] * 3
    assert batches[1].alive.tolist() == [[False, True, True]]
    last = batches[3]
    assert last.episodes[0].returns == (6, 6, 6)
    assert getattr(last, flag).all() and (last.terminated != last.truncated).all()


def test_states_that_differ_by_agent_are_all_kept():
    batches = run(functools.partial(Squad, own_states=True))[1]
    assert batches[1].state.tolist() == [[[1, 7], [1, 8], [1, 9]]]


def test_states_that_come_to_differ_are_kept_too():
    with vecenv.make(Squad, 2, workers=0, game_kwargs=[{}, {"own_states": True}]) as envs:
        envs.reset()
        envs.set_attr("own_states", True)
        assert envs.step(envs.sample_actions()).state[0].tolist() == [[1, 7], [1, 8], [1, 9]]


@pytest.mark.parametrize(("kind", "shared"), [("EP", [0, 7]), ("FP", [0, 7, 0, 8, 0, 9])])
def test_only_the_state_type_ep_has_one_state(kind, shared):
    game = functools.partial(type("Typed", (Squad,), {"state_type": kind}), own_states=True)
    with vecenv.make(game, workers=0) as envs:
        assert onpolicy.wrap(envs).reset()[1].tolist() == [[shared] * 3]


@pytest.mark.parametrize(
    "declared",
    [
        {"action_space": spaces.Tuple([spaces.Discrete(3)] * 3)},
        dict.fromkeys(["observation_space", "share_observation_space"], spaces.Tuple([PAIR] * 3)),
        {"observation_space": collections.UserList([collections.UserList([2])] * 3)},
    ],
)
def test_harls_spaces_in_other_containers(declared):
    def game():
        vars(env := Squad()).update(declared)
        return env

    assert_same(everything(game, workers=0), everything(Squad, workers=0))


class Leaver(Particles):
    """The first agent is done on step 1."""

    discrete_action_input, world_length, n_agents = True, None, 3

    def action_masks(self):
        return [[0, 1, 1]] * 3

    def step(self, actions):
        obs, rewards, dones, _ = super().step(actions)
        return obs, rewards, [True, *dones[1:]], {}


class ModernLeaver(Leaver):
    def reset(self, seed=None, options=None):
        return super().reset(), {"action_mask": [[1, 0, 0]] * 3}

    def step(self, actions):
        obs, rewards, dones, info = super().step(actions)
        return obs, rewards, dones, [self.t == 2] * 3, info


@pytest.mark.parametrize(("game", "form"), [(Leaver, np.ndarray), (ModernLeaver, tuple)])
def test_the_short_form_has_the_values_of_a_tuple_of_agents(game, form):
    def plain():
        del (env := game()).share_observation_space
        return env

    assert_same(*(everything(each, workers=0, state=False) for each in (game, plain)))
    _, batches, given = run(game)
    assert type(given[0]) is form and batches[1].terminated.tolist() == [[True, False, False]]
    assert not batches[0].avail_actions.all()


def test_the_short_forms_nested_actions_stay_as_they_are():
    def game():
        (env := Leaver()).action_space = [spaces.Dict(push=PAIR)] * 3
        return env

    assert [list(action) for action in run(game, 1)[2][0]] == [["push"]] * 3


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_short_form_of_on_policys_particles(count):
    _, batches, given = run(functools.partial(Particles, count))
    assert given[0].shape == (count, 3) and (given[0].sum(axis=1) == 1).all()
    assert (batches[1].state == batches[1].obs.reshape(1, -1)).all()
    assert batches[3].truncated.all() and not batches[3].terminated.any()


def test_the_particles_own_multi_discrete_is_one_hot_by_part():
    class MultiDiscrete:
        low, high = np.array([0, 0]), np.array([1, 2])

    def talking():
        env = Particles(2)
        env.action_space = [MultiDiscrete()] * 2
        return env

    with vecenv.make(talking, workers=0) as envs:
        envs.reset()
        envs.step([[[1, 0], [0, 2]]])
        assert envs.get_attr("given")[0][0].tolist() == [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]


def test_sumos_signals_act_when_they_are_due_and_time_truncates():
    spec, batches, given = run(SumoEnvironment)
    assert spec.max_episode_steps == 3 and list(map(list, given)) == [["a", "b"], ["a"], ["a", "b"]]
    assert field(batches, "acting")[1] == [True, False] and batches[1].alive.all()
    assert batches[3].truncated.all() and not batches[3].terminated.any()
    assert batches[3].final_obs[0, :, 0].tolist() == [3, 2]


@pytest.mark.parametrize("single_agent", [False, True])
def test_sumos_episodes_differ_and_it_draws_only_if_built_to(single_agent):
    with vecenv.make(lambda: SumoEnvironment(single_agent), workers=0, seed=1) as envs:
        assert len(envs.agents) == 2 - single_agent
        assert len({batch.obs[0, 0, 1] for batch in play(envs, 6)}) == 3
        assert envs.render() == [None]


@pytest.mark.parametrize("space", [SumoEnvironment.action_space, spaces.Discrete(2)])
def test_a_wrapper_may_make_one_agent_of_sumos_signals(space):
    class Central(gymnasium.Wrapper):
        def __init__(self):
            super().__init__(SumoEnvironment())
            self.action_space = space

        def reset(self, seed=None, options=None):
            return self.env.reset(seed=seed)["a"], {}

        def step(self, action):
            obs, rewards, dones, info = self.env.step(dict.fromkeys("ab", action))
            return obs["a"], sum(rewards.values()), False, dones["__all__"], info

    assert field(run(Central)[1], "rewards") == [[0], [1], [2], [1]]
    assert run(lambda: gymnasium.Wrapper(SumoEnvironment()), 0)[0].agents == ("a", "b")
