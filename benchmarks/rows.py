"""What `compare.py` measures: the rows, who contends in each with which settings, and the goals."""

from typing import NamedTuple

from vecenv.backends.cpus import usable_cpus

OURS, PEER, REFERENCE, ASIDE = "ours", "peer", "reference", "aside"
BEST_PEER, LIMIT, PLAIN = "the best peer", "the limit", "a plain loop"
CPUS = usable_cpus()


class Contender(NamedTuple):
    """`driver` names a generator in `runners`. A sweep picks the quickest of `settings`.

    Only those of kind PEER can be the best peer. An ASIDE plays the game in another form.
    """

    name: str
    kind: str
    driver: str
    settings: tuple = ({},)


class Goal(NamedTuple):
    """With no `ratio`, the figure is only shown."""

    ours: str
    against: str
    ratio: float | None


class Row(NamedTuple):
    title: str
    workload: str | None
    contenders: list
    goals: list
    seconds: float = 0.4


def _ours(name, *settings, driver="lock_step", **common):
    chosen = tuple({**common, **setting} for setting in settings or [{}])
    return Contender(name, OURS, f"ours.{driver}", chosen)


def _workers(counts, **common):
    return tuple({**common, "workers": count} for count in sorted(set(counts)))


def _even(envs, most=CPUS):
    """The most workers, up to `most`, among whom the envs divide evenly, as the peers require."""
    return max(count for count in range(1, most + 1) if envs % count == 0)


def _limit(loops):
    return Contender(LIMIT, REFERENCE, "loops.bare", ({"loops": loops},))


