"""Tables as text for a terminal and as HTML for a notebook. In both, a name stays text."""

from __future__ import annotations

import html
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

_LEAST_P = 1e-300
_MOST_NAMED = 20


class Section(NamedTuple):
    title: str
    header: list[str]
    #: A name, and then figures.
    rows: list[list[str]]
    #: Words that follow each row.
    remarks: list[str]


def as_text(sections: list[Section], notes: list[str]) -> str:
    """Sections with the same header line up."""
    paragraphs = []
    for title, header, rows, remarks in sections:
        alike = [row for each in sections if each.header == header for row in each.rows]
        widths = [max(map(_width, column)) for column in zip(header, *alike, strict=True)]
        lines = [title]
        for (name, *cells), remark in zip([header, *rows], ["", *remarks], strict=True):
            padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
            line = "  ".join([name + " " * (widths[0] - _width(name)), *padded]).rstrip()
            if remark:  # in place of the figures that it explains the lack of
                line += " " * max(widths[0] - _width(line), 0) + f"  ({remark})"
            lines.append(line)
        paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs + ["\n".join(notes)] * bool(notes))


def as_html(sections: list[Section], notes: list[str]) -> str:
    # The classes keep a notebook from reading a name between dollar signs as mathematics.
    parts = ['<div class="tex2jax_ignore mathjax_ignore">']
    for title, header, rows, remarks in sections:
        parts.append(f"<table><caption>{html.escape(title)}</caption><thead><tr>")
        parts.extend(f"<th>{html.escape(cell)}</th>" for cell in header)
        parts.append("</tr></thead><tbody>")
        for (name, *cells), remark in zip(rows, remarks, strict=True):
            parts.append(f'<tr><th style="text-align: left">{html.escape(name)}</th>')
            parts.extend(f"<td>{html.escape(cell)}</td>" for cell in cells)
            parts.append(f"<td>{html.escape(remark)}</td></tr>" if remark else "</tr>")
        parts.append("</tbody></table>")
    return "".join([*parts, "<p>", "<br>".join(map(html.escape, notes)), "</p></div>"])


def size(value: float) -> str:
    return f"{value:#.5g}".rstrip(".")


def p_value(p: float) -> str:
    return f"<{_LEAST_P}" if p < _LEAST_P else f"{p:#.3g}"


def listed(values: list[Any], form: Callable[[Any], str] = repr) -> str:
    more = f" and {len(values) - _MOST_NAMED:,} more" if len(values) > _MOST_NAMED else ""
    return ", ".join(map(form, values[:_MOST_NAMED])) + more


def printable(name: Any) -> str:
    """With escapes for whatever would move a terminal's cursor or reorder its text."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(name))


def _width(text: str) -> int:
    """In a terminal's cells."""
    visible = (char for char in text if not unicodedata.combining(char))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in visible)
