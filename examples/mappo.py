"""MAPPO in one file: a shared actor with action masks, and a critic that sees the global state.

    python examples/mappo.py mock:battle
    python examples/mappo.py mpe:simple_spread
    python examples/mappo.py mock:battle --checkpoint run.pt    # goes on from run.pt, if it exists

Needs torch, and a game with Discrete actions, flat observations and a state.
"""

import argparse
import json
import os
import time

import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

import vecenv
from vecenv.rollout import Collector, gae

NUM_ENVS = 32
ROLLOUT_STEPS = 32
EPOCHS, MINIBATCHES = 5, 4
LEARNING_RATE = 2e-3
GAMMA, LAMBDA = 0.95, 0.8
CLIP = 0.2
ENTROPY_BONUS = 0.01
HIDDEN = 64


def network(inputs, outputs, last_gain):
    layers = [nn.Linear(inputs, HIDDEN), nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, outputs)]
    for layer, gain in zip(layers, (2**0.5, 2**0.5, last_gain), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])


class Team(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.actor = network(spec.observation_space.shape[0], int(spec.action_space.n), 0.01)
        self.critic = network(spec.state_space.shape[0], len(spec.agents), 1.0)

    def choices(self, obs, masks):
        logits = self.actor(obs).masked_fill(~masks, -1e9)
        return torch.distributions.Categorical(logits=logits, validate_args=False)

    @torch.no_grad()
    def act(self, batch):
        """The policy: actions, and what else the rollout should keep."""
        choices = self.choices(torch.from_numpy(batch.obs), torch.from_numpy(batch.avail_actions))
        actions = choices.sample()
        return actions, {"log_probs": choices.log_prob(actions)}

    @torch.no_grad()
    def values(self, state):
        return self.critic(torch.from_numpy(state))


def update(team, optimiser, rollout):
    advantages, targets = gae(
        rollout,
        team.values(rollout.state),
        team.values(rollout.last_state),
        team.values(rollout.final_state),
        gamma=GAMMA,
        lam=LAMBDA,
    )
    used = advantages[rollout.valid]
    advantages = (advantages - used.mean()) / (used.std() + 1e-8)
    arrays = (rollout.obs, rollout.avail_actions, rollout.state, rollout.actions, rollout.valid)
    arrays += (rollout.extras["log_probs"], advantages, targets)
    samples = [torch.from_numpy(array).flatten(0, 1) for array in arrays]  # views, not copies
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(samples[0])).chunk(MINIBATCHES):
            obs, masks, state, actions, valid, old, advantage, target = (x[rows] for x in samples)
            choices = team.choices(obs, masks)
            ratio = (choices.log_prob(actions) - old).exp()
            gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
            error = (team.critic(state) - target) ** 2
            # Dead agents and steps that a crash cut short teach nothing.
            loss = (error - gain - ENTROPY_BONUS * choices.entropy())[valid].mean()
            optimiser.zero_grad()
            loss.backward()
            for part in (team.actor, team.critic):
                nn.utils.clip_grad_norm_(part.parameters(), 0.5)
            optimiser.step()


def save(path, parts, done):
    state = {name: part.state_dict() for name, part in parts.items()}
    with open(f"{path}.tmp", "wb") as file:
        torch.save({**state, "rng": torch.get_rng_state(), "done": done}, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)  # so a kill leaves the old checkpoint or the new one, never half


def load(path, parts):
    """Gives the number of updates that are done."""
    state = torch.load(path, weights_only=True)
    for name, part in parts.items():
        part.load_state_dict(state[name])
    torch.set_rng_state(state["rng"])
    return state["done"]


def train(envs, steps, report=lambda progress: None, checkpoint=None):
    team = Team(envs.spec)
    optimiser = torch.optim.Adam(team.parameters(), LEARNING_RATE, eps=1e-5)
    collector = Collector(envs, team.act)
    updates = max(1, steps // (ROLLOUT_STEPS * envs.num_envs))
    parts = {"envs": envs, "team": team, "optimiser": optimiser}
    start = load(checkpoint, parts) if checkpoint and os.path.exists(checkpoint) else 0
    for done in range(start, updates):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - done / updates)
        update(team, optimiser, collector.collect(ROLLOUT_STEPS))
        report({**envs.stats.recent(), "steps": (done + 1) * ROLLOUT_STEPS * envs.num_envs})
        if checkpoint:
            save(checkpoint, parts, done + 1)
    return team


def suits(spec):
    if len(spec.groups) > 1 or not isinstance(spec.action_space, Discrete):
        return False
    inputs = (spec.observation_space, spec.state_space)
    return all(isinstance(x, Box) and len(x.shape) == 1 and x.dtype == "float32" for x in inputs)


def main():
    parser = argparse.ArgumentParser(description="Train MAPPO, printing a JSON line per update.")
    parser.add_argument("game", nargs="?", default="mock:battle")
    parser.add_argument("--steps", type=int, default=80_000, help="env steps to train for")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, help="default: one per CPU")
    parser.add_argument("--episodes", type=int, default=256, help="per evaluation")
    parser.add_argument("--checkpoint", metavar="PATH", help="save here, and go on from here")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)  # the networks are small, and the workers need the cores
    start = time.monotonic()

    def report(phase, results):
        line = {"game": args.game, "seed": args.seed, "phase": phase}
        for key in ("steps", "mean_return", "win_rate", "win_rate_interval"):
            if key in results:
                line[key] = results[key]
        print(json.dumps({**line, "seconds": round(time.monotonic() - start, 1)}), flush=True)

    # With a journal, a checkpoint holds the episodes that are under way.
    settings = {"seed": args.seed, "workers": args.workers, "journal": bool(args.checkpoint)}
    with vecenv.make(args.game, NUM_ENVS, **settings) as envs:
        if not suits(envs.spec):
            parser.error("this needs like agents, Discrete actions, and flat float32 obs and state")
        report("random", vecenv.evaluate(envs, envs.sample_actions, args.episodes))
        team = train(
            envs, args.steps, lambda progress: report("training", progress), args.checkpoint
        )
        report("trained", vecenv.evaluate(envs, team.act, args.episodes))


if __name__ == "__main__":
    main()
