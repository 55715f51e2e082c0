"""Measures the env-steps a second that reach a trainer, from vecenv and from PufferLib 3.0.

    python benchmarks/feeding.py [ROW ...] [--device cuda] [--policy trivial] [--scale 0.25]

Each side collects 32 steps with the same eager policy, runs the critic, and ends with the rollout
and its advantages as tensors on the device. The sides have as many workers, and take turns.

It needs torch, and uses that of the Python that runs it. If that Python lacks PufferLib, it borrows
the one that `make bench` installs. The row `jax` needs JaxMARL, and is set beside the same runner
used through numpy. Rows whose packages are missing are left out, unless they are named.
"""

import argparse
import contextlib
import functools
import importlib.util
import statistics
import sys
from typing import Any, NamedTuple

import environments
import pairs
import report
import torch
from gymnasium.spaces import flatdim
from runners.ours import Native
from workloads import Pixels

import vecenv
from vecenv.bench.network import choose, perceptron, waiter_for
from vecenv.hosts.cpus import usable_cpus
from vecenv.rollout import Collector, gae

STEPS, GAMMA, LAMBDA = 32, 0.99, 0.95
HEADER = [*pairs.HEADER[:4], "Its env-steps/s", *pairs.HEADER[4:]]


class Row(NamedTuple):
    """`theirs` names the game in puffer_rollouts.py, if it is there."""

    title: str
    envs: int
    game: Any
    theirs: str | None
    needs: str = "vecenv"


# Each number of envs can be dealt evenly to 14 workers.
ROWS = {
    "spread-small": Row("`mpe:simple_spread`", 4032, "mpe:simple_spread", "compiled"),
    "spread-medium": Row("`mpe:simple_spread`", 16_128, "mpe:simple_spread", "compiled"),
    "spread-large": Row("`mpe:simple_spread`", 64_512, "mpe:simple_spread", "compiled"),
    "pictures": Row("Pictures, 2 x 84 x 84 x 3", 224, functools.partial(Native, Pixels), "pixels"),
    "battle": Row("`mock:battle`", 448, "mock:battle", "battle"),
    "pettingzoo": Row(
        "`pettingzoo:simple_spread`", 224, "pettingzoo:simple_spread", "spread", "mpe2"
    ),
    "jax": Row("`jaxmarl:3m`", 16_128, "jaxmarl:3m", None, "jaxmarl"),
}


class Networks:
    """A masked actor, and a critic with one value per team."""

    def __init__(self, device, obs_size, choices, critic_size):
        self.actor = perceptron(obs_size, choices).to(device)
        self.critic = perceptron(critic_size, 1).to(device)

    def act(self, obs, masks):
        return choose(self.actor(obs.flatten(2).float()), masks)

    def values(self, inputs):
        return self.critic(inputs.float())[..., 0]


class Trivial:
    """Takes the first legal action and values nothing, so that the time is the feeding's."""

    def __init__(self, device, *sizes):
        self.device = device

    def act(self, obs, masks):
        return masks.max(-1).indices, torch.zeros(masks.shape[:-1], device=self.device)

    def values(self, inputs):
        return torch.zeros(inputs.shape[:-1], device=self.device)


POLICIES = {"networks": Networks, "trivial": Trivial}


def team_for(spec, build_team):
    size = flatdim(spec.observation_space)
    whole = size * len(spec.agents) if spec.state_space is None else flatdim(spec.state_space)
    return build_team(size, int(spec.action_space.n), whole)


def critic_inputs(rollout):
    """The state, or else each team's observations: at each step, at the end, and at endings."""
    if rollout.state is not None:
        return rollout.state, rollout.last_state, rollout.final_state[rollout.done]
    final = rollout.final_obs[rollout.done]
    return rollout.obs.flatten(2), rollout.last_obs.flatten(1), final.flatten(1)


def as_tensors(make, build_team, device, overlap=False):
    with make() as envs:
        team = team_for(envs.spec, build_team)

        def policy(batch):
            actions, log_probs = team.act(batch.obs, batch.avail_actions)
            return actions, {"log_probs": log_probs}

        collector = Collector(envs, policy, overlap=overlap, device=device)
        while True:
            rollout = collector.collect(STEPS)
            yield gae(rollout, *map(team.values, critic_inputs(rollout)), gamma=GAMMA, lam=LAMBDA)
            del rollout  # so that the next one can have its memory


