"""What holds for all adapters that need no trainer. The torch suite has the others'."""

import numpy as np
import pytest
from adapter_games import Errand, Locks, Offset, Reach, Walk, assert_errand, open_values
from gymnasium import spaces
from interrupting import check_interrupts
from xuance_stand_in import Skirmish

import vecenv
from vecenv.adapters import ding, gymnasium, onpolicy, pettingzoo
from vecenv.adapters.rllib.dicts import DictRunner
from vecenv.faults import Inject
from vecenv.spec.nested import at

AGENT = "agent_0"
KINDS = [("branches", [2, 3]), ("bits", [2, 2]), ("nested", [2, 3])]


def runner(game, **settings):
    return vecenv.make(game, 2, **{"workers": 0, "seed": 0, **settings})


def launched(envs, **options):
    manager = ding.wrap(envs, **options)
    manager.launch()
    return manager


class Tensor:
    """Acts as one of torch's that has a gradient."""

    def __init__(self, value):
        self.value = np.array(value)

    def __array__(self, *args, **kwargs):
        raise RuntimeError("cannot call numpy() on a tensor that requires grad")

    def detach(self):
        return self

    def cpu(self):
        return self.value


# Each gives `reset`, and `step` for an action per env. Both show env 0's observation first.


def through_gymnasium(game, **settings):
    env = gymnasium.wrap(runner(game, **settings))

    def step(actions):
        obs, rewards, _, _, info = env.step(actions)
        return (
            obs[0],
            rewards.tolist(),
            {key: column[0] for key, column in info.items() if key == "t"},
        )

    return lambda: env.reset()[0][0], step


def through_onpolicy(game, **settings):
    env = onpolicy.wrap(runner(game, **settings))

    def step(actions):
        obs, _, rewards, _, infos, _ = env.step([[action] for action in actions])
        return obs[0, 0], rewards.ravel().tolist(), infos[0][0]

    return lambda: env.reset()[0][0, 0], step


def through_pettingzoo(game, **settings):
    env = pettingzoo.wrap(runner(game, **settings))

    def step(actions):
        obs, rewards, _, _, infos = env.step({AGENT: actions})
        return at(obs[AGENT], 0), rewards[AGENT].tolist(), at(infos[AGENT], 0)

    return lambda: at(env.reset()[0][AGENT], 0), step


def through_ding(game, **settings):
    manager = launched(runner(game, **settings))

    def step(actions):
        steps = manager.step(dict(enumerate(actions)))
        return steps[0].obs, [one.reward.item() for one in steps.values()], steps[0].info

    return lambda: manager.reset() or manager.ready_obs[0], step


def through_rllib(game, **settings):
    dicts = DictRunner(runner(game, **settings), False, False)

    def step(actions):
        steps = dicts.step([{AGENT: action} for action in actions], [0, 1])
        rewards = [one.rewards[AGENT] for one in steps]
        return steps[0].obs[AGENT], rewards, steps[0].infos.get("__common__", {})

    return lambda: dicts.begin([0, 1])[0].obs[AGENT], step


def through_xuance(game, **settings):
    envs = vecenv.DummyVecMultiAgentEnv([game] * 2, 0, **settings)

    def step(actions):
        obs, rewards, _, _, infos = envs.step([{AGENT: action} for action in actions])
        return obs[0][AGENT], [one[AGENT] for one in rewards], infos[0]

    return lambda: envs.reset()[0][0][AGENT], step


ADAPTERS = [
    through_gymnasium,
    through_onpolicy,
    through_pettingzoo,
    through_ding,
    through_rllib,
    through_xuance,
]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_standby_games_change_nothing_that_a_trainer_sees(adapter):
    def played(**settings):
        reset, step = adapter(Walk, **settings)
        return repr([reset(), *[step([1, 2]) for _ in range(3)], reset(), step([2, 1])])

    assert played(workers=1, standby=1, start_method="fork") == played()


