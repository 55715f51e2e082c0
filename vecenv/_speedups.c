/* Shortcuts for the ordinary step. vecenv/speedups.py states what each function does.
 *
 * Each handles only input that is plainly right, and otherwise declines. The Python code that
 * follows the call then does the whole job, and is the only place that reports an error. */

#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>
#include <string.h>

#define EXACT_IN_A_DOUBLE 9007199254740992LL

/* The fields of vecenv.Timestep. */
enum { OBS, REWARDS, TERMINATED, TRUNCATED, STATE, AVAIL, ALIVE, ACTING, INFO, DONE, FIELDS };

static PyObject *mask_key;

static int is_plain(PyObject *object) {
    return PyArray_CheckExact(object) && PyArray_ISCARRAY_RO((PyArrayObject *)object);
}

/* Our own arrays: `type` may be NPY_NOTYPE for any, and `size` -1 for any. */
static PyArrayObject *own(PyObject *object, int type, npy_intp size) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!is_plain(object) || PyArray_NDIM(array) < 1) return NULL;
    if (type != NPY_NOTYPE && !PyArray_EquivTypenums(PyArray_TYPE(array), type)) return NULL;
    return size < 0 || PyArray_SIZE(array) == size ? array : NULL;
}

static int all_bytes(const char *bytes, npy_intp count, int truth) {
    int odd = 0;
    for (npy_intp i = 0; i < count; i++) odd |= (bytes[i] != 0) != truth;
    return !odd;
}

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

static char *row_of(PyArrayObject *array, npy_intp row) {
    return PyArray_BYTES(array) + row * PyArray_STRIDE(array, 0);
}

#define FUNCTION(name) \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t given)
#define TAKES(count) \
    if (given != (count)) return PyErr_Format(PyExc_TypeError, "expected %d arguments", (count))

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

FUNCTION(fill) {
    TAKES(2);
    PyArrayObject *target = own(args[0], NPY_NOTYPE, -1);
    return PyBool_FromLong(target && fill_block(PyArray_BYTES(target), target, 0, args[1]));
}

static int fill_rewards(PyArrayObject *rewards, npy_intp row, PyObject *item) {
    double shared, *to = (double *)row_of(rewards, row);
    if (!read_number(item, &shared)) return fill_block((char *)to, rewards, 1, item);
    for (npy_intp agent = 0; agent < PyArray_DIM(rewards, 1); agent++) to[agent] = shared;
    return 1;
}

FUNCTION(pack_ordinary) {
    TAKES(6);
    PyObject *timesteps = args[0];
    if (!PyList_CheckExact(timesteps)) Py_RETURN_NONE;
    const Py_ssize_t rows = PyList_GET_SIZE(timesteps);
    PyArrayObject *arrays[4];
    for (int i = 0; i < 4; i++) {
        arrays[i] = own(args[2 + i], i == 3 ? NPY_FLOAT64 : NPY_NOTYPE, -1);
        if (arrays[i] ? PyArray_DIM(arrays[i], 0) != rows : args[2 + i] != Py_None) Py_RETURN_NONE;
    }
    PyArrayObject *obs = arrays[0], *masks = arrays[1], *state = arrays[2], *rewards = arrays[3];
    if (!obs || !rewards || PyArray_NDIM(rewards) != 2) Py_RETURN_NONE;
    for (Py_ssize_t row = 0; row < rows; row++) {
        PyObject *step = PyList_GET_ITEM(timesteps, row);
        if ((PyObject *)Py_TYPE(step) != args[1] || !PyTuple_Check(step)) Py_RETURN_NONE;
        if (PyTuple_GET_SIZE(step) != FIELDS) Py_RETURN_NONE;
        PyObject **field = PySequence_Fast_ITEMS(step);
        if (field[TERMINATED] != Py_False || field[TRUNCATED] != Py_False ||
            field[ALIVE] != Py_None || field[ACTING] != Py_None || field[DONE] != Py_None)
            Py_RETURN_NONE;
    }
    for (Py_ssize_t row = 0; row < rows; row++) {
        PyObject **field = PySequence_Fast_ITEMS(PyList_GET_ITEM(timesteps, row));
        if (!fill_block(row_of(obs, row), obs, 1, field[OBS]) ||
            !fill_rewards(rewards, row, field[REWARDS]) ||
            (state && !fill_block(row_of(state, row), state, 1, field[STATE])))
            Py_RETURN_NONE;
        if (masks && field[AVAIL] == Py_None)
            memset(row_of(masks, row), 1, PyArray_NBYTES(masks) / rows);
        else if (masks && !fill_block(row_of(masks, row), masks, 1, field[AVAIL]))
            Py_RETURN_NONE;
    }
    PyObject *infos = PyList_New(rows);
    for (Py_ssize_t row = 0; infos && row < rows; row++)
        PyList_SET_ITEM(infos, row, Py_NewRef(PyTuple_GET_ITEM(PyList_GET_ITEM(timesteps, row), INFO)));
    return infos;
}

