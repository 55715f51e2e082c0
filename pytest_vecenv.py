"""Pytest fixtures that run a trainer on vecenv's mock games. See docs/guide/ci.md.

Pytest loads this wherever vecenv is installed. So it stands outside the package, has no hooks, and
imports vecenv, and with it numpy and Gymnasium, only when a test asks for a fixture.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from vecenv import Runner

__all__ = [
    "vecenv_envs",
    "vecenv_fault",
    "vecenv_faulty_envs",
    "vecenv_game",
    "vecenv_make",
    "vecenv_options",
]

_FAULT_STEP = 3
_HANG_TIMEOUT_S = 2.0


@pytest.fixture(params=["mock:battle", "mock:football"])
def vecenv_game(request: pytest.FixtureRequest) -> str:
    """The game's name. Choose others with `pytest.mark.parametrize("vecenv_game", [...])`."""
    return str(request.param)


@pytest.fixture(params=["crash", "hang"])
def vecenv_fault(request: pytest.FixtureRequest) -> str:
    """The kind of fault. Choose with `pytest.mark.parametrize("vecenv_fault", [...])`."""
    return str(request.param)


@pytest.fixture
def vecenv_options() -> dict[str, Any]:
    """Arguments of `vecenv.make` for all these fixtures. Override it to give some."""
    return {}


@pytest.fixture
def vecenv_make(vecenv_options: dict[str, Any]) -> Iterator[Callable[..., Runner]]:
    """`vecenv.make`, by default with 4 envs, 2 workers and seed 0. It closes what it made."""
    import vecenv
    from vecenv.arguments import is_list

    with contextlib.ExitStack() as runners:

        def make(game: Any, num_envs: int | None = None, **options: Any) -> Runner:
            options = {"seed": 0, **vecenv_options, **options}
            usual = options.pop("num_envs", 4)
            if num_envs is None:
                num_envs = len(game) if is_list(game) else usual
            options.setdefault("workers", min(2, num_envs))
            return runners.enter_context(vecenv.make(game, num_envs, **options))

        yield make


@pytest.fixture
def vecenv_envs(vecenv_make: Callable[..., Runner], vecenv_game: str) -> Runner:
    """A runner, not yet reset. The test runs once for each game."""
    return vecenv_make(vecenv_game)


@pytest.fixture
def vecenv_faulty_envs(
    vecenv_make: Callable[..., Runner],
    vecenv_options: dict[str, Any],
    vecenv_game: str,
    vecenv_fault: str,
) -> Iterator[Runner]:
    """A runner whose env 0 fails once, on step 3. The test runs for each game and fault."""
    from vecenv.faults import Inject

    inject = Inject(vecenv_fault, step=_FAULT_STEP, env_ids=0, once=True)
    options: dict[str, Any] = {"transforms": [*vecenv_options.get("transforms", ()), inject]}
    if vecenv_fault == "hang":
        options["step_timeout_s"] = vecenv_options.get("step_timeout_s", _HANG_TIMEOUT_S)
    if vecenv_fault == "raise":
        options["on_error"] = "restart"
    envs = vecenv_make(vecenv_game, **options)
    yield envs
    if not envs.stats.summary()["faults"]:
        pytest.fail(
            f"the test met no fault; it must reach step {_FAULT_STEP} of an episode in env 0",
            pytrace=False,
        )
