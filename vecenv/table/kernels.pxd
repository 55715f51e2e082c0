cimport cython
from vecenv.table.field cimport Field, Flat
from vecenv.table.table cimport GroupFields, Table

cpdef fill_idle(Field actions, idle, Table table, GroupFields group, frames)

@cython.locals(is_masked=bint)
cpdef Py_ssize_t first_illegal(actions, ranges, Field masks, Py_ssize_t size, frames) except -2

@cython.locals(width=Py_ssize_t, agent=Py_ssize_t, best=Py_ssize_t)
cpdef choose_masked(masks, long long start, rng)

@cython.locals(place=Py_ssize_t)
cpdef bint is_ascending(numbers) except -1

@cython.locals(start=Py_ssize_t, stop=Py_ssize_t)
cpdef list runs_of(column, rows)

@cython.locals(width=Py_ssize_t)
cpdef unmark_seen(unseen, Field obs, agents)

@cython.locals(
    steps=Py_ssize_t, count=Py_ssize_t, agents=Py_ssize_t, width=Py_ssize_t, step=Py_ssize_t,
    worth=double, advantage=double,
)
cpdef estimate_advantages(rollout, values, double gamma, double lam)

@cython.locals(agents=Py_ssize_t, width=Py_ssize_t, kinds=Py_ssize_t)
cpdef add_episodes(totals, rows, episodes)
