"""No runner at all: the loops that the runners are judged against."""

import itertools

import numpy as np
from workloads import NoOp


def _start(workload, ids):
    games = [workload.build() for _ in ids]
    for seed, game in zip(ids, games, strict=True):
        game.reset(seed=seed)
    agents = games[0].possible_agents
    drawn = workload.draw_actions()[:, ids].tolist()
    return games, itertools.cycle(
        [[dict(zip(agents, row, strict=True)) for row in step] for step in drawn]
    )


def bare(workload, share=0, shares=1):
    """Steps its share of the games and asks for their state, but hands nothing over."""
    games, drawn = _start(workload, range(share, workload.envs, shares))
    for actions in drawn:
        for game, chosen in zip(games, actions, strict=True):
            _, _, terminated, truncated, _ = game.step(chosen)
            if workload.state_size:
                game.state()
            if all(terminated.values()) or all(truncated.values()):
                game.reset()
                if workload.state_size:
                    game.state()
        yield len(games), len(games), {}


def stacking(workload):
    """The plain way to play the no-op game by hand: `np.stack` for each env, then over the envs."""
    assert workload.build is NoOp
    games, _ = _start(workload, range(workload.envs))
    agents = games[0].possible_agents
    for actions in itertools.cycle(list(workload.draw_actions())):
        rows = []
        for game, row in zip(games, actions.tolist(), strict=True):
            obs, rewards, terminated, truncated, infos = game.step(dict(zip(agents, row)))  # noqa: B905
            if done := all(terminated.values()) or all(truncated.values()):
                obs, infos = game.reset()
            masks = np.stack([infos[agent]["action_mask"] for agent in agents])
            seen = np.stack([obs[agent] for agent in agents])
            rows.append((seen, masks, game.state(), [rewards[agent] for agent in agents], done))
        columns = map(np.array, zip(*rows, strict=True))
        names = ("obs", "masks", "state", "rewards", "done")
        yield len(games), len(games), dict(zip(names, columns, strict=True))


def joining(workload):
    """The quickest way that we know by hand: one `np.concatenate` a field, and nothing checked."""
    assert workload.build is NoOp
    games, _ = _start(workload, range(workload.envs))
    agents = games[0].possible_agents
    for actions in itertools.cycle(list(workload.draw_actions())):
        obs, masks, states, rewards, done = [], [], [], [], []
        for game, row in zip(games, actions.tolist(), strict=True):
            chosen = dict(zip(agents, row))  # noqa: B905 - the keyword costs time
            seen, earned, terminated, truncated, infos = game.step(chosen)
            done.append(all(terminated.values()) or all(truncated.values()))
            if done[-1]:
                seen, infos = game.reset()
            obs += seen.values()
            masks += [info["action_mask"] for info in infos.values()]
            rewards += earned.values()
            states.append(game.state())
        shape = (len(games), workload.agents, -1)
        arrays = {
            "obs": np.concatenate(obs).reshape(shape),
            "masks": np.concatenate(masks).reshape(shape),
            "state": np.concatenate(states).reshape(len(games), -1),
            "rewards": np.array(rewards, np.float32).reshape(shape[:2]),
            "done": np.array(done),
        }
        yield len(games), len(games), arrays
