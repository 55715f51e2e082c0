"""Plays a random game through a random order of calls, and digests the values that a user sees.

    python tests/support/random_play.py                # every digest, as recorded_values.json
    python tests/support/random_play.py TOPIC CASE     # every event of one, to compare by diff

It plays whichever vecenv is first on PYTHONPATH. No case depends on timing or on any wording. Renew
a digest only for a change of values that the changelog lists. The exception is the topic "sampler":
it alone uses `sample_actions`, whose arithmetic may change.
"""

import json
import logging
import random
import sys

import numpy as np
import random_games as games
from seen import Policy, contents, digest, plain, rollout_contents, rounded, statistics

import vecenv
from vecenv.faults import Inject
from vecenv.rollout import Collector, gae

MODES = ["same_step", "next_step", "disabled"]
SINGLE = [games.Native] * 5 + [games.Parallel] * 2 + [games.TurnBased, games.Single, games.Team]
ANY = [*SINGLE, games.Branching, games.Batched]
MOCKS = ["mock:battle", "mock:football"]


class Session:
    """Each method is one thing that a user does. It notes what came of it."""

    def __init__(self, case, luck, choices):
        self.case, self.luck, self.game = case, luck, luck.choice(choices)
        self.events, self.kept, self.stepping = [], [], []
        self.ours, self.is_batched = self.game not in MOCKS, hasattr(self.game, "attach")
        self.may_lose = self.samples = False
        count = luck.randint(1, 5)
        self.settings = {
            "num_envs": count,
            "game_kwargs": {"design": case} if self.ours else {},
            "workers": min(luck.randint(1, 2), count) if case % 8 == 0 else 0,
            "start_method": "fork",
            "seed": case,
            "autoreset": MODES[case % 3],
            "infos": luck.choice(["final", "all", "none"]),
            "max_episode_steps": luck.choice([None, None, 5]),
            "copy": luck.random() < 0.8,
            "check_masks": luck.random() < 0.8,
            "clip_actions": luck.random() < 0.3,
            "on_error": luck.choice(["raise", "raise", "restart"]),
            "stats_window": 7,
        }

    def make(self, **settings):
        self.settings |= settings
        self.envs = vecenv.make(self.game, **self.settings)
        self.policy = self.envs.sample_actions if self.samples else Policy(self.envs)
        return self.envs

    def inject(self, kind="lose"):
        """Some envs fail once, in a step or in a reset."""
        when = self.luck.choice([{"step": 1}, {"step": 2}, {"step": 3}, {"phase": "reset"}])
        count = self.settings["num_envs"]
        env_ids = self.luck.sample(range(count), self.luck.randint(1, count))
        episode = self.luck.choice([None, 2, 3])
        self.settings["transforms"] = [
            Inject(kind, **when, episode=episode, env_ids=env_ids, once=True)
        ]
        self.may_lose = True

    def note(self, batch):
        if self.settings["copy"] and self.luck.random() < 0.3:
            self.kept.append(batch)  # to be read only at the end
        else:
            self.events.append(contents(batch))
        if self.envs.autoreset == "disabled" and batch.done.any() and self.luck.random() < 0.9:
            self.note(self.envs.reset(env_ids=batch.env_ids[batch.done]))

    def some(self, among=None):
        idle = [env for env in range(self.envs.num_envs) if env not in self.stepping]
        among = idle if among is None else among
        return self.luck.sample(among, self.luck.randint(min(len(among), 1), len(among)))

    def actions(self, env_ids=None):
        actions = self.policy(self.envs.observe(env_ids))
        self.events.append(plain(actions))
        if not isinstance(actions, np.ndarray) or not actions.size:
            return actions
        form = self.luck.randrange(12)
        if form == 0:
            actions = actions.astype(float)
            actions.flat[self.luck.randrange(actions.size)] = self.luck.choice([np.nan, 0.5, 77, 1])
        elif form == 1:
            actions = actions.astype(np.float64 if actions.dtype.kind == "f" else np.int32)
        return actions.tolist() if form == 2 else actions

    def step(self):
        self.receive(self.stepping)
        self.note(self.envs.step(self.actions()))

    def step_in_halves(self):
        self.receive(self.stepping)
        self.envs.step_async(self.actions())
        self.note(self.envs.step_wait())
        if self.samples:
            self.events.append(plain(self.envs.sample_actions()))

    def send(self):
        env_ids = self.some()
        self.envs.send(self.actions(env_ids), env_ids)
        self.stepping += env_ids
        if not self.ours or self.may_lose or self.luck.random() < 0.5:
            self.receive(self.some(self.stepping))

    def receive(self, env_ids):
        if env_ids := list(env_ids):
            self.stepping = [env for env in self.stepping if env not in env_ids]
            try:
                self.note(self.envs.recv(env_ids=env_ids))
            except vecenv.GameError as error:
                self.stepping += [env for env in env_ids if env != error.env_id]
                raise

    def options(self):
        options = self.luck.choice([None, None, {"level": self.luck.randrange(9)}])
        return options if self.ours else None

    def reset(self):
        self.receive(self.stepping)
        seed = self.luck.choice([None, None, self.luck.randrange(99)])
        self.note(self.envs.reset(seed, self.options(), self.some()))

    def reach(self):
        self.receive(self.stepping)
        if self.ours:
            label, env_ids = self.luck.randrange(9), self.some()
            self.envs.set_attr("label", label, None if self.is_batched else env_ids)
        if self.ours and not self.is_batched:
            self.events.append(self.envs.call("episode", env_ids=self.some()))

    def listen(self):
        """All that the games have heard, in earlier episodes too."""
        self.receive(self.stepping)
        if self.ours:
            self.events.append(self.envs.get_attr("heard", self.some()))

    def lose(self):
        self.receive(self.stepping)
        if self.may_lose:
            self.envs.call("lose", env_ids=self.luck.randrange(self.envs.num_envs))

    def choose_task(self):
        self.receive(self.stepping)
        self.envs.set_tag(self.luck.choice(["easy", "hard", None]), self.some())
        self.envs.set_options(self.options(), self.some())

    def move(self):
        """Go on from a checkpoint, in this runner or in one with another seed."""
        self.receive(self.stepping)
        state = json.loads(json.dumps(self.envs.state_dict()))
        if self.luck.random() < 0.7:
            self.envs.close()
            self.make(seed=self.luck.choice([self.case, 999]))
        self.note(self.envs.load_state_dict(state))
        self.events.append(statistics(self.envs))

    def attempt(self, action):
        for _ in range(4):
            try:
                return action()
            except vecenv.VecEnvError as error:
                self.events.append([type(error).__name__, getattr(error, "env_id", None)])
                if isinstance(error, vecenv.ActionError):
                    break
                action = self.recover if self.luck.random() < 0.7 else self.step

    def recover(self):
        self.receive(self.stepping)
        self.note(self.envs.reset())

    def play(self, *also, **settings):
        menu = [self.step] * 8 + [self.send] * 4 + [self.step_in_halves, self.reset, self.reach]
        self.make(**settings)
        try:
            self.attempt(self.recover)
            for _ in range(40):
                self.attempt(self.luck.choice([*menu, *also]))
            self.attempt(self.reach)
            self.events += [*map(contents, self.kept), statistics(self.envs)]
        finally:
            self.envs.close()


