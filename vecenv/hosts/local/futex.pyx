"""futex.pyi documents this module.

Every shared word is read and written with sequential consistency. So whatever a process wrote
before it published a position or rang is visible to one that has seen that, on ARM too. It also
closes the race of going to sleep: the waiter sets `asleep` and then reads `count`, the ringer
raises `count` and then reads `asleep`, and at least one of them sees what the other wrote.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from * nogil:
    """
    #include <linux/futex.h>
    #include <sched.h>
    #include <sys/resource.h>
    #include <sys/syscall.h>
    #include <unistd.h>

    #define LOAD(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
    #define STORE(word, value) __atomic_store_n(word, value, __ATOMIC_SEQ_CST)
    #define RAISE(word) __atomic_add_fetch(word, 1, __ATOMIC_SEQ_CST)

    static void futex_wake(uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE, 1, 0, 0, 0); }

    static void futex_wait(uint32_t *word, uint32_t seen, double timeout_s) {
        /* The kernel's own timespec for this call, whatever the size of libc's time_t. */
        long whole = (long)timeout_s, limit[2] = {whole, (long)((timeout_s - whole) * 1e9)};
        syscall(SYS_futex, word, FUTEX_WAIT, seen, limit, 0, 0);
    }

    static long preemptions(void) {
        struct rusage usage;
        return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_nivcsw;
    }
    """
    uint32_t load "LOAD"(uint32_t* word)
    void store "STORE"(uint32_t* word, uint32_t value)
    uint32_t raise_by_one "RAISE"(uint32_t* word)
    void futex_wake(uint32_t* word)
    void futex_wait(uint32_t* word, uint32_t seen, double timeout_s)
    long preemptions()
    int sched_yield()
    int sched_getcpu()

cdef enum:
    LINE = 64
    LONG_PAUSE_NS = 50_000
    CAPACITY = 1 << 16

cdef struct Queue:
    # `written` and `taken` count bytes, and wrap around. Each has a cache line to itself.
    uint32_t written
    uint32_t writer_waits
    uint32_t closed
    char padding[LINE - 12]
    uint32_t taken
    char more_padding[LINE - 4]
    char data[CAPACITY]

BELL_BYTES = LINE
PIPE_BYTES = 2 * sizeof(Queue)


def current_cpu():
    return sched_getcpu()


cdef inline uint64_t now_ns() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <uint64_t>now.tv_sec * 1_000_000_000 + now.tv_nsec


cdef inline bint on_this_cpu(BellWords* words) noexcept nogil:
    return load(&words.cpu) == <uint32_t>(sched_getcpu() + 1)


cdef void* address_of(view, Py_ssize_t size) except NULL:
    """`view` is a memoryview, which keeps its memory in place for as long as it lives."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(view, &buffer, PyBUF_WRITABLE)
    cdef void* address = buffer.buf
    cdef bint fits = buffer.len >= size and <size_t>address % LINE == 0
    PyBuffer_Release(&buffer)
    if not fits:
        raise ValueError(f"the memory must hold {size} bytes, and be aligned")
    return address


@cython.final
cdef class Bell:
    def __cinit__(self, memory):
        self._memory = memoryview(memory)
        self._words = <BellWords*>address_of(self._memory, LINE)

    cpdef uint32_t count(self) noexcept:
        return load(&self._words.count)

    cpdef void ring(self) noexcept:
        cdef BellWords* words = self._words
        cdef uint32_t count = raise_by_one(&words.count)
        if load(&words.asleep):
            if <int32_t>(count - load(&words.wake_at)) >= 0 or on_this_cpu(words):
                futex_wake(&words.count)

    cpdef void note_cpu(self) noexcept:
        if not on_this_cpu(self._words):
            store(&self._words.cpu, sched_getcpu() + 1)

    cpdef bint waiter_is_here(self) noexcept:
        return on_this_cpu(self._words)

    cpdef double yield_until_ring(self, uint32_t seen, double timeout_s, Bell other) noexcept:
        cdef uint32_t* count = &self._words.count
        cdef BellWords* others = NULL if other is None else other._words
        cdef uint64_t before, now = now_ns(), until = now + <uint64_t>(max(timeout_s, 0.0) * 1e9)
        cdef long switches = preemptions()
        with nogil:
            while load(count) == seen and now < until:
                sched_yield()
                if others != NULL and on_this_cpu(others):
                    break
                before, now = now, now_ns()
                # A pause without a switch is the hypervisor's, and a sleeper would suffer it too.
                if now - before > LONG_PAUSE_NS and preemptions() != switches:
                    return (now - before) * 1e-9
        return 0.0

    cpdef bint sleep_until_ring(self, uint32_t seen, double timeout_s, uint32_t rings) except -1:
        cdef BellWords* words = self._words
        PyErr_CheckSignals()
        with nogil:
            store(&words.wake_at, seen + rings)
            store(&words.asleep, 1)
            if load(&words.count) == seen and timeout_s > 0:
                futex_wait(&words.count, seen, min(timeout_s, 3600.0))
            store(&words.asleep, 0)
        PyErr_CheckSignals()
        return load(&words.count) != seen


@cython.final
cdef class SharedPipe:
    cdef object _memory
    cdef Bell _their_bell
    cdef Queue* _outgoing
    cdef Queue* _incoming

    def __cinit__(self, memory, bint side, Bell their_bell not None):
        self._memory = memoryview(memory)
        cdef Queue* queues = <Queue*>address_of(self._memory, 2 * sizeof(Queue))
        self._outgoing, self._incoming = &queues[side], &queues[not side]
        self._their_bell = their_bell

    def write(self, data, bint wakes=True):
        cdef Py_buffer buffer
        cdef Queue* queue = self._outgoing
        cdef uint32_t written = load(&queue.written), at = written % CAPACITY, size, first
        PyObject_GetBuffer(data, &buffer, PyBUF_SIMPLE)
        if buffer.len > room(queue, written):
            # Said before looking again, so that a reader who makes room later will ring.
            store(&queue.writer_waits, 1)
        size = min(buffer.len, room(queue, written))
        first = min(size, CAPACITY - at)
        memcpy(queue.data + at, buffer.buf, first)
        memcpy(queue.data, <char*>buffer.buf + first, size - first)
        wakes |= size < buffer.len  # the reader must make room
        PyBuffer_Release(&buffer)
        if size:
            store(&queue.written, written + size)
        if size and wakes:
            self._their_bell.ring()
        return size

    def read(self):
        cdef Queue* queue = self._incoming
        cdef uint32_t taken = load(&queue.taken), at = taken % CAPACITY, size, first
        if load(&queue.closed):
            return None
        # Bounded, so that a process which has scribbled on the counters cannot take us outside.
        size = min(<uint32_t>(load(&queue.written) - taken), <uint32_t>CAPACITY)
        if not size:
            return b""
        data = PyBytes_FromStringAndSize(NULL, size)
        first = min(size, CAPACITY - at)
        memcpy(PyBytes_AS_STRING(data), queue.data + at, first)
        memcpy(PyBytes_AS_STRING(data) + first, queue.data, size - first)
        store(&queue.taken, taken + size)
        if load(&queue.writer_waits):
            store(&queue.writer_waits, 0)
            self._their_bell.ring()
        return data

    def close(self):
        store(&self._outgoing.closed, 1)
        store(&self._incoming.closed, 1)
        self._their_bell.ring()


cdef inline Py_ssize_t room(Queue* queue, uint32_t written) noexcept:
    return CAPACITY - min(<uint32_t>(written - load(&queue.taken)), <uint32_t>CAPACITY)
