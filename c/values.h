/* Writes a game's values into arrays, if they have the shape and lose nothing. */

#define EXACT_IN_A_DOUBLE 9007199254740992LL

#define PUT_WHOLE(type, low, high)                                                   \
    if (!(value >= (low) && value <= (high)) || (double)(type)value != value) return 0; \
    *(type *)to = (type)value;                                                       \
    return 1;

static inline int put(char *to, int type, double value) {
    switch (type) {
    case NPY_FLOAT32: *(npy_float32 *)to = (npy_float32)value; return 1;
    case NPY_FLOAT64: *(npy_float64 *)to = value; return 1;
    case NPY_BOOL: PUT_WHOLE(npy_bool, 0, 1)
    case NPY_INT8: PUT_WHOLE(npy_int8, NPY_MIN_INT8, NPY_MAX_INT8)
    case NPY_UINT8: PUT_WHOLE(npy_uint8, 0, NPY_MAX_UINT8)
    case NPY_INT32: PUT_WHOLE(npy_int32, NPY_MIN_INT32, NPY_MAX_INT32)
    case NPY_INT64: PUT_WHOLE(npy_int64, 1 - EXACT_IN_A_DOUBLE, EXACT_IN_A_DOUBLE - 1)
    default: return 0;
    }
}

static int read_number(PyObject *item, double *value) {
    if (PyFloat_Check(item)) {
        *value = PyFloat_AS_DOUBLE(item);
    } else if (PyLong_CheckExact(item) || PyBool_Check(item)) {
        int overflow;
        *value = (double)PyLong_AsLongLongAndOverflow(item, &overflow);
        return !overflow;
    } else if (PyArray_IsScalar(item, Float)) {
        *value = PyArrayScalar_VAL(item, Float);
    } else if (PyArray_IsScalar(item, Bool)) {
        *value = PyArrayScalar_VAL(item, Bool);
    } else if (PyArray_IsScalar(item, Long)) {
        *value = (double)PyArrayScalar_VAL(item, Long);
    } else {
        return 0;
    }
    return 1;
}

#define CONVERT(from_type)                                                           \
    for (npy_intp i = 0; i < count; i++)                                             \
        if (!put(to + i * width, type, (double)((from_type *)from)[i])) return 0;    \
    return 1;

static int copy_array(char *to, PyArrayObject *target, PyArrayObject *source) {
    const int type = PyArray_TYPE(target);
    const npy_intp width = PyArray_ITEMSIZE(target);
    const char *from = PyArray_BYTES(source);
    npy_intp count = 1;
    for (int axis = 0; axis < PyArray_NDIM(source); axis++) count *= PyArray_DIM(source, axis);
    if (PyArray_TYPE(source) == type && PyTypeNum_ISNUMBER(type)) {
        memmove(to, from, count * width);
        return 1;
    }
    switch (PyArray_TYPE(source)) {
    case NPY_FLOAT64:
        if (type != NPY_FLOAT32) { CONVERT(npy_float64) }
        for (npy_intp i = 0; i < count; i++) ((float *)to)[i] = (float)((double *)from)[i];
        return 1;
    case NPY_FLOAT32: CONVERT(npy_float32)
    case NPY_INT64: CONVERT(npy_int64)
    case NPY_INT32: CONVERT(npy_int32)
    case NPY_INT8: CONVERT(npy_int8)
    case NPY_UINT8: CONVERT(npy_uint8)
    default: return 0;
    }
}

/* Write `item` as the block of `target` that begins at `to` and spans `axis` onward. */
static int fill_block(char *to, PyArrayObject *target, int axis, PyObject *item) {
    const int axes_left = PyArray_NDIM(target) - axis;
    if (is_plain(item)) {
        PyArrayObject *source = (PyArrayObject *)item;
        if (PyArray_NDIM(source) != axes_left) return 0;
        for (int i = 0; i < axes_left; i++)
            if (PyArray_DIM(source, i) != PyArray_DIM(target, axis + i)) return 0;
        return copy_array(to, target, source);
    }
    if (axes_left == 0) {
        double value;
        return read_number(item, &value) && put(to, PyArray_TYPE(target), value);
    }
    if (!PyList_CheckExact(item) && !PyTuple_CheckExact(item)) return 0;
    const npy_intp count = PyArray_DIM(target, axis), stride = PyArray_STRIDE(target, axis);
    if (PySequence_Fast_GET_SIZE(item) != count) return 0;
    for (npy_intp i = 0; i < count; i++)
        if (!fill_block(to + i * stride, target, axis + 1, PySequence_Fast_GET_ITEM(item, i)))
            return 0;
    return 1;
}

FUNCTION(fill) {
    TAKES(2);
    PyArrayObject *target = own(args[0], NPY_NOTYPE, -1);
    return PyBool_FromLong(target && fill_block(PyArray_BYTES(target), target, 0, args[1]));
}

/* Write a value of a nested space at `to[row]`, or with `agent` from 0 up at `to[row, agent]`.
 * `to` has that space's dicts and tuples, with an array of `rows` rows for each leaf. */
static int fill_nested(PyObject *to, npy_intp rows, npy_intp row, npy_intp agent, PyObject *item) {
    if (PyTuple_CheckExact(to)) {
        if (!PyList_CheckExact(item) && !PyTuple_CheckExact(item)) return 0;
        if (PySequence_Fast_GET_SIZE(item) != PyTuple_GET_SIZE(to)) return 0;
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(to); i++)
            if (!fill_nested(PyTuple_GET_ITEM(to, i), rows, row, agent,
                             PySequence_Fast_GET_ITEM(item, i)))
                return 0;
        return 1;
    }
    if (PyDict_CheckExact(to)) {
        if (!PyDict_CheckExact(item) || PyDict_GET_SIZE(item) != PyDict_GET_SIZE(to)) return 0;
        PyObject *key, *part, *value;
        for (Py_ssize_t position = 0; PyDict_Next(to, &position, &key, &part);)
            if (!(value = PyDict_GetItem(item, key)) || !fill_nested(part, rows, row, agent, value))
                return 0;
        return 1;
    }
    PyArrayObject *array = own(to, NPY_NOTYPE, -1);
    if (!array || PyArray_DIM(array, 0) != rows) return 0;
    if (agent < 0) return fill_block(row_of(array, row), array, 1, item);
    return PyArray_NDIM(array) > 1 && agent < PyArray_DIM(array, 1) &&
           fill_block(PyArray_GETPTR2(array, row, agent), array, 2, item);
}
