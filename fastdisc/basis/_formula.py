"""The basis that a formula describes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastdisc._rows.frames.frame import Frame
from fastdisc.basis._base import Basis, Training, name_of
from fastdisc.basis._calendar import Calendar
from fastdisc.basis._categorical import Categorical
from fastdisc.basis._cross import Cross
from fastdisc.basis._grammar import Factor, terms_of
from fastdisc.basis._numeric import Bins, Spline
from fastdisc.basis._row_functions import Log, Polynomial
from fastdisc.basis._table import kind_of_basis
from fastdisc.basis._tabular import Joined

_FUNCTIONS: dict[str, Callable[..., Basis]] = {
    "C": Categorical,
    "spline": Spline,
    "bins": Bins,
    "calendar": lambda columns, *parts: Calendar(columns, parts) if parts else Calendar(columns),
    "log": lambda columns, offset=0.0: Log(offset, columns=columns),
    "poly": lambda columns, degree=2: Polynomial(degree, columns=columns),
}


class Formula(Joined):
    """Terms such as ``"spline(age, 5) + C(zip) + hours * sex + ."``; also a string as `basis=`.

    A column is read as `Table` would read it, unless it is in `C`, `spline`, `bins`, `calendar`,
    `log` or `poly`, whose other arguments are those of their bases. ``a:b`` is a `Cross`, ``a * b``
    is ``a + b + a:b``, and ``-`` removes a term. ``.`` is every column without a term of its own.
    Put a name that is not one word in backticks. The text is parsed, and never run as Python.

    Attributes
    ----------
    bases_ : list
        The fitted basis of each term.
    """

    columns = None

    def __init__(self, text: str) -> None:
        self.text = text

    def _learn(self, frame: Frame, training: Training) -> None:
        names = list(map(name_of, frame.labels))
        places, plain = {name: place for place, name in enumerate(names)}, frame.unlabelled()
        terms = terms_of(self.text, names, _FUNCTIONS)
        if not terms:
            raise ValueError(f"The formula {self.text!r} has no terms.")
        present, fitted = {frozenset(), *map(frozenset, terms)}, dict[Any, Basis]()

        def member(factor: Factor, needs_reference: bool) -> Basis:
            if (key := (factor, needs_reference)) not in fitted:
                basis = _basis_of(factor, places[factor.column], frame)
                own = training._replace(needs_reference=needs_reference)
                fitted[key] = basis._fit_frame(plain, own)
            return fitted[key]

        self.bases_ = []
        for term in terms:
            # As in R, a factor has a reference only if the term without that factor is there too.
            is_spanned = [frozenset(term) - {factor} in present for factor in term]
            needs = [training.needs_reference and each for each in is_spanned]
            members = list(map(member, term, needs))
            self.bases_.append(
                members[0] if len(term) == 1 else Cross._of(members, plain, training)
            )


def _basis_of(factor: Factor, place: int, frame: Frame) -> Basis:
    if factor.function is None:
        return kind_of_basis(frame[place])([place])
    try:
        return _FUNCTIONS[factor.function]([place], *factor.arguments, **dict(factor.keywords))
    except TypeError:
        given = [*map(repr, factor.arguments), *(f"{key}={v!r}" for key, v in factor.keywords)]
        raise ValueError(
            f"In the formula, {factor.function}({factor.column}) cannot take {', '.join(given)}."
        ) from None
