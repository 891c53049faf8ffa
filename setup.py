"""Builds the Cython kernels; everything else is declared in pyproject.toml."""

from Cython.Build import cythonize
from setuptools import Extension, setup

setup(
    ext_modules=cythonize(
        [Extension("*", ["fastdisc/_kernels/*.pyx"])],
        build_dir="build",
        compiler_directives={"language_level": 3},
    )
)
