"""The pair loop, the sweep, the rules and `verify`, beside the reference."""

import exact_ranking as exact
import numpy as np
import pytest
import scipy.sparse as sp

import fastdisc as fd
from fastdisc import reference
from fastdisc._kernels.ranking import pair_loop, sweep
from fastdisc._objectives.penalty import Penalty
from fastdisc._objectives.ranking.objective import RankingObjective
from fastdisc._objectives.ranking.pairs import PairLoss
from fastdisc._objectives.ranking.preferences import Queries
from fastdisc._rows.containers import as_storage
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool

LOSSES = {
    "squared_hinge": PairLoss(pair_loop.SQUARED_HINGE, 1.0),
    "hinge": PairLoss(pair_loop.HINGE, 1.0),
    "logistic": PairLoss(pair_loop.LOGISTIC, 0.0),
}
STORAGES = [np.asarray, np.float32, sp.csr_array]
MODELS = [
    *({"loss": loss} for loss in LOSSES),
    {"loss": "hinge", "margin": 0.3, "C": 5.0, "algorithm": "sorted"},
    {"C": np.inf},
    {"solver": "sgd", "max_iter": 4, "margin": 0},
    {"solver": "gd", "max_iter": 4, "step": 0.01},
]
unsettled = pytest.mark.filterwarnings("ignore:Pairs were still misordered")


def fast_results(X, y, sizes, weight, algorithm, loss, w, direction):
    x, direction = (np.append(vector, 0.0)[:, None] for vector in (w, direction))
    with Pool(2) as pool:
        rows = MemoryRows(as_storage(X, pool), pool)
        queries = Queries(rows, y, np.cumsum([0, *sizes]), weight, algorithm)
        objective = RankingObjective.of(queries, loss, Penalty(0.5))
        value, gradient = objective.value_and_gradient(x)
        results = [queries.count, value, *gradient[:-1, 0]]
        if loss.kind == pair_loop.HINGE:
            return results
        return [*results, *objective.hessian_at(x)(direction)[:-1, 0]]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("seed", "sizes"),
    [*((seed, [1, 2, 9, 40, 1, 17]) for seed in range(6)), (6, [3, 700]), (7, [4200, 5])],
)
def test_pair_loop_sweep_and_reference_agree(loss, seed, sizes):
    rng, n = np.random.default_rng(seed), sum(sizes)
    # Quarters are exact in float32, and give tied scores and leads of exactly the margin.
    X, w = rng.integers(-4, 5, (n, 3)) / 4, rng.integers(-3, 4, 3) / 2
    y = rng.integers(0, [2, 5, 1000][seed % 3], n).astype(float)
    if n > 100:  # most rows share the lowest target, which keeps the reference quick
        y = rng.integers(1, 4, n) * (rng.random(n) < 30 / n).astype(float)
    weight = rng.random(n) * (rng.random(n) < 0.9) if seed % 2 else None
    direction, qid = rng.normal(size=3), np.arange(len(sizes)).repeat(sizes).tolist()
    pairs = reference.ranking_pairs(y.tolist(), qid, None if weight is None else weight.tolist())
    problem = X.tolist(), pairs, w.tolist()
    value, gradient = reference.ranking_objective_and_gradient(*problem, 2.0, loss)
    expected = [len(pairs), value, *gradient]
    if loss != "hinge":
        expected += reference.ranking_hessian_product(*problem, direction.tolist(), 2.0, loss)
    for store in STORAGES:
        for algorithm in ["pairs"] if loss == "logistic" else ["pairs", "sorted", "auto"]:
            found = fast_results(store(X), y, sizes, weight, algorithm, LOSSES[loss], w, direction)
            assert found == pytest.approx(expected, rel=1e-10, abs=1e-10)


@pytest.mark.parametrize("size", [50, 1300, 4500])
@pytest.mark.parametrize(
    "loss", [LOSSES["squared_hinge"], PairLoss(pair_loop.ROUNDED_HINGE, 1.0, 0.25)]
)
def test_pair_loop_and_sweep_agree_on_many_levels(size, loss):
    rng = np.random.default_rng(size)
    X, y = rng.integers(-9, 9, (size, 3)) / 4, rng.normal(size=size).round(2)
    weight, w, direction = rng.random(size), np.array([0.5, -1, 0.25]), rng.normal(size=3)
    looped, swept = (
        fast_results(X, y, [size], weight, algorithm, loss, w, direction)
        for algorithm in ("pairs", "sorted")
    )
    assert looped == pytest.approx(swept, rel=1e-10)


def test_the_reference_on_a_case_worked_by_hand():
    pairs = reference.ranking_pairs(
        [2, 1, 0, 0, 1], list("ababa"), [1, 2, 3, 4, 5], {"a": 1, "b": 2}
    )
    assert pairs == [(4, 2, 15), (0, 2, 3), (0, 4, 5), (1, 3, 16)]
    assert reference.pairwise_accuracy([1, 0, 0, 1, 1], pairs) == (15 + 3 + 2.5) / 39
    X, one = [[1.0], {}], [(0, 1, 1.0)]
    assert reference.ranking_objective_and_gradient(X, one, [0.5]) == (0.375, [-0.5])
    assert reference.fit_ranker(X, one) == pytest.approx([2 / 3])
    assert reference.fit_ranker(X, one, 3.0, "hinge") == pytest.approx([1])
    assert reference.fit_ranking_rule(X, one * 3) == [2]
    assert reference.fit_ranking_rule(X, one * 3, batch=True) == [3]


