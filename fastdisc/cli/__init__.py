"""The command line's arguments, and its handling of mistakes."""

from __future__ import annotations

import argparse
import ast
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from fastdisc import __version__

__all__ = ["main"]

_MODELS = {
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
_WRAPPERS = {"one-vs-one": "OneVsOneClassifier", "one-vs-rest": "OneVsRestClassifier"}
_COLUMNS = {"target": "the labels", "qid": "a ranker's queries", "weight": "the rows' weights"}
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


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastdisc", description="Exact linear discrimination on large data.")
    parser.add_argument("--version", action="version", version=f"fastdisc {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, *, reads_model: bool) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose)
        if reads_model:
            added.add_argument("model_file", metavar="MODEL", help="a file written by train")
        added.add_argument(
            "data",
            metavar="DATA",
            help="an svmlight file (plain, .gz, .bz2 or .xz), or a Parquet file or folder",
        )
        if not reads_model:
            added.add_argument(
                "--model",
                choices=_MODELS,
                default="logistic",
                help="the estimator (default: logistic)",
            )
            added.add_argument(
                "--multiclass",
                choices=_WRAPPERS,
                help="fit the estimator to each pair of classes, or to each class and the rest",
            )
            added.add_argument(
                "-p",
                "--param",
                dest="parameters",
                metavar="NAME=VALUE",
                type=_parameter,
                action="extend",
                nargs="+",
                default=[],
                help="arguments of the estimator, such as C=10 or 'basis=Polynomial(2)'",
            )
        added.add_argument(
            "--index-base",
            type=int,
            choices=(0, 1),
            help="the first column's index (default: the model's, or else 0 only if it occurs)",
        )
        for option, content in _COLUMNS.items():
            added.add_argument(f"--{option}", metavar="COLUMN", help=f"in Parquet, {content}")
        added.add_argument(
            "--features",
            metavar="A,B,...",
            type=lambda text: text.split(","),
            help="in Parquet, the columns to use (default: the model's, or else all the others)",
        )
        return added

    commands.add_parser("demo", help="train, time and verify on bundled and generated data")
    train = command("train", "fit a model and save it", reads_model=False)
    train.add_argument("-o", "--output", metavar="MODEL", required=True, help="where to save it")
    train.add_argument(
        "--stream", action="store_true", help="read DATA in batches at each pass, not into memory"
    )
    predict = command("predict", "write a prediction for each row", reads_model=True)
    predict.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    predict.add_argument(
        "--proba", action="store_true", help="write each class's probability, in sorted order"
    )
    command("evaluate", "measure a model on labelled rows", reads_model=True)
    verify = command("verify", "check a fit against the pure-Python reference", reads_model=False)
    verify.add_argument("--full", action="store_true", help="check a fit of all rows, not a sample")
    verify.add_argument(
        "--max-seconds",
        type=float,
        default=10,
        metavar="SECONDS",
        help="about how long the reference may take (default: 10)",
    )
    return parser


def _say(kind: str, message: object) -> None:
    print(f"fastdisc: {kind}:", *str(message).split("\n"), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    options = vars(_parser().parse_args(argv))
    if "model" in options:
        options["model"] = _MODELS[options["model"]], _WRAPPERS.get(options.pop("multiclass"))
    try:
        from fastdisc.cli import _commands  # slow to import, and --help does not need it
        from fastdisc.cli._data import data_at

        if "data" in options:
            columns = {name: options.pop(name) for name in (*_COLUMNS, "features")}
            options["data"] = data_at(options["data"], options.pop("index_base"), **columns)
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            status = getattr(_commands, options.pop("command"))(**options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, ValueError, MemoryError, ImportError) as error:
        _say("error", str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        _say("error", "interrupted")
        return 130
    return int(status)
