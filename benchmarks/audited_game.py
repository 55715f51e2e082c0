"""Supervised games whose every value can be worked out, and trainers that check them all."""

import collections
import socket
import sys
import zlib

import numpy as np
from gymnasium.spaces import Box, Discrete

from vecenv import Game, GameSpec, Timestep
from vecenv.supervisor import Command, Supervisor

MODULUS = 1_000_003

SERVER = f"""
import socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("listening", flush=True)
while True:
    with server.accept()[0] as client:
        for line in client.makefile():
            digest, move = map(int, line.split())
            client.send(b"%d\\n" % ((digest * 31 + move) % {MODULUS}))
"""


def mix(digest, move):
    return (digest * 31 + move) % MODULUS


def move_of(actions):
    return 1 + 2 * int(actions[0]) + int(actions[1])


def length_of(seed, episode):
    return 2 + (seed + episode) % 5


class Digest(Game):
    """Shows (seed, episode, step, digest). Its server mixes each joint action into the digest."""

    spec = GameSpec(["a", "b"], Box(0, 2**31, (4,), np.int64), Discrete(2), family="smac")
    server_code = SERVER

    def __init__(self):
        command = Command([sys.executable, "-S", "-c", self.server_code, "{port}"])
        self.server = Supervisor(command).start()
        self.client = socket.create_connection(("127.0.0.1", self.server.port))
        self.episode = 0

    def ask(self, digest, move):
        self.client.send(f"{digest} {move}\n".encode())
        return int(self.client.recv(16))

    def reset(self, seed, options):
        if seed is not None:
            self.seed = seed
        self.episode, self.t = self.episode + 1, 0
        self.digest = self.ask(self.seed, self.episode)
        return Timestep(obs=[[self.seed, self.episode, 0, self.digest]] * 2)

    def step(self, actions):
        self.t += 1
        self.digest = self.ask(self.digest, move_of(actions))
        return Timestep(
            obs=[[self.seed, self.episode, self.t, self.digest]] * 2,
            rewards=self.digest % 7,
            terminated=self.t == length_of(self.seed, self.episode),
            info={"battle_won": self.digest % 2 == 0},
        )

    def close(self):
        self.client.close()
        self.server.stop()


class Repeatable(Digest):
    """Its episodes owe nothing to earlier ones, and it has a state and masks too.

    Unless it is `supervised`, it has no server, and so costs nothing to start.
    """

    spec = GameSpec(
        ["a", "b"],
        Box(0, 2**32, (4,), np.int64),
        Discrete(3),
        Box(0, 1, (1,)),
        family="smac",
    )

    def __init__(self, supervised=True):
        self.supervised = supervised
        if supervised:
            super().__init__()

    def ask(self, digest, move):
        return super().ask(digest, move) if self.supervised else mix(digest, move)

    def close(self):
        if self.supervised:
            super().close()

    def reset(self, seed, options):
        self.episode = 0
        return self.with_more(super().reset(seed, options))

    def step(self, actions):
        return self.with_more(super().step(actions))._replace(rewards=self.digest / MODULUS)

    def with_more(self, timestep):
        masks = [[move != (self.digest + agent) % 3 for move in range(3)] for agent in range(2)]
        return timestep._replace(state=[self.digest / MODULUS], avail_actions=masks)


class WrongData(Exception):
    pass


def expect(what, actual, expected):
    if actual != expected:
        raise WrongData(f"{what} is {actual}, not {expected}")


