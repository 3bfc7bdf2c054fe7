"""A trial is one call in a new process, with a new database and a new folder."""

import os
import secrets
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from multiprocessing import get_context
from urllib.parse import urlsplit

import dj_database_url
import psycopg


def trial(server_url, function, *arguments):
    """Return `function(*arguments)`, which finds its database in DATABASE_URL.

    `server_url` is that of any database on a PostgreSQL or MariaDB server, or "sqlite://".
    """
    with (
        tempfile.TemporaryDirectory(prefix="benchmark-") as folder,
        _new_database(server_url, folder) as url,
        ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process,
    ):
        environment = {"DATABASE_URL": url, "BENCHMARK_FOLDER": folder}
        return process.submit(_call, environment, function, arguments).result()


def _call(environment, function, arguments):
    os.environ.update(environment)
    return function(*arguments)


def database_url():
    return os.environ["DATABASE_URL"]


def query(sql, url=None):
    """Run one statement on a server, by default in the trial's database, and return its first value."""
    with closing(_connect(url or database_url())) as connection, connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


def analyze():
    """Give PostgreSQL's planner the statistics that autovacuum would have within a minute."""
    if database_url().startswith("postgres"):
        query("ANALYZE")


def vacuum():
    """As autovacuum would, after set-up has changed most of a table."""
    if database_url().startswith("postgres"):
        query("VACUUM ANALYZE")


def _connect(url):
    if url.startswith("postgres"):
        return psycopg.connect(url, autocommit=True)
    import MySQLdb

    parts = dj_database_url.parse(url)
    names = {"host": "HOST", "port": "PORT", "user": "USER", "password": "PASSWORD", "database": "NAME"}
    return MySQLdb.connect(**{name: parts[key] for name, key in names.items() if parts[key]})


@contextmanager
def _new_database(server_url, folder):
    if server_url.startswith("sqlite"):
        yield f"sqlite:///{folder}/db.sqlite3"
        return
    name = f"benchmark_{secrets.token_hex(4)}"
    force = "WITH (FORCE)" if server_url.startswith("postgres") else ""
    query(f"CREATE DATABASE {name}", server_url)
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        query(f"DROP DATABASE {name} {force}", server_url)
