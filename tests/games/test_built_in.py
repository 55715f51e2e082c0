"""What the `mpe:`, `lbf:` and `rware:` games can all do."""

import cProfile
import pstats
import subprocess
import sys

import numpy as np
import pytest
from conformance import assert_same, contents, play

import vecenv
from vecenv.adapters import gymnasium, onpolicy
from vecenv.compiled import COMPILED
from vecenv.games.built_in.luck import Luck
from vecenv.games.registry.names import twin_of
from vecenv.spec import seeding

# With the source of the original, and options for short episodes.
GAMES = {
    "mpe:simple_spread": ("pettingzoo", {"max_cycles": 4}),
    "lbf:Foraging-5x5-3p-1f-v3": ("gym", {"max_episode_steps": 4}),
    "rware:rware-tiny-2ag-v2": ("gym", {"max_steps": 4}),
}


@pytest.fixture(params=GAMES)
def game(request):
    return request.param


def make(game, count, **settings):
    return vecenv.make(game, count, game_kwargs=GAMES[game][1], **{"workers": 0, **settings})


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
def test_values_depend_on_neither_workers_nor_the_order_of_steps(game, autoreset):
    def played(workers, order):
        seen = {env: [] for env in range(5)}
        with make(game, 5, workers=workers, seed=1, autoreset=autoreset) as envs:
            envs.reset()
            for step in range(11):
                for ids in order:
                    envs.send((np.add.outer(ids, range(len(envs.agents))) + step) % 5, ids)
                    batch = envs.recv(env_ids=ids)
                    for row, env in enumerate(ids):
                        seen[env].append([batch.obs[row], batch.final_obs[row], batch.rewards[row]])
                    if autoreset == "disabled":
                        envs.reset(env_ids=batch.env_ids[batch.done])
        return seen

    assert_same(played(2, [[4, 1], [0], [3, 2]]), played(0, [[0, 1, 2, 3, 4]]))


def test_a_seed_starts_the_stream_again(game):
    with make(game, 8) as envs:
        first, second = contents(envs.reset(seed=3)), envs.reset()
        assert_same(contents(envs.reset(seed=3)), first)
        assert not np.array_equal(envs.observe().obs, second.obs)


def test_a_checkpoint_goes_on_in_the_middle_of_a_later_episode(game):
    with make(game, 16, seed=0, journal=True) as envs, make(game, 16, journal=True) as later:
        play(envs, 10)
        later.load_state_dict(envs.state_dict())
        for _ in range(7):
            actions = envs.sample_actions()
            assert_same(later.step(actions).obs, envs.step(actions).obs)


def test_each_env_has_a_picture_of_its_own_even_before_a_reset(game):
    with make(game, 2, seed=0) as envs:
        empty = envs.render()[0]
        envs.reset()
        first, second = envs.render()
    assert (first.shape, first.dtype) == (empty.shape, np.uint8) and first.shape[2] == 3
    assert (first != second).any() and (first != empty).any()


@pytest.mark.parametrize("adapter", [gymnasium, onpolicy])
def test_adapters_play_it_as_they_play_the_original(game, adapter):
    def played(name):
        with vecenv.make(name, 2, workers=0, seed=3, game_kwargs=GAMES[game][1]) as envs:
            view = adapter.wrap(envs)
            view.reset()
            shape = (2, len(envs.agents), 1) if adapter is onpolicy else view.action_space.shape
            return [view.step(np.full(shape, t % 5))[:4] for t in range(30)]

    np.testing.assert_equal(played(game), played(f"{GAMES[game][0]}:{game.partition(':')[2]}"))


@pytest.mark.skipif(not COMPILED, reason="without a compiler, all of it is Python")
@pytest.mark.parametrize("journal", [False, True])
def test_resets_call_no_python_for_each_env(game, journal):
    with make(game, 500, journal=journal) as envs, cProfile.Profile() as profile:
        profile.clear()
        play(envs, 5, seed=1)
        profile.disable()
    calls = {name: counts[0] for name, counts in pstats.Stats(profile).stats.items()}
    assert calls and not [name for name, count in calls.items() if count >= 500 and name[1]]


def test_they_need_none_of_the_originals():
    script = f"""
import sys, vecenv
for game in {list(GAMES)}:
    with vecenv.make(game, workers=0) as envs:
        envs.reset(), envs.render()
print(*sys.modules)"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "vecenv.games.rware" in loaded
    assert not loaded & {"mpe2", "pettingzoo", "lbforaging", "rware", "networkx", "pyglet"}


@pytest.mark.parametrize(
    ("name", "options", "twin"),
    [
        ("pettingzoo:simple_tag", {"num_good": 2}, "mpe:simple_tag"),
        ("gym:Foraging-8x8-2p-1f", {"sight": 3}, "lbf:Foraging-8x8-2p-1f"),
        ("gym:lbforaging:Foraging-8x8-2p-1f-v3", {}, "lbf:Foraging-8x8-2p-1f-v3"),
        ("gym:rware:rware-small-4ag-hard-v2", {}, "rware:rware-small-4ag-hard-v2"),
        ("gym:rware-tiny-2ag-v2", {"msg_bits": 1}, None),
        ("gym:rware-tiny-2ag-v2", {"reward_type": "global"}, None),
        ("gym:my_fork:rware-tiny-2ag-v2", {}, None),
        ("gym:CartPole-v1", {}, None),
        ("rware:rware-tiny-2ag-v2", {}, None),
    ],
)
def test_a_twin_is_named_only_if_it_plays_the_same(name, options, twin):
    assert twin_of(name, options) == twin


EDGES = [2**bits - less for bits in (0, 31, 32, 64, 96, 128, 160, 300) for less in (0, 1)]


def test_luck_draws_what_numpy_draws():
    luck, chooser = Luck(), np.random.default_rng(0)
    for seed in [*EDGES, *chooser.integers(2**31, size=30)]:
        luck.seed(seed)
        theirs = np.random.default_rng(seed)
        # 0 stands for a float. Half of the draws below 2**31 + 1 are rejected.
        for count in chooser.choice([0, 0, 1, 2, 3, 2**31 + 1, 2**32 - 1], 41).tolist():
            ours = luck.below(count) if count else luck.uniform()
            assert ours == (theirs.integers(count) if count else theirs.random())


@pytest.mark.parametrize("seed", EDGES)
def test_seeds_are_derived_as_numpy_derives_them(seed):
    def derived(*key):
        return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0]) >> 1

    assert seeding.env_seeds(seed, [0, 2**20]) == [derived(0, 0), derived(0, 2**20)]
    assert seeding.instance_restart_seed(seed, 2) == derived(3, 0, 2)
