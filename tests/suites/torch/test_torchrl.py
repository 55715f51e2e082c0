import games
import numpy as np
import pytest
import torch
from adapter_games import Errand, Locks, Offset, Reach, Walk
from doc_examples import run_page
from interrupting import check_interrupts
from learning_task import CUES, LEARNED, NOT_LEARNED, Cues, ShiftedCues, UnmaskedCues
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import ActionMask, RewardSum, StepCounter, TransformedEnv, check_env_specs
from torchrl.modules import MaskedCategorical, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss, ValueEstimators

import vecenv
from vecenv.adapters.torchrl import wrap
from vecenv.faults import Inject

torch.set_num_threads(1)
MODES = ["same_step", "next_step", "disabled"]


def view(game, num_envs=3, **settings):
    return wrap(vecenv.make(game, num_envs, **{"workers": 0, "seed": 0, **settings}))


def collect(env, steps):
    frames = steps * env.batch_size[0]
    collector = Collector(env, env.rand_action, frames_per_batch=frames, total_frames=frames)
    (data,) = [data.clone() for data in collector]
    collector.shutdown()
    return data


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("mock:battle", {}),
        ("mock:battle", {"num_envs": 1, "workers": 1, "autoreset": "next_step"}),
        ("mock:football", {}),
        ("pettingzoo:simple_adversary", {}),
        ("pettingzoo:simple_speaker_listener", {"game_kwargs": {"continuous_actions": True}}),
        ("gym:CartPole-v1", {}),
        (games.Unlike, {"pad": True}),
        (games.Mirror, {}),
        (games.Roster, {}),
        (games.Turns, {}),
    ],
)
def test_check_env_specs_passes(game, settings):
    env = view(game, **settings)
    check_env_specs(env)
    check_env_specs(env, break_when_any_done="both")
    assert env.rollout(12, break_when_any_done=False).shape == (env.runner.num_envs, 12)
    env.close()
    assert env.runner.closed


@pytest.mark.parametrize(
    ("game", "mode"),
    [
        *(("mock:battle", mode) for mode in MODES),
        *((f"{source}:simple_adversary", "same_step") for source in ("pettingzoo", "mpe")),
    ],
)
def test_a_collectors_data_equals_the_runners(game, mode):
    env = view(game, autoreset=mode, copy=False)
    data = collect(env, 40)
    assert env.runner.closed
    with vecenv.make(game, 3, workers=0, seed=0) as runner:
        batch = runner.reset()
        for step in data.unbind(1):
            before, after = batch, step["next"]
            batch = runner.step({name: step[name, "action"] for name in env.group_map})
            done = batch.done
            assert np.array_equal(after["done"][:, 0], done)
            assert np.array_equal(after["truncated"][:, 0], done & batch.truncated.any(axis=1))
            assert np.array_equal(after["terminated"], after["done"] & ~after["truncated"])
            assert np.array_equal(step["state"], before.state)
            assert np.array_equal(after["state"], last(done, batch.final_state, batch.state))
            for name, group in batch.groups.items():
                assert env.group_map[name] == list(group.agents)
                expected = {
                    "observation": last(done, group.final_obs, group.obs),
                    "action_mask": last(done, group.final_avail_actions, group.avail_actions),
                    "alive": last(done, group.final_alive, group.alive),
                    "reward": group.rewards[..., None],
                    "terminated": group.terminated[..., None],
                    "truncated": group.truncated[..., None],
                }
                for key, value in expected.items():
                    assert np.array_equal(after[name, key], value), key
                assert np.array_equal(step[name, "observation"], before.groups[name].obs)
                assert np.array_equal(step[name, "action_mask"], before.groups[name].avail_actions)
                assert np.array_equal(step[name, "mask"], before.groups[name].acting)
        assert env.runner.stats.summary() == runner.stats.summary()
        assert runner.stats.summary()["episodes"] >= 3


def last(done, final, current):
    return np.where(done.reshape(-1, *[1] * (final.ndim - 1)), final, current)


def clocks(data):
    """Counter's (episode, t) in each env."""
    return data["state"].int().tolist()


@pytest.mark.parametrize("mode", MODES)
def test_a_masked_reset_leaves_the_others_alone_and_resets_each_game_once(mode):
    env = view(lambda: games.Counter([1, 5, 5]), autoreset=mode)
    data = env.step_mdp(env.rand_step(env.reset()))
    assert clocks(data) == [[0, 1]] * 3
    with pytest.raises(vecenv.NotSteppingError, match="env 0"):
        env.rand_step(data.clone())
    data["_reset"] = torch.tensor([[True], [False], [True]])
    data = env.reset(data)
    assert clocks(data) == [[1, 0], [0, 1], [1, 0]]
    assert clocks(env.rand_step(data)["next"]) == [[1, 1], [0, 2], [1, 1]]


