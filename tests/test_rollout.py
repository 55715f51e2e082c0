import itertools
import pickle
import time
import weakref
from types import SimpleNamespace

import games
import numpy as np
import pytest
from gymnasium import spaces
from seen import ROLLOUT_FIELDS, rollout_contents

import vecenv
from vecenv.faults import Inject
from vecenv.rollout import Collector, gae
from vecenv.spec.nested import map_arrays

MODES = ["same_step", "next_step", "disabled"]
ARRAYS = [name for name in ROLLOUT_FIELDS if name != "episodes"]


def counters(**settings):
    settings = {"workers": 0, "seed": 0, **settings}
    return vecenv.make(games.Counter, 3, game_kwargs={"length": [2, 3, 5]}, **settings)


def next_legal(batch):
    return (batch.obs[..., 1].astype(int) + 1) % 3, {"seen": batch.obs, "env": batch.env_ids}


def test_rows_hold_what_was_seen_what_was_done_and_what_came_of_it():
    with counters() as envs:
        rollout = Collector(envs, next_legal).collect(7)
        assert envs.get_attr("actions") == rollout.actions.swapaxes(0, 1).tolist()
    lengths = np.array([2, 3, 5])
    episode, t = np.divmod(np.arange(7)[:, None], lengths)
    np.testing.assert_array_equal(rollout.state, np.stack([episode, t], -1))
    np.testing.assert_array_equal(rollout.obs[:, :, 1, :2], rollout.state)
    np.testing.assert_array_equal(rollout.avail_actions[:, :, 0].argmin(-1), t % 3)
    np.testing.assert_array_equal(rollout.rewards, rollout.actions)
    np.testing.assert_array_equal(rollout.extras["seen"], rollout.obs)
    np.testing.assert_array_equal(rollout.first, t == 0)
    np.testing.assert_array_equal(rollout.done, t == lengths - 1)
    np.testing.assert_array_equal(rollout.terminated[..., 0], rollout.done)
    np.testing.assert_array_equal(rollout.final_state[..., 1], rollout.done * lengths)
    np.testing.assert_array_equal(rollout.final_obs[:, :, 0, 1], rollout.done * lengths)
    assert rollout.last_state.tolist() == [[3, 1], [2, 1], [1, 2]]
    assert [episode.env for episode in rollout.episodes] == [0, 1, 0, 2, 0, 1]
    assert rollout.valid.all()
    for name in ARRAYS:  # what torch.from_numpy needs in order to share them
        map_arrays(lambda array: array.flags.carray or pytest.fail(), getattr(rollout, name))


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_no_setting_changes_a_rollout(mode, copy, overlap):
    def run(overlap=False, **settings):
        faults = [Inject("lose", step=2, episode=2, env_ids=1, once=True)]
        with counters(transforms=faults, max_episode_steps=4, **settings) as envs:
            collector = Collector(envs, next_legal, overlap=overlap)
            return [collector.collect(steps) for steps in (2, 1, 2, 9)], envs.stats.summary()

    (expected, totals), (got, got_totals) = run(), run(overlap, autoreset=mode, copy=copy)
    assert totals == got_totals and totals["faults"] == 1
    for one, other in zip(expected, got, strict=True):
        assert rollout_contents(one) == rollout_contents(other)


@pytest.mark.parametrize("how", [{}, {"overlap": True}, {"first_ready": True}])
@pytest.mark.parametrize("mode", MODES)
def test_an_episode_says_at_which_step_of_its_rollout_it_ended(mode, how):
    with counters(autoreset=mode) as envs:
        collector = Collector(envs, next_legal, **how)
        for steps in (4, 7):
            rollout = collector.collect(steps)
            ends = [[each.step, each.env] for each in rollout.episodes]
            assert ends == np.argwhere(rollout.done).tolist()
        assert [each.index for each in rollout.episodes if each.env == 1] == [1, 2]
        assert {each.step for each in envs.stats.episodes} == {None}


