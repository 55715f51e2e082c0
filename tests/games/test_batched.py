"""Batched games that cannot do everything give right values, or are refused before a step."""

import itertools

import numpy as np
import pytest
from conformance import assert_same, contents
from engines import EPISODE, SEED, SPEC, Engine, Single, T
from gymnasium import spaces
from making import make
from processes import kill

import vecenv
from vecenv import ConfigError
from vecenv.adapters import gymnasium as gymnasium_adapter

SAME, NEXT, OFF = MODES = "same_step", "next_step", "disabled"
# steps_subsets, resets_subsets, resets_itself, and the modes that work.
KINDS = [
    (True, True, None, MODES),
    (True, True, SAME, MODES),
    (True, True, NEXT, MODES),
    (True, False, None, [OFF]),
    (True, False, SAME, MODES),
    (True, False, NEXT, MODES),
    (False, True, None, [SAME, OFF]),
    (False, True, SAME, [SAME, OFF]),
    (False, True, NEXT, MODES),
    (False, False, None, [OFF]),
    (False, False, SAME, [SAME, OFF]),
    (False, False, NEXT, [NEXT]),
]
SEEDS = [3, 4, 5, 7, 9]


def engine(steps=True, resets=True, itself=None, envs=5, **settings):
    limits = {"steps_subsets": steps, "resets_subsets": resets, "resets_itself": itself}
    return make(Engine, envs, game_kwargs=limits, **{"workers": 0, "seed": SEEDS[:envs]} | settings)


def played(envs, whole_resets=False):
    with envs:
        seen = [contents(envs.reset())]
        for _ in range(20):
            seen.append(contents(batch := envs.step(envs.sample_actions(envs.observe()))))
            if envs.autoreset == OFF and batch.done.any():
                seen.append(contents(envs.reset(env_ids=None if whole_resets else batch.done)))
        return seen, envs.stats.summary()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("steps", "resets", "itself", "working"), KINDS)
def test_a_mode_gives_what_single_games_do_or_is_refused(steps, resets, itself, working, mode):
    if mode not in working:
        remedy = " or ".join(f'autoreset="{each}"' for each in working)
        with pytest.raises(ConfigError, match=f"cannot work; pass {remedy}$"):
            engine(steps, resets, itself, autoreset=mode)
        return
    whole = not resets and itself is None
    expected = played(vecenv.make(Single, 5, workers=0, seed=SEEDS, autoreset=mode), whole)
    for workers in (0, 2):
        envs = engine(steps, resets, itself, autoreset=mode, workers=workers)
        assert_same(played(envs, whole), expected)


@pytest.mark.parametrize(
    ("steps", "itself"), list(itertools.product([True, False], [None, SAME, NEXT]))
)
def test_the_runners_time_limit_needs_resets_of_subsets(steps, itself):
    mode = NEXT if itself == NEXT else SAME
    if mode == NEXT and not steps:  # the step spent on a cut row's reset would be played
        with pytest.raises(ConfigError, match='of its own, or pass autoreset="same_step"'):
            engine(steps, True, itself, autoreset=NEXT, max_episode_steps=3)
        mode = SAME
    settings = {"autoreset": mode, "max_episode_steps": 3, "infos": "final"}
    ours, _ = played(engine(steps, True, itself, **settings))
    theirs, _ = played(vecenv.make(Single, 5, workers=0, seed=SEEDS, **settings))
    assert_same(ours, theirs)
    if itself == SAME or (itself and steps):
        with pytest.raises(ConfigError, match="a time limit of its own"):
            engine(steps, False, itself, **settings)


def test_a_subset_is_refused_before_anything_steps():
    with engine(False, False, SAME) as envs:
        first = envs.reset()
        with pytest.raises(ConfigError, match=r"call step\(\) for all"):
            envs.send(np.zeros((1, 2), int), [0])
        with pytest.raises(ConfigError, match=r"call reset\(\) for all"):
            envs.reset(env_ids=[0])
        assert_same(envs.observe().obs, first.obs)
        assert (envs.step(envs.sample_actions()).state[:, T] == 1).all()


