cpdef read_figure(info, key)
cpdef tuple judge(family, info, dict sums, tuple returns)
