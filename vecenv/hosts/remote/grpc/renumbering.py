"""A stream numbers its rows from 0, whichever of the runner's they are."""

from __future__ import annotations

import dataclasses
from typing import Any

from vecenv.hosts.remote.protocol import HostReply, HostRequest
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.worker.commands import Reply


def for_stream(order: HostRequest, first_row: int) -> HostRequest:
    if not first_row:
        return order
    return order._replace(command=order.command._replace(rows=order.command.rows - first_row))


def for_runner(answer: HostReply, first_row: int) -> HostReply:
    if not first_row:
        return answer

    def keyed(by_row: dict[int, Any]) -> dict[int, Any]:
        return {row + first_row: value for row, value in by_row.items()}

    def listed(parts: list[Any]) -> list[Any]:
        return [([row + first_row for row in rows], infos) for rows, infos in parts]

    theirs, episodes = answer.reply, answer.episodes
    reply = Reply(theirs.rows + first_row)
    if not theirs.is_ordinary():
        *dicts, infos, reset_infos, logs = theirs.news()
        reply.add((*map(keyed, dicts), listed(infos), listed(reset_infos), logs))
    if episodes is not None:
        episodes = episodes._replace(envs=episodes.envs + first_row)
    return answer._replace(reply=reply, shown=answer.shown + first_row, episodes=episodes)


def process_for_runner(info: ProcessInfo, first_row: int) -> ProcessInfo:
    return dataclasses.replace(info, env_ids=tuple(row + first_row for row in info.env_ids))
