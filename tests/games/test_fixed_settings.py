"""`set_attr` on a built-in engine changes the game, or is refused."""

import pytest

import vecenv
from vecenv.transforms import FrameStack


@pytest.mark.parametrize("transforms", [(), [FrameStack(2)]])
def test_a_particle_game_takes_a_new_limit_and_refuses_the_rest(transforms):
    with vecenv.make("mpe:simple_spread", 2, workers=0, transforms=transforms) as envs:
        with pytest.raises(vecenv.VecEnvError, match=r"'local_ratio' would not .* game_kwargs"):
            envs.set_attr("local_ratio", 0.0)
        envs.set_attr("max_cycles", 3)
        assert vecenv.evaluate(envs, envs.sample_actions, episodes=2)["mean_length"] == 3


@pytest.mark.parametrize("journal", [False, True])
def test_a_stored_attribute_that_never_had_an_effect_does_not_keep_a_state_from_loading(journal):
    with vecenv.make("mpe:simple_spread", workers=0, journal=journal) as envs:
        envs.step(envs.sample_actions(envs.reset()))
        state = envs.state_dict() | {"version": 1}
        (saved,) = state["envs"]
        saved["attribute_names"] = ["local_ratio"]
        for holder in filter(None, (saved, saved["episode"])):
            holder["attributes"] = {"local_ratio": 0.0}
        envs.reset()
        envs.load_state_dict(state)
        assert envs.stats.summary()["steps"] == 1
