"""The compiled twin of field.py, which documents it."""

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_SET_ITEM
from cpython.type cimport PyType_IsSubtype
from cpython.version cimport PY_VERSION_HEX
from libc.float cimport FLT_MAX
from libc.math cimport fabs, isinf
from libc.string cimport memcmp, memcpy, memmove, memset

import numpy as np

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    # Takes over a reference to `descr`.
    object new_array "PyArray_NewFromDescr"(
        PyTypeObject* kind, cnp.PyArray_Descr* descr, int ndim, cnp.npy_intp* shape,
        void* strides, void* data, int flags, void* parent
    )
    int ARRAY_CARRAY "NPY_ARRAY_CARRAY"
    bint is_behaved "PyArray_ISBEHAVED_RO"(cnp.ndarray array)

cdef extern from "Python.h":
    object PyType_GenericAlloc(PyTypeObject* kind, Py_ssize_t size)

cdef extern from *:
    """
    #ifdef __SSE2__
    #include <emmintrin.h>
    #define move_16_past_cache(to, source) \\
        _mm_stream_si128((__m128i*)(to), _mm_loadu_si128((__m128i*)(source)))
    #define order_moves() _mm_sfence()
    #else
    #define move_16_past_cache(to, source) memcpy(to, source, 16)
    #define order_moves()
    #endif
    """
    void move_16_past_cache(char* to, const char* source) nogil
    void order_moves() nogil

cdef enum:
    UNSUPPORTED = -1
    # Beyond this many numbers, numpy's vectorised casts beat a loop with a switch in it.
    MOST_CONVERTED = 1024
    # Other threads may run during a copy of this many bytes.
    LONG_COPY = 1 << 18

# Numbers pass through a double, which holds every whole number below this exactly.
cdef double EXACT = 2.0**53

cdef object float32 = np.float32, bool_ = np.bool_
cdef object int64 = np.int64, int32 = np.int32, int8 = np.int8, uint8 = np.uint8


cdef inline int type_of(cnp.ndarray array) noexcept:
    """The array's type number, with the C types of equal size under one name."""
    cdef int kind = cnp.PyArray_TYPE(array)
    if not is_behaved(array) or not cnp.PyTypeNum_ISNUMBER(kind):
        return UNSUPPORTED
    return cnp.NPY_INT64 if kind == cnp.NPY_LONGLONG else kind


cdef inline void move(char* to, const char* source, Py_ssize_t size) noexcept:
    if size < LONG_COPY:
        memmove(to, source, size)
    else:
        with nogil:
            memmove(to, source, size)


cdef inline bint read(const char* at, int kind, double* value) noexcept:
    if kind == cnp.NPY_FLOAT64:
        value[0] = (<double*>at)[0]
    elif kind == cnp.NPY_FLOAT32:
        value[0] = (<float*>at)[0]
    elif kind == cnp.NPY_INT64:
        value[0] = <double>(<cnp.int64_t*>at)[0]
        return fabs(value[0]) < EXACT
    elif kind == cnp.NPY_BOOL:
        value[0] = at[0] != 0
    elif kind == cnp.NPY_INT32:
        value[0] = (<cnp.int32_t*>at)[0]
    elif kind == cnp.NPY_INT16:
        value[0] = (<cnp.int16_t*>at)[0]
    elif kind == cnp.NPY_INT8:
        value[0] = (<cnp.int8_t*>at)[0]
    elif kind == cnp.NPY_UINT8:
        value[0] = (<cnp.uint8_t*>at)[0]
    else:
        return False
    return True


cdef inline bint is_whole(double value, double low, double high) noexcept:
    return low <= value <= high and <double><long long>value == value


