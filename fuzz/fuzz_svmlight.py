"""Mutated svmlight text: the readers must give the reference's rows, or its first bad line."""

import bz2
import codecs
import gzip
import lzma
import math
import re
import struct
import sys
import zlib
from decimal import Decimal, localcontext
from functools import partial

import numpy as np
from mutations import mutated

from fastdisc._kernels.svmlight.parse import Fault, Parser, count
from fastdisc.io import load_svmlight, scan_svmlight
from fastdisc.io._svmlight import rows as svmlight_rows
from fastdisc.io._svmlight import text as svmlight_text
from fastdisc.reference._svmlight import parse_svmlight

CODECS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
COMPRESSORS = {
    ".gz": partial(gzip.compress, mtime=0),
    ".bz2": partial(bz2.compress, compresslevel=1),
    ".xz": partial(lzma.compress, preset=0),
}
EDGES = [2**power + step for power in (31, 32, 53, 63, 64) for step in (-2, -1, 0, 1)]
NUMBERS = [
    *("nan", "-NaN", "inf", "+Infinity", "-0", "0.", ".0", "1e23", "5e-324", "2.47e-324"),
    *("1.7976931348623158e308", "1.7976931348623159e308", "2.2250738585072011e-308", "3.5e38"),
    *("0e999999999999999999999", "1e-9223372036854775808", "1e9223372036854775807"),
]
TOKENS = [
    *(bytes([byte]) for byte in b"0123456789  \t\n\n\r::##..eE+-,_\0\x0b\x0c\x85\xa0\xff"),
    *(b"\r\n", b"qid:", b" qid:1 ", b" 0:1", b"0" * 25, b"9" * 19, codecs.BOM_UTF8),
    *(str(each).encode() for each in EDGES + NUMBERS),
]
# The reference leans on Python, which also takes underscores and other digits and spaces.
ALPHABET = re.compile(r"[ \t0-9A-Za-z:.+-]*")


def prepare():
    sys.set_int_max_str_digits(0)


def digits(random, most):
    return "".join(random.choices("0001234567899", k=random.randint(1, most)))


def number(random):
    any_double = struct.unpack("d", random.randbytes(8))[0]
    match random.randrange(10):
        case 0:
            return random.choice(NUMBERS)
        case 1:
            return repr(any_double)
        case 2 if abs(any_double) < 1e308:  # at or near a tie between two doubles
            with localcontext(prec=800):
                tie = (Decimal(any_double) + Decimal(math.nextafter(any_double, 0))) / 2
            return f"{tie:.{random.choice([16, 17, 18, 19, 20, 40, 770])}e}"
        case 3:
            return f"{digits(random, 22)}.{digits(random, 22)}e{random.randint(-350, 330)}"
        case 4 | 5:
            return f"{random.choice(['', '-', '+', '0'])}{digits(random, 3)}.{digits(random, 24)}"
        case 6:
            return digits(random, 24)
    return f"{random.gauss():.{random.randrange(8)}f}"


def valid_text(random):
    has_qids, is_sorted, lowest = random.random() < 0.4, random.random() < 0.7, random.randrange(2)
    ending, lines = random.choice(["\n", "\n", "\r\n", "\r"]), []
    for _ in range(random.choice([1, 2, 3, 6, 20])):
        indices = random.sample(range(lowest, 41), random.choice([0, 1, 2, 3, 5, 30]))
        if random.random() < 0.03:
            indices.append(random.choice(EDGES))
        qid = random.choice(EDGES) if random.random() < 0.03 else random.randrange(9)
        tokens = [number(random), *[f"qid:{random.choice([qid, -qid])}"] * has_qids]
        tokens += [f"{j}:{number(random)}" for j in (sorted(indices) if is_sorted else indices)]
        tail = random.choice(["", "", "", " ", " # é 1:2", "#", ending, ending + "# note"])
        lines.append(random.choice([" ", " ", "\t", "  "]).join(tokens) + tail)
    return (ending.join(lines) + random.choice([ending, ""])).encode()


