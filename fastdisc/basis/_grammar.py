"""Parses a model formula into its terms (Wilkinson and Rogers, 1973). Nothing in it is ever run.

sum     = product {("+" | "-") product}
product = cross {"*" cross}                    a * b is a + b + a:b
cross   = atom {":" atom}
atom    = name | "." | "(" sum ")" | function "(" name {"," [keyword "="] value} ")"
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

_TOKEN = re.compile(
    r"""\s*(?:`(?P<quoted>[^`]+)`|(?P<text>'[^']*'|"[^"]*")"""
    r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))|(?P<name>\w[\w.]*)|(?P<sign>\S))"
)
_MOST_CHARACTERS, _MOST_TERMS, _DEEPEST = 1_000_000, 10_000, 50
_HINTS = {
    "~": "Give only the right-hand side; y is fit's own argument.",
    **dict.fromkeys("01", "The intercept is set by fit_intercept."),
}


class Factor(NamedTuple):
    """A column, or a function of one."""

    column: str
    function: str | None = None
    arguments: tuple[Any, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()


Term = tuple[Factor, ...]
#: Terms in order. Those with the same factors are one.
_Terms = dict[frozenset[Factor], Term]


def terms_of(text: Any, names: Sequence[str], functions: Collection[str]) -> list[Term]:
    """The dot stands for each of `names` that has no term to itself."""
    if not (isinstance(text, str) and len(text) <= _MOST_CHARACTERS):
        raise ValueError(
            f"A formula is text of up to {_MOST_CHARACTERS:,} characters, got {text!r:.60}."
        )
    own = {term[0].column for term in _Parser(text, names, [], functions).whole() if len(term) == 1}
    return _Parser(text, names, [name for name in names if name not in own], functions).whole()


class _Parser:
    def __init__(
        self, text: str, names: Sequence[str], rest: Sequence[str], functions: Collection[str]
    ) -> None:
        self._text, self._rest, self._functions = text, rest, functions
        self._names = set(names)
        self._tokens, self._at = list(_TOKEN.finditer(text.rstrip())), 0

    def whole(self) -> list[Term]:
        if "~" in (signs := [token["sign"] for token in self._tokens]):
            self._at = signs.index("~")  # before y is looked for among the columns
            raise self._error("terms alone")
        terms = self._sum(0)
        if self._at < len(self._tokens):
            raise self._error("+, -, * or :")
        return list(terms.values())

    def _peek(self, kind: str, ahead: int = 0) -> str | None:
        at = self._at + ahead
        return self._tokens[at][kind] if at < len(self._tokens) else None

    def _take(self, kind: str, *allowed: str) -> str | None:
        if (token := self._peek(kind)) is None or (allowed and token not in allowed):
            return None
        self._at += 1
        return token

    def _error(self, wanted: str) -> ValueError:
        found, hint = "its end", ""
        if self._at < len(self._tokens):
            token = self._tokens[self._at]
            found = f"{token[0].strip()!r} at character {token.end() - len(token[0].strip()) + 1}"
            hint = _HINTS.get(token[0].strip(), "Put a name that is not one word in `backticks`.")
        text = f"The formula {self._text!r:.200} needs {wanted}, but has {found}. {hint}"
        return ValueError(text.strip())

    def _sum(self, depth: int) -> _Terms:
        if depth > _DEEPEST:
            raise self._error(f"at most {_DEEPEST} levels of brackets")
        terms = self._product(depth)
        while sign := self._take("sign", "+", "-"):
            for key, term in self._product(depth).items():
                terms.setdefault(key, term) if sign == "+" else terms.pop(key, None)
        return terms

    def _product(self, depth: int) -> _Terms:
        terms = self._cross(depth)
        while self._take("sign", "*"):
            other = self._cross(depth)
            terms = terms | other | _crossed(terms, other)
        return terms

    def _cross(self, depth: int) -> _Terms:
        terms = self._atom(depth)
        while self._take("sign", ":"):
            terms = _crossed(terms, self._atom(depth))
        return terms

    def _atom(self, depth: int) -> _Terms:
        if self._take("sign", "("):
            terms = self._sum(depth + 1)
            self._close()
            return terms
        if self._take("sign", "."):
            factors = list(map(Factor, self._rest))
        elif self._peek("name") and self._peek("sign", 1) == "(":
            factors = [self._call()]
        else:
            factors = [Factor(self._column())]
        return {frozenset([factor]): (factor,) for factor in factors}

    def _column(self) -> str:
        if (name := self._take("name") or self._take("quoted")) is None:
            raise self._error("a column")
        if name not in self._names:
            near = "".join(f" Is it `{each}`?" for each in get_close_matches(name, self._names, 1))
            raise ValueError(f"The formula names {name!r}, but X has no such column.{near}")
        return name

    def _close(self) -> None:
        if not self._take("sign", ")"):
            raise self._error("')'")

    def _call(self) -> Factor:
        if (function := self._take("name", *self._functions)) is None:
            raise self._error(f"one of the functions {', '.join(self._functions)}")
        self._take("sign", "(")
        column, arguments, keywords = self._column(), [], []
        while self._take("sign", ","):
            if self._peek("sign", 1) == "=" and (keyword := self._take("name")):
                self._take("sign", "=")
                keywords.append((keyword, self._value()))
            else:
                arguments.append(self._value())
        self._close()
        return Factor(column, function, tuple(arguments), tuple(keywords))

    def _value(self) -> Any:
        if text := self._take("text"):
            return text[1:-1]
        if self._take("name", "None"):
            return None
        sign = self._take("sign", "-") or ""
        if (number := self._take("number")) is None:
            raise self._error("a number or quoted text")
        return int(sign + number) if number.isdecimal() else float(sign + number)


def _crossed(left: _Terms, right: _Terms) -> _Terms:
    if (count := len(left) * len(right)) > _MOST_TERMS:
        raise ValueError(f"The formula crosses to {count:,} terms, but may have {_MOST_TERMS:,}.")
    terms: _Terms = {}
    for a in left.values():
        for b in right.values():
            terms.setdefault(frozenset(a + b), tuple(dict.fromkeys(a + b)))
    return terms
