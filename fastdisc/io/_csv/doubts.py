"""Warnings about CSV text that can be read as it is, but probably means something else."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import pyarrow.compute as pc
from sklearn.exceptions import DataConversionWarning

from fastdisc._warn import warn as warn_caller
from fastdisc.io._csv.cells import matches
from fastdisc.io._csv.text import BLANKS

_TOTAL = re.compile(r"\s*(grand )?(totals?|sum)\s*:?\s*", re.IGNORECASE)


def warn(file: str, message: str) -> None:
    warn_caller(f"In {file}: {message}", DataConversionWarning)


def total_in(block: Any) -> str | None:
    """The word that starts the last row, if it is one for a sum and no other row has it."""
    cells = next(cells for cells in block.columns if cells[-1].as_py().strip(BLANKS))
    word: str = cells[-1].as_py()
    return word if _TOTAL.fullmatch(word) and pc.sum(pc.equal(cells, word)).as_py() == 1 else None


def point_for_thousands(cells: Any) -> str | None:
    """A cell such as 1.040, if the others are like it or like 830."""
    is_grouped = matches(cells, r"-?[1-9]\d{0,2}\.\d{3}")
    is_small = matches(cells, r"-?\d{1,3}")
    is_all = is_grouped.sum() + is_small.sum() == len(cells) - cells.null_count
    is_doubtful = is_all and is_grouped.any() and is_small.any()
    return cells[int(is_grouped.argmax())].as_py() if is_doubtful else None


def respelled(labels: Iterable[str]) -> tuple[str, str] | None:
    """Two labels that differ only in case, width or a final dot."""
    firsts: dict[str, str] = {}
    for label in sorted(labels):
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if len(key) > 1 and firsts.setdefault(key, label) != label:
            return firsts[key], label
    return None
