"""Model files."""

from fastdisc.io._model_file.archive import load, save

__all__ = ["load", "save"]
