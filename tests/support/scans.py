"""What a scan of a table yields, and what it means for its fit to be that of a frame."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.base import clone


def gathered(scan, part="X"):
    return np.concatenate([getattr(batch, part) for batch in scan])


def columns_of(scan):
    tables = [batch.X for batch in scan._as_frames()]
    return pa.concat_tables(tables, promote_options="permissive").to_pydict()


def assert_same_model(model, X, y, basis=None, **fit_params):
    expected = clone(model).set_params(basis=basis).fit(X, y, **fit_params)
    assert model.classes_.tolist() == expected.classes_.tolist()
    if getattr(expected, "basis_", None) is not None:
        names = (list(each.basis_.get_feature_names_out()) for each in (model, expected))
        assert next(names) == next(names)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-7)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=2e-3)