def calls(case, luck):
    session = Session(case, luck, [*SINGLE, games.Batched, luck.choice(MOCKS)])
    settings, workers = session.settings, session.settings["workers"]
    if session.ours:
        # With workers, an error races with the other envs' repairs, so a case has one or the other.
        troubles = luck.choice([(0, 0), (0, 0), (0.01, 0), (0, 0.02), (0.01, 0.01 * (not workers))])
        troubles = (0, 0) if session.is_batched else troubles
        global_luck = troubles == (0, 0) and luck.random() < 0.2
        if case % 16 == 0 and troubles == (0, 0) and not (global_luck or session.is_batched):
            settings |= {"recycle_after_episodes": 4, "workers": settings["num_envs"]}
        settings["game_kwargs"] |= {"troubles": troubles, "global_luck": global_luck}
        session.may_lose = troubles[0] > 0
    try:
        session.play(session.listen, session.lose, pad=luck.random() < 0.15)
    except vecenv.ConfigError:  # the groups cannot be padded
        return ["refused"]
    return session.events


def sampler(case, luck):
    session = Session(case, luck, ANY)
    session.samples = True
    session.play(*[] if session.is_batched else [session.move], journal=True)
    return session.events


def standbys(case, luck):
    session = Session(case, luck, SINGLE)
    session.settings |= {"num_envs": luck.randint(1, 2), "workers": None}
    session.settings |= luck.choice([{}, {}, {"journal": True}, {"on_fault": "resume"}])
    if "on_fault" not in session.settings and luck.random() < 0.5:
        # Only in a step: when a standby meets a fault in its reset depends on timing.
        session.settings["transforms"] = [Inject("lose", step=2, once=True)]
    session.play(session.choose_task, standby=luck.randint(1, 2))
    return session.events


