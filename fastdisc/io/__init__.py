"""Reading and writing data files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastdisc.io._scans import scan_arrow, scan_csv, scan_parquet
    from fastdisc.io._svmlight.dump import dump_svmlight
    from fastdisc.io._svmlight.load import load_svmlight
    from fastdisc.io._svmlight.scan import scan_svmlight

__all__ = [
    "dump_svmlight",
    "load_svmlight",
    "scan_arrow",
    "scan_csv",
    "scan_parquet",
    "scan_svmlight",
]

# Model files lie in this package too, and loading one should not import every reader.
_HOMES = {
    **dict.fromkeys(("scan_arrow", "scan_csv", "scan_parquet"), "_scans"),
    "dump_svmlight": "_svmlight.dump",
    "load_svmlight": "_svmlight.load",
    "scan_svmlight": "_svmlight.scan",
}


if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
