"""The table of per-env states, and what the runner's own loops may ask of it."""

import itertools

import pytest
from fault_games import Clock, make, send, step
from games import Counter

import vecenv
from vecenv.runner import control
from vecenv.runner.env_state import IDLE, NO_EPISODE, NOT_AWAITED, TRANSITIONS


def test_exactly_the_listed_transitions_pass():
    for state, successor in itertools.product(TRANSITIONS, repeat=2):
        if successor in TRANSITIONS[state]:
            assert state.then(successor) is successor
        else:
            with pytest.raises(AssertionError, match=f"from {state} to {successor}"):
                state.then(successor)


def test_each_state_is_reached_from_one_first_state_and_leads_back():
    def reached(state):
        found = {state}
        while more := {after for each in found for after in TRANSITIONS[each]} - found:
            found |= more
        return found

    for state in TRANSITIONS:
        (first,) = reached(state) & {NO_EPISODE, NOT_AWAITED, IDLE}
        assert state in reached(first)


def test_status_and_version_follow_an_env():
    with make(lambda: Clock(length=1), 1, workers=0, autoreset="next_step") as envs:
        seen = [(*control.status(envs, 0), control.version(envs))]
        calls = [envs.reset, lambda: step(envs), lambda: step(envs), lambda: send(envs, [0])]
        for call in [*calls, lambda: control.cancel_pending(envs)]:
            call()
            seen.append((*control.status(envs, 0), control.version(envs)))
    # Stepping, needs a reset, ended, version.
    assert seen == [
        (False, True, False, 0),
        (False, False, False, 1),
        (False, False, True, 2),
        (False, False, False, 3),
        (True, False, False, 3),
        (False, True, False, 3),
    ]


def test_a_refused_step_stores_no_action():
    with vecenv.make(Counter, 2, workers=0) as envs:
        envs.reset()
        with pytest.raises(vecenv.ActionError, match="env 1"):
            envs.step([[1, 2], [1, 0]])
        assert not envs._scheduler.buffers.actions[0].array.any()
