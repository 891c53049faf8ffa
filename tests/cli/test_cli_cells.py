"""Missing and untidy cells, between training and scoring."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.exceptions import DataConversionWarning

import fastdisc as fd

VALUES, LABELS = [0.5, np.nan, 2.5, 1.5] * 5, [0, 1, 1, 0] * 5


def test_a_missing_cell_in_a_lone_column_is_scored_and_nan_in_parquet_is_fitted(run):
    pq.write_table(pa.table({"x": VALUES, "y": LABELS}), "rows.parquet")
    assert run("train rows.parquet --target y -o m").status == 0
    (frame := pd.DataFrame({"x": VALUES})).to_csv("new.csv", index=False)
    assert run("predict m new.csv -o out.csv").status == 0
    assert pd.read_csv("out.csv").label.tolist() == fd.load("m").predict(frame).tolist()


def test_an_empty_row_is_not_left_unscored_in_silence(run):
    pd.DataFrame({"x": VALUES, "z": LABELS, "y": LABELS}).to_csv("rows.csv", index=False)
    assert run("train rows.csv --target y -o m").status == 0
    Path("new.csv").write_text("x,z\n1,1\n,\n2,0\n")
    status, _, errors = run("predict m new.csv -o out.csv")
    assert status == 0
    assert "passed over 1 empty row" in errors


@pytest.mark.parametrize(("raw", "clean"), [(" Ely", "Ely"), ("?", None)])
def test_a_level_that_only_cleaning_sets_apart_gets_a_warning(raw, clean):
    frames = [pd.DataFrame({"town": [own, "Rye"] * 5}) for own in (raw, clean)]
    for trained, scored in frames, frames[::-1]:
        model = fd.LogisticRegression().fit(trained, [0, 1] * 5)
        with pytest.warns(DataConversionWarning, match="counts as an unseen level"):
            model.predict(scored)
