"""`vecenv serve`: offer games to `vecenv.connect`, over gRPC."""

from __future__ import annotations

import contextlib
import importlib
import logging
import math
import os
import signal
from collections.abc import Sequence
from typing import Any

import click

from vecenv.cli.credentials import read_text, read_token, token_file_option
from vecenv.cli.options import parse_value, prepare_game
from vecenv.cli.terminal import echo
from vecenv.errors import ConfigError
from vecenv.hosts.remote.grpc.channels import TOKEN_VARIABLE
from vecenv.worker.commands import Verb


class _RangeWithoutNan(click.FloatRange):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):  # no range keeps NaN out
            self.fail(f"{value} is not a number", param, ctx)
        return number


_PORT = click.IntRange(0, 65535)
_COUNT = click.IntRange(1)
_SECONDS = _RangeWithoutNan(0, 86400)
_MEGABYTES = _RangeWithoutNan(0.001, 2000)  # protobuf ends at 2 GB
_FILES_PER_WORKER = 8


@click.command(context_settings={"show_default": True})
@click.argument("games", metavar="GAME...", nargs=-1, required=True)
@click.option("--host", default="127.0.0.1", help="Any but loopback needs TLS and a token.")
@click.option("--port", type=_PORT, default=7470, help="0 picks a free one.")
@click.option("--tls-cert", metavar="FILE", help="The certificate chain, as PEM.")
@click.option("--tls-key", metavar="FILE", help="Its private key, as PEM.")
@token_file_option
@click.option("--insecure", is_flag=True, help="Admit anyone: need neither TLS nor a token.")
@click.option(
    "--set",
    "presets",
    metavar="[GAME/]NAME=VALUE",
    multiple=True,
    help="Fix an option of every game, or of one. VALUE is JSON, or else text.",
)
@click.option("--allow-option", metavar="NAME", multiple=True, help="Clients may give any value.")
@click.option("--strict-options", is_flag=True, help="Allow no other options, not even numbers.")
@click.option("--allow-call", metavar="NAME", multiple=True, help="A method for call().")
@click.option("--allow-get", metavar="NAME", multiple=True, help="An attribute for get_attr().")
@click.option("--allow-set", metavar="NAME", multiple=True, help="An attribute for set_attr().")
@click.option("--max-clients", type=_COUNT, default=64)
@click.option("--max-envs", type=_COUNT, default=4096, help="For each client.")
@click.option("--max-workers", type=_COUNT, default=256, help="For each client.")
@click.option("--max-request-mb", type=_MEGABYTES, default=64.0, help="One message from a client.")
@click.option("--max-batch-mb", type=_MEGABYTES, default=1000.0, help="A step of a client's envs.")
@click.option("--silence-timeout-s", type=_SECONDS, default=20.0, help="Then a client is gone.")
@click.option("--drain-s", type=_SECONDS, default=10.0, help="For steps under way at SIGTERM.")
@click.option("--metrics-port", type=_PORT, help="Serve Prometheus metrics there.")
@click.option("--metrics-host", default="127.0.0.1")
def serve(games: tuple[str, ...], presets: tuple[str, ...], drain_s: float, **flags: Any) -> None:
    """Serve each GAME, until SIGTERM or Ctrl-C. A NAME to allow may be a pattern, such as '*'."""
    token = read_token(flags["token_file"])
    os.environ.pop(TOKEN_VARIABLE, None)  # the games have no use for it
    if (flags["tls_cert"] is None) != (flags["tls_key"] is None):
        raise ConfigError("--tls-cert and --tls-key go together; give both")
    tls = None
    if flags["tls_cert"] is not None:
        key = read_text(flags["tls_key"], "the TLS key")
        tls = key.encode(), read_text(flags["tls_cert"], "the chain").encode()
    service = importlib.import_module("vecenv.servers.service.server")
    places = ("host", "port", "insecure", "metrics_host", "metrics_port", "silence_timeout_s")
    listener = service.Listener(tls=tls, token=token, **{name: flags[name] for name in places})
    limits = service.Limits(**{k: v for k, v in flags.items() if k.startswith("max_")})
    policy = service.Policy(
        games=_read_presets(list(map(prepare_game, games)), presets),
        options=flags["allow_option"],
        strict=flags["strict_options"],
        methods={verb: flags[f"allow_{verb.value}"] for verb in (Verb.CALL, Verb.GET, Verb.SET)},
    )
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("vecenv").setLevel(logging.INFO)
    signalled = _catch_signals()
    server = service.Service(policy, limits, listener)
    try:
        _allow_open_files(limits.max_clients * (limits.max_workers + 1) * _FILES_PER_WORKER)
        echo(f"serving {', '.join(policy.games)} on {server.address}")
        if server.metrics is not None:
            echo(f"metrics on {listener.metrics_host}:{server.metrics.port}")
        os.read(signalled, 1)
    finally:
        server.stop(drain_s)


def _allow_open_files(count: int) -> None:
    """The usual soft limit of 1024 is less than a single client's workers may need."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY:
        count = min(count, hard)
    if 0 <= soft < count:
        with contextlib.suppress(ValueError, OSError):  # macOS has a lower ceiling of its own
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


def _catch_signals() -> int:
    """A descriptor that becomes readable at SIGTERM or SIGINT, whichever thread gets it."""
    ours, theirs = os.pipe()
    os.set_blocking(theirs, False)
    signal.set_wakeup_fd(theirs)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    return ours


def _read_presets(games: Sequence[str], presets: Sequence[str]) -> dict[str, dict[str, Any]]:
    fixed: dict[str, dict[str, Any]] = {game: {} for game in games}
    for preset in presets:
        target, equals, text = preset.partition("=")
        game, _, name = target.rpartition("/")
        if not equals or not name or (game and game not in fixed):
            raise ConfigError(
                f"--set takes NAME=VALUE, or GAME/NAME=VALUE for a served game, not {preset!r}"
            )
        for chosen in [game] if game else fixed:
            fixed[chosen][name] = parse_value(text)
    return fixed
