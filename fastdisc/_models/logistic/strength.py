"""The penalty's strength, given as C or as alpha = 1 / C, which scikit-learn prefers from 1.10."""

from __future__ import annotations

import math
import sys
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastdisc._inputs import arguments

_DEFAULT_C, _DEFAULT_COUNT, _MOST_COUNT = 1, 10, 10_000
_C_LIMITS, _ALPHA_LIMITS = (sys.float_info.min, math.inf), (0, 1 / sys.float_info.min)


def is_auto(model: Any) -> bool:
    """Whether the fit is to learn a C for each term."""
    return isinstance(C := getattr(model, "C", None), str) and C == "auto"


def C_of(model: Any) -> float:
    """What `C`, `alpha` and `penalty=None` ask for together; infinite for no penalty.

    For C="auto" it is 1, and each column's own C comes as a factor of that penalty.
    """
    if model.alpha is not None:
        if not (isinstance(model.C, Real) and model.C == _DEFAULT_C):
            raise _both_given("alpha", model.alpha, "C", model.C)
        alpha = arguments.check_number("alpha", model.alpha, *_ALPHA_LIMITS, "finite and 0 or more")
        name, C = "alpha", float(reciprocal(alpha))
    elif is_auto(model):
        name, C = "C", 1.0
    else:
        name, C = "C", arguments.check_number("C", model.C, *_C_LIMITS, "above 0, np.inf or 'auto'")
    if model.penalty is not None:
        return C
    if C not in (1, math.inf) or is_auto(model):
        raise ValueError(
            f"penalty=None contradicts {name}={getattr(model, name)}. For no penalty, use "
            + ("C=np.inf." if name == "C" else "alpha=0.")
        )
    return math.inf


def Cs_of(model: Any) -> np.ndarray:
    """The values of C that a cross-validation's `Cs` or `alphas` asks for, in their order."""
    if model.alphas is None:
        return _grid("Cs", model.Cs, (-4, 4), _C_LIMITS, "above 0")
    if not (isinstance(model.Cs, Integral) and model.Cs == _DEFAULT_COUNT):
        raise _both_given("alphas", model.alphas, "Cs", model.Cs)
    return reciprocal(_alphas(model))


def mean_C(model: Any, Cs: np.ndarray) -> float:
    """Without a refit, the folds' best strengths are averaged in the form that they were given."""
    return float(Cs.mean() if model.alphas is None else reciprocal(reciprocal(Cs).mean()))


def alpha_attributes(model: Any, Cs: np.ndarray, C: float) -> dict[str, Any]:
    """`alphas_` and `alpha_`. They repeat given values exactly, which 1 / (1 / a) may not."""
    alphas = reciprocal(Cs) if model.alphas is None else _alphas(model)
    alpha = alphas[Cs == C][0] if C in Cs else reciprocal(C)
    return {"alphas_": alphas, "alpha_": float(alpha)}


def listed(name: str, values: Any, low: float, high: float, wanted: str) -> np.ndarray:
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"{name} must be a list of numbers {wanted}, got {values!r}.")
    return np.array(
        [arguments.check_number(f"Each of {name}", each, low, high, wanted) for each in values]
    )


def reciprocal(values: Any) -> np.ndarray:
    """0 and infinity change places."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.reciprocal(np.abs(values), dtype=float)


def _alphas(model: Any) -> np.ndarray:
    return _grid("alphas", model.alphas, (4, -4), _ALPHA_LIMITS, "finite and 0 or more")


def _grid(
    name: str, given: Any, powers: tuple[int, int], limits: tuple[float, float], wanted: str
) -> np.ndarray:
    if not isinstance(given, Integral):
        return listed(name, given, *limits, wanted)
    count = arguments.check_number(name, given, 1, _MOST_COUNT, f"from 1 to {_MOST_COUNT:,}")
    return np.logspace(*powers, int(count))


def _both_given(name: str, value: Any, other: str, other_value: Any) -> ValueError:
    return ValueError(
        f"Set {name} or {other}, not both: got {name}={value!r} and {other}={other_value!r}. "
        f"They say the same, as {name} = 1 / {other}."
    )


def check_restored_Cs(model: Any) -> None:
    """For a model file's `C_`, if it has one for each column, and its ratios."""
    for name in "C_", "C_ratios_":
        C = vars(model).get(name)
        if C is not None and not (np.shape(C) == model.coef_.shape[1:] and (C > 0).all()):
            raise ValueError(f"its {name} does not match its columns")
