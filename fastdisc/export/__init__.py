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
    """Writes a fitted model as one query that scores every row of a table.

    Parameters
    ----------
    model : fitted estimator
        The model to export.
    table : str or tuple of str
        One name, which is quoted as it is, or the parts of one, such as ``(schema, name)``. It has
        the columns of the fit; those of an array are x0, x1 and so on.
    dialect : str, default="duckdb"
        One of sqlglot's. Only "duckdb", "postgres" and "sqlite" are run by the tests.
    keep : column names, default=()
        Columns of the table, such as its key, to put before the outputs.
    offset : column names or None, default=None
        The column that holds the offset, or one for each of more than two classes.

    Returns
    -------
    str
        A ``WITH ... SELECT``, which can be the body of a view. It gives `label` and
        `proba_<class>`. A model without probabilities gives `score`, or `score_<class>` for more
        than two classes, and a ranker `score` alone. With many labels a row, each has a `label_<k>`
        of 0 or 1.

    Notes
    -----
    NULL is a missing cell; where the model would refuse one, the row's outputs are NULL. A category
    with over 24 levels becomes a join to a list of values. Levels match by the column's collation,
    except in SQLite and MySQL, so under one that ignores case "Yes" is taken for "yes". Names that
    differ only in case are refused, except for PostgreSQL.

    - DuckDB takes durations as intervals, and embeddings as lists.
    - PostgreSQL takes intervals and arrays, at most 1,664 columns in a step, and names of up to 63
      bytes.
    - SQLite needs its mathematical functions, from version 3.35. It takes times as ISO 8601 text in
      UTC or at a fixed offset, durations as seconds, embeddings as JSON text, and at most 2,000
      columns in a step.
    - Other dialects refuse dates, durations and embeddings. They need NULL in place of NaN, and may
      reorder the rows, so keep a key.
    """
    with _from_the_extra():
        from fastdisc.export._sql.query import query_of

    return query_of(model, table, dialect, keep, offset)


def to_onnx(model: Any, *, dtype: Any = np.float64, missing: str | None = None) -> ModelProto:
    """Writes a fitted model as an ONNX graph, of opset 20 and opset 4 of ``ai.onnx.ml``.

    Parameters
    ----------
    model : fitted estimator
        The model to export.
    dtype : np.float64 or np.float32, default=np.float64
        The type of the measured numbers that go in, and of the probabilities. Codes, times, binned
        columns and the arithmetic stay float64.
    missing : str or None, default=None
        ONNX has no missing text, so this stands for it. None is "", or ``"<missing>"`` for a model
        that has "" as a level.

    Returns
    -------
    onnx.ModelProto
        Its outputs are `label`, and `probabilities` or else `scores`; a ranker has only `scores`.
        An output whose name a column has taken gains an underscore. The metadata `classes` lists
        the classes as JSON.

    Notes
    -----
    A model that was fitted to an array has the one input `X`, and one with an offset also `offset`.
    A table has an input of shape (rows, 1) for each column that is used, which `onnx_inputs` makes
    from a frame:

    - Numbers, booleans, and categories that are numbers: double, with NaN for missing.
    - Text: string.
    - Integer codes from 2^53: int64, with -2^63 for missing.
    - Dates and times: double, as seconds since 1970, in UTC if they have a zone.
    - Durations: double, as seconds.
    - Embeddings: double of shape (rows, length), with a row of NaN for missing.
    """
    with _from_the_extra():
        from fastdisc.export._onnx.model import model_of

    return model_of(model, dtype, missing)


def onnx_inputs(exported: ModelProto, X: Any, *, offset: Any = None) -> dict[str, np.ndarray]:
    """Makes the inputs of a model from `to_onnx`.

    Parameters
    ----------
    exported : onnx.ModelProto
        What `to_onnx` returned.
    X : frame, list of dicts or array
        The rows to score.
    offset : array, optional
        For a model that was fitted with one.

    Returns
    -------
    dict
        An array for each input, to pass to the runtime.
    """
    with _from_the_extra():
        from fastdisc.export._onnx.feeds import feeds_of

    return feeds_of(exported, X, offset)


def to_sklearn(model: Any) -> Any:
    """A fitted scikit-learn estimator with the same predictions, which unpickles without fastdisc.

    It is for scoring: it has the weights but not the fit's arguments, so a refit gives another
    model.

    Parameters
    ----------
    model : fitted estimator
        The model to export.

    Returns
    -------
    scikit-learn estimator
        A `LogisticRegression`, a `LinearSVC` if there are no probabilities, or for a ranker a
        `LinearRegression`. QDA, one-vs-one by vote, and one-vs-rest with probabilities or many
        labels become scikit-learn's class of that name. With a basis it ends a `Pipeline`, which
        reads its input with pandas.

    Notes
    -----
    QDA's `rotations_` and `scalings_` give the same scores, but are not eigenvectors and
    eigenvalues. scikit-learn's one-vs-rest gives NaN for a row whose scores are all below -745.
    """
    from fastdisc.export._sklearn.estimators import estimator_of

    with _from_the_extra():
        return estimator_of(model)
