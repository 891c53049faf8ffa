"""What the tests of the command line share."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 3))
Y = np.array([-1, 2, 5])[(2 * X + RNG.gumbel(size=X.shape)).argmax(axis=1)]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        return dict(line.split() for line in self.out.splitlines())

    @property
    def numbers(self):
        return np.loadtxt(self.out.splitlines())


def write(name, X, y=Y, base=1):
    rows = (" ".join(f"{j}:{value}" for j, value in enumerate(row, base)) for row in X.tolist())
    Path(name).write_text("".join(f"{label} {row}\n" for label, row in zip(y, rows, strict=True)))
