"""Builds the estimator that a command's options describe."""

from __future__ import annotations

import ast
from typing import Any

import fastdisc as fd
from fastdisc.cli._arguments import MODELS, WRAPPERS

_BASES = [name for name in fd.basis.__all__ if name not in ("Basis", "Function")]


def build(
    kind: str | None,
    multiclass: str | None,
    formula: str | None,
    parameters: list[tuple[str, Any]] | None,
    multilabel: bool,
    verbose: bool = False,
) -> Any:
    """A parameter goes to the estimator and to the wrapper, whichever has it."""
    if multilabel and multiclass == "one-vs-one":
        raise ValueError(
            "--multilabel fits each label on its own, as --multiclass one-vs-rest does."
        )
    multiclass = "one-vs-rest" if multilabel else multiclass
    name, wrapper = MODELS[kind or "logistic"], multiclass and WRAPPERS[multiclass]
    parts = [getattr(fd, name)()]
    if wrapper is not None:
        if ranks(parts[0]):
            flag = "--multilabel" if multilabel else "--multiclass"
            raise ValueError(f"{flag} needs a classifier, not the ranker.")
        parts.append(getattr(fd, wrapper)(parts[0]))
    parts[-1].set_params(verbose=verbose)
    known = {key: None for part in parts for key in part.get_params(False) if key != "estimator"}
    for key, value in parameters or ():
        if key not in known:
            raise ValueError(f"{name} has no parameter {key!r}; it has {', '.join(known)}.")
        for part in parts:
            if key in part.get_params(False):
                part.set_params(**{key: _basis(value) if key == "basis" else value})
    if formula is not None:
        if "basis" not in known:
            raise ValueError(f"{name} takes no --formula. The nearest that does is --model lda.")
        if parts[0].basis is not None:
            raise ValueError("--formula is a basis, so give either that or -p basis=.")
        parts[0].set_params(basis=formula)
    return parts[-1]


def ranks(model: Any) -> bool:
    return isinstance(model, fd.PairwiseRanker)


def has_many_labels(model: Any) -> bool:
    return bool(getattr(model, "multilabel_", False))


def reader_of(model: Any) -> Any:
    """The estimator that has the basis: a wrapper's models share one."""
    return getattr(model, "estimators_", [getattr(model, "estimator", model)])[0]


def has_table_basis(model: Any) -> bool:
    """Whether it reads cells of any kind, or will once it is fitted."""
    inner = reader_of(model)
    basis = getattr(inner, "basis_", inner.basis)
    return isinstance(basis, str) or (basis is not None and basis._is_tabular)


def read_as_table(estimator: Any, categorical: list[str]) -> None:
    """Without a basis, a frame whose categories are all made of digits would be read as numbers."""
    inner = reader_of(estimator)
    if inner.get_params().get("basis", False) is None:
        inner.set_params(basis=fd.basis.Table(categorical=categorical or ()))


def set_verbose(estimator: Any, level: int) -> Any:
    keys = [key for key in estimator.get_params() if key.endswith("verbose")]
    return estimator.set_params(**dict.fromkeys(keys, level))


def _basis(text: Any) -> Any:
    try:
        return None if text is None else _value(ast.parse(text, mode="eval").body)
    except (SyntaxError, TypeError, ValueError):
        raise ValueError(
            f"Cannot read basis={text}. Call one of {', '.join(_BASES)} with plain values, as in "
            "'basis=Polynomial(2)', or give --formula."
        ) from None


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.List):
        return list(map(_value, node.elts))
    if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in _BASES:
        keywords = {str(keyword.arg): _value(keyword.value) for keyword in node.keywords}
        return getattr(fd.basis, name)(*map(_value, node.args), **keywords)
    return ast.literal_eval(node)
