"""Linear discriminant analysis."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastdisc._inputs import arguments
from fastdisc._inputs.device import chosen_device
from fastdisc._models.base.by_batches import by_batches
from fastdisc._models.base.linear import LinearClassifier
from fastdisc._models.base.model import Scorer
from fastdisc._models.gaussian.base import GaussianClassifier, is_table, log_priors
from fastdisc._rows.device.arrays import is_on_device
from fastdisc._rows.device.device import Device
from fastdisc._rows.storage import Storage

if TYPE_CHECKING:
    from fastdisc._objectives.class_moments import ClassMoments
    from fastdisc._training.gaussian import Gaussians

# Along an axis where the means spread less than this share of the most, they differ by rounding.
_NO_SEPARATION = 1e-11
_TIE = 1 - 1e-9


@dataclass(kw_only=True, eq=False, repr=False)
class LinearDiscriminantAnalysis(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, GaussianClassifier, LinearClassifier
):
    """Gaussian classes with one covariance, fitted in one pass.

    With class means ``m_k``, their average ``m`` and the pooled covariance ``S``, class k scores
    ``(x - (m_k + m) / 2) @ inv(S) @ (m_k - m) + log(prior_k)``. Columns need no scaling or
    centring, and may be constant or collinear.

    Parameters
    ----------
    shrinkage : float, "auto" or None, default=None
        A number a from 0 to 1 gives ``(1 - a) S + a mean(diag(S)) I``. "auto" gives
        ``(1 - a) S + a diag(S)`` with the OAS estimate of a, whatever the columns' units. Set it if
        there are more columns than rows, or the probabilities are overconfident.
    priors : array of shape (n_classes,) or None, default=None
        None is each class's share of the weight. Priors do not change the covariance, and are
        rescaled with a warning if they do not sum to 1.
    n_components : int or None, default=None
        The columns that `transform` gives; at most, and by default, ``min(n_classes - 1, width)``.
    basis : a basis from `fastdisc.basis`, a formula, or None, default=None
        Turns X's columns into the model's; the attributes are for those. With None, a frame that
        holds text, dates or missing cells is read by `Table()`.
    device : str or None, default=None
        "cuda" or "cuda:N" sends rows from the host to that GPU, through PyTorch or CuPy, which you
        import. None computes where X lies.
    n_jobs : int or None, default=None
        Threads; None uses every core that the process may use. It never changes the result.
    verbose : int, default=0
        Show a progress bar on standard error.
    solver, store_covariance, tol, covariance_estimator
        For code written for scikit-learn. "svd", "lsqr" and "eigen" are aliases of "auto", and
        `covariance_` is always stored. The last two are refused unless left at their defaults.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (n_classes, n_columns)
        The weights. Two classes have a single row, which scores `classes_[1]`.
    intercept_ : ndarray
        One for each row of `coef_`.
    means_, priors_, xbar_ : ndarray
        Each class's mean and prior, and the means' average by the priors.
    covariance_ : ndarray
        The pooled covariance, after shrinkage. Its divisor is the rows' total weight.
    scalings_, explained_variance_ratio_ : ndarray
        The axes of `transform`, and each one's share of the variance between classes.
    rank_ : int
        The number of directions that have variance, and so are used.
    basis_ : basis
        The fitted basis, if there is one. Its `get_feature_names_out()` names the columns of
        `coef_`.
    n_features_in_, feature_names_in_
        The number of X's columns, and their names if it had any.

    Notes
    -----
    A constant column gets a weight of 0, twin columns get equal weights, and a column that is
    constant within each class separates those classes outright. A class with no rows yet, or a
    prior of 0, scores -1e300.

    The covariance has ``n_columns**2`` numbers, and a row costs as many operations even if it is
    sparse. A fit that would not fit in memory is refused before it starts.
    """

    _is_pooled = True
    xbar_: np.ndarray = field(init=False)
    scalings_: np.ndarray = field(init=False)
    explained_variance_ratio_: np.ndarray = field(init=False)

    n_components: int | None = None
    basis: Any = None
    device: Any = None

    @by_batches
    def transform(self, X: Any) -> np.ndarray:
        """Projects the rows on the axes that best separate the classes.

        The result is ``(X - xbar_) @ scalings_``, cut to `n_components`.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            Each column has variance 1 within classes, and points towards the last class that is off
            its centre. If the means span fewer directions, the remaining columns are 0.
        """
        check_is_fitted(self, "scalings_")
        axes = np.array(self.scalings_[:, : self._n_features_out], np.float64, order="C")
        centre = self.xbar_ @ axes
        if is_on_device(X):
            from fastdisc._models.base import on_device

            return self._on_device(X, axes, -centre, on_device.scores)

        def scorer_for(storage: Storage) -> Scorer:
            self._check_width(storage.shape[1], len(axes))
            return lambda X: X.times(axes) - centre

        return self._by_blocks(X, scorer_for, np.asarray)

    @property
    def _n_features_out(self) -> int:
        return len(self.explained_variance_ratio_)

    def _column_means(self) -> np.ndarray:
        totals = self._moments.totals
        return np.asarray(totals / (totals.sum() or 1) @ self._moments.means)

    def _device(self, X: Any) -> Device | None:
        return chosen_device(self, X)

    def _class_moments(self, rows: Any, n_classes: int) -> ClassMoments:
        from fastdisc._objectives.device.class_moments import pooled_moments

        if rows.device is None:
            return super()._class_moments(rows, n_classes)
        return pooled_moments(rows, n_classes)

    def _check_arguments(self, n_classes: int, width: int) -> None:
        super()._check_arguments(n_classes, width)
        most, wanted = min(n_classes - 1, width), self.n_components
        if wanted is not None and arguments.check_count("n_components", wanted, least=1) > most:
            raise ValueError(
                f"n_components cannot be larger than min(n_features, n_classes - 1) = {most}, "
                f"got {wanted}."
            )

    def _needs_reference(self) -> bool:
        return not self.shrinkage

    def _discriminants(
        self, moments: ClassMoments, gaussians: Gaussians, priors: np.ndarray
    ) -> dict[str, Any]:
        factor, shares = gaussians.whitenings[0].factor, priors / (priors.sum() or 1)
        centre, gaps = moments.centred_means(shares)
        white = gaps @ factor.T
        coef = white @ factor
        intercept = log_priors(priors) - np.square(white).sum(axis=1) / 2 - coef @ centre
        if len(coef) == 2:
            coef, intercept = coef[1:] - coef[:1], intercept[1:] - intercept[:1]
        axes, variances = _principal_axes(np.sqrt(shares)[:, None] * white)
        return {
            "coef_": np.asfortranarray(coef),
            "intercept_": intercept,
            "covariance_": gaussians.covariances[0],
            "xbar_": centre,
            "scalings_": factor.T @ axes,
            "explained_variance_ratio_": variances[: self.n_components] / (variances.sum() or 1),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._restore_moments(state)
        n_classes, width = self.means_.shape
        n_axes = min(n_classes - 1, width)
        if not (
            is_table(self.scalings_, (width, n_axes))
            and is_table(self.xbar_, (width,))
            and 1 <= self._n_features_out <= n_axes
        ):
            raise ValueError("its axes do not match its classes and columns")


def _principal_axes(means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The axes of centred means, as columns, and their variances; 0 where the means coincide."""
    count = min(len(means) - 1, means.shape[1])
    places, spreads, axes = np.linalg.svd(means, full_matrices=False)
    places, spreads, axes = places[::-1, :count], spreads[:count], axes[:count].T
    # Equal spreads are the rule with more columns than rows. The classes then choose the axes.
    for tied in np.split(np.arange(count), np.flatnonzero(spreads[1:] < _TIE * spreads[:-1]) + 1):
        if len(tied) > 1:
            rotation = np.linalg.qr(places[:, tied].T)[0]
            places[:, tied], axes[:, tied] = places[:, tied] @ rotation, axes[:, tied] @ rotation
    # Each axis points to the last class that is off its centre, whichever sign LAPACK chose.
    signs = np.sign(places[(np.abs(places) > 1e-6).argmax(axis=0), np.arange(count)])
    signs *= spreads > _NO_SEPARATION * spreads[0]
    return axes * signs, np.square(spreads * signs)
