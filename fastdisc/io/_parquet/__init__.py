"""Parquet files."""

from fastdisc.io._scans import scan_parquet

__all__ = ["scan_parquet"]
