"""A small table whose last rows hold what no earlier row does."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

import fastdisc as fd

N = 1200


def shop(n=N, seed=0):
    """The last rows alone have the city "Zug" and a missing age; the first have no note."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, n),
            "visits": rng.poisson(3, n),
            "city": rng.choice(["Ayr", "Bath", "Cork", None], n),
            "plan": pd.Categorical(
                rng.choice(["low", "mid", "top"], n), ["top", "mid", "low"], True
            ),
            "note": np.where(np.arange(n) < n // 3, None, rng.choice(["a", "b"], n)),
            "when": pd.Timestamp("2021-01-01") + pd.to_timedelta(np.arange(n) * 7 % 9000, "h"),
        }
    )
    score = (frame.age - 50) / 20 + (frame.city == "Bath") - (frame.plan == "top")
    y = (score + rng.logistic(size=n) > 0).to_numpy() * 1
    frame.loc[n - 9 :, "city"], frame.loc[n - 3 :, "age"] = "Zug", np.nan
    return frame, y


FRAME, Y = shop()


def assert_same(model, expected, frame=FRAME, atol=1e-5):
    assert_array_equal(
        model.basis_.get_feature_names_out(), expected.basis_.get_feature_names_out()
    )
    assert_array_equal(model.feature_names_in_, expected.feature_names_in_)
    assert_allclose(model.decision_function(frame), expected.decision_function(frame), atol=atol)


def exact(**options):
    return fd.LogisticRegression(tol=1e-15, **options)
