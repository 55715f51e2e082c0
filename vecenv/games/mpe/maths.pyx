"""The compiled twin of maths.py."""

from libc cimport math


cpdef double exp(double x) noexcept:
    return math.exp(x)


cpdef double log1p(double x) noexcept:
    return math.log1p(x)


cpdef double sqrt(double x) noexcept:
    return math.sqrt(x)
