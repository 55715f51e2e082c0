"""What one interface accepts, all do; and what each does with a `state()` that raises."""

from collections import UserDict, defaultdict
from functools import partial
from types import MappingProxyType

import interface_games as games
import numpy as np
import pytest
from conformance import assert_same, play
from gymnasium import spaces
from interface_games import GYMNASIUM_STYLE, INTERFACES, LENGTH, Tensor, values_of, variant

import vecenv

FORMS = {
    "numpy's numbers": (lambda value: np.array(value)[()], np.array),
    "arrays of no axis": (np.array, np.array),
    "arrays of one element": (lambda value: np.array([value]), np.array),
    "tensors": (Tensor, Tensor),
    "tensors of one element": (lambda value: Tensor([value]), Tensor),
}
WITH_STATE_METHOD = [*GYMNASIUM_STYLE, games.Smac, games.SmacLite]


def batches_of(game, steps=LENGTH + 1, **settings):
    with vecenv.make(game, 2, workers=0, seed=0, **settings) as envs:
        return play(envs, steps)


@pytest.mark.parametrize("kind", INTERFACES)
def test_plain_values(kind):
    batches = batches_of(kind)
    assert [batch.obs[..., 0].max() for batch in batches] == [0, 1, 2, 0, 1]
    assert [batch.rewards.min() for batch in batches] == [0, 1, 2, 3, 1]
    assert [batch.terminated.all() for batch in batches] == [False, False, False, True, False]
    if kind is not games.Football:
        assert [batch.avail_actions[..., 1].any() for batch in batches] == [0, 1, 0, 0, 1]
    if kind not in (games.Football, games.Vector):
        assert batches[LENGTH].final_state.tolist() == [[4, 7]] * 2


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", INTERFACES)
def test_other_forms_give_the_same(kind, form):
    number, array = map(staticmethod, FORMS[form])
    changed = batches_of(variant(kind, number=number, array=array))
    assert_same(values_of(changed), values_of(batches_of(kind)))


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_at_a_tuple_games_own_limit(form):
    game = variant(games.Tuples, number=staticmethod(FORMS[form][0]), max_steps=LENGTH)
    last = batches_of(game, LENGTH)[-1]
    assert last.truncated.all() and not last.terminated.any()


@pytest.mark.parametrize("kind", [games.Single, games.Vector])
def test_a_discrete_observation_as_an_array_of_one_element(kind):
    declared = dict.fromkeys(("observation_space", "single_observation_space"), spaces.Discrete(9))
    game = variant(kind, obs=lambda self: np.array([self.t]), **declared)
    assert batches_of(game, 2)[-1].obs.tolist() == [[2], [2]]


@pytest.mark.parametrize("kind", WITH_STATE_METHOD)
def test_a_state_that_raises_at_the_end_is_the_one_before_and_one_warning(kind, caplog):
    batches = batches_of(variant(kind, state_raises_at=LENGTH), 2 * LENGTH)
    for last in batches[LENGTH::LENGTH]:
        assert last.done.all() and last.rewards.all()
        assert last.final_state.tolist() == [[LENGTH, 7]] * 2
        assert last.state.tolist() == [[1, 7]] * 2
    (warning,) = caplog.messages
    assert "ValueError('nobody is left')" in warning and "state=False" in warning


def test_the_last_good_state_outlives_an_array_that_the_game_reuses():
    def state(self):
        buffer = vars(self).setdefault("buffer", np.zeros(2, np.float32))
        buffer[:] = 0
        buffer[:] = games.Single.state(self)
        return buffer

    last = batches_of(variant(games.Single, state=state, state_raises_at=LENGTH))[LENGTH]
    assert last.final_state.tolist() == [[LENGTH, 7]] * 2


@pytest.mark.parametrize("kind", WITH_STATE_METHOD)
def test_a_state_that_raises_in_mid_episode_is_an_error(kind):
    with pytest.raises(vecenv.GameError, match=r"nobody is left.*state=False"):
        batches_of(variant(kind, state_raises_at=1))


