"""Keeps pickles loading after the private module that they name has moved.

A pickle names each class by its module. When a class that users may pickle moves, list its old
module here. An old module that has become a package exports the same classes instead.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "_models.linear_discriminant": "_models.gaussian.linear",
    "_models.logistic.summary_table": "_models.inference.table",
    "_models.logistic_cv": "_models.logistic.cross_validation",
    "_models.perceptron": "_models.online.perceptron",
    "_models.quadratic_discriminant": "_models.gaussian.quadratic",
    "_models.ranker": "_models.ranking.ranker",
    "_models.sgd": "_models.online.sgd",
    "_models.summary_table": "_models.inference.table",
    "_training.learner": "_training.online.learner",
    "basis._functions": "basis",
    "io._parquet_columns": "io._parquet.columns",
    "io._parquet_files": "io._parquet.files",
    "io._parquet_stream": "io._parquet.stream",
    "io._svmlight_dump": "io._svmlight.dump",
    "io._svmlight_rows": "io._svmlight.rows",
    "io._svmlight_scan": "io._svmlight.scan",
}
_NEW_NAMES = {f"fastdisc.{old}": f"fastdisc.{new}" for old, new in _MOVED.items()}


class _Importer:
    """Python's import system asks this last, and gets the new module under the old name."""

    def find_spec(self, name: str, *search: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _NEW_NAMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_NEW_NAMES[module.__name__])


sys.meta_path.append(_Importer())