cdef inline bint write(char* at, int kind, double value) noexcept:
    if kind == cnp.NPY_FLOAT32:
        if fabs(value) > FLT_MAX and not isinf(value):  # numpy warns of the overflow
            return False
        (<float*>at)[0] = <float>value
    elif kind == cnp.NPY_FLOAT64:
        (<double*>at)[0] = value
    elif kind == cnp.NPY_BOOL and (value == 0 or value == 1):
        at[0] = value == 1
    elif kind == cnp.NPY_INT64 and is_whole(value, -EXACT, EXACT):
        (<cnp.int64_t*>at)[0] = <cnp.int64_t>value
    elif kind == cnp.NPY_INT32 and is_whole(value, -2.0**31, 2.0**31 - 1):
        (<cnp.int32_t*>at)[0] = <cnp.int32_t>value
    elif kind == cnp.NPY_INT16 and is_whole(value, -32768, 32767):
        (<cnp.int16_t*>at)[0] = <cnp.int16_t>value
    elif kind == cnp.NPY_INT8 and is_whole(value, -128, 127):
        (<cnp.int8_t*>at)[0] = <cnp.int8_t>value
    elif kind == cnp.NPY_UINT8 and is_whole(value, 0, 255):
        (<cnp.uint8_t*>at)[0] = <cnp.uint8_t>value
    else:
        return False
    return True


cdef inline bint read_scalar(object item, double* value) noexcept:
    cdef int overflow, kind
    cdef double room
    if isinstance(item, float):
        value[0] = PyFloat_AS_DOUBLE(item)
        return True
    if item is False or item is True:
        value[0] = item is True
        return True
    if type(item) is int:
        value[0] = <double>PyLong_AsLongLongAndOverflow(item, &overflow)
        return not overflow and fabs(value[0]) < EXACT
    if type(item) is float32:
        kind = cnp.NPY_FLOAT32
    elif type(item) is int64:
        kind = cnp.NPY_INT64
    elif type(item) is bool_:
        kind = cnp.NPY_BOOL
    elif type(item) is int32:
        kind = cnp.NPY_INT32
    elif type(item) is int8:
        kind = cnp.NPY_INT8
    elif type(item) is uint8:
        kind = cnp.NPY_UINT8
    else:
        return False
    cnp.PyArray_ScalarAsCtype(item, &room)
    return read(<char*>&room, kind, value)


cdef struct Block:
    # Where a value goes: the axes of a C-contiguous array that it must fill.
    int kind, ndim
    Py_ssize_t width
    cnp.npy_intp* shape


cdef char* convert(
    char* to, Block* block, int axis, const char* source, int kind, cnp.npy_intp* strides
) noexcept:
    """Copy number by number. Gives where the next goes, or NULL for one that does not fit."""
    cdef double value
    cdef Py_ssize_t place
    if axis == block.ndim:
        if read(source, kind, &value) and write(to, block.kind, value):
            return to + block.width
        return NULL
    for place in range(block.shape[axis]):
        if axis + 1 < block.ndim:
            to = convert(to, block, axis + 1, source + place * strides[0], kind, strides + 1)
            if to == NULL:
                return NULL
        elif read(source + place * strides[0], kind, &value) and write(to, block.kind, value):
            to += block.width
        else:
            return NULL
    return to


cdef char* put_array(char* to, Block* block, int axis, cnp.ndarray source) noexcept:
    cdef int kind = type_of(source), place
    cdef Py_ssize_t size = 1, at
    cdef char* data = cnp.PyArray_BYTES(source)
    cdef unsigned char seen = 0
    if kind == UNSUPPORTED or cnp.PyArray_NDIM(source) != block.ndim - axis:
        return NULL
    for place in range(axis, block.ndim):
        if cnp.PyArray_DIM(source, place - axis) != block.shape[place]:
            return NULL
        size *= block.shape[place]
    if cnp.PyArray_IS_C_CONTIGUOUS(source):
        if kind == block.kind:
            move(to, data, size * block.width)
            return to + size * block.width
        if block.kind == cnp.NPY_BOOL and (kind == cnp.NPY_INT8 or kind == cnp.NPY_UINT8):
            for at in range(size):  # PettingZoo's masks
                seen |= <unsigned char>data[at]
            if seen > 1:
                return NULL
            move(to, data, size)
            return to + size
    if size > MOST_CONVERTED:
        return NULL
    return convert(to, block, axis, data, kind, cnp.PyArray_STRIDES(source))


