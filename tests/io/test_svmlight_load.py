import bz2
import gzip
import lzma
import os
import pickle
import threading
import zlib

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

from fastdisc._kernels.svmlight.parse import Fault, Parser, count
from fastdisc.io import load_svmlight
from fastdisc.io._svmlight import text as svmlight_text
from fastdisc.io._svmlight.load import read_files
from fastdisc.reference._svmlight import parse_svmlight

CLEAN = "1 1:0.5 3:0.001\n-1\n2 2:-4\n"
COMPRESSORS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def assert_is_clean(X, y):
    assert isinstance(X, sp.csr_matrix)
    assert (X.dtype, X.indices.dtype, X.indptr.dtype, y.dtype) == ("f8", "i4", "i4", "f8")
    assert X.indices.tolist() == [0, 2, 1]
    assert X.toarray().tolist() == [[0.5, 0, 0.001], [0, 0, 0], [0, -4, 0]]
    assert y.tolist() == [1, -1, 2]


def assert_matches_reference(X, y, lines, base):
    rows, labels, _ = parse_svmlight(lines)
    assert np.diff(X.indptr).tolist() == [len(row) for row in rows]
    assert (X.indices + base).tolist() == [index for row in rows for index in sorted(row)]
    assert X.data.tolist() == [row[index] for row in rows for index in sorted(row)]
    assert y.tolist() == labels


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1 << 20])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        "\ufeff# a title\n" + CLEAN,
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", " \t\n\n  "),
        CLEAN.replace("\n", "# é 9:9 qid:1 #\n"),
        CLEAN.replace("\n", " # é\n").encode("latin-1"),
        CLEAN.rstrip(),
        "+1 01:.5 3:1e-3\n-1.0\n2e0 2:-4.\n",
        "1 3:0.001 1:0.5\n-1\n2 2:-4\n",
        "1 qid:3 1:0.5 3:0.001\n-1 qid:3\n2 2:-4\n",
    ],
)
def test_spellings_of_one_file(text, chunk_bytes, write, monkeypatch):
    monkeypatch.setattr(svmlight_text, "CHUNK_BYTES", chunk_bytes)
    assert_is_clean(*load_svmlight(write(text)))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed(suffix, write):
    packed = COMPRESSORS[suffix](CLEAN.encode())
    assert_is_clean(*load_svmlight(write(packed, "data" + suffix)))
    assert_is_clean(*load_svmlight(str(write(packed, "DATA" + suffix.upper()))))
    with pytest.raises(ValueError, match=r"line 1: .*if it is compressed"):
        load_svmlight(write(packed))
    with pytest.raises(ValueError, match=r"line 1: .*misnamed"):
        load_svmlight(write(CLEAN, "plain" + suffix))
    with pytest.raises(ValueError, match=rf"cut\{suffix}, line \d+: the file is truncated"):
        load_svmlight(write(packed[:-15], "cut" + suffix))


