import gc
import math
import os
import platform
import re
import subprocess
from functools import partial
from importlib import metadata
from pathlib import Path

import pytest
import report
from contest import Contest, Processes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from peak_memory import added_bytes
from peer_process import python_for
from peers import glmnet_version
from tolerances import search

_ROWS = pytest.StashKey[list]()
_PACKAGES = (
    "fastdisc",
    "numpy",
    "numba",
    "scikit-learn",
    "glum",
    "snapml",
    "scikit-learn-intelex",
    "dask-glm",
    "skglm",
    "liblinear-multicore",
    "adelie",
    "glmnet",
)
_CURVES = pytest.StashKey[dict]()
_SECONDS_PER_ROW, _MOST_ROUNDS, _LONGEST_REPEATED = 2, 100, 10
_QUICK_CASES = (
    "logistic",
    "sparse",
    "small",
    "one-row",
    "svmlight",
    "perceptron",
    "sgd",
    "ranking",
    "lda",
    "reference-fit",
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="small data and, by default, few cases")
    parser.addoption("--plot", metavar="FILE", help="draw the case logistic: distance against time")
    parser.addoption("--case", action="append", choices=report.TARGETS, help="run only this case")
    parser.addoption("--peers", default="", metavar="REGEX", help="logistic peers to race")
    parser.addoption("--all-peers", action="store_true", help="leave none out of the case real")


def pytest_configure(config):
    config.stash[_ROWS], config.stash[_CURVES] = [], {}
    config.addinivalue_line("markers", "case(name): the case that a benchmark belongs to")
    config.addinivalue_line("filterwarnings", "ignore")
    config.option.benchmark_quiet = True


def pytest_collection_modifyitems(config, items):
    if cases := config.getoption("case") or (config.getoption("quick") and _QUICK_CASES):
        items[:] = [item for item in items if _case_of(item) in cases]


def _case_of(item):
    return item.get_closest_marker("case").args[0]


@pytest.fixture(scope="session")
def shrink(request):
    """The divisor of every workload's rows."""
    return 20 if request.config.getoption("quick") else 1


@pytest.fixture
def measure(request, benchmark, shrink):
    """Times `call` and adds it to the table. `distance` scores what the call returns.

    `first` is what `added_bytes` gave for a call that has just been made.
    """

    def run(name, call, *, distance=None, iterations=1, in_process=True, first=None, **facts):
        gc.collect()
        result, memory, seconds = first or added_bytes(call)
        affordable = int(_SECONDS_PER_ROW / shrink / (seconds * iterations))
        rounds = min(max(affordable, 1), _MOST_ROUNDS)
        benchmark.group = _case_of(request.node)
        if seconds < _LONGEST_REPEATED:
            benchmark.pedantic(call, rounds=rounds, iterations=iterations)
            seconds = min(seconds, benchmark.stats.stats.min)
        row = report.Row(
            benchmark.group,
            name,
            seconds,
            None if distance is None else distance(result),
            memory if in_process else None,
            **facts,
        )
        benchmark.extra_info.update(row._asdict())
        request.config.stash[_ROWS].append(row)
        return row

    return run


@pytest.fixture
def curve(request):
    """Gives the list of a contender's (seconds, distance) points, for the plot."""
    curves = request.config.stash[_CURVES].setdefault(_case_of(request.node), {})
    return lambda name: curves.setdefault(name, [])


@pytest.fixture
def race(request, measure, note):
    """Measures any `fit(tol)` in this process, at its loosest tolerance that reaches `quality`."""

    def run(name, fit, first_tol, distance, quality, **options):
        case, rows, calls = _case_of(request.node), request.config.stash[_ROWS], {}
        rivals = [row.seconds for row in rows if row.case == case and row.is_rival]

        def attempt(tol):
            result, _, seconds = calls[tol] = added_bytes(partial(fit, tol))
            return seconds, distance(result)

        tol, seconds, found = search(attempt, first_tol, quality, min(rivals, default=math.inf))
        label = f"{name}, tol={tol:.0e}"
        if not found <= quality:
            return note(f"{label} (not close enough)", seconds, found)
        options |= {"first": calls[tol], "distance": distance, "is_rival": True}
        return measure(label, partial(fit, tol), **options)

    return run


@pytest.fixture(scope="session")
def _processes():
    yield (processes := Processes())
    for process in processes.values():
        process.close()


@pytest.fixture
def contest(request, _processes, tmp_path, note, curve):
    """Runs a `Contest`, and gives our distance. `prefix` goes before each row's name."""

    def run(problem, peers, prefix="", **options):
        def named(name, *facts, **more):
            note(prefix + name, *facts, **more)

        chosen = request.config.getoption("peers")
        peers = {name: tol for name, tol in peers.items() if re.search(chosen, name)}
        return Contest(problem, _processes, tmp_path, named, curve).run(peers, **options)

    return run


@pytest.fixture
def note(request):
    """Puts figures that were measured elsewhere, as in another process, in the table."""
    return lambda *facts, **named: request.config.stash[_ROWS].append(
        report.Row(_case_of(request.node), *facts, **named)
    )


@pytest.fixture
def missing(request):
    """Puts a peer or data set that is absent in the table, and skips the benchmark."""

    def skip(name):
        request.config.stash[_ROWS].append(report.Row(_case_of(request.node), name))
        pytest.skip(f"{name} is missing")

    return skip


def pytest_terminal_summary(terminalreporter, config):
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    installed |= {"adelie": _adelie_version(), "glmnet": glmnet_version()}
    versions = [f"{name} {installed.get(name) or 'missing'}" for name in _PACKAGES]
    terminalreporter.section("fastdisc beside its peers")
    terminalreporter.line(f"{_processor()}, {os.cpu_count()} cores; {', '.join(versions)}\n")
    terminalreporter.line(report.table(config.stash[_ROWS], config.getoption("quick")))
    if file := config.getoption("plot"):
        _draw(config.stash[_CURVES]["logistic"], file)


def _adelie_version():
    code = "from importlib.metadata import version; print(version('adelie'), end='')"
    return subprocess.run([python_for("adelie"), "-c", code], capture_output=True, text=True).stdout


def _draw(curves, file):
    figure = Figure((7, 4), layout="constrained")
    ax = figure.subplots()
    for name, points in curves.items():
        seconds, distances = zip(*sorted(points), strict=True)
        ax.loglog(seconds, [max(value, 1e-12) for value in distances], "o-", label=name)
    ax.axhline(1e-6, color="0.5", linestyle="dotted", label="equal quality")
    ax.set(xlabel="seconds for the whole fit", ylabel="objective above the minimum (relative)")
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    ax.xaxis.set_major_formatter("{x:g}")
    ax.legend()
    figure.savefig(file, dpi=90)


def _processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
