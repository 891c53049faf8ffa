"""DATA as Parquet."""

from __future__ import annotations

from typing import Any

import fastdisc as fd
from fastdisc.cli._data.table import TableData
from fastdisc.io._parquet.files import find_files


class ParquetData(TableData):
    format = "Parquet"

    def _scan(self, **options: Any) -> Any:
        return fd.io.scan_parquet(self.paths, **options)

    def _layout(self, model: Any = None) -> tuple[dict[str, Any], list[str]]:
        # A scan of all the columns would refuse a kind that no model takes, even if it is unused.
        first = find_files(self.paths, None)[0]
        with first.opened() as parquet:
            return {}, list(dict.fromkeys([*parquet.schema_arrow.names, *first.keys]))
