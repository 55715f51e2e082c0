"""Declares the optional C extension. Without a compiler, installation goes on without it."""

import numpy
from setuptools import Extension, setup

speedups = Extension(
    "vecenv._speedups", ["vecenv/_speedups.c"], include_dirs=[numpy.get_include()], optional=True
)
setup(ext_modules=[speedups])
