"""Stands in, with numpy alone, for the parts of EPyMARL that a runner meets."""

import functools
import sys
from types import SimpleNamespace

import numpy as np
import smac_stand_in


class EpisodeBatch:
    """As strict as EPyMARL's: only lists are converted, and only axes of length 1 may differ."""

    def __init__(self, scheme, groups, batch_size, max_seq_length, preprocess=None, device="cpu"):
        self.scheme = {**scheme, "filled": {"vshape": 1}}
        self.arrays = {}
        for key, field in self.scheme.items():
            members = [groups[field["group"]]] if "group" in field else []
            shape = (batch_size, max_seq_length, *members, field["vshape"])
            self.arrays[key] = np.zeros(shape, np.float32)

    def __getitem__(self, key):
        return self.arrays[key]

    def update(self, data, bs, ts, mark_filled=True):
        if mark_filled:
            self["filled"][bs, ts] = 1
        for key, value in data.items():
            assert isinstance(value, Tensor) or type(value) is list, key
            value, place = np.array(value), self[key][bs, ts]
            assert value.squeeze().shape == place.squeeze().shape, key
            self[key][bs, ts] = value.reshape(place.shape)


class Tensor(np.ndarray):
    pass


def choose(masks, t):
    """A legal action for each mask, which changes with time."""
    assert np.any(masks, axis=-1).all()
    choices = np.arange(np.shape(masks)[-1])
    liking = 1 + (choices + t // 4) % 5 + 5 * (choices > 5)  # a battle's attacks come first
    return (np.asarray(masks) * liking).argmax(-1)


class Controller:
    """Like a recurrent one, it must be called once for each step since `init_hidden`."""

    def __init__(self):
        self.action_selector = SimpleNamespace(epsilon=0.25)
        self.calls = []

    def init_hidden(self, batch_size):
        self.t, self.size = 0, batch_size

    def select_actions(self, batch, t_ep, t_env, test_mode, bs=slice(None)):
        assert t_ep == self.t and self.size == len(batch["obs"])
        self.t += 1
        self.calls.append((t_env, test_mode))
        return choose(batch["avail_actions"][bs, t_ep], t_ep).view(Tensor)


class Logger(dict):
    def log_stat(self, key, value, t):
        self.setdefault(key, []).append((t, value))


class Harvest:
    """An env of EPyMARL's own kind, whose episodes' lengths are drawn from 2 to its limit of 6."""

    def __init__(self, seed, common_reward, reward_scalarisation, says_limit=False):
        self.rng = np.random.default_rng(seed)
        self.rng.random()  # as gymma's reset while it is built, which a second seed would undo
        self.combine = getattr(np, reward_scalarisation) if common_reward else list
        self.says_limit = says_limit
        self.drawn = self.replays = 0

    def get_env_info(self):
        sizes = {"state_shape": 3, "obs_shape": 2, "n_actions": 4, "n_agents": 2}
        return {**sizes, "episode_limit": 6, "unit_names": ["a", "b"]}

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.t, self.length, self.noise = 0, self.rng.integers(2, 9), self.rng.random()

    def step(self, actions):
        self.t += 1
        self.noise = self.rng.random()
        ended, cut = self.t == self.length, self.t == 6
        info = {"picked": int(actions.sum()), "ripe": np.bool_(ended)}
        if cut and self.says_limit:
            info["episode_limit"] = True
        return None, self.combine(actions + np.array([0.5, 2])), ended, cut, info

    def get_obs(self):
        return [np.array([self.t, self.noise + agent]) for agent in range(2)]

    def get_state(self):
        return np.array([self.t, self.length, self.noise])

    def get_avail_actions(self):
        return [[int(action != (self.t + agent) % 4) for action in range(4)] for agent in range(2)]

    def render(self):
        self.drawn += 1

    def save_replay(self):
        self.replays += 1

    def close(self):
        pass


class Smac:
    """Wraps SMAC's client as EPyMARL does, whose seeded reset raises."""

    def __init__(self, seed, common_reward, reward_scalarisation, client=None, **options):
        self.env = (client or smac_stand_in.StarCraft2Env)(seed=seed, **options)
        for name in ("get_env_info", "get_obs", "get_state", "get_avail_actions", "close"):
            setattr(self, name, getattr(self.env, name))

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.env.seed(seed)
        self.env.reset()

    def step(self, actions):
        reward, over, info = self.env.step(actions)
        return None, reward, over, False, info


def install(monkeypatch):
    registry = {"harvest": Harvest}
    register_smac = functools.partial(registry.update, sc2=Smac)
    modules = {
        "runners": SimpleNamespace(REGISTRY={"parallel": None}),
        "envs": SimpleNamespace(REGISTRY=registry, register_smac=register_smac),
        "components.episode_buffer": SimpleNamespace(EpisodeBatch=EpisodeBatch),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)


def start(env, env_args, **config):
    """Build and set up `runner=vecenv`, in the order in which EPyMARL's `run_sequential` does."""
    defaults = {
        "batch_size_run": 4,
        "common_reward": True,
        "reward_scalarisation": "sum",
        "test_nepisode": 8,
        "runner_log_interval": 1,
        "render": False,
        "device": "cpu",
    }
    args = SimpleNamespace(env=env, env_args={"seed": 7, **env_args}, **{**defaults, **config})
    runner = sys.modules["runners"].REGISTRY["vecenv"](args=args, logger=Logger())
    sizes = runner.get_env_info()
    args.n_agents = sizes["n_agents"]
    scheme = {
        "state": {"vshape": sizes["state_shape"]},
        "obs": {"vshape": sizes["obs_shape"], "group": "agents"},
        "actions": {"vshape": 1, "group": "agents"},
        "avail_actions": {"vshape": sizes["n_actions"], "group": "agents"},
        "terminated": {"vshape": 1},
        "reward": {"vshape": 1 if args.common_reward else args.n_agents},
    }
    runner.setup(scheme=scheme, groups={"agents": args.n_agents}, preprocess={}, mac=Controller())
    return runner


def play_alone(envs, batch):
    """Fill `batch` as EPyMARL would, one env after another. Gives each one's last info."""
    infos = []
    for row, env in enumerate(envs):
        env.reset()
        t, over = 0, False
        while True:
            batch["obs"][row, t], batch["state"][row, t] = env.get_obs(), env.get_state()
            batch["avail_actions"][row, t], batch["filled"][row, t] = env.get_avail_actions(), 1
            batch["actions"][row, t, :, 0] = actions = choose(env.get_avail_actions(), t)
            if over:
                break
            _, batch["reward"][row, t], ended, cut, info = env.step(actions)
            over = ended or cut
            batch["terminated"][row, t] = over and not info.get("episode_limit")
            t += 1
        infos.append(info)
    return infos
