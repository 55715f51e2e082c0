"""Reads the token, key and certificate files that the commands are given."""

from __future__ import annotations

import click

from vecenv.errors import ConfigError
from vecenv.hosts.remote.grpc.channels import TOKEN_VARIABLE, find_token, read_file

token_file_option = click.option(
    "--token-file",
    metavar="FILE",
    help=f"Else the token is in {TOKEN_VARIABLE}, or on loopback the server makes one.",
)


def read_text(path: str, what: str) -> str:
    """A byte that is not UTF-8 does no harm in a PEM file's comments, and no token may have one."""
    text = read_file(path, what).decode("utf-8-sig", "replace")
    if "\0" in text:
        raise ConfigError(f"{what}, {path}, is not UTF-8 text (UTF-16, perhaps); save it as UTF-8")
    return text


def read_token(path: str | None) -> str | None:
    """The token in the file, or without a file the one in the environment."""
    return find_token(None if path is None else read_text(path, "the token file"))
