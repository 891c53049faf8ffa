"""Reading and writing data files."""

from fastdisc.io._parquet import scan_parquet
from fastdisc.io._svmlight import load_svmlight
from fastdisc.io._svmlight_dump import dump_svmlight
from fastdisc.io._svmlight_scan import scan_svmlight

__all__ = ["dump_svmlight", "load_svmlight", "scan_parquet", "scan_svmlight"]
