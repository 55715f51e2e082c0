/* Reads and builds the dicts by agent that PettingZoo and xuance use. */

static PyObject *mask_key;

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

static int is_tuple_type(PyObject *kind) {
    return PyType_Check(kind) && PyType_IsSubtype((PyTypeObject *)kind, &PyTuple_Type);
}

static PyObject *ordinary_timestep(PyObject *kind, PyObject *obs, PyObject *rewards,
                                   PyObject *state, PyObject *masks, PyObject *info) {
    PyObject *all = PyTuple_Pack(FIELDS, obs, rewards, Py_False, Py_False, state, masks, Py_None,
                                 Py_None, info, Py_None);
    PyObject *arguments = all ? PyTuple_Pack(1, all) : NULL;
    PyObject *step = arguments ? PyTuple_Type.tp_new((PyTypeObject *)kind, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(all);
    return step;
}

FUNCTION(read_parallel_step) {
    TAKES(4);
    PyObject *result = args[0], *agents = args[1];
    if (!PyTuple_Check(result) || PyTuple_GET_SIZE(result) != 5 || !PyTuple_Check(agents) ||
        !is_tuple_type(args[2]))
        Py_RETURN_NONE;
    PyObject **part = PySequence_Fast_ITEMS(result), *infos = part[4];
    for (int i = 0; i < 5; i++)  /* PettingZoo's own conversion gives rewards as a defaultdict */
        if (i == 1 ? !PyDict_Check(part[i]) : !PyDict_CheckExact(part[i])) Py_RETURN_NONE;
    if (!no_flag_is_set(part[2]) || !no_flag_is_set(part[3])) Py_RETURN_NONE;

    PyObject *obs = NULL, *rewards = NULL, *masks = NULL, *state = NULL, *step = NULL;
    if ((obs = in_order(part[0], agents, NULL)) && (rewards = in_order(part[1], agents, NULL)) &&
        (masks = holds_no_mask(infos) ? Py_NewRef(Py_None) : in_order(infos, agents, mask_key)) &&
        (state = args[3] == Py_None ? Py_NewRef(Py_None) : PyObject_CallNoArgs(args[3])))
        step = ordinary_timestep(args[2], obs, rewards, state, masks, infos);
    Py_XDECREF(obs);
    Py_XDECREF(rewards);
    Py_XDECREF(masks);
    Py_XDECREF(state);
    if (step || PyErr_Occurred()) return step;
    Py_RETURN_NONE;
}

/* Write `keyed[agent]` for each agent. Gives how many are not zero, or -1 to decline. */
static Py_ssize_t write_numbers(double *to, PyObject *keyed, PyObject *agents) {
    PyObject *values = PyDict_CheckExact(keyed) ? in_order(keyed, agents, NULL) : NULL;
    Py_ssize_t count = values ? 0 : -1;
    for (Py_ssize_t i = 0; count >= 0 && i < PyTuple_GET_SIZE(values); i++)
        count = read_number(PyTuple_GET_ITEM(values, i), to + i) ? count + (to[i] != 0) : -1;
    Py_XDECREF(values);
    return count;
}

/* The keys that xuance's wrapper puts in each info, and the rows of vecenv's ledger. */
enum { AGENT_MASK, EPISODE_SCORE, EPISODE_STEP, AVAIL_ACTIONS, GLOBAL_STATE, WRAPPER_KEYS };
enum { REWARD_ROW, TERMINATED_ROW, ALIVE_ROW, SCORE_ROW, STEP_ROW, LEDGER_ROWS };

FUNCTION(read_xuance_step) {
    TAKES(5);
    PyObject *result = args[0], *agents = args[1], *keys = args[4], *added[WRAPPER_KEYS];
    if (!PyTuple_Check(result) || PyTuple_GET_SIZE(result) != 5 || !PyTuple_Check(agents) ||
        !is_tuple_type(args[2]) || !PyTuple_Check(keys) || PyTuple_GET_SIZE(keys) != WRAPPER_KEYS)
        Py_RETURN_NONE;
    const Py_ssize_t size = PyTuple_GET_SIZE(agents);
    PyArrayObject *ledger = own(args[3], NPY_FLOAT64, LEDGER_ROWS * size);
    PyObject **part = PySequence_Fast_ITEMS(result), *info = part[4];
    if (!ledger || !size || !PyDict_CheckExact(part[0]) || !PyDict_CheckExact(info) ||
        (part[3] != Py_False && part[3] != PyArrayScalar_False))
        Py_RETURN_NONE;
    for (int i = 0; i < WRAPPER_KEYS; i++)
        if (!(added[i] = PyDict_GetItem(info, PyTuple_GET_ITEM(keys, i)))) Py_RETURN_NONE;

    PyObject *obs = NULL, *rewards = NULL, *masks = NULL, *state = NULL, *rest = NULL, *step = NULL;
    double *row = PyArray_DATA(ledger);
    const Py_ssize_t ended = write_numbers(row + TERMINATED_ROW * size, part[2], agents);
    if (ended >= 0 && ended < size && PyDict_CheckExact(added[AVAIL_ACTIONS]) &&
        write_numbers(row + REWARD_ROW * size, part[1], agents) >= 0 &&
        write_numbers(row + ALIVE_ROW * size, added[AGENT_MASK], agents) >= 0 &&
        write_numbers(row + SCORE_ROW * size, added[EPISODE_SCORE], agents) >= 0 &&
        read_number(added[EPISODE_STEP], row + STEP_ROW * size) &&
        (obs = in_order(part[0], agents, NULL)) && (rewards = in_order(part[1], agents, NULL)) &&
        (masks = in_order(added[AVAIL_ACTIONS], agents, NULL)) &&
        (state = PyTuple_Pack(3, args[3], masks, added[GLOBAL_STATE])) &&
        (rest = PyDict_GET_SIZE(info) == WRAPPER_KEYS ? Py_NewRef(Py_None) : PyDict_Copy(info))) {
        for (int i = 0; rest && rest != Py_None && i < WRAPPER_KEYS; i++)
            if (PyDict_DelItem(rest, PyTuple_GET_ITEM(keys, i)) < 0) Py_CLEAR(rest);
        if (rest) step = ordinary_timestep(args[2], obs, rewards, state, Py_None, rest);
    }
    Py_XDECREF(obs);
    Py_XDECREF(rewards);
    Py_XDECREF(masks);
    Py_XDECREF(state);
    Py_XDECREF(rest);
    if (step || PyErr_Occurred()) return step;
    Py_RETURN_NONE;
}
