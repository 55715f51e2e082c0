"""Games drawn from a seed: any roster, spaces and endings, in every form that games return.

They use only Python's own generator and the public names, so every release can play them.
"""

import collections
import dataclasses
import random

import numpy as np
from gymnasium import spaces
from seen import branch_sizes, plain

import vecenv

FAMILY = vecenv.Family("heist", last=["alarms"], summed=["coins"], outcome="escaped", draws=True)


def draw_leaf(luck):
    shape = luck.choice([(), (1,), (3,), (2, 3)])
    return luck.choice(
        [
            spaces.Box(-9, 9, shape, np.float32),
            spaces.Box(-np.inf, np.inf, shape, np.float32),
            spaces.Box(0, np.inf, shape, np.float64),
            spaces.Box(0, 9, shape, luck.choice([np.uint8, np.int16, np.int32, np.int64])),
            spaces.Discrete(luck.randint(2, 5), start=luck.choice([0, -1, 3])),
            spaces.MultiDiscrete([2, 4]),
            spaces.MultiBinary(3),
        ]
    )


def draw_space(luck, depth=0):
    kind = luck.random() + depth * 0.15
    if kind < 0.15:
        return spaces.Dict([(key, draw_space(luck, depth + 1)) for key in "za"])
    if kind < 0.25:
        return spaces.Tuple([draw_space(luck, depth + 1) for _ in range(2)])
    return draw_leaf(luck)


def draw_agent_spaces(luck):
    observation = draw_space(luck)
    if luck.random() < 0.02:  # large enough to be lent
        observation = spaces.Box(0, 9, (1 << 15,), np.uint8)
    if luck.random() < 0.3:
        return observation, draw_space(luck)
    action = spaces.Discrete(luck.randint(2, 5), start=luck.choice([0, 0, 2]))
    if luck.random() < 0.25:
        mask = spaces.Box(0, 1, (action.n,), np.int8)
        observation = spaces.Dict(observation=observation, action_mask=mask)
    return observation, action


def draw_spec(luck):
    count = luck.randint(1, 4)
    kinds = [draw_agent_spaces(luck) for _ in range(luck.choice([1, 1, 1, 2, 3]))]
    chosen = [luck.choice(kinds) for _ in range(count)]
    return vecenv.GameSpec(
        [f"{'abcd'[index]}_{index}" for index in range(count)],
        [observation for observation, _ in chosen],
        [action for _, action in chosen],
        luck.choice([None, draw_space(luck)]),
        luck.choice([None, None, 4, 9]),
        luck.choice([None, "smac", "duel", FAMILY]),
        truncates_itself=luck.random() < 0.3,
    )