cdef char* put_value(char* to, Block* block, int axis, object value) noexcept:
    """Write `value` over the axes from `axis` on. Gives where the next goes, or NULL.

    No Python code runs here, but a long copy lets another thread change a list.
    """
    cdef double number
    cdef Py_ssize_t place, count
    cdef bint listed = type(value) is list
    if cnp.PyArray_CheckExact(value):
        return put_array(to, block, axis, <cnp.ndarray>value)
    if axis == block.ndim:
        if read_scalar(value, &number) and write(to, block.kind, number):
            return to + block.width
        return NULL
    count = block.shape[axis]
    if not (listed or type(value) is tuple) or size_of(value, listed) != count:
        return NULL
    for place in range(count):
        if size_of(value, listed) != count:
            return NULL
        with cython.boundscheck(False), cython.wraparound(False):
            item = (<list>value)[place] if listed else (<tuple>value)[place]
        if axis + 1 == block.ndim and read_scalar(item, &number):
            if not write(to, block.kind, number):
                return NULL
            to += block.width
        else:
            to = put_value(to, block, axis + 1, item)
            if to == NULL:
                return NULL
    return to


cdef inline Py_ssize_t size_of(object value, bint listed) noexcept:
    return len(<list>value) if listed else len(<tuple>value)


cdef inline Block block_of(Field field) noexcept:
    cdef cnp.ndarray array = <cnp.ndarray>field.array
    return Block(field._type, cnp.PyArray_NDIM(array), field._width, cnp.PyArray_DIMS(array))


cdef object shaped_like(Field field, int axis, Py_ssize_t count, char* data):
    """An array with the field's axes from `axis` on, over `data` or new memory.

    From `count` 0 up, that is the length of its first axis.
    """
    cdef cnp.ndarray array = <cnp.ndarray>field.array
    cdef cnp.npy_intp shape[64]
    cdef int ndim = cnp.PyArray_NDIM(array) - axis
    cdef object descr = <object>cnp.PyArray_DESCR(array)
    memcpy(shape, cnp.PyArray_DIMS(array) + axis, ndim * sizeof(cnp.npy_intp))
    if count >= 0:
        shape[0] = count
    Py_INCREF(descr)
    return new_array(
        <PyTypeObject*>cnp.ndarray, <cnp.PyArray_Descr*>descr, ndim, shape, NULL, data,
        0 if data == NULL else ARRAY_CARRAY, NULL
    )