static int every_mask_has_a_choice(PyObject *object) {
    PyArrayObject *masks = own(object, NPY_BOOL, -1);
    if (!masks) return 0;
    const npy_intp width = PyArray_DIM(masks, PyArray_NDIM(masks) - 1);
    const char *mask = PyArray_BYTES(masks), *end = mask + PyArray_SIZE(masks);
    for (; mask < end; mask += width)
        if (!mask[0] && all_bytes(mask, width, 0)) return 0;
    return 1;
}

static int all_within(PyArrayObject *indices, npy_intp limit) {
    const npy_int64 *index = PyArray_DATA(indices);
    for (npy_intp i = 0; i < PyArray_DIM(indices, 0); i++)
        if (index[i] < 0 || index[i] >= limit) return 0;
    return PyArray_NDIM(indices) == 1;
}

FUNCTION(settle_ordinary) {
    TAKES(15);
    PyArrayObject *envs = own(args[0], NPY_INT64, -1), *was_acting = own(args[1], NPY_BOOL, -1);
    if (!envs || !was_acting || PyArray_NDIM(was_acting) != 2) Py_RETURN_FALSE;
    const npy_intp all = PyArray_DIM(was_acting, 0), agents = PyArray_DIM(was_acting, 1);
    const npy_intp rows = PyArray_DIM(envs, 0), cells = rows * agents;
    PyArrayObject *length = own(args[2], NPY_INT64, all), *limit = own(args[3], NPY_INT64, all),
                  *returns = own(args[4], NPY_FLOAT64, all * agents),
                  *earned = own(args[5], NPY_FLOAT64, cells), *said = own(args[6], NPY_INT8, rows),
                  *alive = own(args[7], NPY_BOOL, cells), *acting = own(args[8], NPY_BOOL, cells),
                  *playing = own(args[9], NPY_BOOL, cells),
                  *rewards = own(args[11], NPY_FLOAT32, cells),
                  *terminated = own(args[12], NPY_BOOL, cells),
                  *truncated = own(args[13], NPY_BOOL, cells), *done = own(args[14], NPY_BOOL, rows);
    if (!(length && limit && returns && earned && said && alive && acting && playing && rewards &&
          terminated && truncated && done && PyTuple_Check(args[10]) && all_within(envs, all)))
        Py_RETURN_FALSE;
    if (!all_bytes(PyArray_BYTES(alive), cells, 1) || !all_bytes(PyArray_BYTES(acting), cells, 1) ||
        !all_bytes(PyArray_BYTES(terminated), cells, 0) ||
        !all_bytes(PyArray_BYTES(truncated), cells, 0))
        Py_RETURN_FALSE;
    for (Py_ssize_t group = 0; group < PyTuple_GET_SIZE(args[10]); group++)
        if (!every_mask_has_a_choice(PyTuple_GET_ITEM(args[10], group))) Py_RETURN_FALSE;
    const npy_int64 *env = PyArray_DATA(envs), *most = PyArray_DATA(limit);
    npy_int64 *steps = PyArray_DATA(length);
    for (npy_intp row = 0; row < rows; row++)
        if (PyArray_BYTES(said)[row] == 1 || steps[env[row]] + 1 >= most[env[row]] ||
            !all_bytes(row_of(was_acting, env[row]), agents, 1))
            Py_RETURN_FALSE;

    const double *from = PyArray_DATA(earned);
    float *to = PyArray_DATA(rewards);
    for (npy_intp row = 0; row < rows; row++) {
        double *sum = (double *)PyArray_DATA(returns) + env[row] * agents;
        for (npy_intp agent = 0; agent < agents; agent++, from++, to++) {
            sum[agent] += *from;
            *to = (float)*from;
        }
        steps[env[row]]++;
    }
    memset(PyArray_DATA(playing), 1, cells);
    memset(PyArray_DATA(done), 0, rows);
    Py_RETURN_TRUE;
}

