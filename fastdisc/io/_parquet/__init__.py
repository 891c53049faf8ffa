"""Parquet files."""

from fastdisc.io._parquet.scan import scan_parquet

__all__ = ["scan_parquet"]
