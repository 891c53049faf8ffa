"""Python values as JSON. Anything that JSON lacks becomes an object with one key, its tag."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastdisc.io._model_file.splitters import build_splitter, describe_splitter, is_splitter

_MOST_DIGITS = 1000
_BIT_GENERATORS = {
    generator.__name__: generator
    for generator in (
        np.random.MT19937,
        np.random.PCG64,
        np.random.PCG64DXSM,
        np.random.Philox,
        np.random.SFC64,
    )
}


@dataclass(frozen=True)
class Required:
    """Its tag makes releases that would overlook this value refuse the file."""

    value: Any


def encode(
    value: Any, owner: str, arrays: dict[str, np.ndarray], describe: Callable[[Any], dict]
) -> Any:
    """Adds the value's arrays to `arrays`. `owner` names the value in an error.

    `describe` gives an estimator inside another as a dict of plainer values.
    """

    def one(item: Any) -> Any:
        return encode(item, owner, arrays, describe)

    def each(values: Any) -> list[Any]:
        return list(map(one, values))

    if isinstance(value, np.datetime64 | np.timedelta64):  # first, as timedelta64 is an np.integer
        return {"scalar": one(np.asarray(value))}
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_ | np.bytes_):
        value = float(value) if isinstance(value, np.floating) else value.item()
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if type(value) is bytes:
        return {"bytes": value.hex()}
    if type(value) is Decimal:
        return {"decimal": str(_checked_decimal(value))}
    if type(value) in (date, datetime):
        return {type(value).__name__: value.isoformat()}
    if "pandas" in sys.modules and type(value) is sys.modules["pandas"].Timestamp:
        return {"timestamp": value.isoformat()}
    if isinstance(value, timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if "pandas" in sys.modules and isinstance(
        value, sys.modules["pandas"].Index | sys.modules["pandas"].Series
    ):
        value = value.tolist()
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, Mapping):
        return {"dict": [each(pair) for pair in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.hasobject and value.ndim == 1:
        return {"objects": each(value)}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        name = f"arrays/{len(arrays)}.npy"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, np.random.RandomState):
        return {"random_state": one(value.get_state(legacy=False))}
    if isinstance(value, np.random.Generator):
        return {"generator": one(value.bit_generator.state)}
    if isinstance(value, slice | range):
        return {type(value).__name__: each([value.start, value.stop, value.step])}
    if isinstance(value, BaseEstimator):
        return {"estimator": one(describe(value))}
    if isinstance(value, Required):
        return {"required": one(value.value)}
    if is_splitter(value):
        return {"splitter": one(describe_splitter(value))}
    raise TypeError(
        f"Cannot save {owner}: a model file holds no {type(value).__name__}. "
        "Use text or numbers there, or save the model with joblib.dump."
    )


def decode(value: Any, read_array: Callable[[str], np.ndarray], build: Callable[..., Any]) -> Any:
    if isinstance(value, list):
        return [decode(item, read_array, build) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    content = decode(content, read_array, build)
    match tag:
        case "float":
            return float(content)
        case "bytes":
            return bytes.fromhex(content)
        case "decimal":
            return _checked_decimal(Decimal(content))
        case "date":
            return date.fromisoformat(content)
        case "datetime":
            return datetime.fromisoformat(content)
        case "timedelta":
            return timedelta(*content)
        case "timestamp":
            return import_module("pandas").Timestamp(content)
        case "scalar":
            return content[()]
        case "required":
            return content
        case "tuple":
            return tuple(content)
        case "slice":
            return slice(*content)
        case "range":
            return range(*content)
        case "estimator":
            return build(**content)
        case "splitter":
            return build_splitter(**content)
        case "dict":
            return dict(content)
        case "objects":
            return np.fromiter(content, object, len(content))
        case "array":
            return read_array(content)
        case "random_state":
            legacy = np.random.RandomState(_BIT_GENERATORS[content["bit_generator"]]())
            legacy.set_state(_checked_state(content))
            return legacy
        case "generator":
            bits = _BIT_GENERATORS[content["bit_generator"]]()
            bits.state = _checked_state(content)
            return np.random.Generator(bits)
    raise ValueError(f"it holds a value of the unknown kind {tag!r}")


def _checked_decimal(value: Decimal) -> Decimal:
    """Comparing a signalling NaN raises, and making an integer of 1e999999999 takes hours."""
    if value.is_snan() or abs(value.adjusted()) > _MOST_DIGITS:
        raise ValueError(f"the decimal {value} is out of range")
    return value


def _checked_state(state: Any) -> Any:
    """NumPy uses these positions as indices without checking them."""
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("its random state is out of range")
    return state