@pytest.mark.parametrize("how", [{}, {"overlap": True}, {"first_ready": True}])
@pytest.mark.parametrize("mode", ["next_step", "disabled"])
def test_the_runner_keeps_its_own_mode(mode, how):
    with counters(autoreset=mode) as envs:
        Collector(envs, next_legal, **how).collect(3)
        batch = envs.step(next_legal(envs.observe())[0])
        assert batch.done.tolist() == [True, False, False]
        assert batch.state[0].tolist() == batch.final_state[0].tolist() == [1, 2]
        if mode == "next_step":
            assert envs.step(next_legal(batch)[0]).state[0].tolist() == [2, 0]
        else:
            with pytest.raises(vecenv.NotSteppingError, match="reset"):
                envs.step(next_legal(batch)[0])


def test_rollouts_continue_from_one_another():
    with counters() as envs, counters() as others:
        collector = Collector(envs, next_legal)
        parts = [collector.collect(steps) for steps in (2, 4, 1)]
        whole = Collector(others, next_legal).collect(7)
    for name in ("obs", "first", "final_obs", "rewards"):
        joined = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_array_equal(joined, getattr(whole, name))
    np.testing.assert_array_equal(parts[0].last_obs, parts[1].obs[0])


class Flagman(games.Counter):
    """Env 0 cannot finish a step until `go` exists."""

    def __init__(self, go):
        super().__init__()
        self.go = go

    def step(self, actions):
        while vecenv.current_env_id() == 0 and not self.go.exists():
            time.sleep(0.005)
        return super().step(actions)


@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_overlap_runs_the_policy_while_envs_step_and_stays_on_policy(tmp_path, mode):
    go, version = tmp_path / "go", 0

    def policy(batch):
        if 0 not in batch.env_ids:
            go.touch()
        return next_legal(batch)[0], {"version": np.full(len(batch), version)}

    settings = {"workers": 2, "step_timeout_s": 30, "max_restarts": 0, "autoreset": mode}
    with vecenv.make(Flagman, 4, game_kwargs={"go": go}, **settings) as envs:
        collector = Collector(envs, policy, overlap=True)
        for version in range(3):
            assert (collector.collect(4).extras["version"] == version).all()
            assert [len(log) for log in envs.get_attr("actions")] == [4 * (version + 1)] * 4


def test_a_crashed_worker_leaves_invalid_steps_and_the_rollout_goes_on():
    crash = Inject("crash", step=2, env_ids=2, once=True)
    with counters(workers=2, transforms=[crash]) as envs:
        rollout = Collector(envs, next_legal, overlap=True).collect(6)
    assert rollout.faulted[1, 2] and not rollout.faulted[:, 0].any()
    np.testing.assert_array_equal(rollout.valid[..., 0], ~rollout.faulted)
    np.testing.assert_array_equal(rollout.final_obs[1, 2], rollout.obs[1, 2])
    assert rollout.first[2, 2] and rollout.obs[2:, 2, 0, 1].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("overlap", [False, True])
def test_recurrent_state_is_cleared_when_an_episode_begins(overlap):
    memory = np.full(3, 99)

    def policy(batch):
        before = memory[batch.env_ids]
        memory[batch.env_ids] += 1
        return next_legal(batch)[0], {"memory": (before, -before)}

    with counters() as envs:
        collector = Collector(
            envs, policy, overlap=overlap, on_reset=lambda ids: memory.put(ids, 0)
        )
        for _ in range(3):
            rollout = collector.collect(3)
            np.testing.assert_array_equal(rollout.extras["memory"][0], rollout.state[..., 1])


def test_it_starts_afresh_after_someone_else_has_used_the_envs():
    with counters() as envs:
        collector = Collector(envs, next_legal)
        collector.collect(1)
        vecenv.evaluate(envs, next_legal, 3)
        rollout = collector.collect(1)
    assert rollout.first.all() and not rollout.state[..., 1].any()


def test_absent_and_waiting_agents_are_not_valid():
    with vecenv.make(games.Roster, workers=0) as envs:
        valid = Collector(envs, envs.sample_actions).collect(7).valid[:, 0]
    assert valid.T.tolist() == [[1] * 7, [1, 1, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1, 1]]
    with vecenv.make(games.Turns, workers=0) as envs:
        valid = Collector(envs, envs.sample_actions).collect(4).valid[:, 0]
    assert valid.T.tolist() == [[1, 0, 0, 1], [0, 1, 1, 0]]


