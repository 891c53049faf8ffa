"""A PostgreSQL server of the tests' own, from the installed programs, on the loopback address."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


def _programs():
    """Debian keeps them off the PATH."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return next((Path(path).resolve().parent for path in found if path), None)


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def connection_to_new_server():
    if (programs := _programs()) is None:
        pytest.skip("PostgreSQL's server is not installed (Debian: apt-get install postgresql)")
    psycopg = pytest.importorskip("psycopg")
    # The server refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    password, port = secrets.token_hex(), _free_port()
    # `make sanitize` preloads AddressSanitizer, under which initdb hangs.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)

        def run(program, *arguments):
            command = [programs / program, "--pgdata=data", *arguments]
            done = subprocess.run(
                command, cwd=folder, user=user, env=environment, capture_output=True, timeout=120
            )
            log = Path(folder, "log")
            assert not done.returncode, (done.stderr, log.exists() and log.read_text())

        login = "--username=tests", "--pwfile=password", "--auth=scram-sha-256"
        run("initdb", *login, "--encoding=UTF8", "--locale=C", "--no-sync")
        with Path(folder, "data", "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {port}\n")
            settings.write("unix_socket_directories = ''\nfsync = off\n")
        run("pg_ctl", "start", "--wait", "--log=log")
        try:
            address = {"host": "127.0.0.1", "hostaddr": "127.0.0.1", "port": port}
            account = {"dbname": "postgres", "user": "tests", "password": password}
            with psycopg.connect(**address, **account, autocommit=True) as connection:
                yield connection
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
