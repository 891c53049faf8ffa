"""DATA as CSV, which the model remembers how to read."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

import fastdisc as fd
from fastdisc._models.inference.text import printable
from fastdisc._warn import warn
from fastdisc.cli._arguments import CSV_FLAGS, TABLE_FLAGS
from fastdisc.cli._data.table import TableData, names_of
from fastdisc.cli._estimators import has_table_basis

_POSITION = re.compile(r"-?[0-9]{1,9}")


class CsvData(TableData):
    format = "CSV"

    def _scan(self, **options: Any) -> Any:
        return fd.io.scan_csv(self.paths, **options)

    def _layout(self, model: Any = None) -> tuple[dict[str, Any], list[str]]:
        remembered = {} if model is None else model.metadata_.get("csv", {})
        layout = {name: own for name, own in remembered.items() if name in (*CSV_FLAGS, "types")}
        layout |= {name: own for name, own in self._flags.items() if name in CSV_FLAGS}
        # A scan finds the header by the names that it is given, even in `types`.
        given = [n for flag in TABLE_FLAGS for n in np.ravel(self._flags.get(flag, [])).tolist()]
        expected = [name for name in given if not _POSITION.fullmatch(name)]
        expected += names_of(model) or []
        probe = layout | {"types": dict.fromkeys(expected, "text"), "features": [0]}
        if "names" not in self._flags and layout.get("names"):
            # A file to score may lack the labels, and only its width can tell.
            unlabelled = [n for n in layout["names"] if n != model.metadata_.get("target_column")]
            if len(self._scan(**probe | {"names": None}).names) == len(unlabelled):
                return layout | {"names": unlabelled}, unlabelled
        scan = self._scan(**probe)
        is_numbered = hasattr(model, "column_labels_") and has_table_basis(model)
        if is_numbered and not (scan.layout["header"] or layout.get("names")):
            names = list(map(str, range(len(scan.names))))  # as pandas numbers them
            return layout | {"names": names, "header": False}, names
        return layout, scan.names

    def _column(self, given: str, names: list[str]) -> str:
        if given in names or not _POSITION.fullmatch(given):
            return given
        if not -len(names) <= int(given) < len(names):
            raise ValueError(
                f"{self.path} has no column at position {given}. Its {len(names)} columns count "
                f"from 0 to {len(names) - 1}, and -1 is the last."
            )
        return names[int(given)]

    def _after_scoring(self, scan: Any) -> None:
        if n_empty := sum(file.n_empty_rows for file in scan._files):
            rows = f"{n_empty:,} empty row{'s' * (n_empty > 1)}"
            warn(f"In {self.path}: passed over {rows}, without a score.")

    def print_reading(self, model: Any) -> None:
        layout = self._rows.layout
        facts = [
            f"separator {layout['separator']!r}",
            f"{'a' if layout['header'] else 'no'} header",
        ]
        if n_lines := layout["skip_rows"]:
            facts.append(f"{n_lines:,} line{'s' * (n_lines > 1)} skipped at the top")
        if n_empty := self._rows.n_empty_rows:
            facts.append(f"{n_empty:,} empty row{'s' * (n_empty > 1)} passed over")
        print(printable(f"{self.path}: {', '.join(facts)}"), end="\n\n")
        super().print_reading(model)