@pytest.mark.parametrize("mode", MODES)
def test_groups_and_nested_spaces(mode):
    with vecenv.make(games.Unlike, 2, workers=0, autoreset=mode) as envs:
        rollout = Collector(envs, envs.sample_actions, overlap=True).collect(3)
    assert rollout.obs["tank"].shape == (3, 2, 1, 11) and rollout.state is None
    np.testing.assert_array_equal(
        rollout.final_obs["scout"][1, ..., 0], rollout.actions["scout"][1] + 1
    )
    with vecenv.make(games.Mirror, 2, workers=0, autoreset=mode) as envs:
        rollout = Collector(envs, envs.sample_actions).collect(4)
    np.testing.assert_equal(rollout.last_obs, map_arrays(lambda array: array[3], rollout.actions))
    assert rollout.avail_actions is None and rollout.final_avail_actions is None


def test_a_tuple_action_is_not_mistaken_for_extras():
    class Paired(vecenv.Game):
        action = spaces.Tuple([spaces.Discrete(2), spaces.Dict(aim=spaces.Discrete(2))])
        spec = vecenv.GameSpec(["a"], spaces.Discrete(1), action)

        def reset(self, *_):
            return vecenv.Timestep([0])

        step = reset

    with vecenv.make(Paired, workers=0) as envs:
        rollout = Collector(envs, envs.sample_actions).collect(2)
    assert rollout.extras == {} and rollout.actions[1]["aim"].shape == (2, 1, 1)


@pytest.mark.parametrize(
    ("extras", "complaint"),
    [
        ({"value": 0.5}, r"extras\['value'\] has shape \(\)"),
        ({"value": np.zeros((1, 1), int)}, "changed from"),
        ({"value": np.zeros(1)}, "changed from"),
        ({}, "changed from"),
    ],
)
def test_bad_extras_are_refused_and_the_runner_stays_usable(extras, complaint):
    calls = itertools.count()

    def policy(batch):
        good = {"value": np.zeros(len(batch), int)}
        return next_legal(batch)[0], extras if next(calls) == 3 else good

    with counters() as envs:
        collector = Collector(envs, policy, overlap=True)
        with pytest.raises(vecenv.ConfigError, match=complaint):
            collector.collect(4)
        envs.reset()
        assert collector.collect(2).first[0].all()


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_collecting_can_go_on_after_a_game_error(mode, overlap):
    error = Inject("raise", step=2, env_ids=0, once=True)
    with counters(transforms=[error], autoreset=mode) as envs:
        collector = Collector(envs, next_legal, overlap=overlap)
        with pytest.raises(vecenv.GameError, match="injected"):
            collector.collect(4)
        assert collector.collect(2).state[..., 1].tolist() == [[0] * 3, [1] * 3]


def test_the_runner_can_be_evaluated_after_ctrl_c():
    def policy(batch):
        if 0 not in batch.env_ids:  # the other half is stepping
            raise KeyboardInterrupt
        return next_legal(batch)

    with counters() as envs:
        with pytest.raises(KeyboardInterrupt):
            Collector(envs, policy, overlap=True).collect(4)
        assert vecenv.evaluate(envs, next_legal, 3)["steps"] == 10


def naive_advantage(rollout, values, last, final, gamma, lam, start, env, agent):
    """By the definition: a discounted sum of the errors of each of the agent's later actions."""
    steps = len(values)

    def error(t):
        """One action's error, and the step of the next action, if the sum goes on."""
        total = -values[t, env, agent]
        for u in range(t, steps):
            total += gamma ** (u - t) * rollout.rewards[u, env, agent]
            ahead = (values[u + 1] if u + 1 < steps else last)[env, agent]
            weight = gamma ** (u + 1 - t)
            if rollout.terminated[u, env, agent]:
                return total, None
            if rollout.truncated[u, env, agent]:
                return total + weight * (
                    final[u, env, agent] if rollout.done[u, env] else ahead
                ), None
            if rollout.done[u, env]:
                return total, None
            if u + 1 == steps or rollout.faulted[u + 1, env]:
                return total + weight * ahead, None
            if rollout.valid[u + 1, env, agent]:
                return total + weight * ahead, u + 1

    advantage, t, actions = 0.0, start, 0
    while t is not None:
        delta, following = error(t)
        advantage += gamma ** (t - start) * lam**actions * delta
        t, actions = following, actions + 1
    return advantage


