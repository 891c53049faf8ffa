"""Each case's targets, and the table that sets the measurements beside them."""

import math
import statistics
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

import numpy as np

OURS, READ, PRODUCT = "fastdisc", "one_hot(frame) @ w", "X.T @ (X @ W)"


class Row(NamedTuple):
    case: str
    name: str
    #: None if the contender is missing.
    seconds: float | None = None
    distance: float | None = None
    memory: int | None = None
    #: Whether this is a peer that reached the case's quality.
    is_rival: bool = False
    input_bytes: int = 0
    #: Passes over a file, or rounds on a cluster.
    passes: float | None = None
    #: Whether the fit was stopped, so that it takes longer than `seconds`.
    is_stopped: bool = False
    n_rows: int = 0
    #: Why there are no `seconds`.
    absence: str = "missing"


class Target(NamedTuple):
    wording: str
    #: Takes the case's rows by name.
    figure: Callable[[dict[str, Row]], float]
    least: float | None = None
    most: float | None = None


class _LowerBound(float):
    def __format__(self, spec):
        return f"over {float(self):{spec}}"


def _fastest_rival(rows):
    return min((row for row in rows.values() if row.is_rival), key=lambda row: row.seconds)


def _lead(rows):
    rival = _fastest_rival(rows)
    return (_LowerBound if rival.is_stopped else float)(rival.seconds / rows[OURS].seconds)


def _speedup(least):
    return Target("{:.1f}x the fastest rival", _lead, least=least)


def _within(name, most, own=OURS):
    def figure(rows):
        return rows[own].seconds / rows[name].seconds

    return Target(f"{own}: " * (own != OURS) + f"{{:.1f}} times {name}", figure, most=most)


def _by_set(rows):
    """Splits the rows named "set: contender", leaving out a set that has no rival."""
    sets = {}
    for name, row in rows.items():
        data, _, contender = name.partition(": ")
        sets.setdefault(data, {})[contender] = row
    return {
        data: own
        for data, own in sets.items()
        if OURS in own and any(row.is_rival for row in own.values())
    }


def _over_large_sets(wording, statistic, least):
    def figure(rows):
        leads = [_lead(own) for own in _by_set(rows).values() if own[OURS].n_rows >= LARGE_SET]
        value = statistic(leads)
        unbounded = [math.inf if isinstance(lead, _LowerBound) else lead for lead in leads]
        return float(value) if statistic(unbounded) == value else _LowerBound(value)

    return Target(f"{{:.1f}}x {wording} of {LARGE_SET:,} rows or more", figure, least=least)


def _seconds(most):
    return Target("{:.3g} s", lambda rows: rows[OURS].seconds, most=most)


def _memory(name, most=10):
    def figure(rows):
        return 100 * rows[name].memory / rows[name].input_bytes

    return Target(f"{name} adds {{:.1f}}% of the matrix", figure, most=most)


def _later(wording, name, baseline, most):
    return Target(wording, lambda rows: rows[name].seconds - rows[baseline].seconds, most=most)


def _passes(unit, most):
    return Target(f"{{:.1f}} {unit}", lambda rows: rows[OURS].passes, most=most)


def _held(name, most=500):
    return Target(f"{name} holds {{:.0f}} MB", lambda rows: rows[name].memory / 1e6, most=most)


def _held_out_loss(most):
    wording = "held-out loss {:+.2f}% beside the best single C's"
    return Target(wording, lambda rows: 100 * rows[OURS].distance, most=most)


def _reads_of_csv(rows):
    return (rows[OURS].seconds - rows["in memory"].seconds) / rows["pyarrow.csv.read_csv"].seconds


def _share_of(allowed, counts):
    def figure(rows):
        return rows[OURS].seconds / sum(n * rows[name].seconds for name, n in counts.items())

    return Target(f"{{:.2f}} of {allowed}", figure, most=1)


def _added(name, most):
    def figure(rows):
        return rows[name].seconds / rows["plain"].seconds

    return Target(f"{name}: {{:.2f}} times the plain fit", figure, most=most)


def _crossing(rows):
    """Where the pair loop's time, which grows with the length, meets the sweep's."""
    ratios = [
        rows[f"pairs, lists of {m}"].seconds / rows[f"sorted, lists of {m}"].seconds
        for m in CROSSING_LENGTHS
    ]
    return float(np.interp(1, ratios, CROSSING_LENGTHS))


def _worst_shape(rows):
    """Each shape has a row of ours and a rival's, named "shape: contender"."""
    return min(
        row.seconds / rows[f"{name.partition(':')[0]}: {OURS}"].seconds
        for name, row in rows.items()
        if row.is_rival
    )


