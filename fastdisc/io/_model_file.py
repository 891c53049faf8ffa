"""Model files: a ZIP archive of one JSON description and its NumPy arrays. Nothing is pickled."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastdisc._models.arguments import machine_memory
from fastdisc._models.logistic import LogisticRegression
from fastdisc._models.perceptron import Perceptron
from fastdisc._models.ranker import PairwiseRanker
from fastdisc._models.sgd import SGDClassifier
from fastdisc.io._atomic import replacing
from fastdisc.io._model_values import decode, encode

FORMAT, VERSION = "fastdisc-model", 1
_DESCRIPTION = "model.json"
_ESTIMATORS = {
    estimator.__name__: estimator
    for estimator in (LogisticRegression, PairwiseRanker, Perceptron, SGDClassifier)
}


class _NewerVersion(Exception):
    pass


def save(
    model: Any, path: str | os.PathLike[str], metadata: Mapping[str, Any] | None = None
) -> None:
    """Writes a fitted fastdisc model. If that fails, a file already at `path` is left as it was.

    `metadata` may hold text, numbers, lists, dicts and arrays; `load` returns it as the model's
    `metadata_`. If it is None, any `metadata_` that the model has is kept.
    """
    if _ESTIMATORS.get(type(model).__name__) is not type(model):
        raise TypeError(
            f"fastdisc.save takes fastdisc's own estimators, not {type(model).__module__}."
            f"{type(model).__name__}. Use joblib.dump for others."
        )
    check_is_fitted(model)
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata must be a dict or None, got {type(metadata).__name__}.")
    state = model._saved_state()
    attributes = {name: value for name, value in vars(model).items() if _is_fitted_name(name)}
    kept_metadata = attributes.pop("metadata_", {})
    arrays: dict[str, np.ndarray] = {}

    def encoded(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: encode(value, name, arrays) for name, value in values.items()}

    description = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": type(model).__name__,
        "parameters": encoded(model.get_params(deep=False)),
        "attributes": encoded(attributes),
        "state": encoded(state),
        "metadata": encode(kept_metadata if metadata is None else metadata, "metadata", arrays),
    }
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_DESCRIPTION, json.dumps(description, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Reads a model that `save` wrote. No code from the file is ever run."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _restore(archive)
        except _NewerVersion as version:
            raise ValueError(
                f"{path} is in model format {version}, from a newer version of fastdisc; "
                f"this one reads up to format {VERSION}. Upgrade fastdisc."
            ) from None
        except Exception as error:  # the ZIP, JSON and NumPy readers each raise many kinds
            raise ValueError(
                f"{path} is not a fastdisc model file, or is truncated or damaged: {error}."
            ) from error


def _restore(archive: zipfile.ZipFile) -> Any:
    size = sum(member.file_size for member in archive.infolist())
    if size > machine_memory():
        raise ValueError(f"it unpacks to {size / 1e9:,.0f} GB, more than this machine's memory")
    description = json.loads(archive.read(_DESCRIPTION))
    if description["format"] != FORMAT:
        raise ValueError(f"its format is {description['format']!r}")
    if description["version"] > VERSION:
        raise _NewerVersion(description["version"])
    if description["estimator"] not in _ESTIMATORS:
        raise ValueError(
            f"its estimator {description['estimator']!r} is unknown, perhaps from a newer version"
        )

    def read_array(name: str) -> np.ndarray:
        with archive.open(name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # reaching the end is also what tests the checksum
                raise ValueError(f"{name} is longer than its header says")
        return array

    def decoded(section: str) -> dict[str, Any]:
        return {name: decode(value, read_array) for name, value in description[section].items()}

    model: Any = _ESTIMATORS[description["estimator"]](**decoded("parameters"))
    attributes = decoded("attributes")
    if not all(map(_is_fitted_name, attributes)):
        raise ValueError("it sets something other than fitted attributes")
    vars(model).update(attributes, metadata_=decode(description["metadata"], read_array))
    model._restore(decoded("state") if "state" in description else {})
    return model


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
