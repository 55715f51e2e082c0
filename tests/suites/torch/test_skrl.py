import functools

import games
import numpy as np
import pytest
import torch
from adapter_games import Errand, Locks, Offset, Reach, Shifts, Walk, open_values
from doc_examples import run_page
from gymnasium import spaces
from interrupting import check_interrupts
from learning_task import LEARNED, NOT_LEARNED, Cues, ShiftedCues
from mpe2 import simple_v3
from skrl.envs.wrappers.torch import wrap_env
from skrl.models.torch import CategoricalMixin, GaussianMixin, Model
from skrl.multi_agents.torch.ippo import IPPO
from skrl.multi_agents.torch.mappo import MAPPO
from skrl.utils.spaces.torch import unflatten_tensorized_space

import vecenv
from vecenv.adapters.skrl import wrap
from vecenv.faults import Inject

torch.set_num_threads(1)

PAGE = run_page("trainers/skrl.md", 1)
AGENT = "agent_0"
QUIET = {"write_interval": 0, "checkpoint_interval": 0}


def make(game, num_envs=2, **settings):
    return vecenv.make(game, num_envs, **{"workers": 0, "seed": 0, **settings})


def train(env, steps, kind=MAPPO, **settings):
    torch.manual_seed(0)
    return PAGE["train"](env, steps, kind, experiment=dict(QUIET), **settings)


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page("trainers/skrl.md")["envs"].stats.summary()["steps"] == 512


def score(game, kind, **settings):
    """The runner raises on a masked action."""
    with make(game, 16, **settings) as envs:
        train(wrap(envs, masks=True), 320, kind, learning_rate=0.05, discount_factor=0.5)
        return envs.stats.recent()


@pytest.mark.parametrize(("kind", "truncate"), [(IPPO, False), (MAPPO, True)])
def test_it_learns_through_a_crash(kind, truncate):
    crash = Inject("crash", step=2, episode=20, env_ids=1, once=True)
    options = {"game_kwargs": {"truncate": truncate}, "transforms": [crash], "copy": False}
    result = score(Cues, kind, workers=1, **options)
    assert result["faults"] and result["mean_return"] > LEARNED


def test_it_does_not_learn_from_late_observations():
    assert score(ShiftedCues, MAPPO)["mean_return"] < NOT_LEARNED


class Clock(vecenv.Game):
    """Shows 10 * episode + t, which its state negates. Env i's time is up after 3 + i steps."""

    spec = vecenv.GameSpec("ab", spaces.Box(0, 999, (1,)), spaces.Discrete(2), spaces.Box(-999, 0))
    episode = 0

    def __init__(self, terminates=False):
        self.length, self.terminates = 3 + vecenv.current_env_id(), terminates

    def reset(self, seed, options):
        self.episode, self.t = self.episode + 1, -1
        return self.step(None)

    def step(self, actions):
        self.t += 1
        now, over = 10 * self.episode + self.t, self.t == self.length
        return vecenv.Timestep([[now]] * 2, 0.0, over and self.terminates, over, state=[-now])


class Blind(CategoricalMixin, Model):
    """Notes env 0's observations."""

    def __init__(self, **given):
        Model.__init__(self, **given)
        CategoricalMixin.__init__(self)
        self.given = []

    def compute(self, inputs, role):
        self.given.append(inputs["observations"][0, -1].item())
        return torch.zeros(len(inputs["observations"]), self.num_actions), {}


class Echo(PAGE["Value"]):
    """Notes env 0's observations and states. The value of a frame is its observation."""

    given = ()

    def compute(self, inputs, role):
        self.given += ((inputs["observations"][0, -1].item(), inputs["states"][0, 0].item()),)
        return inputs["observations"][:, -1:].clone(), {}


def watched(env, steps, kind=MAPPO, index=0):
    """What one agent's policy and value were given, and its stored rewards by env."""
    agent = train(env, steps, kind, policy=Blind, value=Echo, discount_factor=0.5)
    name = env.agents[index]
    rewards = agent.memories[name].get_tensor_by_name("rewards")[:steps, :, 0]
    return agent.policies[name].given, list(agent.values[name].given), rewards.T.tolist()


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize("num_envs", [1, 2])
@pytest.mark.parametrize("kind", [IPPO, MAPPO])
def test_the_critic_gets_the_last_frame_and_the_policy_the_first(kind, num_envs, masks):
    env = wrap(make(Clock, num_envs, copy=False), masks=masks)
    acted_on, valued, rewards = watched(env, 7, kind)
    assert acted_on == [10, 11, 12, 20, 21, 22, 30]
    assert valued[:5] == [(now, -now) for now in (10, 11, 12, 13, 20)]
    assert rewards == [[0, 0, 6.5, 0, 0, 11.5, 0], [0, 0, 0, 7, 0, 0, 0]][:num_envs]


def test_an_episode_that_also_terminates_is_not_bootstrapped():
    env = wrap(make(Clock, 1, game_kwargs={"terminates": True}))
    assert watched(env, 4)[2] == [[0] * 4]


def test_a_fault_is_bootstrapped_from_the_last_good_frame():
    lose = Inject("lose", step=2, env_ids=0, once=True)
    assert watched(wrap(make(Clock, transforms=[lose])), 2)[2] == [[0, 5.5], [0, 0]]


def test_an_agent_that_is_truncated_alone_is_bootstrapped_once():
    assert watched(wrap(make(Shifts, 1)), 4, index=1)[2] == [[1, 1 + 6, 0, 0]]


