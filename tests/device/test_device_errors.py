"""What a device cannot do is refused by name, and what is on the host stays there."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import tables
from sklearn.base import clone

import fastdisc as fd
from fastdisc._objectives.device import cross_entropy
from fastdisc._rows.containers import as_storage
from fastdisc._rows.pool import Pool

X, Y = tables.ordinary(classes=3)
Logit, Cv, Lda = fd.LogisticRegression, fd.LogisticRegressionCV, fd.LinearDiscriminantAnalysis
every_estimator = pytest.mark.parametrize("estimator", [Logit(), Cv(Cs=2), Lda()], ids=repr)


@every_estimator
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_cell_is_named(backend, estimator, value, word):
    model, bad = clone(estimator).fit(X, Y), X.copy()
    bad[317, 2], before = value, model.coef_
    sent = clone(model).set_params(device=backend.device)
    for call in (
        lambda: model.fit(backend.put(bad), Y),
        lambda: sent.fit(bad, Y),
        lambda: model.predict(backend.put(bad)),
    ):
        with pytest.raises(ValueError, match=f"{word} at row 317, column 2"):
            call()
    assert model.coef_ is before


@pytest.mark.parametrize(
    ("y", "weight", "message"),
    [
        (np.r_[Y[:-1], np.nan], None, "y contains NaN at row 399"),
        (Y + 0.5, None, "continuous"),
        (Y[:-1], None, "400 rows and 399 labels"),
        (0 * Y, None, "only one class"),
        (Y, np.r_[np.ones(399), -1], "negative at row 399"),
        (Y, np.zeros(400), "weight is zero"),
    ],
)
def test_bad_labels_and_weights(backend, y, weight, message):
    with pytest.raises(ValueError, match=message):
        Logit().fit(
            backend.put(X), backend.put(y), weight if weight is None else backend.put(weight)
        )


def test_bad_shapes(backend):
    for rows in (X[:, 0], X[:0], X[:, :0]):
        with pytest.raises(ValueError, match="must have rows and columns"):
            Logit().fit(backend.put(rows), Y)
    with pytest.raises(ValueError, match="Complex"):
        Logit().fit(backend.put(X + 0j), Y)
    with pytest.raises(ValueError, match="has 2 features"):
        Logit().fit(X, Y).predict(backend.put(X[:, :2]))


@pytest.mark.parametrize(
    "estimator",
    [
        fd.LinearSVC(),
        fd.LeastSquaresClassifier(),
        fd.QuadraticDiscriminantAnalysis(),
        fd.Perceptron(),
        fd.SGDClassifier(),
        fd.PairwiseRanker(),
        fd.OneVsOneClassifier(Logit()),
    ],
    ids=repr,
)
def test_an_estimator_without_a_device_path(backend, estimator):
    with pytest.raises(ValueError, match=r"X is on the device .* Only LogisticRegression"):
        clone(estimator).fit(backend.put(X), backend.put(Y))


def test_combinations_without_a_device_path(backend):
    basis = fd.basis.Polynomial(2)
    for estimator, name in [
        (Logit(l1_ratio=1), "L1"),
        (Cv(l1_ratios=[0, 1]), "L1"),
        (Lda(basis=basis), "basis"),
    ]:
        with pytest.raises(ValueError, match=f"{name}.* cannot be fitted on a device"):
            estimator.fit(backend.put(X), Y)
    with pytest.raises(ValueError, match="Only dense rows"):
        Logit(device=backend.device).fit(sp.csr_array(X), Y)
    with pytest.raises(ValueError, match="basis cannot score on a device"):
        Logit(basis=basis).fit(X, Y).predict(backend.put(X))
    with pytest.raises(ValueError, match="In batch 0: X is on the device"):
        Logit().fit(fd.Stream(lambda: [(backend.put(X), Y)]))
    with pytest.raises(ValueError, match="this call works on the host"):
        Logit(C=np.inf).fit(X, Y).summary(backend.put(X), Y)


def test_dask_is_refused(backend):
    da = pytest.importorskip("dask.array")
    with pytest.raises(ValueError, match="Dask collection cannot be fitted on a device"):
        Logit(device=backend.device).fit(da.from_array(X), Y)


@every_estimator
def test_mixed_devices(backend, estimator):
    strict = pytest.importorskip("array_api_strict")
    elsewhere = strict.asarray(Y, device=strict.Device("device2"))
    with pytest.raises(ValueError, match=r"y is on the device .*, but X is on the host"):
        clone(estimator).fit(X, backend.put(Y))
    with pytest.raises(ValueError, match=r"but device='cuda:7'"):
        clone(estimator).set_params(device="cuda:7").fit(backend.put(X), Y)
    if str(backend.device) != "cpu":
        with pytest.raises(ValueError, match=r"sample_weight is a.*device2.* Use one device"):
            clone(estimator).fit(backend.put(X), Y, elsewhere)


def test_a_device_without_float64():
    strict = pytest.importorskip("array_api_strict", "2.5")
    rows = strict.asarray(X.astype("f4"), device=strict.Device("no_float64"))
    with pytest.raises(ValueError, match="cannot compute in float64"):
        Logit().fit(rows, Y)


def test_a_missing_device(monkeypatch):
    for value in ("gpu", "cuda:x", 0):
        with pytest.raises(ValueError, match="device must be None, 'cpu', 'cuda' or 'cuda:N'"):
            Logit(device=value).fit(X, Y)
    assert Logit(device="cpu").fit(X, Y).route_[0] == "newton"
    for name in ("torch", "cupy"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ValueError, match="Import one of them first"):
        Logit(device="cuda").fit(X, Y)


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_a_gpu_that_is_not_there(name, monkeypatch):
    pytest.importorskip(name)
    monkeypatch.setitem(sys.modules, "cupy" if name == "torch" else "torch", None)
    with pytest.raises(ValueError, match=f"{name} cannot .* the device cuda:63"):
        Logit(device="cuda:63").fit(X, Y)


def test_cuda_by_name(backend, monkeypatch):
    if backend.module.__name__ == "cupy":
        monkeypatch.setitem(sys.modules, "torch", None)
    elif not str(backend.device).startswith("cuda"):
        pytest.skip("needs a GPU")
    for name in ("cuda", "cuda:0"):
        for rows in (X, backend.put(X)):
            assert Logit(device=name).fit(rows, Y).route_[0] == "constant"


def test_exhausted_memory(backend, monkeypatch):
    class OutOfMemoryError(RuntimeError):
        pass

    def allocate(device, *others):
        if device.name.startswith("cuda"):
            device.ones(1 << 37)
        raise OutOfMemoryError

    model = Logit().fit(X, Y)
    monkeypatch.setattr(cross_entropy, "by_class", allocate)
    for call in (lambda rows: model.fit(rows, Y), model.predict):
        with pytest.raises(MemoryError, match=r"The device .* has run out of memory"):
            call(backend.put(X))


def test_neither_library_is_imported_and_the_tag_stays_false():
    code = (
        "import sys, fastdisc as fd;"
        "fd.LogisticRegressionCV(Cs=1, cv=2).fit([[0], [1]] * 2, [0, 1] * 2);"
        "assert not {'torch', 'cupy', 'array_api_compat'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not any(kind().__sklearn_tags__().array_api_support for kind in (Logit, Cv, Lda))


def test_a_cpu_tensor_takes_the_hosts_kernels_without_a_copy():
    torch = pytest.importorskip("torch")
    rows = torch.tensor(X, dtype=torch.float32, requires_grad=True)
    assert as_storage(rows, Pool(1)).in_place().ctypes.data == rows.data_ptr()
    model = Logit().fit(rows, torch.tensor(Y))
    np.testing.assert_array_equal(model.coef_, Logit().fit(X.astype("f4"), Y).coef_)
    assert type(model.predict_proba(rows)) is np.ndarray
    assert model.score(rows.bfloat16(), Y) == pytest.approx(model.score(X, Y), abs=0.02)


def test_precision_settings_neither_change_nor_matter(backend):
    if (torch := backend.module).__name__ != "torch":
        pytest.skip("they are PyTorch's")
    rows = backend.put(X, "float32").requires_grad_()
    expected, before = Logit().fit(rows, Y), torch.get_float32_matmul_precision()
    try:
        torch.set_float32_matmul_precision("medium")
        with torch.autocast(backend.device.type, torch.bfloat16):
            found = Logit().fit(rows, Y)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision(before)
    np.testing.assert_array_equal(found.coef_, expected.coef_)
    assert not found.predict_proba(rows).requires_grad
