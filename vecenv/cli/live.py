"""The view of a run on a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from vecenv.cli.progress import Clock, Watcher, headline
from vecenv.cli.tag_table import tag_table
from vecenv.cli.terminal import printable
from vecenv.runner.runner import Runner
from vecenv.supervisor.env_context import ProcessInfo

_TROUBLE = ("exited", "failed", "fatal", "backoff", "starting")
_LINES_AROUND_LISTS = 11
_STALL_S = 3.0


@dataclass(frozen=True)
class _Snapshot:
    """What the drawing thread reads; the runner belongs to the main one."""

    title: str
    clock: Clock
    figures: dict[str, str]
    tags: list[str]
    processes: list[tuple[ProcessInfo, float | None]]
    last_fault: str


class LiveView(Watcher):
    """Keeps a run's figures up to date on a terminal, and clears them at the end."""

    def __init__(self, starting: str) -> None:
        super().__init__(0.5, 0.0)
        self._console = Console(file=sys.stdout)
        self._spinner = Spinner("dots", Text(starting))
        self._snapshot: _Snapshot | None = None
        self._cpu: dict[int | None, tuple[float, float]] = {}
        self._last_step = 0, time.monotonic()
        self._live = Live(
            console=self._console, get_renderable=self._draw, refresh_per_second=2, transient=True
        )

    @property
    def works(self) -> bool:
        return self._console.is_terminal and not self._console.is_dumb_terminal

    @property
    def _room(self) -> int:
        """The lines that tags and processes share."""
        return self._console.height - _LINES_AROUND_LISTS

    def __enter__(self) -> LiveView:
        self._live.start(refresh=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def show(self, envs: Runner, clock: Clock) -> None:
        now, before = time.monotonic(), self._cpu
        processes = sorted(
            envs.processes(), key=lambda info: (info.env_ids[:1], info.kind == "game")
        )
        self._cpu = {info.pid: (now, info.cpu_s) for info in processes}
        loads = [
            max(info.cpu_s - then[1], 0) / (now - then[0])
            if (then := before.get(info.pid))
            else None
            for info in processes
        ]
        faults = envs.stats.faults
        self._snapshot = _Snapshot(
            printable(f"{envs.spec.name}, {envs.num_envs} env{'s' * (envs.num_envs > 1)}"),
            clock,
            headline(clock.summary(envs)),
            tag_table(envs.stats.by_tag(), max(self._room // 2, 1), self._console.width),
            list(zip(processes, loads, strict=True)),
            printable(f"last fault: env {faults[-1].env}, {faults[-1].cause}") if faults else "",
        )

    def _draw(self) -> RenderableType:
        if (snapshot := self._snapshot) is None:
            return self._spinner
        clock = snapshot.clock
        top = Table.grid(padding=(0, 2))
        top.add_row(
            Text(snapshot.title, "bold"),
            ProgressBar(1.0, clock.fraction, width=24),
            f"{clock.fraction:.0%}",
            f"{clock.elapsed_s:.0f} s",
        )
        numbers = _table(list(snapshot.figures))
        numbers.add_row(*snapshot.figures.values())
        parts: list[RenderableType] = [top, "", numbers]
        tags = [Text(line, no_wrap=True, overflow="ellipsis") for line in snapshot.tags]
        if tags:
            tags[0].stylize("dim")
            tags.insert(0, Text())
        parts += tags
        if snapshot.processes:
            room = max(self._room - len(tags), 1)
            parts += ["", *_processes(snapshot.processes, room)]
        if snapshot.last_fault:
            parts.append(Text(snapshot.last_fault, "yellow", no_wrap=True, overflow="ellipsis"))
        if clock.steps != self._last_step[0]:
            self._last_step = clock.steps, time.monotonic()
        if (waited_s := time.monotonic() - self._last_step[1]) > _STALL_S:
            parts.append(Text(f"step {clock.steps + 1:,} has taken {waited_s:.0f} s", "yellow"))
        return Group(*parts)


def _table(names: Sequence[str], left: Sequence[str] = ()) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for name in names:
        table.add_column(name, justify="left" if name in left else "right", no_wrap=True)
    return table


def _processes(rows: list[tuple[ProcessInfo, float | None]], room: int) -> list[RenderableType]:
    """Where not all fit, those in trouble come first."""
    names = ("process", "envs", "pid", "state", "restarts", "cpu", "memory")
    table, hidden = _table(names, left=("process", "envs", "state")), len(rows) - room
    if hidden > 0:
        rows = sorted(
            rows, key=lambda r: (r[0].state not in _TROUBLE, -r[0].restarts, r[0].kind == "game")
        )
    for info, load in rows[:room]:
        table.add_row(
            f"standby {info.kind}" if info.standby else info.kind,
            _ids(info.env_ids),
            str(info.pid or "-"),
            Text(info.state, "red" if info.state in _TROUBLE else "green"),
            str(info.restarts),
            "-" if load is None else f"{load:.0%}",
            f"{info.memory_bytes / 2**20:,.0f} MB",
        )
    return [table, Text(f"and {hidden} more", "dim")] if hidden > 0 else [table]


def _ids(ids: Sequence[int]) -> str:
    return f"{min(ids)}-{max(ids)}" if len(ids) > 1 else "".join(map(str, ids))
