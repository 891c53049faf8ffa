"""Runs an exported model in each target, and gives its labels and its probabilities or scores."""

import io
import json
import pickle
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd

import fastdisc as fd

TABLE = 'rows"; DROP TABLE x; --'
_POSTGRES_TYPES = {"b": "BOOLEAN", "i": "BIGINT", "f": "FLOAT8", "m": "INTERVAL", "M": "TIMESTAMP"}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def as_table(X):
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).add_prefix("x")


def _cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


def _holds_lists(column):
    return any(isinstance(cell, list) for cell in column)


def run_in_duckdb(query, frame):
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.from_df(frame).create_view("given")
        database.execute(f"CREATE TABLE {quoted(TABLE)} AS FROM given")
        cursor = database.execute(query)
        return [each[0] for each in cursor.description], cursor.fetchall()


def run_in_sqlite(query, frame):
    """It has no types for these, so times are text, durations are seconds and lists are JSON."""
    plain = frame.copy()
    for name, column in frame.items():
        if column.dtype.kind == "M":
            plain[name] = column.map(pd.Timestamp.isoformat, na_action="ignore")
        elif column.dtype.kind == "m":
            plain[name] = column.dt.total_seconds()
        elif _holds_lists(column):
            plain[name] = column.map(json.dumps, na_action="ignore")
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE {quoted(TABLE)} ({', '.join(map(quoted, frame))})")
        marks = ", ".join("?" * frame.shape[1])
        database.executemany(f"INSERT INTO {quoted(TABLE)} VALUES ({marks})", _cells(plain))
        cursor = database.execute(query)
        return [each[0] for each in cursor.description], cursor.fetchall()


def run_in_postgres(connection, query, frame):
    def kind(column):
        if _holds_lists(column):
            return "FLOAT8[]"
        if (dtype := column.dtype) == np.float32:
            return "REAL"
        return _POSTGRES_TYPES.get(dtype.kind, "TEXT") + "TZ" * hasattr(dtype, "tz")

    columns = ", ".join(f"{quoted(name)} {kind(column)}" for name, column in frame.items())
    with connection.transaction(force_rollback=True), connection.cursor() as cursor:
        cursor.execute(f"CREATE TABLE {quoted(TABLE)} ({columns})")
        with cursor.copy(f"COPY {quoted(TABLE)} FROM STDIN") as copy:
            for row in _cells(frame):
                copy.write_row(row)
        cursor.execute(query)
        return [each.name for each in cursor.description], cursor.fetchall()


def by_sql(run, dialect, model, X):
    names, rows = run(fd.export.to_sql(model, TABLE, dialect), as_table(X))
    cells, n_labels = np.array(rows, object), sum(name.startswith("label") for name in names)
    labels, values = cells[:, :n_labels], cells[:, n_labels:].astype(float)
    labels = labels[:, 0] if names[0] == "label" else labels if n_labels else None
    return labels, values[:, 0] if names[-1] == "score" else values


def session_of(exported):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(exported.SerializeToString(), options, providers)


def by_onnx(model, X, offset=None, **options):
    exported = fd.export.to_onnx(model, **options)
    outputs = session_of(exported).run(None, fd.export.onnx_inputs(exported, X, offset=offset))
    return outputs if len(outputs) == 2 else (None, *outputs)


class _WithoutFastdisc(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("fastdisc"), f"the pickle needs {module}.{name}"
        return super().find_class(module, name)


def by_sklearn(model, X):
    return outputs_of(
        _WithoutFastdisc(io.BytesIO(pickle.dumps(fd.export.to_sklearn(model)))).load(), X
    )


def outputs_of(model, X, **offset):
    if not hasattr(model, "classes_"):
        return None, model.predict(X)
    method = getattr(model, "predict_proba", model.decision_function)
    return model.predict(X, **offset), method(X, **offset)


def assert_agree(found, model, X, tolerance=1e-9, **offset):
    (labels, values), (wanted_labels, wanted) = found, outputs_of(model, X, **offset)
    np.testing.assert_allclose(values, wanted, rtol=tolerance, atol=tolerance, strict=False)
    assert values.shape == wanted.shape
    if wanted_labels is None:
        assert labels is None
    else:
        np.testing.assert_array_equal(labels.astype(object), wanted_labels.astype(object))
