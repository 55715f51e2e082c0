"""Three functions of floats. maths.pyx is the compiled twin of this file."""

from math import exp, log1p, sqrt

__all__ = ["exp", "log1p", "sqrt"]