FUNCTION(store_choices) {
    TAKES(7);
    PyArrayObject *masks = own(args[2], NPY_BOOL, -1), *shown = own(args[3], NPY_INT64, -1),
                  *envs = own(args[5], NPY_INT64, -1), *target = own(args[6], NPY_INT64, -1);
    if (!masks || !shown || !envs || !target || PyArray_NDIM(masks) != 3) Py_RETURN_FALSE;
    const npy_intp rows = PyArray_DIM(envs, 0), num_envs = PyArray_DIM(shown, 0);
    const npy_intp agents = PyArray_DIM(masks, 1), width = PyArray_DIM(masks, 2);
    PyArrayObject *actions = own(args[0], NPY_INT64, rows * agents);
    if (!actions || PyArray_NDIM(actions) != 2 || PyArray_DIM(actions, 0) != rows ||
        PyArray_SIZE(target) != num_envs * agents || !all_within(envs, num_envs) ||
        !all_within(shown, PyArray_DIM(masks, 0)))
        Py_RETURN_FALSE;
    const long long start = PyLong_AsLongLong(args[1]);
    if (start == -1 && PyErr_Occurred()) return NULL;
    const npy_int64 *env = PyArray_DATA(envs), *action = PyArray_DATA(actions);
    for (npy_intp row = 0; row < rows; row++) {
        const char *mask = row_of(masks, ((npy_int64 *)PyArray_DATA(shown))[env[row]]);
        npy_int64 *to = (npy_int64 *)PyArray_DATA(target) + env[row] * agents;
        for (npy_intp agent = 0; agent < agents; agent++, action++, mask += width) {
            const npy_uint64 column = (npy_uint64)*action - (npy_uint64)start;
            if (column >= (npy_uint64)width || (args[4] == Py_True && !mask[column]))
                Py_RETURN_FALSE;
            to[agent] = *action;
        }
    }
    Py_RETURN_TRUE;
}

FUNCTION(copy_range) {
    TAKES(3);
    const Py_ssize_t start = PyLong_AsSsize_t(args[1]), stop = PyLong_AsSsize_t(args[2]);
    if (PyErr_Occurred()) return NULL;
    PyObject *arrays = PySequence_Tuple(args[0]);
    PyObject *copies = arrays ? PyList_New(PyTuple_GET_SIZE(arrays)) : NULL;
    for (Py_ssize_t i = 0; copies && i < PyTuple_GET_SIZE(arrays); i++) {
        PyArrayObject *array = own(PyTuple_GET_ITEM(arrays, i), NPY_NOTYPE, -1);
        if (!array || !PyArray_ISNUMBER(array) || start < 0 || stop < start ||
            stop > PyArray_DIM(array, 0)) {
            Py_SETREF(copies, Py_NewRef(Py_None));
            break;
        }
        npy_intp shape[NPY_MAXDIMS];
        memcpy(shape, PyArray_DIMS(array), PyArray_NDIM(array) * sizeof *shape);
        shape[0] = stop - start;
        PyObject *copy = PyArray_SimpleNew(PyArray_NDIM(array), shape, PyArray_TYPE(array));
        if (!copy) {
            Py_CLEAR(copies);
            break;
        }
        PyList_SET_ITEM(copies, i, copy);
        memcpy(PyArray_DATA((PyArrayObject *)copy), row_of(array, start),
               PyArray_NBYTES((PyArrayObject *)copy));
    }
    Py_XDECREF(arrays);
    return copies;
}

