"""MAPPO in one file, with an actor for each group of like agents. It needs torch; try --help.

Under torchrun each rank plays `--envs` envs, and all of them train one team.
"""

import argparse
import json
import os
import time
from contextlib import nullcontext

import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple, flatdim
from torch import distributed, distributions, nn

import vecenv
from vecenv.episode_log import EpisodeLog
from vecenv.rollout import Collector, Normaliser, gae

ROLLOUT_STEPS, EPOCHS, MINIBATCHES, HIDDEN = 32, 5, 4, 64
LEARNING_RATE, GAMMA, LAMBDA, CLIP, ENTROPY_BONUS = 2e-3, 0.95, 0.8, 0.2, 0.01
SHOWN = (
    "steps",
    "mean_return",
    "mean_return_interval",
    "win_rate",
    "win_rate_interval",
    "by_group",
)


def rank_and_ranks():
    is_one = not distributed.is_initialized()
    return (0, 1) if is_one else (distributed.get_rank(), distributed.get_world_size())


def from_all_ranks(value):
    values = [value] * rank_and_ranks()[1]
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def add_up(tensors):
    """Replaces each with its sum over the ranks."""
    if distributed.is_initialized():
        distributed.all_reduce(joined := torch.cat([each.flatten() for each in tensors]))
        for each, part in zip(tensors, joined.split([t.numel() for t in tensors]), strict=True):
            each.copy_(part.view_as(each))


def teach(scale, values, present=None):
    """Every rank's normaliser learns every rank's new values, so they all scale alike."""
    if not scale.frozen:
        (new := Normaliser(scale.mean.shape)).update(values, present)
        for each in from_all_ranks(new):
            scale.merge(each)


def network(inputs, outputs, last_gain):
    layers = [nn.Linear(inputs, HIDDEN), nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, outputs)]
    for layer, gain in zip(layers, (2**0.5, 2**0.5, last_gain), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])


def choices(space, device):
    """For each column of a discrete space's mask: its branch, and the value that it stands for."""
    sizes = (space.n if isinstance(space, Discrete) else space.nvec).ravel()
    pairs = [(b, start + i) for b, start in enumerate(space.start.flat) for i in range(sizes[b])]
    return torch.tensor(pairs, dtype=torch.long, device=device).T


def flat(space, value):
    """Observations or states as vectors, with discrete parts one-hot and pictures from 0 to 1."""
    if isinstance(space, (Dict, Tuple)):
        keys = space.keys() if isinstance(space, Dict) else range(len(space))
        return torch.cat([flat(space[key], value[key]) for key in keys], -1)
    if not torch.is_tensor(value):
        raise SystemExit(f"cannot train on {space}: the networks read only arrays of numbers")
    value = value[..., None].flatten(value.ndim - len(space.shape))
    if isinstance(space, (Discrete, MultiDiscrete)):
        branches, values = choices(space, value.device)
        return (value.long()[..., branches] == values).float()
    return value / int(space.high.max() or 1) if value.dtype == torch.uint8 else value.float()


class Actor(nn.Module):
    """Plays one group. It reads the observation and a memory, of size 0 unless it is recurrent."""

    def __init__(self, group, batch, recurrent):
        super().__init__()
        obs = flat(group.observation_space, batch.groups[group.name].obs)
        self.group, space = group, group.action_space
        self.scale, self.is_continuous = Normaliser(obs.shape[2:]), isinstance(space, Box)
        if self.is_continuous and space.dtype.kind == "f":
            self.bounds = [obs.new_tensor(bound.ravel()) for bound in (space.low, space.high)]
        elif isinstance(space, (Discrete, MultiDiscrete)):
            branches, self.values = choices(space, obs.device)
            self.rows = (branches == branches.unique()[:, None]).log()  # -inf outside each branch
        else:
            raise SystemExit(f"cannot act in {space}: only Discrete, MultiDiscrete or a float Box")
        self.register_buffer("memory", torch.zeros(*obs.shape[:2], size := HIDDEN * recurrent))
        self.cell = nn.GRUCell(obs.shape[2], size) if recurrent else None
        self.head = network(obs.shape[2] + size, flatdim(space) * (1 + self.is_continuous), 0.01)

    def forward(self, obs, masks, memory, first):
        """For T steps: a distribution for each part of an action, and the memory after them."""
        if self.cell:
            memories = []
            for seen, begins in zip(obs, first, strict=True):
                before = (memory * ~begins[:, None, None]).flatten(0, 1)
                memories.append(memory := self.cell(seen.flatten(0, 1), before).view_as(memory))
            obs = torch.cat([obs, torch.stack(memories)], -1)
        if self.is_continuous:
            mean, spread = self.head(obs).chunk(2, -1)
            return distributions.Normal(mean, spread.sigmoid() + 0.01, validate_args=False), memory
        logits = self.head(obs).masked_fill(~masks, -1e9)[..., None, :] + self.rows
        return distributions.Categorical(logits=logits, validate_args=False), memory

    def act(self, batch):
        own, before = batch.groups[self.group.name], self.memory
        obs = flat(self.group.observation_space, own.obs)
        kept = {"obs": self.scale(obs, own.acting), "masks": own.action_masks, "memory": before}
        parts, self.memory = self(kept["obs"][None], kept["masks"], before, batch.done[None])
        drawn = parts.sample()[0]
        if self.is_continuous:
            stretched = torch.lerp(*self.bounds, (drawn + 1) / 2)  # not finite without bounds
            actions = torch.where(stretched.isfinite(), stretched, drawn).clamp(*self.bounds)
        else:
            actions = self.values[drawn]
        kept |= {"drawn": drawn, "log_probs": parts.log_prob(drawn[None])[0].sum(-1)}
        return kept | {"actions": actions.view(*obs.shape[:2], *self.group.action_space.shape)}

    def loss(self, sample):
        kept, agents = sample["extras"][self.group.name], list(self.group.indices)
        parts, _ = self(kept["obs"], kept["masks"], kept["memory"][0], sample["first"])
        ratio = (parts.log_prob(kept["drawn"]).sum(-1) - kept["log_probs"]).exp()
        advantage, valid = sample["advantages"][..., agents], sample["valid"][..., agents]
        gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        return -((gain + ENTROPY_BONUS * parts.entropy().sum(-1)) * valid).sum()


