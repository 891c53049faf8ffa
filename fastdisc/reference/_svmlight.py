"""The svmlight format, read the obvious way."""

from __future__ import annotations

from collections.abc import Iterable


def parse_svmlight(
    lines: Iterable[str],
) -> tuple[list[dict[int, float]], list[float], list[int | None]]:
    """The rows, labels and qids of lines such as ``1 qid:4 3:0.5 7:2 # a comment``.

    A row maps each index, as written, to its value. A row without a qid has None.
    """
    rows, labels, qids = [], [], []
    for number, line in enumerate(lines, start=1):
        if number == 1:
            line = line.removeprefix("\ufeff")
        tokens = line.partition("#")[0].split()
        if not tokens:
            continue
        try:
            labels.append(float(tokens.pop(0)))
            has_qid = tokens and tokens[0].startswith("qid:")
            qids.append(int(tokens.pop(0).removeprefix("qid:")) if has_qid else None)
            rows.append(_parse_entries(tokens))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    return rows, labels, qids


def _parse_entries(tokens: list[str]) -> dict[int, float]:
    row: dict[int, float] = {}
    for token in tokens:
        index, colon, value = token.partition(":")
        if not (colon and index.isdecimal()):
            raise ValueError(f"{token!r} is not an index:value pair")
        if int(index) in row:
            raise ValueError(f"index {index} is repeated")
        row[int(index)] = float(value)
    return row
