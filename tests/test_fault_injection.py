"""The fault injector's cues."""

import functools
import pickle

import gymnasium
import pytest
from fault_games import Clock, step
from making import make

import vecenv
from vecenv import ConfigError, GameError
from vecenv.faults import Inject


def faulted_at(fault, steps=12, length=3):
    game = functools.partial(Clock, length)
    with make(game, 2, fault, workers=0, max_restarts=99) as envs:
        envs.reset()
        struck = [[], []]
        for t in range(1, steps + 1):
            step(envs)
            while envs.stats.faults:
                struck[envs.stats.faults.popleft().env].append(t)
    return struck


@pytest.mark.parametrize(
    ("cue", "expected"),
    [
        ({"step": 3, "env_ids": 1}, [[], [3, 6, 9, 12]]),
        ({"episode": 2, "env_ids": [0]}, [[4, 8, 12], []]),
        ({"episode": 2, "step": 2, "once": True}, [[5], [5]]),
        ({"phase": "reset", "episode": 3}, [[6, 12], [6, 12]]),
        ({"probability": 0}, [[], []]),
    ],
)
def test_cues(cue, expected):
    assert faulted_at(pickle.loads(pickle.dumps(Inject("lose", **cue)))) == expected


def test_chance_is_seeded_and_not_replayed_by_a_restart():
    first, again, other = (
        faulted_at(Inject("lose", probability=0.05, seed=s), 400, 1) for s in (1, 1, 2)
    )
    assert first == again != other and first[0] != first[1]
    assert 8 < len(first[0]) < 35
    assert (
        len({later - earlier for earlier, later in zip(first[0], first[0][1:], strict=False)}) > 3
    )


def test_around_a_factory_for_a_xuance_class():
    def factory(env_seed):
        env = gymnasium.make("CartPole-v1")
        env.given = env_seed
        return env

    faulty = Inject("crash", step=2, env_ids=1, once=True).around(factory)
    envs = vecenv.SubprocVecMultiAgentEnv([faulty] * 2, 5, context="fork", in_series=1)
    try:
        envs.reset()
        actions = [dict.fromkeys(envs.agents, 0)] * 2
        faults = [["fault" in info for info in envs.step(actions)[-1]] for _ in range(4)]
        assert faults == [[False, False], [False, True], [False, False], [False, False]]
        assert envs.runner.get_attr("given", 0) == [5]
    finally:
        envs.close()


@pytest.mark.parametrize("kind", ["crash", "hang"])
def test_it_refuses_to_stop_the_trainer(kind):
    with pytest.raises(GameError, match="workers above 0"):
        make(Clock, 1, Inject(kind), workers=0)


def test_made_inside_the_factory_it_can_crash_but_not_count():
    with make(lambda: Inject("crash", step=2)(Clock()), 1) as envs:
        envs.reset()
        assert [step(envs).faulted[0] for _ in range(2)] == [False, True]
    with pytest.raises(GameError, match="outside the factory"):
        make(lambda: Inject("crash", once=True)(Clock()), 1)


def test_away_from_its_maker_once_is_refused_and_writes_nowhere(tmp_path):
    fault = Inject("lose", phase="start", once=True)
    fault._tally._path = stranger = tmp_path / "other"
    stranger.write_text("mine\n")
    with pytest.raises(GameError, match="on this machine"):
        make(Clock, 1, fault, workers=0)
    assert stranger.read_text() == "mine\n"


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "explode"},
        {"phase": "render"},
        {"step": 0},
        {"phase": "reset", "step": 1},
        {"phase": "start", "episode": 1},
        {"probability": 1.5},
        {"seed": -1},
        {"env_ids": ["a"]},
        {"leak_mb": 0},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(ConfigError, match=list(settings)[-1]):
        Inject(**{"kind": "crash", **settings})


def test_in_a_batched_game_the_cue_is_one_envs_and_the_fault_its_workers():
    crash = Inject("crash", step=2, episode=2, env_ids=3, once=True)
    options = {"game_kwargs": {"max_cycles": 3}, "workers": 2, "transforms": [crash]}
    with vecenv.make("mpe:simple", 4, **options) as envs:
        envs.reset()
        faulted = [envs.step(envs.sample_actions()).faulted.tolist() for _ in range(12)]
    assert faulted.pop(4) == [False, False, True, True] and not any(map(any, faulted))
