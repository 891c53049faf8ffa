import io
import json
import os
import pickle
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError

import fastdisc as fd

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 3))
Y = (X + RNG.gumbel(size=X.shape)).argmax(axis=1)
REFUSAL = "not a fastdisc model file, or is truncated or damaged"
ONLINE = [
    fd.Perceptron(average=True),
    fd.SGDClassifier("log_loss"),
    fd.SGDClassifier(learning_rate="invscaling", alpha=0.1, average=True),
]


@pytest.fixture
def model():
    return fd.LogisticRegression().fit(X, Y)


@pytest.fixture
def path(tmp_path, model):
    """A file that holds `model`."""
    fd.save(model, tmp_path / "saved.model")
    return tmp_path / "saved.model"


def round_trip(model, path, metadata=None):
    fd.save(model, path, metadata)
    return fd.load(path)


def rewrite(path, edit=lambda description: None, members=()):
    """Changes the file's content and keeps its checksums valid."""
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    description = json.loads(contents["model.json"])
    edit(description)
    contents["model.json"] = json.dumps(description)
    contents.update(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def everything(model):
    """An online model's parameters, attributes and training state."""
    return {"coef_": model.coef_, "metadata_": {}, **vars(model), "_learner": vars(model._learner)}


@pytest.mark.parametrize(
    "fit",
    [
        lambda: fd.PairwiseRanker().fit(X, Y, qid=np.arange(90) % 9),
        lambda: fd.PairwiseRanker("logistic", C=np.inf).fit(sp.csr_matrix(X), Y),
        lambda: fd.PairwiseRanker(solver="sgd", step=0.5).fit_pairs(X, [[0, 1], [2, 3]]),
    ],
)
def test_a_ranker_comes_back_whole(fit, path):
    model = fit()
    loaded = round_trip(model, path)
    np.testing.assert_equal(vars(loaded), vars(model) | {"metadata_": {}})
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    rewrite(path, lambda d: d["attributes"].update(n_features_in_=4))
    with pytest.raises(ValueError, match="do not match"):
        fd.load(path)


@pytest.mark.filterwarnings("ignore:The perceptron stopped")
@pytest.mark.parametrize("estimator", ONLINE, ids=str)
def test_an_online_fit_comes_back_whole_and_warm_starts_alike(estimator, path):
    labels = np.array(["ash", "birch", "cedar"])[Y]
    model = clone(estimator).set_params(max_iter=3, tol=None, warm_start=True).fit(X, labels)
    loaded = round_trip(model, path)
    np.testing.assert_equal(everything(loaded), everything(model))
    np.testing.assert_array_equal(loaded.fit(X, labels).coef_, model.fit(X, labels).coef_)
    assert loaded.t_ == 6 * len(X) + 1


@pytest.mark.parametrize("estimator", ONLINE, ids=str)
@pytest.mark.parametrize("is_wide", [False, True])
def test_partial_fit_resumes_as_if_never_saved(estimator, is_wide, path):
    rows, labels = X, Y
    if is_wide:  # a chunk of fewer values than columns leaves coef_ to its first reader
        rows, labels = sp.csr_matrix(X.clip(0)), Y % 2
        rows.resize(len(X), 1000)
    unsaved, model = clone(estimator), clone(estimator)
    for chunk in np.split(np.arange(len(X)), 3):
        unsaved.partial_fit(rows[chunk], labels[chunk], np.unique(labels))
        model = round_trip(model.partial_fit(rows[chunk], labels[chunk], np.unique(labels)), path)
    np.testing.assert_equal(vars(model._learner), vars(unsaved._learner))
    np.testing.assert_array_equal(model.coef_, unsaved.coef_)
    np.testing.assert_array_equal(model.intercept_, unsaved.intercept_)


@pytest.mark.parametrize("estimator", ONLINE, ids=str)
@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("table", lambda table: table[:-1]),
        ("table", lambda table: table[:, :2]),
        ("table", np.ravel),
        ("table", np.asfortranarray),
        ("table", lambda table: table.astype(np.float32)),
        ("table", lambda table: table * np.nan),
        ("bias", lambda bias: bias[:, :-1]),
        ("totals", lambda totals: totals[:-1]),
        ("totals", np.negative),
    ],
)
def test_damaged_state_arrays_are_refused(estimator, part, damage, path):
    model, array = clone(estimator).partial_fit(X, Y, [0, 1, 2]), io.BytesIO()
    fd.save(model, path)
    np.save(array, damage(getattr(model._learner, part)))
    rewrite(path, lambda d: d["state"].update({part: {"array": "bad"}}), {"bad": array.getvalue()})
    with pytest.raises(ValueError, match=REFUSAL):
        fd.load(path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda d: d["state"].pop("totals"),
        lambda d: d["state"].update(table=[[0.0]]),
        lambda d: d["state"].update(is_averaged=False),
        lambda d: d["state"].update(unknown=1),
        lambda d: d.update(state=[]),
    ],
)
def test_a_damaged_state_description_is_refused(edit, path):
    fd.save(fd.SGDClassifier("log_loss").partial_fit(X, Y, [0, 1, 2]), path)
    rewrite(path, edit)
    with pytest.raises(ValueError, match=REFUSAL):
        fd.load(path)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-1, 1], np.int8),
        np.array([0, 2**53 + 1, 2**64 - 1], np.uint64),
        np.array([-3, 0, 7], np.float32),
        np.array(["", "café", "猫"]),
        np.array(["a", "b", "c"], object),
        np.array([b"a", b"\xff"]),
        np.array([b"a", b"\xff"], object),
        np.array([1, 10**30], object),
        np.array(["2020-01-01", "2021-06-30"], "datetime64[ns]"),
        np.array([1, 2], "timedelta64[D]"),
        np.array([date(2020, 1, 1), date(2021, 6, 30)]),
        np.array([datetime(2020, 1, 1, 8), datetime(2020, 1, 1, 9, 0, 0, 1)]),
        pd.date_range("2020-01-01", periods=3, freq="ns", tz="Asia/Tokyo").to_numpy(object),
        np.array([pd.Timestamp("2020-01-01"), pd.Timestamp("2021-06-30")]),
        np.array([Decimal("0.10"), Decimal("0.25")]),
        np.fromiter([(1, "a"), (1, "b")], object),
    ],
    ids=lambda labels: f"{labels.dtype}-{type(labels[0]).__name__}",
)
def test_labels_and_every_attribute_come_back(labels, path):
    model = fd.LogisticRegression().fit(X, labels[Y % len(labels)])
    loaded = round_trip(model, path)
    np.testing.assert_equal(vars(loaded), vars(model) | {"metadata_": {}})
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert list(map(type, loaded.classes_)) == list(map(type, labels))


