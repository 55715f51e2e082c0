"""Chooses the command that each of a role's discrete actions sends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vecenv.arguments import is_list
from vecenv.errors import ConfigError
from vecenv.games.common.naming import suggest
from vecenv.games.malmo.mission import Role
from vecenv.games.malmo.options import PlayOptions
from vecenv.games.malmo.verbs import CONTINUOUS, DISCRETE, HUMAN, VERBS

_DEFAULT_FILTER = ("move", "turn", "use", "attack")


def choose_commands(roles: Sequence[Role], options: PlayOptions) -> tuple[tuple[str, ...], ...]:
    """For each role, the command of each action."""
    if options.action_filter is not None:
        _check_filter(roles, options.action_filter)
    if isinstance(options.commands, Mapping):
        names = [role.name for role in roles]
        for name in options.commands:
            if name not in names:
                raise ConfigError(
                    f"malmo: commands has the key {name!r}, which names no agent of the mission. "
                    + suggest(str(name), names)
                )
    return tuple(_for_role(role, options) for role in roles)


def _for_role(role: Role, options: PlayOptions) -> tuple[str, ...]:
    custom = options.commands
    commands = custom.get(role.name) if isinstance(custom, Mapping) else custom
    if commands is None and options.action_filter is not None:
        commands = _offered(role, options.action_filter)
    elif commands is None:
        commands = _offered(role, _DEFAULT_FILTER) or _offered(role, ())
    if not is_list(commands) or not all(isinstance(c, str) for c in commands):
        raise ConfigError(f"malmo: commands must be lists such as ['move 1'], not {commands!r}")
    if options.idle is not False:
        commands = [*commands, _idle(role) if options.idle is True else options.idle]
    if not commands:
        raise ConfigError(
            f"malmo: {role.name} has no action; give it a command handler in the mission, widen "
            "action_filter, or pass commands or idle=True"
        )
    for command in commands:
        # The game would drop it without passing the turn on, and everyone would wait for ever.
        if role.turn_based and ("\n" in command or not command.strip()):
            raise ConfigError(
                f"malmo: {role.name} takes turns, and a turn is exactly one command, "
                f"not {command!r}; use 'turn 0' to pass"
            )
    return tuple(commands)


def _offered(role: Role, wanted: Sequence[str]) -> list[str]:
    return [
        verb + argument
        for handler, verb in role.verbs
        if not wanted or verb in wanted
        for argument in VERBS[handler].get(verb, ())
    ]


def _check_filter(roles: Sequence[Role], wanted: Sequence[str]) -> None:
    allowed = [verb for role in roles for _, verb in role.verbs]
    for verb in wanted:
        if verb not in allowed:
            raise ConfigError(
                f"malmo: action_filter has {verb!r}, which the mission allows no agent. "
                + suggest(verb, allowed)
            )
        if not any(_offered(role, [verb]) for role in roles):
            raise ConfigError(
                f"malmo: {verb!r} in action_filter needs arguments; write it out in commands"
            )


def _idle(role: Role) -> str:
    # A continuous command stays in force, so doing nothing means taking them all back.
    releases = [
        f"{verb} 0"
        for handler, verb in role.verbs
        if handler in (CONTINUOUS, HUMAN) and VERBS[handler].get(verb)
    ]
    if releases:
        return "\n".join(releases)
    for verb in ("turn", "look"):
        if (DISCRETE, verb) in role.verbs:
            return f"{verb} 0"
    if role.turn_based:
        raise ConfigError(
            f"malmo: {role.name} can pass a turn only with 'turn 0' or 'look 0', and the mission "
            "allows neither; allow one, or set idle to another command"
        )
    return "move 0"
