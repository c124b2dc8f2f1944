"""Runs a query on a frame in DuckDB, in SQLite, and in a PostgreSQL server on loopback."""

import io
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from sqlglot import exp

NULL = "<null>"


class Database:
    def __init__(self, dialect, run):
        self.dialect, self.run = dialect, run


def quoted(name):
    return exp.to_identifier(name, quoted=True).sql()


def plain(frame):
    return frame.astype({name: object for name in frame if frame[name].dtype == "category"})


def in_duckdb(query, frame, table="input"):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("given", plain(frame))
        connection.execute(f"CREATE TABLE {quoted(table)} AS SELECT * FROM given")
        return connection.execute(query).df()


def in_sqlite(query, frame, table="input"):
    with closing(sqlite3.connect(":memory:")) as connection:
        plain(frame).infer_objects().to_sql(table, connection, index=False)
        return pd.read_sql(query, connection)


@pytest.fixture(scope="session")
def postgres():
    """The command that sends standard input to a new server."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if found[0] is None:
        pytest.skip("PostgreSQL is not installed")
    programs = Path(found[0]).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *words):
            command = [programs / program, "-D", f"{folder}/data", *words]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            "--username=test",
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        )
        # A zone other than UTC shows whether a query depends on it.
        options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c jit=off -c timezone=Asia/Tokyo"
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "--options", options)
        try:
            address = f"postgresql://test@127.0.0.1:{port}/postgres?client_encoding=UTF8"
            yield [programs / "psql", address, "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def in_postgres(psql, query, frame, table="input"):
    frame = plain(frame).infer_objects()
    types = {"f": "float8", "i": "bigint", "b": "boolean", "M": "timestamp", "m": "interval"}
    columns = [f"{quoted(name)} {types.get(frame[name].dtype.kind, 'text')}" for name in frame]
    script = (
        f"CREATE TEMPORARY TABLE {quoted(table)} ({', '.join(columns)});\n"
        f"COPY {quoted(table)} FROM STDIN (FORMAT csv, NULL '{NULL}');\n"
        f"{frame.to_csv(index=False, header=False, na_rep=NULL)}\\.\n"
        f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER, NULL '{NULL}');\n"
    )
    done = subprocess.run(psql, input=script.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[:2000]
    options = {"na_values": [NULL], "keep_default_na": False}
    return pd.read_csv(io.BytesIO(done.stdout), **options)


@pytest.fixture(params=["duckdb", "sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request):
    if request.param == "postgres":
        psql = request.getfixturevalue("postgres")
        return Database("postgres", lambda *args: in_postgres(psql, *args))
    return Database(request.param, {"duckdb": in_duckdb, "sqlite": in_sqlite}[request.param])