@pytest.mark.parametrize("kind", [games.Tuples, games.Parallel, games.Rllib, games.Xuance])
def test_a_state_that_raises_once_one_agent_has_left_is_an_error(kind):
    def step(self, actions):
        obs, rewards, ends, *rest = kind.step(self, actions)
        ends[1 if kind is games.Tuples else "b"] = True
        return obs, rewards, ends, *rest

    with pytest.raises(vecenv.GameError, match=r"nobody is left.*state=False"):
        batches_of(variant(kind, step=step, state_raises_at=1), 1)


def test_a_turn_based_games_state_that_raises_once_one_player_is_out_is_an_error():
    ends = property(lambda self: {"a": self.t == 1, "b": False})
    with pytest.raises(vecenv.GameError, match=r"nobody is left.*state=False"):
        batches_of(variant(games.TurnBased, terminations=ends, state_raises_at=1), 1)


@pytest.mark.parametrize("kind", WITH_STATE_METHOD)
def test_a_state_that_is_turned_off_is_never_asked_for(kind):
    with vecenv.make(kind, workers=0, state=False) as envs:
        last = play(envs, LENGTH)[-1]
        assert envs.get_attr("states_read") == [0]
        assert envs.spec.state_space is last.state is last.final_state is None


def tuple_game(**members):
    own = {name: member for name, member in vars(games.Tuples).items() if name != "n_agents"}
    return type("Tuples", (games.Walk,), own | members)


def test_tuple_spaces_with_a_reward_for_each_are_several_agents(caplog):
    assert batches_of(tuple_game())[0].obs.shape == (2, 2, 2)
    assert not caplog.records


def test_tuple_spaces_with_one_reward_need_n_agents():
    def step(self, actions):
        return games.Tuples.step(self, actions)[0], 1.0, False, False, {}

    with pytest.raises(vecenv.GameError, match="n_agents = 1 or n_agents = 2"):
        batches_of(tuple_game(step=step), 1)
    for count in (1, 2):
        last = batches_of(tuple_game(step=step, info=dict, n_agents=count), 1)[-1]
        assert last.rewards.tolist() == [[1] * count] * 2


@pytest.mark.parametrize("count", [1, 2])
def test_n_agents_settles_it_without_a_warning(count, caplog):
    with vecenv.make(tuple_game(n_agents=count), workers=0) as envs:
        assert len(envs.spec.agents) == count
    assert not caplog.records


@pytest.mark.parametrize("mapping", [MappingProxyType, UserDict, partial(defaultdict, int)])
@pytest.mark.parametrize("kind", [games.Parallel, games.Rllib])
def test_any_mapping_by_agent_gives_what_a_dict_does(kind, mapping):
    def game(mapping):
        def step(self, actions):
            *dicts, infos = kind.step(self, actions)
            if self.t == LENGTH:
                del dicts[0]["b"], dicts[1]["b"]
            return (*map(mapping, dicts), infos)

        return variant(kind, step=step)

    batches = batches_of(game(mapping))
    assert batches[LENGTH].rewards.tolist() == [[3, 0]] * 2
    assert_same(values_of(batches), values_of(batches_of(game(dict))))


@pytest.mark.parametrize(
    "game",
    [
        variant(games.Parallel, possible_agents=["a"]),
        variant(games.TurnBased, possible_agents=["a"]),
        variant(games.Rllib, possible_agents=["a"]),
    ],
)
def test_an_agent_that_possible_agents_lacks_is_named(game):
    with pytest.raises(vecenv.VecEnvError, match=r"\{'b'\}.* not in possible_agents"):
        batches_of(game)


def lose_game(self):
    if self.t == LENGTH:
        raise vecenv.GameFault("the engine has gone")


