"""A seed reaches the game in whichever way it takes one. Where it cannot, the runner says so."""

import contextlib

import gymnasium
import interface_games as games
import numpy as np
import pytest
from interface_games import GYMNASIUM_STYLE, INTERFACES, variant
from malmo_missions import agent, mission, save
from old_gymnasium import needs_modes
from smac_stand_in import StarCraft2Env, StarCraftCapabilityEnvWrapper
from vector_envs import of_single_envs

import vecenv
from vecenv.servers.malmo.server import Instance

ANY_RESET = [*GYMNASIUM_STYLE, games.Smac, games.Football]


@pytest.fixture
def drops(caplog):
    return lambda: [text for text in caplog.messages if "not given its seed" in text]


def unseedable(kind, **members):
    return variant(kind, **{"reset": lambda self: kind.reset(self), **members})


def luck(batch):
    return batch.obs[0, 0, 1]


def luck_of(seed):
    return np.float32(np.random.default_rng(seed).random())


def assert_delivered(game):
    with vecenv.make(game, workers=0, seed=[4]) as envs:
        assert luck(envs.reset()) == luck_of(4)
        assert luck(envs.reset(seed=[5])) == luck_of(5)


@pytest.mark.parametrize("kind", INTERFACES)
def test_every_interface_is_given_its_seed(kind, drops):
    assert_delivered(kind)
    assert not drops()


@pytest.mark.parametrize("kind", ANY_RESET)
def test_by_a_seed_method(kind, drops):
    assert_delivered(unseedable(kind, seed=kind.begin))
    assert not drops()


@pytest.mark.parametrize("kind", GYMNASIUM_STYLE)
def test_by_keywords_that_reset_reads_or_else_by_a_seed_method(kind, drops):
    assert_delivered(variant(kind, reset=lambda self, **rest: kind.reset(self, rest.get("seed"))))
    assert_delivered(variant(kind, reset=lambda self, **rest: kind.reset(self), seed=kind.begin))
    assert not drops()


def test_by_a_seed_method_where_reset_ignores_its_seed_even_under_a_wrapper(drops):
    class Half(gymnasium.Env):
        observation_space, action_space = (
            gymnasium.spaces.Box(0, 9, (2,)),
            gymnasium.spaces.Discrete(2),
        )

        def seed(self, seed):
            self.luck = luck_of(seed)

        def reset(self, seed=None, options=None):
            return [0, self.luck], {}

    assert_delivered(lambda: gymnasium.wrappers.TimeLimit(Half(), 9))
    assert not drops()


def test_a_seed_method_is_left_alone_where_reset_passes_the_seed_on():
    reset = lambda self, **rest: games.Single.reset(self, **rest)  # noqa: E731
    assert_delivered(variant(games.Single, reset=reset, seed=lambda self, seed: 1 / 0))


class Env:
    """Old gym's base class."""

    def seed(self, seed=None):
        return


@pytest.mark.parametrize("kind", ANY_RESET)
@pytest.mark.parametrize("seed", [None, Env.seed, lambda self: 3], ids=["none", "hollow", "getter"])
def test_a_game_that_takes_none_is_one_warning(kind, seed, drops):
    with vecenv.make(unseedable(kind, seed=seed), 2, workers=0, seed=0) as envs:
        envs.reset()
        envs.reset(seed=1)
    (warning,) = drops()
    assert warning.startswith("env 0") and "a factory with a parameter `seed`" in warning


@pytest.mark.parametrize("kind", GYMNASIUM_STYLE)
def test_keywords_that_reset_never_reads_are_no_way_in(kind, drops):
    game = variant(kind, reset=lambda self, *args, **kwargs: kind.reset(self))
    with vecenv.make(game, workers=0, seed=0) as envs:
        envs.reset()
    assert len(drops()) == 1


@pytest.mark.parametrize("kind", ANY_RESET)
def test_a_factory_takes_the_first_seed_but_no_later_one(kind, drops):
    def build(seed):
        game = unseedable(kind)()
        game.begin(seed)
        return game

    with vecenv.make(build, workers=0, seed=[4]) as envs:
        assert luck(envs.reset()) == luck_of(4) and not drops()
        envs.reset(seed=[4])
        assert len(drops()) == 1


def test_there_is_no_warning_until_the_user_chooses_a_seed(drops):
    with vecenv.make(unseedable(games.Single), 2, workers=1, start_method="fork") as envs:
        envs.reset()
        assert not drops()
        envs.reset(seed=1)
        assert len(drops()) == 1


def test_smac_takes_a_seed_only_as_it_is_built(drops):
    with vecenv.make(lambda seed: StarCraft2Env("3m", seed), workers=0, seed=[4]) as envs:
        envs.reset()
        assert envs.call("seed") == [4] and not drops()
        envs.reset(seed=5)
        assert len(drops()) == 1


def smacv2(seed, **capabilities):
    return StarCraftCapabilityEnvWrapper(capabilities, map_name="10gen_zerg", seed=seed)


def test_a_seed_decides_smacv2s_teams_and_positions(drops):
    def battles(seed, later_seed=None):
        with vecenv.make(smacv2, 2, workers=0, seed=seed) as envs:
            envs.reset()
            if later_seed is not None:
                envs.reset(seed=later_seed)
            return envs.get_attr("drawn")

    first = battles(0)
    assert battles(0) == first and not drops()
    assert len(np.unique([first, battles(1)])) == 16
    assert battles(1, later_seed=0) == first


def test_no_seed_decides_whether_a_shot_of_smacv2_hits(drops):
    with vecenv.make(smacv2, workers=0, seed=0, game_kwargs={"attack": {}}) as envs:
        envs.reset()
    assert "each shot" in drops()[0]


@pytest.mark.parametrize(
    "game",
    [
        "mock:battle",
        "mock:football",
        "mpe:simple_tag",
        pytest.param(of_single_envs, marks=needs_modes),
    ],
)
def test_each_env_of_these_has_its_own(game, drops):
    with vecenv.make(game, 2, workers=0, seed=[1, 2]) as envs:
        first, swapped = (
            next(iter(envs.reset(seed=seed).groups.values())).obs.tolist()
            for seed in (None, [2, 1])
        )
    assert first == swapped[::-1] != swapped and not drops()


def test_a_vector_env_with_one_stream_takes_only_its_first_envs_seed(drops):
    with vecenv.make(games.Vector, 2, workers=0, seed=4) as envs:
        envs.reset()
    assert not drops()
    with vecenv.make(games.Vector, 2, workers=0, seed=[4, 5]) as envs:
        assert luck(envs.reset()) == luck_of(4)
    assert "one random stream" in drops()[0]


@pytest.mark.parametrize(
    ("generator", "at_first", "later"),
    [
        ('<FlatWorldGenerator forceReset="true"/>', None, None),
        ("<FlatWorldGenerator/>", None, "keeps its world"),
        ('<FlatWorldGenerator seed="7"/>', "leaves no seed", "leaves no seed"),
    ],
)
def test_a_malmo_mission_may_have_no_place_for_one(generator, at_first, later, tmp_path, drops):
    name = f"malmo:{save(tmp_path, mission(agent('Ann'), generator=generator))}"
    with contextlib.closing(Instance()) as server:
        options = {"attach": [f"127.0.0.1:{server.port}"]}
        with vecenv.make(name, workers=0, seed=0, game_kwargs=options) as envs:
            for seed, reason in ((None, at_first), (1, later)):
                envs.reset(seed=seed)
                assert [reason in text for text in drops()] == [True] * bool(reason)
