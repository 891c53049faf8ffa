"""Lists of labels, as in `1,5,7 3:0.5`, which are taken off each line before it is parsed."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from fastdisc._kernels.svmlight.parse import count
from fastdisc.io._svmlight.faults import quoted
from fastdisc.io._svmlight.text import Chunk, LineError

MAX_LABELS = 2**31 - 1

_FIRST_TOKEN = re.compile(rb"([ \t]*)([^ \t\r\n#]*)")
_LIST = re.compile(rb"\+?\d{1,10}(\.0*)?(,\+?\d{1,10}(\.0*)?)*,?")


def without_lists(chunk: Chunk, n_labels: int | None) -> tuple[Chunk, list[int], LineError | None]:
    """Text whose label is the length of its row's list, and all the lists joined.

    The text stops before a bad list, so that a fault on an earlier line is still found first.
    """
    lines, labels, fault, limit = [], list[int](), None, n_labels or MAX_LABELS
    for number, line in enumerate(bytes(chunk.text).splitlines(True), chunk.first_line):
        match = _FIRST_TOKEN.match(line)
        assert match
        indent, token = match.groups()
        if not token:
            # A row with neither labels nor entries is written as one space.
            lines.append(b"0" + line if indent == b" " and b"#" not in line else line)
        elif b":" in token and b"," not in token:
            lines.append(b"0 " + line)
        elif not _LIST.fullmatch(token):
            shown = quoted(token.decode(errors="replace"))
            cause = f"{shown} is not a list of labels, which are whole numbers from 0, as in '0,3'"
            fault = LineError(chunk.path, number, cause)
            break
        elif max(own := {int(float(label)) for label in token.split(b",") if label}) >= limit:
            cause = f"label {max(own)} does not fit in n_labels={limit}, as labels start at 0"
            fault = LineError(chunk.path, number, cause)
            break
        else:
            labels += sorted(own)
            lines.append(b"%d%b" % (len(own), line[match.end() :]))
    text = memoryview(b"".join(lines))
    _, n_rows, n_entries = count(text)
    return replace(chunk, text=text, n_rows=n_rows, n_entries=n_entries), labels, fault


def label_matrix(lengths: np.ndarray, labels: np.ndarray, n_labels: int) -> sp.csr_matrix:
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return sp.csr_matrix((np.ones(len(labels), int), labels, starts), (len(lengths), n_labels))
