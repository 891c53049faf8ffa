"""The command line's arguments. Nothing slow is imported here, so that --help is quick."""

from __future__ import annotations

import argparse
import ast
import csv
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from fastdisc import __version__

MODELS = {
    "lda": "LinearDiscriminantAnalysis",
    "least-squares": "LeastSquaresClassifier",
    "logistic": "LogisticRegression",
    "logistic-cv": "LogisticRegressionCV",
    "perceptron": "Perceptron",
    "qda": "QuadraticDiscriminantAnalysis",
    "ranker": "PairwiseRanker",
    "sgd": "SGDClassifier",
    "svc": "LinearSVC",
}
WRAPPERS = {"one-vs-one": "OneVsOneClassifier", "one-vs-rest": "OneVsRestClassifier"}
#: A prefix that names just one of these goes on meaning it, whatever other flags start alike.
_OF_DATA = ("--index-base", "--target", "--qid", "--weight", "--features", "--help")
_SHORTENED = {
    "train": (*_OF_DATA, "--model", "--multiclass", "--param", "--output", "--stream"),
    "predict": (*_OF_DATA, "--output", "--proba"),
    "evaluate": _OF_DATA,
    "verify": (*_OF_DATA, "--model", "--multiclass", "--param", "--full", "--max-seconds"),
}
_LEFT_SIDE = re.compile(r"\s*(`[^`]+`|[\w.]+)\s*~\s*")
_WORDS = {"none": None, "true": True, "false": False, "inf": float("inf"), "np.inf": float("inf")}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _parameter(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, _WORDS.get(value.lower(), value)


def _names(text: str) -> list[str]:
    """Separated by commas. One that holds a comma goes in double quotes."""
    try:
        return next(csv.reader([text])) or [""]
    except csv.Error:
        return text.split(",")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _separator(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


_LIST: dict[str, Any] = {"metavar": "A,B,...", "type": _names, "action": "extend"}
_COLUMN: dict[str, Any] = {"metavar": "COLUMN"}
#: The flags for reading DATA, by the formats that take them.
SVMLIGHT_FLAGS: dict[str, dict[str, Any]] = {
    "index_base": {
        "type": int,
        "choices": (0, 1),
        "help": "the first column's index (default: the model's, or else 0 only if it occurs)",
    },
    "multilabel": {
        "action": "store_const",
        "const": True,
        "help": "rows start with a list of labels, such as 2,7; fit the estimator to each label",
    },
}
TABLE_FLAGS: dict[str, dict[str, Any]] = {
    "target": _COLUMN | {"help": "the labels; in CSV also a position, from 0, or -1 for the last"},
    "qid": _COLUMN | {"help": "a ranker's queries"},
    "weight": _COLUMN | {"help": "the rows' weights"},
    "offset": _LIST | {"help": "a column to add to the scores, or one for each of many classes"},
    "features": _LIST
    | {"type": lambda text: text.split(","), "action": "store"}
    | {"help": "the columns to use (default: the model's, or else all the others)"},
    "drop": _LIST | {"help": "columns not to use, such as ids"},
    "categorical": _LIST | {"help": "columns of codes, to read as categories; '*' is all"},
}
CSV_FLAGS: dict[str, dict[str, Any]] = {
    "separator": {"metavar": "CHAR", "type": _separator, "help": "such as ';' or tab"},
    "decimal": {"metavar": "CHAR", "help": "the decimal mark (default: .)"},
    "thousands": {"metavar": "CHAR", "help": "the mark between thousands"},
    "date_format": {"metavar": "FORMAT", "help": "such as %%d/%%m/%%Y (default: ISO 8601)"},
    "encoding": {"metavar": "NAME", "help": "such as cp1252 (default: utf-8)"},
    "missing": _LIST | {"help": "the cells that mean a missing value, such as '?'"},
    "header": {"action": argparse.BooleanOptionalAction, "help": "whether a row names the columns"},
    "names": _LIST | {"help": "the columns' names (default: the header's, or x0, x1, ...)"},
    "skip_rows": {"metavar": "N", "type": int, "help": "the lines above the table"},
}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse(argv: Sequence[str]) -> dict[str, Any]:
    """The command's name, and the arguments of its function. None is a flag that was not given."""
    words = list(argv)
    for place, word in enumerate(words[: words.index("--") if "--" in words else None]):
        prefix, equals, value = word.partition("=")
        flags = [flag for flag in _SHORTENED.get(words[0], ()) if flag.startswith(prefix)]
        if len(flags) == 1 and len(prefix) > 2:
            words[place] = flags[0] + equals + value
    parser = _parser()
    known, others = parser.parse_known_args(words)
    options = vars(known)
    if others and ("data" not in options or any(word.startswith("-") for word in others)):
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if "data" in options:  # argparse gives a list no more words once a flag has come
        options["data"] = [*options["data"], *others]
    if left := _LEFT_SIDE.match(options.get("formula") or ""):
        if options["target"] not in (None, target := left[1].strip("`")):
            parser.error(f"--formula has the target {target!r}, but --target another")
        options |= {"target": target, "formula": options["formula"][left.end() :]}
    return options


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastdisc", description="Exact linear discrimination on large data.")
    parser.add_argument("--version", action="version", version=f"fastdisc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose, add_arguments in (
        ("demo", "train, time and verify on bundled and generated data", lambda _: None),
        ("train", "fit a model and save it", _train),
        ("predict", "write a prediction for each row", _predict),
        ("evaluate", "measure a model on labelled rows", _evaluate),
        ("inspect", "show a model's coefficients; with DATA, also their errors", _inspect),
        ("verify", "check a fit against the pure-Python reference", _verify),
        ("export", "write a model as a SQL query or an ONNX graph", _export),
    ):
        add_arguments(commands.add_parser(name, help=purpose, description=purpose))
    return parser


def _train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="MODEL", required=True, help="where to save it")
    add(
        "--stream",
        action=argparse.BooleanOptionalAction,
        help="whether to fit without holding DATA in memory (default: only for a large table)",
    )
    _add_estimator(parser)
    _add_data(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    add = _add_model(parser).add_argument
    add("--proba", action="store_true", help="write each class's probability, in sorted order")
    add("--top", metavar="K", type=_count, help="write the K best classes, and their probabilities")
    add("--keep", **_LIST, help="columns of DATA to copy, such as ids")
    _add_output(parser)
    _add_data(parser)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    add = _add_model(parser).add_argument
    add("--json", dest="as_json", action="store_true", help="print every figure, as JSON")
    add("--details", action="store_true", help="print every figure, even for svmlight or numbers")
    add("--positive", metavar="LABEL", help="the class to find, of two (default: the second)")
    add = parser.add_argument_group("a ranker's conventions").add_argument
    add("-k", "--k", type=_count, help="the ranks that NDCG and precision count (default: 10)")
    add("--gain", choices=("exponential", "linear"), help="2^y - 1, the default, or y")
    add(
        "--empty",
        type=lambda text: int(text) if text.isdecimal() else text,
        choices=("skip", 0, 1),
        help="what a query without a relevant row counts as (default: skip)",
    )
    _add_data(parser)


def _inspect(parser: argparse.ArgumentParser) -> None:
    add = _add_model(parser).add_argument
    add("--terms", **_LIST, help="show only these terms")
    add("--cov", choices=("model", "robust", "cluster"), help="the kind of standard errors")
    add("--groups", **_COLUMN, help="the clusters of rows; it implies --cov cluster")
    _add_output(parser)
    _add_data(parser, is_needed=False)


def _verify(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--saved", dest="model_file", metavar="MODEL", help="check this model, on all rows")
    add("--full", action="store_true", help="check a fit of all rows, not a sample")
    add(
        "--max-seconds",
        type=float,
        default=10,
        metavar="SECONDS",
        help="about how long the reference may take (default: 10)",
    )
    _add_estimator(parser)
    _add_data(parser)


def _export(parser: argparse.ArgumentParser) -> None:
    add = _add_model(parser).add_argument
    add("--to", choices=("sql", "onnx"), required=True)
    add("-o", "--output", metavar="FILE", help="default for SQL: standard output")
    add = parser.add_argument_group("SQL").add_argument
    add("--dialect", metavar="NAME", help="such as postgres or sqlite (default: duckdb)")
    add("--table", metavar="NAME", help="the table to score (default: data)")
    add("--schema", metavar="NAME", help="the schema that holds it")
    add("--keep", **_LIST, help="columns of the table to copy, such as ids")
    add("--offset", **_LIST, help="the columns of offsets (default: those of training)")


def _add_model(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument("model_file", metavar="MODEL", help="a file written by train")
    return parser


def _add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    parser.add_argument(
        "--output-format",
        choices=("csv", "tsv", "parquet"),
        help="write named columns in this format (default: by FILE's suffix, or else csv)",
    )


def _add_estimator(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the estimator").add_argument
    add("--model", dest="kind", choices=MODELS, help="default: logistic")
    add(
        "--multiclass",
        choices=WRAPPERS,
        help="fit it to each pair of classes, or to each class and the rest",
    )
    add("--formula", metavar="TEXT", help="its terms, such as 'spline(age) + C(zip) + a:b + .'")
    add(
        "-p",
        "--param",
        dest="parameters",
        metavar="NAME=VALUE",
        type=_parameter,
        action="extend",
        nargs="+",
        help="its arguments, such as C=10 or 'basis=Polynomial(2)'",
    )


def _add_data(parser: argparse.ArgumentParser, is_needed: bool = True) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="+" if is_needed else "*",
        help="CSV or Parquet, as files, folders, patterns or URLs; or an svmlight file",
    )
    parser.add_argument(
        "--format",
        choices=("csv", "parquet", "svmlight"),
        help="DATA's format (default: by its name; svmlight for any other text)",
    )
    for title, flags in (
        ("the columns of CSV or Parquet", TABLE_FLAGS),
        ("reading CSV (the model remembers these; the layout is sniffed)", CSV_FLAGS),
        ("reading svmlight", SVMLIGHT_FLAGS),
    ):
        group = parser.add_argument_group(title)
        for name, settings in flags.items():
            aliases = ["--sample-weight"] * (name == "weight")
            group.add_argument(flag_of(name), *aliases, **settings)
