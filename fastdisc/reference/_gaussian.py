"""Linear and quadratic discriminant analysis: each class is a Gaussian, and Bayes' rule decides.

With the prior P_k, mean m_k and covariance S_k, class k has the score

    log P_k - (log det S_k + (x - m_k)' inv(S_k) (x - m_k)) / 2

LDA pools one covariance for all classes. Rows are lists, and classes are 0 to K - 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from fastdisc.reference._algebra import Vector, add_multiple, check_labels, dot
from fastdisc.reference._precise.shear import Moments, Shear, precise_moments

Matrix = list[Vector]
Rows = Sequence[Sequence[float]]

FLOOR = 1e-10
_NO_VARIANCE, _MOST_INFLATION, _NO_SPREAD = 1e-13, 1e11, 1e-15
# Up to this condition number, float64 inverts a covariance to about eight digits.
_WELL_CONDITIONED = 1e8


class GaussianModel(NamedTuple):
    """What `fit_lda` and `fit_qda` return, for `gaussian_scores` and `gaussian_posteriors`."""

    priors: Vector
    means: Matrix
    #: One for all classes (the linear discriminant), or one for each (the quadratic).
    covariances: list[Matrix]
    #: For each covariance, rows W for which W'W stands for its inverse.
    whitenings: list[Matrix]
    log_determinants: Vector
    #: About the factor by which the inverses magnify rounding.
    condition: float


def fit_lda(
    X: Rows,
    y: Sequence[int],
    weights: Sequence[float] | None = None,
    priors: Sequence[float] | None = None,
    shrinkage: float | str | None = None,
    callback: Callable[[], None] = lambda: None,
) -> GaussianModel:
    """Classes that share the pooled covariance. `callback` is called often, and may raise."""
    return _fit(X, y, weights, priors, shrinkage, 0.0, True, callback)


def fit_qda(
    X: Rows,
    y: Sequence[int],
    weights: Sequence[float] | None = None,
    priors: Sequence[float] | None = None,
    shrinkage: float | str | None = None,
    reg_param: float = 0.0,
    callback: Callable[[], None] = lambda: None,
) -> GaussianModel:
    """Classes that each have their own covariance."""
    return _fit(X, y, weights, priors, shrinkage, reg_param, False, callback)


def gaussian_scores(model: GaussianModel, x: Sequence[float]) -> Vector:
    """For each class, the log of its prior times its density at x, less a shared constant."""
    scores = []
    for k, (prior, mean) in enumerate(zip(model.priors, model.means, strict=True)):
        own = k if len(model.covariances) > 1 else 0
        z = _times(model.whitenings[own], add_multiple(list(x), -1, mean))
        log_prior = math.log(prior) if prior else -math.inf
        scores.append(log_prior - (model.log_determinants[own] + dot(z, z)) / 2)
    return scores


def gaussian_posteriors(model: GaussianModel, x: Sequence[float]) -> Vector:
    """Bayes' rule."""
    scores = gaussian_scores(model, x)
    highest = max(scores)
    odds = [math.exp(score - highest) for score in scores]
    return [value / sum(odds) for value in odds]


def _fit(
    X: Rows,
    y: Sequence[int],
    weights: Sequence[float] | None,
    priors: Sequence[float] | None,
    shrinkage: float | str | None,
    reg_param: float,
    is_pooled: bool,
    callback: Callable[[], None],
) -> GaussianModel:
    check_labels(y)
    weights = [1.0] * len(y) if weights is None else weights
    totals, means = _class_means(X, y, weights)
    shares = [total / sum(totals) for total in totals]
    owners = [0] * len(y) if is_pooled else y
    masses = [sum(totals)] if is_pooled else totals
    covariances = [_zeros(len(means[0])) for _ in masses]
    for x, k, owner, weight in zip(X, y, owners, weights, strict=True):
        callback()
        if weight:
            gap = add_multiple(list(x), -1, means[k])
            _add_outer_square(covariances[owner], weight / masses[owner], gap)

    centre = _class_means(means, [0] * len(means), shares)[1][0]
    gaps = [add_multiple(mean, -1, centre) for mean in means]
    raw = _total_covariance(covariances, shares, gaps)
    covariances = [
        _regularised(S, mass, shrinkage, reg_param)
        for S, mass in zip(covariances, masses, strict=True)
    ]
    T = _total_covariance(covariances, shares, gaps)
    noise = [_NO_SPREAD * abs(value) for value in centre]
    spreads = _spreads(raw if is_pooled else T)
    columns = [j for j, spread in enumerate(spreads) if spread > noise[j]]

    def chosen(S: Matrix) -> Matrix:
        return [[S[i][j] for j in columns] for i in columns]

    def picked(x: Vector) -> Vector:
        return [x[j] for j in columns]

    found, is_exact = _inverses(
        list(map(chosen, covariances)),
        chosen(T),
        list(map(picked, gaps)),
        shares,
        picked(noise),
        callback,
    )
    if not shrinkage and not (
        is_exact and all(each.condition < _WELL_CONDITIONED for each in found)
    ):
        rows = [picked(list(x)) for x in X]
        moments = precise_moments(rows, y, weights, is_pooled, reg_param, callback)
        found = _sheared_inverses(moments, shares, picked(centre), callback) or found

    def widened(row: Vector) -> Vector:
        values = dict(zip(columns, row, strict=True))
        return [values.get(j, 0.0) for j in range(len(centre))]

    return GaussianModel(
        shares if priors is None else [prior / sum(priors) for prior in priors],
        means,
        covariances,
        [list(map(widened, inverse.whitening)) for inverse in found],
        [inverse.log_determinant for inverse in found],
        max(inverse.condition for inverse in found),
    )


