"""A server's status as Prometheus metrics."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from vecenv.errors import ConfigError, pip_install, require

_COUNTERS = {
    "steps": "Env steps played.",
    "episodes": "Episodes finished.",
    "faults": "Crashes and missed deadlines, one for each env that was struck.",
}
_GAUGES = {
    "clients": "Clients connected.",
    "envs": "Envs that the clients have.",
    "game_memory_bytes": "Resident memory of the workers and all that they have started.",
}


class Metrics:
    """Serves /metrics over HTTP from a thread, until `close`."""

    def __init__(self, status: Callable[[], dict[str, Any]], host: str, port: int) -> None:
        client = require("prometheus_client", f"run: {pip_install('prometheus-client')}")
        self._status = status
        registry = client.CollectorRegistry()
        registry.register(self)
        client.ProcessCollector(registry=registry)
        try:
            self._http, _ = client.start_http_server(port, host.strip("[]"), registry)
        except OSError as error:
            raise ConfigError(
                f"cannot serve metrics on {host}:{port} ({error}); choose another --metrics-port"
            ) from error
        self.port: int = self._http.server_port

    def collect(self) -> Iterator[Any]:
        from prometheus_client import core

        status = self._status()
        games = status["games"]
        for name, text in _COUNTERS.items():
            counter = core.CounterMetricFamily(f"vecenv_{name}", text, labels=["game"])
            for game, report in games.items():
                counter.add_metric([game], report["stats"][name])
            yield counter
        for name, text in _GAUGES.items():
            gauge = core.GaugeMetricFamily(f"vecenv_{name}", text, labels=["game"])
            for game, report in games.items():
                gauge.add_metric([game], report[name])
            yield gauge
        figures = core.GaugeMetricFamily(
            "vecenv_statistic", "The summary's means and family figures.", labels=["game", "name"]
        )
        latency = core.HistogramMetricFamily(
            "vecenv_step_latency_seconds", "From a step's request to its answer.", labels=["game"]
        )
        for game, report in games.items():
            for name, value in report["stats"].items():
                if name not in _COUNTERS and value is not None:
                    figures.add_metric([game, name], value)
            steps = report["step_latency"]
            bounds = [*map(str, steps["bounds_s"]), "+Inf"]
            buckets = list(zip(bounds, itertools.accumulate(steps["counts"]), strict=True))
            latency.add_metric([game], buckets, steps["sum_s"])
        yield figures
        tagged = core.GaugeMetricFamily(
            "vecenv_tag_statistic", "The summary of each tag.", labels=["game", "tag", "name"]
        )
        for game, report in games.items():
            for tag, summary in report["by_tag"].items():
                for name, value in summary.items():
                    if value is not None:
                        tagged.add_metric([game, tag, name], value)
        yield tagged
        yield latency
        yield core.CounterMetricFamily("vecenv_refusals", "Calls refused.", status["refusals"])

    def close(self) -> None:
        self._http.shutdown()
        self._http.server_close()
