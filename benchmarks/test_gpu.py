"""Fits of rows that lie on a GPU, beside torch.optim.LBFGS. `make gpu` runs them."""

import math
import time
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
import workloads
from report import OURS

import fastdisc as fd

EXACT, QUALITY = 1e-7, 1e-6
_LONGEST_PEER, _MOST_IDLE_EVALUATIONS = 120, 50
CASES = {
    "gpu-dense": lambda shrink: workloads.dense(20_000_000 // shrink, 128),
    "gpu-embeddings": lambda shrink: workloads.embeddings(1_280_000 // shrink, 1024, 1000),
}
#: The type of the peer's arrays, and the precision of its float32 products.
PRECISIONS = {
    "TF32": ("float32", "high"),
    "float32": ("float32", "highest"),
    "float64": ("float64", "highest"),
}


class _Finished(Exception):
    pass


def _loss(torch, X, y, coef, intercept):
    scores, losses = torch.addmm(intercept, X, coef.T), torch.nn.functional
    if len(coef) > 1:
        return losses.cross_entropy(scores, y, reduction="sum")
    return losses.binary_cross_entropy_with_logits(scores[:, 0], y.to(X.dtype), reduction="sum")


def _exact(torch, X, y, coef, intercept):
    """The objective in float64, and the most that it can still fall, by PyTorch alone."""
    point = [torch.as_tensor(each).to(X.device).detach().double() for each in (coef, intercept)]
    coef, intercept = (each.clone().requires_grad_() for each in point)
    total = coef.square().sum() / 2
    total.backward()
    for rows, labels in zip(X.split(1 << 17), y.split(1 << 17), strict=True):
        (part := _loss(torch, rows.double(), labels, coef, intercept)).backward()
        total = total.detach() + part.detach()
    return total.item(), (coef.grad.square().sum() + intercept.grad.square().sum()).item() / 2


def _lbfgs(torch, X, y, n_outputs, distance, lowest, patience):
    """The seconds until some evaluated point is within `QUALITY`, and the least distance seen.

    The clock stops while a point is checked, so the peer needs no stopping rule of its own.
    """
    point = [X.new_zeros(n_outputs, X.shape[1]), X.new_zeros(n_outputs)]
    coef, intercept = (each.requires_grad_() for each in point)
    endless = {"max_iter": 10**6, "tolerance_grad": 0, "tolerance_change": 0}
    optimiser = torch.optim.LBFGS(point, history_size=10, line_search_fn="strong_wolfe", **endless)
    seconds, least, idle, found = 0.0, math.inf, 0, math.inf

    def closure():
        nonlocal seconds, started, least, idle, found
        optimiser.zero_grad()
        (
            value := (_loss(torch, X, y, coef, intercept) + coef.square().sum() / 2) / len(X)
        ).backward()
        excess = value.item() * len(X) / lowest - 1
        seconds += time.perf_counter() - started
        least, idle = (excess, 0) if excess < least else (least, idle + 1)
        is_over = seconds > patience or idle > _MOST_IDLE_EVALUATIONS
        if is_over or (excess < 10 * QUALITY and not idle):
            found = min(found, distance(coef, intercept))
        if is_over or found <= QUALITY:
            raise _Finished
        started = time.perf_counter()
        return value

    _loss(torch, X, y, coef, intercept).backward()  # loads the kernels
    torch.cuda.synchronize()
    started = time.perf_counter()
    try:
        optimiser.step(closure)
    except _Finished:
        return seconds, found
    return seconds, min(found, distance(coef, intercept))


@pytest.mark.parametrize("case", [pytest.param(c, marks=pytest.mark.case(c)) for c in CASES])
def test_fit(case, shrink, measure, note, missing):
    if find_spec("torch") is None or not (torch := import_module("torch")).cuda.is_available():
        missing("PyTorch with a GPU")
    X, y = CASES[case](shrink)
    X, y = torch.from_numpy(X.astype(np.float32, copy=False)).cuda(), torch.from_numpy(y).cuda()
    tight = fd.LogisticRegression(tol=1e-16 if case == "gpu-dense" else 1e-11).fit(X, y)
    lowest, room = _exact(torch, X, y, tight.coef_, tight.intercept_)
    assert room < 1e-9 * lowest

    def distance(coef, intercept):
        return _exact(torch, X, y, coef, intercept)[0] / lowest - 1

    model = fd.LogisticRegression().fit(X, y)
    row = measure(
        OURS,
        lambda: model.fit(X, y),
        distance=lambda fitted: distance(fitted.coef_, fitted.intercept_),
        passes=model.n_passes_,
    )
    assert row.distance < EXACT
    patience = _LONGEST_PEER
    for name, (dtype, precision) in PRECISIONS.items():
        torch.set_float32_matmul_precision(precision)
        problem = X.to(getattr(torch, dtype)), y, len(tight.coef_), distance, lowest
        seconds, found = _lbfgs(torch, *problem, patience)
        if is_close := found <= QUALITY:
            patience = seconds
        label = f"torch.optim.LBFGS, {name}{'' if is_close else ' (not close enough)'}"
        note(label, seconds, found, is_rival=is_close)
