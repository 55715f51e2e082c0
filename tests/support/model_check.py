"""Makes random calls into a runner with random settings, and holds every row to an oracle.

    python tests/support/model_check.py FIRST_SEED COUNT [ADDRESS]

A seed fixes the settings and the calls, but not the timing of kills, interrupts and flaky games.
With an address the games run on a server, which needs `SERVER_ARGUMENTS`.
"""

import contextlib
import copy
import json
import logging
import os
import random
import signal
import sys
import tempfile
import traceback

import numpy as np
from model_game import FAMILY, ModelGame, mix
from model_oracle import ENDED, PLAYING, Oracle, reader, same

import vecenv
from vecenv.rollout import Collector

GAME = "python:model_game.ModelGame"
SERVER_ARGUMENTS = (GAME, "--allow-call", "*", "--allow-set", "bonus", "--allow-option", "flaky")
SERVER_ARGUMENTS += ("--max-workers", "16")
# How often each of a session's methods is chosen.
WEIGHTS = {
    **{"step": 22, "send": 22, "recv": 22, "reset": 5, "set_options": 4, "set_bonus": 4},
    **{"set_tag": 2, "poke": 2, "observe": 3, "kill": 3, "save": 2, "load": 2, "collect": 2},
    **{"evaluate": 1, "statistics": 2, "trace": 2, "interrupt": 3, "error": 3},
}


def draw_settings(luck, standby):
    resumes = luck.random() < 0.45
    return {
        "autoreset": luck.choice(["same_step", "next_step", "disabled"]),
        "standby": standby,
        "copy": luck.random() < 0.7,
        "journal": resumes or luck.random() < 0.5,
        "on_fault": "resume" if resumes else "cut",
        "max_episode_steps": luck.choice([None, None, 4]),
        "infos": luck.choice(["final", "all", "none"]),
        "recycle_after_episodes": luck.choice([None] * 5 + [3]),
        "check_finite": luck.random() < 0.2,
        "max_restarts": 1000,
        "family": FAMILY,
    }