/* Copying a dict that has the right keys is quicker than growing one. */
FUNCTION(key_by_agent) {
    TAKES(2);
    PyObject *roster = args[0], *values = args[1], *agent;
    if (!PyDict_CheckExact(roster) || !PyList_Check(values)) Py_RETURN_NONE;
    if (PyDict_GET_SIZE(roster) != PyList_GET_SIZE(values)) Py_RETURN_NONE;
    PyObject *keyed = PyDict_Copy(roster);
    for (Py_ssize_t position = 0, i = 0;
         keyed && i < PyList_GET_SIZE(values) && PyDict_Next(roster, &position, &agent, NULL); i++)
        if (PyDict_SetItem(keyed, agent, PyList_GET_ITEM(values, i)) < 0) Py_CLEAR(keyed);
    return keyed;
}

/* `array[row, column]`: a view, or where no axis is left a Python number. */
static PyObject *cell(PyArrayObject *array, npy_intp row, npy_intp column) {
    char *data = PyArray_GETPTR2(array, row, column);
    if (PyArray_NDIM(array) == 2) return PyArray_GETITEM(array, data);
    Py_INCREF(PyArray_DESCR(array));
    PyObject *view = PyArray_NewFromDescr(
        &PyArray_Type, PyArray_DESCR(array), PyArray_NDIM(array) - 2, PyArray_DIMS(array) + 2,
        PyArray_STRIDES(array) + 2, data, PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE, NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(array)) < 0) Py_CLEAR(view);
    return view;
}

FUNCTION(split_by_agent) {
    TAKES(2);
    PyObject *roster = args[0], *agent;
    PyArrayObject *array = (PyArrayObject *)args[1];
    if (!PyDict_CheckExact(roster) || !PyArray_CheckExact(args[1]) || PyArray_NDIM(array) < 2 ||
        PyArray_DIM(array, 1) != PyDict_GET_SIZE(roster))
        Py_RETURN_NONE;
    PyObject *rows = PyList_New(PyArray_DIM(array, 0));
    for (npy_intp row = 0; rows && row < PyArray_DIM(array, 0); row++) {
        PyObject *keyed = PyDict_Copy(roster);
        Py_ssize_t position = 0;
        for (npy_intp column = 0; keyed && column < PyArray_DIM(array, 1) &&
                                  PyDict_Next(roster, &position, &agent, NULL); column++) {
            PyObject *value = cell(array, row, column);
            if (!value || PyDict_SetItem(keyed, agent, value) < 0) Py_CLEAR(keyed);
            Py_XDECREF(value);
        }
        if (keyed)
            PyList_SET_ITEM(rows, row, keyed);
        else
            Py_CLEAR(rows);
    }
    return rows;
}

static int no_flag_is_set(PyObject *flags) {
    Py_ssize_t position = 0;
    PyObject *flag;
    while (PyDict_Next(flags, &position, NULL, &flag))
        if (flag != Py_False && flag != PyArrayScalar_False) return 0;
    return 1;
}

