"""The built-in robot warehouse, against rware itself."""

import collections

import gymnasium
import networkx as nx
import numpy as np
import pytest
from rware.warehouse import RewardType
from twins import assert_same_batch, both

import vecenv

NOOP, FORWARD, LEFT, RIGHT, TOGGLE = range(5)
WAYS = [(0, -1), (0, 1), (-1, 0), (1, 0)]  # (x, y), by heading
TO_THE_LEFT = [2, 3, 1, 0]
FAILING = {f"rware-tiny-{robots}ag-easy-v2" for robots in range(16, 20)}  # too few shelves
REGISTERED = sorted({key for key in gymnasium.registry if key.startswith("rware-")} - FAILING)
LAYOUT = """
    ..x.X..
    g.x.x.g
    g......
"""


def is_inside(house, cell):
    return 0 <= cell[0] < house.grid_size[1] and 0 <= cell[1] < house.grid_size[0]


def work(house, robot, rng):
    """Fetch a requested shelf, take it to a goal and put it back, but stray now and then."""
    standing = {(shelf.x, shelf.y): shelf for shelf in house.shelfs}
    for other in house.agents:
        if other.carrying_shelf:
            del standing[other.x, other.y]
    start, load = (int(robot.x), int(robot.y)), robot.carrying_shelf
    if load is None:
        aims = {cell for cell, shelf in standing.items() if shelf in house.request_queue}
    elif load in house.request_queue:
        aims = set(house.goals)
    else:
        aims = {(x, y) for y, x in np.argwhere(house.highways == 0).tolist()} - standing.keys()
    if rng.random() < 0.1:
        return rng.integers(5)
    if start in aims:
        return TOGGLE
    queue, first_ways = collections.deque([start]), {start: None}
    while queue and (cell := queue.popleft()) not in aims:
        for heading in sorted(range(4), key=lambda each: each != robot.dir.value):
            near = cell[0] + WAYS[heading][0], cell[1] + WAYS[heading][1]
            is_met = cell == start and is_inside(house, near) and house.grid[0, near[1], near[0]]
            is_barred = (load and near in standing) or (is_met and rng.random() < 0.5)
            if is_inside(house, near) and near not in first_ways and not is_barred:
                first_ways[near] = heading if cell == start else first_ways[cell]
                queue.append(near)
    if cell not in aims:
        return TOGGLE if load else rng.integers(5)
    if first_ways[cell] == robot.dir.value:
        return FORWARD
    return LEFT if first_ways[cell] == TO_THE_LEFT[robot.dir.value] else RIGHT


def push(house, robot, rng):
    """For crowds, with queues and rings."""
    return rng.choice(5, p=[0, 0.75, 0.05, 0.15, 0.05])


def fumble(house, robot, rng):
    """Works, but often puts its shelf down and takes it up again."""
    return TOGGLE if rng.random() < 0.3 else work(house, robot, rng)


def ties(house, actions):
    """For each free cell that several longest queues lead to, the robots of each."""
    moves, robots = nx.DiGraph(), {(robot.x, robot.y): robot for robot in house.agents}
    for (cell, robot), action in zip(robots.items(), actions, strict=True):
        x, y = target = tuple(np.add(cell, WAYS[robot.dir.value]))
        is_barred = not is_inside(house, target) or (
            robot.carrying_shelf
            and house.grid[1, y, x]
            and not (target in robots and robots[target].carrying_shelf)
        )
        moves.add_edge(cell, target if action == FORWARD and not is_barred else cell)
    for free in moves.nodes - robots.keys():
        paths = nx.shortest_path(moves, target=free).values()
        longest = [path for path in paths if len(path) == max(map(len, paths))]
        if len(longest) > 1:
            yield [{robots[cell].id - 1 for cell in path[:-1]} for path in longest]


def assert_as_rware(name, options=None, steps=150, seed=0, policy=work, envs=1):
    """With more than three robots, those who lose a tie here stand still in the original."""
    rng, seen = np.random.default_rng(seed), collections.Counter()
    with both(name, options, envs, seed=seed) as (ours, theirs):
        assert_same_batch(batch := ours.reset(), theirs.reset())
        for _ in range(steps):
            houses = theirs.get_attr("unwrapped")
            actions = np.array([[policy(each, r, rng) for r in each.agents] for each in houses])
            before, batch = batch, ours.step(actions)
            after = np.where(batch.done[:, None, None], batch.final_obs, batch.obs)
            for env, house in enumerate(houses):
                moved = set(np.flatnonzero((after[env] != before.obs[env])[:, :2].any(1)))
                for queues in list(ties(house, actions[env])):
                    seen["ties"] += 1
                    assert moved & set.union(*queues) in queues
                    if house.n_agents > 3:
                        actions[env, list(set.union(*queues) - moved)] = NOOP
            assert_same_batch(batch, theirs.step(actions))
            seen["rewards"] += np.count_nonzero(batch.rewards)
            seen["terminated"] += batch.terminated.any()
            seen["truncated"] += batch.truncated.any()
    return seen


@pytest.mark.parametrize("draw", [0, *[pytest.param(n, marks=pytest.mark.slow) for n in (1, 2)]])
def test_random_ids_and_seeds_give_the_originals_episodes(draw):
    rng, seen = np.random.default_rng(draw), collections.Counter()
    for game in rng.choice(REGISTERED, 6 if draw else 2):
        seen += assert_as_rware(f"rware:{game}", {"max_steps": 80}, 100, int(rng.integers(2**31)))
    assert seen["rewards"] > 5 and seen["truncated"]


