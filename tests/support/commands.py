"""What the tests of the command line share."""

import csv
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 3))
Y = np.array([-1, 2, 5])[(2 * X + RNG.gumbel(size=X.shape)).argmax(axis=1)]


def orders(n_rows=200, seed=0):
    """A table with ids, codes, text, dates and missing cells, and the label "outcome"."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"{row:04d}" for row in range(n_rows)],
            "price": rng.lognormal(size=n_rows).round(2),
            "shop": rng.choice(["north", "south", "web, app"], n_rows),
            "zip": rng.choice([10, 20, 30, 40], n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=n_rows), "D"),
        }
    )
    scores = frame.price - 2 * (frame.shop == "south") - (frame.zip == 20)
    frame["outcome"] = np.where(scores + rng.logistic(size=n_rows) > 0, "returned", "kept")
    frame.loc[::9, "price"] = np.nan
    return frame


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        return dict(line.split() for line in self.out.splitlines())

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.reader(io.StringIO(self.out, newline="")))

    @property
    def words(self):
        """Each line, with one space between its words."""
        assert self.status == 0, self.err
        return [" ".join(line.split()) for line in self.out.splitlines()]

    @property
    def numbers(self):
        return np.loadtxt(self.out.splitlines())


def write(name, X, y=Y, base=1):
    rows = (" ".join(f"{j}:{value}" for j, value in enumerate(row, base)) for row in X.tolist())
    Path(name).write_text("".join(f"{label} {row}\n" for label, row in zip(y, rows, strict=True)))
