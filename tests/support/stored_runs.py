"""The runs behind the checkpoints, traces and pickles in tests/data/stored.

    python tests/support/stored_runs.py FOLDER

That stores them, and the values that each run went on to show, with whichever vecenv is first on
PYTHONPATH. Do it in a new folder for each new version of a format. Stored files are never renewed,
so the games and runs here must not change; add new ones instead.
"""

import json
import pickle
import random
import sys
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from seen import Policy, branch_sizes, contents, digest, plain, rollout_contents, statistics

import vecenv
from vecenv.faults import Inject
from vecenv.rollout import Collector, Normaliser, gae

FAMILY = vecenv.Family("quest", last=["depth"], summed=["gems"], outcome="won", draws=True)
LENGTH = 5  # of every episode
NESTED = Dict(far=Tuple([Box(0, 9, (2,), np.uint8), Discrete(4, start=1)]), near=Box(0, 9, ()))


def spaces_of(form, size):
    """An agent's observation space and action space."""
    return {
        "plain": (Box(0, 9, (size,)), Discrete(size + 1)),
        "branches": (Box(0, 9, (size,)), Dict(keys=MultiBinary(2), stick=MultiDiscrete([2, 3]))),
        "nested": (NESTED, Tuple([Box(0, 9, (2,)), Discrete(3)])),
        "text": (Dict(heard=Text(9), seen=Box(0, 9, (size,))), Discrete(3)),
    }[form]


class Quest(vecenv.Game):
    """All that it shows follows from all that the episode was given, and from `bonus`."""

    bonus = 0

    def __init__(self, form="plain", sizes=(2, 2)):
        sights, moves = zip(*[spaces_of(form, size) for size in sizes], strict=True)
        agents = ["knight", "thief", "monk"][: len(sizes)]
        self.spec = vecenv.GameSpec(agents, sights, moves, Box(0, 9, (len(sizes),), np.float64))

    def reset(self, seed, options):
        self.t, self.luck = 0, self.luck if seed is None else random.Random(seed)
        self.stir(options)
        return self.show()

    def step(self, actions):
        self.t += 1
        self.stir(actions)
        info = {name: self.luck.randrange(-1, 3) for name in ("depth", "gems", "won")}
        rewards = [self.luck.randrange(9) / 4 for _ in actions]
        return self.show()._replace(rewards=rewards, terminated=self.t == LENGTH, info=info)

    def stir(self, given):
        self.luck.seed(digest(plain([self.luck.random(), given, self.bonus])))
        return self.t

    def set_bonus(self, bonus):
        self.bonus = bonus

    def show(self):
        spec = self.spec
        return vecenv.Timestep(
            list(map(self.value, spec.observation_spaces)),
            state=self.value(spec.state_space),
            avail_actions=list(map(self.mask, spec.action_spaces)),
            acting=[index != self.t % 4 for index in range(len(spec.agents))],
        )

    def value(self, space):
        if isinstance(space, (Dict, Tuple)):
            return each_part(self.value, space)
        if isinstance(space, Text):
            return "ab" * self.luck.randint(1, 4)
        numbers = self.luck.choices(range(1, 5), k=int(np.prod(space.shape)))
        return np.array(numbers, space.dtype).reshape(space.shape)

    def mask(self, space):
        if isinstance(space, (Dict, Tuple)):
            return each_part(self.mask, space)
        if isinstance(space, Box):
            return None
        return np.concatenate(
            [np.arange(n) != self.luck.randint(0, n) for n in branch_sizes(space)]
        )


def each_part(function, space):
    if isinstance(space, Dict):
        return {key: function(space[key]) for key in sorted(space)}
    return tuple(map(function, space))


class Quests(vecenv.BatchedGame):
    spec = Quest().spec

    def attach(self, out):
        self.out, self.games = out, [Quest() for _ in out.rewards]

    def reset(self, rows, seeds, options):
        for row, seed, own in zip(rows, seeds, options, strict=True):
            self.write(row, self.games[row].reset(seed, own))

    def step(self, rows, actions):
        for row, own in zip(rows, actions.tolist(), strict=True):
            self.write(row, self.games[row].step(own))

    def write(self, row, timestep):
        for name in ("obs", "state", "avail_actions", "acting", "rewards", "terminated"):
            getattr(self.out, name)[row] = getattr(timestep, name)


def meddle(envs, step):
    if step == 2:
        envs.set_options({"level": (1, np.arange(2, dtype=np.int16))})
        envs.set_attr("bonus", 3, 1)
    if step == 6:
        envs.call("stir", b"spoon")
        envs.set_attr("bonus", 2.5)
    if step == 7:
        envs.set_options({"level": 9}, 0)


def call_once(envs, step):
    """Version 1 did not keep a call of an earlier episode, so it lacks this run."""
    if step == 2:
        envs.call("set_bonus", 3, env_ids=1)


