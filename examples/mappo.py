"""MAPPO in one file: a shared actor with action masks, and a critic that sees the global state.

    python examples/mappo.py mock:battle
    python examples/mappo.py mpe:simple_spread --log run.jsonl  # for `vecenv plot run.jsonl`
    python examples/mappo.py mock:battle --recurrent            # each agent has a memory
    python examples/mappo.py mock:battle --checkpoint run.pt    # goes on from run.pt, if it exists

Needs torch, and a game with Discrete actions, flat observations and a state.
"""

import argparse
import contextlib
import json
import os
import time
from pathlib import Path

import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

import vecenv
from vecenv.episode_log import EpisodeLog
from vecenv.rollout import Collector, Normaliser, gae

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


class Actor(nn.Module):
    """Reads the observation and a memory, which has size 0 unless it is recurrent."""

    def __init__(self, inputs, actions, recurrent):
        super().__init__()
        self.memory_size = HIDDEN if recurrent else 0
        self.cell = nn.GRUCell(inputs, HIDDEN) if recurrent else None
        self.head = network(inputs + self.memory_size, actions, 0.01)

    def remember(self, obs, memory):
        """The memory after one more step. Both are (E, A, ...)."""
        if self.cell is None:
            return memory
        return self.cell(obs.flatten(0, 1), memory.flatten(0, 1)).view_as(memory)

    def unroll(self, obs, first, memory):
        """The memory after each of T steps, computed again so that gradients go back in time."""
        memories = []
        for seen, begins in zip(obs, first, strict=True):
            memory = self.remember(seen, memory * ~begins[:, None, None])
            memories.append(memory)
        return torch.stack(memories)

    def forward(self, obs, memory, masks):
        logits = self.head(torch.cat([obs, memory], -1)).masked_fill(~masks, -1e9)
        return torch.distributions.Categorical(logits=logits, validate_args=False)


class Team(nn.Module):
    def __init__(self, envs, recurrent, normalise):
        super().__init__()
        spec, agents = envs.spec, len(envs.agents)
        self.actor = Actor(spec.observation_space.shape[0], int(spec.action_space.n), recurrent)
        self.critic = network(spec.state_space.shape[0], agents, 1.0)
        # A buffer, so that a checkpoint has it.
        self.register_buffer("memory", torch.zeros(envs.num_envs, agents, self.actor.memory_size))
        self.obs_scale = Normaliser(spec.observation_space.shape)
        self.state_scale = Normaliser(spec.state_space.shape)
        self.return_scale = Normaliser()
        for scale in (self.obs_scale, self.state_scale, self.return_scale):
            scale.frozen = not normalise  # one that has seen nothing changes nothing

    def forget(self, env_ids):
        self.memory[env_ids] = 0

    @torch.no_grad()
    def act(self, batch):
        """The policy, for a batch of all the envs: actions, and what else to keep."""
        self.obs_scale.update(batch.obs, batch.acting)
        obs, before = torch.from_numpy(self.obs_scale(batch.obs, batch.acting)), self.memory
        self.memory = self.actor.remember(obs, before)
        choices = self.actor(obs, self.memory, torch.from_numpy(batch.avail_actions))
        actions = choices.sample()
        return actions, {"obs": obs, "memory": before, "log_probs": choices.log_prob(actions)}

    @torch.no_grad()
    def values(self, state):
        return self.return_scale.restore(self.critic(torch.from_numpy(self.state_scale(state))))


def update(team, optimiser, rollout):
    team.state_scale.update(rollout.state)
    advantages, targets = gae(
        rollout,
        team.values(rollout.state),
        team.values(rollout.last_state),
        team.values(rollout.final_state),
        gamma=GAMMA,
        lam=LAMBDA,
    )
    team.return_scale.update(targets, rollout.valid)
    used, kept = advantages[rollout.valid], rollout.extras
    advantages = (advantages - used.mean()) / (used.std() + 1e-8)
    arrays = (kept["obs"], kept["memory"], rollout.first, rollout.avail_actions, rollout.actions)
    arrays += (kept["log_probs"], advantages, rollout.valid)
    arrays += (team.state_scale(rollout.state), team.return_scale(targets))
    # A minibatch takes whole columns: an env's T steps, or without a memory, single steps.
    samples = [torch.from_numpy(array) for array in arrays]
    if not team.actor.memory_size:
        samples = [x.flatten(0, 1)[None] for x in samples]
    for _ in range(EPOCHS):
        for columns in torch.randperm(samples[0].shape[1]).chunk(MINIBATCHES):
            loss = ppo_loss(team, *[x[:, columns] for x in samples])
            optimiser.zero_grad()
            loss.backward()
            for part in (team.actor, team.critic):
                nn.utils.clip_grad_norm_(part.parameters(), 0.5)
            optimiser.step()