@pytest.mark.parametrize("seed", range(12))
def test_gae_equals_the_naive_sum(seed):
    rng = np.random.default_rng(seed)
    shape = (14, 3, 2)
    faulted = rng.random(shape[:2]) < 0.06
    done = faulted | (rng.random(shape[:2]) < 0.15)
    ending = rng.random(shape) < np.where(done[..., None], 0.9, 0.08)
    terminated = ending & (rng.random(shape) < 0.5) & ~faulted[..., None]
    rollout = SimpleNamespace(
        rewards=rng.normal(size=shape) * ~faulted[..., None],
        terminated=terminated,
        truncated=ending & (~terminated | (rng.random(shape) < 0.2)),
        done=done,
        faulted=faulted,
        valid=(rng.random(shape) < (1, 0.6)[seed % 2]) & ~faulted[..., None],
    )
    values, last, final = rng.normal(size=shape), rng.normal(size=shape[1:]), rng.normal(size=shape)
    final[~done] = np.nan
    gamma, lam = [(0.9, 0.7), (1.0, 1.0), (0.99, 0.0)][seed % 3]
    advantages, targets = gae(rollout, values, last, final, gamma=gamma, lam=lam)
    expected = np.zeros(shape)
    for at in map(tuple, np.argwhere(rollout.valid)):
        expected[at] = naive_advantage(rollout, values, last, final, gamma, lam, *at)
    np.testing.assert_allclose(advantages, expected, atol=1e-5)
    np.testing.assert_allclose(targets, expected + values, atol=1e-5)
    assert advantages.dtype == targets.dtype == np.float32


@pytest.mark.parametrize("cut_by", ["the rollout's end", "a time limit", "a fault"])
def test_a_waiting_player_is_not_valued_by_the_zeros_that_it_sees(cut_by):
    settings = {
        "a time limit": {"max_episode_steps": 2},
        "a fault": {"transforms": [Inject("lose", step=3)]},
    }.get(cut_by, {})
    with vecenv.make(games.Turns, workers=0, **settings) as envs:
        rollout = Collector(envs, lambda batch: [[1, 1]]).collect(3 if cut_by == "a fault" else 2)
    frames = (rollout.obs, rollout.last_obs, rollout.final_obs)
    advantages, _ = gae(rollout, *[7.0 * obs.any(-1) for obs in frames], gamma=1.0)
    assert advantages[0, 0, 0] == 0  # p earns 1, loses 1 to q's move, and is still worth 7


class Fading(vecenv.Game):
    """b dies on the first step and then sees nothing. The state counts the steps."""

    spec = vecenv.GameSpec("ab", games.FLOATS, spaces.Discrete(2), spaces.Discrete(99))

    def reset(self, seed, options):
        self.t = 0
        return vecenv.Timestep(np.ones((2, 4)), state=0)

    def step(self, actions):
        self.t += 1
        return vecenv.Timestep([np.ones(4), None], state=self.t)


CUTS = {
    "the rollout's end": {},
    "a time limit": {"max_episode_steps": 3},
    "a fault": {"transforms": [Inject("lose", step=3)]},
}


@pytest.mark.parametrize("state", [True, False])
@pytest.mark.parametrize("cut_by", CUTS)
def test_a_dead_agent_is_not_valued_by_the_zeros_that_it_sees(cut_by, state):
    with vecenv.make(Fading, workers=0, state=state, **CUTS[cut_by]) as envs:
        rollout = Collector(envs, envs.sample_actions).collect(3)
    frames = (rollout.obs, rollout.last_obs, rollout.final_obs)
    _, targets = gae(rollout, *[np.where(obs.any(-1), 7, -99) for obs in frames], gamma=1.0)
    assert targets[rollout.valid].tolist() == [7] * rollout.valid.sum()