def test_an_agent_that_leaves_resets_nothing():
    env = view(games.Roster, 1)
    (name,) = env.group_map
    data = collect(env, 8)[0]
    assert data["next", name, "terminated"][:, 1, 0].tolist() == [0, 1] + [0] * 6
    assert data["next", "done"][:, 0].tolist() == [0] * 6 + [1, 0]
    assert data[name, "observation"][:, 0, 0].tolist() == [*range(10, 17), 10]


def test_a_rollout_can_wait_for_its_longest_episode():
    env = view(lambda: games.Counter([2, 4, 3]))
    data = env.rollout(10, break_when_any_done=False, break_when_all_done=True)
    assert clocks(data[:, -1]["next"]) == [[0, 2], [0, 4], [0, 3]]
    assert env.runner.stats.summary()["steps"] == 9


def test_seeds_options_and_transforms():
    env = TransformedEnv(view(Cues, seed=None), RewardSum())
    env.append_transform(ActionMask(("agent", "action"), ("agent", "action_mask")))
    env.append_transform(StepCounter(max_steps=3))
    firsts = []
    for seed in (1, 1, 2):
        env.set_seed(seed)
        firsts.append(env.reset()["agent", "action_mask"])
    assert torch.equal(firsts[0], firsts[1]) and not torch.equal(firsts[0], firsts[2])
    data = env.rollout(6, break_when_any_done=False)["next"]
    assert data["state"][0, :, -1].tolist() == [0.25, 0.5, 0.75] * 2
    assert torch.equal(data["agent", "episode_reward"][:, 2], data["agent", "reward"][:, :3].sum(1))

    env = view(games.Counter)
    (name,) = env.group_map
    assert env.reset(options={"level": 7})[name, "observation"][0, 0, 2] == 7


@pytest.mark.parametrize("mode", MODES)
def test_a_fault_is_a_marked_truncation(mode):
    lose = Inject("lose", step=2, env_ids=1, once=True)
    data = collect(view(games.Counter, autoreset=mode, transforms=[lose]), 4)
    assert data["next", "faulted"][..., 0].nonzero().tolist() == [[1, 1]]
    assert data["next", "truncated"][1, :, 0].tolist() == [0, 1, 0, 0]
    assert [t for _, t in clocks(data[1]["next"])] == [1, 1, 1, 2]


@pytest.mark.parametrize("game", [Cues, ShiftedCues, UnmaskedCues])
def test_ppo_learns_through_a_crash_but_not_from_wrong_data(game):
    torch.manual_seed(0)
    crash = Inject("crash", episode=10, step=2, env_ids=0, once=True)
    env = view(game, 16, workers=2, transforms=[crash])

    def linear(outputs, key):
        layer = torch.nn.Linear(CUES + 1, outputs)
        return TensorDictModule(layer, [("agent", "observation")], [("agent", key)])

    actor = ProbabilisticActor(
        linear(2 * CUES, "logits"),
        in_keys={"logits": ("agent", "logits"), "mask": ("agent", "action_mask")},
        out_keys=[("agent", "action")],
        distribution_class=MaskedCategorical,
        return_log_prob=True,
    )
    loss = ClipPPOLoss(actor, linear(1, "state_value"), entropy_bonus=False)
    keys = {key: ("agent", key) for key in ("reward", "action", "done", "terminated")}
    loss.set_keys(value=("agent", "state_value"), **keys)
    loss.make_value_estimator(ValueEstimators.GAE, gamma=0.3, lmbda=0.9)
    optimiser = torch.optim.Adam(loss.parameters(), 0.1)
    collector = Collector(env, actor, frames_per_batch=128, total_frames=128 * 25)
    for data in collector:
        with torch.no_grad():
            loss.value_estimator(data)
        for _ in range(4):
            losses = loss(data)
            optimiser.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"]).backward()
            optimiser.step()
    collector.shutdown()
    assert env.runner.stats.summary()["faults"] == 8
    earned = env.runner.stats.recent()["mean_return"]
    assert earned > LEARNED if game is Cues else earned < NOT_LEARNED


def pair(game, **settings):
    return wrap(vecenv.make(game, 2, workers=0, seed=0, **settings))


@pytest.mark.parametrize(
    ("actions", "paid", "key", "shape"),
    [
        ("branches", [0, 2, 2], (), (5,)),
        ("bits", [0, 2, 0], (), (2, 2)),
        ("nested", [0, 2, 2], ("move",), (5,)),
    ],
)
def test_random_actions_keep_to_masks_beyond_discrete(actions, paid, key, shape):
    env = pair(lambda: Locks(actions))
    check_env_specs(env)
    data = env.rollout(9, break_when_any_done=False)
    assert data["next", "agent", "reward"].flatten().tolist() == paid * 6
    assert data[("agent", "action_mask", *key)].shape == (2, 9, 1, *shape)


