"""Compiles the step core. Without a compiler, installation goes on and the core runs as Python."""

import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = runpy.run_path("vecenv/compiled.py")
DIGEST = CORE["source_digest"]()
DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,  # annotations are for mypy; the C types are in the .pxd files
    "infer_types": True,
    "auto_pickle": False,
}
# Fused multiply-adds would round the particle games differently from mpe2.
FLAGS = ["-ffp-contract=off"]


def flags(module: str) -> list[str]:
    """Quicker to build than the usual -O3 -g. Only the loops over columns gain from -O3."""
    if "CFLAGS" in os.environ:
        return FLAGS
    level = "-O3" if module.startswith(("vecenv.table.", "vecenv.runner.states")) else "-O2"
    return [*FLAGS, level, "-g0", *["-fno-plt"] * (sys.platform == "linux")]


def extension(module: str) -> Extension:
    return Extension(
        module,
        [CORE["source_of"](module).relative_to(Path.cwd()).as_posix()],
        include_dirs=[numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        optional=True,
    )


class BuildCore(build_ext):
    """Records the digest of the sources, if every module has been built from them."""

    def run(self) -> None:
        if self.inplace and CORE["is_built"]() and not self.force:
            return
        self.parallel, self.force = self.parallel or os.cpu_count(), True
        stamp = CORE["STAMP"]
        if not self.inplace:
            stamp = Path(self.build_lib, "vecenv", stamp.name)
        stamp.unlink(missing_ok=True)
        outputs = [Path(self.get_ext_fullpath(each.name)) for each in self.extensions]
        for output in outputs:
            output.unlink(missing_ok=True)
        super().run()
        if all(output.exists() for output in outputs):
            stamp.write_text(DIGEST)

    def build_extensions(self) -> None:
        folder = os.path.join(self.build_temp, "cython")
        shutil.rmtree(folder, ignore_errors=True)
        translated = cythonize(
            self.extensions, build_dir=folder, compiler_directives=DIRECTIVES, quiet=True
        )
        for ours, theirs in zip(self.extensions, translated, strict=True):
            ours.sources = theirs.sources
            if self.compiler.compiler_type == "unix":
                ours.extra_compile_args = flags(ours.name)
        super().build_extensions()


setup(ext_modules=list(map(extension, CORE["modules"]())), cmdclass={"build_ext": BuildCore})
