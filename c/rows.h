/* Copies and fills rows of several arrays in one call. */

FUNCTION(set_bytes) {
    for (Py_ssize_t i = 0; i + 1 < given; i += 2) {
        PyArrayObject *array = own(args[i], NPY_NOTYPE, -1);
        const long value = PyLong_AsLong(args[i + 1]);
        if (value == -1 && PyErr_Occurred()) return NULL;
        if (!array || PyArray_ITEMSIZE(array) != 1) Py_RETURN_FALSE;
        memset(PyArray_DATA(array), (int)value, PyArray_SIZE(array));
    }
    Py_RETURN_TRUE;
}

/* Some rows of an array: `count` of them from `start` on, or those in `list`. */
typedef struct {
    npy_intp start, count;
    const npy_int64 *list;
} Rows;

/* Reads `...`, a slice with a start and a stop, or an int64 array, as an index into `array`. */
static int find_rows(PyObject *at, PyArrayObject *array, Rows *rows) {
    const npy_intp length = PyArray_DIM(array, 0);
    *rows = (Rows){0, length, NULL};
    if (at == Py_Ellipsis) return 1;
    if (PySlice_Check(at)) {
        Py_ssize_t start, stop, step;
        if (PySlice_Unpack(at, &start, &stop, &step) < 0) return PyErr_Clear(), 0;
        *rows = (Rows){start, stop - start, NULL};
        return step == 1 && 0 <= start && start <= stop && stop <= length;
    }
    PyArrayObject *list = own(at, NPY_INT64, -1);
    if (!list || !all_within(list, length)) return 0;
    *rows = (Rows){0, PyArray_DIM(list, 0), PyArray_DATA(list)};
    return 1;
}

static void move_rows(PyArrayObject *target, Rows to, PyArrayObject *source, Rows from) {
    npy_intp size = PyArray_ITEMSIZE(source);
    for (int axis = 1; axis < PyArray_NDIM(source); axis++) size *= PyArray_DIM(source, axis);
    const npy_intp run = to.list || from.list ? 1 : to.count;
    for (npy_intp i = 0; i < to.count; i += run)
        memmove(PyArray_BYTES(target) + size * (to.list ? to.list[i] : to.start + i),
                PyArray_BYTES(source) + size * (from.list ? from.list[i] : from.start + i),
                size * run);
}

FUNCTION(take_rows) {
    TAKES(2);
    if (!PyList_Check(args[0]) && !PyTuple_Check(args[0])) Py_RETURN_NONE;
    PyObject *copies = PyList_New(PySequence_Fast_GET_SIZE(args[0]));
    for (Py_ssize_t i = 0; copies && i < PyList_GET_SIZE(copies); i++) {
        PyArrayObject *array = own(PySequence_Fast_GET_ITEM(args[0], i), NPY_NOTYPE, -1);
        Rows rows;
        if (!array || !PyArray_ISNUMBER(array) || !find_rows(args[1], array, &rows)) {
            Py_SETREF(copies, Py_NewRef(Py_None));
            break;
        }
        npy_intp shape[NPY_MAXDIMS];
        memcpy(shape, PyArray_DIMS(array), PyArray_NDIM(array) * sizeof *shape);
        shape[0] = rows.count;
        PyObject *copy = PyArray_SimpleNew(PyArray_NDIM(array), shape, PyArray_TYPE(array));
        if (!copy) {
            Py_CLEAR(copies);
            break;
        }
        PyList_SET_ITEM(copies, i, copy);
        move_rows((PyArrayObject *)copy, (Rows){0, rows.count, NULL}, array, rows);
    }
    return copies;
}

FUNCTION(copy_rows) {
    TAKES(4);
    for (int i = 0; i < 4; i += 2)
        if (!PyList_Check(args[i]) && !PyTuple_Check(args[i])) Py_RETURN_FALSE;
    if (PySequence_Fast_GET_SIZE(args[0]) != PySequence_Fast_GET_SIZE(args[2])) Py_RETURN_FALSE;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(args[0]); i++) {
        PyArrayObject *target = own(PySequence_Fast_GET_ITEM(args[0], i), NPY_NOTYPE, -1),
                      *source = own(PySequence_Fast_GET_ITEM(args[2], i), NPY_NOTYPE, -1);
        Rows to, from;
        if (!target || !source || !PyArray_ISNUMBER(source) || !PyArray_ISWRITEABLE(target) ||
            PyArray_TYPE(target) != PyArray_TYPE(source) ||
            PyArray_NDIM(target) != PyArray_NDIM(source) ||
            !PyArray_CompareLists(PyArray_DIMS(target) + 1, PyArray_DIMS(source) + 1,
                                  PyArray_NDIM(source) - 1) ||
            !find_rows(args[1], target, &to) || !find_rows(args[3], source, &from) ||
            to.count != from.count)
            Py_RETURN_FALSE;
        move_rows(target, to, source, from);
    }
    Py_RETURN_TRUE;
}
