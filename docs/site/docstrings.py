"""A Griffe extension that rewrites NumPy-style docstrings as Markdown, word for word.

Griffe's own parser reads a type such as "array, dict or None" as Python, and repeats the text of an
entry that describes several names.
"""

import re
from typing import Any

import griffe

SECTION = re.compile(r"^(\w+)\n-{3,}\n", re.MULTILINE)
#: A line without indentation, and then its indented description.
ENTRY = re.compile(r"^(\S.*)\n((?:(?: +.*)?\n)*)", re.MULTILINE)
SECTIONS_OF_ENTRIES = {"Parameters", "Attributes", "Returns", "Raises"}


def definition(entry: re.Match[str]) -> str:
    names, _, kind = entry[1].replace("*", r"\*").partition(" : ")
    term = f"**{names}**" + (f" : {kind}" if kind else "")
    return f"{term}\n:   {entry[2].strip()}\n\n"


def as_markdown(docstring: str) -> str:
    text, *sections = SECTION.split(docstring + "\n")
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        text += f"{title}\n{{: .doc-section }}\n\n"
        text += ENTRY.sub(definition, body) if title in SECTIONS_OF_ENTRIES else body
    return text


class NumpyAsMarkdown(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.is_attribute:
            obj.docstring = None  # its class lists it, so it needs no entry of its own
        elif obj.docstring:
            obj.docstring.value = as_markdown(obj.docstring.value)
