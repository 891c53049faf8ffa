"""Model files: a ZIP archive of one JSON description and its NumPy arrays. Nothing is pickled."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastdisc import basis
from fastdisc._inputs.by_column import _is_by_name
from fastdisc._models import HOMES
from fastdisc._models.base.fitted import FittedModel
from fastdisc._rows.containers import machine_memory
from fastdisc._rows.device.arrays import device_name
from fastdisc.basis._base import Basis
from fastdisc.io._atomic import replacing
from fastdisc.io._model_file.values import Required, decode, encode

FORMAT, VERSION = "fastdisc-model", 1
_DESCRIPTION = "model.json"
# Not every fitted number: a score, for one, may be NaN.
_WEIGHTS = ("coef_", "intercept_", "coefs_paths_", "priors_", "column_means_")
# Left out when unset, so that releases without these arguments can still open the file.
_LATER_ARGUMENTS = {"alpha", "alphas", "bounds", "device", "penalty_factor", "standardize"}
# A release that does not know these attributes would predict something else.
_REQUIRED = ("constant_labels_", "uses_offset_")


class _NewerVersion(Exception):
    pass


def save(
    model: Any, path: str | os.PathLike[str], metadata: Mapping[str, Any] | None = None
) -> None:
    """Writes a fitted model's parameters and attributes to a file. Nothing is pickled.

    Weights come back bit for bit, and `partial_fit` and warm starts go on as if the model had never
    been saved.

    Parameters
    ----------
    model : fitted estimator
        One of fastdisc's own classes.
    path : path
        The file is written beside it and then renamed, so a failure leaves an older one as it was.
        That file's mode is kept, and a symbolic link is followed. A pipe or a device is written to
        directly.
    metadata : dict, optional
        Text, numbers, lists, dicts and arrays, which come back as the model's `metadata_`. By
        default, any `metadata_` that the model has is kept.

    Raises
    ------
    TypeError
        For anything that holds code: a `Pipeline`, a subclass, a `Function` basis, a scorer object
        or a splitter of your own. Use ``joblib.dump`` for those.
    """
    _check_own(model)
    check_is_fitted(model)
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata must be a dict or None, got {type(metadata).__name__}.")
    sections = _describe(model)
    kept_metadata = sections["attributes"].pop("metadata_", {})
    arrays: dict[str, np.ndarray] = {}
    encoded = partial(encode, arrays=arrays, describe=_describe)
    description = {"format": FORMAT, "version": VERSION, "estimator": sections.pop("estimator")}
    for section, values in sections.items():
        description[section] = {name: encoded(value, name) for name, value in values.items()}
    description["metadata"] = encoded(kept_metadata if metadata is None else metadata, "metadata")
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_DESCRIPTION, json.dumps(description, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> FittedModel:
    """Reads a model that `save` wrote, in this release or an earlier one. No code in it is run.

    Parameters
    ----------
    path : path
        The model file.

    Returns
    -------
    FittedModel
        An estimator of the class that was saved.

    Raises
    ------
    ValueError
        If the file is not a model file, is damaged or of a newer format, has weights that are not
        finite or do not fit together, or would unpack to more than the machine's memory. Checksums
        detect accidents; files are neither signed nor encrypted.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _restore(archive)
        except _NewerVersion as version:
            raise ValueError(
                f"{path} is in model format {version}, from a newer version of fastdisc; "
                f"this one reads up to format {VERSION}. Upgrade fastdisc."
            ) from None
        except ImportError as error:
            error.add_note(f"{path} holds values that need {error.name}. Install it.")
            raise
        except Exception as error:  # the ZIP, JSON and NumPy readers each raise many kinds
            raise ValueError(
                f"{path} is not a fastdisc model file, or is truncated or damaged: {error}."
            ) from error


