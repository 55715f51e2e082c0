cpdef double exp(double x) noexcept
cpdef double log1p(double x) noexcept
cpdef double sqrt(double x) noexcept