def test_truncated_archive_names_the_line_reached(write):
    packed = gzip.compress("".join(f"1 {i}:{i}\n" for i in range(5000)).encode())[:9000]
    line = zlib.decompressobj(31).decompress(packed).count(b"\n") + 1
    with pytest.raises(ValueError, match=f"line {line}: the file is truncated"):
        load_svmlight(write(packed, "cut.gz"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[CLEAN], daemon=True).start()
    assert_is_clean(*load_svmlight(tmp_path / "pipe"))


@pytest.mark.parametrize("text", ["", "\ufeff", "\n# nothing\n"])
def test_no_rows(text, write):
    X, y, qid = load_svmlight(write(text), query_id=True)
    assert (X.shape, y.shape, qid.shape) == ((0, 0), (0,), (0,))


def test_qids_keep_all_64_bits(write):
    qids = [2**53 + 1, 2**63 - 1, -(2**63), 0]
    path = write("".join(f"1 qid:{qid} 1:1\n" for qid in qids))
    np.testing.assert_array_equal(load_svmlight(path, query_id=True)[2], qids, strict=True)


@pytest.mark.parametrize("index", [2**31 - 1, 2**31, 2**31 + 1, 2**63 - 2])
def test_large_index(index, write, monkeypatch):
    monkeypatch.setattr(svmlight_text, "CHUNK_BYTES", 8)
    X, _ = load_svmlight(write(f"1 1:1\n1 {index}:3 2:2\n1 4:4\n"))
    assert X.shape == (3, index)
    assert X.indices.dtype == (np.int32 if index < 2**31 else np.int64)
    assert (X.indices.tolist(), X.data.tolist()) == ([0, 1, index - 1, 3], [1, 2, 3, 4])


def test_files_share_a_base_and_a_width(write):
    plain, with_zero = write("1 1:1 4:2\n", "a"), write("1 0:3\n", "b")
    (first, second), zero_based = read_files([plain, with_zero])
    assert zero_based is True
    assert first[0].toarray().tolist() == [[0, 1, 0, 0, 2]]
    assert second[0].toarray().tolist() == [[3, 0, 0, 0, 0]]
    assert read_files([plain])[1] is False
    assert [X.shape for X, _ in load_svmlight([plain], zero_based=True)] == [(1, 5)]


def test_warns_only_when_n_features_leaves_the_base_open(write):
    path = write(CLEAN)
    with pytest.warns(UserWarning, match="zero_based") as caught:
        assert load_svmlight(path, n_features=4)[0][0, 0] == 0.5
    assert caught[0].filename == __file__
    assert_is_clean(*load_svmlight(path, n_features=3))
    assert load_svmlight(path, n_features=4, zero_based=False)[0].shape == (3, 4)
    assert load_svmlight(write("1 0:1\n"), n_features=4)[0].shape == (1, 4)


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        ("1 2:1 2:1", {}, "index 2 is repeated"),
        ("1 5:1 2:1 5:3", {}, "index 5 is repeated"),
        ("1 2:1", {"query_id": True}, "no qid"),
        ("1 qid:a 2:1", {}, "not a 64-bit integer"),
        (f"1 qid:{2**63}", {}, "not a 64-bit integer"),
        ("1 2:1 qid:1", {}, "misplaced"),
        ("cat 2:1", {}, "label 'cat' is not a number"),
        *[(f"1 2:{v}", {}, "not a number") for v in ["x", ".", "-", "1e", "1.2.3", "1_0", "1:1"]],
        ("1 2: 1", {}, "no value"),
        ("1 2:1 3", {}, "not an index:value pair"),
        ("1 -2:1", {}, "not a whole number"),
        ("1 2:1\xa03:1", {}, r"\\xa0"),
        ("1 2:0,5", {}, "decimal comma"),
        ("1,5 2:0,5", {}, "decimal comma"),
        ("1,0.5,3", {}, "CSV"),
        ("label;a;b", {}, "CSV"),
        ("1\t0.5\t3", {}, "CSV"),
        ("1,2 2:1", {}, "multi-label"),
        (" 2:1", {}, "no label"),
        ("1:0.5 2:1", {}, "label:weight.*sample_weight"),
        ("-1:2 2:1", {}, "label:weight.*sample_weight"),
        ("1,-2 2:1", {"multilabel": True}, "'1,-2' is not a list of labels"),
        ("0.5 2:1", {"multilabel": True}, "not a list of labels"),
        ("1,2 2:x\n-1", {"multilabel": True}, "not a number"),
        ("0,3", {"multilabel": True, "n_labels": 3}, "label 3 does not fit in n_labels=3"),
        ("1 0:1", {"zero_based": False}, "index 0 occurs"),
        ("1 4:1", {"n_features": 3}, "index 4 does not fit in n_features=3"),
        ("1 0:1 3:1", {"n_features": 3}, "start at 0"),
        ("1 3:1", {"n_features": 3, "zero_based": True}, "start at 0"),
        (f"1 {2**63 - 1}:1", {}, "largest possible"),
        (f"1 {2**64 + 1}:1", {}, "largest possible"),
    ],
)
def test_errors_name_file_line_and_cause(line, options, cause, write):
    path = write(f"# title\r\n\n1 qid:1 1:1\r{line}\n1 qid:1 1:1\n")
    with pytest.raises(ValueError, match=rf"\A.*data\.txt, line 4: .*{cause}.*\Z") as caught:
        load_svmlight(path, **options)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_utf16_is_named(write):
    with pytest.raises(ValueError, match="line 1: this is not UTF-8"):
        load_svmlight(write(CLEAN.encode("utf-16")))


@pytest.mark.parametrize(
    "option", [{"n_features": 0}, {"zero_based": "yes"}, {"dtype": int}, {"n_jobs": 0}]
)
def test_bad_options(option, write):
    with pytest.raises(ValueError, match=next(iter(option))):
        load_svmlight(write(CLEAN), **option)