def test_other_envs_and_a_user_who_declines_keep_skrls_own_behaviour():
    wrap(make(Clock))
    assert watched(wrap(make(Clock, 1), bootstrap=False), 4)[2] == [[0] * 4]
    theirs = wrap_env(simple_v3.parallel_env(max_cycles=2), "pettingzoo")
    theirs.reset()
    assert len(watched(theirs, 3)[1]) == 3  # once for each action, and never to bootstrap


@pytest.mark.parametrize("pad", [False, True])
def test_unlike_agents_with_continuous_actions_train(pad):
    class Policy(GaussianMixin, Model):
        def __init__(self, **given):
            Model.__init__(self, **given)
            GaussianMixin.__init__(self, clip_actions=True)
            self.net = torch.nn.Linear(self.num_observations, self.num_actions)

        def compute(self, inputs, role):
            return self.net(inputs["observations"]), {"log_std": torch.zeros(self.num_actions)}

    options = {"continuous_actions": True, "max_cycles": 5}
    env = wrap(make("mpe:simple_speaker_listener", game_kwargs=options, pad=pad))
    train(env, 20, policy=Policy)
    assert env.runner.stats.summary()["episodes"] == 8


def test_nested_spaces_are_laid_out_as_skrl_reads_them():
    env = wrap(make(games.Mirror, 3))
    env.reset()
    # a.b, a.m, f, z[0] and z[1]
    rows = torch.tensor([[7, 8, 1, 4 + row, 0.5, row, 1, 0, 0, 1] for row in range(3)])
    actions = {"x": rows, "y": rows.flip(0)}
    obs = env.step(actions)[0]
    seen = unflatten_tensorized_space(env.observation_space("x"), obs["x"])
    chosen = unflatten_tensorized_space(env.action_space("x"), actions["x"])
    given = env.runner.observe().obs
    assert seen["a"]["m"].tolist() == chosen["a"]["m"].tolist() == given["a"]["m"][:, 0].tolist()
    assert seen["z"][0].tolist() == (chosen["z"][0] - 1).tolist()
    assert seen["z"][1].flatten(1).tolist() == chosen["z"][1].tolist()
    assert torch.equal(env.state()["x"], obs["y"])


@pytest.mark.parametrize(
    ("actions", "sizes"), [("branches", [2, 3]), ("bits", [2, 2]), ("nested", [2, 3])]
)
def test_masks_beyond_discrete_have_a_flag_for_each_logit(actions, sizes):
    env = wrap(make(functools.partial(Locks, actions)), masks=True)
    seen = unflatten_tensorized_space(env.observation_space(AGENT), env.reset()[0][AGENT])
    assert seen["action_mask"].tolist() == [open_values(0, sizes)] * 2


def test_a_game_without_a_state_gets_all_observations():
    env = wrap(make(games.Unlike))
    obs = env.reset()[0]
    assert torch.equal(env.state()["tank_0"], torch.cat(list(obs.values()), dim=1))
    assert spaces.flatdim(env.state_space("tank_0")) == 17


@pytest.mark.parametrize(
    "settings",
    [{}, {"copy": False, "autoreset": "disabled"}, {"workers": 1, "standby": 1}],
)
def test_results_are_columns_that_no_later_step_changes(settings):
    env = wrap(make(Walk, infos="all", **settings))
    env.reset()
    steps = [(*env.step({AGENT: torch.tensor([[t % 3], [1]])}), env.state()) for t in range(4)]
    env.close()
    obs, rewards, ends, cuts, infos, states = (
        [each[AGENT] for each in kind] for kind in zip(*steps, strict=True)
    )
    assert [one.tolist() for one in obs] == [[[t], [t]] for t in (1, 2, 0, 1)]
    assert all(map(torch.equal, obs, states)) and not any(one.any() for one in cuts)
    assert [one.tolist() for one in rewards] == [[[t], [1]] for t in (0, 1, 2, 0)]
    assert [one.tolist() for one in ends] == [[[t == 2]] * 2 for t in range(4)]
    assert [info["t"][0] for info in infos] == [1, 2, 0, 1]


def test_actions_count_from_zero_and_bad_ones_are_refused():
    env = wrap(make(Offset))
    env.reset()
    assert env.action_space(AGENT) == spaces.MultiDiscrete([2, 3])
    for bad in ({}, {AGENT: torch.zeros(2, 1)}, {AGENT: torch.zeros(4)}, [0, 0]):
        with pytest.raises(vecenv.ActionError, match="a row for each of the 2 envs"):
            env.step(bad)
    assert env.step({AGENT: torch.tensor([[0, 0], [1, 2]])})[1][AGENT].tolist() == [[9], [12]]


def test_a_masked_action_names_the_option_that_shows_the_masks():
    env = wrap(make("mock:battle"))
    env.reset()
    with pytest.raises(vecenv.ActionError, match="is masked; pass masks=True"):
        env.step(dict.fromkeys(env.agents, torch.zeros(2, 1)))


def test_an_interrupt_at_any_line_loses_no_step_and_a_reset_follows():
    env = wrap(make(lambda: Walk(2)))
    check_interrupts(
        lambda: env.reset()[0][AGENT][0].item(),
        lambda: env.step({AGENT: np.zeros(2, int)})[0][AGENT][0].item(),
    )


def test_only_games_with_a_render_mode_are_drawn():
    for mode in (None, "rgb_array"):
        env = wrap(make(Walk, game_kwargs={"render_mode": mode}))
        env.reset()
        assert len(env.render() or ()) == (2 if mode else 0)


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        (Errand, {}, "is a Sequence, but skrl"),
        (Reach, {"masks": True}, "this game has none"),
        (Walk, {"masks": "yes"}, "masks"),
        (Walk, {"device": "abacus"}, "cannot use the device"),
    ],
)
def test_what_cannot_work_is_refused(game, options, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        wrap(make(game), **options)