class Player:
    """What the games share. `troubles` holds the chances of a fault and, in env 0, of an error."""

    def __init__(self, design, troubles=(0, 0), global_luck=False, seed=None):
        self.declared = draw_spec(random.Random(design))
        self.size = len(self.declared.agents)
        self.luck = random if global_luck else random.Random(seed)
        self.fault_chance, self.error_chance = troubles
        self.error_chance *= vecenv.current_env_id() == 0
        self.heard, self.began, self.label = [], 0, None

    def begin(self, seed, options):
        self.began = len(self.heard)
        self.heard.append(plain([seed, options, self.label]))
        if seed is not None and self.luck is not random:
            self.luck.seed(seed)
        self.risk()

    def hear(self, actions):
        self.heard.append(plain(actions))
        self.risk()

    def risk(self):
        if self.chance(self.fault_chance):
            raise vecenv.GameFault("on cue")
        if self.chance(self.error_chance):
            raise KeyError("on cue")

    def episode(self):
        """What it has heard since its latest reset, which is the same in a game that replayed."""
        return self.heard[self.began :]

    def lose(self):
        raise vecenv.GameFault("in a call")

    def chance(self, share):
        return self.luck.random() < share

    def disguise(self, array):
        """The same numbers, as one of the things that games give in place of an array."""
        wider = np.float64 if array.dtype.kind == "f" or self.chance(0.5) else np.int64
        form = self.luck.randrange(9)
        if form == 0:
            return array.tolist()
        if form == 1:
            return array.astype(wider)
        if form == 2:
            return tuple(array) if array.ndim else array[()]
        if form == 3:
            return np.stack([array, array], -1)[..., 0]
        if form == 4:
            return array.astype(array.dtype.newbyteorder())
        return array

    def value(self, space):
        if isinstance(space, spaces.Dict):
            parts = {key: self.value(space[key]) for key in reversed(list(space))}
            if "action_mask" in parts:
                parts["action_mask"] = self.mask(space["action_mask"].shape[0])
            return collections.OrderedDict(parts) if self.chance(0.1) else parts
        if isinstance(space, spaces.Tuple):
            return self.luck.choice([list, tuple])(map(self.value, space))
        step = 0.1 if space.dtype.kind == "f" else 1
        array = np.arange(int(np.prod(space.shape))) % 5 + self.luck.randrange(4) * step
        return self.disguise(array.reshape(space.shape).astype(space.dtype))

    def mask(self, size):
        mask = np.array([self.chance(0.5) for _ in range(size)])
        mask[self.luck.randrange(size)] = not self.chance(self.error_chance)
        return self.disguise(mask)

    def mask_for(self, space):
        masked = isinstance(space, spaces.Discrete) and self.chance(0.8)
        return self.mask(space.n) if masked else None

    def flags(self, share):
        return self.disguise(np.array([self.chance(share) for _ in range(self.size)]))

    def reward(self):
        kind = self.luck.choice([float, int, np.float32, np.float64, np.int64, np.array])
        return kind(self.luck.randrange(-9, 30) * 0.1)

    def info(self):
        keys = ["battle_won", "dead_allies", "alarms", "coins", "escaped", "duel_result", "other"]
        info = {key: self.reward() for key in keys if self.chance(0.4)}
        return {"a_0": info, "list": [1, np.ones(2)]} if self.chance(0.2) else info

    def global_state(self):
        space = self.declared.state_space
        return None if space is None else self.value(space)


class Native(Player, vecenv.Game):
    @property
    def spec(self):
        return self.declared

    def reset(self, seed, options):
        self.begin(seed, options)
        return self.show()

    def step(self, actions):
        self.hear(actions)
        step = self.show()._replace(
            rewards=self.luck.choice([self.reward(), [self.reward() for _ in actions]]),
            terminated=self.ending(),
            truncated=self.ending(),
            done=self.luck.choice([None] * 12 + [False, np.False_, True]),
        )
        if self.chance(self.error_chance):
            wrong = [{"obs": [0] * 9}, {"rewards": "1"}, {"alive": [2] * self.size}, {"info": 3}]
            return step._replace(**self.luck.choice([*wrong, {"terminated": [True] * 7}]))
        return step

    def ending(self):
        if self.chance(0.4):
            return self.flags(0.15)
        return self.luck.choice([bool, np.bool_, int])(self.chance(0.05))

    def show(self):
        spec = self.spec
        gaps = 0 if isinstance(spec.observation_spaces[0], spaces.Dict) else 0.1
        gaps *= all(space == spec.observation_spaces[0] for space in spec.observation_spaces)
        obs = [None if self.chance(gaps) else self.value(s) for s in spec.observation_spaces]
        arrays = all(type(item) is np.ndarray and item.shape == obs[0].shape for item in obs)
        return vecenv.Timestep(
            np.array(obs) if arrays and self.chance(0.7) else obs,
            state=self.global_state(),
            avail_actions=list(map(self.mask_for, spec.action_spaces))
            if self.chance(0.7)
            else None,
            alive=self.flags(0.8) if self.chance(0.5) else None,
            acting=self.flags(0.7) if self.chance(0.3) else None,
            info=self.info() if self.chance(0.8) else None,
        )


