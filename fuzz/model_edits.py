"""Edits of a model file's description and arrays that leave the archive itself valid."""

import io
import json
from copy import deepcopy

import numpy as np
from mutations import mutated

from fastdisc import basis
from fastdisc._models import HOMES

VALUES = [
    *(None, True, False, 0, 1, 2, 3, 5, -1, -5, 1000, 2**31, 2**63, -(2**63), 10**30, 10**400),
    *(0.0, 0.5, 4.0, -1.0, 1e-320, 1e308, {"float": "nan"}, {"float": "inf"}),
    *("", "a", "auto", "constant", "joint", "unanimous", "hinge", "sgd", "balanced", "l1"),
    *([], [0], [0, 0], [[0.5]], ["a", "b", "c", "d"], {}, {"dict": []}, {"dict": [[0, 2.0]]}),
    *({"tuple": []}, {"objects": [0, 1]}, {"objects": [[], None]}, {"bytes": "00010203"}),
    *({"range": [0, 4, 1]}, {"range": [0, 10**12, 1]}, {"slice": [None, None, -1]}),
    *({"decimal": "4"}, {"decimal": "sNaN"}, {"decimal": "1e999999999"}, {"date": "2020-01-01"}),
]
TAGS = [
    *("float", "bytes", "decimal", "date", "datetime", "timestamp", "timedelta", "scalar"),
    *("tuple", "slice", "range", "estimator", "dict", "objects", "array", "generator"),
]
NAMES = ["basis_", "bases_", "coef_", "intercept_", "classes_", "feature_names_in_", "predict_"]
DTYPES = ["f2", "f4", "f8", ">f8", "g", "c16", "i1", "i8", ">i8", "u8", "?", "U3", "S3", "m8[s]"]
CELLS = [0, -1, 1, 4, 2**31, 2**62, 1e-320, 1e19, 1e308, -1e308, np.nan, np.inf]
TEXT_TOKENS = [b"0", b"9" * 12, b"-", b",", b"[" * 2000, b"True", b"null", b"'|O'", b"'|V0'", b"e9"]


def edit_members(members, donor, random):
    """Changes `members` in place, and says how. `donor` is another file's description."""
    description, edits = json.loads(members["model.json"]), []
    arrays = [name for name in members if name != "model.json"]
    edits.append(description["estimator"])
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        kind, name = random.random(), random.choice(arrays)
        if kind < 0.6:
            edits.append(edit_description(description, donor, random))
        elif kind < 0.9:
            array = edited_array(read(members[name]), random)
            members[name] = written(array)
            edits.append(f"{name} = {array!r}")
        else:
            edits.append(resize_together(members, arrays, description, random))
    members["model.json"] = json.dumps(description).encode()
    if random.random() < 0.1:
        name = random.choice([*arrays, "model.json"])
        members[name] = mutated(members[name], random, TEXT_TOKENS, 1)
        edits.append(f"the bytes of {name}")
    return edits


def places(node, path=()):
    """Each value's container, key and path, but for the insides of the long `history_`."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key, (*path, key)
        label = node[0] if isinstance(node, list) else key
        if isinstance(node[key], dict | list) and label != "history_":
            # In an encoded dict, the name is the first of a pair.
            yield from places(node[key], (*path, label if isinstance(label, str) else key))


def edit_description(description, donor, random):
    node, key, path = random.choice(list(places(description)))
    old = node[key]
    match random.randrange(12):
        case 0:
            del node[key]
            return f"{path} removed"
        case 1 | 2:
            source, at, _ = random.choice(list(places(random.choice([description, donor]))))
            node[key] = deepcopy(source[at])
        case 3 if isinstance(node, dict):
            name = random.choice(NAMES)
            node[name] = deepcopy(donor["attributes"].get(name, old))
            return f"{name} = {node[name]} beside {path}"[:300]
        case 3:
            node.insert(key, deepcopy(old))
            return f"{path} repeated"
        case 4:
            node[key] = {random.choice(TAGS): old}
        case 5 | 6 | 7 if type(old) in (int, float):
            near = old + random.choice([-1, 1]), -old, old * 2
            node[key] = random.choice([*near, float(old) if abs(old) < 1e300 else 0])
        case 5 | 6 | 7 if isinstance(old, str) and old in (*HOMES, *basis.__all__):
            node[key] = random.choice(list(HOMES) if old in HOMES else basis.__all__)
        case _:
            node[key] = deepcopy(random.choice(VALUES))
    return f"{path} = {node[key]}"[:300]


def read(member):
    return np.load(io.BytesIO(member))


def written(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def resized(array, axis, size):
    if not array.shape[axis]:
        return array
    return array.take(np.arange(size), axis, mode="wrap")


def edited_array(array, random):
    array = np.atleast_1d(array)
    axis, is_numeric = random.randrange(array.ndim), array.dtype.kind in "iuf"
    match random.randrange(8):
        case 0 | 1:
            size = array.shape[axis]
            return resized(array, axis, random.choice([0, 1, size - 1, size + 1, 2 * size, 100]))
        case 2 | 3 if is_numeric:
            return array.astype(random.choice(DTYPES))
        case 4 | 5 if is_numeric and array.size:
            cells = random.choice([slice(None), random.randrange(array.size)])
            array.flat[cells] = np.array(random.choice(CELLS)).astype(array.dtype)
            return array
    shapes = [array.T, array.ravel(), array[None], array[..., None], np.asfortranarray(array)]
    others = [np.flip(array), np.zeros((), array.dtype), np.zeros(array.shape, "f8,i8")]
    return random.choice(shapes + others)


def resize_together(members, arrays, description, random):
    """Changes one size everywhere, which gets past checks that only compare the parts."""
    old = random.choice(read(members[random.choice(arrays)]).shape or [4])
    new = random.choice([0, 1, old + 1, max(old - 1, 0), 2 * old])
    for name in arrays:
        array = read(members[name])
        for axis in np.flatnonzero(np.equal(array.shape, old)):
            array = resized(array, axis, new)
        members[name] = written(array)
    for node, key, _ in list(places(description)):
        if type(node[key]) is int and node[key] == old:
            node[key] = new
    return f"every size {old} = {new}"
