"""`--vary`: envs whose options differ, each tagged with its own."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import click

from vecenv.arguments import LONGEST_TAG, MOST_TAGS, is_tag
from vecenv.cli import options
from vecenv.runner.runner import Runner

vary_option = click.option(
    "--vary",
    multiple=True,
    metavar="KEY=VALUE",
    help="As --set, but the values of a KEY are dealt to the envs in turn, and each gets "
    "statistics of its own.",
)


@dataclass(frozen=True)
class Variants:
    """The options of each kind of env, by its tag. The kinds are dealt to the envs in turn."""

    by_tag: dict[str, dict[str, Any]]

    @classmethod
    def parse(cls, pairs: Sequence[str], num_envs: int) -> Variants:
        """Every combination of one value for each key."""
        choices: dict[str, dict[str, Any]] = {}
        for key, text in [options.split_setting(pair, "--vary") for pair in pairs]:
            choices.setdefault(key, {})[f"{key}={text}"] = options.parse_value(text)
        if (count := math.prod(map(len, choices.values()))) > min(num_envs, MOST_TAGS):
            remedy = f"give --envs {count} or more"
            remedy = f"there can be {MOST_TAGS:,}" if count > MOST_TAGS else remedy
            raise _mistake(f"it makes {count:,} kinds of env; {remedy}")
        by_tag = {}
        for names in itertools.product(*choices.values()):
            if not is_tag(tag := " ".join(names)):
                raise _mistake(
                    f"{tag!r} is a tag, so it can have {LONGEST_TAG} printable characters"
                )
            by_tag[tag] = {
                key: choices[key][name] for key, name in zip(choices, names, strict=True)
            }
        return cls(by_tag)

    def game_kwargs(self, common: Mapping[str, Any], num_envs: int) -> list[dict[str, Any]]:
        dealt = itertools.islice(itertools.cycle(self.by_tag.values()), num_envs)
        return [{**common, **own} for own in dealt]

    def tag(self, envs: Runner) -> None:
        for first, tag in enumerate(self.by_tag):
            envs.set_tag(tag, range(first, envs.num_envs, len(self.by_tag)))


def _mistake(text: str) -> click.BadParameter:
    return click.BadParameter(text, param_hint="--vary")
