"""How many actors and workers a runner has on Ray, and where in a placement group they go."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from vecenv.errors import ConfigError
from vecenv.hosts.cpus import held_on_ray, usable_cpus

ANY_BUNDLE = -1
# A sliver of a CPU keeps actors off nodes that offer none, and still lets those of a lost node fit
# on the nodes that are left. Whoever wants to reserve more says so in `ray_options`.
_ON_THE_CLUSTER = {"num_cpus": 0.01, "scheduling_strategy": "SPREAD"}
_ROUNDING = 1e-6


class Placement(NamedTuple):
    """Where the actors go.

    Attributes:
        cpus: Those that each actor may use.
        defaults: Ray's options, where the user gives none.
        group, bundles: Their placement group and the bundle of each, if those are ours to choose.
    """

    cpus: list[float]
    defaults: Mapping[str, Any]
    group: Any = None
    bundles: tuple[int, ...] = ()

    def crews(self, workers: int | None, most: int) -> list[int]:
        """How many workers each actor has: at least one, and otherwise as its CPUs suggest."""
        crews = [1] * len(self.cpus)
        for _ in range(len(crews), workers or min(int(sum(self.cpus) + _ROUNDING), most)):
            claims = [(self.cpus[at] / (crew + 1), -crew, at) for at, crew in enumerate(crews)]
            crews[max(claims)[-1]] += 1
        return crews


def start_ray(ray: Any) -> None:
    """Ray's own count of CPUs heeds neither an affinity mask nor a job's share."""
    if os.environ.get("RAY_ADDRESS", "local") in ("local", ""):
        try:
            ray.init(num_cpus=usable_cpus())
            return
        except ValueError as error:  # it has found the cluster of a `ray start`
            if "existing cluster" not in str(error):
                raise
    ray.init()


def place(ray: Any, actors: int | None, most: int, options: Mapping[str, Any]) -> Placement:
    """`most` limits the default number of actors."""
    ours, strategy = ray.util.get_current_placement_group(), options.get("scheduling_strategy")
    group = ours if strategy is None else getattr(strategy, "placement_group", None)
    if group is None:
        return _on_the_cluster(ray, actors, most, _needs(options))
    bundles = dict(enumerate(group.bundle_specs))
    if (chosen := getattr(strategy, "placement_group_bundle_index", ANY_BUNDLE)) in bundles:
        return in_bundles({chosen: bundles[chosen]}, {}, actors, most, options)
    held = held_on_ray() if ours is not None and ours.id == group.id else None
    return in_bundles(bundles, held or {}, actors, most, options)._replace(group=group)


def _needs(options: Mapping[str, Any]) -> dict[str, float]:
    """What each actor reserves, by Ray's names for resources."""
    names = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
    asked = {name: options.get(option) for name, option in names.items()}
    return {name: n for name, n in {**asked, **(options.get("resources") or {})}.items() if n}


def _on_the_cluster(
    ray: Any, actors: int | None, most: int, needs: Mapping[str, float]
) -> Placement:
    """Only the nodes that can hold an actor count. If there are none, Ray may yet add one."""
    offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus = [offer.get("CPU", 0) for offer in offers if _count(needs, offer) >= 1]
    nodes = max(sum(map(bool, cpus)), 1)
    actors = actors or min(nodes, most)
    each = math.ceil(needs.get("CPU", 0)) or sum(cpus) / max(actors, nodes)
    return Placement([each] * actors, _ON_THE_CLUSTER)


def in_bundles(
    bundles: Mapping[int, Mapping[str, float]],
    held: Mapping[str, float],
    actors: int | None,
    most: int,
    options: Mapping[str, Any],
) -> Placement:
    """The group has reserved the CPUs already, and the caller may hold all of them.

    So the actors reserve none, and share the caller's as local workers would.
    """
    needs = _needs(options)
    # Ray does not say which bundle the caller is in. A trial is in the first.
    home = next((at for at, bundle in bundles.items() if _count(held, bundle) >= 1), None)
    room = {at: _count(needs, bundles[at], held if at == home else {}) for at in bundles}
    fitting = [at for at in bundles if room[at] >= 1]
    with_cpus = [at for at in fitting if bundles[at].get("CPU")]
    usable = sorted(with_cpus or fitting, key=lambda at: -bundles[at].get("CPU", 0))
    actors = actors or max(min(len(usable), most), 1)
    if sum(int(min(count, actors)) for count in room.values()) < actors:
        raise ConfigError(
            f"the placement group has no room for {actors} more actors with {needs}: its bundles "
            f"are {list(bundles.values())}, and this process holds {dict(held)} of them. Add a "
            "bundle for each actor, as with tune.PlacementGroupFactory, or ask for less in "
            "ray_options"
        )
    own = [usable[actor % len(usable)] for actor in range(actors)]
    cpus = [
        math.ceil(needs.get("CPU", 0)) or bundles[at].get("CPU", 0) / own.count(at) for at in own
    ]
    # Where actors reserve something, Ray knows best which bundle still has it.
    return Placement(cpus, {"num_cpus": 0}, None, tuple(ANY_BUNDLE if needs else at for at in own))


def _count(
    needs: Mapping[str, float], room: Mapping[str, float], taken: Mapping[str, float] | None = None
) -> float:
    """How many times `needs` fits into what is left of `room`."""
    left = {name: room.get(name, 0) - (taken or {}).get(name, 0) for name in needs}
    times = [left[name] / amount for name, amount in needs.items() if amount]
    return min(times, default=math.inf) + _ROUNDING