@unsettled
@pytest.mark.parametrize("store", STORAGES)
@pytest.mark.parametrize("solver", ["sgd", "gd"])
@pytest.mark.parametrize("margin", [0, 1])
def test_the_rules_follow_the_textbook_exactly(store, solver, margin):
    rng = np.random.default_rng(0)
    X, (y, qid, s) = rng.integers(-2, 3, (60, 3)).astype(float), rng.integers(4, size=(3, 60))
    model = fd.PairwiseRanker(solver=solver, margin=margin, step=0.5, max_iter=5)
    model.fit(store(X), y, qid=qid, sample_weight=s)
    pairs = reference.ranking_pairs(y.tolist(), qid.tolist(), s.tolist())
    rule = {"batch": solver == "gd", "max_iter": 5}
    assert model.coef_.tolist() == reference.fit_ranking_rule(
        X.tolist(), pairs, margin, 0.5, **rule
    )
    accuracy = reference.pairwise_accuracy(model.predict(X).tolist(), pairs)
    assert model.score(X, y, qid=qid, sample_weight=s) == pytest.approx(accuracy)


def weighted_queries():
    X, y, qid = exact.graded()
    rng = np.random.default_rng(0)
    params = {
        "qid": np.array([f"q{id_}" for id_ in rng.permutation(qid)]),
        "sample_weight": rng.random(len(y)) * (rng.random(len(y)) < 0.9),
        "query_weight": np.arange(12) / 4,
    }
    return X, y, params


@unsettled
@pytest.mark.parametrize("options", MODELS, ids=str)
def test_verify_passes_a_fit_and_fails_changed_weights(options):
    X, y, params = weighted_queries()
    model = fd.PairwiseRanker(**options)
    report = fd.verify(model, X, y, max_rows=70, max_seconds=np.inf, **params)
    assert report.ok
    assert report.n_rows == 70
    assert fd.verify(model.fit(X, y, **params), X, y, full=True, **params).ok
    assert not fd.verify(model, X, y, full=True, qid=params["qid"]).ok
    model.coef_[0] += 0.01
    report = fd.verify(model, X, y, full=True, **params)
    assert next(iter(report.errors.values())) > report.tolerance


@pytest.mark.parametrize("store", STORAGES)
def test_verify_takes_every_form_of_query(store):
    X, y, qid = exact.graded(60)
    for params in (
        {},
        {"query_weight": [2.0], "sample_weight": 3},
        {"qid": [("a", id_) for id_ in qid.tolist()], "query_weight": qid + 1},
        {"qid": qid[:, None], "query_weight": {id_: id_ / 2 for id_ in range(6)}},
    ):
        for mode in ({"max_rows": 2}, {"max_rows": 40}, {"full": True}):
            assert fd.verify(fd.PairwiseRanker(), store(X), y, **mode, **params).ok


def test_verify_names_a_lack_of_pairs():
    with pytest.raises(ValueError, match="no pair"):
        fd.verify(fd.PairwiseRanker(), np.eye(3), [1, 1, 2], qid=[0, 0, 1])


def entry_points():
    ones, rows, table = np.ones(3), np.arange(3), np.ones((3, 2))
    lists = {"weight": ones, "level_start": rows, "jobs": np.array([[0, 0, 3]])}
    loss, spans = {"kind": 0, "margin": 1.0, "width": 0.0}, {"spans": np.array([[0, 3]])}
    fused = {"X": table, "coef": np.ones(2), "order": rows, "of_squares": False}
    curvature = {"values": table, "degree": np.zeros(3), "image": np.zeros((3, 2))}
    swept = {"order": rows, "level": rows, "values": table, "margin": 1.0}
    pairs = {"rows": rows, "weight": ones, "least_lead": 0.5, "factor": 2.0, "sides": (False, True)}
    return [
        (pair_loop.add_slopes, {"scores": ones, "slopes": np.zeros(3)} | lists | loss),
        (pair_loop.add_gradient, fused | lists | loss | {"gradient": np.zeros(2)}),
        (pair_loop.add_logistic_curvature, {"scores": ones} | lists | curvature),
        (sweep.sort_lists, {"values": ones} | spans),
        (sweep.partner_sums, {"scores": ones} | spans | swept | {"as_winner": True}),
        (sweep.partner_differences, {"scores": ones} | spans | swept | pairs),
    ]


@pytest.mark.parametrize(("kernel", "arguments"), entry_points())
def test_compiled_code_refuses_inconsistent_arrays(kernel, arguments):
    kernel(**arguments)
    for name, array in arguments.items():
        if not isinstance(array, np.ndarray):
            continue
        wrong = [array[:, :-1].copy() if name in ("jobs", "spans") else array[:-1]]
        if array.dtype.kind == "i":
            wrong += [array + 2**40, array - 1]
        for value in wrong:
            with pytest.raises(ValueError, match=r"differ|outside|A span"):
                kernel(**arguments | {name: value})
