"""Words for why the parser stopped."""

from __future__ import annotations

import re

from fastdisc._kernels.svmlight.parse import Fault, Parser

MAX_INDEX = 2**63 - 2  # the width, one more, must fit in int64

_EXCERPT_BYTES = 4096
_FORMAT = "a line should look like '1 3:0.5 7:2'"
_MULTI_LABEL = "a multi-label file needs multilabel=True"


def describe(fault: Fault, parser: Parser, text: memoryview, n_features: int | None) -> str:
    if fault == Fault.REPEATED_INDEX:
        return f"index {parser.bad_index} is repeated"
    if fault == Fault.INDEX_OUT_OF_RANGE:
        return describe_index(parser.bad_index, n_features)

    line = _excerpt(text, parser.line_start)
    token = re.split("[ \t]", _excerpt(text, parser.token_start))[0]
    if re.search("[\0-\x08\ufffd]", line):
        return (
            "this is not UTF-8 text; save the file as UTF-8 or, if it is compressed, "
            "end its name in .gz, .bz2 or .xz"
        )
    if fault == Fault.MISSING_QID:
        return "the row has no qid after its label, which query_id=True requires"
    if fault == Fault.BAD_QID:
        return f"the qid in {quoted(token)} is not a 64-bit integer"
    if fault == Fault.BAD_LABEL:
        return _describe_label(token, line)
    return _describe_entry(token, line)


def describe_index(index: int, n_features: int | None) -> str:
    if index == 0:
        return "index 0 occurs, but the indices should start at 1 (zero_based=False)"
    if index > MAX_INDEX:
        return f"an index is above the largest possible, {MAX_INDEX}"
    reason = ", as the indices start at 0" if index == n_features else ""
    return f"index {index} does not fit in n_features={n_features}{reason}"


def _describe_label(token: str, line: str) -> str:
    if re.fullmatch(r"\d+(,\d+)+,?", token) and ":" in line and not re.search(r":\S*,", line):
        other_reading = " (or a decimal comma)" if token.count(",") == 1 else ""
        return f"{quoted(token)} is a list of labels{other_reading}; {_MULTI_LABEL}"
    if re.fullmatch(r"[+-]?\d+,\d+", token):
        if ":" in line:
            return f"the label {quoted(token)} has a decimal comma; use a point"
        return f"{quoted(token)} is CSV, a decimal comma or a multi-label row; {_FORMAT}"
    if re.fullmatch(r"[+-]?[\d.]+:[\d.eE+-]+", token):
        weighted = (
            f"the row starts with {quoted(token)}. If that is label:weight, take the weights out "
            "of the file and give them as sample_weight"
        )
        is_entry = token.partition(":")[0].isdigit()
        return weighted + "; if the row has no label, pass multilabel=True" * is_entry
    if re.match(r"(\d+|qid):", token):
        return f"the row starts with {quoted(token)} and has no label; {_MULTI_LABEL}"
    if re.search("[,;]", token):
        return f"{quoted(token)} looks like CSV, not svmlight; {_FORMAT}"
    return f"the label {quoted(token)} is not a number; {_FORMAT}"


def _describe_entry(token: str, line: str) -> str:
    index, colon, value = token.partition(":")
    if ":" not in line:
        return f"{quoted(token)} has no index, as in a CSV file or a table; {_FORMAT}"
    if not colon:
        return f"{quoted(token)} is not an index:value pair"
    if index == "qid":
        return f"{quoted(token)} is misplaced; a row has one qid, right after its label"
    if not re.fullmatch("[0-9]+", index):
        return f"the index in {quoted(token)} is not a whole number without a sign"
    if not value:
        return f"{quoted(token)} has no value after its colon"
    if re.fullmatch(r"[+-]?[\d.]*,\d+([eE][+-]?\d+)?", value):
        return f"{quoted(token)} has a decimal comma or a thousands separator; write 1234.5"
    return f"the value in {quoted(token)} is not a number"


def _excerpt(text: memoryview, start: int) -> str:
    """From `start` to the end of the row."""
    excerpt = bytes(text[start : start + _EXCERPT_BYTES]).decode(errors="replace")
    return re.split("[\r\n#]", excerpt)[0]


def quoted(token: str) -> str:
    """Escaped, so that look-alikes such as a no-break space show."""
    return ascii(token if len(token) <= 40 else token[:40] + "...")
