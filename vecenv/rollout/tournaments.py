"""`tournament`: every policy against every other, from both sides."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from vecenv.arguments import is_list, require_int
from vecenv.errors import ConfigError
from vecenv.rollout.evaluation import evaluate
from vecenv.rollout.intervals import wilson
from vecenv.rollout.lineup import Lineup
from vecenv.rollout.policy_calls import Policy, ResetHook, check_policies
from vecenv.runner.runner import Runner, engine_of
from vecenv.spec.family import FAMILIES, Outcome
from vecenv.spec.groups import Spec, name_group
from vecenv.spec.seeding import Seed
from vecenv.table.episodes import Episode

_SCORES = {Outcome.WIN: 1, Outcome.DRAW: 0, Outcome.LOSS: -1}


def tournament(
    envs: Runner,
    policies: Mapping[Any, Policy],
    episodes: int,
    *,
    sides: Sequence[Sequence[Any]] | None = None,
    seed: Seed = None,
    confidence: float = 0.95,
    on_reset: ResetHook | None = None,
    first_ready: bool = False,
    device: Any = None,
) -> Standings:
    """Let each pair of policies play `episodes` episodes, half of them on each side.

    Each half is one call of `evaluate`, which is given `seed`, `confidence`, `on_reset`,
    `first_ready` and `device`. If `episodes` is odd, the policy that is named earlier plays one
    more on the first side.

    The family's outcome decides an episode, and is read as that of the first agent's side. Without
    an outcome, the side whose agents have the higher mean return wins.

    Args:
        envs: The runner. The episodes that were under way in it are dropped.
        policies: Two or more policies, by name. Each answers for all agents, and only the actions
            of its own side are used.
        episodes: How many episodes each pair plays.
        sides: Two lists that hold every agent between them. They are not needed for two opponents,
            or where the agents' names show two sides, as `red_0`, `red_1` and `blue_0` do.

    Returns:
        A dict that prints as a table. `result[a][b]` has the `wins`, `losses`, `draws`, `win_rate`
        and `win_rate_interval` of policy a against policy b. Its `by_side` has the same for a on
        each side.

    Raises:
        ConfigError: There are fewer than two policies, or the sides are wrong or cannot be told
            from the roster. The errors of `evaluate` pass through too.
    """
    own_specs = engine_of(envs).envs.specs.own
    check_policies(policies)
    episodes = require_int("episodes", episodes)
    lineup = Lineup(envs, {str(name): policy for name, policy in policies.items()})
    if len(lineup.policies) < max(len(policies), 2):
        raise ConfigError(f"policies must have two or more distinct names, not {list(policies)}")
    teams = _find_sides(envs.spec) if sides is None else _checked_sides(sides, envs.spec)
    first_side = set(teams[0])
    is_first = [agent in first_side for agent in envs.agents]
    rosters = [spec.agents for spec in own_specs] or [envs.agents]
    seats = [_seats(env, own, first_side, envs.agents) for env, own in enumerate(rosters)]
    seats *= envs.num_envs // len(seats)

    def play(first: Any, second: Any, count: int) -> list[int]:
        """Each episode's score for the first side."""
        if not count:
            return []
        lineup.assign([str(first if flag else second) for flag in is_first])
        result = evaluate(
            envs,
            lineup,
            count,
            seed=seed,
            confidence=confidence,
            on_reset=on_reset,
            first_ready=first_ready,
            return_episodes=True,
            device=device,
        )
        return [_score(episode, *seats[episode.env]) for episode in result["episode_list"]]

    standings = Standings({name: {} for name in policies}, teams, confidence)
    for a, b in itertools.combinations(policies, 2):
        opened = play(a, b, episodes - episodes // 2), play(b, a, episodes // 2)
        for own, other, (first, second) in ((a, b, opened), (b, a, opened[::-1])):
            halves = first, [-score for score in second]
            standings[own][other] = {
                **_record(halves[0] + halves[1], confidence),
                "by_side": [_record(half, confidence) for half in halves],
            }
    return standings


class Standings(dict[Any, dict[Any, dict[str, Any]]]):
    """A tournament's records, by policy and then by opponent. `sides` has each side's agents."""

    def __init__(self, records: Any, sides: list[list[Any]], confidence: float) -> None:
        super().__init__(records)
        self.sides, self._confidence = sides, confidence

    def __str__(self) -> str:
        """A line for each policy and opponent, so that many policies make it no wider."""
        head = ["policy", "against", "wins", "losses", "draws", "win rate"]
        head += [f"{100 * self._confidence:g}% interval", *map(_side_title, self.sides)]
        lines = [head]
        for name in sorted(self, key=self._lead, reverse=True):
            for place, (other, record) in enumerate(self[name].items()):
                cells = ["" if place else name, other]
                cells += [record["wins"], record["losses"], record["draws"]]
                cells += [_percent(record), "{:.0%} to {:.0%}".format(*record["win_rate_interval"])]
                lines.append([*map(str, cells), *map(_percent, record["by_side"])])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join(
                cell.ljust(width) if column < 2 else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(line, widths, strict=True))
            )
            for line in lines
        )

    def _lead(self, name: Any) -> int:
        return sum(record["wins"] - record["losses"] for record in self[name].values())


