from functools import partial

import exported
import pytest
from postgres import connection_to_new_server


@pytest.fixture(scope="session")
def postgres():
    with connection_to_new_server() as connection:
        yield connection


def _runner(request):
    if request.param == "postgres":
        return partial(exported.run_in_postgres, request.getfixturevalue("postgres"))
    return getattr(exported, f"run_in_{request.param}")


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def database(request):
    """Its dialect, and what runs a query on a frame there."""
    return request.param, _runner(request)


@pytest.fixture(params=["duckdb", "sqlite", "postgres", "onnx", "sklearn"])
def target(request):
    """What exports a model and scores X with it."""
    if request.param in ("onnx", "sklearn"):
        run = partial(getattr(exported, f"by_{request.param}"))
    else:
        run = partial(exported.by_sql, _runner(request), request.param)
    run.name = request.param
    return run
