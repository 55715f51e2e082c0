"""Plays a random game through a random order of calls, and digests all that a user can see.

    python tests/support/random_play.py FIRST STOP        # the digests of those cases, as JSON
    python tests/support/random_play.py CASE              # every event of one, to compare by diff

It plays whichever vecenv is first on PYTHONPATH. tests/data/release_digests.json has the cases 0 to
400. Renew a digest only for a change of values that the changelog lists.
"""

import hashlib
import json
import logging
import random
import sys

import numpy as np
import random_games
from random_games import plain

import vecenv

KINDS = ["Native"] * 5 + ["Parallel"] * 2 + ["TurnBased", "Single", "Team", "Batched", "mock"]
WITH_ABSENTEES = [random_games.Native, random_games.Parallel, random_games.Batched]
FIELDS = ["env_ids", "state", "final_state", "done", "faulted", "infos", "reset_infos", "episodes"]
GROUP_FIELDS = ["obs", "avail_actions", "rewards", "terminated", "truncated", "alive", "acting"]
GROUP_FIELDS += ["final_obs", "final_avail_actions", "final_alive"]


def contents(batch):
    groups = [[getattr(group, name) for name in GROUP_FIELDS] for group in batch.groups.values()]
    return plain([groups, *[getattr(batch, name) for name in FIELDS]])


def draw_settings(case, luck):
    kind, count = luck.choice(KINDS), luck.randint(1, 5)
    workers = min(luck.randint(1, 2), count) if case % 8 == 0 else 0
    settings = {
        "num_envs": count,
        "workers": workers,
        "start_method": "fork",
        "seed": case,
        "autoreset": luck.choice(["same_step", "same_step", "next_step", "disabled"]),
        "infos": luck.choice(["final", "all", "none"]),
        "max_episode_steps": luck.choice([None, None, 5]),
        "copy": luck.random() < 0.8,
        "pad": luck.random() < 0.15,
        "check_masks": luck.random() < 0.8,
        "clip_actions": luck.random() < 0.3,
        "on_error": luck.choice(["raise", "raise", "restart"]),
        "stats_window": 7,
    }
    if kind == "mock":
        return luck.choice(["mock:battle", "mock:football"]), settings
    # With workers, an error races with the other envs' repairs, so a case has one or the other.
    troubles = luck.choice([(0, 0), (0, 0), (0.01, 0), (0, 0.02), (0.01, 0.01 * (not workers))])
    troubles = (0, 0) if kind == "Batched" else troubles
    global_luck = troubles == (0, 0) and luck.random() < 0.2
    if workers and not global_luck and kind != "Batched" and troubles == (0, 0) and case % 32 == 0:
        settings |= {"recycle_after_episodes": 4, "workers": count}
    settings["game_kwargs"] = {"design": case, "troubles": troubles, "global_luck": global_luck}
    return getattr(random_games, kind), settings


class Session:
    """Each method is one thing that a user does. It notes what came of it."""

    def __init__(self, envs, luck, settings, is_batched):
        self.envs, self.luck, self.events, self.kept = envs, luck, [], []
        self.owned = settings["copy"]
        self.ours = "game_kwargs" in settings
        self.may_lose = self.ours and settings["game_kwargs"]["troubles"][0] > 0
        self.stepping, self.is_batched = [], is_batched

    def note(self, batch):
        if self.owned and self.luck.random() < 0.3:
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
        actions = self.envs.sample_actions(self.envs.observe(env_ids))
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
            except vecenv.GameError:
                self.stepping += [env for env in env_ids if env != 0]
                raise

    def reset(self):
        self.receive(self.stepping)
        seed = self.luck.choice([None, None, self.luck.randrange(99)])
        options = self.luck.choice([None, None, {"level": self.luck.randrange(9)}])
        self.note(self.envs.reset(seed, options if self.ours else None, self.some()))

    def reach(self):
        self.receive(self.stepping)
        if self.ours:
            label, env_ids = self.luck.randrange(9), self.some()
            self.envs.set_attr("label", label, None if self.is_batched else env_ids)
            self.events.append(self.envs.get_attr("heard", self.some()))
        if self.may_lose and self.luck.random() < 0.5:
            self.envs.call("lose", env_ids=self.luck.randrange(self.envs.num_envs))

    def attempt(self, action):
        for _ in range(4):
            try:
                return action()
            except vecenv.VecEnvError as error:
                self.events.append([type(error).__name__, str(error).partition("\n")[0]])
                if isinstance(error, vecenv.ActionError):
                    break
                action = self.recover if self.luck.random() < 0.7 else self.step

    def recover(self):
        self.receive(self.stepping)
        self.note(self.envs.reset())

    def finish(self, everyone_plays):
        stats = self.envs.stats
        self.events += map(contents, self.kept)
        summaries = [stats.summary(), *stats.per_env(), stats.recent()]
        for summary in () if everyone_plays else summaries:
            del summary["mean_return"]  # the first release also counted those who never played
        for summary in summaries:  # `sum` rounds the last digit otherwise from Python 3.12 on
            summary |= {k: round(v, 9) for k, v in summary.items() if type(v) is float}
        self.events.append(plain(summaries))
        self.events.append(plain([list(stats.episodes), self.envs.seeds]))
        self.events.append(sorted((fault.env, fault.cause) for fault in stats.faults))


def events(case):
    luck = random.Random(case)
    game, settings = draw_settings(case, luck)
    try:
        with vecenv.make(game, **settings) as envs:
            session = Session(envs, luck, settings, game is random_games.Batched)
            session.attempt(session.recover)
            menu = [session.step] * 8 + [session.send] * 4 + [session.step_in_halves]
            for _ in range(40):
                session.attempt(luck.choice([*menu, session.reset, session.reach]))
            session.attempt(session.reach)
            session.finish(everyone_plays=game not in WITH_ABSENTEES)
            return session.events
    except vecenv.ConfigError:  # the groups cannot be padded
        return ["refused"]


def digest(case):
    return hashlib.sha256(json.dumps(events(case)).encode()).hexdigest()[:12]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    numbers = list(map(int, sys.argv[1:]))
    if len(numbers) == 1:
        print(*map(json.dumps, events(*numbers)), sep="\n")
    else:
        print(json.dumps({case: digest(case) for case in range(*numbers)}, indent=0))
