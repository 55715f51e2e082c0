"""The compiled twin of named_tuples.py, which documents it."""

from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_SET_ITEM
from cpython.type cimport PyType_IsSubtype
from cpython.version cimport PY_VERSION_HEX

cdef extern from "Python.h":
    object PyType_GenericAlloc(PyTypeObject* kind, Py_ssize_t size)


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
