cpdef read_figure(info, key, agents=*)
cdef _number(value, key)
cpdef tuple judge(family, info, dict sums, tuple returns, agents)
