"""The runner: the object that `make` returns. It checks arguments, and its engine does the rest."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vecenv.arguments import LONGEST_TAG, MOST_TAGS, is_tag, mapping
from vecenv.errors import ConfigError
from vecenv.runner import checkpoints, traces
from vecenv.runner.batch import Batch
from vecenv.runner.engine import Engine, EnvIds
from vecenv.runner.splicing import as_arrays
from vecenv.spec.groups import InfoPolicy
from vecenv.spec.seeding import Seed
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.interrupts import Hold
from vecenv.table.episodes import Episode
from vecenv.table.stats import Stats
from vecenv.worker.commands import Request, Verb
from vecenv.worker.game_settings import ForOneEnv, callers_request


class Runner:
    """Plays many instances of a game, one in each env. Get a runner from `make` or `connect`.

    Use it from one thread at a time, and close it when you have finished, as `with` does. In
    shapes, E is the number of envs in a call and A the number of agents in the roster.

    Wherever a method takes `env_ids`, that is an id, a sequence of distinct ids or a boolean mask
    over all envs, and `None` means all. Anything else raises `ConfigError`. Rows and results come
    in the order given.

    Methods that reach the games share three more errors. `NotSteppingError` means that the runner
    is closed, or belongs to the process from which this one was forked. `AlreadySteppingError`
    means that a chosen env has a step which you have not received. `RestartLimitError` means that
    an env keeps faulting, and closes the runner.

    Attributes:
        num_envs: The number of envs. Their ids run from 0.
        agents: The roster, as a list in the game's order.
        spec: The `Spec`, which has the groups and their spaces.
        stats: The `Stats` of the episodes and faults so far.
        autoreset: The auto-reset mode. It compares equal to the string that `make` takes.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._said_to_be_left_out: set[str] = set()
        self._close = weakref.finalize(self, engine.guard.close)
        try:
            engine.start()
        except BaseException:
            self.close()
            raise
        self.num_envs, self.autoreset = engine.settings.num_envs, engine.settings.autoreset
        self.spec, self.agents = engine.spec, list(engine.spec.agents)
        self.stats = Stats(engine.recorder)

    @property
    def infos(self) -> InfoPolicy:
        """Which infos are kept. It compares equal to the string that `make` takes."""
        return self._engine.infos

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"Runner({self.spec.name!r}, num_envs={self.num_envs}{state})"

    @property
    def seeds(self) -> list[int]:
        """The seed that each env was last given. Pass it as `seed` to repeat an unseeded run."""
        return list(self._engine.envs.seeds.given)

    @property
    def closed(self) -> bool:
        """Whether `close` has been called, or a spent restart budget has closed the runner."""
        return self._engine.scheduler.closed

    def reset(
        self, seed: Seed = None, options: Mapping[str, Any] | None = None, env_ids: EnvIds = None
    ) -> Batch:
        """Begin new episodes in the chosen envs, and return a batch of just those envs.

        An episode that was under way is dropped, and is not counted as finished.

        Args:
            seed: An int from which each env's seed is derived, or a list with a seed for each
                chosen env. Without it, a game that has been seeded goes on with its random stream.
            options: A dict for the games' `reset`. These envs get it at every later reset too,
                until another replaces it. Pass `{}` to clear it.

        Raises:
            ConfigError: The seed or the options cannot be used, or a batched game cannot reset
                these envs without the others.
            GameError: A game raised, or its data does not fit its spaces. Reset the envs again.
        """
        return self._engine.reset(self._engine.select(env_ids), seed, options)

    def step(self, actions: Any) -> Batch:
        """Step every env, wait for all of them, and return the batch.

        Where an episode ends, the batch has `done` set and the last frame in its `final_*` fields.
        With `autoreset="same_step"`, that row already shows the next episode's first frame. In the
        other modes it shows the last frame, with nobody acting. Then "next_step" resets the env on
        its next step and ignores that action, while "disabled" waits for you to call `reset`. A
        fault ends an episode in the same way, and sets `faulted` too.

        Args:
            actions: An array, list or tensor of shape (E, A, ...), nested like the action space.
                With several groups, give a dict of these by group name. They are copied, and those
                of agents who are not `acting` are ignored.

        Raises:
            ActionError: An action has the wrong shape or is not allowed. No env has stepped.
            GameError: A game raised, or its data does not fit its spaces. Every env then needs a
                reset.
            NotSteppingError: An env needs a reset first.
        """
        return self._engine.step(actions, self._engine.everyone)

    def step_async(self, actions: Any) -> None:
        """Start a step in every env and return at once. `step_wait` gives the batch.

        The actions, and the errors for refusing them, are those of `step`.
        """
        self._engine.send(actions, self._engine.everyone)

    def step_wait(self) -> Batch:
        """Wait for the step that `step_async` started, and return its batch as `step` does.

        Raises:
            NotSteppingError: Some env is not stepping.
            GameError: A game raised, or its data does not fit its spaces. Every env then needs a
                reset.
        """
        return self._engine.wait(self._engine.everyone)

    def send(self, actions: Any, env_ids: EnvIds = None) -> None:
        """Start a step in the chosen envs and return at once. `recv` gives the results.

        `actions` is as for `step`, with a row for each chosen env.

        Raises:
            ActionError: An action has the wrong shape or is not allowed. No env has stepped.
            NotSteppingError: A chosen env needs a reset first.
            ConfigError: A batched game cannot step these envs without the others.
        """
        self._engine.send(actions, self._engine.select(env_ids))

    def recv(
        self, min_envs: int = 1, *, env_ids: EnvIds = None, timeout_s: float | None = None
    ) -> Batch:
        """Wait until `min_envs` envs have answered, and return a batch of all that have.

        `batch.env_ids` says which env each row is. Episodes end as they do in `step`.

        Args:
            env_ids: Wait for exactly these envs, whatever `min_envs` says.
            timeout_s: After this long, return the envs that have answered. There may be none.

        Raises:
            NotSteppingError: Fewer than `min_envs` envs are stepping, or one of `env_ids` is not.
            GameError: A game raised, or its data does not fit its spaces. Only its own env then
                needs a reset, and the others can still be received.
        """
        ids = None if env_ids is None else self._engine.select(env_ids)
        return self._engine.receive(min_envs if ids is None else len(ids), ids, timeout_s)

    def observe(self, env_ids: EnvIds = None) -> Batch:
        """Return the frames that the envs showed last, without stepping them.

        The batch's arrays are copies. Its rewards are zero and it marks no episode as ended. You
        may call this while envs are stepping.
        """
        return as_arrays(self._engine.observe(self._engine.select(env_ids)))

    def sample_actions(self, batch: Batch | None = None) -> Any:
        """Return random actions that a batch's masks allow, in the form that `step` takes.

        They have shape (E, A, ...), with a row for each row of the batch, and follow from the
        runner's seed.

        Args:
            batch: By default, the batch of the latest reset or step.

        Raises:
            NotSteppingError: No batch was given, and the runner has not been reset yet.
        """
        return self._engine.sample_actions(batch)

    def call(self, name: str, /, *args: Any, env_ids: EnvIds = None, **kwargs: Any) -> list[Any]:
        """Call the method `name` of each chosen env's game, and return a list of the results.

        The method is looked for on the object that the factory returned, then on the envs that this
        wraps, and then on the transforms. Each game gets its own copy of the arguments.

        A call that has arguments and returns `None` is a setting. The latest of each name is made
        again in the env's standbys, in a new game after a fault, and on loading a checkpoint.

        Raises:
            ConfigError: It has returned `None`, and has reached other envs of a batched game too.
            GameError: The method is missing or raised. The runner stays usable.
        """
        return self._ask_game(env_ids, callers_request(Verb.CALL, name, args, kwargs))

    def get_attr(self, name: str, env_ids: EnvIds = None) -> list[Any]:
        """Return a list with the attribute `name` of each chosen env's game, found as in `call`.

        Raises:
            GameError: A game has no such attribute.
        """
        return self._ask_game(env_ids, callers_request(Verb.GET, name))

    def set_attr(self, name: str, value: Any, env_ids: EnvIds = None) -> None:
        """Set the attribute `name` of each chosen env's game, found as in `call`.

        Every game gets its own copy of the one `value`, and gets it again after a restart.

        Raises:
            ConfigError: The value cannot be copied, or other envs of a batched game would get it.
            GameError: A game refused to have the attribute set.
        """
        self._ask_game(env_ids, callers_request(Verb.SET, name, (value,)))

    def set_options(self, options: Mapping[str, Any] | None, env_ids: EnvIds = None) -> None:
        """Replace the options that the chosen envs' later resets get. No episode is cut.

        An env whose row is `done` in same-step mode, or that `on_reset` names, has begun its next
        episode already, so the options reach the one after that.

        Raises:
            ConfigError: The options are not a dict or `None`, or a batched game cannot reset
                single envs.
        """
        mapping("options", options)
        if not self._engine.game.resets_subsets and self.num_envs > 1:
            raise ConfigError(
                "the game begins its envs' episodes itself, without options; give them to reset()"
            )
        self._engine.set_options(self._engine.select(env_ids), options)

    def set_tag(self, tag: str | None, env_ids: EnvIds = None) -> None:
        """Tag the chosen envs' present and later episodes, or stop tagging them with `None`.

        The tag appears in `Episode.tag`, and `stats.by_tag()` splits the statistics by it.

        Raises:
            ConfigError: The tag is not a short line of text, or the runner has had 1,000 others.
        """
        if tag is not None and not is_tag(tag):
            raise ConfigError(
                f"a tag must be None or 1 to {LONGEST_TAG} printable characters, not {tag!r:.200}"
            )
        if tag is not None and not self._engine.recorder.has_room_for(tag):
            raise ConfigError(
                f"a runner keeps statistics for {MOST_TAGS:,} tags at most; tag kinds of episode, "
                "and tell single ones apart by their env and index"
            )
        tag = None if tag is None else str.__str__(tag)  # an enum's or numpy's, as plain text
        self._engine.set_tag(self._engine.select(env_ids), tag)

    def render(self, env_ids: EnvIds = None) -> list[Any]:
        """Return a list with a picture of each chosen env.

        A picture is a (height, width, 3) uint8 array, or `None` if the game draws none.

        Raises:
            GameError: A game raised while it was drawing.
        """
        return self._engine.ask(self._engine.select(env_ids), Request(Verb.RENDER))

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint for `load_state_dict`, as plain data that `json` can write.

        Raises:
            AlreadySteppingError: An env is stepping; receive its step first.
        """
        return checkpoints.save(self._engine, self._said_to_be_left_out)

    def load_state_dict(self, state: Mapping[str, Any]) -> Batch:
        """Go on from a checkpoint, with its seeds, options, settings and statistics.

        With a journal, each env is played back to where it was. Without one, or where its game does
        not repeat, it begins an episode that the run has not seen.

        Returns:
            A batch of what every env shows, without rewards. Its `done` marks the envs that wait
            for their reset.

        Raises:
            ConfigError: The checkpoint is damaged, is from another game or number of envs, or
                lacks a setting that was not plain data and has not been given again. Nothing has
                changed.
        """
        return checkpoints.load(self._engine, state)

    def save_trace(self, path: str | os.PathLike[str], episode: Episode | int) -> None:
        """Write the trace of an episode to a file, which `vecenv.replay` can play.

        Args:
            episode: A recent `Episode`, or an env's id for that env's episode so far.

        Raises:
            ConfigError: The runner has no journal, or the journal no longer has the episode or
                cannot play it again.
        """
        traces.save(self._engine, Path(path), episode)

    def processes(self) -> list[ProcessInfo]:
        """Measure each worker and each program of a game, and list them in order of env.

        The list is empty once the runner is closed.
        """
        return self._engine.processes()

    def close(self) -> None:
        """Close every game and end every process, within a bounded time.

        It is safe to repeat, and `stats` stays readable. It also runs when the caller exits.
        """
        with Hold():
            self._close.detach()
            self._engine.guard.close()

    def _ask_game(self, env_ids: EnvIds, request: Request) -> list[Any]:
        engine, ids, name = self._engine, self._engine.select(env_ids), request.name
        if request.verb is Verb.SET:
            engine.check_reach(ids, name, "would reach")
        results = engine.ask(ids, ForOneEnv(*request) if len(ids) == 1 else request)
        if request.verb is Verb.CALL and results and results[0] is None:
            engine.check_reach(ids, name, "has reached")  # only its result tells it from a question
        return results


def engine_of(envs: Runner) -> Engine:
    """How the package's own loops and adapters become clients of a runner's engine."""
    if not isinstance(envs, Runner):
        raise ConfigError(f"envs must be a runner, or an adapter's `runner`, not {envs!r}")
    return envs._engine
