cpdef build(type kind, tuple values)
cpdef tuple values_of(named)
