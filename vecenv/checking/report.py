"""What a check finds, and the remedy for each kind of finding."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

_REMEDIES = {
    "space": "Correct the value, or declare the space that the game really has. Networks and "
    "normalisers are sized and scaled by the space.",
    "nan": "Look for a division by zero or an overflow, and use 0 for what is absent. One such "
    "number turns a network's weights into NaN.",
    "empty-mask": "Leave each agent that acts at least one action, such as a no-op.",
    "mask": "Give each agent a mask that fits its action space.",
    "missing-agent": "Give every agent in play an observation, and every agent that acted an entry "
    "in each dict that step() returns, on its last step too. Flag an agent as terminated or "
    "truncated when it leaves.",
    "seed": "When reset() gets a seed, make the game's own generator from it, as in "
    "self.rng = np.random.default_rng(seed). When it gets None, go on with that generator. Draw "
    "from nothing else. If the game is not yours to mend, and heeds a seed that it is given, set "
    "seed_every_reset = True on it or on a wrapper.",
    "shared-state": "Build a new game on each call, and keep its arrays, lists and generator on "
    "self: not on the class, in a module or in a default argument.",
    "endless": "End the episode at a time limit, as truncated, or pass max_episode_steps to "
    "make(). If episodes really are this long, check with more steps.",
    "memory": "Drop in reset() what the last episode gathered. If the leak is not yours to mend, "
    "pass recycle_after_episodes or recycle_above_mb to make().",
    "processes": "End them in close() and wait for them, or start them with vecenv.supervisor, "
    "which does. Otherwise each rebuilt game adds more.",
    "error": "Mend the cause. Only legal actions were played, so a trainer can meet it too.",
    "crash": "Mend the cause. In training, each time costs the episodes of a whole worker.",
    "hang": "Mend the cause, or allow more time if the game really is this slow.",
}
_ONE_PER_PROCESS = (
    "If its library can hold only one game in a process, set one_per_process = True on the game "
    "or on a wrapper. Each env then gets a worker of its own."
)


@dataclass(frozen=True)
class Finding:
    """One thing that would spoil training.

    Attributes:
        kind: "space", "nan", "empty-mask", "mask", "missing-agent", "seed", "shared-state",
            "endless", "memory", "processes", "error", "crash" or "hang".
        problem: What was seen, and where it was first seen.
        detail: A traceback, a stack or the end of a log, where there is one.
        second_instance: Whether it took a second instance in the same process to show it.
    """

    kind: str
    problem: str
    detail: str = ""
    second_instance: bool = False

    @property
    def remedy(self) -> str:
        """Advice on how to mend this kind of problem."""
        if not self.second_instance:
            return _REMEDIES[self.kind]
        if self.kind == "shared-state":
            return f"{_REMEDIES[self.kind]} {_ONE_PER_PROCESS}"
        return _ONE_PER_PROCESS

    def __str__(self) -> str:
        parts = [
            _wrap(f"[{self.kind}] {self.problem}", ""),
            textwrap.indent(self.detail, "    "),
            _wrap(f"Remedy: {self.remedy}", "  "),
        ]
        return "\n".join(filter(None, parts))


@dataclass(frozen=True)
class Report:
    """The result of `check`. Print it to read it.

    Attributes:
        game: The name of the game or of its factory.
        findings: A `Finding` for each problem.
        steps: How many steps were played.
        episodes: How many episodes were played.
        unchecked: A sentence for each thing that could not be judged.
        replayable: Whether a journal can play the game's episodes again, or `None` if that was not
            judged. It has no bearing on `sound`.
        replay_note: Why the game cannot be replayed, or on what condition it can.
    """

    game: str
    findings: tuple[Finding, ...]
    steps: int
    episodes: int
    unchecked: tuple[str, ...]
    replayable: bool | None = None
    replay_note: str = ""

    @property
    def sound(self) -> bool:
        """Whether the check found no problem."""
        return not self.findings

    def __str__(self) -> str:
        count = len(self.findings)
        verdict = "is sound" if self.sound else f"has {count} problem{'s' * (count > 1)}"
        episodes = f"{self.episodes:,} episode{'s' * (self.episodes != 1)}"
        parts = [
            *map(str, self.findings),
            *[_wrap(f"Not checked: {reason}", "") for reason in self.unchecked],
            *([] if self.replayable is None else [_wrap(self._on_replays(), "")]),
            f"{self.game} {verdict} (played {self.steps:,} steps, {episodes}).",
        ]
        return "\n\n".join(parts)

    def _on_replays(self) -> str:
        if self.replayable:
            return f"It can be replayed from a journal. {self.replay_note}"
        return (
            f"It cannot be replayed from a journal. {self.replay_note} Training does not need "
            'that, but on_fault="resume", exact checkpoints and traces do.'
        )


def _wrap(text: str, indent: str) -> str:
    return textwrap.fill(
        text, 96, initial_indent=indent, subsequent_indent="  ", break_on_hyphens=False
    )
