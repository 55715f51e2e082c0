"""What `compare.py` measures: the rows, who contends in each and how, and the ratios shown."""

from typing import NamedTuple

from vecenv.hosts.cpus import usable_cpus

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


class Ratio(NamedTuple):
    """Two contenders' names. `against` may be `BEST_PEER`."""

    ours: str
    against: str


class Row(NamedTuple):
    title: str
    workload: str | None
    contenders: list
    ratios: list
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


def _synthetic(title, workload, envs):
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
            Ratio("vecenv", BEST_PEER),
            Ratio("vecenv", IN_PLACE),
            Ratio(IN_PROCESS, BEST_PEER),
            Ratio(AS_PETTINGZOO, BEST_PEER),
        ],
    )


AS_PETTINGZOO, FIRST_READY = "vecenv, PettingZoo game", "vecenv, first-ready"
IN_PROCESS = "vecenv, in process"
IN_PLACE = "PufferLib, game writes in place"

_NO_OP = _synthetic(
    "No-op: 8 agents, 80 floats, 14 masked actions, state of 168, 64 envs", "no-op", 64
)
_NO_OP.contenders.append(Contender("a tuned loop", REFERENCE, "loops.joining"))
_NO_OP.ratios.append(Ratio(AS_PETTINGZOO, "a tuned loop"))
_NO_OP.contenders.append(Contender(PLAIN, REFERENCE, "loops.stacking"))
_NO_OP.ratios.append(Ratio(AS_PETTINGZOO, PLAIN))
_SPREAD = Row(
    "PettingZoo's simple_spread, 16 envs",
    "spread",
    [
        _ours("vecenv", interface="PettingZoo"),
        _first_ready(16, "PettingZoo"),
        *_peers(16, "native"),
        _limit(min(16, CPUS)),
    ],
    [
        Ratio("vecenv", BEST_PEER),
        Ratio("vecenv", LIMIT),
        Ratio(FIRST_READY, BEST_PEER),
        Ratio(FIRST_READY, LIMIT),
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
    [Ratio(FIRST_READY, BEST_PEER), Ratio(FIRST_READY, LIMIT)],
    seconds=0.7,
)
_BATCHED_WORKERS = _workers([0, 1, CPUS], copy=False)

ROWS = {
    "no-op": _NO_OP,
    "xuance": Row(
        "The no-op game through xuance's classes",
        "no-op",
        [
            Contender("vecenv Subproc", OURS, "xuance.our_subproc"),
            Contender("vecenv Dummy", OURS, "xuance.our_dummy"),
            *_xuance(64),
        ],
        [Ratio("vecenv Subproc", "xuance Subproc"), Ratio("vecenv Dummy", "xuance Dummy")],
    ),
    "served": Row(
        "The no-op game over loopback gRPC",
        "no-op",
        [Contender("vecenv, served", OURS, "ours.served"), _xuance(64)[1]],
        [Ratio("vecenv, served", "xuance Subproc")],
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
        [Ratio("vecenv", "PufferLib"), Ratio("vecenv", "PufferLib, workers")],
        seconds=0.3,
    ),
    "pixels": _synthetic("Pixels: 2 agents, 84x84x3, 32 envs", "pixels", 32),
    "spread": _SPREAD,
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
        [Ratio(FIRST_READY, LIMIT), Ratio(FIRST_READY, BEST_PEER)],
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
        [Ratio("vecenv", "xuance Dummy"), Ratio("vecenv", "xuance Subproc")],
    ),
}