def journal(case, luck):
    session = Session(case, luck, [*ANY, luck.choice(MOCKS)])
    if luck.random() < 0.5 and not session.is_batched:
        session.inject()
    session.play(session.choose_task, journal=True)
    return session.events


def resume(case, luck):
    session = Session(case, luck, [*SINGLE, games.Branching])
    if session.settings["workers"]:  # one each, since a crash would find a neighbour at any point
        session.settings["workers"] = session.settings["num_envs"]
    session.inject("crash" if session.settings["workers"] else "lose")
    if luck.random() < 0.3:  # these come again in the replay, so the episode is cut after all
        session.settings["game_kwargs"]["troubles"] = (0.02, 0)
    session.play(session.choose_task, session.lose, on_fault="resume")
    return session.events


def padded_agents(case, luck):
    session = Session(case, luck, [games.Sized])
    session.settings["game_kwargs"]["sizes"] = luck.sample(range(1, 5), luck.randint(2, 4))
    if luck.random() < 0.3:
        session.inject()
    session.play(session.listen, pad=True)
    return session.events


def padded_envs(case, luck):
    session = Session(case, luck, [games.Sized] * 4 + [games.Batched, "mock:battle"])

    def options():
        if not session.ours:
            return {"map_name": luck.choice(["3m", "8m"])}
        if session.is_batched:
            return {"design": case, "size": luck.randint(2, 4)}
        return {"design": case, "sizes": luck.choices(range(1, 5), k=luck.randint(1, 4))}

    session.settings["game_kwargs"] = [options() for _ in range(session.settings["num_envs"])]
    if luck.random() < 0.3 and not session.is_batched:
        session.inject()
    session.play(session.choose_task, pad=True, on_fault=luck.choice(["cut", "cut", "resume"]))
    return session.events


def branch_masks(case, luck):
    session = Session(case, luck, [games.Branching])
    if luck.random() < 0.3:
        session.inject()
    session.play(session.listen)
    return session.events


def figures_and_tags(case, luck):
    # PettingZoo's agents would report figures that differ, and those errors race with workers.
    session = Session(case, luck, [games.Native, games.Single, games.Team, games.Batched])
    if luck.random() < 0.3 and not session.is_batched:
        session.inject()
    duel = vecenv.Family("bout", summed=["alarms", "coins"], outcome="duel_result", duel=True)
    family = luck.choice([games.FAMILY, games.FAMILY, "smac", duel])
    session.play(*[session.choose_task] * 3, family=family)
    return session.events


