"""Reading an svmlight file that is in the page cache."""

from functools import partial

import pytest
import workloads
from report import OURS
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import fastdisc as fd

_READERS = {OURS: fd.io.load_svmlight, "scikit-learn": load_svmlight_file}


@pytest.fixture(scope="module")
def path(shrink, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("svmlight") / "rows.svm")
    dump_svmlight_file(*workloads.sparse(60_000 // shrink), path)
    return path


@pytest.mark.case("svmlight")
@pytest.mark.parametrize("name", _READERS)
def test_read(name, path, measure):
    measure(name, partial(_READERS[name], path), is_rival=name != OURS)