@cython.final
cdef class Field:
    def __cinit__(self, cnp.ndarray array not None):
        cdef int ndim = cnp.PyArray_NDIM(array), axis
        cdef bint writable = cnp.PyArray_ISWRITEABLE(array)
        cdef bint numeric = cnp.PyArray_ISNUMBER(array) and not cnp.PyArray_ISCOMPLEX(array)
        if not (0 < ndim <= 64 and cnp.PyArray_IS_C_CONTIGUOUS(array) and writable and numeric):
            raise ValueError("a field needs a writable C-contiguous array of numbers")
        self.array = array
        self._data = cnp.PyArray_BYTES(array)
        self._type = type_of(array)
        self._holds_floats = self._type == cnp.NPY_FLOAT32
        self._holds_doubles = self._type == cnp.NPY_FLOAT64
        self._holds_longs = self._type == cnp.NPY_INT64
        self._width = self._item_bytes = cnp.PyArray_ITEMSIZE(array)
        for axis in range(2, ndim):
            self._item_bytes *= cnp.PyArray_DIM(array, axis)
        self._rows = cnp.PyArray_DIM(array, 0)
        self._items = cnp.PyArray_DIM(array, 1) if ndim > 1 else 0
        self._row_bytes = self._item_bytes * self._items if ndim > 1 else self._width
        self._row_size = self._row_bytes // self._width

    def __reduce__(self):
        return Field, (self.array,)

    cdef char* _item_at(self, Py_ssize_t row, Py_ssize_t item) except NULL:
        if <size_t>item >= <size_t>self._items:
            raise IndexError("no such item")
        return <char*>self.bytes_at(row) + item * self._item_bytes

    cdef long long _integer(self, Py_ssize_t row, Py_ssize_t place) except? -1:
        cdef double value
        if <size_t>place >= <size_t>self._row_size:
            raise IndexError("no such place")
        cdef char* at = <char*>self.bytes_at(row) + place * self._width
        if read(at, self._type, &value):
            return <long long>value
        return int(cnp.PyArray_GETITEM(<cnp.ndarray>self.array, at))

    cpdef bint is_blank(self, Py_ssize_t item) except -1:
        if <size_t>item >= <size_t>(self._rows * self._items):
            raise IndexError("no such item")
        cdef char* at = self._data + item * self._item_bytes
        cdef double value
        cdef Py_ssize_t place
        if not self._item_bytes or (not at[0] and not memcmp(at, at + 1, self._item_bytes - 1)):
            return True
        for place in range(self._item_bytes // self._width):  # zeros may have a sign
            if not read(at + place * self._width, self._type, &value):
                return not self.array[divmod(item, self._items)].any()
            if value != 0:
                return False
        return True

    cdef object _copy(self, char* data, int axis, Py_ssize_t size):
        copy = shaped_like(self, axis, -1, NULL)
        move(cnp.PyArray_BYTES(<cnp.ndarray>copy), data, size)
        return copy

    cpdef object item(self, Py_ssize_t row, Py_ssize_t item):
        return self._copy(self._item_at(row, item), 2, self._item_bytes)

    cpdef object row(self, Py_ssize_t row):
        return self._copy(<char*>self.bytes_at(row), 1, self._row_bytes)

    cpdef bint put(self, Py_ssize_t row, object value) except -1:
        cdef Block block = block_of(self)
        return put_value(<char*>self.bytes_at(row), &block, 1, value) != NULL

    cpdef bint put_item(self, Py_ssize_t row, Py_ssize_t item, object value) except -1:
        cdef Block block = block_of(self)
        return put_value(self._item_at(row, item), &block, 2, value) != NULL

    cpdef bint put_rows(self, object values) except -1:
        cdef Block block = block_of(self)
        cdef cnp.npy_intp shape[64]
        if not cnp.PyArray_CheckExact(values) or len(values) > self._rows:
            return False
        memcpy(shape, block.shape, block.ndim * sizeof(cnp.npy_intp))
        shape[0], block.shape = len(values), shape
        return put_array(self._data, &block, 0, <cnp.ndarray>values) != NULL

    cpdef Py_ssize_t copy_into(self, Py_ssize_t row, bytearray target, Py_ssize_t offset) except -1:
        cdef Py_ssize_t end = offset + self._row_bytes
        if target is None or offset < 0 or offset > len(target):
            raise IndexError("no such offset")
        if end > len(target):
            target += bytes(end)
        memcpy(<char*>target + offset, self.bytes_at(row), self._row_bytes)
        return end

    cpdef unsigned long long digest(self, Py_ssize_t row, unsigned long long earlier) except? 0:
        cdef unsigned char* at = self.bytes_at(row)
        cdef Py_ssize_t index, left = self._row_bytes
        cdef unsigned long long word, place = earlier, total = earlier
        while left > 0:
            if left >= 8:
                memcpy(&word, at, 8)
                at += 8
            else:
                word = 0
                for index in range(left):  # several times quicker than a call of memcpy
                    word |= <unsigned long long>at[index] << 8 * index
            left -= 8
            place += 0x9E3779B97F4A7C15ULL
            word += place
            word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ULL
            word = (word ^ word >> 27) * 0x94D049BB133111EBULL
            total += word ^ word >> 31
        return total

    cpdef fill(self, Py_ssize_t row, int byte):
        memset(self.bytes_at(row), byte, self._row_bytes)

    cpdef clear_rows(self, Py_ssize_t row, Py_ssize_t count):
        if count < 0 or count > self._rows - row:
            raise IndexError("no such rows")
        memset(self.bytes_at(row), 0, count * self._row_bytes)

    cpdef clear_item(self, Py_ssize_t row, Py_ssize_t item):
        memset(self._item_at(row, item), 0, self._item_bytes)

    cpdef fill_items(self, object items, Py_ssize_t count, object value):
        cdef long long* chosen = Flat.i64(items)
        cdef char* source = NULL if value is None else <char*>Flat.u8(value)
        cdef Py_ssize_t place, size = self._item_bytes
        if count > len(items) or (source != NULL and cnp.PyArray_NBYTES(value) != size):
            raise ValueError("too few items, or a value of another size")
        for place in range(count):
            if <size_t>chosen[place] >= <size_t>(self._rows * self._items):
                raise IndexError("no such item")
            if source == NULL:
                memset(self._data + chosen[place] * size, 0, size)
            else:
                memcpy(self._data + chosen[place] * size, source, size)

    cpdef copy_row(self, Py_ssize_t row, Field source, Py_ssize_t source_row):
        self.copy_rows(row, source, source_row, 1)

    cpdef copy_rows(self, Py_ssize_t row, Field source, Py_ssize_t source_row, Py_ssize_t count):
        if source is None or source._row_bytes != self._row_bytes or source._type != self._type:
            raise ValueError("the fields have unlike rows")
        cdef char* to = <char*>self.bytes_at(row)
        cdef char* start = <char*>source.bytes_at(source_row)
        if count < 0 or count > self._rows - row or count > source._rows - source_row:
            raise IndexError("no such rows")
        move(to, start, count * self._row_bytes)

    cpdef object lend_item(self, Py_ssize_t row, Py_ssize_t item):
        lent = shaped_like(self, 2, -1, self._item_at(row, item))
        cnp.set_array_base(<cnp.ndarray>lent, self.array)
        return lent


cdef inline void* data_of(object array, int kind) except NULL:
    if not cnp.PyArray_Check(array) or not cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>array):
        raise TypeError("not a C-contiguous array")
    if kind != UNSUPPORTED and type_of(<cnp.ndarray>array) != kind:
        raise TypeError("the array has another dtype")
    return cnp.PyArray_DATA(<cnp.ndarray>array)