def test_recycling_and_loops_that_need_subsets_are_refused():
    with pytest.raises(ConfigError, match="recycled"):
        engine(False, workers=1, recycle_after_episodes=2)
    with engine(False, True, NEXT, autoreset=NEXT) as envs:
        assert vecenv.evaluate(envs, envs.sample_actions, 5)["episodes"] == 5
    with engine(False, False, NEXT, autoreset=NEXT) as envs:
        with pytest.raises(ConfigError, match="while the others wait"):
            vecenv.evaluate(envs, envs.sample_actions, 5)
        assert envs.stats.summary()["steps"] == 0


def test_the_gymnasium_adapter_steps_an_engine_in_its_own_mode():
    with engine(False, False, NEXT, autoreset=NEXT) as envs:
        wrapped = gymnasium_adapter.wrap(envs)
        wrapped.reset()
        for _ in range(12):
            wrapped.step(wrapped.action_space.sample())
        assert envs.stats.summary()["episodes"] >= 10


def test_one_env_is_a_whole_batch():
    expected = played(vecenv.make(Single, workers=0, seed=SEEDS[:1]))
    assert_same(played(engine(False, False, NEXT, envs=1)), expected)


@pytest.mark.parametrize("after_steps", [1, 2, 3])
@pytest.mark.parametrize("noticed_by", ["step", "call"])
@pytest.mark.parametrize(("itself", "mode"), [(SAME, SAME), (NEXT, NEXT)])
def test_a_whole_batch_survives_its_worker(itself, mode, noticed_by, after_steps):
    with engine(False, False, itself, autoreset=mode, workers=2) as envs:
        envs.reset()
        for _ in range(after_steps):
            envs.step(envs.sample_actions())
        kill(envs.processes()[1].pid)
        if noticed_by == "call":
            assert envs.call("count", env_ids=[2]) == [1]
        batch = envs.step(envs.sample_actions())
        assert batch.faulted.tolist() == [False, False, True, True, True]
        before = envs.stats.summary()["episodes"]
        for _ in range(15):
            previous, batch = batch, envs.step(envs.sample_actions())
            going_on = ~batch.done & (~previous.done | (mode == SAME))
            assert (batch.state[:, T] == previous.state[:, T] + 1)[going_on].all()
        assert envs.stats.summary()["episodes"] >= before + 10
        assert len(set(batch.state[:, SEED]) - set(SEEDS)) == 3


@pytest.mark.parametrize(
    ("itself", "mode"), [(None, SAME), (NEXT, SAME), (NEXT, NEXT), (SAME, OFF)]
)
def test_a_loss_that_a_partial_reset_has_met_faults_the_whole_batch(itself, mode):
    with engine(False, True, itself, envs=3, autoreset=mode, workers=1) as envs:
        envs.reset()
        kill(envs.processes()[0].pid)
        envs.reset(env_ids=[0])
        assert envs.step(envs.sample_actions(envs.observe())).faulted.all()
        if mode == OFF:
            envs.reset()
        batch = envs.step(envs.sample_actions())
        assert batch.state[:, T].tolist() == [mode != NEXT] * 3


def test_an_end_that_leaves_an_agent_unflagged_is_named():
    class Unflagged(Engine):
        def step(self, rows, actions):
            super().step(rows, actions)
            self.out.alive[:, 0] = self.out.terminated[:, 0] = False

    with vecenv.make(Unflagged, 2, workers=0, game_kwargs={"resets_itself": SAME}) as envs:
        envs.reset()
        with pytest.raises(vecenv.GameError, match="must flag every agent"):
            for _ in range(4):
                envs.step(envs.sample_actions())


def test_a_call_that_raises_is_made_once():
    class Raising(Engine):
        def count(self):
            raise ValueError(super().count())

    with vecenv.make(Raising, 3, workers=0) as envs:
        with pytest.raises(vecenv.GameError):
            envs.call("count")
        assert envs.get_attr("calls") == [1] * 3


