"""Nodes as scikit-learn transformers. Each takes the whole frame, and gives columns.

A pickle holds functions by name, so every function here is NumPy's, SciPy's, pandas' or Python's.
"""

from __future__ import annotations

from functools import partial, reduce
from operator import attrgetter, itemgetter, methodcaller
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.interpolate import PPoly
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from fastdisc.export import _nodes as nodes
from fastdisc.export._nodes import Cell, Lookup, Node, Part, Reading

#: Fitted transformers, to be applied in turn.
Chain = list[Any]
_ONE_NUMBER = np.zeros((1, 1))
_IN_PANDAS = {"weekday": "day_of_week", "dayofyear": "day_of_year"}
_SECOND = np.timedelta64(1, "s")


def call(function: Any, **keywords: Any) -> Any:
    return FunctionTransformer(function, kw_args=keywords or None)


def in_turn(chain: Chain) -> Pipeline:
    return Pipeline([(f"step{place}", each) for place, each in enumerate(chain)])


def side_by_side(chains: list[Chain]) -> FeatureUnion:
    return FeatureUnion([(f"part{place}", in_turn(own)) for place, own in enumerate(chains)])


class Transformers:
    """`labels` are those of the frame's columns; None finds them by position."""

    def __init__(self, labels: np.ndarray | None) -> None:
        self._labels = labels

    def of_part(self, part: Part) -> Chain:
        factor, level = part
        if level is None:
            assert factor is not None
            return self.of(factor)
        columns = np.arange(float(width := level.width))
        encoder = OneHotEncoder(categories=[columns], handle_unknown="ignore").fit(columns[:, None])
        marks = [*self.of(level), encoder]
        if factor is None:
            return marks
        halves = itemgetter(np.s_[:, :width], np.s_[:, width:])
        multiply = partial(reduce, sp.csr_array.multiply)
        return [
            side_by_side([marks, self.of(factor)]),
            *map(call, (sp.csr_array, halves, multiply)),
        ]

    def of(self, node: Node) -> Chain:
        match node:
            case Cell():
                return self._read(node)
            case nodes.Filled(x, fill):
                imputer = SimpleImputer(strategy="constant", fill_value=fill)
                return [*self.of(x), imputer.fit(_ONE_NUMBER)]
            case nodes.IsMissing(x):
                marks = MissingIndicator(features="all").fit(_ONE_NUMBER)
                return [*self.of(x), marks, call(np.asarray, dtype=float)]
            case nodes.Affine(terms, bias):
                weights, values = zip(*terms, strict=True)
                sums = methodcaller("dot", np.array(weights)[:, None])
                return [*self._each(values), call(sums), call(partial(np.add, bias))]
            case nodes.Product(factors):
                return [*self._each(factors), call(np.prod, axis=1, keepdims=True)]
            case nodes.Applied("step", x):
                return [*self.of(x), call(np.sign), call(partial(np.maximum, 0))]
            case nodes.Applied(function, x):
                return [*self.of(x), call(getattr(np, function))]
            case nodes.Clipped(x, low, high):
                return [*self.of(x), call(methodcaller("clip", low, high))]
            case nodes.Piecewise(x, starts, powers):
                curve = PPoly(powers.T, np.append(starts, np.inf))
                return [*self.of(x), call(curve)]
            case nodes.Bin(x, edges):
                # searchsorted puts NaN last, where it finds the NaN here.
                places = partial(np.searchsorted, np.append(edges, np.inf))
                numbers = np.append(np.arange(len(edges) + 1), np.nan)
                return [*self.of(x), call(places), call(partial(np.take, numbers))]
            case nodes.Season(seconds, part):
                times = [call(np.floor), call(np.ravel), call(pd.to_datetime, unit="s")]
                field = attrgetter(_IN_PANDAS.get(part, part))
                return [*self.of(seconds), *times, call(field), *_as_column(float)]
            case Lookup(x, places):
                # A key that is not there has the position -1.
                keys = pd.Index([*places, np.nan], dtype=object if _is_exact(x) else float)
                found = np.array([*places.values(), node.if_missing, node.if_unseen], float)
                found[found < 0] = np.nan
                search = [call(np.ravel), call(keys.get_indexer), call(partial(np.take, found))]
                return [*self.of(x), *search, call(itemgetter(np.s_[:, None]))]
        raise NotImplementedError(node)

    def _each(self, values: tuple[Node, ...]) -> Chain:
        chains = list(map(self.of, values))
        return chains[0] if len(chains) == 1 else [side_by_side(chains)]

    def _read(self, cell: Cell) -> Chain:
        if self._labels is None:
            chain = [call(attrgetter("iloc")), call(itemgetter(np.s_[:, cell.place]))]
        else:
            chain = [call(itemgetter(self._labels[cell.place]))]
        if cell.reading is Reading.VECTOR:
            chain.append(call(methodcaller("map", itemgetter(cell.entry), na_action="ignore")))
        if cell.reading is Reading.TIME:
            chain.append(call(pd.to_datetime, utc=cell.zone is not None, format="ISO8601"))
            if cell.zone is not None:
                for method, zone in (("tz_convert", cell.zone), ("tz_localize", None)):
                    chain += [call(attrgetter("dt")), call(methodcaller(method, zone))]
            chain.append(call(methodcaller("sub", np.datetime64(0, "s"))))
        if cell.reading is Reading.DURATION:  # pandas takes a time of day only as text
            chain.append(call(methodcaller("astype", "string")))
        if cell.reading in (Reading.TIME, Reading.DURATION):
            chain += [call(pd.to_timedelta), call(methodcaller("div", _SECOND))]
        if cell.reading is Reading.TEXT:
            chain.append(call(methodcaller("astype", "string")))
        return chain + _as_column(object if _is_exact(cell) else float)


def _is_exact(node: Node) -> bool:
    return isinstance(node, Cell) and node.reading in (Reading.TEXT, Reading.INTEGER)


def _as_column(dtype: type) -> Chain:
    """From a series or an index, with NaN for every kind of missing cell."""
    as_array = methodcaller("to_numpy", dtype=dtype, na_value=np.nan)
    return [call(as_array), call(itemgetter(np.s_[:, None]))]