@cython.final
cdef class Flat:
    @staticmethod
    cdef unsigned char* u8(object array) except NULL:
        return <unsigned char*>data_of(array, UNSUPPORTED)

    @staticmethod
    cdef long long* i64(object array) except NULL:
        return <long long*>data_of(array, cnp.NPY_INT64)

    @staticmethod
    cdef float* f32(object array) except NULL:
        return <float*>data_of(array, cnp.NPY_FLOAT32)

    @staticmethod
    cdef double* f64(object array) except NULL:
        return <double*>data_of(array, cnp.NPY_FLOAT64)


cpdef object new_longs(Py_ssize_t count):
    cdef cnp.npy_intp size = count
    return cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT64, 0)


cdef inline bint are_consecutive(long long* rows, Py_ssize_t count) noexcept:
    cdef Py_ssize_t place
    cdef long long differ = 0
    if count == 0 or rows[count - 1] != rows[0] + count - 1:
        return False
    for place in range(count):
        differ |= (rows[place] - place) ^ rows[0]
    return differ == 0


cdef inline Py_ssize_t run_end(long long* rows, Py_ssize_t start, Py_ssize_t count) noexcept:
    """Where the consecutive rows from `start` on end."""
    cdef Py_ssize_t stop = start + 1
    while stop + 64 <= count and rows[stop] == rows[stop - 1] + 1:
        if not are_consecutive(rows + stop, 64):
            break
        stop += 64
    while stop < count and rows[stop] == rows[stop - 1] + 1:
        stop += 1
    return stop


cpdef find_runs(object rows):
    cdef long long* given = Flat.i64(rows)
    cdef Py_ssize_t count = len(rows), found = 0
    cdef Py_ssize_t first = run_end(given, 0, count) if count else 0
    starts = new_longs(count - first + 1 + (count > 0))
    cdef long long* places = Flat.i64(starts)
    places[0] = 0
    while places[found] < count:
        places[found + 1] = run_end(given, places[found], count) if found else first
        found += 1
    return starts if first == count else starts[: found + 1]


