"""A fitted model in forms that run without fastdisc: SQL, ONNX and scikit-learn.

Each raises ValueError, naming the cause, for a model or basis that its target cannot express.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["onnx_inputs", "to_onnx", "to_sklearn", "to_sql"]


@contextmanager
def _from_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"This export needs {error.name}: pip install 'fastdisc[export]'."
        raise ModuleNotFoundError(message, name=error.name) from None


def to_sql(
    model: Any,
    table: str | Sequence[str],
    dialect: str = "duckdb",
    *,
    keep: str | Sequence[str] = (),
    offset: str | Sequence[str] | None = None,
) -> str:
    """One query that scores every row of `table`.

    It gives `label` and `proba_<class>`. A model without probabilities gives `score`, or
    `score_<class>` for more than two classes, and a ranker gives `score` alone.

    Parameters
    ----------
    table : str or tuple of str
        One name, which is quoted as it is, or the parts of one, such as ``(schema, name)``. It has
        the columns of the fit; those of an array are x0, x1 and so on.
    dialect : str, default="duckdb"
        One of sqlglot's, such as "postgres", "sqlite" or "bigquery".
    keep : column names, default=()
        Columns of the table, such as its key, to put before the outputs.
    offset : column names or None, default=None
        The column that holds the offset, or one for each of more than two classes.
    """
    with _from_the_extra():
        from fastdisc.export._sql.query import query_of

    return query_of(model, table, dialect, keep, offset)


def to_onnx(model: Any, *, dtype: Any = np.float64, missing: str | None = None) -> ModelProto:
    """An ONNX model whose outputs are `label`, and `probabilities` or else `scores`.

    A table has an input of shape (n, 1) for each column that is used; an array is the one input X.
    `onnx_inputs` makes those from a frame.

    Parameters
    ----------
    dtype : np.float64 or np.float32, default=np.float64
        The type of the numbers that go in and come out. The arithmetic is float64 either way.
    missing : str or None, default=None
        ONNX has no missing text, so this stands for it. None is "", or "<missing>" for a model
        that has "" as a level.
    """
    with _from_the_extra():
        from fastdisc.export._onnx.model import model_of

    return model_of(model, dtype, missing)


def onnx_inputs(exported: ModelProto, X: Any, *, offset: Any = None) -> dict[str, np.ndarray]:
    """What to feed a model from `to_onnx`, for a frame, a list of dicts or an array."""
    with _from_the_extra():
        from fastdisc.export._onnx.feeds import feeds_of

    return feeds_of(exported, X, offset)


def to_sklearn(model: Any) -> Any:
    """A fitted scikit-learn estimator with the same predictions, which unpickles without fastdisc.

    A model with a basis gives a `Pipeline`, which reads its input with pandas.
    """
    from fastdisc.export._sklearn.estimators import estimator_of

    with _from_the_extra():
        return estimator_of(model)
