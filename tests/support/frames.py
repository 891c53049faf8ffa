"""Random mixed tables, and their one-hot matrices from scikit-learn alone."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder


def mixed(n=600, classes=2, seed=0, levels=40):
    """Nested and rare levels, raw numbers and missing cells. Every class occurs."""
    rng = np.random.default_rng(seed)
    item = np.minimum(rng.zipf(1.3, n), rng.integers(1, levels + 1, n))
    shop = rng.integers(levels // 4 + 1, size=levels + 1)[item]
    frame = pd.DataFrame(
        {
            "item": [f"i{code}" for code in item],
            "price": rng.lognormal(size=n) * 10 ** rng.uniform(-1, 4),
            "shop": pd.Categorical([f"s{code}" for code in shop]),
            "day": [f"d{code}" for code in rng.integers(7, size=n)],
            "year": rng.integers(1990, 2020, n),
            "is_new": rng.random(n) < 0.3,
        }
    )
    scores = rng.normal(size=(levels + 1, classes))[item] + rng.gumbel(size=(n, classes))
    scores[:, 0] += np.log(frame.price) - np.log(frame.price).mean()
    y = scores.argmax(axis=1)
    y[:classes] = np.arange(classes)
    for name in ("price", "day"):
        frame.loc[rng.random(n) < 0.1, name] = None
    return frame, y


def one_hot(frame, categorical=()):
    """With its columns in the order of `Table`'s."""
    parts = []
    for name, column in frame.items():
        if pd.api.types.is_numeric_dtype(column) and name not in categorical:
            numbers = column.to_numpy(float)[:, None]
            parts.append(sp.csr_array(SimpleImputer(add_indicator=True).fit_transform(numbers)))
        else:
            parts.append(OneHotEncoder().fit_transform(column.to_numpy(object)[:, None]))
    return sp.csr_array(sp.hstack(parts))


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else matrix
