import gc
import os
import platform
from importlib import metadata
from pathlib import Path

import pytest
import report
from peak_memory import added_bytes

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
)
_SECONDS_PER_ROW, _ROUNDS, _LONGEST_REPEATED = 3, (2, 100), 10


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="small data; the targets do not apply")
    parser.addoption("--case", action="append", choices=report.TARGETS, help="run only this case")


def pytest_configure(config):
    config.stash[_ROWS] = []
    config.addinivalue_line("markers", "case(name): the case that a benchmark belongs to")
    config.addinivalue_line("filterwarnings", "ignore")
    config.option.benchmark_quiet = True


def pytest_collection_modifyitems(config, items):
    if cases := config.getoption("case"):
        items[:] = [item for item in items if _case_of(item) in cases]


def _case_of(item):
    return item.get_closest_marker("case").args[0]


@pytest.fixture(scope="session")
def shrink(request):
    """The divisor of every workload's rows."""
    return 20 if request.config.getoption("quick") else 1


@pytest.fixture
def measure(request, benchmark, shrink):
    """Times `call` and adds it to the table. `distance` scores what the call returns."""

    def run(name, call, *, distance=None, iterations=1, in_process=True, **facts):
        gc.collect()
        result, memory, seconds = added_bytes(call)
        affordable = int(_SECONDS_PER_ROW / shrink / (seconds * iterations))
        rounds = min(max(affordable, _ROUNDS[0] if shrink == 1 else 1), _ROUNDS[1])
        benchmark.group = _case_of(request.node)
        if seconds < _LONGEST_REPEATED:
            benchmark.pedantic(call, rounds=rounds, iterations=iterations)
            seconds = benchmark.stats.stats.min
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
    versions = [f"{name} {installed.get(name, 'missing')}" for name in _PACKAGES]
    terminalreporter.section("fastdisc beside its peers")
    terminalreporter.line(f"{_processor()}, {os.cpu_count()} cores; {', '.join(versions)}\n")
    terminalreporter.line(report.table(config.stash[_ROWS], config.getoption("quick")))


def _processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