class Team(nn.Module):
    def __init__(self, envs, recurrent=False, normalise=False, device="cpu"):
        super().__init__()
        self.spec, self.device, self.span = envs.spec, device, ROLLOUT_STEPS if recurrent else 1
        batch = envs.reset().to(device)  # which shows how many inputs each network needs
        self.actors = nn.ModuleList(Actor(g, batch, recurrent) for g in self.spec.groups.values())
        self.critic = network(size := self.overview(batch).shape[-1], len(envs.agents), 1.0)
        self.scales = [Normaliser([size]), Normaliser(), *[actor.scale for actor in self.actors]]
        for scale in self.scales:
            scale.frozen = not normalise  # one that has seen nothing changes nothing
        self.to(device)

    def forget(self, env_ids):
        for actor in self.actors:
            actor.memory[env_ids] = 0

    @torch.no_grad()
    def act(self, batch):
        """The policy, for a batch of all the envs: actions and what else to keep, by group."""
        kept = {actor.group.name: actor.act(batch) for actor in self.actors}
        return {name: own.pop("actions") for name, own in kept.items()}, kept

    def overview(self, frames, when=""):
        """What the critic reads in a batch or a rollout: the state, or else all observations."""
        if self.spec.state_space is not None:
            return flat(self.spec.state_space, getattr(frames, f"{when}state"))
        groups = zip(self.spec.groups.values(), frames.groups.values(), strict=True)
        seen = [flat(group.observation_space, getattr(own, f"{when}obs")) for group, own in groups]
        return torch.cat([obs.flatten(-2) for obs in seen], -1)


