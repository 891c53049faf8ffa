"""The ONNX model: its inputs, its scores, and from those its labels and probabilities."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from fastdisc.export._nodes import Bin, Cell, Lookup, Node, Reading, refusal, walk
from fastdisc.export._onnx.graph import MISSING_INTEGER, ML, Graph
from fastdisc.export._plan import Link, Plan

# The first in which LabelEncoder takes float64 keys.
_OPSETS, _IR_VERSION = {"": 20, ML: 4}, 9
_REALS = {np.dtype(np.float64): TensorProto.DOUBLE, np.dtype(np.float32): TensorProto.FLOAT}
# A protocol buffer holds less than 2 GiB.
_MOST_BYTES_OF_WEIGHTS = 2 * 10**9
#: The key of the metadata that tells `onnx_inputs` what each input holds.
INPUTS = "inputs"


def model_of(model: Any, dtype: Any, missing: str | None) -> ModelProto:
    plan = Plan(model)
    plan.check_no_votes("ONNX")
    if np.dtype(dtype) not in _REALS:
        raise ValueError(f"dtype must be np.float64 or np.float32, got {dtype!r}.")
    if plan.weights.nbytes > _MOST_BYTES_OF_WEIGHTS:
        raise refusal(f"{plan.name} to ONNX", "its weights take more than the 2 GB of a file")
    return _Model(plan, _REALS[np.dtype(dtype)], missing).proto()


class _Model:
    def __init__(self, plan: Plan, real: int, missing: str | None) -> None:
        self._plan, self._real = plan, real
        is_tabular = plan.basis is not None and plan.basis._is_tabular
        self._is_table = is_tabular or plan.labels is not None
        n_named = plan.model.n_features_in_ * self._is_table
        taken = {plan.cell_at(place).name for place in range(n_named)}
        roots = [node for part in plan.parts for node in part if node] if is_tabular else []
        lookups = [node for node in walk(roots) if isinstance(node, Lookup)]
        binned = walk(node.x for node in walk(roots) if isinstance(node, Bin))
        exact = [*(own.x for own in lookups), *binned]
        self._keys = {own.name for own in exact if isinstance(own, Cell)}
        self._missing = _missing_text(lookups, missing)
        prefix = "t"
        while any(name.startswith(prefix) for name in taken):
            prefix += "_"
        self._graph = Graph(self._missing, prefix)
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._contents: dict[str, dict[str, Any]] = {}

    def proto(self) -> ModelProto:
        plan, graph = self._plan, self._graph
        if not self._is_table:
            width = plan.model.n_features_in_
            graph.matrix = graph.as_double(self._input("X", self._real, width, holds="matrix"))
        scores = self._scores()
        for cell in sorted(graph.columns.values(), key=lambda cell: cell.place):
            self._column_input(cell)
        if plan.needs_offset:
            name = self._input(
                self._free("offset"), self._real, len(plan.intercept), holds="offset"
            )
            scores = graph.add("Add", scores, graph.as_double(name))
        self._finish(scores)
        proto = helper.make_model(
            helper.make_graph(
                graph.operators, plan.name, self._inputs, self._outputs, graph.constants
            ),
            opset_imports=[helper.make_opsetid(*each) for each in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="fastdisc",
        )
        metadata = {INPUTS: json.dumps(self._contents)}
        if plan.classes is not None:
            metadata["classes"] = json.dumps(_labels(plan.classes).tolist())
        helper.set_model_props(proto, metadata)
        return proto

    def _free(self, name: str) -> str:
        """Inputs and outputs share one set of names, and the user's columns keep theirs."""
        while name in self._graph.columns:
            name += "_"
        return name

    def _input(self, name: str, kind: int, width: int, note: str = "", **content: Any) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["rows", width], note))
        self._contents[name] = content
        return name

    def _column_input(self, cell: Cell) -> None:
        if not cell.name:
            raise refusal("the column '' to ONNX", "an input needs a name")
        kind: int
        kind, missing = {
            Reading.TEXT: (TensorProto.STRING, self._missing),
            Reading.INTEGER: (TensorProto.INT64, MISSING_INTEGER),
        }.get(cell.reading, (TensorProto.DOUBLE, None))
        # float32 would merge large codes and times a minute apart, and move values between bins.
        is_measured = (
            cell.reading in (Reading.NUMBER, Reading.VECTOR) and cell.name not in self._keys
        )
        kind = self._real if is_measured else kind
        note = f"{cell.reading.value}; {'NaN' if missing is None else repr(missing)} is missing"
        label = None if self._plan.labels is None else self._plan.labels[cell.place]
        content = {"label": label, "place": cell.place, "missing": missing, "zone": cell.zone}
        self._input(cell.name, kind, cell.length, note, holds=cell.reading.name.lower(), **content)

    def _output(self, name: str, value: str, kind: int, *width: int) -> None:
        name = self._free(name)
        self._graph.add("Cast", value, to=kind, output=name)
        self._outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *width]))

    def _scores(self) -> str:
        plan, graph = self._plan, self._graph
        if graph.matrix and plan.basis is None and not plan.is_quadratic:
            return graph.add("Add", graph.add("MatMul", graph.matrix, plan.weights), plan.intercept)
        terms: list[str] = []
        numbers: list[tuple[Node, np.ndarray]] = []
        for (factor, level), weights in plan.weighted_parts():
            if level is not None:
                rows = graph.looked_up(level, weights, 0)
                terms.append(graph.add("Mul", rows, graph.of(factor)) if factor else rows)
            elif factor is not None:
                numbers.append((factor, weights))
        if numbers:
            columns = graph.side_by_side([factor for factor, _ in numbers])
            terms.append(graph.add("MatMul", columns, np.vstack([own for _, own in numbers])))
        return graph.add("Add", graph.add("Sum", *terms), plan.intercept)

    def _finish(self, scores: str) -> None:
        plan, add = self._plan, self._graph.add
        if plan.classes is None:
            self._output("scores", add("Reshape", scores, np.array([-1])), self._real)
            return
        n_classes, n_scores = len(plan.classes), len(plan.intercept)
        merits = scores if n_scores == n_classes else add("Mul", scores, np.array([0.0, 1.0]))
        if plan.is_multilabel:
            self._output("label", add("Greater", scores, 0), TensorProto.INT64, n_classes)
        else:
            labels = _labels(plan.classes)
            chosen = add("Gather", labels, add("ArgMax", merits, axis=1, keepdims=0))
            self._output("label", chosen, helper.np_dtype_to_tensor_dtype(labels.dtype))
        if plan.link is Link.NONE and n_scores < n_classes:
            self._output("scores", add("Reshape", scores, np.array([-1])), self._real)
        elif plan.link is Link.NONE:
            self._output("scores", scores, self._real, n_classes)
        else:
            logs = merits if plan.link is Link.SOFTMAX else self._log_sigmoid(scores)
            shares = (
                add("Exp", logs) if plan.link is Link.SIGMOIDS else add("Softmax", logs, axis=1)
            )
            self._output("probabilities", shares, self._real, n_classes)

    def _log_sigmoid(self, scores: str) -> str:
        """`min(s, 0) - log(1 + exp(-|s|))`, which cannot overflow."""
        add = self._graph.add
        tail = add("Log", add("Add", add("Exp", add("Neg", add("Abs", scores))), 1))
        return add("Sub", add("Min", scores, 0), tail)


def _labels(classes: np.ndarray) -> np.ndarray:
    """Numbers stay numbers, and any other label is its text."""
    plain = np.array(classes.tolist()) if classes.dtype == object else classes
    if plain.dtype.kind in "biuf":
        return plain
    if isinstance(classes[0], bytes):
        raise refusal(
            f"the class {classes[0]!r} to ONNX", "it is bytes. Decode the labels, and refit"
        )
    return np.array(list(map(str, classes)), object)


def _missing_text(lookups: list[Lookup], given: str | None) -> str:
    if not isinstance(given, str | None):
        raise ValueError(f"missing must be text or None, got {given!r}.")
    for text in ("", "<missing>") if given is None else (given,):
        if not any(text in lookup.places for lookup in lookups):
            return text
    raise ValueError(f"{text!r} is a level, so it cannot stand for a missing cell. Pass missing=.")
