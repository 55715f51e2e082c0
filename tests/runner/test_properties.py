"""Random spaces, rosters and call orders, against a model that steps one env at a time."""

import numpy as np
import pytest
from conformance import assert_same
from gymnasium import spaces

import vecenv


def random_space(rng, depth=0):
    shape = tuple(rng.integers(1, 4, rng.integers(0, 3)).tolist())
    kind = rng.integers(7 if depth < 2 else 5)
    if kind == 0:
        return spaces.Box(-5, 5, shape, rng.choice([np.float32, np.float64, np.int16]))
    if kind == 1:
        return spaces.Box(0, 255, (*shape, 3000) if rng.random() < 0.3 else shape, np.uint8)
    if kind == 2:
        return spaces.Discrete(rng.integers(1, 6), start=rng.integers(-2, 3))
    if kind == 3:
        return spaces.MultiDiscrete(rng.integers(1, 5, shape or 2))
    if kind == 4:
        return spaces.MultiBinary(shape or 3)
    parts = [random_space(rng, depth + 1) for _ in range(rng.integers(1, 4))]
    if kind == 5:
        return spaces.Tuple(parts)
    return spaces.Dict(list(zip(rng.permutation(list("xyz")).tolist(), parts, strict=False)))


def draw(space, rng):
    """A value of the space, with dict keys in any order."""
    if isinstance(space, spaces.Dict):
        return {key: draw(space[key], rng) for key in rng.permutation(list(space)).tolist()}
    if isinstance(space, spaces.Tuple):
        return tuple(draw(part, rng) for part in space)
    if isinstance(space, spaces.Discrete):
        return int(space.start + rng.integers(space.n))
    if isinstance(space, spaces.Box):
        return np.asarray(rng.uniform(space.low, space.high)).astype(space.dtype)
    return rng.integers(getattr(space, "nvec", 2), size=space.shape)


def walk(space, function, value):
    if isinstance(space, spaces.Dict):
        return {key: walk(space[key], function, value and value[key]) for key in space}
    if isinstance(space, spaces.Tuple):
        return tuple(walk(part, function, value and value[i]) for i, part in enumerate(space))
    return np.asarray(function(space, value))


def at(space, value, *index):
    return walk(space, lambda _, array: array[index], value)


def stored(space, value):
    """A value as its arrays hold it; `None` as zeros."""
    return walk(space, lambda s, x: np.full(s.shape, 0 if x is None else x, s.dtype), value)


class Random:
    """A PettingZoo parallel env whose agents come and go. It keeps the actions that it is given."""

    def __init__(self, design):
        rng = np.random.default_rng(design)
        kinds = [(random_space(rng), random_space(rng)) for _ in range(rng.integers(1, 4))]
        self.possible_agents = [f"unit_{index}" for index in range(rng.integers(1, 6))]
        self.spaces = {agent: kinds[rng.integers(len(kinds))] for agent in self.possible_agents}
        self.state_space = random_space(rng)
        self.global_state, self.given = None, None

    def observation_space(self, agent):
        return self.spaces[agent][0]

    def action_space(self, agent):
        return self.spaces[agent][1]

    def state(self):
        return self.global_state

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents = [a for a in self.possible_agents if self.rng.random() < 0.7] or ["unit_0"]
        return self.show(self.agents)

    def step(self, actions):
        assert sorted(actions) == self.agents
        self.given, rng = actions, self.rng
        terminated = {agent: rng.random() < 0.25 for agent in self.agents}
        truncated = {agent: rng.random() < 0.1 for agent in self.agents}
        staying = [agent for agent in self.agents if not (terminated[agent] or truncated[agent])]
        joining = [a for a in self.possible_agents if a not in actions and rng.random() < 0.2]
        self.agents = sorted(staying + joining)
        obs, infos = self.show(sorted([*actions, *joining]))
        return obs, {agent: float(rng.integers(9)) for agent in obs}, terminated, truncated, infos

    def show(self, agents):
        self.global_state = draw(self.state_space, self.rng)
        infos = {agent: {} for agent in agents}
        for agent in agents:
            if isinstance(space := self.action_space(agent), spaces.Discrete):
                infos[agent]["action_mask"] = self.rng.random(space.n) < 0.5
                infos[agent]["action_mask"][self.rng.integers(space.n)] = True
        return {agent: draw(self.observation_space(agent), self.rng) for agent in agents}, infos