def _puffer_settings(envs, **common):
    """Its caller spins too, so it may do best with a core left over, or on half the envs a time."""
    full = _even(envs)
    spare = _even(envs, max(1, CPUS - 1))
    halves = _workers([max(2, full)], batch=envs // 2, **common)
    return _workers([0, spare, full], **common) + halves


def _xuance(envs):
    counts = [_even(envs), _even(envs, 2 * CPUS)]
    return [
        Contender("xuance Dummy", PEER, "xuance.dummy"),
        Contender("xuance Subproc", PEER, "xuance.subproc", _workers(counts)),
    ]


def _peers(envs, puffer):
    serial_or_not = _workers([0, _even(envs)])
    return [
        *_xuance(envs),
        Contender("Gymnasium", PEER, "gymnasium.vector", ({"kind": "Sync"}, {"kind": "Async"})),
        Contender("PufferLib", PEER, "puffer.vector", _puffer_settings(envs, interface=puffer)),
        Contender("SuperSuit", PEER, "supersuit.vector", serial_or_not),
        Contender("TorchRL", PEER, "torchrl.vector", serial_or_not),
        Contender("AgileRL", PEER, "agilerl.vector"),
    ]


def _first_ready(envs, interface):
    counts = sorted({min(envs, CPUS), min(envs, 2 * CPUS)})
    settings = [{"workers": count, "min_envs": 1} for count in counts]
    return _ours(FIRST_READY, *settings, driver="first_ready", interface=interface)


def _synthetic(title, workload, envs, ratio):
    in_place = _puffer_settings(envs, interface="native")
    return Row(
        title,
        workload,
        [
            _ours("vecenv", interface="Game"),
            _ours(AS_PETTINGZOO, interface="PettingZoo"),
            _ours(IN_PROCESS, interface="Game", workers=0),
            *_peers(envs, "emulated"),
            Contender(IN_PLACE, ASIDE, "puffer.vector", in_place),
        ],
        [
            Goal("vecenv", BEST_PEER, ratio),
            Goal(AS_PETTINGZOO, BEST_PEER, None),
            Goal(IN_PROCESS, BEST_PEER, None),
            Goal("vecenv", IN_PLACE, None),
        ],
    )


def _against_plain_loop(row, ours, driver, ratio):
    """This goal is set for two workers, which is the default only on two cores."""
    contenders = [*row.contenders, Contender(PLAIN, REFERENCE, driver)]
    if CPUS != 2:
        ours = "vecenv, two workers"
        contenders.append(_ours(ours, interface="PettingZoo", workers=2))
    return row._replace(contenders=contenders, goals=[*row.goals, Goal(ours, PLAIN, ratio)])


AS_PETTINGZOO, FIRST_READY = "vecenv, PettingZoo game", "vecenv, first-ready"
IN_PROCESS = "vecenv, in process"
IN_PLACE = "PufferLib, game writes in place"

_NO_OP = _synthetic(
    "No-op: 8 agents, 80 floats, 14 masked actions, state of 168, 64 envs", "no-op", 64, 3
)
_NO_OP.contenders.append(Contender("a tuned loop", REFERENCE, "loops.joining"))
_NO_OP.goals.append(Goal(AS_PETTINGZOO, "a tuned loop", None))
_SPREAD = Row(
    "simple_spread, 16 envs",
    "spread",
    [
        _ours("vecenv", interface="PettingZoo"),
        _first_ready(16, "PettingZoo"),
        *_peers(16, "native"),
        _limit(min(16, CPUS)),
    ],
    [
        Goal("vecenv", LIMIT, 0.85),
        Goal(FIRST_READY, LIMIT, 0.95),
        Goal("vecenv", BEST_PEER, 1.4),
        Goal(FIRST_READY, BEST_PEER, None),
    ],
    seconds=0.6,
)
# A game that sleeps gains from more workers than cores, so no serial setting is worth a trial.
_STRAGGLERS = Row(
    "Stragglers: 1 ms sleeps, 5% of them 10 ms, resets 50 ms, 16 envs",
    "stragglers",
    [
        _ours(
            FIRST_READY,
            *[{"workers": workers, "min_envs": least} for workers, least in ((16, 1), (16, 4))],
            driver="first_ready",
            interface="Game",
        ),
        _ours("vecenv, lock-step", interface="Game", workers=16),
        Contender("xuance Subproc", PEER, "xuance.subproc", _workers([16])),
        Contender("Gymnasium", PEER, "gymnasium.vector", ({"kind": "Async"},)),
        Contender(
            "PufferLib",
            PEER,
            "puffer.vector",
            tuple(
                {"interface": "native", "workers": workers, "batch": batch}
                for workers, batch in ((4, 4), (8, 2), (16, 1), (16, 4), (16, 8), (16, 16))
            ),
        ),
        Contender("SuperSuit", PEER, "supersuit.vector", _workers([16])),
        Contender("TorchRL", PEER, "torchrl.vector", _workers([16])),
        Contender("AgileRL", PEER, "agilerl.vector"),
        _limit(16),
    ],
    [Goal(FIRST_READY, BEST_PEER, 3), Goal(FIRST_READY, LIMIT, None)],
    seconds=0.7,
)
_BATCHED_WORKERS = _workers([0, 1, CPUS], copy=False)

ROWS = {
    "no-op": _against_plain_loop(_NO_OP, AS_PETTINGZOO, "loops.stacking", 1.5),
    "xuance": Row(
        "The no-op game through xuance's classes",
        "no-op",
        [
            Contender("vecenv Subproc", OURS, "xuance.our_subproc"),
            Contender("vecenv Dummy", OURS, "xuance.our_dummy"),
            *_xuance(64),
        ],
        [Goal("vecenv Subproc", "xuance Subproc", 5), Goal("vecenv Dummy", "xuance Dummy", None)],
    ),
    "served": Row(
        "The no-op game over loopback gRPC",
        "no-op",
        [Contender("vecenv, served", OURS, "ours.served"), _xuance(64)[1]],
        [Goal("vecenv, served", "xuance Subproc", 5)],
    ),
    "batched": Row(
        "The no-op game as a batched game, without its state",
        "no-op",
        [
            _ours("vecenv", *_BATCHED_WORKERS, interface="BatchedGame"),
            _ours("vecenv, with state", *_BATCHED_WORKERS, interface="BatchedGame with state"),
            Contender("PufferLib", PEER, "puffer.batched", _puffer_settings(64)),
            Contender("PufferLib, workers", ASIDE, "puffer.batched", _puffer_settings(64)[1:]),
        ],
        [Goal("vecenv", "PufferLib", 1.2), Goal("vecenv", "PufferLib, workers", None)],
        seconds=0.3,
    ),
    "pixels": _synthetic("Pixels: 2 agents, 84x84x3, 32 envs", "pixels", 32, 2.5),
    "spread": _against_plain_loop(_SPREAD, "vecenv", "loops.bare", 1.4),
    "stragglers": _STRAGGLERS,
    "football": Row(
        "Real Football, 3 against 1, 8 envs",
        "football",
        [
            _first_ready(8, "by name"),
            Contender(
                "xuance Subproc", PEER, "xuance.subproc", _workers([_even(8), _even(8, 4 * CPUS)])
            ),
            _limit(min(8, CPUS)),
        ],
        [Goal(FIRST_READY, LIMIT, 0.9), Goal(FIRST_READY, BEST_PEER, 1)],
        seconds=3,
    ),
    # xuance_mappo.py measures all three; `driver` is the key of each in its output.
    "mappo": Row(
        "xuance's MAPPO end to end on simple_spread, 16 envs",
        None,
        [
            Contender("vecenv", OURS, "vecenv"),
            Contender("xuance Dummy", PEER, "xuance_dummy"),
            Contender("xuance Subproc", PEER, "xuance_subproc"),
        ],
        [Goal("vecenv", "xuance Dummy", 1), Goal("vecenv", "xuance Subproc", 1)],
    ),
}
