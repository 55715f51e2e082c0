"""What one interface accepts, all do; and what each does with a `state()` that raises."""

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
def test_a_state_that_raises_at_the_end_is_zeros_and_one_warning(kind, caplog):
    batches = batches_of(variant(kind, state_raises_at=LENGTH), 2 * LENGTH)
    for last in batches[LENGTH::LENGTH]:
        assert last.done.all() and last.rewards.all() and not last.final_state.any()
        assert last.state.tolist() == [[1, 7]] * 2
    (warning,) = caplog.messages
    assert "ValueError('nobody is left')" in warning and "state=False" in warning


@pytest.mark.parametrize("kind", WITH_STATE_METHOD)
def test_a_state_that_raises_in_mid_episode_is_an_error(kind):
    with pytest.raises(vecenv.GameError, match="nobody is left"):
        batches_of(variant(kind, state_raises_at=1))


@pytest.mark.parametrize("kind", WITH_STATE_METHOD)
def test_a_state_that_is_turned_off_is_never_asked_for(kind):
    with vecenv.make(kind, workers=0, state=False) as envs:
        last = play(envs, LENGTH)[-1]
        assert envs.get_attr("states_read") == [0]
        assert envs.spec.state_space is last.state is last.final_state is None


def tuple_game(**members):
    own = {name: member for name, member in vars(games.Tuples).items() if name != "n_agents"}
    return type("Tuples", (games.Walk,), own | members)


def test_tuple_spaces_are_several_agents_with_one_warning_that_names_n_agents(caplog):
    assert batches_of(tuple_game())[0].obs.shape == (2, 2, 2)
    (warning,) = caplog.messages
    assert "played as 2 agents" in warning and "n_agents = 1" in warning


@pytest.mark.parametrize("count", [1, 2])
def test_n_agents_settles_it_without_a_warning(count, caplog):
    with vecenv.make(tuple_game(n_agents=count), workers=0) as envs:
        assert len(envs.spec.agents) == count
    assert not caplog.records
