"""What the runner promises of any game holds for these: modes, subsets, faults and commands."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from processes import kill

import vecenv

FOUR, SPREAD = "pgx:connect_four", "jaxmarl:MPE_simple_spread_v3"
ENVS, EPISODES = 4, 3


def choose(batch):
    """Depends on nothing but what each env shows."""
    digest = np.abs(batch.obs * np.arange(batch.obs[0].size).reshape(batch.obs.shape[1:]))
    turn = digest.reshape(len(batch), -1).sum(1).astype(int)[:, None, None]
    columns = np.arange(batch.avail_actions.shape[-1])
    return (batch.avail_actions * (1 + (columns + turn) % len(columns))).argmax(-1)


def episodes(envs, advance=vecenv.Runner.step, seed=None):
    """Each env's first episodes, with their last observations."""
    batch, found = envs.reset(seed=seed), [[] for _ in range(ENVS)]
    while min(map(len, found)) < EPISODES:
        batch = advance(envs, choose(batch))
        for episode in batch.episodes:
            last = batch.final_obs[list(batch.env_ids).index(episode.env)]
            found[episode.env].append((episode.length, episode.returns, last.tobytes()))
        if envs.autoreset == "disabled" and batch.done.any():
            envs.reset(env_ids=batch.done)
            batch = envs.observe()
    return [own[:EPISODES] for own in found]


@pytest.fixture(scope="module", params=[FOUR, SPREAD])
def played(request):
    with vecenv.make(request.param, ENVS, workers=0, seed=7) as envs:
        return request.param, episodes(envs)


def test_a_seed_repeats_and_envs_differ(played):
    game, expected = played
    with vecenv.make(game, ENVS, workers=0, seed=8) as envs:
        assert episodes(envs) != expected
        assert episodes(envs, seed=7) == expected
    assert len({tuple(own) for own in expected}) > 1


@pytest.mark.parametrize("autoreset", ["next_step", "disabled"])
def test_every_reset_mode_plays_the_same_episodes(played, autoreset):
    with vecenv.make(played[0], ENVS, workers=0, seed=7, autoreset=autoreset) as envs:
        assert episodes(envs) == played[1]


def test_workers_that_step_uneven_subsets_play_the_same_episodes(played):
    rng = np.random.default_rng(0)

    def some(envs, _):
        chosen = np.flatnonzero(rng.random(ENVS) < [1, 0.3, 0.6, 0.8])
        envs.send(choose(envs.observe())[chosen], chosen)
        return envs.recv(len(chosen))

    with vecenv.make(played[0], ENVS, workers=2, seed=7) as envs:
        assert episodes(envs, some) == played[1]


@pytest.mark.parametrize(
    ("game", "signum"), [(FOUR, signal.SIGKILL), (SPREAD, signal.SIGSTOP)], ids=["crash", "hang"]
)
def test_a_lost_worker_is_replaced(game, signum):
    with vecenv.make(game, ENVS, workers=2, seed=0, step_timeout_s=3) as envs:
        envs.reset()
        kill(envs.processes()[0].pid, signum)
        assert envs.step(envs.sample_actions()).faulted.tolist() == [True, True, False, False]
        for _ in range(50):
            assert not envs.step(envs.sample_actions()).faulted.any()
        assert all(own["episodes"] for own in envs.stats.per_env())


@pytest.mark.parametrize(
    ("game", "name"), [(SPREAD, "max_steps"), (SPREAD, "device"), (FOUR, "_game")]
)
def test_a_setting_is_refused_since_the_game_is_compiled(game, name):
    with vecenv.make(game, ENVS, workers=0) as envs:
        with pytest.raises(vecenv.VecEnvError, match=r"would not change .* game_kwargs"):
            envs.set_attr(name, 5)
        assert game == FOUR or envs.get_attr("max_steps") == [25] * ENVS


def test_the_runners_limit_shows_hanabis_waiting_player_its_last_observation():
    settings = {"workers": 0, "seed": 0}
    with vecenv.make("jaxmarl:hanabi", **settings) as envs:
        envs.reset()
        uncut = envs.step(actions := envs.sample_actions())
    with vecenv.make("jaxmarl:hanabi", max_episode_steps=1, **settings) as envs:
        envs.reset()
        cut = envs.step(actions)
    assert cut.truncated.all() and cut.final_obs.any(axis=-1).all()
    np.testing.assert_array_equal(cut.final_obs, uncut.obs)


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_caller_stays_free_of_jax_so_it_can_fork():
    script = f"""if True:
        import sys, vecenv
        with vecenv.make({FOUR!r}, 2, workers=1, start_method="fork") as envs:
            envs.reset()
        print("jax" in sys.modules)"""
    assert python("-c", script).stdout == "False\n"


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_fork_of_a_caller_that_has_jax_is_refused():
    with pytest.raises(vecenv.GameError, match='drop start_method="fork"'):
        vecenv.make(FOUR, workers=1, start_method="fork")


def test_run_prints_nothing_of_the_engines():
    flags = ["--envs", "4", "--workers", "0", "--steps", "26", "--json"]
    done = python("-m", "vecenv", "run", SPREAD, *flags)
    assert json.loads(done.stdout)["episodes"] == 4 and done.stderr == ""


@pytest.mark.parametrize("game", [FOUR, SPREAD])
def test_check_finds_them_sound(game):
    done = python("-m", "vecenv", "check", game, "--steps", "300", "--json")
    assert json.loads(done.stdout)["sound"]