def _side_title(agents: list[Any]) -> str:
    return f"as {agents[0]}" + f" +{len(agents) - 1}" * (len(agents) > 1)


def _percent(record: Mapping[str, Any]) -> str:
    return "-" if math.isnan(record["win_rate"]) else f"{record['win_rate']:.0%}"


def _record(scores: list[int], confidence: float) -> dict[str, Any]:
    wins = scores.count(1)
    return {
        "wins": wins,
        "losses": scores.count(-1),
        "draws": scores.count(0),
        "win_rate": wins / len(scores) if scores else math.nan,
        "win_rate_interval": wilson(wins, len(scores), confidence),
    }


def _seats(
    env: int, own: Sequence[Any], first_side: set[Any], agents: Sequence[Any]
) -> tuple[list[list[int]], bool]:
    """Each side's places among the returns, and whether the env's first agent is on the first."""
    present, places = set(own), [list[int](), list[int]()]
    for place, agent in enumerate(agents):
        if agent in present:
            places[agent not in first_side].append(place)
    if not all(places):
        raise ConfigError(f"env {env} has the agents {list(own)}, who are all on one side")
    return places, own[0] in first_side


def _score(episode: Episode, places: list[list[int]], leads: bool) -> int:
    if episode.outcome is not None:
        return _SCORES[episode.outcome] * (1 if leads else -1)
    first, second = (statistics.mean(episode.returns[at] for at in side) for side in places)
    return (first > second) - (first < second)


def _find_sides(spec: Spec) -> list[list[Any]]:
    by_name: dict[str, list[Any]] = {}
    for agent in spec.agents:
        by_name.setdefault(name_group([agent]), []).append(agent)
    are_allies = spec.family in (FAMILIES["smac"], FAMILIES["football"])
    if len(by_name) == 2 and spec.family != FAMILIES["smac"]:  # Football may have both teams
        return list(by_name.values())
    if len(spec.agents) == 2 and not are_allies:
        return [[agent] for agent in spec.agents]
    raise ConfigError(
        f"a tournament needs two sides, and the agents {list(spec.agents)} do not show them; "
        "if the game has two, pass sides=[[the first side's agents], [the second side's]]"
    )


def _checked_sides(sides: Any, spec: Spec) -> list[list[Any]]:
    def has_entries(value: Any) -> bool:
        return is_list(value) and len(value) > 0

    if has_entries(sides) and len(sides) == 2 and all(map(has_entries, sides)):
        named = [*sides[0], *sides[1]]
        are_names = all(isinstance(agent, Hashable) for agent in named)
        if are_names and len(named) == len(spec.agents) and set(named) == set(spec.agents):
            return [list(side) for side in sides]
    raise ConfigError(
        f"sides must be two lists that hold each of {list(spec.agents)} once, not {sides!r}"
    )
