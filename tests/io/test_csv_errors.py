"""A CSV file that is malformed or ambiguous gets its name, the line and the cause."""

import os
import threading
from pathlib import Path

import pytest
from sklearn.exceptions import DataConversionWarning

import fastdisc as fd
from fastdisc.io import scan_csv
from fastdisc.io._csv import blocks

HEADER, ROW = "a,b,c,y\n", "1,x,2024-01-31,no\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 1)


def write(text, name="t.csv"):
    Path(name).write_bytes(text.encode(errors="surrogateescape"))
    return name


def held():
    files = os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else []
    return len(files), [t for t in threading.enumerate() if t.name.startswith("fastdisc")]


@pytest.mark.parametrize("before", [20, 1000])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,x,no", "has 3 cells, but the table has 4 columns: '1,x,no'"),
        ("1,x,y,2024-01-31,no", "has 5 cells.*needs quotes"),
        ("1,\udce9,no", "is not utf-8 text"),
        ("1,caf\udce9,2024-01-31,no", "is not utf-8 text.*encoding='cp1252'"),
        ('1,x,2024-01-31,"no', "opens a quote"),
        ('1,"x,2024-01-31,no\n1,"x,2024-01-31,no', "opens a quote"),
        ("1,x,2024-01-31,", "'y' holds ''.*every row needs its target"),
        ("NA,NA,NA,NA", r"'y' holds 'NA'.*missing=\["),
        ("1,x,2024-02-30,no", "'c' holds '2024-02-30', which cannot be read as a date"),
        ("1,x,2024-01-31T10:00Z,no", "'c' holds '2024-01-31T10:00Z'"),
        ('"1,234",x,2024-01-31,no', "'a' holds '1,234'.*decimal=',' or thousands=','"),
        ("a,b,c,y", "as if the header were repeated"),
    ],
)
def test_a_bad_row(line, cause, before):
    text = "Title\n" + HEADER + '1,"two\r\nlines",,yes\n\n' + ROW * before + f"{line}\n" + ROW * 9
    scan_csv(write(HEADER + ROW, "good.csv"), target="y").describe()
    open_before = held()
    with pytest.raises(ValueError, match=rf"In t\.csv: (Line|On line) {before + 6}\b.*{cause}"):
        fd.LogisticRegression().fit(scan_csv(write(text), target="y"))
    assert held() == open_before


