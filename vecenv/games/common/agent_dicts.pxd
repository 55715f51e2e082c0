cimport cython
from vecenv.table.field cimport Field

cdef object _MASK_KEY, _ABSENT

@cython.locals(plain=dict)
cpdef entry(by_agent, agent, default)

@cython.final
cdef class AgentDicts:
    cdef readonly tuple agents
    cdef dict _blank
    cpdef dict keyed(self, values)
    cpdef dict acting(self, actions)
    cpdef list listed(self, by_agent, default)
    cpdef list required(self, by_agent, what)
    @cython.locals(plain=dict)
    cpdef list read_into(self, list values, by_agent, what)
    @cython.locals(earned=list, found=Py_ssize_t)
    cpdef list rewards_in(self, rewards, obs)
    @cython.locals(masks=list)
    cpdef list masks_in(self, infos)
    @cython.locals(field=Field, by_env=list, by_agent=dict)
    cpdef list split(self, array)