cpdef list take_rows(list fields, object rows):
    cdef Field field
    cdef long long* given = Flat.i64(rows)
    cdef Py_ssize_t count = len(rows), start = 0, stop, size
    cdef list taken = [shaped_like(<Field?>field, 0, count, NULL) for field in fields]
    while start < count:
        stop = run_end(given, start, count)
        for column in range(len(fields)):
            field = <Field>fields[column]
            field.bytes_at(given[stop - 1])  # checks the end of the run
            size = field._row_bytes
            move(
                cnp.PyArray_BYTES(<cnp.ndarray>taken[column]) + start * size,
                <char*>field.bytes_at(given[start]),
                (stop - start) * size,
            )
        start = stop
    return taken


cpdef copy_rows(list targets, object places, list sources, object rows):
    cdef long long* to = Flat.i64(places)
    cdef long long* given = Flat.i64(rows)
    cdef Py_ssize_t count = len(rows), column, place, size
    cdef Field target, source
    if len(places) != count or len(targets) != len(sources):
        raise ValueError("the two sides differ in length")
    cdef bint is_whole = are_consecutive(to, count) and are_consecutive(given, count)
    for column in range(len(targets) if count else 0):
        target, source = <Field?>targets[column], <Field?>sources[column]
        target.copy_rows(to[0], source, given[0], count if is_whole else 1)  # checks the fields
        size = target._row_bytes
        for place in range(1, 0 if is_whole else count):
            move(<char*>target.bytes_at(to[place]), <char*>source.bytes_at(given[place]), size)


cpdef copy_run(list targets, Py_ssize_t place, list sources, Py_ssize_t row, Py_ssize_t count):
    for column in range(len(targets)):
        (<Field?>targets[column]).copy_rows(place, sources[column], row, count)


