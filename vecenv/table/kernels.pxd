cimport cython
from vecenv.table.field cimport Field, Flat, find_runs, new_longs
from vecenv.table.table cimport GroupFields, Table

@cython.locals(count=Py_ssize_t)
cpdef fill_idle(Field actions, idle, Table table, GroupFields group, frames)

@cython.locals(group=GroupFields, is_masked=bint, run=Py_ssize_t, length=Py_ssize_t, member=Py_ssize_t, place=Py_ssize_t, first=Py_ssize_t, end=Py_ssize_t)
cpdef Py_ssize_t store_choices(column, actions, Table table, frames, rows) except -2

@cython.locals(width=Py_ssize_t, agent=Py_ssize_t, best=Py_ssize_t)
cpdef choose_masked(masks, long long start, rng)

@cython.locals(count=Py_ssize_t, place=Py_ssize_t)
cpdef bint is_all_true(flags) except -1

@cython.locals(place=Py_ssize_t, descents=Py_ssize_t)
cpdef bint is_ascending(numbers) except -1

@cython.locals(start=Py_ssize_t, stop=Py_ssize_t)
cpdef list runs_of(column, rows)

@cython.locals(width=Py_ssize_t, count=Py_ssize_t, row=Py_ssize_t, member=Py_ssize_t)
cpdef unmark_seen(unseen, Field obs, agents)

@cython.locals(
    agents=Py_ssize_t, width=Py_ssize_t, kinds=Py_ssize_t, players=Py_ssize_t, first=Py_ssize_t,
    at=Py_ssize_t, member=Py_ssize_t,
)
cpdef add_episodes(totals, rows, episodes)
