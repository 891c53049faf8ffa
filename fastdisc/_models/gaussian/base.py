"""What the Gaussian discriminants share: one pass for the moments, priors, and posteriors."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastdisc._inputs import arguments
from fastdisc._inputs.device import check_beside, device_values, uploaded, with_host_targets
from fastdisc._inputs.errors import explaining
from fastdisc._inputs.labelled import labelled
from fastdisc._inputs.labels import chunk_classes, encode_known
from fastdisc._models.base.by_batches import Classifier
from fastdisc._models.base.model import Model
from fastdisc._models.base.scoring import Probabilistic
from fastdisc._objectives.class_moments import ClassMoments, class_moments
from fastdisc._rows.containers import column_names, machine_memory
from fastdisc._rows.device.arrays import is_on_device, to_host
from fastdisc._rows.device.device import Device
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.source import RowSource
from fastdisc._training.progress import Progress
from fastdisc._warn import warn

if TYPE_CHECKING:
    from fastdisc._training.gaussian import Gaussians

#: The log of a prior of 0. Scores stay finite, so that any other kind points to a flaw in X.
IMPOSSIBLE = -1e300
_SOLVERS = ("auto", "svd", "lsqr", "eigen")
# Square matrices that a fit holds: for each covariance, and to invert one.
_COPIES_OF_EACH, _COPIES_TO_INVERT = 5, 8


@dataclass(kw_only=True, eq=False, repr=False)
class GaussianClassifier(Probabilistic, Classifier, Model):
    _is_pooled: ClassVar[bool]
    _moments: ClassMoments = field(init=False)
    classes_: np.ndarray = field(init=False)
    means_: np.ndarray = field(init=False)

    shrinkage: float | str | None = None
    priors: Any = None
    n_jobs: int | None = None
    verbose: int = 0
    solver: str = "auto"
    store_covariance: bool = True
    tol: float = 1e-4
    covariance_estimator: Any = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fits the model. If the fit fails or is interrupted, the estimator is left as it was.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The training rows.
        y : array of shape (n_rows,)
            The labels. Leave them out for a stream, which carries its own.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight. A weight of k acts as k copies of the row.

        Returns
        -------
        self
            The fitted estimator.
        """
        with Pool(self.n_jobs) as pool, np.errstate(all="ignore"):
            data = labelled(self, X, y, sample_weight, pool, device=self._device(X))
            attributes = self._learn(data.rows, data.classes, None, data.explaining())
        self._set_fitted(**data.attributes | attributes)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Adds rows to those seen so far; the model is that of one `fit` on them all.

        It also continues after `fit` and `load`. Each call inverts the covariance again, so chunks
        should have more rows than columns. A refused chunk leaves the model as it was. Earlier
        chunks cannot be read again, so the difference between nearly equal columns, such as two
        timestamps, is lost, with a warning if the chunk shows it.

        Parameters
        ----------
        X : array, sparse matrix or frame
            The new rows.
        y : array of shape (n_rows,)
            Their labels.
        classes : array, optional
            Every label that any chunk may hold. The first call needs it.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight. A weight of k acts as k copies of the row.

        Returns
        -------
        self
            The fitted estimator.
        """
        earlier = vars(self).get("_moments")
        classes = chunk_classes(classes, None if earlier is None else self.classes_)
        device, values = self._device(X), None
        if device is not None and is_on_device(X):
            check_beside(device, y=y, sample_weight=sample_weight)
            values, y, sample_weight = device_values(X, device), to_host(y), to_host(sample_weight)
            X = np.broadcast_to(0.0, tuple(X.shape))  # stands in where only its shape is checked
        with Pool(self.n_jobs) as pool, np.errstate(all="ignore"):
            storage, attributes = self._chunk(X, y, sample_weight, pool, is_first=earlier is None)
            targets = encode_known(y, sample_weight, None, storage.shape[0], classes).targets
            rows: RowSource = MemoryRows(storage, pool, targets)
            if values is not None:
                rows = with_host_targets(values, targets, pool)
            elif device is not None and rows.n_rows:
                rows = uploaded(rows, device)
            explained = explaining(rows, column_names(X), None, device)
            attributes |= self._learn(rows, classes, earlier, explained)
        self._set_fitted(is_continued=earlier is not None, **attributes)
        return self

    def _device(self, X: Any) -> Device | None:
        return None

    def _class_moments(self, rows: RowSource, n_classes: int) -> ClassMoments:
        return class_moments(rows, n_classes, self._is_pooled)

    def _learn(
        self,
        rows: RowSource,
        classes: np.ndarray,
        earlier: ClassMoments | None,
        explained: AbstractContextManager[None],
    ) -> dict[str, Any]:
        """The fitted attributes, from these rows and the `earlier` ones."""
        from fastdisc._training.gaussian import check_finite, fit_gaussians
        from fastdisc._training.gaussian_rotation import separated

        self._check_arguments(len(classes), rows.n_columns)
        regularisation, priors = self._regularisation(), _checked_priors(self.priors, classes)
        with explained, Progress(rows, type(self).__name__, bool(self.verbose)) as progress:
            moments = self._class_moments(rows, len(classes))
            if earlier is not None:
                moments += earlier
            check_finite(moments)
            progress.record(rows=rows.n_rows)
            gaussians = fit_gaussians(moments, *regularisation)
            if not all(gaussians.are_exact) and rows.n_rows and regularisation[0] != "auto":
                again = partial(self._fit_rotated, rows, len(classes), earlier is None)
                gaussians = separated(rows, moments, gaussians, again)
        if priors is None:
            priors = moments.totals if moments.totals.any() else np.ones(len(classes))
            priors = priors / priors.sum()
        return {
            "_moments": moments,
            "classes_": classes,
            "priors_": priors,
            "means_": moments.means,
            "rank_": gaussians.rank,
            **self._discriminants(moments, gaussians, priors * (moments.totals > 0)),
        }

    def _fit_rotated(
        self, rows: RowSource, n_classes: int, has_all_rows: bool, rotation: Rotation
    ) -> Gaussians | None:
        from fastdisc._training.gaussian import fit_gaussians

        def fit(rows: RowSource) -> Gaussians:
            return fit_gaussians(self._class_moments(rows, n_classes), *self._regularisation())

        found = fit(rows.rotated(rotation))
        if has_all_rows:
            return found
        plain = fit(rows)
        if (found.rank, sum(found.are_exact)) <= (plain.rank, sum(plain.are_exact)):
            return None
        warn(
            f"The columns {sorted(rotation.columns.tolist())[:10]} nearly depend on one another, "
            "and partial_fit loses their differences. Use fit, or replace one of two nearly equal "
            "columns by their difference.",
        )
        return None

    def _discriminants(
        self, moments: ClassMoments, gaussians: Gaussians, priors: np.ndarray
    ) -> dict[str, Any]:
        """The attributes that make the scores. Here a class without rows has a prior of 0."""
        raise NotImplementedError

    def _regularisation(self) -> tuple[float | str, float]:
        """The shrinkage, and the share of the identity."""
        if isinstance(self.shrinkage, str) and self.shrinkage == "auto":
            return "auto", 0.0
        amount = 0 if self.shrinkage is None else self.shrinkage
        return arguments.check_number("shrinkage", amount, 0, 1, "None, 'auto' or 0 to 1"), 0.0

    def _check_arguments(self, n_classes: int, width: int) -> None:
        arguments.check_count("verbose", self.verbose)
        arguments.check_choice("solver", self.solver, _SOLVERS)
        arguments.check_flag("store_covariance", self.store_covariance)
        if self.tol != 1e-4:
            raise ValueError(
                "Leave tol out: only directions without variance are dropped, whatever the "
                "columns' units. To damp weak directions, set shrinkage."
            )
        if self.covariance_estimator is not None:
            raise ValueError(
                "covariance_estimator is not available, as it needs every row at once. Set "
                "shrinkage to a number, or to 'auto' for the OAS estimate."
            )
        copies = _COPIES_OF_EACH * (1 if self._is_pooled else n_classes) + _COPIES_TO_INVERT
        if (size := 8 * width**2 * copies) > machine_memory():
            raise ValueError(
                f"Covariances of {width:,} columns in {n_classes:,} classes would need about "
                f"{size / 1e9:,.1f} GB, but this machine has {machine_memory() / 1e9:,.1f} GB of "
                "memory. Use fewer columns, or LogisticRegression, which needs no such matrix."
            )

    def _saved_state(self) -> dict[str, Any]:
        return dict(vars(self._moments))

    def _restore_moments(self, state: dict[str, Any]) -> None:
        n_classes, width = len(self.classes_), self._expanded_width()
        shapes = {
            "totals": (n_classes,),
            "origins": (n_classes, width),
            "offsets": (n_classes, width),
            "scatter": (1 if self._is_pooled else n_classes, width, width),
        }
        if not (
            self.classes_.ndim == 1
            and n_classes >= 2
            and all(is_table(state[name], shape) for name, shape in shapes.items())
            and is_table(self.means_, (n_classes, width))
            and state["totals"].min() >= 0
            and self._is_description_sound()
        ):
            raise ValueError("its classes, columns and moments do not match")
        self._moments = ClassMoments(*(state[name] for name in shapes))


def is_table(values: np.ndarray, shape: tuple[int, ...]) -> bool:
    return values.shape == shape and values.dtype == np.float64 and bool(np.isfinite(values).all())


def log_priors(priors: np.ndarray) -> np.ndarray:
    return np.log(priors, out=np.full(len(priors), IMPOSSIBLE), where=priors > 0)


def _checked_priors(given: Any, classes: np.ndarray) -> np.ndarray | None:
    if given is None:
        return None
    priors = np.asarray(given)
    if priors.dtype.kind not in "iuf" or priors.shape != classes.shape:
        raise ValueError(
            f"priors must be a list with a number for each of the {len(classes)} classes, "
            f"{classes[:20].tolist()}, got {given!r}."
        )
    priors = priors.astype(float)
    if not (priors.min() >= 0 and 0 < priors.sum() < np.inf):
        raise ValueError(f"priors must be non-negative, finite and not all 0, got {given!r}.")
    if abs(priors.sum() - 1) > 1e-5:
        warn("The priors do not sum to 1, so they were rescaled.")
    return priors / priors.sum()