class Model:
    """What one env should show."""

    def __init__(self, design, seed, mode):
        self.env, self.seed, self.mode = Random(design), seed, mode

    def reset(self):
        self.look(*self.env.reset(self.seed))
        self.seed, self.results, self.done, self.ended = None, ({}, {}, {}), False, False

    def look(self, obs, infos):
        self.obs, self.infos, self.state = obs, infos, self.env.state()

    def step(self, actions):
        if self.ended:
            return self.reset()
        obs, *results, infos = self.env.step({agent: actions[agent] for agent in self.env.agents})
        self.look(obs, infos)
        done = not self.env.agents
        self.final = (self.obs, self.state)
        if done and self.mode == "same_step":
            self.reset()
        self.results, self.done, self.ended = results, done, not self.env.agents

    def check(self, batch, row):
        env = self.env
        assert batch.done[row] == self.done
        assert_same(at(env.state_space, batch.state, row), stored(env.state_space, self.state))
        final_obs, final_state = self.final if self.done else ({}, None)
        shown = at(env.state_space, batch.final_state, row)
        assert_same(shown, stored(env.state_space, final_state))
        for group in batch.groups.values():
            for index, agent in enumerate(group.agents):
                space = env.observation_space(agent)
                for actual, expected in ((group.obs, self.obs), (group.final_obs, final_obs)):
                    assert_same(at(space, actual, row, index), stored(space, expected.get(agent)))
                flags = (group.rewards, group.terminated, group.truncated)
                assert [f[row, index] for f in flags] == [r.get(agent, 0) for r in self.results]
                assert group.acting[row, index] == (agent in env.agents)
                assert self.ended or group.alive[row, index] == (agent in env.agents)
                if group.avail_actions is not None:
                    mask = np.arange(group.avail_actions.shape[2]) == 0
                    if agent in env.agents:
                        mask = self.infos[agent]["action_mask"]
                    assert_same(group.avail_actions[row, index], mask)


def by_agent(spec, actions, row):
    by_group = actions if len(spec.groups) > 1 else dict.fromkeys(spec.groups, actions)
    return {
        agent: at(group.action_space, by_group[name], row, index)
        for name, group in spec.groups.items()
        for index, agent in enumerate(group.agents)
    }


@pytest.mark.parametrize("design", range(45))
def test_any_order_of_calls_matches_the_model(design):
    rng = np.random.default_rng(design)
    mode = ["same_step", "next_step", "disabled"][design % 3]
    count = int(rng.integers(1, 7))
    workers = int(rng.integers(count + 1))
    seeds = rng.integers(1000, size=count).tolist()
    models = [Model(design, seed, mode) for seed in seeds]
    settings = {"workers": workers, "seed": seeds, "autoreset": mode, "start_method": "fork"}
    stepping, checked = set(), 0

    def some(envs):
        envs = sorted(envs)
        return envs if rng.random() < 0.5 else rng.permutation(envs)[: rng.integers(4) + 1].tolist()

    def check(batch):
        nonlocal checked
        for row, env in enumerate(batch.env_ids):
            models[env].check(batch, row)
            checked += 1

    def reset(ids):
        for env in ids:
            models[env].reset()
        check(envs.reset(env_ids=ids))

    with vecenv.make(lambda: Random(design), count, copy=design % 2 == 0, **settings) as envs:
        reset(list(range(count)))
        for _ in range(60):
            idle, move = set(range(count)) - stepping, rng.random()
            ready = {env for env in idle if not (mode == "disabled" and models[env].ended)}
            if stepping and (move < 0.4 or not idle):
                batch = envs.recv(rng.integers(len(stepping)) + 1)
                stepping -= set(batch.env_ids)
                check(batch)
            elif move > 0.9 or not ready:
                ids = some(idle)
                for env, given in zip(ids, envs.get_attr("given", ids), strict=True):
                    assert (given or {}).keys() == (models[env].env.given or {}).keys()
                    for agent, action in (given or {}).items():
                        space = models[env].env.action_space(agent)
                        assert action in space
                        assert_same(stored(space, action), models[env].env.given[agent])
                reset(ids)
            else:
                ids = some(ready)
                actions = envs.sample_actions(envs.observe(ids))
                for row, env in enumerate(ids):
                    models[env].step(by_agent(envs.spec, actions, row))
                if ids == list(range(count)) and move < 0.7:
                    check(envs.step(actions))
                else:
                    envs.send(actions, ids)
                    stepping.update(ids)
    assert checked > 20
