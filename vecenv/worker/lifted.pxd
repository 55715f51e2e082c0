cimport cython
from vecenv.table.field cimport Flat
from vecenv.table.rules cimport Rules
from vecenv.table.table cimport GroupFields, Table
from vecenv.worker.global_generators cimport OwnGenerators
from vecenv.worker.packing cimport Packer

@cython.final
cdef class _ActionReader:
    cdef GroupFields group
    cdef object _nest
    cdef list _as_ints
    cdef read_into(self, list actions, Py_ssize_t row, unsigned char* acting, Py_ssize_t first)
    cdef list _leaves(self, Py_ssize_t row, Py_ssize_t member)

@cython.final
cdef class _Seat:
    cdef Py_ssize_t row
    cdef object game, spec, timestep
    cdef OwnGenerators generators

@cython.final
cdef class LiftedGames:
    cdef object _monitor
    cdef set _alerts
    cdef double _exchange_s
    cdef Table _table
    cdef Rules _rules
    cdef Packer _packer
    cdef long long* _mark
    cdef Py_ssize_t _first, _stride
    cdef list[_ActionReader] _readers
    cdef list[_Seat] _seats
    cdef list _seats_of(self, rows)
    @cython.locals(seats=list[_Seat])
    cpdef list reset(self, rows, list seeds, list options)
    cdef _reset(self, _Seat seat, seed, options)
    @cython.locals(seats=list[_Seat], seat=_Seat, phase=int, began=double, now=double)
    cpdef list step(self, rows)
    cdef list _actions_of(self, Py_ssize_t row)
    @cython.locals(failures=dict)
    cdef list _pack(self, list[_Seat] seats, int phase)