@pytest.mark.parametrize("target", ["y", -1])
@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("bad", ["p,q,r,s,t", "p,q"])
@pytest.mark.parametrize("row", ["1,2,3,4", "p,q,r,s"])
def test_a_ragged_row_near_the_top_is_never_taken_for_a_title(row, bad, place, target):
    lines = [HEADER.strip(), *[row] * place, bad, *[row] * (3 - place)]
    with pytest.raises(ValueError, match=f"(?i)line {place + 2} has|could be a header"):
        list(scan_csv(write("\n".join(lines)), target=target))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a;y\n1,5;1\n2,25;0\n", {}, r"line 2.*'1,5'.*Pass decimal=','\. .*categorical=\['a'\]"),
        ("a;y\n1.234,5;1\n2,5;0\n", {}, r"decimal=',', thousands='\.'"),
        ("a;y\n1.5;1\n2,5;0\n", {"decimal": ","}, r"line 2.*'1.5'.*decimal='\.'"),
        ("a;y\n1,5;1\n2;0\n", {"thousands": ","}, "line 2.*'1,5'"),
        ("a,y\n01/02/2024,1\n", {}, "line 2.*'01/02/2024'.*date_format='%d/%m/%Y'"),
        ("a,y\n5-Jan-24,1\n", {}, "date_format="),
        ("a,y\n1/2/2024,1\n31/2/2024,0\n", {"date_format": "%d/%m/%Y"}, "line 3.*does not fit"),
        ("a,y\n1,1\n", {"date_format": "%d/%m/%Y"}, "No feature fits date_format"),
        ("a,y\n1,1\n", {"date_format": "%Q"}, "date_format='%Q' is not valid"),
        ("a,y\n1,1\nabc,0\n", {"types": {"a": "integer"}}, "line 3.*'abc', which is not a number"),
        ("a,w,y\n1,heavy,1\n", {"sample_weight": "w"}, "line 2.*'heavy', which is not a number"),
        ("1,5;2,5;3\n4,1;5,2;6\n", {"target": 2}, "separator=';'"),
        ("p,q\nr,s\nt,u\n", {"target": 1}, "header=True or header=False"),
        ("0,1,2\n1.5,2.5,1\n", {"target": 2}, "header=True or header=False"),
        ("#REF!,2,3\n4,5,6\n7,8,9\n", {"target": 2}, "header=True or header=False"),
        ("1,2\n3,4,5\n6,7,8\n", {"target": 1}, "line 1 has 2.*skip_rows=1"),
        ("Title,,\n3,4,5\n6,7,8\n", {"target": 0}, "one filled cell.*skip_rows=1"),
        ("1,2\n3,4\n", {}, "no column 'y'.*Line 1 was read as a row.*names="),
        ("1,0,\n2,1,\n3,1,\n", {"target": -1}, "If a separator ends each line"),
        ("a,a,y\n1,2,3\n", {}, "2 columns are named 'a'"),
        ("a,y\n1,2\n", {"names": ["y"]}, "2 cells, but there are 1 names"),
        ("a,y\n1,2\n", {"target": 2}, "no column at position 2"),
        ('y,"a\n1,2\n3,4\n', {}, "Line 1 opens a quote"),
        ("a,y\n", {}, "no rows in t.csv"),
        ("\n \n", {}, "no rows in t.csv"),
        ("a,y\n" + "1,1\n" * 400 + "x" * 9000 + ",1\n", {}, "A row is longer"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_ambiguous_file_gets_the_option_to_pass(text, options, message):
    with pytest.raises(ValueError, match=message):
        list(scan_csv(write(text), **{"target": "y"} | options))


@pytest.mark.parametrize("typed", ["North", "north.", "\uff4eorth"])
def test_a_level_that_is_typed_another_way_is_not_unseen_in_silence(typed):
    model = fd.LogisticRegression().fit(scan_csv(write("a,y\nnorth,1\nsouth,0\n"), target="y"))
    with pytest.warns(DataConversionWarning, match="unseen level, though training had 'north'"):
        model.score(scan_csv(write(f"a,y\n{typed},1\n"), target="y"))


def test_numbers_with_a_final_minus_do_not_become_categories_in_silence():
    scan = scan_csv(write("a,y\n" + "7.6-,1\n2.5,0\n1.3-,0\n" * 3), target="y")
    with pytest.warns(DataConversionWarning, match=r"numbers as text beside '7\.6-'"):
        fd.LogisticRegression().fit(scan)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;y\n830;1\n1.040;0\n", r"'a' holds '1.040'.*thousands='\.'"),
        ("a,y\n" + "1,0\n2,1\n" * 9 + "3,l\n", "line 20, the label 'l' stands among numbers"),
        ("a,y\n0,-\n" + "1,0\n2,1\n" * 9, "line 2, the label '-' stands among numbers"),
        ("a,y\nx,1\nz,0\nTotal,1\n", "last row starts with 'Total'"),
        ("a,y\n1,>50K\n2,>50K.\n", r"'>50K' and '>50K\.' are read as two classes"),
    ],
)
def test_a_doubtful_file_is_read_with_a_warning(text, message):
    with pytest.warns(DataConversionWarning, match=f"In t.csv: .*{message}"):
        assert scan_csv(write(text), target="y").n_rows == text.count("\n") - 1


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *[("separator", value) for value in (", ", "", '"', "§")],
        *[("decimal", None), ("thousands", "."), ("date_format", "dd/mm"), ("encoding", "utf-9")],
        *[("missing", [-999]), ("header", 0), ("names", [0, 1]), ("skip_rows", -1)],
        *[("target", 1.0), ("target", ["y"]), ("offset", [])],
    ],
)
def test_bad_options(option, value):
    with pytest.raises((TypeError, ValueError), match=option):
        scan_csv(write(HEADER + ROW), **{option: value})


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (HEADER + ROW, "a,b,y\n1,x,no\n", "no column 'c'"),
        (HEADER + ROW, ROW * 2, "no column 'a'"),
        (HEADER + ROW, "d," + HEADER + "1," + ROW, r"0.csv lacks the columns \['d'\]"),
        ("1,2,3\n4,5,6\n", "1,2\n", "2 columns, but 3 in 0.csv"),
    ],
)
def test_files_must_have_the_same_columns(first, second, message):
    with pytest.raises(ValueError, match=f"In 1.csv: .*{message}"):
        scan_csv([write(first, "0.csv"), write(second, "1.csv")], target=-1)


def test_a_changed_file_and_a_pipe():
    scan = scan_csv(write(HEADER + ROW))
    list(scan)
    write(HEADER + ROW * 2)
    with pytest.raises(ValueError, match=r"In t\.csv: The file has changed"):
        list(scan)
    if hasattr(os, "mkfifo"):
        os.mkfifo("pipe")
        with pytest.raises(ValueError, match="pipe is a pipe"):
            scan_csv("pipe")