def test_a_factory_is_told_its_size_and_seeds_and_a_call_reaches_it_once():
    with engine(False, workers=2) as envs:
        assert envs.get_attr("built_with", [0, 4]) == [(2, [3, 4]), (3, [5, 7, 9])]
        assert envs.call("count") == [1] * 5
    with pytest.raises(vecenv.GameError, match="must return a BatchedGame"):
        vecenv.make(lambda num_envs: Single(), workers=0)


def test_new_options_reach_an_engine_that_has_begun_by_itself():
    with engine(itself=SAME, autoreset=OFF, envs=1) as envs:
        envs.reset()
        while not envs.step([[0, 0]]).done[0]:
            pass
        assert envs.reset(options={"level": 1}).state[0, EPISODE] == 2


class Squad(vecenv.BatchedGame):
    """As in SMAX: b dies at once and may only take action 2, and a wins at the second step."""

    spec = vecenv.GameSpec(
        "ab",
        SPEC.state_space,
        spaces.Discrete(3),
        family="smac",
        idle_action=2,
        keeps_survivors=True,
    )

    def attach(self, out):
        self.out = out

    def reset(self, rows, seeds, options):
        self.out.alive[rows] = True

    def step(self, rows, actions):
        self.actions, won = actions.tolist(), ~self.out.alive[rows, 1]
        self.out.alive[rows, 1], self.out.rewards[rows] = False, 1
        self.out.terminated[rows] = won[:, None]
        return {"battle_won": won, "unit": {"kills": rows * 2}, "rare": rows, "_rare": rows == 1}


def test_survivors_an_idle_action_and_infos_as_arrays():
    with vecenv.make(Squad, 2, workers=0) as envs:
        envs.reset()
        assert envs.step([[0, 0]] * 2).avail_actions[0, 1].tolist() == [False, False, True]
        batch = envs.step([[1, 0]] * 2)
        assert envs.get_attr("actions", 0) == [[[1, 2]] * 2]
        assert envs.stats.summary()["win_rate"] == 1
    assert batch.final_alive.tolist() == [[True, False]] * 2
    assert batch.episodes[0].returns == (2, 2)
    assert batch.infos == [
        {"battle_won": True, "unit": {"kills": 0}},
        {"battle_won": True, "unit": {"kills": 2}, "rare": 1},
    ]


@pytest.mark.parametrize("infos", [{"mean": 0.5}, {"a": {"b": np.zeros(3)}}, [{}]])
def test_infos_without_a_row_each_are_named(infos):
    class Averaging(Squad):
        def reset(self, rows, seeds, options):
            return infos

    refused = pytest.raises(vecenv.GameError, match=r"infos.* for each of the 2 rows")
    with vecenv.make(Averaging, 2, workers=0) as envs, refused:
        envs.reset()


@pytest.mark.parametrize("field", [{"idle_action": 3}, {"resets_itself": True}])
def test_a_spec_that_makes_no_sense_is_refused(field):
    with pytest.raises(ConfigError, match=next(iter(field))):
        vecenv.GameSpec("a", SPEC.state_space, spaces.Discrete(3), **field)


@pytest.mark.parametrize(
    ("observation", "factories", "message"),
    [
        (spaces.Discrete(2), 2, "pass one factory, not a list"),
        (spaces.Text(4), 1, "cannot write to its arrays"),
    ],
)
def test_a_batched_game_that_is_refused_is_closed(observation, factories, message):
    built, closed = [], []

    class Refused(vecenv.BatchedGame):
        spec = vecenv.GameSpec(["a"], observation, spaces.Discrete(2))
        attach = reset = step = None

        def __init__(self):
            built.append(self)

        def close(self):
            closed.append(self)

    with pytest.raises(vecenv.VecEnvError, match=message):
        vecenv.make([lambda: Refused() for _ in range(factories)], workers=0)
    assert built and closed == built