def tag(envs, step):
    if step in (0, 6):
        envs.set_tag(f"from {step}", step // 6)


# Each has the arguments of `make`, and may have `steps` and `before_step` too.
RUNS = {
    "plain": {},
    "no_journal": {"journal": False},
    "branch_masks": {"game_kwargs": {"form": "branches"}},
    "nested_spaces": {"game_kwargs": {"form": "nested"}},
    "text": {"game_kwargs": {"form": "text"}},
    "unlike_groups": {"game_kwargs": {"sizes": [2, 3, 2]}},
    "padded_agents": {"game_kwargs": {"sizes": [2, 3, 2]}, "pad": True},
    "padded_envs": {"game_kwargs": [{"sizes": [3, 3, 3]}, {"sizes": [2, 2]}], "pad": True},
    "batched": {"game": Quests},
    "calls": {"before_step": meddle},
    "kept_call": {"before_step": call_once},
    "standbys": {"standby": 1, "workers": None, "before_step": meddle},
    "ended_next_step": {"autoreset": "next_step", "steps": LENGTH},
    "ended_disabled": {"autoreset": "disabled", "steps": LENGTH},
    "tags_and_family": {"family": FAMILY, "before_step": tag, "steps": 12},
    "after_a_fault": {"transforms": [Inject("lose", step=2, episode=2, env_ids=0)], "steps": 9},
}


def game_of(run):
    return RUNS[run].get("game", Quest)


def make(run, **changes):
    settings = {"game": Quest, "num_envs": 2, "workers": 0, "seed": 7, "journal": True, **RUNS[run]}
    for name in ("steps", "before_step"):
        settings.pop(name, None)
    return vecenv.make(**settings | changes, start_method="fork")


def play(envs, steps, before_step=lambda envs, step: None):
    policy, batches = Policy(envs), []
    for step in range(steps):
        before_step(envs, step)
        if envs.autoreset == "disabled" and not envs.observe().acting.any():
            envs.reset()
        batches.append(envs.step(policy(envs.observe())))
    return batches


def frames(batch):
    names = ("obs", "action_masks", "alive", "acting")
    groups = [[getattr(group, name) for name in names] for group in batch.groups.values()]
    return digest(plain([groups, batch.state]))


def going_on(envs):
    """What a runner shows now, and from here to beyond the end of its next episodes."""
    return {
        "frames": frames(envs.observe()),
        "statistics": digest(statistics(envs)),
        "next steps": [digest(contents(batch)) for batch in play(envs, 2 * LENGTH + 1)],
        "statistics then": digest(statistics(envs)),
    }


def replayed(run, path):
    return [digest(contents(batch)) for batch in vecenv.replay(path, game_of(run), trust=True)]


def store_run(run, folder):
    values = {}
    with make(run) as envs:
        envs.reset()
        play(envs, RUNS[run].get("steps", 8), RUNS[run].get("before_step", lambda *_: None))
        (folder / f"{run}.state.json").write_text(json.dumps(state := envs.state_dict()) + "\n")
        if RUNS[run].get("journal", True):
            envs.save_trace(trace := folder / f"{run}.trace.json", 1)
            trace.write_text(json.dumps(json.loads(trace.read_text())) + "\n")
            values["trace"] = replayed(run, trace)
        else:  # the loaded run goes its own way
            envs.load_state_dict(state)
        values["state"] = going_on(envs)
    return values


def advantages(rollout):
    """In short binary fractions, so that no order of adding rounds otherwise."""
    values = rollout.obs[..., 0]
    results = gae(rollout, values, values[0], values + 1, gamma=0.5, lam=0.5)
    return digest(plain(results))


def store_pickles(folder):
    with make("after_a_fault", family=FAMILY, workers=1, max_episode_steps=4) as envs:
        envs.set_tag("easy")
        rollout = Collector(envs, Policy(envs)).collect(7)
        try:
            envs.call("stir", env_ids=1)
        except vecenv.GameError as caught:
            error = caught
        normaliser = Normaliser((2,), clip=1.0)
        normaliser.update(np.array([[0.0, 1.0], [2.0, 5.0]]))
        things = [
            *(rollout, rollout.episodes[0], rollout.episodes[0].outcome, envs.stats.faults[0]),
            *(FAMILY, envs.spec, envs.processes()[0], error, normaliser, Quest("nested").spec),
            vecenv.Timestep([np.ones(2)], 1.5, info={"gems": 2}),
        ]
    for thing in things:
        (folder / f"{type(thing).__name__}.pickle").write_bytes(pickle.dumps(thing, 4))
    return {"contents": digest(rollout_contents(rollout)), "advantages": advantages(rollout)}


def store(folder):
    folder.mkdir(parents=True)
    recorded = {run: store_run(run, folder) for run in RUNS} | {"Rollout": store_pickles(folder)}
    lines = [f"{json.dumps(name)}: {json.dumps(values)}" for name, values in recorded.items()]
    (folder / "values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    store(Path(sys.argv[1]))