def test_a_frames_names_are_still_checked(path):
    frame = pd.DataFrame(X, columns=["a", "b", "ç"])
    loaded = round_trip(fd.LogisticRegression().fit(frame, Y), path)
    assert loaded.feature_names_in_.tolist() == ["a", "b", "ç"]
    with pytest.raises(ValueError, match="same order"):
        loaded.predict(frame[["b", "a", "ç"]])


@pytest.mark.parametrize(
    "parameters",
    [
        {"C": np.inf, "fit_intercept": False, "random_state": 3},
        {"C": np.float32(0.1), "penalty": "l2", "class_weight": "balanced"},
        {"penalty": None, "class_weight": {0: 2.5, np.int64(1): 1}},
    ],
)
def test_parameters_come_back(parameters, path):
    model = fd.LogisticRegression(**parameters).fit(X, Y)
    assert round_trip(model, path).get_params() == model.get_params()


@pytest.mark.parametrize("kind", [np.random.RandomState, np.random.Generator])
@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_random_state_resumes_where_it_was(kind, bits, path):
    model = fd.LogisticRegression(random_state=kind(getattr(np.random, bits)(1))).fit(X, Y)
    assert round_trip(model, path).random_state.random() == model.random_state.random()


def test_metadata_comes_back_and_is_kept_until_replaced(model, path):
    metadata = {
        "float": [1.5, np.nan, -np.inf, None, True],
        "array": np.arange(6).reshape(2, 3),
        7: {(1, 2): {"tuple": "a key that is also a tag"}},
        "times": [np.datetime64("2020-01-01"), np.timedelta64(5, "ns")],
    }
    loaded = round_trip(round_trip(model, path, metadata), path)
    assert repr(loaded.metadata_) == repr(metadata)
    assert not hasattr(model, "metadata_")
    assert round_trip(loaded, path, {"new": 1}).metadata_ == {"new": 1}


def test_mostly_zero_weights_stay_small(path):
    wide = sp.csr_matrix(X)
    wide.resize(len(X), 200_000)
    model = fd.LogisticRegression().fit(wide, Y)
    loaded = round_trip(model, path)
    assert path.stat().st_size < model.coef_.nbytes / 500
    np.testing.assert_array_equal(loaded.coef_, model.coef_)
    assert loaded.coef_.flags.f_contiguous  # or each sparse prediction would copy the weights


