"""Rewords the library's advice, which names Python arguments, in terms of flags."""

from __future__ import annotations

import ast
import re
import shlex

from fastdisc.cli._arguments import CSV_FLAGS, TABLE_FLAGS, flag_of

_PHRASES = {
    "Convert it to numbers, or": "Convert it to numbers (in CSV, --missing can list a stray), or",
    "name it in Table(categorical=...)": "name it in --categorical",
    "name it in Table(numeric=...)": "name it in -p 'basis=Table(numeric=[...])'",
    "leave the column out, or set min_count": (
        "leave the column out with --drop, or set min_count, as in -p 'basis=Table(min_count=5)'"
    ),
    "Leave it out, or name": "Leave it out with --drop, or name",
    "pass basis=fd.basis.Table()": "name them in --categorical",
    "There are no Parquet files in": "For CSV add --format csv. There are no Parquet files in",
    "use in features": "use in --features",
}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = rf"{_QUOTED}|\[(?:{_QUOTED}|[^\]'\"])*\]|True|False|\d+|\.\.\."
_NAMES = "|".join([*TABLE_FLAGS, *CSV_FLAGS, "multilabel", "sample_weight", "terms", "keep"])
# Quoted text is the user's own, and is matched only to be passed over.
_ARGUMENT = re.compile(
    rf"(?<!\w)(?:{_QUOTED})|(?<!\S)({_NAMES})(?:=({_VALUE}|(?!\w))|(?= must be | names '))"
)


def in_flags(message: object) -> str:
    text = str(message)
    for phrase, own in _PHRASES.items():
        text = text.replace(phrase, own)
    return _ARGUMENT.sub(lambda found: _as_flag(*found.groups()) if found[1] else found[0], text)


def _as_flag(name: str, literal: str | None) -> str:
    flag = flag_of(name.removeprefix("sample_"))
    try:
        value = ast.literal_eval(literal or "")
    except (SyntaxError, ValueError):
        return flag
    if isinstance(value, bool):
        return flag if value else flag_of(f"no_{name}")
    values = [each for each in (value if isinstance(value, list) else [value]) if each is not ...]
    text = ",".join(map(str, values))
    if text == "\t":
        text = "tab"
    elif text in (",", "."):  # a shell needs no quotes here, but a sentence does
        text = f"'{text}'"
    else:
        text = shlex.quote(text)
    return f"{flag} {text}" if values else flag