@pytest.mark.parametrize("game", [Walk, Reach])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_numbers_arrays_of_one_and_tensors_are_alike_as_actions(adapter, game):
    reset, step = adapter(game)
    for forms in (
        [1, 2],
        [np.array([1]), np.array([2])],
        [np.array([1]), 2],
        [Tensor(1), Tensor(2)],
        [Tensor([1]), Tensor([2])],
    ):
        reset()
        assert step(forms)[1] == [1, 2]
    with pytest.raises(vecenv.ActionError):
        step([np.array([1, 1]), 2])
    assert step([1, 2])[0] == 2


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_every_steps_info_arrives_unless_the_user_chose_otherwise(adapter):
    asked = {"infos": "all"} if adapter is through_pettingzoo else {}
    for settings, expected in ((asked, 1), ({"infos": "final"}, None), ({"infos": "none"}, None)):
        reset, step = adapter(Walk, **settings)
        reset()
        assert step([0, 0])[2].get("t") == expected


def test_a_restarted_worker_still_sends_every_info():
    crash = Inject("crash", step=1, env_ids=0, once=True)
    env = gymnasium.wrap(runner(Walk, workers=1, transforms=[crash]))
    env.reset()
    assert env.step([0, 0])[3].all()
    assert env.step([0, 0])[4]["t"].tolist() == [1, 1]
    env.close()


@pytest.mark.parametrize(
    ("adapter", "settings"),
    [
        (through_gymnasium, {}),
        (through_onpolicy, {"autoreset": "next_step"}),
        (through_ding, {"autoreset": "next_step"}),
        (through_pettingzoo, {"autoreset": "next_step"}),
        (through_xuance, {}),
    ],
)
def test_an_interrupt_at_any_line_loses_no_step_and_a_reset_follows(adapter, settings):
    reset, step = adapter(lambda: Walk(2), **settings)
    check_interrupts(lambda: reset().item(), lambda: step([0, 0])[0].item())


@pytest.mark.parametrize(("actions", "sizes"), KINDS)
def test_masks_beyond_discrete(actions, sizes):
    def game():
        return Locks(actions)

    def move(masks):
        return (masks["move"] if actions == "nested" else masks).tolist()

    first, second = (open_values(t, sizes) for t in (0, 1))
    env = gymnasium.wrap(runner(game))
    env.reset()
    assert move(env.action_masks()) == [first] * 2

    masks = pettingzoo.wrap(runner(game)).reset()[1][AGENT]["action_mask"]
    assert move(masks) == [[0, 0] if actions == "bits" else first] * 2

    manager = launched(runner(game), team=True)
    assert move(manager.ready_obs[0]["action_mask"]) == [first]
    obs = manager.step(manager.random_action())[1].obs
    assert move(obs["action_mask"]) == [second] and obs in manager.observation_space

    dicts = DictRunner(runner(game), True, False)
    obs = dicts.begin([0, 1])[1].obs[AGENT]
    assert move(obs["action_mask"]) == first and obs in dicts.observation_spaces[AGENT]

    envs = vecenv.DummyVecMultiAgentEnv([game], 0)
    envs.reset()
    shown = []
    for _ in range(3):
        info = envs.step([{AGENT: envs.action_space[AGENT].sample()}])[4][0]
        shown.append(envs.buf_avail_actions[0][AGENT].tolist())
    assert shown[0] == second and info["reset_avail_actions"][AGENT].tolist() == first


def test_a_bare_xuance_envs_branch_masks_are_passed_on():
    class Branching(Skirmish):
        def __init__(self, **options):
            super().__init__(**options)
            self.action_space = dict.fromkeys(self.agents, Locks().action_space)

        def avail_actions(self):
            return dict.fromkeys(self.agents, np.array(open_values(1)))

    envs = vecenv.DummyVecMultiAgentEnv([Branching], 0)
    envs.reset()
    assert envs.buf_avail_actions[0][envs.agents[0]].tolist() == open_values(1)


