"""What every basis shares: choosing columns, refusing huge expansions, and the transformer API."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from copy import copy
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fastdisc._rows.containers import as_frame, as_weights, machine_memory, names_and_labels
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import Storage
from fastdisc.basis._parts import Part, as_scipy, joined
from fastdisc.basis._questions import Answer, Learning, learnt

# The weights, and the arrays like them that a fit needs.
_ROWS_OF_WORK = 24
NO_WEIGHT = "Every row's weight is zero, so there is nothing to fit."
_CHOOSE_FEWER = "Lower its size, or choose fewer columns with columns=."


class Training(NamedTuple):
    """What a basis may know of the fit, beside X."""

    #: Whether an intercept and no penalty make one level of each category redundant; or the names
    #: of the only terms for which they do.
    needs_reference: bool | frozenset[str]
    pool: Pool

    def has_reference(self, *labels: Any) -> bool:
        """For the term that reads these columns."""
        if isinstance(self.needs_reference, frozenset):
            return ":".join(dict.fromkeys(map(name_of, labels))) in self.needs_reference
        return bool(self.needs_reference)


class Basis(TransformerMixin, BaseEstimator, ABC):
    """Methods that take a frame take all of its columns, of which they use `columns_`."""

    columns: Any
    columns_: np.ndarray
    n_features_in_: int
    n_output_features_: int

    @property
    def _is_tabular(self) -> bool:
        """Whether it learns from every row, reads cells of any kind, and finds columns by name."""
        return True

    @abstractmethod
    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        """`frame` shows the columns' names and kinds, but may be only an excerpt of the rows."""

    @abstractmethod
    def _parts(self, frame: Frame) -> list[Part]: ...

    @abstractmethod
    def _names(self, names: list[str]) -> list[str]:
        """From those of the chosen columns."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learns what the basis needs from the rows, such as levels, means or knots.

        Parameters
        ----------
        X : array, sparse matrix or frame
            The training rows.
        y : None
            Ignored.
        sample_weight : array of shape (n_rows,), optional
            Weighs the means, counts and quantiles. A level that occurs only at weight 0 is unseen.

        Returns
        -------
        self
            The fitted basis.
        """
        with Pool() as pool, np.errstate(all="ignore"):
            return self._fit(X, pool, sample_weight, needs_reference=False)

    def transform(self, X: Any) -> Any:
        """Expands the rows, all at once. A model with `basis=` does so a block at a time instead.

        Parameters
        ----------
        X : array, sparse matrix or frame
            Rows in memory.

        Returns
        -------
        ndarray or CSR array
            In float64; sparse if there are categories.
        """
        check_is_fitted(self)
        with Pool() as pool, np.errstate(all="ignore"):
            if (storage := self._storage(self._as_in_fit(X, pool), pool)).is_sparse:
                return as_scipy(storage)
            advice = (
                f"As a model's basis= it would not expand all {storage.shape[0]:,} rows at once."
            )
            _check_size(self, storage.shape[0], self.n_output_features_, advice)
            return MemoryRows(storage, pool).map(lambda block: np.asarray(block.X.dense(), float))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns that the basis makes, which are those of a model's `coef_`.

        Parameters
        ----------
        input_features : sequence of str, optional
            Names for X's columns; by default a frame's, or x0, x1 and so on.

        Returns
        -------
        ndarray of str
            Should two columns get one name, the later ends in " (2)".
        """
        check_is_fitted(self)
        known = getattr(self, "feature_names_in_", None)
        if input_features is None and self._is_tabular and hasattr(self, "column_labels_"):
            input_features = list(map(name_of, self.column_labels_))
        if input_features is None and known is None:  # sparse X can have billions of columns
            return self._names_out([f"x{j}" for j in self.columns_])
        if input_features is None:
            input_features = known
        elif known is not None and not np.array_equal(known, input_features):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(input_features) != self.n_features_in_:
            raise ValueError(
                f"input_features should have length equal to the {self.n_features_in_} columns, "
                f"got {len(input_features)}."
            )
        chosen = np.asarray(input_features, dtype=object)[self.columns_]
        return self._names_out(list(map(str, chosen)))

    def _names_out(self, names: list[str]) -> np.ndarray:
        own = self._names(names)
        return np.array(_told_apart(own) if self._is_tabular else own, dtype=object)

    def _fit(
        self,
        X: Any,
        pool: Pool,
        sample_weight: Any,
        needs_reference: bool | frozenset[str],
        may_be_empty: bool = False,
    ) -> Self:
        frame = as_frame(X, may_be_empty and not self._is_tabular)
        weight = training_weights(sample_weight, frame.n_rows)
        training = Training(needs_reference, pool)
        return self._fit_by(frame, training, lambda asked: [q.work(frame, weight) for q in asked])

    def _fit_by(self, frame: Frame, training: Training, answer: Answer) -> Self:
        """`answer` makes a pass over all the rows, of which `frame` is an excerpt."""
        label, count = Counter(map(name_of, frame.labels)).most_common(1)[0]
        if count > 1 and self._is_tabular:
            raise ValueError(f"X has {count} columns named {label!r}. A table's names must differ.")
        return learnt(self._fitting(frame, training), answer)

    def _fitting(self, frame: Frame, training: Training) -> Learning[Self]:
        draft = self._draft(len(frame), names_and_labels(frame))
        yield from draft._learn(frame, training)
        return self._adopt(draft, draft._width_of_parts())

    def _draft(self, n_inputs: int, description: dict[str, np.ndarray]) -> Self:
        """A copy that knows its columns, so that a failed fit leaves this basis as it was."""
        draft = copy(self)
        draft.__dict__ = {k: v for k, v in vars(draft).items() if not k.endswith("_")} | description
        draft.columns_ = positions_of(self.columns, n_inputs, known_labels(description))
        draft.n_features_in_ = n_inputs
        return draft

    def _adopt(self, draft: Self, width: int) -> Self:
        _check_size(self, _ROWS_OF_WORK, width, _CHOOSE_FEWER)
        self.__dict__ = draft.__dict__ | {"n_output_features_": width}
        return self

    def _width_of_parts(self) -> int:
        return sum(part.width for part in self._parts(Frame.without_rows(self.n_features_in_)))

    def _storage(self, X: Any, pool: Pool, may_be_empty: bool = False) -> Storage:
        """The expanded rows."""
        frame = as_frame(X, may_be_empty, known_labels(vars(self)))
        self._check_inputs(len(frame))
        storage = joined(self._parts(frame), frame.n_rows, pool)
        self._check_width(storage.shape[1])
        return storage

    def _as_in_fit(self, X: Any, pool: Pool) -> Any:
        """X, checked for the columns of the fit, unless `_storage` finds them by name."""
        return X

    def _check_inputs(self, n_inputs: int) -> None:
        if n_inputs != self.n_features_in_:
            raise ValueError(
                f"X has {n_inputs} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _check_width(self, width: int) -> None:
        """Kernels trust the fitted width, which `set_params` or a user's function can break."""
        if width != self.n_output_features_:
            raise ValueError(
                f"{self!r} now gives {width} columns, but {self.n_output_features_} when fitted."
            )

    def _saved_state(self) -> dict[str, Any]:
        return {}

    def _restore(self, state: dict[str, Any]) -> None:
        names, width = known_labels(vars(self)), self.n_output_features_
        used = [value for name, value in vars(self).items() if name != "metadata_"]
        if not (
            type(width) is int
            and self.columns_.dtype.kind == "i"
            and _longest_range(used) <= max(width, len(self.columns_))
            and np.array_equal(
                self.columns_, positions_of(self.columns, self.n_features_in_, names)
            )
            and self._restored_width() == width
        ):
            raise ValueError("its basis does not match its columns")
        _check_size(self, _ROWS_OF_WORK, width, _CHOOSE_FEWER)

    def _restored_width(self) -> int:
        """Also checks that what was learnt fits together."""
        width = self._width_of_parts()
        _check_size(self, _ROWS_OF_WORK, width, _CHOOSE_FEWER)
        is_named = len(self._names(list(map(str, self.columns_)))) == width
        return width if is_named and self._is_sound() else -1

    def _is_sound(self) -> bool:
        """Whether a fit could have learnt these values."""
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs, is_tabular = tags.input_tags, self._is_tabular
        inputs.sparse, inputs.allow_nan = not is_tabular, is_tabular
        return tags


