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

/* The fields of vecenv.Timestep. */
enum { OBS, REWARDS, TERMINATED, TRUNCATED, STATE, AVAIL, ALIVE, ACTING, INFO, DONE, FIELDS };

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

static char *row_of(PyArrayObject *array, npy_intp row) {
    return PyArray_BYTES(array) + row * PyArray_STRIDE(array, 0);
}

static int all_within(PyArrayObject *indices, npy_intp limit) {
    const npy_int64 *index = PyArray_DATA(indices);
    for (npy_intp i = 0; i < PyArray_DIM(indices, 0); i++)
        if (index[i] < 0 || index[i] >= limit) return 0;
    return PyArray_NDIM(indices) == 1;
}

#define FUNCTION(name) \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t given)
#define TAKES(count) \
    if (given != (count)) return PyErr_Format(PyExc_TypeError, "expected %d arguments", (count))

#include "values.h"
#include "rows.h"
#include "steps.h"
#include "dicts.h"

#define ENTRY(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}

static PyMethodDef functions[] = {
    ENTRY(fill),
    ENTRY(set_bytes),     ENTRY(take_rows),       ENTRY(copy_rows),
    ENTRY(pack_ordinary), ENTRY(settle_ordinary), ENTRY(store_choices),
    ENTRY(key_by_agent),  ENTRY(split_by_agent),  ENTRY(read_parallel_step), ENTRY(read_xuance_step),
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "vecenv._speedups", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC PyInit__speedups(void) {
    import_array();
    mask_key = PyUnicode_InternFromString("action_mask");
    return mask_key ? PyModule_Create(&definition) : NULL;
}
