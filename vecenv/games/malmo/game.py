"""All the roles of a Malmo mission as one `Game`."""

from __future__ import annotations

import contextlib
import functools
import math
import random
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from vecenv.errors import GameFault
from vecenv.games.common.deadline import Deadline
from vecenv.games.common.endpoints import Endpoints
from vecenv.games.common.options import refuse_reset_options
from vecenv.games.common.seeding import report_dropped_seed
from vecenv.games.malmo.client import Client, SharedEpisode
from vecenv.games.malmo.log import check_ending
from vecenv.games.malmo.mission import Mission
from vecenv.games.malmo.options import PlayOptions
from vecenv.games.malmo.progress import MissionProgress, at_limits
from vecenv.spec.game import Game, GameSpec, Timestep

Result = TypeVar("Result")

_GOODBYE_S = 1.0


@dataclass(frozen=True)
class MissionPlan:
    """What the caller's process has loaded and checked."""

    name: str
    mission: Mission
    commands: tuple[tuple[str, ...], ...]
    options: PlayOptions


class Malmo(Game):
    """Plays a mission on `endpoints`, which has an instance for each role and is closed with it.

    Attributes:
        commands: By agent, the command that each action sends.
        experiment, episode: What the present mission's tokens hold.
    """

    def __init__(self, plan: MissionPlan, endpoints: Endpoints) -> None:
        roles = plan.mission.roles
        self.spec = GameSpec(
            agents=[role.name for role in roles],
            observation_space=[spaces.Box(0, 255, role.image_shape, np.uint8) for role in roles],
            action_space=[spaces.Discrete(len(commands)) for commands in plan.commands],
            name=plan.name,
        )
        self.commands = dict(zip(self.spec.agents, plan.commands, strict=True))
        self.experiment = str(
            uuid.uuid4() if plan.options.experiment is None else plan.options.experiment
        )
        self.episode = plan.options.episode
        self._plan = plan
        self._endpoints = endpoints
        self._rng = random.Random()
        self._resets_since_resync = 0
        self._progress: list[MissionProgress] = []
        self._threads = ThreadPoolExecutor(len(roles), thread_name_prefix="vecenv-malmo")
        self._clients = self._new_clients()
        with endpoints.explaining(on_failure=self.close):
            self._together(lambda i: self._clients[i].await_server(self._within("call_timeout_s")))
            # Tokens left by an earlier client with our experiment id would pass for ours.
            self._clients[0].announce("Init", self._within("call_timeout_s"))

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        """`seed` fills in the seeds that the mission leaves to chance."""
        refuse_reset_options(self.spec.name, options)
        mission = self._plan.mission
        if seed is not None:
            self._rng.seed(int(seed))
            if len(mission.pieces) == 1:
                report_dropped_seed("its mission leaves no seed to chance")
            elif mission.keeps_world and self.episode > self._plan.options.episode:
                report_dropped_seed(
                    'Minecraft keeps its world unless the generator has forceReset="true"'
                )
        with self._endpoints.explaining():
            if 0 < self._plan.options.resync <= self._resets_since_resync:
                self._resync()
            self._resets_since_resync += 1
            self._together(lambda i: self._clients[i].quit(self._within("mission_timeout_s")))
            self.episode += 1
            episode = SharedEpisode(
                self.experiment, self.episode, mission.text(self._rng), len(mission.roles)
            )
            begun = self._together(lambda i: self._begin(i, episode))
        self._progress = [begun[i] for i in range(len(begun))]
        return Timestep(obs=[progress.image for progress in self._progress])

    def step(self, actions: Sequence[Any]) -> Timestep:
        everyone = range(len(self._progress))
        commands = {
            i: self._plan.commands[i][actions[i]] for i in everyone if not self._progress[i].done
        }
        with self._endpoints.explaining():
            replies = self._together(
                lambda i: self._clients[i].step(commands[i], self._within("call_timeout_s")),
                commands,
            )
            if all(reply.done for reply in replies.values()):
                # To the others, the crash of a role that has left looks like the mission's end.
                self._together(lambda i: self._clients[i].status(self._within("call_timeout_s")))
            for i, reply in replies.items():
                if reply.done:
                    check_ending(functools.partial(self._log_of, i), self.spec.agents[i])
        for i, reply in replies.items():
            self._progress[i].record(commands[i], reply)
        limited = at_limits(self._progress, self._plan.mission.ends_together)
        obs: list[Any] = [None for _ in everyone]
        rewards = np.zeros(len(obs))
        terminated, truncated = np.zeros((2, len(obs)), bool)
        info = {}
        for i, progress in enumerate(self._progress):
            if i in replies:
                obs[i], rewards[i] = progress.image, replies[i].reward
                truncated[i] = progress.done and limited[i]
                terminated[i] = progress.done and not truncated[i]
            # Also for a role that has left, so that the episode's last info covers everyone.
            info[self.spec.agents[i]] = progress.info
        return Timestep(
            obs=obs, rewards=rewards, terminated=terminated, truncated=truncated, info=info
        )

    def render(self) -> Any:
        """The roles' latest pictures, side by side."""
        if not self._progress:
            return None
        pictures = [progress.image[..., :3] for progress in self._progress]
        height = max(len(picture) for picture in pictures)
        return np.hstack(
            [np.pad(picture, ((0, height - len(picture)), (0, 0), (0, 0))) for picture in pictures]
        )

    def close(self) -> None:
        try:
            if self._endpoints.supervisor is None:  # leave the instances fit for their next client
                deadline = Deadline(_GOODBYE_S, "closing")
                with contextlib.suppress(GameFault):
                    for client in self._clients:
                        client.quit(deadline)
                    for client in self._clients:
                        client.announce("Close", deadline)
        finally:
            for client in self._clients:
                client.disconnect()
            self._threads.shutdown(wait=False)
            self._endpoints.close()

    def _begin(self, index: int, episode: SharedEpisode) -> MissionProgress:
        client, role = self._clients[index], self._plan.mission.roles[index]
        deadline = self._within("mission_timeout_s")
        image = client.begin(episode, deadline)
        # The mission's time runs from now, however long the trainer takes over its first step.
        timed = any(math.isfinite(each.time_limit_ms) for each in self._plan.mission.roles)
        info = client.first_info(deadline) if timed and role.sees_clock else b""
        return MissionProgress(role, image, info)

    def _log_of(self, index: int) -> str:
        """The end of an instance's output. An attached one's is out of reach."""
        if (supervisor := self._endpoints.supervisor) is None:
            return ""
        logs = re.split(r"(?m)^\[minecraft-role\d+\]$", supervisor.tail())
        return logs[index - len(self._clients)]

    def _resync(self) -> None:
        """Replace every Minecraft, since a long-lived one grows slow and runs out of memory."""
        if self._endpoints.supervisor is None:
            self._together(self._replace_attached)
        for client in self._clients:
            client.disconnect()
        if self._endpoints.supervisor is not None:
            self._endpoints.supervisor.restart()
        self._clients = self._new_clients()
        self._resets_since_resync = 0

    def _replace_attached(self, index: int) -> None:
        client = self._clients[index]
        client.exit(self._within("call_timeout_s"))
        client.await_server(self._within("launch_timeout_s"))

    def _new_clients(self) -> list[Client]:
        addresses = self._endpoints.addresses
        roles = self._plan.mission.roles
        return [Client(i, role, addresses[i], addresses[0]) for i, role in enumerate(roles)]

    def _within(self, option: str) -> Deadline:
        return Deadline(getattr(self._plan.options, option), option)

    def _together(
        self, task: Callable[[int], Result], roles: Iterable[int] | None = None
    ) -> dict[int, Result]:
        """Run `task` for the roles at once. The first to fail ends the others' waits."""
        indices = range(len(self._clients)) if roles is None else roles
        futures = {self._threads.submit(task, index): index for index in indices}
        try:
            return {futures[future]: future.result() for future in as_completed(futures)}
        except BaseException:
            for client in self._clients:
                client.interrupt()
            wait(futures, _GOODBYE_S)
            raise