def _least_gain(rows):
    """Each route has the rows "route: on" and "route: off". One is there for accuracy alone."""
    routes = {name.partition(":")[0] for name in rows} - {"normal-equations"}
    return min(rows[f"{name}: off"].seconds / rows[f"{name}: on"].seconds for name in routes)


LARGE_SET = 5000
CROSSING_LENGTHS = (128, 256, 512, 1024, 2048)
LOOP_ROWS = 20_000
LOOP_PAIRS = LOOP_ROWS * (LOOP_ROWS - 1) // 2
KERNELS = ("logistic", "softmax", "sparse-logistic", "sparse-softmax", "hessian", "product", "fit")
ONLINE_KERNELS = (
    "perceptron",
    "linear-machine",
    "sparse-perceptron",
    "sgd",
    "auto-sgd",
    "sparse-sgd",
)
CLASSICAL_KERNELS = ("cg", "lda", "qda", "least-squares", "sigmoid", "polynomial", "l1", "svc")
#: The estimators whose memory and growth are measured, by the suffix of their cases.
SCALED = ("", "-perceptron", "-sgd", "-lda", "-qda", "-least-squares")
_LAYOUTS = ("float64", "float32", "Fortran order")
TARGETS = {
    "real": [
        _over_large_sets("on the worst set", min, 3),
        _over_large_sets("at the median of the sets", statistics.median, 10),
    ],
    **{case: [_speedup(30), _within("X @ w", 4)] for case in ("logistic", "raw")},
    "layouts": [
        _within("a C array", 1.3, name)
        for name in ("Fortran order", "a frame", "a frame of columns")
    ],
    "softmax": [_speedup(10)],
    "fashion": [_speedup(6)],
    "sparse": [_speedup(8)],
    "small": [_speedup(1.5)],
    "shapes": [Target("{:.2f}x scikit-learn on the worst shape", _worst_shape, least=1)],
    "routes": [Target("{:.2f}x from the route that gains least", _least_gain, least=1.5)],
    "flights": [_within(READ, 150), _passes("passes", 30), _speedup(None)],
    "flights-csr": [_within(READ, 250), _passes("passes", None)],
    "flights-few-levels": [_speedup(8), _passes("passes", None)],
    "flights-classes": [_within("two classes", 4), _passes("passes", None)],
    "clicks": [_within(READ, 250), _memory(OURS, 200), _passes("passes", None), _speedup(None)],
    "growth-clicks": [_within("a tenth of the rows", 12)],
    "amazon": [_speedup(3), _passes("passes", None)],
    "kdd99": [_speedup(20), _passes("passes", 30)],
    "auto-flights": [_within("a plain fit", 10), _held_out_loss(0)],
    "auto-clicks": [_within("a plain fit", 10), _held_out_loss(0)],
    "auto-amazon": [_within("a plain fit", None), _held_out_loss(3)],
    "auto-real": [
        Target(
            "held-out loss at worst {:+.1f}% beside the best single C's",
            lambda rows: 100 * max(row.distance for row in rows.values() if row.seconds),
            most=3,
        )
    ],
    "one-dict": [_speedup(20)],
    **{case: [_speedup(5), _within(PRODUCT, None)] for case in ("banking77", "banking77-weak")},
    "embeddings": [_within(PRODUCT, 30), _speedup(None)],
    "embeddings-weak": [_within(PRODUCT, 70), _speedup(None)],
    **{f"embeddings-{kind}": [_within(PRODUCT, 40), _held(OURS)] for kind in ("1000", "float16")},
    "banking77-search": [_speedup(10)],
    "many-labels": [_speedup(10)],
    "flights-csv": [Target("the fit in memory + {:.1f} times read_csv", _reads_of_csv, most=3)],
    "clicks-parquet": [
        _passes("passes", 15),
        _held(OURS, 2000),
        _within("one part in memory, times the parts", 2),
    ],
    "dense-parquet": [
        _share_of("one decode + 2 memmap fits", {"one decode by pyarrow": 1, "memmap": 2})
    ],
    "clicks-dask": [_passes("rounds", 15)],
    "scoring-process": [_speedup(1)],
    "scoring-process-table": [_speedup(1)],
    "flights-duckdb": [_seconds(3)],
    **{
        f"options-{case}": [
            *(_added(name, 1.2) for name in ("offset", "factors", "a factor of 0", "shares")),
            *(_added(name, 2) for name in ("signs", "a box")),
        ]
        for case in (
            "dense",
            "softmax",
            "sparse",
            "clicks",
            "flights",
            "adult",
            "amazon",
            "covtype",
        )
    },
    "one-row": [_speedup(10)],
    "svmlight": [_speedup(20)],
    "perceptron": [_speedup(7)],
    "perceptron-in-order": [_speedup(2.5)],
    "perceptron-classes": [_speedup(10)],
    "perceptron-sparse": [_speedup(3)],
    "sgd": [_speedup(6)],
    "ranking": [_within("X @ w", 15)],
    "ranking-small": [_speedup(1000)],
    "one-list": [_within("np.argsort(y)", 60)],
    "cg": [_speedup(3)],
    "lda": [_speedup(6)],
    "qda": [_speedup(4)],
    "one-vs-one": [_speedup(15), _memory(OURS, 25)],
    "degree-2": [_speedup(8), _memory(OURS, 25)],
    "parquet": [_passes("passes", 8)],
    **{
        f"large-{kind}": [_held(OURS), _held("a tenth of the rows"), _passes("passes", 8)]
        for kind in ("parquet", "memmap")
    },
    "dask": [_speedup(5), _passes("rounds", 10)],
    "gpu-dense": [_seconds(0.2), _speedup(None), _passes("passes", None)],
    "gpu-embeddings": [_seconds(10), _speedup(5), _passes("passes", None)],
    "cross-validation": [_speedup(10)],
    "l1-dense": [_speedup(12)],
    "l1-sparse": [_speedup(5)],
    "svc": [_speedup(5)],
    "pair-loop": [Target("{:.1e} pairs a second", lambda rows: LOOP_PAIRS / rows[OURS].seconds)],
    "crossing": [Target("the sweep is the faster from {:.0f} rows of five grades", _crossing)],
    **{f"memory{suffix}": list(map(_memory, _LAYOUTS)) for suffix in SCALED},
    **{f"growth{suffix}": [_within("a tenth of the rows", 12)] for suffix in SCALED},
    "start": [
        _later("{:+.2f} s beside scikit-learn", OURS, "scikit-learn", 0.5),
        _later("{:.1f} s of compiling", "fastdisc, empty cache", OURS, 5),
    ],
    **{
        f"reference-{kernel}": [_speedup(100)]
        for kernel in (*KERNELS, *ONLINE_KERNELS, "pairs", "sorted", *CLASSICAL_KERNELS)
    },
}