def test_bad_paths(write, tmp_path):
    with pytest.raises(FileNotFoundError):
        load_svmlight(tmp_path / "missing.gz")
    with write(CLEAN).open() as file, pytest.raises(TypeError, match="Expected a path"):
        load_svmlight(file)


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
@pytest.mark.parametrize("chunk_bytes", [1, 13, 256, 4099, 1 << 20])
def test_threads_and_cuts_change_nothing(chunk_bytes, n_jobs, write, monkeypatch):
    monkeypatch.setattr(svmlight_text, "CHUNK_BYTES", chunk_bytes)
    rng = np.random.default_rng(0)
    lines = []
    for row in range(150):
        indices = rng.permutation(99)[: rng.integers(row // 5 + 1)] + 1
        entries = " ".join(f"{index}:{rng.normal()}" for index in indices)
        lines.append(f"{row % 3} qid:{row} {entries}" + rng.choice(["\n", "\r\n", "\r", "#:\n"]))
    X, y, qid = load_svmlight(write("".join(lines)), query_id=True, n_jobs=n_jobs)
    assert_matches_reference(X, y, lines, base=1)
    assert qid.tolist() == list(range(150))

    lines[100:] = ["1 2:1 1:1 2:1\n"] + ["bad\n"] * 50
    with pytest.raises(ValueError, match="line 101: index 2 is repeated"):
        load_svmlight(write("".join(lines)), n_jobs=n_jobs)


def test_random_text_is_read_or_refused_as_the_reference_does(write):
    rng = np.random.default_rng(0)
    pieces = [*"0123 \t\n\r:.-e#", " 1:2", " 7:.5", " qid:4", "\n1"]
    for _ in range(1000):
        text = "1" + "".join(rng.choice(pieces, rng.integers(7)))
        try:
            parse_svmlight(text.splitlines())
        except ValueError as error:
            line = str(error).partition(":")[0]
            with pytest.raises(ValueError, match=f"{line}:"):
                load_svmlight(write(text))
        else:
            X, y = load_svmlight(write(text), zero_based=True)
            assert_matches_reference(X, y, text.splitlines(), base=0)


def run_kernel(text, n_rows, n_entries, checkpoint=None):
    rows = [np.empty(n_rows, dtype) for dtype in ("f8", "i8", "i8")]
    entries = [np.empty(n_entries, dtype) for dtype in ("i4", "f8")]
    return Parser(False, 0, 2**40, checkpoint).parse(text, *rows, *entries)


def test_kernel_stops_at_the_end_of_its_arrays():
    assert count(CLEAN.encode()) == (3, 3, 3)
    faults = [run_kernel(CLEAN.encode(), *room) for room in [(3, 3), (2, 3), (3, 2), (0, 0)]]
    assert faults == [Fault.NONE, Fault.NO_ROOM, Fault.NO_ROOM, Fault.NO_ROOM]


def test_one_huge_row_can_be_interrupted():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_kernel(b"1" + b" 1:1" * 300_000, 1, 300_000, interrupt)


@pytest.mark.parametrize(
    "pattern",
    [
        *["heart_scale/*", "a9a/*", "mushrooms/*", "svmguide1/*", "news20/*", "mq2008/*"],
        *["mslr_sample/*", "lightgbm_rank/*.gz", "svmrank_example3/*", "format/xgboost/*"],
        *["format/pytorchltr/*", "format/*/*classification*", "format/*/*invalid_order.txt"],
    ],
)
def test_public_files_match_the_reference(pattern, data_folder):
    paths = sorted(data_folder.glob(pattern))
    datasets, zero_based = read_files(paths)
    for path, (X, y) in zip(paths, datasets, strict=True):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
            assert_matches_reference(X, y, lines, base=not zero_based)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("format/sklearn/svmlight_invalid.txt", "line 1: the label 'python'"),
        ("format/rankeval/svmlight_invalid.txt", "line 1: the label 'python'"),
        ("format/sklearn/svmlight_multilabel.txt", "line 2: .*multi-label"),
    ],
)
def test_public_files_that_must_be_refused(name, message, data_folder):
    with pytest.raises(ValueError, match=message):
        load_svmlight(data_folder / name)


def test_many_labels_a_row_come_back_as_scikit_learn_wrote_them(tmp_path, monkeypatch):
    monkeypatch.setattr(svmlight_text, "CHUNK_BYTES", 256)
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (400, 5)) * (rng.random((400, 5)) < 0.3)
    Y = (rng.random((400, 12)) < 0.1) * 1
    assert (~X.any(1) & ~Y.any(1)).any()
    dump_svmlight_file(X, Y, path := str(tmp_path / "many.txt"), multilabel=True, comment="tags")
    found, labels = load_svmlight(path, multilabel=True, n_jobs=2)
    assert isinstance(labels, sp.csr_matrix)
    np.testing.assert_array_equal(found.toarray(), X)
    np.testing.assert_array_equal(labels.toarray(), Y)


def test_files_with_many_labels_share_their_columns(write):
    paths = write("2,0,2 qid:4 1:1\r\n\nqid:5 2:1 # none\r", "a"), write("3 qid:6", "b")
    (_, first, qid), (_, second, _) = load_svmlight(paths, multilabel=True, query_id=True)
    assert (first.toarray().tolist(), qid.tolist()) == ([[1, 0, 1, 0], [0, 0, 0, 0]], [4, 5])
    assert second.toarray().tolist() == [[0, 0, 0, 1]]
    assert load_svmlight(paths[0], multilabel=True, n_labels=9)[1].shape == (2, 9)
    with pytest.raises(ValueError, match="n_labels needs multilabel=True"):
        load_svmlight(paths[0], n_labels=9)


def test_a_public_file_with_many_labels(data_folder):
    X, Y = load_svmlight(data_folder / "format/sklearn/svmlight_multilabel.txt", multilabel=True)
    assert Y.toarray().tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0], [0, 1, 1]]
    assert X[2].data.tolist() == [3.5, 26]
