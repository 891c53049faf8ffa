import numpy as np
import pytest
from sklearn import model_selection as selection
from sklearn.base import clone
from test_model_files import REFUSAL, X, Y, rewrite, round_trip

import fastdisc as fd

GROUPS = np.arange(90) % 4
SPLITTERS = [
    selection.KFold(3, shuffle=True, random_state=1),
    selection.StratifiedKFold(3, shuffle=True, random_state=np.random.RandomState(2)),
    selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=3),
    selection.RepeatedStratifiedKFold(n_splits=2, n_repeats=3, random_state=4),
    selection.ShuffleSplit(2, test_size=0.3, random_state=5),
    selection.StratifiedShuffleSplit(2, train_size=50, random_state=6),
    selection.TimeSeriesSplit(2, gap=3, max_train_size=40),
    selection.PredefinedSplit(np.arange(90) % 3 - 1),
    selection.LeaveOneOut(),
    selection.LeavePOut(1),
    selection.GroupKFold(2),
    selection.StratifiedGroupKFold(2),
    selection.GroupShuffleSplit(2, random_state=7),
    selection.LeaveOneGroupOut(),
    selection.LeavePGroupsOut(2),
]


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_a_loaded_model_makes_the_same_folds(cv, tmp_path):
    groups = GROUPS if "Group" in type(cv).__name__ else None
    model = fd.LogisticRegressionCV(Cs=[1], cv=cv).fit(X, Y, groups=groups)
    loaded = round_trip(model, tmp_path / "model")
    assert type(loaded.cv) is type(cv)
    np.testing.assert_array_equal(
        *(clone(each).fit(X, Y, groups=groups).scores_ for each in (model, loaded))
    )


def test_inside_a_wrapper(tmp_path):
    model = fd.OneVsRestClassifier(fd.LogisticRegressionCV(Cs=[1], cv=selection.KFold(4)))
    assert round_trip(model.fit(X, Y), tmp_path / "model").estimators_[0].cv.n_splits == 4


def test_a_subclass_is_left_to_joblib(tmp_path):
    class KFold(selection.KFold):
        pass

    with pytest.raises(TypeError, match=r"Cannot save cv.*joblib"):
        fd.save(fd.LogisticRegressionCV(Cs=[1], cv=KFold()).fit(X, Y), tmp_path / "model")


def test_a_file_can_name_nothing_but_a_splitter(tmp_path):
    fd.save(fd.LogisticRegressionCV(Cs=[1]).fit(X, Y), path := tmp_path / "model")
    cv = {"splitter": {"dict": [["name", "GridSearchCV"], ["arguments", {"dict": []}]]}}
    rewrite(path, lambda description: description["parameters"].update(cv=cv))
    with pytest.raises(ValueError, match=f"{REFUSAL}: its splitter 'GridSearchCV' is unknown"):
        fd.load(path)
