"""What the commands print. Users' text is shown as text, and never drives the terminal."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fastdisc._models.inference.text import _width, printable

# One long name should not push every other row's cells off the screen.
_WIDEST_PADDING = 50


def say(kind: str, message: object) -> None:
    print(f"fastdisc: {kind}:", *map(printable, str(message).split("\n")), file=sys.stderr)


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def print_figures(figures: Mapping[str, object]) -> None:
    width = max(10, *map(len, figures))
    for name, value in figures.items():
        print(f"{name:<{width}} {printable(value)}")


def print_grid(rows: Iterable[Sequence[object]], n_left: int) -> None:
    """The first `n_left` columns are aligned left, and the others, of numbers, right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(_width, own)), _WIDEST_PADDING) for own in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (row[j] + gap if j < n_left else gap + row[j] for j, gap in enumerate(gaps))
        print("  ".join(padded).rstrip())


def is_whole(labels: np.ndarray) -> bool:
    """Labels are read as floats, but were most likely written as integers."""
    return bool(
        labels.dtype.kind == "f" and (np.abs(labels) < 2**63).all() and not (labels % 1).any()
    )


def as_written(labels: np.ndarray) -> np.ndarray:
    return labels.astype(np.int64) if is_whole(labels) else labels
