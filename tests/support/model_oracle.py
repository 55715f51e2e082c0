"""What every row of a runner of `ModelGame` must hold, worked out apart from the runner."""

import collections
from dataclasses import dataclass, field

import numpy as np
from model_game import Rules

from vecenv.spec.seeding import episode_seed

NEW, PLAYING, ENDED = "new", "playing", "ended"


def same(got, wanted, what):
    assert np.array_equal(got, wanted), f"{what}: {np.ravel(got)[:9]}, not {np.ravel(wanted)[:9]}"


def reader(source, *place, prefix=""):
    """Reads one row's fields of a batch or a rollout by name."""

    def read(name):
        value = getattr(source, prefix + name)
        return {key: x[place] for key, x in value.items()} if type(value) is dict else value[place]

    return read


@dataclass
class Env:
    """`any_seed` is set once it cannot be known which of the journal's seeds comes next."""

    shape: tuple
    seed: int
    status: str = NEW
    rules: Rules = None
    frame: dict = None
    actions: np.ndarray = None
    tag: str = None
    level: int = 0
    bonus: int = 0
    index: int = 0
    upcoming: int = 0
    steps: int = 0
    episodes: int = 0
    was_cut: bool = False
    any_seed: bool = False
    seen: set = field(default_factory=set)


class Oracle:
    def __init__(self, kwargs, seeds, settings):
        names = "agents", "size", "choices", "turns"
        shapes = [tuple(each[name] for name in names) for each in kwargs]
        self.envs = list(map(Env, shapes, seeds))
        self.tags = collections.Counter()
        self.agents, self.size, self.choices, _ = np.max(shapes, axis=0).tolist()
        self.settings, self.words, self.flaky = settings, kwargs[0]["words"], kwargs[0]["flaky"]
        self.resumes, self.kills = settings["on_fault"] == "resume", 0

    @property
    def may_lose_games(self):
        return bool(self.flaky or (self.kills and not self.resumes))

    def widen(self, by_agent):
        return np.array([*by_agent, *[0] * (self.agents - len(by_agent))])

    def idle_masks(self):
        return np.tile(np.arange(self.choices) == 0, (self.agents, 1))

    def frame_of(self, rules, survivors=None):
        """With `survivors` it is a last frame."""
        obs, words = np.zeros((self.agents, self.size), np.float32), [None] * self.agents
        masks, acting = self.idle_masks(), np.zeros(self.agents, bool)
        for agent in rules.agents:
            if rules.shown[agent]:
                obs[agent, : rules.size], words[agent] = rules.obs(agent), rules.word(agent)
            if survivors is None and rules.acting()[agent]:
                acting[agent], masks[agent, : rules.choices] = True, rules.mask(agent)
        alive = self.widen(rules.alive if survivors is None else survivors)
        frame = {"obs": obs, "state": rules.state(), "alive": alive, "avail_actions": masks}
        return {**frame, "acting": acting, "words": words}

    def compare(self, read, frame, prefix=""):
        obs = read(prefix + "obs")
        if self.words:
            assert list(obs["word"]) == frame["words"], prefix + "words"
        same(obs["x"] if self.words else obs, frame["obs"], prefix + "obs")
        names = ["state", "alive", "avail_actions", "acting"]
        for name in names[: {"final_": 2, "last_": 3, "": 4}[prefix]]:
            same(read(prefix + name), frame[name], prefix + name)

    def begin(self, env, state):
        """Take a first frame, whose key only a journal lets the oracle foresee."""
        key, t, level, bonus = map(int, state[:4])
        assert (t, level, bonus) == (0, env.level, env.bonus), f"a first frame is {state}"
        assert key not in env.seen, f"the episode {key} repeats"
        env.index = env.upcoming
        if self.settings["journal"] and not env.any_seed:
            later = range(8 if self.may_lose_games else 1)
            keys = [episode_seed(env.seed, env.upcoming + skipped) for skipped in later]
            assert key in keys, f"episode {env.upcoming} has not the journal's seed"
            env.index += keys.index(key)
        env.seen.add(key)
        env.upcoming, env.status, env.was_cut = env.index + 1, PLAYING, False
        env.rules = Rules(key, level, bonus, *env.shape)
        env.frame = self.frame_of(env.rules)

    def advance(self, env, actions, read, next_state, episode, at_once):
        """Check the results of one env's step. Gives its rules if it has made a move."""
        rules = None
        if env.status == ENDED:
            assert not (read("done") or read("faulted") or read("rewards").any())
            self.begin(env, next_state)
            return None
        if read("faulted"):
            assert episode is None
            self._cut(env, read)
        else:
            rules = self._move(env, actions, read, episode)
        if env.status == ENDED and at_once:
            self.begin(env, next_state)
        return rules

    def _cut(self, env, read):
        assert self.kills or self.flaky == "step", "a fault has cut an episode without cause"
        assert self.flaky or not self.resumes, "an episode was not resumed"
        assert read("done") and not read("rewards").any() and not read("terminated").any()
        same(read("truncated"), env.frame["alive"], "truncated by a fault")
        self.compare(read, env.frame, "final_")
        idle = {"acting": np.zeros(self.agents), "avail_actions": self.idle_masks()}
        env.frame, env.status, env.was_cut = env.frame | idle, ENDED, True

    def _move(self, env, actions, read, episode):
        rules = env.rules
        rewards, ends, cuts = rules.play(actions.tolist(), env.bonus)
        env.steps += 1
        if rules.t == self.settings["max_episode_steps"] and not rules.over:
            cuts, rules.over = rules.alive, True
        for name, wanted in (("rewards", rewards), ("terminated", ends), ("truncated", cuts)):
            same(read(name), self.widen(wanted), name)
        assert read("done") == rules.over == (episode is not None)
        env.frame = self.frame_of(rules, cuts if rules.over else None)
        if not rules.over:
            assert not read("final_state").any()
            return rules
        self.compare(read, env.frame, "final_")
        env.status, env.episodes = ENDED, env.episodes + 1
        self.tags[env.tag] += 1
        got = episode.length, episode.tag, episode.figures["key"], episode.figures["coin"]
        assert got == (rules.t, env.tag, rules.key, rules.coins)
        same(episode.returns, self.widen(rules.returns), "returns")
        if self.settings["journal"]:
            assert episode.seed == rules.key and (env.any_seed or episode.index == env.index)
        assert episode.seed in (None, rules.key)
        return rules

    def evaluated(self, episode):
        """Check an episode of the policy that takes each agent's last legal action."""
        env = self.envs[episode.env]
        rules = Rules(int(episode.figures["key"]), env.level, env.bonus, *env.shape)
        assert rules.key not in env.seen, "an evaluation repeats an episode of training"
        while not rules.over and rules.t != self.settings["max_episode_steps"]:
            rules.play([np.flatnonzero(rules.mask(a))[-1] for a in rules.agents], env.bonus)
        assert episode.length == rules.t
        same(episode.returns, self.widen(rules.returns), "evaluated returns")

    def loaded(self, batch):
        assert not batch.rewards.any()
        journal = self.settings["journal"]
        for row, env in enumerate(self.envs):
            if not (journal and env.status != NEW and batch.state[row, 0] == env.rules.key):
                excused = env.status == NEW or env.was_cut or self.may_lose_games
                assert excused or not journal, f"env {row} was not replayed"
                env.any_seed |= bool(self.kills or self.flaky)
                self.begin(env, batch.state[row])
            assert batch.done[row] == (env.status == ENDED)
            self.compare(reader(batch, row), env.frame)