def test_each_env_has_its_own_bounds_and_takes_tensors_with_gradients():
    env = pair(Reach)
    assert env.rollout(3)["agent", "action"].floor().flatten().tolist() == [0] * 3 + [1] * 3
    data = env.reset()
    data["agent", "action"] = torch.tensor([[1.0], [2.0]], requires_grad=True)
    assert env.step(data)["next", "agent", "reward"].flatten().tolist() == [1, 2]


@pytest.mark.parametrize("mode", MODES)
def test_a_familys_infos_are_shown_by_default(mode):
    env = view("mock:battle", autoreset=mode)
    data = collect(env, 70)
    after, summary = data["next"], env.runner.stats.summary()
    assert set(after["info"].keys()) == {"battle_won", "dead_allies", "dead_enemies"}
    assert after["has_info"].all() and not data[:, 0]["has_info"].any()
    assert after["info", "dead_allies"][after["done"]].sum() == summary["dead_allies"] > 0
    assert after["info", "dead_allies"][~after["done"]].any()
    assert "info" not in wrap(vecenv.make("mock:battle", workers=0), info_keys=[]).reset()


class Reporting(games.Counter):
    def step(self, actions):
        *results, infos = super().step(actions)
        t = infos["a"]["t"]
        if t != 2:
            infos = {**infos, "place": [t, -t], "word": "far", "b": {**infos["b"], "load": 10 * t}}
        return *results, infos


def test_named_infos_of_envs_and_agents_say_where_they_were_given():
    envs = vecenv.make(lambda: Reporting(3), 2, workers=0)
    env = wrap(envs, info_keys={"place": (2,)}, agent_info_keys=["load"])
    check_env_specs(env)
    (name,), after = env.group_map, env.rollout(3)[1]["next"]
    assert after["info", "place"].tolist() == [[1, -1], [0, 0], [3, -3]]
    assert after["has_info", "place"].flatten().tolist() == [1, 0, 1]
    assert after[name, "info", "load"][..., 0].tolist() == [[0, 10], [0, 0], [0, 30]]
    assert after[name, "has_info", "load"][..., 0].tolist() == [[0, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("place", "a list of names"),
        ({"place": "two"}, "a list of names"),
        (["place"], r"env 0.*'place'.*shape \(1,\)"),
        (["word"], "'far' under 'word'"),
    ],
)
def test_infos_that_do_not_fit_are_refused(keys, message):
    with (
        vecenv.make(Reporting, workers=0) as envs,
        pytest.raises(vecenv.ConfigError, match=message),
    ):
        wrap(envs, info_keys=keys).rollout(2)


def test_an_info_that_differs_by_agent_is_not_the_envs():
    class Loaded(games.Counter):
        def step(self, actions):
            return *super().step(actions)[:4], {"a": {"load": 1}, "b": {"load": 2}}

    with (
        vecenv.make(Loaded, workers=0) as envs,
        pytest.raises(vecenv.ConfigError, match=r"'load'.*agent_info_keys"),
    ):
        wrap(envs, info_keys=["load"]).rollout(2)


def test_an_episode_that_terminates_at_its_limit_is_terminated():
    class Both(games.Counter):
        def step(self, actions):
            obs, rewards, ends, _, infos = super().step(actions)
            return obs, rewards, ends, ends, infos

    with vecenv.make(Both, workers=0) as envs:
        assert wrap(envs).rollout(3)["next", "terminated"].flatten().tolist() == [0, 0, 1]


def test_what_is_no_number_is_refused():
    with pytest.raises(vecenv.ConfigError, match="is a Sequence, but TorchRL"):
        pair(Errand)


def test_an_interrupt_loses_no_step_and_a_reset_follows():
    env = pair(lambda: Walk(2))
    actions = env.full_action_spec.zero()
    check_interrupts(
        lambda: env.reset()["agent", "observation"][0].item(),
        lambda: env.step(actions.clone())["next", "agent", "observation"][0].item(),
        stride=3,
    )


def test_the_docs_example_runs():
    assert run_page("trainers/torchrl.md")["data"]["next", "agent", "reward"].shape == (4, 50, 3, 1)


def test_multidiscrete_actions_count_from_zero_and_need_every_branch():
    env = view(Offset, 2)
    (name,) = env.runner.spec.groups
    shown = env.reset()
    shown[name, "action"] = torch.tensor([[[0, 0]], [[1, 2]]])
    assert env.step(shown)["next", name, "reward"].ravel().tolist() == [9, 12]
    shown = env.reset()
    shown[name, "action"] = torch.ones(2, 1, 1, dtype=torch.int64)
    with pytest.raises(vecenv.ActionError):
        env.step(shown)