def _restore(archive: zipfile.ZipFile) -> Any:
    size = sum(member.file_size for member in archive.infolist())
    if size > machine_memory():
        raise ValueError(f"it unpacks to {size / 1e9:,.1f} GB, more than this machine's memory")
    description = json.loads(archive.read(_DESCRIPTION))
    if description["format"] != FORMAT:
        raise ValueError(f"its format is {description['format']!r}")
    if description["version"] > VERSION:
        raise _NewerVersion(description["version"])

    def read_array(name: str) -> np.ndarray:
        with archive.open(name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # reaching the end is also what tests the checksum
                raise ValueError(f"{name} is longer than its header says")
        return array

    decoded = partial(decode, read_array=read_array, build=_build)
    parameters, attributes, state = (
        {name: decoded(value) for name, value in values.items()}
        for values in (
            description["parameters"],
            description["attributes"],
            description.get("state", {}),
        )
    )
    attributes["metadata_"] = decoded(description["metadata"])
    return _build(description["estimator"], parameters, attributes, state)


def _class_named(name: str) -> Any:
    if name in HOMES:
        return getattr(import_module(f"fastdisc._models.{HOMES[name]}"), name)
    return getattr(basis, name) if name in basis.__all__ else None


def _check_own(model: Any) -> None:
    if _class_named(type(model).__name__) is not type(model):
        raise TypeError(
            f"fastdisc.save takes fastdisc's own estimators, not {type(model).__module__}."
            f"{type(model).__name__}. Use joblib.dump for others."
        )


def _describe(model: Any) -> dict[str, Any]:
    _check_own(model)
    state = model._saved_state() if any(map(_is_fitted_name, vars(model))) else {}
    parameters = model.get_params(deep=False)
    for name in _LATER_ARGUMENTS & parameters.keys():
        if (value := parameters[name]) is getattr(type(model), name):
            del parameters[name]
        elif name == "device":
            parameters[name] = device_name(value)
        elif _is_by_name(value):  # a series would be saved without its names
            parameters[name] = dict(value.items())
    attributes = {
        name: Required(value) if name in _REQUIRED else value
        for name, value in vars(model).items()
        if _is_fitted_name(name)
    }
    return {
        "estimator": type(model).__name__,
        "parameters": parameters,
        "attributes": attributes,
        "state": state,
    }


def _build(estimator: str, parameters: dict, attributes: dict, state: dict) -> Any:
    """Without attributes it is unfitted, as another's argument is."""
    if (kind := _class_named(estimator)) is None:
        raise ValueError(f"its estimator {estimator!r} is unknown, perhaps from a newer version")
    if not all(map(_is_fitted_name, attributes)):
        raise ValueError("it sets something other than fitted attributes")
    model = kind(**parameters)
    vars(model).update(attributes)
    if attributes:
        _check_columns(attributes)
        model._restore(state)
        _check_weights(attributes)
    return model


def _check_columns(attributes: dict[str, Any]) -> None:
    """What every kind of model says of X. Its own `_restore` checks the rest."""
    width = attributes["n_features_in_"]
    if type(width) is not int or not 0 < width < 2**63:
        raise ValueError("its number of columns is not a positive 64-bit integer")
    if "feature_names_in_" in attributes:
        names = attributes["feature_names_in_"]
        if names.shape != (width,) or not all(isinstance(name, str) for name in names):
            raise ValueError("its columns and their names do not match")
    if "column_labels_" in attributes and attributes["column_labels_"].shape != (width,):
        raise ValueError("its columns and their labels do not match")
    if "basis_" in attributes:
        fitted = attributes["basis_"]
        if not isinstance(fitted, Basis) or fitted.n_features_in_ != width:
            raise ValueError("its columns and its basis do not match")


def _check_weights(attributes: dict[str, Any]) -> None:
    for name in _WEIGHTS:
        if not np.isfinite(attributes.get(name, 0)).all():
            raise ValueError(f"its {name} holds NaN or infinity")
    if (
        "column_means_" in attributes
        and "coef_" in attributes
        and attributes["column_means_"].shape != attributes["coef_"].shape[-1:]
    ):
        raise ValueError("its columns and their means do not match")


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
