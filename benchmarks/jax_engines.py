"""Sets vecenv beside the bare JAX engines, and writes a table in docs/performance.md.

    python benchmarks/jax_engines.py [CASE ...] [--pairs 41] [--seconds 0.15]

It needs JaxMARL and Pgx, as in the environment that `tests/suites/run jax` builds. The table is
written only when every case has run.
"""

import functools
import itertools

import gymnasium
import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
import pairs
import pgx
import report
from environments import ROOT
from jaxmarl.environments.smax import map_name_to_scenario
from pairs import Case, drawn_actions, runner
from pgx.experimental import auto_reset
from trial import touch

ENVS = 1024
SPREAD = "MPE_simple_spread_v3"
BARE = """\
A bare engine is one `jit(vmap(...))` call a step in the caller's process, on as many threads as XLA
likes, with its state updated in place. It resets as its authors do, by JaxMARL's `step` or Pgx's
`auto_reset`, which drop the last observation. It takes numpy actions, and gives observations,
rewards, ends, masks and state in vecenv's shapes, as numpy views. It checks no actions and keeps no
statistics."""


def bare(begin, advance, choose, count):
    """`advance(key, world, actions)` gives a world and arrays; `choose` takes the last masks."""

    @functools.partial(jax.jit, donate_argnums=1)
    def step(key, worlds, actions):
        keys = jax.random.split(key, count + 1)
        return keys[0], *jax.vmap(advance)(keys[1:], worlds, actions)

    worlds, masks = jax.jit(jax.vmap(begin))(jax.random.split(jax.random.key(0), count))
    key, masks = jax.random.key(1), None if masks is None else np.asarray(masks)
    while True:
        key, worlds, arrays = step(key, worlds, choose(masks))
        arrays = {name: np.asarray(array) for name, array in arrays.items()}
        masks = arrays.get("masks")
        yield touch(arrays)


def any_legal():
    """Picks by priorities that differ between envs, so that episodes end at different times."""
    priorities = None

    def choose(masks):
        nonlocal priorities
        if priorities is None:
            drawn = np.random.default_rng(0).integers(1, 256, (pairs.DRAWN_STEPS, *masks.shape))
            priorities = itertools.cycle(drawn.astype(np.uint8))
        return (masks * next(priorities)).argmax(-1)

    return choose


def bare_jaxmarl(game_id, count, **options):
    env = jaxmarl.make(game_id, **options)
    battle = "scenario" in options

    def stacked(by_agent):
        return jnp.stack([by_agent[agent] for agent in env.agents])

    def masks(world):
        return stacked(env.get_avail_actions(world)) != 0 if battle else None

    def begin(key):
        world = env.reset(key)[1]
        return world, masks(world)

    def advance(key, world, actions):
        by_agent = dict(zip(env.agents, actions, strict=True))
        obs, world, rewards, dones, _ = env.step(key, world, by_agent)
        arrays = {"obs": stacked(obs), "rewards": stacked(rewards), "done": dones["__all__"]}
        if battle:
            arrays |= {"state": obs["world_state"], "masks": masks(world)}
        return world, arrays

    space = gymnasium.spaces.Discrete(env.action_space(env.agents[0]).n)
    drawn = itertools.cycle(drawn_actions(space, count, len(env.agents)))
    return bare(begin, advance, any_legal() if battle else lambda _: next(drawn), count)


def bare_pgx(game_id, count):
    """Like vecenv, it gives a row for each player, and fills the mover's."""
    env = pgx.make(game_id)
    step = auto_reset(env.step, env.init)

    def by_player(world, array, waiting):
        moves = jnp.arange(env.num_players) == world.current_player
        return jax.vmap(lambda own: jnp.where(own, array, waiting))(moves)

    def masks(world):
        return by_player(world, world.legal_action_mask, jnp.arange(env.num_actions) == 0)

    def begin(key):
        world = env.init(key)
        return world, masks(world)

    def advance(key, world, actions):
        world = step(world, actions[world.current_player], key)
        obs = by_player(world, world.observation, False)
        done = world.terminated
        return world, {"obs": obs, "masks": masks(world), "rewards": world.rewards, "done": done}

    return bare(begin, advance, any_legal(), count)


def _cases(key, title, game, engine, theirs, masked=False):
    def ours(count, **settings):
        return runner(game, count, any_legal() if masked else None, **settings)

    inline = functools.partial(ours, workers=0)
    return {
        key: Case(title, ENVS, ours, f"Bare {engine}", theirs),
        f"{key}-inline": Case(f"{title}, `workers=0`", ENVS, inline, f"Bare {engine}", theirs),
    }


_smax = functools.partial(bare_jaxmarl, "HeuristicEnemySMAX", scenario=map_name_to_scenario("3m"))
_spread = functools.partial(bare_jaxmarl, SPREAD)
_overcooked = functools.partial(bare_jaxmarl, "overcooked")
_four = functools.partial(bare_pgx, "connect_four")
CASES = {
    **_cases("smax", "SMAX 3m", "jaxmarl:3m", "JaxMARL", _smax, masked=True),
    **_cases("spread", "JaxMARL's simple_spread", f"jaxmarl:{SPREAD}", "JaxMARL", _spread),
    **_cases("overcooked", "Overcooked", "jaxmarl:overcooked", "JaxMARL", _overcooked),
    **_cases("connect-four", "Pgx's connect four", "pgx:connect_four", "Pgx", _four, masked=True),
    "built-in": Case(
        "`mpe:simple_spread`",
        ENVS,
        functools.partial(runner, "mpe:simple_spread"),
        "Bare JaxMARL's simple_spread",
        _spread,
        shows_rate=False,
    ),
}


if __name__ == "__main__":
    if table := pairs.main(CASES):
        report.write_between(ROOT / "docs/performance.md", "jax", f"{table}\n\n{BARE}")