def through_numpy(make, build_team, device):
    """The policy moves each batch to the device, and the trainer moves the rollout."""
    moved = functools.partial(torch.as_tensor, device=device)
    with make() as envs:
        team = team_for(envs.spec, build_team)

        def policy(batch):
            actions, log_probs = team.act(moved(batch.obs), moved(batch.avail_actions))
            return actions, {"log_probs": log_probs}

        collector = Collector(envs, policy)
        while True:
            rollout = collector.collect(STEPS)
            values = [team.values(moved(each)) for each in critic_inputs(rollout)]
            played = rollout.obs, rollout.avail_actions, rollout.actions, rollout.valid
            for array in (*played, rollout.extras["log_probs"]):
                moved(array)
            yield tuple(map(moved, gae(rollout, *values, gamma=GAMMA, lam=LAMBDA)))
            del rollout, played, array


def finished(side, device):
    wait = waiter_for(device)
    with contextlib.closing(side):
        for _ in side:
            wait()
            yield


def rates_in_turns(sides, rest, arguments):
    """Rollouts a second, for each turn of each side. `rest` follows a turn of the first side."""
    rates = [[] for _ in sides]
    with contextlib.ExitStack() as stack:
        sides = [finished(side, arguments.device) for side in sides]
        # In this order, because PufferLib forks, which is safest before a runner has threads.
        for side in sides:
            next(stack.enter_context(contextlib.closing(side)))
        for turn in range(arguments.pairs):
            for index in sorted(range(len(sides)), reverse=turn % 2):
                next(sides[index])  # wakes its workers
                rates[index].append(pairs.steps_per_second(sides[index], arguments.seconds))
                if index == 0:
                    rest()
    return rates


def measure(row, arguments):
    """The lines of the table for a row."""
    device, workers = arguments.device, arguments.workers
    count = max(int(row.envs * arguments.scale) // workers, 2) * workers
    build_team = functools.partial(POLICIES[arguments.policy], device)
    make = functools.partial(vecenv.make, row.game, count, seed=0)
    if row.theirs:
        environments.import_pufferlib()
        import puffer_rollouts

        make = functools.partial(make, workers=workers)
        against, rest, ways = "PufferLib", puffer_rollouts.let_workers_rest, (False, True)
        theirs = puffer_rollouts.rollouts(
            row.theirs, count, workers, build_team, device, STEPS, GAMMA, LAMBDA
        )
    else:
        place = {"device": f"gpu:{device.index or 0}"} if device.type == "cuda" else {}
        make = functools.partial(make, game_kwargs=place, workers=None if place else 0)
        against, rest, ways = "vecenv through numpy", lambda: None, (False,)
        theirs = through_numpy(make, build_team, device)
    sides = [theirs, *[as_tensors(make, build_team, device, overlap) for overlap in ways]]
    their_rates, *our_rates = (
        [STEPS * count * rate for rate in rates] for rates in rates_in_turns(sides, rest, arguments)
    )
    for overlap, rates in zip(ways, our_rates, strict=True):
        cells = pairs.line(row.title + ", `overlap`" * overlap, count, rates, against, their_rates)
        yield [*cells[:4], report.figure(statistics.median(their_rates)), *cells[4:]]


def parse_arguments():
    options = argparse.ArgumentParser(add_help=False)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    options.add_argument("--device", type=torch.device, default=device, help=f"default: {device}")
    options.add_argument("--policy", choices=POLICIES, default="networks")
    options.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of envs")
    workers = max(usable_cpus() // 2 * 2 - 2, 2)  # leaves the policy a core of its own
    options.add_argument("--workers", type=int, default=workers, help=f"default: {workers}")
    arguments = pairs.parse_arguments(ROWS, pairs=5, seconds=0.5, parents=[options])
    if arguments.workers < 2 or arguments.workers % 2:
        options.error("PufferLib's two halves need an even number of workers, 2 or more")
    return arguments


def main():
    arguments = parse_arguments()
    torch.set_num_threads(1)  # the workers need the cores
    possible = [name for name, row in ROWS.items() if importlib.util.find_spec(row.needs)]
    print(report.table(HEADER, []), flush=True)
    for name in arguments.names or possible:
        for line in measure(ROWS[name], arguments):
            pairs.show(line)
    device = arguments.device
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    command = " ".join(["feeding.py", *sys.argv[1:]])
    print(f"\n{pairs.method(command, arguments.pairs, arguments.seconds)}")
    print(f"Each side had {arguments.workers} workers, and torch {torch.__version__} on {where}.")
    if arguments.workers >= usable_cpus():
        print("PufferLib's processes spin as they wait, so with no CPU to spare it is held back.")


if __name__ == "__main__":
    main()