def _class_means(X: Rows, y: Sequence[int], weights: Sequence[float]) -> tuple[Vector, Matrix]:
    """Each class's total weight and mean. A second pass corrects the first one's rounding, so a
    constant's mean is itself.
    """
    totals = [0.0] * (max(y) + 1)
    for k, weight in zip(y, weights, strict=True):
        totals[k] += weight
    means = [[0.0] * len(X[0]) for _ in totals]
    for _ in range(2):
        errors = [[0.0] * len(mean) for mean in means]
        for x, k, weight in zip(X, y, weights, strict=True):
            if weight:
                gap = add_multiple(list(x), -1, means[k])
                errors[k] = add_multiple(errors[k], weight / totals[k], gap)
        means = [add_multiple(mean, 1, error) for mean, error in zip(means, errors, strict=True)]
    return totals, means


def _total_covariance(covariances: list[Matrix], shares: Vector, gaps: Matrix) -> Matrix:
    """The covariance within the classes, plus that between their means."""
    T = _zeros(len(gaps[0]))
    for k, (share, gap) in enumerate(zip(shares, gaps, strict=True)):
        S = covariances[k if len(covariances) > 1 else 0]
        T = [add_multiple(row, share, own) for row, own in zip(T, S, strict=True)]
        _add_outer_square(T, share, gap)
    return T


def _regularised(S: Matrix, mass: float, shrinkage: float | str | None, r: float) -> Matrix:
    """Shrinks S towards a diagonal target, and then by the share r towards the identity.

    "auto" is the OAS estimate on standardised columns, without its terms in 2 / d (Chen, Wiesel,
    Eldar and Hero, 2010, "Shrinkage algorithms for MMSE covariance estimation").
    """
    d, spreads = len(S), _spreads(S)
    if isinstance(shrinkage, str):
        varying = [j for j in range(d) if spreads[j]]
        squares = sum((S[i][j] / spreads[i] / spreads[j]) ** 2 for i in varying for j in varying)
        above, below = squares + len(varying) ** 2, (mass + 1) * (squares - len(varying))
        a, target = above / below if below > above else 1.0, [S[j][j] for j in range(d)]
    else:
        a, target = shrinkage or 0.0, [sum(S[j][j] for j in range(d)) / d] * d
    return [
        [(1 - r) * ((1 - a) * S[i][j] + a * target[j] * (i == j)) + r * (i == j) for j in range(d)]
        for i in range(d)
    ]


class _Inverse(NamedTuple):
    whitening: Matrix
    log_determinant: float
    condition: float


def _inverses(
    covariances: list[Matrix],
    T: Matrix,
    gaps: Matrix,
    shares: Vector,
    noise: Vector,
    callback: Callable[[], None],
) -> tuple[list[_Inverse], bool]:
    """Also whether all are exact, with no floor."""
    inverses = [_invert(S, noise, callback) for S in covariances]
    if len(covariances) == 1 and inverses[0]:
        white = [_times(inverses[0].whitening, gap) for gap in gaps]
        if dot(shares, [dot(z, z) for z in white]) > 1 / FLOOR:
            inverses = [None]
    if not all(inverses):
        span = _span(T, not any(inverses), callback)
    return [
        inverse or _invert_with_floor(S, span, callback)
        for inverse, S in zip(inverses, covariances, strict=True)
    ], all(inverses)


def _sheared_inverses(
    moments: Moments, shares: Vector, centre: Vector, callback: Callable[[], None]
) -> list[_Inverse] | None:
    """With nearly equal columns replaced by their differences; None if there are none."""
    noise = [_NO_SPREAD * abs(value) for value in centre]

    def undone(inverse: _Inverse, shear: Shear, S: Any) -> _Inverse:
        W = list(map(shear.undone, inverse.whitening))
        inflation = _inflation(W, [math.sqrt(line[j]) for j, line in enumerate(S)])
        return _Inverse(W, inverse.log_determinant, max(inflation, inverse.condition))

    shear = Shear.separating(moments.total, centre)
    own = [Shear.separating(S, centre) for S in moments.covariances]
    if len(own) > 1 and any(each.rows for each in own):  # an outlier is in one class alone
        pairs = list(zip(own, moments.covariances, strict=True))
        exact = [_invert(each.covariance(S), noise, callback) for each, S in pairs]
        if all(exact):
            return [undone(each, *pair) for each, pair in zip(exact, pairs, strict=True) if each]
    if not shear.rows:
        return None
    covariances, gaps = map(shear.covariance, moments.covariances), map(shear.point, moments.gaps)
    T = shear.covariance(moments.total)
    found, _ = _inverses(list(covariances), T, list(gaps), shares, noise, callback)
    return [undone(each, shear, S) for each, S in zip(found, moments.covariances, strict=True)]


