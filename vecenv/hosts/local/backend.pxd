cimport cython
from vecenv.hosts.local.handle cimport WorkerHandle
from vecenv.hosts.local.waiter cimport Waiter
from vecenv.worker.reply cimport Reply

cdef double _LOOK_BUSY_S, _LOOK_IDLE_S

@cython.final
cdef class LocalBackend:
    cdef object _config, _launcher, _lost, _poller, _memory, _seen, _wakers
    cdef list _lane_envs, _boots, _lanes, _ready
    cdef list[WorkerHandle] _workers
    cdef dict _lane_of, _hosts, _by_fd
    cdef list _given_up
    cdef set _had_neighbours
    cdef Py_ssize_t _most_lanes
    cdef bytes _attach_packet
    cdef tuple _last_step
    cdef double _tick_s, _next_tick, _next_look
    cdef Py_ssize_t _lane_size
    cdef bint _core_each
    cdef Waiter _waiter
    @cython.locals(worker=WorkerHandle)
    cpdef submit(self, command)
    cdef _ask(self, WorkerHandle worker, tuple envs, phase, bytes data)
    cdef dict _positions(self, tuple envs)
    cdef list _split_step(self, tuple envs)
    cdef _send(self, WorkerHandle worker, bytes data)
    @cython.locals(wait_s=double, now=double)
    cpdef list collect(self, timeout_s, Py_ssize_t wanted)
    @cython.locals(worker=WorkerHandle)
    cdef bint _await_ring(self, double timeout_s, Py_ssize_t wanted) except -1
    @cython.locals(worker=WorkerHandle)
    cdef _read_all(self, Waiter waiter)
    @cython.locals(reply=Reply)
    cdef _read(self, WorkerHandle worker)