def test_what_a_file_cannot_hold_is_refused_and_the_old_file_stays(model, path):
    class LogisticRegression(fd.LogisticRegression):
        pass

    before = path.read_bytes()
    for foreign in (DummyClassifier(), LogisticRegression()):
        with pytest.raises(TypeError, match=r"own estimators.*joblib"):
            fd.save(foreign.fit(X, Y), path)
    with pytest.raises(TypeError, match=r"metadata.*function.*joblib"):
        fd.save(model, path, {"f": lambda: 0})
    with pytest.raises(TypeError, match="metadata must be a dict"):
        fd.save(model, path, "a note")
    with pytest.raises(TypeError, match=r"class_weight.*function.*joblib"):
        fd.save(model.set_params(class_weight=lambda: 0), path)
    with pytest.raises(NotFittedError):
        fd.save(fd.LogisticRegression(), path)
    assert path.read_bytes() == before


def test_truncated_and_foreign_files_are_refused(model, path):
    whole, arrays = path.read_bytes(), io.BytesIO()
    np.savez(arrays, coef=model.coef_)
    truncated = [whole[:size] for size in [*range(0, len(whole), 97), len(whole) - 1]]
    for content in [*truncated, b"1 1:0.5\n", pickle.dumps(model), arrays.getvalue()]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=rf"saved\.model is {REFUSAL}"):
            fd.load(path)


def test_a_changed_byte_is_refused_or_changes_nothing(model, path):
    whole, refusals = path.read_bytes(), []
    for position in range(0, len(whole), 3):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            np.testing.assert_equal(vars(fd.load(path)), vars(model) | {"metadata_": {}})
        except ValueError as error:
            refusals.append(str(error))
    assert refusals
    assert all(REFUSAL in refusal for refusal in refusals)


def test_a_damaged_array_header_is_refused(path):
    with zipfile.ZipFile(path) as archive:
        array = archive.read("arrays/0.npy")
    rewrite(path, members={"arrays/0.npy": array.replace(b"}", b"(", 1)})
    with pytest.raises(ValueError, match=REFUSAL):
        fd.load(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.update(version=2), "format 2, from a newer version.*Upgrade"),
        (lambda d: d.update(format="other"), "its format is 'other'"),
        (lambda d: d.update(estimator="Future"), "'Future' is unknown, perhaps from a newer"),
        (lambda d: d.update(metadata={"set": []}), "unknown kind 'set'"),
        (lambda d: d["attributes"].update(n_features_in_=4), "do not match"),
        (lambda d: d["attributes"].update(predict=1), "other than fitted attributes"),
        (lambda d: d["attributes"].pop("coef_"), REFUSAL),
    ],
)
def test_a_description_that_cannot_be_used_is_refused(edit, message, path):
    rewrite(path, edit)
    with pytest.raises(ValueError, match=message):
        fd.load(path)


def test_loading_never_runs_code(path):
    marker = path.with_name("marker")

    class Touch:
        def __reduce__(self):
            return marker.touch, ()

    array = io.BytesIO()
    np.save(array, np.array([Touch()]), allow_pickle=True)
    rewrite(path, members={"arrays/0.npy": array.getvalue()})
    for content in (path.read_bytes(), pickle.dumps(Touch())):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=REFUSAL):
            fd.load(path)
    assert not marker.exists()
    pickle.loads(content)
    assert marker.exists()


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
def test_a_save_that_fails_half_way_leaves_the_old_file(failure, model, path, monkeypatch):
    def fail(file, *_, **__):
        file.write(b"half")
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(type(failure)):
        fd.save(model, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_bad_destinations_are_named(model, tmp_path):
    for folder in (tmp_path, f"{tmp_path}/new/"):
        with pytest.raises(IsADirectoryError, match="names a folder"):
            fd.save(model, folder)
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        fd.save(model, tmp_path / "absent" / "model")


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_read_only_destination_is_refused(in_folder, model, path, monkeypatch):
    locked = path.parent if in_folder else path
    # File modes would not stop an administrator's account.
    monkeypatch.setattr(os, "access", lambda place, _: not locked.samefile(place))
    with pytest.raises(PermissionError, match=f"{locked.name} is read-only"):
        fd.save(model, path)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, modes and pipes")
def test_links_modes_and_pipes_survive_a_save(model, path):
    link, pipe = path.with_name("link"), path.with_name("pipe")
    link.symlink_to(path)
    path.chmod(0o600)
    fd.save(model, link, {"by": "link"})
    assert fd.load(path).metadata_ == {"by": "link"}
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as reader:
        content = reader.submit(pipe.read_bytes)
        fd.save(model, pipe, {"by": "pipe"})
    path.write_bytes(content.result())
    assert pipe.is_fifo()
    assert fd.load(path).metadata_ == {"by": "pipe"}
