"""`fastdisc export`: a model as SQL or ONNX."""

from __future__ import annotations

import sys
from typing import Any

import fastdisc as fd
from fastdisc._models.inference.text import printable
from fastdisc.io._atomic import replacing


def export(model: Any, model_file: str, to: str, output: str | None, **for_sql: Any) -> int:
    given = {name: value for name, value in for_sql.items() if value is not None}
    if to == "sql":
        content = _query(model, **given).encode()
    elif given:
        raise ValueError(f"--{next(iter(given))} is for --to sql.")
    elif output is None:
        raise ValueError("ONNX is not text, so name a file for it with -o.")
    else:
        content = fd.export.to_onnx(model).SerializeToString()
    if output is not None:
        with replacing(output) as file:
            file.write(content)
    elif sys.stdout.isatty():
        print(*map(printable, content.decode().split("\n")), sep="\n", end="")
    else:
        print(content.decode(), end="")
    return 0


def _query(model: Any, table: str = "data", schema: str | None = None, **options: Any) -> str:
    if (offset := options.pop("offset", model.metadata_.get("offset_column"))) is not None:
        options["offset"] = offset[0] if isinstance(offset, list) and len(offset) == 1 else offset
    return fd.export.to_sql(model, table if schema is None else (schema, table), **options) + "\n"