@pytest.mark.parametrize("weights", [[1], [1, 2]])
def test_a_critic_that_reads_the_state_values_a_dead_agent_itself(weights):
    with vecenv.make(Fading, workers=0) as envs:
        rollout = Collector(envs, envs.sample_actions).collect(3)
    frames = (rollout.state, rollout.last_state, rollout.final_state)
    _, targets = gae(rollout, *[state[..., None] * weights for state in frames], gamma=1.0)
    assert targets[0, 0, 1] == 3 * weights[-1]


@pytest.mark.parametrize(("truncate", "expected"), [(False, [2, 2, 6]), (True, [7, 12, 6])])
def test_only_a_truncation_bootstraps_from_the_final_view(truncate, expected):
    settings = {"length": 2, "truncate": truncate}
    with vecenv.make(games.Counter, game_kwargs=settings, workers=0) as envs:
        rollout = Collector(envs, next_legal).collect(3)  # the rewards are 1, 2 and 1
    states = (rollout.state, rollout.last_state, rollout.final_state)
    _, targets = gae(rollout, *[10 * state[..., 1] for state in states], gamma=0.5, lam=1)
    assert targets[:, 0].T.tolist() == [expected] * 2


def test_rewards_on_another_players_turn_go_to_the_latest_move():
    with vecenv.make(games.Turns, workers=0) as envs:
        rollout = Collector(envs, lambda batch: [[2, 2]]).collect(4)
    zeros = np.zeros((4, 1, 2))
    advantages, _ = gae(rollout, zeros, zeros[0], zeros, gamma=1, lam=0)
    assert advantages[:, 0].T.tolist() == [[0, 0, 0, 2], [0, 2, 1, 0]]


def test_bad_arguments():
    with counters() as envs:
        with pytest.raises(vecenv.ConfigError, match="steps must be"):
            Collector(envs, next_legal).collect(0)
        rollout = Collector(envs, next_legal).collect(4)
    good = np.zeros((4, 3, 2))
    with pytest.raises(vecenv.ConfigError, match=r"last_values has shape \(4, 3, 2\)"):
        gae(rollout, good, good, good)
    with pytest.raises(vecenv.ConfigError, match="gamma must be"):
        gae(rollout, good, good[0], good, gamma=99)


def test_only_the_memory_of_dropped_arrays_serves_again():
    with counters() as envs:
        collector = Collector(envs, next_legal)
        first = collector.collect(4)
        kept, seen = first.obs[1:, 0], first.obs[1:, 0].copy()
        dropped = weakref.ref(first.avail_actions.base)
        del first
        assert collector.collect(4).avail_actions.base is dropped()
        for _ in range(5):
            assert not np.shares_memory(collector.collect(4).obs, kept)
    assert np.array_equal(kept, seen)


def test_last_frames_that_are_first_read_later_are_still_those_of_the_rollout():
    with counters() as envs, counters() as twin:
        collector = Collector(envs, next_legal)
        rollout, at_once = collector.collect(7), Collector(twin, next_legal).collect(7).final_obs
        collector.collect(7)
    assert at_once.any()
    assert np.array_equal(pickle.loads(pickle.dumps(rollout)).final_obs, at_once)
    assert rollout.final_obs is rollout.final_obs


@pytest.mark.parametrize(
    ("count", "workers", "first_half"),
    [(5, 0, [0, 1, 2]), (8, 2, [0, 1, 4, 5]), (6, 2, [0, 1, 3]), (3, 3, [0, 2])],
)
def test_overlap_takes_one_half_of_each_worker_and_then_the_other(count, workers, first_half):
    seen = []

    def policy(batch):
        seen.append(batch.env_ids.tolist())
        return envs.sample_actions(batch)

    with vecenv.make(games.Counter, count, workers=workers) as envs:
        Collector(envs, policy, overlap=True).collect(2)
    assert seen == [first_half, sorted({*range(count)} - {*first_half})] * 2