class Auditor:
    """Plays random actions in a runner of `Digest` games. Raises `WrongData` at any wrong value.

    Attributes:
        steps, episodes: How many have been checked, per env. Faulted rows are not among them.
        cuts: How many faulted rows each env has had.
    """

    def __init__(self, envs, seed, *, lock_step, standby=0):
        self.envs = envs
        self.steps = np.zeros(envs.num_envs, int)
        self.episodes = np.zeros(envs.num_envs, int)
        self.cuts = np.zeros(envs.num_envs, int)
        self.lock_step = lock_step
        self._rng = np.random.default_rng(seed)
        self._actions = np.zeros((envs.num_envs, 2), int)
        self._views = [None] * envs.num_envs
        # The latest (seed, episode) of each of an env's games, from the one whose turn is next.
        self._turns = [collections.deque([(None, 0)] * (standby + 1)) for _ in self._views]
        self._returns = [0] * envs.num_envs
        self._wins = 0
        self._ended, self._lost_seeds = set(), set()
        self._idle = np.arange(envs.num_envs)
        self._reset(self._idle)

    def send(self):
        self._actions[self._idle] = self._rng.integers(2, size=(len(self._idle), 2))
        self.envs.send(self._actions[self._idle], self._idle)

    def receive(self, everyone=False):
        batch = self.envs.recv(self.envs.num_envs if everyone or self.lock_step else 1)
        records = {episode.env: episode for episode in batch.episodes}
        for row, env in enumerate(batch.env_ids.tolist()):
            self._check(batch, row, env, records.pop(env, None))
        self._idle = batch.env_ids
        if self.envs.autoreset.value == "disabled" and self._ended:
            self._reset(sorted(self._ended))

    def step_until(self, condition):
        """With no step under way before or after."""
        while not condition():
            self.send()
            self.receive(everyone=True)

    def check_totals(self):
        summary = self.envs.stats.summary()
        totals = [summary[key] for key in ("steps", "episodes", "battles_game", "battles_won")]
        episodes = self.episodes.sum()
        expect("the summary", totals, [self.steps.sum(), episodes, episodes, self._wins])

    def _reset(self, env_ids):
        for env, obs in zip(env_ids, self.envs.reset(env_ids=env_ids).obs, strict=True):
            self._begin(env, obs)

    def _begin(self, env, obs):
        seed, episode = obs[0, :2].tolist()
        view = [seed, episode, 0, mix(seed, episode)]
        expect(f"env {env}'s first view", obs.tolist(), [view] * 2)
        expect(
            f"env {env}'s seed being that of a lost game", (env, seed) in self._lost_seeds, False
        )
        last_seed, last_episode = self._turns[env].popleft()
        expect(f"env {env}'s game being out of turn", seed in dict(self._turns[env]), False)
        expect(f"env {env}'s episode", episode, last_episode + 1 if seed == last_seed else 1)
        self._turns[env].append((seed, episode))
        self._views[env], self._returns[env] = view, 0
        self._ended.discard(env)

    def _check(self, batch, row, env, record):
        view, reward, over, cut = self._views[env], 0, False, bool(batch.faulted[row])
        resting = env in self._ended
        if not resting and not cut:
            seed, episode, t, digest = view
            digest = mix(digest, move_of(self._actions[env]))
            view = self._views[env] = [seed, episode, t + 1, digest]
            reward, over = digest % 7, t + 1 == length_of(seed, episode)
            self._returns[env] += reward
            self.steps[env] += 1
        fields = (batch.rewards, batch.terminated, batch.truncated, batch.done)
        wanted = [[reward] * 2, [over] * 2, [cut] * 2, over or cut]
        expect(f"env {env}'s results", [field[row].tolist() for field in fields], wanted)
        wanted = (view[2], (self._returns[env],) * 2) if over else None
        expect(f"env {env}'s record", record and (record.length, record.returns), wanted)
        if over or cut:
            expect(f"env {env}'s final view", batch.final_obs[row].tolist(), [view] * 2)
            self._ended.add(env)
            self._lost_seeds.update([(env, view[0])] * cut)
            self.cuts[env] += cut
            self.episodes[env] += over
            self._wins += over and view[3] % 2 == 0
        if resting or (env in self._ended and self.envs.autoreset.value == "same_step"):
            self._begin(env, batch.obs[row])
        else:
            expect(f"env {env}'s view", batch.obs[row].tolist(), [view] * 2)


