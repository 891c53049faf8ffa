"""Reading and writing data files."""

from fastdisc.io._svmlight import load_svmlight
from fastdisc.io._svmlight_dump import dump_svmlight

__all__ = ["dump_svmlight", "load_svmlight"]
