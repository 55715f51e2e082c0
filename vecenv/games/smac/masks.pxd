from vecenv.core.field cimport Field

cpdef tuple masks_and_alive(given, Py_ssize_t agents, Py_ssize_t actions)
