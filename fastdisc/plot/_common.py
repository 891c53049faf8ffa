"""What the pictures share: axes, colours and labels."""

from __future__ import annotations

from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from fastdisc._models.inference.text import printable

LEGEND_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
_LONGEST_NAME = 44


def axes(ax: Any, size: tuple[float, float] | None = None) -> Any:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def spans_of(points: np.ndarray) -> list[tuple[float, float]]:
    margins = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0) / 12, 1)
    return list(zip(points.min(axis=0) - margins, points.max(axis=0) + margins, strict=True))


def colour_of(number: int, n_classes: int) -> Any:
    return f"C{number}" if n_classes <= 10 else plt.get_cmap("turbo")(number / (n_classes - 1))


def literal(label: Any) -> str:
    """Matplotlib would read what stands between dollar signs as mathematics."""
    return str(label).replace("$", r"\$")


def short(name: Any) -> str:
    """A name on one line, without its middle if it would crowd the picture out."""
    text, half = printable(name), _LONGEST_NAME // 2
    return literal(text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}")
