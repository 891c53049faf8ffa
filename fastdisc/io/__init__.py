"""Reading and writing data files."""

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
