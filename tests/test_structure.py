"""The rules of docs/how-it-works/architecture.md that import-linter cannot express."""

import ast
from collections import Counter
from pathlib import Path

import fastdisc

PACKAGE = Path(fastdisc.__file__).parent
LAYOUTS_AND_SOURCES = {
    *("Csr", "Picked", "Columns", "DenseMatrix", "SparseMatrix", "SourceMatrix"),
    *("DenseStorage", "CsrStorage", "ColumnStorage", "MemoryRows", "ChunkedRows", "Stream"),
    "DeviceRows",
}


def test_no_folder_holds_more_than_twenty_source_files():
    files = [path for root in (PACKAGE, Path(__file__).parent) for path in root.rglob("*")]
    sources = Counter(path.parent for path in files if path.suffix in (".py", ".pyx", ".pxi", ".h"))
    assert not {folder: count for folder, count in sources.items() if count > 20}


def test_no_code_above_the_rows_asks_for_a_layout_or_a_sources_type():
    found = [
        f"{path.name}:{call.lineno}"
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0] not in ("_rows", "_kernels")
        for call in ast.walk(ast.parse(path.read_text()))
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") in ("isinstance", "cast")
        if LAYOUTS_AND_SOURCES & {getattr(node, "id", "") for node in ast.walk(call)}
    ]
    assert not found
