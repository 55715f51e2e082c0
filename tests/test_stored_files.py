"""What users have stored with each version still opens, and gives the values that it gave then."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import stored_runs
from gymnasium.spaces import Box, Discrete
from seen import digest, rollout_contents
from stored_runs import FAMILY, Quest

import vecenv

STORED = Path(__file__).parent / "data" / "stored"
VALUES = {path.parent.name: json.loads(path.read_text()) for path in STORED.glob("*/values.json")}


def each_stored(kind):
    found = [(v, run) for v, runs in VALUES.items() for run in runs if kind in runs[run]]
    return pytest.mark.parametrize(("version", "run"), sorted(found))


@each_stored("state")
def test_a_checkpoint_goes_on_as_its_run_did(version, run, caplog):
    state = json.loads((STORED / version / f"{run}.state.json").read_text())
    assert f"v{state['version']}" == version
    with stored_runs.make(run, seed=99) as envs:
        batch = envs.load_state_dict(state)
        assert not caplog.records, "an episode could not be replayed"
        assert stored_runs.frames(batch) == VALUES[version][run]["state"]["frames"]
        assert batch.done.tolist() == [run.startswith("ended")] * 2 and not batch.rewards.any()
        assert stored_runs.going_on(envs) == VALUES[version][run]["state"]


@each_stored("trace")
def test_a_trace_plays_as_it_did(version, run):
    path = STORED / version / f"{run}.trace.json"
    assert f"v{json.loads(path.read_text())['version']}" == version
    assert stored_runs.replayed(run, path) == VALUES[version][run]["trace"]


def unpickled(kind):
    """As the release that wrote version 1 of the other files has pickled it."""
    thing = pickle.loads((STORED / "v1" / f"{kind.__name__}.pickle").read_bytes())
    assert type(thing) is kind
    return thing


def test_pickled_records_load():
    episode, fault = unpickled(vecenv.Episode), unpickled(vecenv.Fault)
    assert (episode.env, episode.length, episode.returns) == (0, 4, (4.5, 4.0))
    assert (episode.index, episode.seed, episode.tag, episode.step) == (0, 196984544, "easy", 3)
    assert episode.outcome is unpickled(vecenv.Outcome) is vecenv.Outcome.LOSS
    assert episode.figures == {"gems": 2, "depth": -1}
    assert (fault.env, fault.trace) == (0, None) and fault.time > 0
    assert "by injection" in fault.cause and "Traceback" in fault.detail
    worker = unpickled(vecenv.ProcessInfo)
    assert (worker.kind, worker.state, worker.env_ids) == ("worker", "running", (0, 1))


def test_pickled_declarations_load():
    assert unpickled(vecenv.Family) == FAMILY
    assert unpickled(vecenv.GameSpec) == Quest("nested").spec
    spec = unpickled(vecenv.Spec)
    assert (spec.agents, spec.max_episode_steps, spec.family) == (("knight", "thief"), 4, FAMILY)
    (group,) = spec.groups.values()
    assert (group.indices, group.observation_space) == ((0, 1), Box(0, 9, (2,)))
    assert spec.action_space == Discrete(3)
    timestep = unpickled(vecenv.Timestep)
    assert (timestep.obs[0].tolist(), timestep.rewards, timestep.info) == ([1, 1], 1.5, {"gems": 2})


def test_a_pickled_error_of_a_game_loads():
    error = unpickled(vecenv.GameError)
    assert (error.env_id, error.trace) == (1, None) and "TypeError" in str(error)


def test_a_pickled_rollout_loads():
    rollout, then = unpickled(vecenv.rollout.Rollout), VALUES["v1"]["Rollout"]
    assert digest(rollout_contents(rollout)) == then["contents"]
    assert stored_runs.advantages(rollout) == then["advantages"]


def test_a_pickled_normaliser_loads_and_goes_on_learning():
    normaliser = unpickled(vecenv.rollout.Normaliser)
    assert normaliser(np.array([1.5, 9.0])).tolist() == [0.5, 1.0]
    normaliser.update(np.array([[4.0, 0.0]]))
    assert normaliser.count == 3 and normaliser.mean.tolist() == pytest.approx([2, 2])


def test_a_pickle_loads_in_a_program_that_has_not_imported_vecenv():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).tag)"
    data = (STORED / "v1" / "Episode.pickle").read_bytes()
    assert subprocess.check_output([sys.executable, "-c", code], input=data) == b"easy\n"