def expected(text, n_features, zero_based, query_id, dtype):
    """The first bad line's number, or else the rows in the form that `plain` gives."""
    rows, labels, qids, lines = [], [], [], []
    allowed = range(zero_based is False, (n_features or 2**63 - 1) + 1 - (zero_based is True))
    text = text.removeprefix(codecs.BOM_UTF8).decode("latin-1")
    for line, content in enumerate(re.split("\r\n|\r|\n", text), start=1):
        if not ALPHABET.fullmatch(content.partition("#")[0]):
            return line
        try:
            parsed = parse_svmlight([content])
        except ValueError:
            return line
        for row, label, qid in zip(*parsed, strict=True):
            if query_id if qid is None else not -(2**63) <= qid < 2**63:
                return line
            if not all(index in allowed and index < 2**63 - 1 for index in row):
                return line
            rows.append(row), labels.append(label), qids.append(qid), lines.append(line)
    base = 0 if zero_based is True or any(0 in row for row in rows) else 1
    widths = [max(row, default=-1) + 1 - base for row in rows]
    width = n_features or max([0, *widths])
    if max(widths, default=0) > width:
        return lines[widths.index(max(widths))]
    return [
        (
            width,
            repr(label),
            qid if query_id else None,
            [(index - base, repr(float(dtype(row[index])))) for index in sorted(row)],
        )
        for row, label, qid in zip(rows, labels, qids, strict=True)
    ]


def plain(X, y, qid=None):
    """Numbers as text, so that NaN equals NaN and -0 differs from 0."""
    entries = list(zip(X.indices.tolist(), map(repr, X.data.tolist()), strict=True))
    assert X.shape[0] == len(y)
    assert X.indptr[-1] == len(entries)
    return [
        (
            X.shape[1],
            repr(label),
            None if qid is None else qid[i],
            entries[slice(*X.indptr[i:][:2])],
        )
        for i, label in enumerate(y.tolist())
    ]


def loaded(path, options):
    return plain(*load_svmlight(path, **options))


def scanned(path, options):
    return [row for b in scan_svmlight(path, **options) for row in plain(b.X, b.y, b.qid)]


def cached(path, options):
    with scan_svmlight(path, **options)._for_many_passes() as batches:
        return [row for b in batches() for row in plain(b.X, b.y, b.qid)]


def parse_without_slack(text, random):
    """The readers' buffers have room to spare, in which a stray access would go unseen."""
    text = np.frombuffer(text, np.uint8).copy()
    _, n_rows, n_entries = count(text)
    is_cramped = random.random() < 0.2
    if is_cramped:
        n_rows, n_entries = random.randint(0, n_rows), random.randint(0, n_entries)
    by_row = [np.empty(n_rows, kind) for kind in ("f8", "i8", "i8")]
    by_entry = [np.empty(n_entries, kind + random.choice("48")) for kind in "if"]
    fault = Parser(False, 0, 2**63 - 2, lambda: None).parse(text, *by_row, *by_entry)
    assert is_cramped or fault != Fault.NO_ROOM


def write(text, random, folder):
    """The file, and the text that it holds; None if its compression is damaged."""
    suffix = random.choice([*CODECS, *[".txt"] * 27])
    path = folder / f"input{suffix}"
    if suffix not in CODECS:
        path.write_bytes(text)
        return path, text
    path.write_bytes(mutated(COMPRESSORS[suffix](text), random, TOKENS, random.randrange(2)))
    try:
        with CODECS[suffix].open(path) as file:
            return path, file.read()
    except (EOFError, OSError, lzma.LZMAError, zlib.error):
        return path, None


def run_case(_, random, folder):
    text = mutated(valid_text(random), random, TOKENS, random.choice([0, 1, 1, 1, 2, 3, 8]))
    options = {
        "n_features": random.choice([None, None, None, 40, 41, 2**31, 2**63 - 1]),
        "zero_based": random.choice(["auto", "auto", True, False]),
        "query_id": random.random() < (0.6 if b"qid" in text else 0.03),
        "dtype": random.choice([np.float64, np.float64, np.float32]),
    }
    sizes = random.choice([7, 64, 64, 500, 4096]), random.choice([5, 100, 10**6, 10**6])
    svmlight_text.CHUNK_BYTES, svmlight_rows.BATCH_NUMBERS = sizes
    path, held = write(text, random, folder)

    parse_without_slack(text, random)
    for line in text.splitlines()[:8]:
        parse_without_slack(line[: random.randint(0, len(line))], random)
    wanted = None if held is None else expected(held, **options)
    for read in (loaded, random.choice([scanned, cached])):
        try:
            found = read(path, options | {"n_jobs": random.choice([1, 1, 1, 3])})
        except svmlight_text.LineError as error:
            found = error.line
        agrees = isinstance(found, int) if held is None else found == wanted
        assert agrees, f"{read.__name__} with {options}, {sizes}:\n{found}\nand not\n{wanted}"
    if held is None:
        return "damaged compression refused"
    return "same bad line" if isinstance(wanted, int) else "same rows"
