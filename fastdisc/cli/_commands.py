"""Opens what a command reads, and runs it. Each command returns its exit status."""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Callable
from typing import Any

import fastdisc as fd
from fastdisc.cli._data import READING_FLAGS, Data, check_output, data_at
from fastdisc.cli._demo import demo
from fastdisc.cli._describe import fit_figures
from fastdisc.cli._estimators import build, set_verbose
from fastdisc.cli._evaluate import evaluate
from fastdisc.cli._export import export
from fastdisc.cli._inspect import inspect
from fastdisc.cli._predict import predict
from fastdisc.cli._text import print_figures


def run(command: str, **options: Any) -> int:
    inputs = [*options.get("data", ()), options.get("model_file")]
    if options.get("output") is not None:
        check_output(options["output"], *filter(None, inputs))
    if options.get("model_file") is not None:
        options["model"] = fd.load(options["model_file"])
    if "data" in options:
        flags = {name: value for name in READING_FLAGS if (value := options.pop(name)) is not None}
        options["data"] = data_at(options["data"], flags, options.get("model"))
    if command not in ("predict", "export") and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a report never fails over a name
    return _COMMANDS[command](**options)


def train(data: Data, output: str, stream: bool | None, **choice: Any) -> int:
    estimator = build(**choice, multilabel=data.multilabel, verbose=sys.stderr.isatty())
    data.prepare(estimator)
    if stream or (stream is None and data.streams_by_default()):
        started = time.perf_counter()
        n_rows = data.fit_streamed(estimator)
    else:
        X, y, others = data.whole()
        started, n_rows = time.perf_counter(), X.shape[0]
        estimator.fit(X, y, **others)
    seconds = time.perf_counter() - started
    fd.save(set_verbose(estimator, 0), output, data.metadata())
    data.print_reading(estimator)
    figures = {"rows": n_rows, "columns": estimator.n_features_in_, **dict(fit_figures(estimator))}
    print_figures(figures | {"seconds": f"{seconds:.3f}"})
    return 0


def verify(
    data: Data,
    model_file: str | None,
    full: bool,
    max_seconds: float,
    model: Any = None,
    **choice: Any,
) -> int:
    if model is None:
        data.prepare(model := build(**choice, multilabel=data.multilabel))
        X, y, others = data.whole()
    elif any(value is not None for value in choice.values()):
        raise ValueError(
            f"--saved checks {model_file} as it is, so leave out --model, --multiclass, --formula "
            "and -p."
        )
    else:  # a sample would check a new fit, and say little of the saved weights
        (X, y, others), full = data.training_rows(model), True
    report = fd.verify(model, X, y, full=full, max_seconds=max_seconds, **others)
    print(report)
    return 0 if report.ok else 1


_COMMANDS: dict[str, Callable[..., int]] = {
    command.__name__: command
    for command in (demo, train, predict, evaluate, inspect, verify, export)
}
