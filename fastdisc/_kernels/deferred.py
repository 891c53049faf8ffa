"""Names for kernels that do not import them, since Numba takes longer to import than to score."""

from __future__ import annotations

from functools import cached_property
from pkgutil import resolve_name
from typing import Any


class Deferred:
    """Stands for a module of this package, or for "module:name", and imports it on first use."""

    def __init__(self, path: str) -> None:
        self._path = path

    @cached_property
    def _target(self) -> Any:
        return resolve_name(f"{__package__}.{self._path}")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._target(*arguments, **options)

    def __getitem__(self, key: Any) -> Any:
        return self._target[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # such as what pickle and inspect look for
            raise AttributeError(name)
        return getattr(self._target, name)