def ppo_loss(team, obs, memory, first, masks, actions, old, advantage, valid, state, target):
    choices = team.actor(obs, team.actor.unroll(obs, first, memory[0]), masks)
    ratio = (choices.log_prob(actions) - old).exp()
    gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    error = (team.critic(state) - target) ** 2
    # Dead agents and steps that a crash cut short teach nothing.
    return (error - gain - ENTROPY_BONUS * choices.entropy())[valid].mean()


def save(path, parts, options, done):
    state = {name: part.state_dict() for name, part in parts.items()}
    state |= {"options": options, "rng": torch.get_rng_state(), "done": done}
    draft = Path(f"{path}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)  # so a kill leaves the old checkpoint or the new one, never half
    finally:
        draft.unlink(missing_ok=True)


def load(path, parts, options):
    """Gives the number of updates that are done."""
    state = torch.load(path, weights_only=True)
    if state["options"] != options:
        raise SystemExit(f"{path} is from a run with {state['options']}; give the same options")
    for name, part in parts.items():
        part.load_state_dict(state[name])
    torch.set_rng_state(state["rng"])
    return state["done"]


def train(envs, steps, recurrent=False, normalise=False, checkpoint=None, report=lambda _: None):
    team = Team(envs, recurrent, normalise)
    optimiser = torch.optim.Adam(team.parameters(), LEARNING_RATE, eps=1e-5)
    collector = Collector(envs, team.act, on_reset=team.forget)
    updates = max(1, steps // (ROLLOUT_STEPS * envs.num_envs))
    parts = {"envs": envs, "team": team, "optimiser": optimiser}
    parts |= {"obs": team.obs_scale, "state": team.state_scale, "returns": team.return_scale}
    options = {"seed": torch.initial_seed(), "recurrent": recurrent, "normalise": normalise}
    start = load(checkpoint, parts, options) if checkpoint and os.path.exists(checkpoint) else 0
    for done in range(start, updates):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - done / updates)
        rollout = collector.collect(ROLLOUT_STEPS)
        update(team, optimiser, rollout)
        report(rollout)
        if checkpoint:
            save(checkpoint, parts, options, done + 1)
    team.obs_scale.frozen = True  # an evaluation must not change the policy
    return team


def suits(spec):
    if len(spec.groups) > 1 or not isinstance(spec.action_space, Discrete):
        return False
    inputs = (spec.observation_space, spec.state_space)
    return all(isinstance(space, Box) and len(space.shape) == 1 for space in inputs)


def main(argv=None):
    parser = argparse.ArgumentParser(description="Train MAPPO, printing a JSON line per update.")
    parser.add_argument("game", nargs="?", default="mock:battle")
    parser.add_argument("--steps", type=int, default=80_000, help="env steps to train for")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, help="default: one per CPU")
    parser.add_argument("--episodes", type=int, default=256, help="per evaluation")
    parser.add_argument("--recurrent", action="store_true", help="give the actor a GRU")
    parser.add_argument("--normalise", action="store_true", help="scale obs, state and returns")
    parser.add_argument("--checkpoint", metavar="PATH", help="save here, and go on from here")
    parser.add_argument("--log", metavar="PATH", help="write an episode log, for `vecenv plot`")
    args = parser.parse_args(argv)
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)  # the networks are small, and the workers need the cores
    start = time.monotonic()

    def show(phase, results):
        line = {"game": args.game, "seed": args.seed, "phase": phase}
        for key in ("steps", "mean_return", "win_rate", "win_rate_interval"):
            if key in results:
                line[key] = results[key]
        print(json.dumps({**line, "seconds": round(time.monotonic() - start, 1)}), flush=True)

    def report(rollout):
        if log:
            log.write(rollout)
        show("training", {**envs.stats.recent(), "steps": envs.stats.summary()["steps"]})

    def evaluate(phase, policy=None, on_reset=None):
        """In envs of its own, so that the run's statistics and its log count only training."""
        with vecenv.make(args.game, NUM_ENVS, seed=args.seed + 10**6, workers=args.workers) as own:
            policy = policy or own.sample_actions
            results = vecenv.evaluate(own, policy, args.episodes, on_reset=on_reset)
        show(phase, results)
        return results

    # With a journal, a checkpoint holds the episodes that are under way.
    settings = {"seed": args.seed, "workers": args.workers, "journal": bool(args.checkpoint)}
    with contextlib.ExitStack() as stack:
        envs = stack.enter_context(vecenv.make(args.game, NUM_ENVS, **settings))
        if not suits(envs.spec):
            parser.error("this needs like agents, Discrete actions, and flat obs and state")
        noted = {key: vars(args)[key] for key in ("seed", "steps", "recurrent", "normalise")}
        log = args.log and stack.enter_context(EpisodeLog(envs, args.log, settings=noted))
        evaluate("random")
        team = train(envs, args.steps, args.recurrent, args.normalise, args.checkpoint, report)
        results = evaluate("trained", team.act, team.forget)
        if log:
            log.record("trained", results)


if __name__ == "__main__":
    main()