def test_two_robots_need_no_allowance_for_ties():
    assert assert_as_rware("rware:rware-tiny-2ag", steps=520)["rewards"] > 10
    options = {"layout": "x.\n.g", "request_queue_size": 0, "max_steps": 2}
    assert assert_as_rware("rware:rware-tiny-2ag", options, 40, policy=push, envs=16)["ties"] > 3


@pytest.mark.parametrize("robots", [3, 4, 7, 10])
def test_crowds_move_as_in_the_original(robots):
    options = {"layout": "x..x\n.g..\nx..x", "n_agents": robots, "max_steps": 20}
    assert assert_as_rware("rware:rware-tiny-2ag", options, 200, policy=push, envs=2)["ties"]


@pytest.mark.parametrize(
    "options",
    [
        {"reward_type": RewardType.GLOBAL, "sensor_range": 2, "max_steps": None},
        {"reward_type": RewardType.TWO_STAGE, "sensor_range": 0, "layout": LAYOUT},
        {"layout": LAYOUT, "request_queue_size": 3, "max_inactivity_steps": 8, "max_steps": 24},
        {"shelf_rows": 2, "shelf_columns": 1, "column_height": 2, "normalised_coordinates": True},
    ],
    ids=range(4),
)
def test_options_mean_what_they_do_in_the_original(options):
    seen = assert_as_rware("rware:rware-tiny-3ag-v2", options)
    assert seen["rewards"] > 2
    assert bool(seen["terminated"]) == ("max_inactivity_steps" in options)


def test_a_second_stage_is_paid_once_and_the_limit_outranks_idleness():
    options = {"layout": "xg\nx.", "request_queue_size": 1, "reward_type": RewardType.TWO_STAGE}
    seen = assert_as_rware("rware:rware-tiny-1ag", options, 300, policy=fumble)
    assert seen["rewards"] > 4
    seen = assert_as_rware("rware:rware-tiny-2ag", {"max_steps": 3, "max_inactivity_steps": 3}, 4)
    assert seen["truncated"] and not seen["terminated"]


@pytest.mark.slow
def test_rivals_share_their_ties_evenly_even_within_an_episode():
    options = {"layout": "x..\n.g.", "request_queue_size": 0, "max_steps": None}
    wins, rng = np.zeros((64, 4, 4), int), np.random.default_rng(0)
    with vecenv.make("rware:rware-tiny-4ag", 64, workers=0, seed=0, game_kwargs=options) as envs:
        batch = envs.reset()
        for _ in range(1500):
            actions = rng.permuted(np.tile([FORWARD, FORWARD, LEFT, RIGHT], (64, 1)), axis=1)
            places, headings = batch.obs[..., :2], batch.obs[..., 3:7].argmax(-1)
            targets = places + np.array(WAYS)[headings] * (actions == FORWARD)[..., None]
            batch = envs.step(actions)
            has_moved = (batch.obs[..., :2] != places).any(-1)
            are_rivals = (targets[:, :, None] == targets[:, None]).all(-1)
            wins += are_rivals & has_moved[:, :, None] & ~has_moved[:, None]
    pairs = ~np.eye(4, dtype=bool)
    won, lost = wins.sum(0)[pairs], wins.sum(0).T[pairs]
    assert (won > 20).all() and (abs(won - lost) < 3.5 * np.sqrt(won + lost)).all()
    assert ((wins > 0) & (wins.swapaxes(1, 2) > 0)).any((1, 2)).mean() > 0.3


def test_the_limits_can_change():
    with vecenv.make(
        "rware:rware-tiny-2ag", workers=0, game_kwargs={"reward_type": "GLOBAL"}
    ) as envs:
        envs.reset()
        envs.set_attr("max_steps", 1)
        assert envs.step([[0, 0]]).truncated.all()
        envs.set_attr("max_steps", None)
        envs.set_attr("max_inactivity_steps", 1)
        assert envs.step([[0, 0]]).terminated.all()
        with pytest.raises(vecenv.GameError, match="max_steps must be an int"):
            envs.set_attr("max_steps", "5")


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        ("rware-tiny-2ag-v1", {}, "use gym:rware-tiny-2ag-v1"),
        ("rware-img-tiny-2ag-v2", {}, "An id has the form"),
        *[(game, {}, "none to request") for game in sorted(FAILING)],
        *[
            ("rware-tiny-2ag", options, message)
            for options, message in [
                ({"observation_type": 2}, "no option 'observation_type'.*gym:rware-tiny-2ag-v2"),
                ({"msg_bits": 2}, "no messages.*gym:rware-tiny-2ag-v2"),
                ({"shelf_columns": 4}, "odd"),
                ({"shelf_rows": 10_000, "column_height": 10_000}, "at most 10,000 cells"),
                ({"n_agents": 111}, "only 110 cells"),
                ({"layout": "x.g\n.."}, "equal length"),
                ({"layout": "x.x"}, "at least one g"),
                ({"reward_type": 0}, "one of 'individual'"),
                ({"max_steps": -1}, "from 0 up"),
            ]
        ],
    ],
)
def test_what_it_lacks_is_refused(game, options, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        vecenv.make(f"rware:{game}", game_kwargs=options)
