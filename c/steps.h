/* The ordinary step: its actions, its timesteps and its bookkeeping. */

static int all_bytes(const char *bytes, npy_intp count, int truth) {
    int odd = 0;
    for (npy_intp i = 0; i < count; i++) odd |= (bytes[i] != 0) != truth;
    return !odd;
}

static int fill_rewards(PyArrayObject *rewards, npy_intp row, PyObject *item) {
    double shared, *to = (double *)row_of(rewards, row);
    if (!read_number(item, &shared)) return fill_block((char *)to, rewards, 1, item);
    for (npy_intp agent = 0; agent < PyArray_DIM(rewards, 1); agent++) to[agent] = shared;
    return 1;
}

static int fill_observations(PyObject *to, PyArrayObject *rewards, npy_intp row, PyObject *each) {
    const npy_intp rows = PyArray_DIM(rewards, 0), agents = PyArray_DIM(rewards, 1);
    if (PyArray_Check(to)) return fill_nested(to, rows, row, -1, each);
    if (!PyList_CheckExact(each) && !PyTuple_CheckExact(each)) return 0;
    for (npy_intp agent = 0; agent < agents; agent++)
        if (PySequence_Fast_GET_SIZE(each) != agents ||
            !fill_nested(to, rows, row, agent, PySequence_Fast_GET_ITEM(each, agent)))
            return 0;
    return 1;
}

FUNCTION(pack_ordinary) {
    TAKES(7);
    PyObject *timesteps = args[0];
    if (!PyList_CheckExact(timesteps)) Py_RETURN_NONE;
    const Py_ssize_t rows = PyList_GET_SIZE(timesteps);
    PyObject *obs = args[2], *state = args[4];
    PyArrayObject *masks = own(args[3], NPY_BOOL, -1), *rewards = own(args[5], NPY_FLOAT64, -1);
    if (masks ? PyArray_DIM(masks, 0) != rows : args[3] != Py_None) Py_RETURN_NONE;
    if (!rewards || PyArray_NDIM(rewards) != 2 || PyArray_DIM(rewards, 0) != rows) Py_RETURN_NONE;
    const int masks_in_obs = args[6] == Py_True;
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
        if (!fill_observations(obs, rewards, row, field[OBS]) ||
            !fill_rewards(rewards, row, field[REWARDS]) ||
            (state != Py_None && !fill_nested(state, rows, row, -1, field[STATE])))
            Py_RETURN_NONE;
        if (masks && field[AVAIL] != Py_None) {
            if (!fill_block(row_of(masks, row), masks, 1, field[AVAIL])) Py_RETURN_NONE;
        } else if (masks && !masks_in_obs) {
            memset(row_of(masks, row), 1, PyArray_NBYTES(masks) / rows);
        }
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
