"""Checking the fast estimators against `fastdisc.reference`."""

from fastdisc._verify.report import Report
from fastdisc._verify.run import verify

__all__ = ["Report", "verify"]
