"""A container's memory limit, read from copies of the files that Linux keeps it in."""

import math

import numpy as np
import pytest
import scipy.sparse as sp

import fastdisc as fd
from fastdisc._rows import cgroups

V1 = "5:cpu:/other\n4:memory:/job/step\n0::/\n"


@pytest.fixture
def confine(tmp_path, monkeypatch):
    def confine(memberships, files):
        for name, text in {**files, "memberships": memberships}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        cgroups.memory_limit.cache_clear()

    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIPS", tmp_path / "memberships")
    yield confine
    cgroups.memory_limit.cache_clear()


@pytest.mark.parametrize(
    ("memberships", "files", "limit"),
    [
        ("0::/", {"memory.max": 500}, 500),
        ("0::/", {"memory.max": "max"}, math.inf),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": 700}, 700),
        ("0::/job/step", {"job/step/memory.max": 600, "other/memory.max": 1}, 600),
        (V1, {"memory/memory.limit_in_bytes": 300}, 300),
        (
            V1,
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/job/step/memory.limit_in_bytes": 400,
                "memory/other/memory.limit_in_bytes": 1,
            },
            400,
        ),
        ("", {}, math.inf),
    ],
)
def test_the_least_limit_of_the_group_and_those_above_it(confine, memberships, files, limit):
    confine(memberships, files)
    assert cgroups.memory_limit() == limit


def test_a_guard_uses_the_limit(confine):
    confine("0::/", {"memory.max": 300_000_000})
    with pytest.raises(ValueError, match=r"has 0\.3 GB of memory"):
        fd.LogisticRegression().fit(sp.eye_array(4, 2_000_000), np.arange(4) % 2)
