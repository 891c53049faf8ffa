"""Builds the Cython kernels; everything else is declared in pyproject.toml."""

import os
import sys
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = "fastdisc/_kernels"
# Without traps a choice between two numbers vectorises. No result changes.
FLAGS = [] if sys.platform == "win32" else ["-O3", "-fno-trapping-math"]
OPTIONS = {
    "include_dirs": [KERNELS],
    "extra_compile_args": FLAGS,
    "depends": glob(f"{KERNELS}/*/*.h"),
}

setup(
    ext_modules=cythonize(
        [Extension("*", [f"{KERNELS}/*/*.pyx"], **OPTIONS)],
        build_dir="build",
        compiler_directives={"language_level": 3},
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
