cimport cython

cdef int _OFF, _HELD, _OPEN
cdef list _SIGNALS
cdef object _get_handler, _set_handler, _thread_id

@cython.final
cdef class _Process:
    cdef int mode
    cdef dict waiting
    cdef list replaced
    cdef object main_thread, pid

cdef _Process _process

@cython.final
cdef class _Deferrer:
    cdef readonly object handler

@cython.final
cdef class Hold:
    cdef int _before

@cython.final
cdef class Gate:
    cdef bint _opens

cdef _run(handler, signum, frame)
cdef bint _in_main_thread() except -1
cpdef bint deliver() except -1
cdef _replace_handlers()
cdef _restore_handlers()
cpdef process_id()