def training_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    weight = None if sample_weight is None else as_weights(sample_weight, n_rows)
    if weight is not None and not weight.any():
        raise ValueError(NO_WEIGHT)
    return weight


def name_of(label: Any) -> str:
    """A column's name in features and formulas."""
    return f"x{label}" if isinstance(label, Integral) else str(label)


def known_labels(attributes: Mapping[str, Any]) -> np.ndarray | None:
    """Those of the frame that a model or a basis was fitted to."""
    return attributes.get("feature_names_in_", attributes.get("column_labels_"))


def _told_apart(names: list[str]) -> list[str]:
    """The column "a=b" with the level "c" has the same name as "a" with "b=c", for one."""
    if len(taken := set(names)) == len(names):
        return names
    counts = Counter[str]()
    for place, name in enumerate(names):
        counts[name] += 1
        while counts[name] > 1 and names[place] in taken:
            names[place], counts[name] = f"{name} ({counts[name]})", counts[name] + 1
        taken.add(names[place])
    return names


def _longest_range(value: Any) -> int:
    """At any depth. A range costs nothing in a file, however long it is once listed."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return max(map(_longest_range, items), default=0)
    return len(value) if isinstance(value, range) else 0


def _check_size(basis: Basis, n_rows: int, width: int, advice: str) -> None:
    if 8 * n_rows * width > machine_memory():
        count = f"{width:,}" if width < 10**18 else "over 1e18"
        raise ValueError(
            f"The basis {type(basis).__name__} has {count} columns, too many for this machine's "
            f"{machine_memory() / 1e9:,.1f} GB of memory. {advice}"
        )


def positions_of(
    columns: Any, width: int, names: np.ndarray | None, owner: str = "columns"
) -> np.ndarray:
    """Costs no more than the columns chosen, since sparse X can have billions."""
    chosen: range | list[int]
    try:
        if columns is None or isinstance(columns, slice):
            chosen = range(width)[columns or slice(None)]
        else:
            chosen = _listed(np.array(columns, dtype=object, ndmin=1).tolist(), width, names)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{owner}={columns!r} does not suit X's {width:,} columns: {error}."
        ) from None
    if not chosen:
        raise ValueError(f"{owner} must choose one column or more, got {columns!r}.")
    if 8 * _ROWS_OF_WORK * len(chosen) > machine_memory():
        raise ValueError(
            f"A basis reads its columns densely, and {len(chosen):,} are too many for this "
            f"machine's {machine_memory() / 1e9:,.1f} GB of memory. Choose fewer with columns=."
        )
    if isinstance(chosen, range):
        return np.arange(chosen.start, chosen.stop, chosen.step)
    return np.array(chosen)


def _listed(items: list[Any], width: int, names: np.ndarray | None) -> list[int]:
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != width:
            raise ValueError(f"the mask has {len(items)} entries")
        return [place for place, item in enumerate(items) if item]
    known = {} if names is None else {name: place for place, name in enumerate(names)}

    def position(item: Any) -> int:
        if isinstance(item, str) and item in known:
            return known[item]
        if isinstance(item, Integral) and -width <= int(item) < width:
            return int(item) % width
        raise ValueError(f"there is no column {item!r}")

    return list(map(position, items))
