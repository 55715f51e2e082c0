"""Keeps many games built, and gives each the commands that are queued for it, one at a time.

With standby games an env has several *instances*. The back end underneath takes each for an env of
its own, in a worker of its own and without auto-reset.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vecenv.errors import ConfigError, Failure, FailureKind, Phase
from vecenv.hosts import Backend
from vecenv.runner.recovery import Recovery
from vecenv.spec.game import GameSpec
from vecenv.worker.messages import PHASES, Command, Reset, Start, Step
from vecenv.worker.reply import Reply


class Instance:
    """One running copy of an env's game, with the commands that are queued for it.

    Attributes:
        ids: Its number among all instances, as a command names it.
        todo: Its commands. The first is under way if it is `busy`.
        if_recycled: For each queued reset, the command that builds a new game, in case this one
            is recycled before that reset.
        first: The reply to the reset that has prepared its next episode.
        seed: If every reset has one, the seed that its next episode must have; else `None`.
        prepared_for: The `version` of its env's settings and the `seed` with which its next episode
            was prepared, or `None` if it was not.
        built_with, reset_with: The seeds that its game has been given.
        fatal_seed: With a journal, the seed of the latest reset that killed its game.
        error: A failure that waits for its turn, so that timing does not decide when it is raised.
    """

    def __init__(self, index: int) -> None:
        self.index, self.ids = index, (index,)
        self.todo: collections.deque[Command] = collections.deque()
        self.if_recycled: collections.deque[Start] = collections.deque()
        self.busy = False
        self.spec: GameSpec | None = None
        self.first = Reply(())
        self.seed: int | None = None
        self.prepared_for: tuple[int, int | None] | None = None
        self.built_with = 0
        self.reset_with: int | None = None
        self.fatal_seed: int | None = None
        self.error: Failure | None = None

    def drop_commands(self) -> None:
        self.todo.clear()
        self.if_recycled.clear()

    def keep(self, command: Command, reply: Reply) -> None:
        """Keep the answer to a command that the scheduler did not send, for the instance's turn."""
        if isinstance(command, Reset):
            self.first, self.reset_with = reply, command.seeds[0]
            self.if_recycled.popleft()
            if self.error is not None and self.error.phase is Phase.RESET:
                self.error = None
        elif isinstance(command, Start):
            self.built_with = command.seeds[0]
        self.spec = reply.specs.get(self.index, self.spec)
        if (failure := reply.failures.get(self.index)) is not None:
            self.error = failure
            if isinstance(command, Start):
                self.drop_commands()

    def retry_in_new_game(self, reset: Reset) -> None:
        """Queue a new game and the reset again, after the old game was recycled.

        The commands that follow stay as they were queued, so the result does not depend on when the
        reply arrived.
        """
        start = self.if_recycled[0]
        self.todo = collections.deque([start, reset, *self.todo])
        for place, command in enumerate(list(self.todo)):
            if isinstance(command, Reset) and command.seeds[0] is None:
                self.todo[place] = command._replace(seeds=start.seeds)


class Instances:
    """All the instances of a runner. `recovery` has a seed and a restart budget for each."""

    def __init__(self, backend: Backend, recovery: Recovery) -> None:
        self.all = [Instance(index) for index in range(len(recovery.seeds))]
        self._backend, self._recovery = backend, recovery
        self._refused: list[Reply] = []

    def build(self, instance: Instance, attributes: Mapping[str, Any]) -> None:
        seed = self._recovery.unused_seed(instance.index)
        self.queue(instance, Start(instance.ids, [seed], [dict(attributes)]))

    def prepare(
        self,
        instance: Instance,
        options: Mapping[str, Any] | None,
        attributes: Mapping[str, Any],
        version: int,
    ) -> None:
        """Queue the reset that begins the instance's next episode.

        A seed counts as unused until its episode is played, so an episode that is prepared and then
        dropped does not use it up.
        """
        instance.prepared_for = version, instance.seed
        spare = self._recovery.next_games_seed(instance.index)
        instance.if_recycled.append(Start(instance.ids, [spare], [dict(attributes)]))
        seed = (
            self._recovery.unused_seed(instance.index) if instance.seed is None else instance.seed
        )
        self.queue(instance, Reset(instance.ids, [seed], [options]))

    def queue(self, instance: Instance, command: Command) -> None:
        instance.todo.append(command)
        self.go_on(instance)

    def step(self, instances: Sequence[Instance], command: Step) -> None:
        """Send one step to instances whose queues are empty."""
        for instance in instances:
            instance.todo.append(command)
            instance.busy = True
        self._backend.submit(command)

    def go_on(self, instance: Instance) -> None:
        """Send the instance's next command, unless it is busy or waits out a restart's pause."""
        if instance.busy or not instance.todo or instance.index in self._recovery.due:
            return
        instance.busy, command = True, instance.todo[0]
        try:
            self._backend.submit(command)
        except ConfigError as error:  # an argument cannot be sent
            failure = Failure(FailureKind.ERROR, PHASES[type(command)], str(error))
            self._refused.append(Reply(instance.ids, {instance.index: failure}))

    def replies(self, timeout_s: float | None, wanted: int) -> Iterator[Reply]:
        """Yield the replies that have come. Call `answered` for each instance in them."""
        for index in self._recovery.take_due() if self._recovery.due else ():
            self.go_on(self.all[index])
        refused, self._refused = self._refused, []
        yield from refused
        yield from self._backend.collect(
            0 if refused else self._recovery.shorten(timeout_s), wanted
        )

    def answered(self, instance: Instance) -> Command:
        instance.busy = False
        return instance.todo.popleft()