def table(rows, is_quick):
    lines = [f"{'':<74}{'time':>10}{'above minimum':>15}{'peak memory':>13}"]
    order = list(TARGETS)
    for case, group in groupby(sorted(rows, key=lambda row: order.index(row.case)), lambda r: r[0]):
        own = list(group)
        measured = {row.name: row for row in own if row.seconds is not None}
        lines += [case, *map(_line, own), *(_summary(measured) if case == "real" else [])]
        lines += [f"  => {_verdict(target, measured, is_quick)}" for target in TARGETS[case]]
    return "\n".join(lines)


def _summary(rows):
    yield f"\n  {'set':<12}{'rows':>8}{OURS:>11}{'passes':>8}{'above':>8}{'lead':>12}  beside"
    for data, own in _by_set(rows).items():
        ours, rival, lead = own[OURS], _fastest_rival(own), f"{_lead(own):.1f}x"
        yield (
            f"  {data:<12}{ours.n_rows:>8,} {_time(ours)}{ours.passes:>8.1f}{ours.distance:>8.0e}"
            f"{lead:>12}  {_time(rival)} {rival.name.partition(': ')[2]}"
        )


def _time(row):
    units = ((1, "s"), (1e-3, "ms"), (0, "us"))
    size, unit = next((size or 1e-6, unit) for size, unit in units if row.seconds >= size)
    return f"{row.seconds / size:>7.3g} {unit:<2}"


def _line(row):
    if row.seconds is None:
        return f"  {row.name:<72}{row.absence:>10}"
    distance = "" if row.distance is None else f"{row.distance:.0e}"
    memory = "" if row.memory is None else f"{row.memory / 1e6:.0f} MB"
    return f"  {row.name:<72}{_time(row)}{distance:>15}{memory:>13}".rstrip()


def _verdict(target, rows, is_quick):
    goal = f"at least {target.least}" if target.most is None else f"at most {target.most}"
    try:
        figure = target.figure(rows)
    except (KeyError, TypeError, ValueError):
        return f"not measured (target: {goal})"
    if target.least is target.most is None:
        return target.wording.format(figure)
    is_met = figure >= target.least if target.most is None else figure <= target.most
    outcome = "at full size" if is_quick else "met" if is_met else "MISSED"
    return f"{target.wording.format(figure)} (target: {goal}, {outcome})"