class Branching(Native):
    """Masks every branch of its actions, flat or nested."""

    def __init__(self, design, troubles=(0, 0), global_luck=False, seed=None):
        super().__init__(design, troubles, global_luck, seed)
        keys, stick = spaces.MultiBinary(3), spaces.MultiDiscrete([2, 4], start=[0, 1])
        pad = spaces.Dict(aim=spaces.Box(0, 9, (2,)), keys=keys, menu=spaces.Discrete(3, start=1))
        kinds = random.Random(design).sample([keys, stick, pad, spaces.Tuple([stick, pad])], 2)
        actions = [kinds[index * design % 2] for index in range(self.size)]
        self.declared = dataclasses.replace(
            self.declared, observation_space=spaces.Box(0, 9, (3,)), action_space=actions
        )

    def mask_for(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self.mask_for(space[key]) for key in sorted(space)}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self.mask_for, space))
        if isinstance(space, spaces.Box) or self.chance(0.2):
            return None
        return np.concatenate([np.array(self.mask(size), bool) for size in branch_sizes(space)])


class Sized(Native):
    """Has an agent for each of `sizes`, with spaces of that size, so that it can be padded."""

    def __init__(self, design, sizes, troubles=(0, 0), global_luck=False, seed=None):
        super().__init__(design, troubles, global_luck, seed)
        self.size = len(sizes)
        sights = [spaces.Box(0, 9, (size, 2)) for size in sizes]
        if design % 5 < 2:
            sights = [spaces.Dict(far=sight, near=spaces.Discrete(9)) for sight in sights]
        self.declared = dataclasses.replace(
            self.declared,
            agents=[f"a_{index}" for index in range(self.size)],
            observation_space=sights,
            action_space=[
                spaces.Discrete(size + 1) if design % 4 else spaces.Box(0, 9, (size,))
                for size in sizes
            ],
            state_space=spaces.Box(0, 9, (sum(sizes),)),
            family=FAMILY,
        )


class Zoo(Player):
    def __init__(self, design, troubles=(0, 0), global_luck=False, seed=None):
        super().__init__(design, troubles, global_luck, seed)
        self.possible_agents = list(self.declared.agents)
        if self.declared.state_space is not None:
            self.state_space, self.state = self.declared.state_space, self.global_state

    def observation_space(self, agent):
        return self.declared.observation_spaces[self.possible_agents.index(agent)]

    def action_space(self, agent):
        return self.declared.action_spaces[self.possible_agents.index(agent)]

    def agent_infos(self, agents):
        infos = {agent: self.info() if self.chance(0.3) else {} for agent in agents}
        for agent in agents if self.chance(0.6) else ():
            if (mask := self.mask_for(self.action_space(agent))) is not None:
                infos[agent]["action_mask"] = mask
            infos[agent]["TimeLimit.truncated"] = self.chance(0.2)
        return infos

    def endings(self, agents, share):
        everyone = self.chance(share / 2)
        kind = self.luck.choice([bool, np.bool_])
        return {agent: kind(everyone or self.chance(share)) for agent in agents}


class Parallel(Zoo):
    """Agents arrive, leave, vanish without a flag, and stay in the dicts after leaving."""

    def reset(self, seed=None, options=None):
        self.begin(seed, options)
        self.agents = self.possible_agents[: self.luck.choice([1, 9, 9])]
        return self.look(self.agents), self.agent_infos(self.agents)

    def step(self, actions):
        self.hear(actions)
        shown = [a for a in self.possible_agents if a in self.agents or self.chance(0.3)]
        shown = shown[::-1] if self.chance(0.2) else shown
        ends, cuts = self.endings(shown, 0.06), self.endings(shown, 0.04)
        self.agents = [a for a in shown if not (ends[a] or cuts[a] or self.chance(0.02))]
        rewards = {agent: self.reward() for agent in shown if self.chance(0.95)}
        return self.look(shown), rewards, ends, cuts, self.agent_infos(shown)

    def look(self, agents):
        return {agent: self.value(self.observation_space(agent)) for agent in agents}


