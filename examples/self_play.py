"""PPO that learns connect four by playing against a pool of its past selves.

    python examples/self_play.py

Needs torch and pettingzoo[classic]. It ends with a tournament of its selves and random play.
"""

import argparse
import copy

import numpy as np
import torch
from torch import nn

import vecenv
from vecenv.rollout import Collector, gae

NUM_ENVS = 128
ROLLOUT_STEPS = 32
EPOCHS, MINIBATCHES = 3, 8
LEARNING_RATE = 2e-3
GAMMA, LAMBDA = 0.97, 0.8
CLIP = 0.2
ENTROPY_BONUS = 0.02
SELVES = 10  # how many copies join the pool in a run
# Shares of the episodes. The untrained self keeps the learner from forgetting how to beat chance.
MIRROR_SHARE, UNTRAINED_SHARE, POOL_SHARE = 0.35, 0.3, 0.35


class Player(nn.Module):
    """Sees the board as the mover does, so one network serves both seats."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(2 * 4 * 4, 64), nn.ReLU(), nn.Flatten(), nn.Linear(64 * 3 * 4, 128), nn.ReLU()
        )
        self.actor, self.critic = nn.Linear(128, 7), nn.Linear(128, 1)

    def forward(self, boards, masks):
        # Each line of four lies in one of the board's twelve squares of four by four.
        features = self.body(boards.float().unfold(1, 4, 1).unfold(2, 4, 1).flatten(3))
        logits = self.actor(features).masked_fill(~masks, -1e9)
        choices = torch.distributions.Categorical(logits=logits, validate_args=False)
        return choices, self.critic(features)[:, 0]

    @torch.no_grad()
    def act(self, batch):
        """The policy. Only the mover's action is played, so its answer stands for both seats."""
        boards, masks = batch.obs[batch.acting], batch.avail_actions[batch.acting]
        choices, values = self(torch.from_numpy(boards), torch.from_numpy(masks))
        moves = choices.sample()
        actions, log_probs, values = (
            each[:, None].expand(-1, 2) for each in (moves, choices.log_prob(moves), values)
        )
        return actions, {"log_probs": log_probs, "values": values}

    @torch.no_grad()
    def values(self, boards, masks):
        """For both seats of each env."""
        boards, masks = (torch.from_numpy(each).flatten(0, 1) for each in (boards, masks))
        return self(boards, masks)[1].view(-1, 2)


def update(player, optimiser, rollout, entropy_bonus):
    kept = rollout.extras["learner"]
    last_values = player.values(rollout.last_obs, rollout.last_avail_actions)
    final_values = np.zeros_like(kept["values"])  # the game has no time limit
    advantages, targets = gae(
        rollout, kept["values"], last_values, final_values, gamma=GAMMA, lam=LAMBDA
    )
    own = rollout.valid & kept["seats"]  # an opponent's moves are not the learner's to learn from
    advantages = (advantages - advantages[own].mean()) / (advantages[own].std() + 1e-8)
    arrays = (rollout.obs, rollout.avail_actions, rollout.actions, kept["log_probs"])
    samples = [torch.from_numpy(array[own]) for array in (*arrays, advantages, targets)]
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(samples[0])).chunk(MINIBATCHES):
            boards, masks, actions, old, advantage, target = (each[rows] for each in samples)
            choices, values = player(boards, masks)
            ratio = (choices.log_prob(actions) - old).exp()
            gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
            loss = ((values - target) ** 2 - gain - entropy_bonus * choices.entropy()).mean()
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(player.parameters(), 0.5)
            optimiser.step()


def train(envs, steps, seed):
    """Gives the frozen selves by name, from the untrained one to the last."""
    player, rng = Player(), np.random.default_rng(seed)
    optimiser = torch.optim.Adam(player.parameters(), LEARNING_RATE, eps=1e-5)
    lineup = vecenv.Lineup(envs, {"learner": player.act}, learners="learner")
    pool = {}

    def freeze():
        name = f"self {len(pool)}"
        pool[name] = lineup.policies[name] = copy.deepcopy(player).act

    def draw_opponents(env_ids):
        for env in env_ids:
            choices = ["learner", "self 0", rng.choice(list(pool))]
            opponent = rng.choice(choices, p=[MIRROR_SHARE, UNTRAINED_SHARE, POOL_SHARE])
            lineup.assign(rng.permutation(["learner", opponent]), env)

    freeze()
    collector = Collector(envs, lineup, on_reset=draw_opponents)
    updates = max(1, steps // (SELVES * ROLLOUT_STEPS * NUM_ENVS))
    for generation in range(SELVES):
        left = 1 - generation / SELVES
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * left
        for _ in range(updates):
            update(player, optimiser, collector.collect(ROLLOUT_STEPS), ENTROPY_BONUS * left)
        freeze()
        print(
            f"self {generation + 1} joins after {envs.stats.summary()['steps']:,} moves", flush=True
        )
    return pool


def main():
    parser = argparse.ArgumentParser(description="Learn connect four by self-play.")
    parser.add_argument("--steps", type=int, default=409_600, help="moves to train for")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, help="default: one per CPU")
    parser.add_argument("--episodes", type=int, default=512, help="per pair in the tournament")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)  # the network is small, and the workers need the cores
    game = "pettingzoo:connect_four"
    with vecenv.make(game, NUM_ENVS, seed=args.seed, workers=args.workers) as envs:
        pool = train(envs, args.steps, args.seed)
        entrants = {name: pool[name] for name in (f"self {SELVES}", f"self {SELVES // 3}")}
        entrants["random"] = envs.sample_actions
        print(vecenv.tournament(envs, entrants, args.episodes))


if __name__ == "__main__":
    main()