/* A new tuple of `keyed[agent]`, or of `keyed[agent][inner]`; NULL where one is missing. */
static PyObject *in_order(PyObject *keyed, PyObject *agents, PyObject *inner) {
    PyObject *values = PyTuple_New(PyTuple_GET_SIZE(agents)), *key, *value;
    Py_ssize_t position = 0;
    for (Py_ssize_t i = 0; values && i < PyTuple_GET_SIZE(agents); i++) {
        /* Most games keep the roster's order, which spares the look-up. */
        if (!PyDict_Next(keyed, &position, &key, &value) || key != PyTuple_GET_ITEM(agents, i))
            value = PyDict_GetItemWithError(keyed, PyTuple_GET_ITEM(agents, i));
        if (value && inner)
            value = PyDict_CheckExact(value) ? PyDict_GetItemWithError(value, inner) : NULL;
        if (value && value != Py_None)
            PyTuple_SET_ITEM(values, i, Py_NewRef(value));
        else
            Py_CLEAR(values);
    }
    return values;
}

static int holds_no_mask(PyObject *infos) {
    Py_ssize_t position = 0;
    PyObject *info;
    while (PyDict_Next(infos, &position, NULL, &info))
        if (PyDict_Check(info) && PyDict_Contains(info, mask_key)) return 0;
    return 1;
}

FUNCTION(read_parallel_step) {
    TAKES(4);
    PyObject *result = args[0], *agents = args[1];
    PyTypeObject *timestep_type = (PyTypeObject *)args[2];
    if (!PyTuple_Check(result) || PyTuple_GET_SIZE(result) != 5 || !PyTuple_Check(agents) ||
        !PyType_Check(args[2]) || !PyType_IsSubtype(timestep_type, &PyTuple_Type))
        Py_RETURN_NONE;
    PyObject **part = PySequence_Fast_ITEMS(result), *infos = part[4];
    for (int i = 0; i < 5; i++)  /* PettingZoo's own conversion gives rewards as a defaultdict */
        if (i == 1 ? !PyDict_Check(part[i]) : !PyDict_CheckExact(part[i])) Py_RETURN_NONE;
    if (!no_flag_is_set(part[2]) || !no_flag_is_set(part[3])) Py_RETURN_NONE;

    PyObject *obs = NULL, *rewards = NULL, *masks = NULL, *state = NULL, *step = NULL;
    if ((obs = in_order(part[0], agents, NULL)) && (rewards = in_order(part[1], agents, NULL)) &&
        (masks = holds_no_mask(infos) ? Py_NewRef(Py_None) : in_order(infos, agents, mask_key)) &&
        (state = args[3] == Py_None ? Py_NewRef(Py_None) : PyObject_CallNoArgs(args[3]))) {
        PyObject *fields = PyTuple_Pack(FIELDS, obs, rewards, Py_False, Py_False, state, masks,
                                        Py_None, Py_None, infos, Py_None);
        PyObject *arguments = fields ? PyTuple_Pack(1, fields) : NULL;
        step = arguments ? PyTuple_Type.tp_new(timestep_type, arguments, NULL) : NULL;
        Py_XDECREF(arguments);
        Py_XDECREF(fields);
    }
    Py_XDECREF(obs);
    Py_XDECREF(rewards);
    Py_XDECREF(masks);
    Py_XDECREF(state);
    if (step || PyErr_Occurred()) return step;
    Py_RETURN_NONE;
}

#define ENTRY(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}

static PyMethodDef functions[] = {
    ENTRY(fill),         ENTRY(pack_ordinary),      ENTRY(settle_ordinary), ENTRY(store_choices),
    ENTRY(key_by_agent), ENTRY(read_parallel_step), ENTRY(copy_range),      ENTRY(split_by_agent),
    ENTRY(set_bytes),    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "vecenv._speedups", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC PyInit__speedups(void) {
    import_array();
    mask_key = PyUnicode_InternFromString("action_mask");
    return mask_key ? PyModule_Create(&definition) : NULL;
}
