"""The C shortcuts agree with the Python path, and loans keep the promise of `copy=True`."""

import gc
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from conformance import assert_same, play
from games import Counter
from gymnasium import spaces
from xuance_stand_in import Skirmish, Wrapper

import vecenv
from vecenv.core.speedups import native
from vecenv.games.xuance import passthrough
from vecenv.stepper.packing import holds_exactly

DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    ">f4",
]
VALUES = [0, 1, 1, 2, -1, 0.5, 127, 128, 255, 256, 2**31, 2**53 + 1, 2**63, 1e300, np.nan, np.inf]

needs_c = pytest.mark.skipif(native is None, reason="the C extension is off or was not built")


def test_the_extension_is_built_wherever_it_can_be():
    compiler = shutil.which(sysconfig.get_config_var("CC").split()[0])
    headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    if not (compiler and headers):
        pytest.skip("no C compiler or no Python headers")
    assert (native is None) == (os.environ.get("VECENV_NO_C") == "1")


def random_items(rng, shape, values):
    """Nested lists, tuples, arrays and scalars; now and then of the wrong shape or kind."""
    if rng.random() < 0.02:
        wrong = [None, "1", {}, [], np.zeros((*shape, 1)), np.zeros((*shape[1:], 9))]
        return wrong[rng.integers(len(wrong))]
    if not shape and rng.random() < 0.5:
        return values[rng.integers(len(values))]
    if shape and rng.random() < 0.6:
        kind = tuple if rng.random() < 0.5 else list
        return kind(random_items(rng, shape[1:], values) for _ in range(shape[0]))
    array = np.asarray(rng.choice(np.array(values, float), shape)).astype(rng.choice(DTYPES))
    return [array, array[()], np.asfortranarray(array)][rng.integers(3)]


def flatten(items):
    if isinstance(items, (list, tuple)):
        return [value for item in items for value in flatten(item)]
    return list(np.asarray(items).flat)


@needs_c
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fill_accepts_only_what_python_would_and_writes_the_same():
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(4000):
        shape = tuple(rng.integers(1, 3, rng.integers(1, 4)).tolist())
        items = random_items(rng, shape, VALUES[: rng.integers(2, len(VALUES) + 1)])
        guarded = np.full((3, *shape), 1, rng.choice(DTYPES))
        if native.fill(guarded[1], items):
            accepted += 1
            assert np.shape(items) == shape
            values = flatten(items)
            assert all(holds_exactly(guarded.dtype, np.asarray(value)) for value in values)
            expected = [np.asarray(value).astype(guarded.dtype) for value in values]
            np.testing.assert_array_equal(guarded[1].ravel(), expected)
        assert (guarded[[0, 2]] == 1).all()
    assert 400 < accepted < 3600


@needs_c
def test_the_shortcuts_hold_on_to_nothing():
    with vecenv.make(Counter, workers=0, game_kwargs={"length": 50}) as envs:
        play(envs, 100)
        watched = [envs.get_attr(name)[0] for name in ("mask", "info", "global_state")]
        envs.set_attr("actions", [])
        before = list(map(sys.getrefcount, watched)), sys.getallocatedblocks()
        play(envs, 2000)
        envs.set_attr("actions", [])
        gc.collect()
        assert list(map(sys.getrefcount, watched)) == before[0]
        assert sys.getallocatedblocks() < before[1] + 1000


