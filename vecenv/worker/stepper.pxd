cimport cython
from vecenv.spec.seeding cimport episode_seed
from vecenv.table.rules cimport Rules
from vecenv.table.table cimport Outlet, Table
from vecenv.worker.infos cimport InfoReader

@cython.final
cdef class Stepper:
    cdef readonly object monitor, games
    cdef object _requests, _settings, _context, _over_memory_limit, _send_ahead
    cdef object _loan, _blocks, _reply, _programs, _lookout
    cdef double _left_at, _launch_s
    cdef bint _keeps_every_info, _keeps_last_info, _retiring, _has_family
    cdef dict _seeds
    cdef Table _table
    cdef Outlet _outlet
    cdef Rules _rules
    cdef InfoReader _infos
    cdef _step(self, command)
    cdef _play(self, rows, command)
    cdef _finish(self, rows, infos, bint resets)
    cdef _next_seeds(self, rows)
    cdef _reset(self, rows, list seeds, bint all_infos)