def update(team, optimiser, rollout):
    scale, returns = team.scales[:2]
    now, last, final = (team.overview(rollout, when) for when in ("", "last_", "final_"))
    for actor, own in zip(team.actors, rollout.groups.values(), strict=True):
        if not actor.scale.frozen:
            teach(actor.scale, flat(actor.group.observation_space, own.obs), own.valid)
    teach(scale, now)
    now, last, final = scale(now), scale(last), scale(final[rollout.done])
    values = [returns.restore(team.critic(each)) for each in (now, last, final)]
    advantages, targets = gae(rollout, *values, gamma=GAMMA, lam=LAMBDA)
    teach(returns, targets, rollout.valid)
    used, count = advantages[rollout.valid], min(MINIBATCHES, rollout.done.numel() // team.span)
    more = {"advantages": (advantages - used.mean()) / (used.std() + 1e-8), "state": now}
    for _ in range(EPOCHS):
        for sample in rollout.minibatches(count, team.span, targets=returns(targets), **more):
            valid = sample["valid"]  # dead agents and steps that a crash cut short teach nothing
            error = ((team.critic(sample["state"]) - sample["targets"]) ** 2 * valid).sum()
            loss = sum(actor.loss(sample) for actor in team.actors) + error
            optimiser.zero_grad()
            add_up([samples := valid.sum()])
            (loss / samples.clamp(min=1)).backward()
            add_up([each.grad for each in team.parameters()])
            for part in (*team.actors, team.critic):
                nn.utils.clip_grad_norm_(part.parameters(), 0.5)
            optimiser.step()


def save(path, parts, rank, **more):
    """One file has all the ranks, so that they always go on from the same update."""
    state = {name: part.state_dict() for name, part in parts.items()} | more
    own = {"envs": state["envs"], "team": {k: v.cpu() for k, v in state["team"].items()}}
    state["others"] = from_all_ranks(own)[1:]
    if rank:
        return
    with open(f"{path}.tmp", "wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)  # so a kill leaves the old checkpoint or the new one, never half


def load(path, parts, options, rank, ranks):
    state = torch.load(path, "cpu", weights_only=True)
    if "version" not in state:  # the first had one actor, and always 32 envs
        team = {key.replace("actor.", "actors.0."): value for key, value in state["team"].items()}
        team["actors.0.memory"] = team.pop("memory")
        state |= {"team": team, "options": state["options"] | {"envs": 32}}
        state |= dict(enumerate(state[scale] for scale in ("state", "returns", "obs")))
    if state["options"] != options:
        raise SystemExit(f"{path} is from a run with {state['options']}; give the same options")
    if len(by_rank := [{}, *state.get("others", ())]) != ranks:
        raise SystemExit(f"{path} is from a run with {len(by_rank)} ranks; start as many")
    state |= by_rank[rank]
    for name, part in parts.items():
        part.load_state_dict(state[name])
    return state["done"]


def train(envs, team, steps, checkpoint=None, options=None):
    """Yields each rollout, once the team has learned from it."""
    optimiser = torch.optim.Adam(team.parameters(), LEARNING_RATE, eps=1e-5)
    collector = Collector(envs, team.act, on_reset=team.forget, device=team.device)
    rank, ranks = rank_and_ranks()
    updates, seed = max(1, steps // (ROLLOUT_STEPS * envs.num_envs * ranks)), torch.initial_seed()
    parts = {"envs": envs, "team": team, "optimiser": optimiser, **dict(enumerate(team.scales))}
    goes_on = from_all_ranks(checkpoint and os.path.exists(checkpoint))[0]
    start = load(checkpoint, parts, options, rank, ranks) if goes_on else 0
    for done in range(start, updates):
        torch.manual_seed(hash((seed, done)) + rank)  # so a checkpoint needs no generator
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - done / updates)
        update(team, optimiser, rollout := collector.collect(ROLLOUT_STEPS))
        yield rollout
        if checkpoint:
            save(checkpoint, parts, rank, version=2, options=options, done=done + 1)
    for scale in team.scales:
        scale.frozen = True  # an evaluation must not change the policy


def main(argv=None):
    parser = argparse.ArgumentParser(description="Train MAPPO, printing a JSON line per update.")
    parser.add_argument("game", nargs="?", default="mock:battle")
    parser.add_argument("--steps", type=int, default=80_000, help="env steps, over all ranks")
    parser.add_argument("--envs", type=int, default=32, help="for each rank")
    parser.add_argument("--device", default="cpu", help="for the networks and the rollouts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, help="default: one per CPU of the rank's share")
    parser.add_argument("--episodes", type=int, default=256, help="per evaluation")
    parser.add_argument("--recurrent", action="store_true", help="give the actors a GRU")
    parser.add_argument("--normalise", action="store_true", help="scale obs, state and returns")
    parser.add_argument("--checkpoint", metavar="PATH", help="save here, and go on from here")
    parser.add_argument("--log", metavar="PATH", help="write an episode log, for `vecenv plot`")
    args, start = parser.parse_args(argv), time.monotonic()
    options = {key: vars(args)[key] for key in ("seed", "envs", "recurrent", "normalise")}
    game = {"game": args.game, "num_envs": args.envs, "workers": args.workers}
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)  # the networks are small, and the workers need the cores
    if rank_in_node := os.environ.get("LOCAL_RANK"):  # torchrun has started us
        if args.device == "cuda":
            torch.cuda.set_device(int(rank_in_node))
        distributed.init_process_group("nccl" if args.device == "cuda" else "gloo")
    leads = rank_and_ranks()[0] == 0

    def show(phase, results):
        line = {"game": args.game, "seed": args.seed, "phase": phase}
        line |= {key: results[key] for key in SHOWN if key in results}
        if leads:
            print(json.dumps({**line, "seconds": round(time.monotonic() - start, 1)}), flush=True)

    def evaluate(phase, policy=None, **more):
        """In envs of its own, so that the run's statistics and its log count only training."""
        torch.manual_seed(args.seed)
        if not leads:
            return
        with vecenv.make(**game, seed=args.seed + 10**6) as own:
            results = vecenv.evaluate(own, policy or own.sample_actions, args.episodes, **more)
        show(phase, results)
        if log and policy:
            log.record(phase, results)

    # With a journal, a checkpoint holds the episodes that are under way.
    with vecenv.make(**game, seed=args.seed, journal=bool(args.checkpoint)) as envs:
        team = Team(envs, args.recurrent, args.normalise, args.device)
        noted = {**options, "steps": args.steps}
        with EpisodeLog(envs, args.log, settings=noted) if args.log else nullcontext() as log:
            evaluate("random")
            for rollout in train(envs, team, args.steps, args.checkpoint, options):
                if log:
                    log.write(rollout)
                stats = vecenv.Stats.merged(from_all_ranks(envs.stats))
                recent = {**stats.recent(), "by_group": stats.by_group(recent=True)}
                show("training", {**recent, "steps": stats.summary()["steps"]})
            evaluate("trained", team.act, on_reset=team.forget, device=args.device)
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