def checkpoints(case, luck):
    session = Session(case, luck, [*ANY, luck.choice(MOCKS)])
    if case % 8 == 0 and not session.is_batched and luck.random() < 0.5:
        session.settings |= {"num_envs": 2, "workers": None, "standby": 1}
    elif luck.random() < 0.3 and not session.is_batched:
        session.inject()
    session.play(session.move, session.choose_task, journal=luck.random() < 0.7)
    return session.events


class Loop(Session):
    """For vecenv's own loops. Its policy's extras say how many resets it has been told of."""

    def __init__(self, case, luck):
        super().__init__(case, luck, [*ANY, luck.choice(MOCKS)])
        self.resets = [0] * self.settings["num_envs"]
        self.settings["on_fault"] = luck.choice(["cut", "cut", "resume"])
        if luck.random() < 0.4 and not self.is_batched:
            self.inject()

    def on_reset(self, env_ids):
        for env in env_ids:
            self.resets[env] += 1

    def act(self, batch):
        extras = {"env": batch.env_ids.copy(), "resets": np.array(self.resets)[batch.env_ids]}
        return self.policy(batch), extras

    def advantages(self, rollout):
        """All inputs are short binary fractions, so that no order of adding rounds otherwise."""
        rollout.rewards[:] = np.round(rollout.rewards * 4) / 4
        shape = rollout.rewards.shape[: self.luck.choice([2, 3, 3])]
        values, final_values = (
            np.reshape(self.luck.choices(range(-8, 9), k=int(np.prod(shape))), shape) / 4
            for _ in range(2)
        )
        results = gae(rollout, values, values[0] + 1, final_values, gamma=0.5, lam=0.75)
        return plain([result.round(5) + 0 for result in results])


def collector(case, luck):
    loop = Loop(case, luck)
    way = [{}, {"overlap": True}, {"first_ready": True}][case // 3 % 3]
    with loop.make() as envs:
        rollouts = Collector(envs, loop.act, on_reset=loop.on_reset, **way)
        for _ in range(5):
            rollout = rollouts.collect(luck.randint(1, 5))
            loop.events += [rollout_contents(rollout), loop.advantages(rollout), list(loop.resets)]
        if way or loop.settings["workers"]:  # in any order, and so any seven of the episodes
            return [*loop.events, plain(rounded(envs.stats.per_env()))]
        return [*loop.events, statistics(envs)]


def evaluate(case, luck):
    loop = Loop(case, luck)
    way = {"first_ready": case // 3 % 2 == 1, "on_reset": loop.on_reset, "return_episodes": True}
    with loop.make(max_episode_steps=luck.choice([5, 12])) as envs:
        for seed in luck.sample([None, 3], 2):
            result = vecenv.evaluate(envs, loop.act, luck.randint(1, 9), seed=seed, **way)
            del result["by_group"], result["mean_return_interval"]  # they follow from its episodes
            loop.events += [plain(rounded(result)), list(loop.resets)]
        return [*loop.events, contents(envs.reset()), statistics(envs)]


# In 72 cases every mode meets every way to play, with and without workers.
COUNTS = {
    calls: 360,
    sampler: 36,
    standbys: 72,
    journal: 72,
    resume: 72,
    padded_agents: 72,
    padded_envs: 72,
    branch_masks: 72,
    figures_and_tags: 72,
    checkpoints: 72,
    collector: 144,
    evaluate: 72,
}
TOPICS = {topic.__name__: topic for topic in COUNTS}


def events(topic, case):
    return TOPICS[topic](case, random.Random(f"{topic} {case}"))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    if sys.argv[1:]:
        print(*map(json.dumps, events(sys.argv[1], int(sys.argv[2]))), sep="\n")
    else:
        digests = {
            name: [digest(events(name, case)) for case in range(COUNTS[topic])]
            for name, topic in TOPICS.items()
        }
        print(json.dumps(digests, indent=0))
