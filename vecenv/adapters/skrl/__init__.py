"""A runner as skrl's multi-agent wrapper."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from vecenv.adapters.common.object_parts import refuse_objects
from vecenv.adapters.common.runners import require_runner
from vecenv.arguments import flag
from vecenv.errors import pip_install, require
from vecenv.runner.runner import Runner

if TYPE_CHECKING:
    from vecenv.adapters.skrl.env import RunnerWrapper

__all__ = ["wrap"]


def wrap(
    envs: Runner, *, masks: bool = False, bootstrap: bool = True, device: Any = None
) -> RunnerWrapper:
    """Return a skrl `MultiAgentEnvWrapper`, whose results are dicts by agent of (E, n) tensors.

    In every auto-reset mode, the step that ends an episode shows the next one. No tensor is ever
    reused. The result's `runner` is `envs`, and closing it closes `envs`.

    Args:
        envs: The runner.
        masks: Makes each observation space a Dict of "action_mask" and "observations".
        bootstrap: Makes IPPO and MAPPO value a truncated episode by its last observation and state.
            For that it wraps their `record_transition`, which turns `time_limit_bootstrap` on in an
            agent that is given this env's steps.
        device: Where the tensors are. `None` is skrl's default, which is a GPU if there is one.

    Raises:
        ConfigError: `envs` is not a runner, or shows something that is not made of numbers, or its
            game lacks the masks asked for or cannot reset one env while the others wait.
        MissingPackageError: skrl or torch is not installed.
    """
    require_runner(envs)
    masks, bootstrap = flag("masks", masks), flag("bootstrap", bootstrap)
    refuse_objects(envs.spec, "skrl keeps what it sees as floats")
    for module in ("skrl", "torch"):
        require(module, f"run: {pip_install('skrl torch')}")
    from vecenv.adapters.skrl.env import RunnerWrapper

    return RunnerWrapper(envs, masks, bootstrap, device)