@pytest.mark.parametrize(
    "adapter", [through_ding, through_pettingzoo, through_rllib, through_xuance]
)
def test_parts_that_are_no_arrays_arrive_as_the_game_gave_them(adapter):
    reset, step = adapter(Errand)
    assert_errand(reset(), 0)
    for t in (1, 2, 0 if adapter is through_pettingzoo else 3):
        assert_errand(step([0, 0])[0], t)


@pytest.mark.parametrize("specific", [False, True])
def test_dings_flat_state_leaves_out_what_is_no_number(specific):
    manager = launched(runner(Errand), team=True, agent_specific_state=specific)
    obs = manager.step({0: [0]})[0].obs
    assert obs["global_state"].tolist() == ([[1, 1]] if specific else [1])
    assert obs["agent_state"]["order"] == ("go1",) and obs in manager.observation_space


def test_onpolicy_refuses_what_is_no_number():
    with pytest.raises(vecenv.ConfigError, match=r"observation\['items'\] is a Sequence, but"):
        onpolicy.wrap(runner(Errand))


def test_empty_options_clear_earlier_ones():
    manager, dicts = launched(runner(Walk)), DictRunner(runner(Walk), False, False)
    for options in ({"level": 1}, {}):
        manager.reset({0: options})
        dicts.begin([0], None, options)
        for envs in (manager.runner, dicts.runner):
            assert envs.get_attr("given", 0)[0][-1] == options


def test_rllibs_envs_have_their_own_bounds():
    dicts = DictRunner(runner(Reach), False, False)
    highs = [[each[AGENT].high.item() for each in pair] for pair in dicts.spaces_by_env]
    assert highs == [[10, 1], [20, 2]]


class Uneven(vecenv.Game):
    """Its agents have equal bounds in env 0 only, so in env 1 they form two groups."""

    def __init__(self):
        seen = [spaces.Box(0, high, (1,)) for high in (1, 1 + vecenv.current_env_id())]
        self.spec = vecenv.GameSpec(["red", "blue"], seen, spaces.Discrete(3))

    def reset(self, seed, options):
        return vecenv.Timestep(np.zeros((2, 1), np.float32))

    def step(self, actions):
        return self.reset(None, None)


def test_rllibs_masks_are_declared_in_an_env_whose_agents_group_differently():
    dicts = DictRunner(runner(Uneven), True, False)
    for step, (seen, _) in zip(dicts.begin([0, 1]), dicts.spaces_by_env, strict=True):
        for agent in ("red", "blue"):
            assert "action_mask" in step.obs[agent] and step.obs[agent] in seen[agent]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_multidiscrete_actions_with_a_start_reach_the_game_in_its_own_range(adapter):
    reset, step = adapter(Offset)
    reset()
    first = [0, 0] if adapter is through_onpolicy else Offset.action_space.start
    assert step(list(np.array([[0, 0], [1, 2]]) + first))[1] == [9, 12]
    for width in (1, 3):
        with pytest.raises(vecenv.ActionError):
            step([np.ones(width, int)] * 2)


def test_onpolicy_declares_actions_that_count_from_zero():
    assert onpolicy.wrap(runner(Offset)).action_space == [spaces.MultiDiscrete([2, 3])]


@pytest.mark.parametrize("name", ["gymnasium", "pettingzoo", "ding"])
def test_a_trainer_s_int_seed_numbers_the_ranks_envs_as_one_run(name):
    def seeds(num_envs, rank):
        with vecenv.make("mock:battle", num_envs, workers=0, rank=rank) as envs:
            if name == "ding":
                (manager := ding.wrap(envs)).seed(7)
                manager.launch()
            else:
                {"gymnasium": gymnasium, "pettingzoo": pettingzoo}[name].wrap(envs).reset(seed=7)
            return list(envs.seeds)

    assert seeds(2, 0) + seeds(2, 1) == seeds(4, 0)
