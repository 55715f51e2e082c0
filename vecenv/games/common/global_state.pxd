cpdef read_state(read, space, bint excused)