class Session:
    """Each method in `WEIGHTS` is one thing that a user does, if the envs allow it now."""

    def __init__(self, seed, address):
        self.luck = luck = random.Random(seed)
        self.address, self.history, self.held, self.saved = address, [], [], None
        standby = luck.choice([0, 0, 0, 1, 1, 2])
        self.everyone = list(range(luck.randint(1, (6, 3, 2)[standby])))
        self.is_faulty, size = luck.random() < 0.65, luck.choice([0, 0, 3000])
        pad = luck.random() < 0.35 and not address
        alike = {
            "turns": luck.random() < 0.4,
            "words": luck.random() < 0.25,
            "flaky": self.is_faulty and luck.choice([False, False, "step", "reset"]),
        }
        self.kwargs = [
            {"agents": luck.randint(1, 4), "size": size + luck.randint(1, 3), **alike}
            | {"choices": luck.randint(2, 5)}
            for _ in self.everyone
        ]
        self.kwargs = self.kwargs if pad else self.kwargs[:1] * len(self.everyone)
        self.settings = draw_settings(luck, standby) | {"pad": pad}
        self.open(seed)
        self.oracle = Oracle(self.kwargs, self.runner.seeds, self.settings)

    def open(self, seed):
        settings, count = self.settings, len(self.everyone)
        least = bool(settings["standby"] or settings["recycle_after_episodes"])
        settings["workers"] = self.luck.randint(least, min(count, 3))
        given = {"seed": seed, "game_kwargs": self.kwargs, **settings}
        self.history.append(given)
        if self.address:
            self.runner = vecenv.connect(self.address, GAME, **given)
        else:
            self.runner = vecenv.make(ModelGame, start_method="fork", **given)

    def act(self):
        stuck = [env for env in self.idle() if env not in self.able()]
        if stuck and self.luck.random() < 0.5:
            return self.reset(stuck)
        (name,) = self.luck.choices(list(WEIGHTS), list(WEIGHTS.values()))
        self.history.append(name)
        return getattr(self, name)()

    # Which envs can do what.

    def idle(self):
        return [env for env in self.everyone if self.oracle.envs[env].actions is None]

    def busy(self):
        return [env for env in self.everyone if env not in self.idle()]

    def able(self):
        allowed = (PLAYING, ENDED) if self.settings["autoreset"] == "next_step" else (PLAYING,)
        return [env for env in self.idle() if self.oracle.envs[env].status in allowed]

    def surely_playing(self):
        """Those that are in the episode that the oracle has, unless their game is flaky."""
        if self.oracle.kills and not self.oracle.resumes:
            return []
        return [env for env in self.idle() if self.oracle.envs[env].status == PLAYING]

    def some(self, envs):
        chosen = self.luck.sample(envs, self.luck.randint(1, len(envs)))
        self.history.append(chosen)
        return chosen

    # Stepping.

    def choose(self, envs):
        for env in [self.oracle.envs[env] for env in envs]:
            legal = [np.flatnonzero(mask) for mask in env.frame["avail_actions"]]
            env.actions = np.array(list(map(self.luck.choice, legal)))
        return [self.oracle.envs[env].actions for env in envs]

    def take(self, batch):
        oracle, infos = self.oracle, self.settings["infos"]
        at_once = self.settings["autoreset"] == "same_step"
        episodes = {episode.env: episode for episode in batch.episodes}
        for row, number in enumerate(batch.env_ids.tolist()):
            env, read = oracle.envs[number], reader(batch, row)
            actions, env.actions = env.actions, None
            assert actions is not None, "a row that nobody has asked for"
            rules = oracle.advance(env, actions, read, read("state"), episodes.get(number), at_once)
            oracle.compare(read, env.frame)
            if rules is not None:
                is_kept = infos == "all" or (infos == "final" and rules.over)
                got = [batch.infos[row].get(key) for key in ("key", "t")]
                assert got == ([rules.key, rules.t] if is_kept else [None, None])
            if infos == "all":
                begins = env.status == PLAYING and env.rules.t == 0
                assert batch.reset_infos[row].get("key") == (env.rules.key if begins else None)
        self.keep_or_spoil(batch)

    def keep_or_spoil(self, batch):
        """Neither a batch that is held nor the runner may notice what becomes of the other."""
        obs = batch.obs["x"] if self.oracle.words else batch.obs
        if self.settings["copy"] and self.luck.random() < 0.7:
            for array in (obs, batch.state, batch.avail_actions, batch.alive, batch.acting):
                array[...] = 0
        elif self.settings["copy"]:
            self.held.append((obs, obs.copy()))

    def drain(self):
        if busy := self.busy():
            self.take(self.runner.recv(env_ids=busy))

    def step(self):
        self.drain()
        if self.able() == self.everyone:
            self.take(self.runner.step(self.choose(self.everyone)))

    def send(self):
        if self.able():
            envs = self.some(self.able())
            self.runner.send(self.choose(envs), envs)

    def recv(self):
        if busy := self.busy():
            count = self.luck.randint(1, len(busy))
            ways = [{"min_envs": count}, {"env_ids": self.some(busy)}, {"timeout_s": 0}]
            self.take(self.runner.recv(**self.luck.choice(ways)))

    def reset(self, envs=None):
        seed = options = None
        if envs is None:
            envs = self.idle() and self.some(self.idle())
            seed = self.luck.choice([None, None, self.luck.randrange(10**6)])
            options = self.luck.choice([None, None, {}, {"level": self.luck.randint(1, 9)}])
        self.history.append(f"reset({seed}, {options}, {envs})")
        batch = self.runner.reset(seed, options, envs)
        assert batch.env_ids.tolist() == envs and not batch.done.any() and not batch.rewards.any()
        for row, number in enumerate(envs):
            env = self.oracle.envs[number]
            if options is not None:
                env.level = options.get("level", 0)
            if seed is not None:
                env.seed, env.upcoming = self.runner.seeds[number], 0
                env.seen, env.any_seed = set(), False
            self.oracle.begin(env, batch.state[row])
            self.oracle.compare(reader(batch, row), env.frame)
            if seed is not None and not (self.oracle.flaky or self.oracle.kills):
                assert env.rules.key == env.seed, "the seed has not reached the game"
        self.keep_or_spoil(batch)

    def observe(self):
        envs = [env for env in self.everyone if self.oracle.envs[env].frame]
        batch = self.runner.observe(envs)
        for row, env in enumerate(envs):
            self.oracle.compare(reader(batch, row), self.oracle.envs[env].frame)

    # Reaching the games.

    def change(self, field, request):
        if not self.idle():
            return
        envs, value = self.some(self.idle()), self.luck.randint(1, 9)
        for _ in range(20):
            with self.allowing_for_kills():
                request(value, envs)
                break
        for env in envs:
            setattr(self.oracle.envs[env], field, str(value) if field == "tag" else value)

    @contextlib.contextmanager
    def allowing_for_kills(self):
        """A kill that lands in the middle of a call fails that call."""
        try:
            yield
        except vecenv.GameError:
            if not (self.oracle.kills or self.oracle.flaky):
                raise

    def set_options(self):
        self.change("level", lambda level, envs: self.runner.set_options({"level": level}, envs))

    def set_bonus(self):
        if self.luck.random() < 0.5:
            self.change("bonus", lambda bonus, envs: self.runner.set_attr("bonus", bonus, envs))
        else:
            self.change("bonus", lambda x, envs: self.runner.call("set_bonus", x, env_ids=envs))

    def set_tag(self):
        self.change("tag", lambda value, envs: self.runner.set_tag(str(value), envs))

    def poke(self):
        if playing := self.surely_playing():
            env, value = self.luck.choice(playing), self.luck.randint(1, 9)
            rules = self.oracle.envs[env].rules
            with self.allowing_for_kills():
                assert self.runner.call("poke", value, env_ids=env) == [rules.key]
                rules.luck = mix(rules.luck, value)

    # Trouble.

    def kill(self):
        infos = self.runner.processes() if self.is_faulty else []
        if workers := [info for info in infos if (info.kind, info.state) == ("worker", "running")]:
            self.oracle.kills += 1
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.luck.choice(workers).pid, signal.SIGKILL)

    def error(self):
        if self.oracle.flaky or not (playing := self.surely_playing()):
            return
        env = self.luck.choice(playing)
        with self.allowing_for_kills():
            self.runner.call("arm", env_ids=env)
            envs = sorted({env, *self.some(self.able())})
            self.runner.send(self.choose(envs), envs)
            try:
                while True:
                    self.take(self.runner.recv())
            except vecenv.GameError as error:
                assert error.env_id == env and "armed" in str(error), error
        self.oracle.envs[env].actions = None
        self.reset([env])

    def interrupt(self):
        """Strike something at a random moment, and go straight back to before it."""
        self.drain()
        self.reset(self.everyone)
        runner, saved = self.runner, self.checkpoint()
        works = {
            "step": lambda: runner.step(runner.sample_actions()),
            "reset": runner.reset,
            "options": lambda: runner.set_options({"level": 77}),
            "setting": lambda: runner.call("set_bonus", 77),
            "collect": lambda: Collector(runner, last_legal, first_ready=True).collect(5),
            "evaluate": lambda: vecenv.evaluate(runner, last_legal, 3, seed=10**7),
            "load": lambda: runner.load_state_dict(json.loads(saved[0])),
        }
        self.history.append(name := self.luck.choice(list(works)))
        with self.allowing_for_kills():
            interrupt_after(10 ** self.luck.uniform(-4.5, -2), works[name])
        self.restore(saved)

    # Checkpoints, and the loops above the runner.

    def checkpoint(self):
        self.drain()
        oracle = self.oracle
        return json.dumps(self.runner.state_dict()), copy.deepcopy((oracle.envs, oracle.tags))

    def restore(self, saved):
        batch = self.runner.load_state_dict(json.loads(saved[0]))
        self.oracle.envs, self.oracle.tags = copy.deepcopy(saved[1])
        self.oracle.loaded(batch)

    def save(self):
        self.saved = self.checkpoint()

    def load(self):
        self.drain()
        if self.saved and self.luck.random() < 0.4:
            self.runner.close()
            self.settings["standby"] = self.luck.choice([0, self.settings["standby"]])
            self.open(self.luck.randrange(99))
        if self.saved:
            self.restore(self.saved)

    def collect(self):
        self.drain()
        way = self.luck.choice([{}, {"overlap": True}, {"first_ready": True}])
        collector = Collector(self.runner, self.runner.sample_actions, **way)
        for turn in range(2):
            rollout = collector.collect(self.luck.randint(1, 8))
            for number, env in enumerate(self.oracle.envs):
                state = rollout.state[0, number]
                if not turn and not (env.status == PLAYING and state[0] == env.rules.key):
                    self.oracle.begin(env, state)
                self.follow(rollout, number, env)

    def follow(self, rollout, number, env):
        states = [*rollout.state[1:, number], rollout.last_state[number]]
        episodes = {each.step: each for each in rollout.episodes if each.env == number}
        for t, next_state in enumerate(states):
            read = reader(rollout, t, number)
            self.oracle.compare(read, env.frame)
            assert read("first") == (env.rules.t == 0)
            same(read("valid"), env.frame["acting"] & ~read("faulted"), "valid")
            self.oracle.advance(env, read("actions"), read, next_state, episodes.get(t), True)
        self.oracle.compare(reader(rollout, number), env.frame, "last_")

    def evaluate(self):
        self.drain()
        count, seed = self.luck.randint(1, 8), self.luck.choice([None, self.luck.randrange(10**6)])
        way = {"seed": seed, "first_ready": self.luck.random() < 0.5, "return_episodes": True}
        result = vecenv.evaluate(self.runner, last_legal, count, **way)
        assert result["episodes"] == len(result["episode_list"]) == count
        for episode in result["episode_list"]:
            self.oracle.evaluated(episode)
        for env in self.oracle.envs:
            env.any_seed = True
        self.reset(self.everyone)

    def statistics(self):
        stats = self.runner.stats
        for env, summary in zip(self.oracle.envs, stats.per_env(), strict=True):
            assert (summary["steps"], summary["episodes"]) == (env.steps, env.episodes)
        by_tag = {tag: each["episodes"] for tag, each in stats.by_tag().items() if each["episodes"]}
        assert by_tag == {tag: count for tag, count in self.oracle.tags.items() if tag}

    def trace(self):
        envs = [env for env in self.idle() if self.oracle.envs[env].rules]
        if not (envs and self.settings["journal"]) or self.oracle.may_lose_games:
            return
        number = self.luck.choice(envs)
        with tempfile.TemporaryDirectory() as folder:
            self.runner.save_trace(f"{folder}/trace.json", number)
            batches = list(vecenv.replay(f"{folder}/trace.json", trust=True))
        assert len(batches) == self.oracle.envs[number].rules.t + 1
        self.oracle.compare(reader(batches[-1], 0), self.oracle.envs[number].frame)


def last_legal(batch):
    return (batch.avail_actions * np.arange(1, batch.avail_actions.shape[-1] + 1)).argmax(-1)


def interrupt_after(seconds, work):
    """Whatever timer was running, such as pytest-timeout's, goes on afterwards."""
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    timer = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            work()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        pass
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)


def check(seed, calls=150, address=None):
    session = Session(seed, address)
    try:
        for _ in range(calls):
            session.act()
        session.statistics()
    except BaseException:
        opened = [entry for entry in session.history if type(entry) is dict][-1]
        print(f"seed {seed}: {opened}\nits last calls: {session.history[-16:]}", flush=True)
        raise
    finally:
        session.runner.close()
    for held, copied in session.held:
        same(held, copied, "a batch that was held")


def main(first, count, address=None):
    logging.disable(logging.WARNING)
    failed = []
    for seed in range(int(first), int(first) + int(count)):
        try:
            check(seed, address=address)
        except Exception:
            failed.append(seed)
            print(traceback.format_exc(-4), flush=True)
    print(f"{len(failed)} of {count} failed: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
