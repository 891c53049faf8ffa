"""From `penalty_factor`, `standardize` and `bounds` to the `Penalty` of a fit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastdisc._inputs import arguments
from fastdisc._inputs.by_column import bounds_of, factors_of
from fastdisc._inputs.labelled import Labelled
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.source import RowSource
from fastdisc.basis._terms import Terms


class ColumnPenalties(NamedTuple):
    """For the columns of a fit's rows."""

    #: The factors and bounds, at no strength.
    shape: Penalty
    #: The columns that `standardize` leaves as they are; None without it.
    is_level: np.ndarray | None

    @classmethod
    def of(cls, model: Any, data: Labelled) -> tuple[ColumnPenalties, Labelled]:
        """The data gets its empty columns back if the bounds keep some weight from 0."""
        terms = Terms(data.attributes)
        shape = _as_given(model, terms, len(data.classes))
        if shape.bounds is not None and shape.bounds.clip(0.0).any():
            data = data.with_every_column()
        is_level = None
        if arguments.check_flag("standardize", model.standardize):
            is_level = terms.is_level[slice(None) if data.columns is None else data.columns]
        return cls(shape.of_columns(data.columns), is_level), data

    def for_rows(self, rows: RowSource) -> Penalty:
        """With the scales of these rows, which takes a pass."""
        if self.is_level is None:
            return self.shape
        from fastdisc._objectives.column_scales import column_scales  # scoring needs no solver

        return replace(self.shape, scales=column_scales(rows, self.is_level))


def scale_attributes(penalty: Penalty, data: Labelled) -> dict[str, Any]:
    if penalty.scales is None:
        return {}
    scales = np.ones(data.width)
    scales[slice(None) if data.columns is None else data.columns] = penalty.scales
    return {"scale_": scales}


def fitted_penalty(model: Any, C: float | np.ndarray, l1_ratio: float) -> Penalty:
    """Over all the columns of `coef_`. A C for each column is the whole of its strength."""
    shape = _as_given(model, Terms(vars(model)), len(model.classes_))
    if isinstance(C, np.ndarray):
        return Penalty(1.0, factors=1 / C, bounds=shape.bounds)
    return replace(shape, scales=getattr(model, "scale_", None)).at_strength(C, l1_ratio)


def check_restored_scales(model: Any) -> None:
    if (scales := getattr(model, "scale_", None)) is not None and not (
        scales.shape == model.coef_.shape[1:] and (scales > 0).all()
    ):
        raise ValueError("its scales do not match its columns")


def _as_given(model: Any, terms: Terms, n_classes: int) -> Penalty:
    bounds = bounds_of(model.bounds, terms, 1 if n_classes == 2 else n_classes)
    return Penalty(factors=factors_of(model.penalty_factor, terms), bounds=bounds)