@pytest.mark.parametrize(
    "game",
    [
        *[
            variant(kind, state=lambda self: lose_game(self) or [0, 0])
            for kind in WITH_STATE_METHOD
        ],
        variant(
            games.Single, action_space=spaces.MultiBinary(2), action_masks=lose_game, info=dict
        ),
    ],
)
def test_a_fault_in_the_state_or_the_masks_is_not_excused(game):
    batches = batches_of(game)
    assert [batch.faulted.all() for batch in batches] == [False, False, False, True, False]
    assert "the engine has gone" in batches[LENGTH].infos[0]["fault"]


@pytest.mark.parametrize(
    ("mask", "problem"),
    [({"x": [1, 0], "z": [1, 0]}, "the entries ['z']"), (([1, 0],) * 3, "3 parts")],
)
def test_a_nested_mask_with_other_parts_is_an_error(mask, problem):
    actions = spaces.Dict(x=spaces.Discrete(2), y=spaces.Discrete(2))
    with pytest.raises(vecenv.GameError, match="mask does not fit") as caught:
        batches_of(variant(games.Single, action_space=actions, mask=lambda self: mask))
    assert problem in str(caught.value)


def test_a_xuance_env_needs_a_mask_for_each_agent_that_plays():
    game = variant(games.Xuance, avail_actions=lambda self: {"a": self.mask()})
    with pytest.raises(vecenv.GameError, match="no mask for 'b'"):
        batches_of(game)
    without_b = variant(game, agent_mask=lambda self: {"a": True, "b": False})
    assert not batches_of(without_b)[0].avail_actions[:, 0, 1].any()


@pytest.mark.parametrize("in_dict", [False, True])
def test_the_last_good_state_outlives_a_buffer_that_the_game_gives_views_of(in_dict):
    def state(self):
        buffer = vars(self).setdefault("buffer", np.zeros((1, 2), np.float32))
        buffer[:] = 0
        buffer[:] = games.Single.state(self)
        return {"all": buffer.ravel()} if in_dict else buffer.ravel()

    box = spaces.Box(0, 99, (2,))
    space = spaces.Dict(all=box) if in_dict else box
    kind = variant(games.Single, state=state, state_space=space, state_raises_at=LENGTH)
    final = batches_of(kind)[LENGTH].final_state
    assert (final["all"] if in_dict else final).tolist() == [[LENGTH, 7]] * 2


def paying(kind, extra):
    def step(self, actions):
        obs, rewards, *rest = kind.step(self, actions)
        return obs, {**rewards, **extra}, *rest

    return variant(kind, step=step)


@pytest.mark.parametrize("kind", [games.Parallel, games.Rllib])
def test_a_reward_for_nobody_is_an_error(kind):
    with pytest.raises(vecenv.GameError, match=r"pays 0\.5 to 'A', which is none of its agents"):
        batches_of(paying(kind, {"A": 0.5}))


@pytest.mark.parametrize("kind", [games.Parallel, games.Rllib])
def test_other_entries_among_the_rewards_do_no_harm(kind):
    extra = {"__all__": 3.0, "__common__": 1, "nobody": 0.0, "parts": {"speed": 1}}
    for given, plain in zip(batches_of(paying(kind, extra)), batches_of(kind), strict=True):
        assert given.rewards.tolist() == plain.rewards.tolist()


def test_a_player_that_is_hidden_from_the_runner_may_be_paid():
    def step(self, actions):
        obs, rewards, *rest = games.Parallel.step(self, actions)
        return {**obs, "bot": obs["a"]}, {**rewards, "bot": 1.0}, *rest

    assert batches_of(variant(games.Parallel, step=step))[LENGTH].done.all()


@pytest.mark.parametrize("kind", [games.Parallel, games.Rllib])
def test_masks_may_be_listed_by_agent_under_one_key_of_the_infos(kind):
    def reset(self, seed=None, options=None):
        return kind.reset(self, seed)[0], {"action_mask": {"b": [0, 1, 0]}}

    with vecenv.make(variant(kind, reset=reset), workers=0) as envs:
        assert envs.reset().avail_actions.tolist() == [[[1, 1, 1], [0, 1, 0]]]