@needs_c
@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "float64"])
def test_rows_are_copied_and_split_as_numpy_would(dtype):
    array = np.arange(60).reshape(5, 2, 6).astype(dtype)
    for at in (slice(1, 4), np.array([4, 0, 2])):
        (copy,) = native.take_rows([array], at)
        assert_same(copy, array[at])
        assert copy.flags.owndata
        for to in (slice(2, 5), np.array([3, 1, 0])):
            target, expected = np.zeros((2, *array.shape), dtype)
            expected[to] = array[at]
            assert native.copy_rows([target], to, [array], at)
            assert_same(target, expected)
    for outside in (slice(1, 6), slice(0, 4, 2), np.array([5]), np.array([-1])):
        assert native.take_rows([array], outside) is None
        assert not native.copy_rows([array.copy()], outside, [array], outside)
    assert not native.copy_rows([array[:, :1].copy()], ..., [array], ...)
    assert not native.copy_rows([array[:4].copy()], ..., [array], ...)
    roster = dict.fromkeys("ab")
    assert_same(
        native.split_by_agent(roster, array[::2]), [{"a": a, "b": b} for a, b in array[::2]]
    )
    numbers = native.split_by_agent(roster, array[:, :, 1])
    assert numbers == [{"a": a, "b": b} for a, b in array[:, :, 1].tolist()]
    assert type(numbers[0]["a"]) is type(array.item(0))
    assert native.split_by_agent({"a": None}, array) is None


@needs_c
def test_a_wrapped_xuance_step_is_read_as_python_reads_it(monkeypatch):
    quick, plain = [passthrough.PassthroughGame(Wrapper(Skirmish(3))) for _ in range(2)]
    plain._all_in_arrays = False
    for game in (quick, plain):
        game.reset(None, None)
    monkeypatch.setattr(quick, "_record", None)  # so that only the shortcut can answer
    ours, theirs = (game.step([0] * len(game.agents)) for game in (quick, plain))
    np.testing.assert_equal(ours._replace(rewards=np.array(ours.rewards)), theirs)


class Film(vecenv.Game):
    """Frames large enough to be lent, filled with the step's number."""

    spec = vecenv.GameSpec(["a"], spaces.Box(0, 255, (2**16,), np.uint8), spaces.Discrete(2))

    def reset(self, seed, options):
        self.t = -1
        return self.step(None)

    def step(self, actions):
        self.t += 1
        if actions == [1]:
            raise vecenv.GameFault("on cue")
        return vecenv.Timestep([np.full(2**16, self.t, np.uint8)])


@pytest.mark.parametrize("workers", [0, 2])
def test_large_arrays_are_lent_and_never_change_while_any_view_is_held(workers):
    rng, held, lent = np.random.default_rng(0), {}, []
    with vecenv.make(Film, 2, workers=workers, start_method="fork") as envs:
        envs.reset()
        for t in range(1, 120):
            obs = envs.step([[0], [0]]).obs
            lent.append(not obs.flags.owndata)
            held[t] = [obs, obs[1, 0, 5:9], memoryview(obs[0, 0]), obs.T[::2]][t % 4]
            if t > 20:
                held = {key: value for key, value in held.items() if rng.random() < 0.5}
            assert all((np.asarray(value) == key).all() for key, value in held.items())
    assert all((np.asarray(value) == key).all() for key, value in held.items())
    assert not any(lent[5:20]), "a caller who keeps every batch gets copies"
    assert sum(lent[20:]) > 80


def test_a_fault_leaves_lent_arrays_alone():
    with vecenv.make(Film, 2, workers=0, autoreset="next_step") as envs:
        batches = [envs.reset()] + [envs.step([[0], [0]]) for _ in range(2)]
        batches += [envs.step([[1], [0]])] + [envs.step([[0], [0]]) for _ in range(2)]
    assert [batch.obs[0, 0, 0] for batch in batches] == [0, 1, 2, 2, 0, 1]
    assert [batch.obs[1, 0, 0] for batch in batches] == [0, 1, 2, 3, 4, 5]


def test_a_forked_child_keeps_what_was_lent():
    with vecenv.make(Film, 2, workers=1) as envs:
        envs.reset()
        obs = envs.step([[0], [0]]).obs
        wait, release = os.pipe()
        if (child := os.fork()) == 0:
            os.read(wait, 1)
            os._exit(int(obs.max()))
        del obs
        for _ in range(9):
            envs.step([[0], [0]])
        os.write(release, b"x")
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
        os.close(wait)
        os.close(release)
