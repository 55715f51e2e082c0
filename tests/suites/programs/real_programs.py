"""The real games of this suite, their plain loops, and blows that strike from inside a call."""

import contextlib
import os
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from processes import until

import vecenv


def traffic():
    import sumo  # noqa: F401 (it sets SUMO_HOME)
    import sumo_rl
    from pettingzoo.utils import AgentSelector

    sys.modules["sumo_rl.environment.env"].agent_selector = AgentSelector  # renamed in PettingZoo
    folder = Path(sumo_rl.__file__).parent / "nets/2x2grid"
    return sumo_rl.parallel_env(
        net_file=str(folder / "2x2.net.xml"),
        route_file=str(folder / "2x2.rou.xml"),
        num_seconds=40,
        sumo_warnings=False,
        additional_sumo_cmd="--no-step-log",
    )


def doom():
    name = "vizdoom.gymnasium_wrapper:VizdoomDefendCenter-v1"
    return gymnasium.make(name, frame_skip=4, max_episode_steps=8)


def duel():
    from doom_duel import DoomDuel

    return DoomDuel()


def traffic_alone(seed, plan):
    with contextlib.closing(traffic()) as env:
        agents = env.possible_agents
        obs, _ = env.reset(seed=seed)
        yield [obs[agent] for agent in agents], [0] * 4
        for actions in plan:
            obs, rewards, *_ = env.step(dict(zip(agents, actions.tolist(), strict=True)))
            yield [obs[agent] for agent in agents], [rewards[agent] for agent in agents]


def doom_alone(seed, plan):
    with doom() as env:
        yield [env.reset(seed=seed)[0]["screen"]], [0]
        for (action,) in plan:
            obs, reward, *_ = env.step(action)
            yield [obs["screen"]], [reward]


def duel_alone(seed, plan):
    with contextlib.closing(duel()) as game:
        yield np.array(game.reset(seed, None).obs), [0, 0]
        for actions in plan:
            timestep = game.step(actions.tolist())
            yield np.array(timestep.obs), timestep.rewards


def frames(obs):
    return np.asarray(obs["screen"] if isinstance(obs, dict) else obs)


def programs_here():
    """The living children of this process, by the name of their file."""
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error, IndexError):
            if Path(child.cmdline()[0]).name in ("sumo", "vizdoom"):
                found.append(child.pid)
    return found


class Striking(vecenv.GameWrapper):
    """Env 0 carries out an order in the file `blow`: a moment, a pid and a signal."""

    def step(self, actions):
        self.strike("step")
        return self.game.step(actions)

    def reset(self, seed, options):
        self.strike("reset")
        return self.game.reset(seed, options)

    def strike(self, now):
        order = Path("blow")
        if vecenv.current_env_id() != 0 or not order.exists():
            return
        moment, pid, signum = order.read_text().split()
        if moment == now:
            order.unlink()
            os.kill(int(pid), int(signum))
        elif (moment, now) == ("launch", "reset"):
            order.unlink()
            old = set(programs_here())
            threading.Thread(target=strike_next, args=(old, int(signum))).start()


def strike_next(old, signum):
    """Wait for a new program, and strike while it is loading."""
    victim = psutil.Process(min(until(lambda: set(programs_here()) - old)))
    until(lambda: sum(victim.cpu_times()[:2]) >= 0.03)
    victim.send_signal(signum)
