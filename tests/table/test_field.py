"""The core's primitives agree with numpy and `convert`, and stay inside their arrays."""

import copy
import gc
import sys

import numpy as np
import pytest
from conformance import play
from games import Counter

import vecenv
from vecenv.compiled import COMPILED
from vecenv.spec.conversion import convert
from vecenv.table.field import Field, copy_rows, digest_rows, find_runs, is_run, put_away, take_rows

DTYPES = "bool int8 uint8 int16 int32 int64 uint64 float16 float32 float64 >f4".split()  # noqa: SIM905
VALUES = [0, 1, 1, 2, -1, 0.5, 127, 128, 255, 256, 2**31, 2**53 + 1, 2**54 + 2**30 + 1, 2**63]
VALUES += [1e300, np.nan, np.inf]

compiled_only = pytest.mark.skipif(not COMPILED, reason="numpy does this for the Python twin")


def random_value(rng, shape, values):
    """Nested lists, tuples, arrays and scalars; now and then of the wrong shape or kind."""
    if rng.random() < 0.02:
        wrong = [None, "1", {}, [], np.zeros((*shape, 1)), np.zeros((*shape[1:], 9))]
        return wrong[rng.integers(len(wrong))]
    if not shape and rng.random() < 0.5:
        return values[rng.integers(len(values))]
    if shape and rng.random() < 0.6:
        kind = tuple if rng.random() < 0.5 else list
        return kind(random_value(rng, shape[1:], values) for _ in range(shape[0]))
    array = np.asarray(rng.choice(np.array(values, float), shape)).astype(rng.choice(DTYPES))
    return [array, array[()], np.asfortranarray(array), np.flip(array)][rng.integers(4)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("whole_row", [True, False])
def test_a_field_takes_only_what_convert_would_and_writes_the_same(whole_row):
    rng, taken = np.random.default_rng(0), 0
    for _ in range(4000):
        shape = tuple(rng.integers(1, 4, rng.integers(0, 3)).tolist())
        value = random_value(rng, shape, VALUES[: rng.integers(2, len(VALUES) + 1)])
        at = (1,) if whole_row else (1, 1)
        guarded = np.ones((3,) * len(at) + shape, rng.choice(DTYPES[:-1]))
        field, expected = Field(guarded), guarded.copy()
        if field.put(1, value) if whole_row else field.put_item(1, 1, value):
            taken += 1
            expected[at] = convert(value, shape, guarded.dtype, "it")
        else:
            expected[at] = guarded[at]  # it may be partly written
        np.testing.assert_array_equal(guarded, expected)
    assert (800 if COMPILED else 50) < taken < 3600


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "float64"])
@pytest.mark.parametrize("rows", [(1, 2, 3), (4, 0, 2), (3,), ()])
def test_rows_are_copied_as_numpy_would(dtype, rows):
    array = np.arange(60).reshape(5, 2, 6).astype(dtype)
    (taken,) = take_rows([Field(array)], np.array(rows, np.int64))
    np.testing.assert_array_equal(taken, array[list(rows)], strict=True)
    assert taken.flags.owndata
    places, target = np.arange(len(rows))[::-1].copy(), np.zeros_like(taken)
    copy_rows([Field(target)], places, [Field(array)], np.array(rows, np.int64))
    np.testing.assert_array_equal(target, taken[::-1])
    assert is_run(np.array(rows, np.int64)) == (rows in [(1, 2, 3), (3,)])


@pytest.mark.parametrize(
    "array",
    [np.frombuffer(b"read only", np.uint8), np.zeros((4, 4))[:, ::2], np.zeros(()), np.array([{}])],
)
def test_only_a_writable_block_of_numbers_can_be_a_field(array):
    with pytest.raises(ValueError, match="writable C-contiguous"):
        Field(array)


@compiled_only
@pytest.mark.parametrize("index", [-1, 3, 2**40])
def test_an_index_outside_the_array_is_refused(index):
    field = Field(np.zeros((3, 3)))
    for attempt in [
        lambda: field.put(index, [0, 0, 0]),
        lambda: field.put_item(0, index, 0),
        lambda: field.fill(index, 0),
        lambda: field.clear_item(0, index),
        lambda: field.fill_items(np.array([index * 3]), 1, None),
        lambda: field.is_blank(index * 3),
        lambda: field.item(index, 0),
        lambda: field.row(index),
        lambda: field.copy_row(0, field, index),
        lambda: field.copy_rows(0, field, 1, index),
        lambda: field.clear_rows(index, 1),
        lambda: field.lend_item(0, index),
        lambda: take_rows([field], np.array([0, index])),
        lambda: copy_rows([field], np.array([index]), [field], np.array([0])),
        lambda: take_rows([field], np.array([index - 1, index])),
    ]:
        with pytest.raises(IndexError):
            attempt()


