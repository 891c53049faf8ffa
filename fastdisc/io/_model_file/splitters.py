"""scikit-learn's splitters, as a name from a fixed list and the arguments that make one again."""

from __future__ import annotations

import inspect
from typing import Any

_NAMES = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "LeavePGroupsOut",
    "LeavePOut",
    "PredefinedSplit",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)


def _class_named(name: str) -> Any:
    if name not in _NAMES:
        return None
    from sklearn import model_selection

    return getattr(model_selection, name)


def is_splitter(value: Any) -> bool:
    """A subclass is not one, since its code cannot be saved."""
    return _class_named(type(value).__name__) is type(value)


def describe_splitter(splitter: Any) -> dict[str, Any]:
    # The repeated splitters keep `n_splits` among the arguments for the one that they repeat.
    held = getattr(splitter, "cvargs", {}) | vars(splitter)
    arguments = {name: held[name] for name in inspect.signature(type(splitter)).parameters}
    return {"name": type(splitter).__name__, "arguments": arguments}


def build_splitter(name: str, arguments: dict[str, Any]) -> Any:
    if name not in _NAMES:
        raise ValueError(f"its splitter {name!r} is unknown, perhaps from a newer version")
    return _class_named(name)(**arguments)