cdef void move_past_cache(char* to, const char* source, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t done = -<size_t>to % 64, part
    memcpy(to, source, done)
    while done + 64 <= size:
        for part in range(4):
            move_16_past_cache(to + done + 16 * part, source + done + 16 * part)
        done += 64
    memcpy(to + done, source + done, size - done)
    order_moves()


cdef inline bint has_rows_like(cnp.ndarray column, cnp.ndarray rows, Py_ssize_t count):
    """Whether `rows` is `count` rows of the same bytes as those of `column[step]`."""
    return (
        type_of(rows) == type_of(column) != UNSUPPORTED
        and cnp.PyArray_IS_C_CONTIGUOUS(rows)
        and cnp.PyArray_ISCARRAY(column)
        and cnp.PyArray_NDIM(column) > 1
        and cnp.PyArray_NBYTES(rows) > 0
        and cnp.PyArray_NBYTES(rows) * cnp.PyArray_DIM(column, 0) * cnp.PyArray_DIM(column, 1)
        == cnp.PyArray_NBYTES(column) * count
    )


cpdef put_away(list columns, tuple at, list arrays):
    cdef long long* envs = Flat.i64(at[1])
    cdef bint is_one_step = type(at[0]) is int
    cdef long long* steps = envs if is_one_step else Flat.i64(at[0])
    cdef Py_ssize_t count = len(at[1]), step = at[0] if is_one_step else 0, start = 0, stop, size
    cdef cnp.ndarray column, rows
    cdef char* to
    cdef list plain = []
    if not is_one_step and len(at[0]) != count:
        raise ValueError("the two sides differ in length")
    for place in range(len(columns)):
        if has_rows_like(<cnp.ndarray?>columns[place], <cnp.ndarray?>arrays[place], count):
            plain.append(place)
        else:
            columns[place][at] = arrays[place]
    while start < count:
        stop = run_end(envs, start, count)
        if not is_one_step:
            step = steps[start]
            for size in range(start + 1, stop):
                if steps[size] != step:
                    stop = size
                    break
        for place in plain:
            column, rows = <cnp.ndarray>columns[place], <cnp.ndarray>arrays[place]
            if not (
                0 <= step < cnp.PyArray_DIM(column, 0)
                and 0 <= envs[start] <= envs[stop - 1] < cnp.PyArray_DIM(column, 1)
            ):
                raise IndexError("no such row")
            size = cnp.PyArray_NBYTES(rows) // count
            to = cnp.PyArray_BYTES(column) + (step * cnp.PyArray_DIM(column, 1) + envs[start]) * size
            if (stop - start) * size < LONG_COPY:
                memcpy(to, cnp.PyArray_BYTES(rows) + start * size, (stop - start) * size)
            else:
                with nogil:
                    move_past_cache(to, cnp.PyArray_BYTES(rows) + start * size, (stop - start) * size)
        start = stop


cpdef bint is_run(object rows) except -1:
    return are_consecutive(Flat.i64(rows), len(rows))


cpdef build(type kind, tuple values):
    cdef Py_ssize_t place
    # From 3.14 on a tuple also caches its hash, which only its own constructor sets up.
    if PY_VERSION_HEX >= 0x030E0000 or kind is None or not PyType_IsSubtype(kind, tuple):
        return (<object>tuple).__new__(kind, values)
    named = PyType_GenericAlloc(<PyTypeObject*>kind, len(values))
    for place in range(len(values)):
        value = values[place]
        Py_INCREF(value)
        PyTuple_SET_ITEM(named, place, value)
    return named


cpdef tuple values_of(named):
    if not isinstance(named, tuple):
        raise TypeError("not a tuple")
    return <tuple>named


cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GNUC__) && defined(__linux__)
    typedef uint64_t Eight __attribute__((vector_size(64)));
    typedef uint64_t Unaligned __attribute__((aligned(1), may_alias));
    #define has_wide_products() (__builtin_cpu_supports("avx512dq") != 0)

    /* Field.digest of eight rows at once. It reads, and ignores, up to 7 bytes after each. */
    __attribute__((target("avx512dq")))
    static void digest_eight(unsigned char** at, Py_ssize_t size, uint64_t* totals) {
        Eight places, sums, word;
        memcpy(&sums, totals, 64);
        places = sums;
        for (Py_ssize_t done = 0; done < size; done += 8) {
            /* The processor does not see that the eight are one stream, and would not read on. */
            __builtin_prefetch(at[7] + size + 8 * done + 2048);
            #define WORD(row) *(Unaligned*)(at[row] + done)
            word = (Eight){WORD(0), WORD(1), WORD(2), WORD(3), WORD(4), WORD(5), WORD(6), WORD(7)};
            if (size - done < 8) word &= (1ULL << 8 * (size - done)) - 1;
            word += places += 0x9E3779B97F4A7C15ULL;
            word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ULL;
            word = (word ^ word >> 27) * 0x94D049BB133111EBULL;
            sums += word ^ word >> 31;
        }
        memcpy(totals, &sums, 64);
    }
    #else
    #define has_wide_products() 0
    #define digest_eight(at, size, totals)
    #endif
    """
    bint has_wide_products()
    void digest_eight(unsigned char** at, Py_ssize_t size, cnp.uint64_t* totals)


cpdef digest_rows(list fields, object rows, object totals):
    cdef Field field
    cdef long long* given = Flat.i64(rows)
    cdef cnp.uint64_t* sums = <cnp.uint64_t*>Flat.i64(totals)
    cdef Py_ssize_t count = len(rows), start, lane, safe_rows
    cdef unsigned char* at[8]
    cdef bint are_safe
    if len(totals) != count:
        raise ValueError("the rows and the totals differ in length")
    for field in fields:
        # The last rows have too few bytes behind them.
        safe_rows = max((<Field?>field)._rows - 1 - 6 // max(field._row_bytes, 1), 0)
        for start in range(0, count, 8):
            are_safe = start + 8 <= count and has_wide_products()
            for lane in range(8 if are_safe else 0):
                are_safe &= <size_t>given[start + lane] < <size_t>safe_rows
                at[lane] = <unsigned char*>field._data + given[start + lane] * field._row_bytes
            if are_safe:
                digest_eight(at, field._row_bytes, sums + start)
                continue
            for lane in range(start, min(start + 8, count)):
                sums[lane] = field.digest(given[lane], sums[lane])