@compiled_only
def test_rows_of_another_size_are_refused():
    field = Field(np.zeros((3, 3)))
    assert not field.put_rows(np.zeros((4, 3))) and not field.put(0, np.zeros((1000, 0)))
    with pytest.raises(ValueError, match="unlike rows"):
        field.copy_row(0, Field(np.zeros((3, 4))), 0)


def test_a_copy_of_a_field_writes_to_its_own_array():
    field = Field(np.zeros((1, 2), np.uint8))
    twin = copy.deepcopy(field)
    twin.fill(0, 7)
    assert (field.array.tolist(), twin.array.tolist()) == ([[0, 0]], [[7, 7]])


def test_stepping_holds_on_to_nothing():
    with vecenv.make(Counter, workers=0, game_kwargs={"length": 5}, stats_window=1) as envs:

        def held_after(steps):
            play(envs, steps)
            envs.set_attr("actions", [])
            envs.set_attr("seeds", [])
            gc.collect()
            return list(map(sys.getrefcount, watched)), sys.getallocatedblocks()

        watched = [envs.get_attr(name)[0] for name in ("mask", "info", "global_state")]
        watched.append(np.dtype(np.float32))
        before, after = held_after(100), held_after(2000)
    assert after[0] == before[0]
    assert after[1] < before[1] + 200


def test_a_digest_is_the_same_compiled_or_not_and_depends_on_every_byte():
    data = np.arange(42, dtype=np.uint8).reshape(2, 21)
    assert Field(data).digest(1, 2**64 - 1) == 3457210628670952461
    changed = data[1] ^ np.eye(21, dtype=np.uint8) * 128
    assert len({Field(changed).digest(row, 0) for row in range(21)}) == 21


@pytest.mark.parametrize("width", [0, 1, 3, 8, 21, 216])
def test_many_rows_have_the_digests_that_each_has_alone(width):
    luck = np.random.default_rng(0)
    fields = [Field(luck.integers(256, size=(40, size), dtype=np.uint8)) for size in (width, 5)]
    for rows in (np.arange(40), luck.permutation(40)[:27], np.arange(0)):
        totals = rows.copy()
        digest_rows(fields, rows, totals)
        alone = [fields[1].digest(row, fields[0].digest(row, row)) for row in rows.tolist()]
        assert totals.view(np.uint64).tolist() == alone
    with pytest.raises(IndexError):
        digest_rows(fields, np.arange(33, 41), np.zeros(8, np.int64))


def test_a_row_is_copied_into_a_bytearray_that_grows_to_hold_it():
    data, target = np.arange(12, dtype=np.int16).reshape(2, 6), bytearray(b"head")
    assert Field(data).copy_into(1, target, 2) == 14
    assert Field(data).copy_into(0, target, 14) == 26
    assert target[:26] == b"he" + data[1].tobytes() + data[0].tobytes()


@pytest.mark.parametrize("lengths", [[], [1], [200], [1, 1, 1], [64, 65, 66, 1, 130]])
def test_runs_are_found_and_taken_whatever_their_lengths(lengths):
    runs = [np.arange(length) + 300 * (5 - place) for place, length in enumerate(lengths)]
    rows, data = np.concatenate([np.zeros(0, np.int64), *runs]), np.arange(4000).reshape(-1, 2)
    assert find_runs(rows).tolist() == np.cumsum([0, *lengths]).tolist()
    assert np.array_equal(take_rows([Field(data)], rows)[0], data[rows])


@pytest.mark.parametrize("width", [0, 1, 7, 100_003])  # the last is a long copy, and unaligned
@pytest.mark.parametrize("step", [1, np.array([0, 2, 2])])
@pytest.mark.parametrize("envs", [[1, 2, 3], [0, 1, 3], [2, 0, 1]])
def test_put_away_assigns_as_numpy_does(width, step, envs):
    column, at = np.zeros((3, 4, width), np.uint8), (step, np.array(envs))
    expected, rng = column.copy(), np.random.default_rng(0)
    expected[at] = rows = rng.integers(1, 256, (3, width), np.uint8)
    put_away([column], at, [rows])
    assert np.array_equal(column, expected)
