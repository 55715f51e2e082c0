"""`vecenv status`: what a server is doing."""

from __future__ import annotations

import json
from typing import Any

import click

from vecenv.cli.credentials import read_token, token_file_option
from vecenv.cli.tag_table import tag_table
from vecenv.cli.terminal import echo
from vecenv.errors import ServiceError
from vecenv.hosts.remote.grpc.channels import Target, targets_for

_TIMEOUT_S = 15.0
_MOST_TAGS_SHOWN = 20


@click.command()
@click.argument("addresses", metavar="ADDRESS...", nargs=-1, required=True)
@token_file_option
@click.option("--tls/--no-tls", default=None, help="[default: TLS for all but loopback]")
@click.option("--tls-ca", metavar="FILE", help="A certificate to trust; implies --tls.")
@click.option("--json", "as_json", is_flag=True, help="Print everything: a line of JSON a server.")
def status(
    addresses: tuple[str, ...],
    token_file: str | None,
    tls: bool | None,
    tls_ca: str | None,
    as_json: bool,
) -> None:
    """Show the games, clients and statistics of the server at each ADDRESS (host:port)."""
    problems, gap = [], ""
    for target in targets_for(addresses, token_file and read_token(token_file), tls_ca or tls):
        try:
            found = fetch_status(target)
        except ServiceError as error:  # the others are still worth seeing
            problems.append(str(error))
            continue
        if as_json:
            echo(json.dumps({"address": target.address, **found}))
        else:
            _show(target.address, found, gap)
            gap = "\n"
    if problems:
        raise ServiceError("\n".join(problems))


def _show(address: str, found: Any, gap: str) -> None:
    echo(
        f"{gap}vecenv {found['version']} at {address}: "
        f"{found['state']} for {found['uptime_s']:,.0f} s, "
        f"{len(found['clients'])} of {found['limits']['max_clients']} clients, "
        f"{found['refusals']} refusals, {_megabytes(found['memory_bytes'])}"
    )
    for game, report in found["games"].items():
        echo(f"\n{game}")
        latency, figures = report["step_latency"], dict(report["stats"])
        if answers := sum(latency["counts"]):
            figures["mean_step_ms"] = 1000 * latency["sum_s"] / answers
        for key, value in figures.items():
            if value is not None:
                echo(f"  {key.replace('_', ' '):<18}{round(value, 3):,}")
        for line in tag_table(report["by_tag"], _MOST_TAGS_SHOWN):
            echo(f"  {line}")
        for client in found["clients"]:
            if client["game"] == game:
                echo(
                    f"  client {client['peer']}: {client['envs']} envs in {client['workers']} "
                    f"workers, {_megabytes(client['game_memory_bytes'])}, {client['age_s']:,.0f} s"
                )


def fetch_status(target: Target) -> Any:
    import grpc

    from vecenv.hosts.remote.grpc.schema import SCHEMA

    route = target.route()
    with target.channel(_TIMEOUT_S, route) as channel:
        ask = SCHEMA.stub("Runner", channel)["Status"]
        try:
            reply = ask(SCHEMA["StatusRequest"](), timeout=_TIMEOUT_S, metadata=route.metadata)
        except grpc.RpcError as error:
            raise target.explain(error) from None
    return json.loads(reply.json)


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MB"
