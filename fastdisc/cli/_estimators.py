"""Builds the estimator that a command's options describe."""

from __future__ import annotations

import ast
from typing import Any

import fastdisc as fd

#: The estimator's class, and that of any wrapper around it.
Choice = tuple[str, str | None]
Parameters = list[tuple[str, Any]]
_BASES = ("Polynomial", "Gaussian", "Sine", "Log", "Threshold", "Concat")


def build(choice: Choice, parameters: Parameters, verbose: bool = False) -> Any:
    """A parameter goes to the estimator and to the wrapper, whichever has it."""
    name, wrapper = choice
    parts = [getattr(fd, name)()]
    if wrapper is not None:
        if isinstance(parts[0], fd.PairwiseRanker):
            raise ValueError("--multiclass needs a classifier, not the ranker.")
        parts.append(getattr(fd, wrapper)(parts[0]))
    parts[-1].set_params(verbose=verbose)
    known = {key: None for part in parts for key in part.get_params(False) if key != "estimator"}
    for key, value in parameters:
        if key not in known:
            raise ValueError(f"{name} has no parameter {key!r}; it has {', '.join(known)}.")
        for part in parts:
            if key in part.get_params(False):
                part.set_params(**{key: _basis(value) if key == "basis" else value})
    return parts[-1]


def set_verbose(estimator: Any, level: int) -> Any:
    keys = [key for key in estimator.get_params() if key.endswith("verbose")]
    return estimator.set_params(**dict.fromkeys(keys, level))


def _basis(text: Any) -> Any:
    try:
        return None if text is None else _value(ast.parse(text, mode="eval").body)
    except (SyntaxError, TypeError, ValueError):
        raise ValueError(
            f"Cannot read basis={text}. Call one of {', '.join(_BASES)} with plain values, as in "
            "'basis=Polynomial(2)'."
        ) from None


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.List):
        return list(map(_value, node.elts))
    if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in _BASES:
        keywords = {str(keyword.arg): _value(keyword.value) for keyword in node.keywords}
        return getattr(fd.basis, name)(*map(_value, node.args), **keywords)
    return ast.literal_eval(node)