def _invert(S: Matrix, noise: Vector, callback: Callable[[], None]) -> _Inverse | None:
    """By Gram-Schmidt: each column less its regression on the earlier ones. None if singular."""
    W: Matrix = []
    log_determinant, spreads = 0.0, _spreads(S)
    for j, row in enumerate(S):
        callback()
        w, known = [float(i == j) for i in range(len(S))], _times(W, row)
        for earlier, part in zip(W, known, strict=True):
            w = add_multiple(w, -part, earlier)
        variance = row[j] - dot(known, known)
        if spreads[j] <= noise[j] or variance * _MOST_INFLATION <= row[j]:
            return None
        W.append([value / math.sqrt(variance) for value in w])
        log_determinant += math.log(variance)
    inflation = _inflation(W, spreads)
    return _Inverse(W, log_determinant, inflation) if inflation < _MOST_INFLATION else None


def _span(T: Matrix, may_drop: bool, callback: Callable[[], None]) -> _Inverse:
    """The pseudo-inverse on standardised columns, where Cholesky with pivots gives T = G'G."""
    spreads = _spreads(T)
    rest = [
        [t / a / b for t, b in zip(row, spreads, strict=True)]
        for row, a in zip(T, spreads, strict=True)
    ]
    least, unused = _NO_VARIANCE * max(sum(map(abs, row)) for row in rest), list(range(len(T)))
    G: Matrix = []
    while unused:
        callback()
        j = max(unused, key=lambda j: rest[j][j])
        if rest[j][j] <= least and may_drop:
            break
        unused.remove(j)
        rest[j][j] = max(rest[j][j], least)
        G.append([value / math.sqrt(rest[j][j]) for value in rest[j]])
        _add_outer_square(rest, -1, G[-1])
    variances, rotation = _eigen([_times(G, g) for g in G], callback)
    variances = [max(variance, least) for variance in variances]
    W = [
        [value / variance / spread for value, spread in zip(_mix(u, G), spreads, strict=True)]
        for u, variance in zip(rotation, variances, strict=True)
    ]
    log_determinant = sum(map(math.log, variances)) + 2 * sum(map(math.log, spreads))
    return _Inverse(W, log_determinant, _inflation(W, spreads))


def _invert_with_floor(S: Matrix, span: _Inverse, callback: Callable[[], None]) -> _Inverse:
    A = span.whitening
    shares, rotation = _eigen([_times(A, _times(S, a)) for a in A], callback)
    shares = [max(share, FLOOR) for share in shares]
    W = [
        [value / math.sqrt(share) for value in _mix(u, A)]
        for u, share in zip(rotation, shares, strict=True)
    ]
    condition = span.condition / min([share for share in shares if share > FLOOR], default=1)
    return _Inverse(W, sum(map(math.log, shares)) + span.log_determinant, condition)


def _eigen(S: Matrix, callback: Callable[[], None]) -> tuple[Vector, Matrix]:
    """Eigenvalues, and eigenvectors as rows, by Jacobi's rotations."""
    A, V = [list(row) for row in S], [[float(i == j) for j in range(len(S))] for i in range(len(S))]
    negligible = 1e-18 * max(abs(A[j][j]) for j in range(len(A)))
    for _ in range(50):
        is_diagonal = True
        for p, q in combinations(range(len(A)), 2):
            if abs(A[p][q]) <= negligible:
                continue
            callback()
            is_diagonal, gap = False, A[q][q] - A[p][p]
            angle = math.atan(2 * A[p][q] / gap) / 2 if gap else math.pi / 4
            c, s = math.cos(angle), math.sin(angle)
            for M in (A, V):
                pairs = list(zip(M[p], M[q], strict=True))
                M[p], M[q] = [c * a - s * b for a, b in pairs], [s * a + c * b for a, b in pairs]
            for row in A:
                row[p], row[q] = c * row[p] - s * row[q], s * row[p] + c * row[q]
            A[p][q] = A[q][p] = 0.0
        if is_diagonal:
            break
    return [A[j][j] for j in range(len(A))], V


def _inflation(W: Matrix, spreads: Vector) -> float:
    """The trace of the inverse of the correlation matrix."""
    return sum((value * spread) ** 2 for w in W for value, spread in zip(w, spreads, strict=True))


def _spreads(S: Matrix) -> Vector:
    return [math.sqrt(row[j]) for j, row in enumerate(S)]


def _zeros(d: int) -> Matrix:
    return [[0.0] * d for _ in range(d)]


def _add_outer_square(S: Matrix, factor: float, v: Vector) -> None:
    for i, value in enumerate(v):
        S[i] = add_multiple(S[i], factor * value, v)


def _times(M: Matrix, v: Vector) -> Vector:
    return [dot(row, v) for row in M]


def _mix(factors: Vector, rows: Matrix) -> Vector:
    return [dot(factors, list(column)) for column in zip(*rows, strict=True)]
