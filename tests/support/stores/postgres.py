"""Stores on the PostgreSQL server at POSTGRES_URL. `.ci/postgres` starts one."""

import importlib.util
import os
import uuid
from contextlib import contextmanager


def missing():
    if not importlib.util.find_spec("psycopg"):
        return "needs the extra `postgres`"
    return None if os.environ.get("POSTGRES_URL") else "needs a PostgreSQL with pgvector: set POSTGRES_URL"


def execute(url, statement, values=None):
    """The rows, if the statement gives any."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def fresh(folder):
    url, schema = os.environ["POSTGRES_URL"], f"flink_memory_test_{uuid.uuid4().hex}"
    execute(url, f"CREATE SCHEMA {schema}")
    try:
        yield {"clazz": "postgres", "url": url, "table": f"{schema}.memory", "timeout": 60}
    finally:
        execute(url, f"DROP SCHEMA {schema} CASCADE")
