"""The command line's entry, and its handling of mistakes."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence

from fastdisc.cli._advice import in_flags
from fastdisc.cli._arguments import parse

__all__ = ["main"]


def _say(kind: str, message: object) -> None:
    from fastdisc.cli._text import say

    say(kind, in_flags(message))


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    options = parse(sys.argv[1:] if argv is None else argv)
    try:
        from fastdisc.cli._commands import run  # slow to import, and --help does not need it

        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            status = run(**options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, ValueError, MemoryError, ImportError) as error:
        _say("error", str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        print("fastdisc: error: interrupted", file=sys.stderr)
        return 130
    return status
