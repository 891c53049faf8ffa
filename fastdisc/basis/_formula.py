"""The basis that a formula describes."""

from __future__ import annotations

from collections.abc import Callable

from fastdisc._rows.frames.frame import Frame
from fastdisc.basis._base import Basis, Training, name_of
from fastdisc.basis._calendar import Calendar
from fastdisc.basis._categorical import Categorical
from fastdisc.basis._cross import Cross
from fastdisc.basis._grammar import Factor, terms_of
from fastdisc.basis._numeric import Bins, Spline
from fastdisc.basis._questions import Learning, together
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

    A column is read as `Table` would read it, unless it is in one of these functions, whose other
    arguments are those of their bases:

    - ``C(a)``, ``C(a, min_count=5, reference='x')``: `Categorical`.
    - ``spline(a, 5)``, ``bins(a, 10)``, ``calendar(a, 'month', 'hour')``: `Spline`, `Bins` and
      `Calendar`.
    - ``log(a)``, ``log(a, 1)``, ``poly(a, 3)``: `Log` and `Polynomial`, which refuse missing cells.

    ``a:b`` is a `Cross`, ``a * b`` is ``a + b + a:b``, ``-`` removes a term, and parentheses group.
    ``.`` is every column without a term of its own. Put a name that is not one word in backticks;
    columns that are numbered, or have no names, are x0, x1 and so on. Without a penalty, the
    reference levels are chosen as in R.

    Parameters
    ----------
    text : str
        The formula, without a left-hand side. It is parsed, and never run as Python. The
        estimator's `fit_intercept` sets the intercept.

    Attributes
    ----------
    bases_ : list
        The fitted basis of each term.
    """

    columns = None

    def __init__(self, text: str) -> None:
        self.text = text

    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        names = list(map(name_of, frame.labels))
        places, plain = {name: place for place, name in enumerate(names)}, frame.unlabelled()
        terms = terms_of(self.text, names, _FUNCTIONS)
        if not terms:
            raise ValueError(f"The formula {self.text!r} has no terms.")
        free = [term for term in terms if training.has_reference(*(own.column for own in term))]
        spanning = {frozenset(), *map(frozenset, free)}
        # As in R, a factor has a reference only if the term without that factor is there too.
        members = [
            [(own, term in free and frozenset(term) - {own} in spanning) for own in term]
            for term in terms
        ]

        def fit_member(factor: Factor, needs_reference: bool) -> Learning[Basis]:
            basis = _basis_of(factor, places[factor.column], frame)
            return basis._fitting(plain, training._replace(needs_reference=needs_reference))

        def fit_term(bases: list[Basis]) -> Learning[Basis]:
            return bases[0] if len(bases) == 1 else (yield from Cross._of(bases, plain, training))

        distinct = list({member: None for own in members for member in own})
        bases = yield from together(fit_member(*member) for member in distinct)
        fitted = dict(zip(distinct, bases, strict=True))
        self.bases_ = yield from together(fit_term([fitted[m] for m in own]) for own in members)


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