class Transcript:
    """Plays a runner of `Repeatable` games, and keeps all that each env has shown.

    An env's actions follow from its own rows, so the order in which envs answer changes nothing.

    Args:
        shown: Is kept up to date with each env's seed and step.

    Attributes:
        rows: Each env's, from resets too.
        counts, episodes: How many steps each env has answered, and how many ended an episode.
    """

    ARRAYS = (
        *("obs", "state", "avail_actions", "alive", "acting", "final_obs", "final_state"),
        *("final_avail_actions", "final_alive", "rewards", "terminated", "truncated"),
        *("done", "faulted"),
    )

    def __init__(self, envs, *, lock_step, shown=None):
        self.envs, self.lock_step = envs, lock_step
        self.rows = [[] for _ in range(envs.num_envs)]
        self.counts = np.zeros(envs.num_envs, int)
        self.episodes = np.zeros(envs.num_envs, int)
        self._shown = np.zeros((envs.num_envs, 2), int) if shown is None else shown
        self._actions = np.zeros((envs.num_envs, 2), int)
        self._faults_in_make = [each["faults"] for each in envs.stats.per_env()]
        self._idle = np.arange(envs.num_envs)
        self._keep(envs.reset())

    def send(self):
        self.envs.send(self._actions[self._idle], self._idle)

    def receive(self, count=None):
        batch = self.envs.recv(count or (self.envs.num_envs if self.lock_step else 1))
        self._keep(batch)
        self._idle = batch.env_ids
        self.counts[batch.env_ids] += 1
        self.episodes[batch.env_ids] += batch.done
        if self.envs.autoreset.value == "disabled" and batch.done.any():
            self._keep(self.envs.reset(env_ids=batch.env_ids[batch.done]))

    def finish(self):
        """Every env must be stepping."""
        self.receive(self.envs.num_envs)
        self.statistics = self._summarise()

    def compare_with(self, envs):
        """Play as far in a new runner. Raises `WrongData` at the first difference."""
        other = Transcript(envs, lock_step=True)
        while len(behind := np.flatnonzero(other.counts < self.counts)):
            other._idle = behind
            other.send()
            other.receive(len(behind))
        names = (*self.ARRAYS, "info", "episode")
        for env, (ours, theirs) in enumerate(zip(self.rows, other.rows, strict=True)):
            for number, pair in enumerate(zip(ours, theirs, strict=False)):
                for name, actual, expected in zip(names, *pair, strict=True):
                    expect(f"{name} in env {env}'s row {number}", actual, expected)
            expect(f"the number of env {env}'s rows", len(ours), len(theirs))
        expect("the statistics", self.statistics, other._summarise())

    def _keep(self, batch):
        expect("a row being faulted", batch.faulted.any(), False)
        arrays = [getattr(batch, name) for name in self.ARRAYS]
        records = {each.env: (each, each.index, each.seed) for each in batch.episodes}
        for row, env in enumerate(batch.env_ids.tolist()):
            kept = [array[row].tobytes() for array in arrays]
            self.rows[env].append((*kept, repr(batch.infos[row]), repr(records.get(env))))
            self._shown[env] = batch.obs[row, 0, ::2]
            luck = zlib.crc32(kept[0])
            for agent, mask in enumerate(batch.avail_actions[row]):
                self._actions[env, agent] = np.flatnonzero(mask)[-(luck >> agent & 1)]

    def _summarise(self):
        """As text, in which NaN equals NaN."""
        summaries = [*self.envs.stats.per_env(), self.envs.stats.summary()]
        in_make = [*self._faults_in_make, sum(self._faults_in_make)]
        for summary, faults in zip(summaries, in_make, strict=True):
            summary["faults"] -= faults
            summary.pop("resumed", None)
        return repr(summaries)
