"""Declares the optional C extension. Without a compiler, installation goes on without it."""

from glob import glob

import numpy
from setuptools import Extension, setup

speedups = Extension(
    "vecenv._speedups",
    ["c/speedups.c"],
    depends=glob("c/*.h"),
    include_dirs=[numpy.get_include()],
    optional=True,
)
setup(ext_modules=[speedups])
