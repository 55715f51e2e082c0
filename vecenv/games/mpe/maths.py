"""Three functions of floats. maths.pyx is the compiled twin of this file."""

import math

exp, log1p, sqrt = math.exp, math.log1p, math.sqrt