class TurnBased(Zoo):
    def reset(self, seed=None, options=None):
        self.begin(seed, options)
        self.agents = list(self.possible_agents)
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "tt")
        self.next_turn()

    def step(self, action):
        self.hear(action)
        if action is None:
            self.agents.remove(self.agent_selection)
        else:
            self.rewards = {agent: self.reward() for agent in self.agents}
            self.terminations = self.endings(self.agents, 0.08)
            self.truncations = self.endings(self.agents, 0.03)
        self.next_turn()

    def next_turn(self):
        gone = [
            agent for agent in self.agents if self.terminations[agent] or self.truncations[agent]
        ]
        self.agent_selection = self.luck.choice(gone or self.agents)
        self.infos = self.agent_infos(self.agents)

    def observe(self, agent):
        return self.value(self.observation_space(agent))


class Single(Player):
    """A Gymnasium env with one agent."""

    n_agents = 1

    def __init__(self, design, troubles=(0, 0), global_luck=False, seed=None):
        super().__init__(design, troubles, global_luck, seed)
        self.observation_space = self.declared.observation_spaces[0]
        self.action_space = self.declared.action_spaces[0]

    def reset(self, seed=None, options=None):
        self.begin(seed, options)
        return self.value(self.observation_space), self.masked_info()

    def step(self, action):
        self.hear(action)
        ends = np.bool_(self.chance(0.15)), self.chance(0.05)
        return self.value(self.observation_space), self.reward(), *ends, self.masked_info()

    def masked_info(self):
        mask = self.mask_for(self.action_space)
        extra = {"TimeLimit.truncated": self.chance(0.3)} if mask is None else {"action_mask": mask}
        return self.info() | extra


class Team(Player):
    """A Gymnasium env with a tuple of agents."""

    max_steps = 6

    def __init__(self, design, troubles=(0, 0), global_luck=False, seed=None):
        super().__init__(design, troubles, global_luck, seed)
        self.observation_space = spaces.Tuple(self.declared.observation_spaces)
        self.action_space = spaces.Tuple(self.declared.action_spaces)

    def reset(self, seed=None, options=None):
        self.begin(seed, options)
        self.t = 0
        return self.value(self.observation_space), self.info()

    def step(self, actions):
        self.hear(actions)
        self.t += 1
        ends = self.t == self.max_steps or self.flags(0.1)
        rewards = [self.reward() for _ in actions]
        return self.value(self.observation_space), rewards, ends, False, self.info()


class Batched(Player, vecenv.BatchedGame):
    """Each instance has a generator of its own, so that the number of workers does not matter."""

    def __init__(self, design, size=3, troubles=(0, 0), global_luck=False, seed=None):
        super().__init__(design, troubles, global_luck, seed)
        self.size, sight = size, spaces.Box(0, 9, (size - 1,))
        self.spec = vecenv.GameSpec(
            "abcd"[:size], sight, spaces.Discrete(size), spaces.Discrete(9), 7, FAMILY
        )

    def attach(self, out):
        self.out, self.lucks = out, [random.Random(0) for _ in out.rewards]

    def reset(self, rows, seeds, options):
        self.heard.append(plain([rows, list(seeds), list(options)]))
        for row, seed in zip(rows, seeds, strict=True):
            if seed is not None:
                self.lucks[row].seed(seed)
        return self.show(rows)

    def step(self, rows, actions):
        self.heard.append(plain([rows, actions.shape, actions.dtype.str]))
        infos = self.show(rows)
        for row in rows:
            self.out.rewards[row] = [self.lucks[row].random() for _ in range(self.size)]
            self.out.terminated[row] = [self.lucks[row].random() < 0.2 for _ in range(self.size)]
        return infos

    def show(self, rows):
        out, infos = self.out, []
        for row in rows:
            self.luck = luck = self.lucks[row]
            out.obs[row], out.state[row] = luck.random(), luck.randrange(9)
            out.alive[row] = [self.chance(0.8) for _ in range(self.size)]
            out.acting[row] = [self.chance(0.8) for _ in range(self.size)]
            out.avail_actions[row] = [
                np.array(self.mask(self.size), bool) for _ in range(self.size)
            ]
            infos.append(self.info())
        return infos
