"""Requests to a PostgreSQL server: its address, a pool, time-outs, and errors that hold no secrets.

A request is some statements in one of libpq's pipelines, and so one round trip and one transaction. It leaves
nothing behind in its session, not even a prepared statement, so it may pass through PgBouncer in any mode.
"""

from __future__ import annotations

import asyncio
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import orjson
import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq.abc import PGconn, PGresult

from flink_memory.errors import ConfigError, StoreError
from flink_memory.loop import LOOP, after_fork
from flink_memory.stores.remote import Transient

#: SQL, and the values of its parameters as text.
Statement = tuple[str, Sequence[bytes]]

_MOST_CONNECTIONS = 6
#: libpq takes the rest of a password that holds @ or / for a host or a database, which errors then show.
_is_url = re.compile(r"postgres(ql)?://([^@/\0]*@)?[^@\0]*").fullmatch
#: Compiling a query takes far longer than running it. A write that is acknowledged must survive a crash.
_SETTINGS = """SELECT FROM set_config('statement_timeout', $1, true) a, set_config('jit', 'off', true) b,
set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true) c"""
#: SQLSTATEs of a lost connection, a read-only server, a deadlock, a lack of room, a lock, and a shutdown.
_PASSING = ("08", "25006", "40", "53", "55P03", "57", "58")
#: libpq gives no SQLSTATE when it cannot connect. A refusal that is not known here is tried again.
_REFUSALS = {
    r"authentication failed|no password supplied|role .* (does not exist|is not permitted)": (
        "Check the user and the password."
    ),
    r"database .*does not exist|no such database": "Create that database, or correct `url`.",
    r"pg_hba\.conf|permission denied for database": "Have the server admit this user from this machine.",
    r"certificate|SSL was required|channel binding": "Check `sslmode` and the certificates in `url`.",
    r"(invalid|bad) .*value|could not match \d+": "Correct `url`.",
    r"invalid response|expected authentication request": "Check that `url` names a PostgreSQL server.",
}


class Refused(StoreError):
    """The server refused a statement, with the SQLSTATE `state`."""

    state = ""


class Connections:
    """Connects when it has to, so it outlives a restart of the server, and a fork."""

    def __init__(self, url: str, password: str | None, timeout: float) -> None:
        self._options = options = _options_of(url)
        if password is not None:
            if "password" in options or not isinstance(password, str):
                raise ConfigError("PostgreSQL's `password` must be text, and `url` must then hold none.")
            options["password"] = password
        if options.setdefault("target_session_attrs", "primary") not in ("primary", "read-write"):
            raise ConfigError(
                "PostgreSQL's `target_session_attrs` must be primary or read-write, because a standby can "
                "lack the latest memories."
            )
        if options.setdefault("client_encoding", "UTF8").upper().replace("-", "") != "UTF8":
            raise ConfigError("PostgreSQL's `client_encoding` must be UTF8.")
        options.setdefault("fallback_application_name", "flink-memory")
        self._timeout = min(timeout, 2_000_000)  # The server counts milliseconds in 31 bits.
        if "PGCONNECT_TIMEOUT" not in os.environ:
            options.setdefault("connect_timeout", math.ceil(self._timeout))
        self._settings: Statement = _SETTINGS, [b"%d" % math.ceil(1000 * self._timeout)]
        self.address = _address(options)
        self.server = f"The PostgreSQL server at {self.address}"
        self._start_empty()
        after_fork(self, Connections._start_empty)

    def _start_empty(self) -> None:
        self._idle: list[psycopg.AsyncConnection[Any]] = []
        self._room = asyncio.Semaphore(_MOST_CONNECTIONS)

    async def run(self, *statements: Statement) -> list[Any]:
        """One attempt. A statement gives one JSON value, or no row, for which this gives None."""
        async with self._room:
            idle = self._idle
            connection = idle.pop() if idle else await self._connect()
            try:
                results = await self._exchange(connection.pgconn, (self._settings, *statements))
            except BaseException as error:
                connection.pgconn.finish()
                if isinstance(error, Transient):  # The others are likely to be broken too.
                    self.close()
                raise
            if idle is self._idle:
                idle.append(connection)
            else:
                connection.pgconn.finish()
        return [orjson.loads((r.ntuples and r.get_value(0, 0)) or b"null") for r in results[1:]]

    def close(self) -> None:
        """A connection that is in use is closed when its request ends."""
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.pgconn.finish()

    async def _connect(self) -> psycopg.AsyncConnection[Any]:
        try:
            connection = await psycopg.AsyncConnection.connect(**self._options)
        except (psycopg.Error, UnicodeError) as error:
            reason = _reason(error)
            for pattern, advice in _REFUSALS.items():
                if re.search(pattern, reason):
                    raise StoreError(f"{self.server} cannot be used ({reason}). {advice}") from None
            raise Transient(reason) from None
        connection.pgconn.enter_pipeline_mode()
        return connection

    async def _exchange(self, libpq: PGconn, statements: Sequence[Statement]) -> list[PGresult]:
        """Through libpq itself, because psycopg's cursors cost twice the CPU."""
        deadline = LOOP.time() + self._timeout
        results: list[PGresult] = []
        try:
            for sql, values in statements:
                libpq.send_query_params(sql.encode(), values)
            libpq.pipeline_sync()
            while libpq.flush():
                await self._receive(libpq, deadline, sending=True)
            while True:
                while libpq.is_busy():
                    await self._receive(libpq, deadline)
                if (result := libpq.get_result()) is None:  # The end of one statement's results.
                    if libpq.status != pq.ConnStatus.OK:
                        raise Transient("the connection was lost")
                elif result.status == pq.ExecStatus.PIPELINE_SYNC:
                    return results
                elif result.status == pq.ExecStatus.FATAL_ERROR:
                    raise self._failure(result)
                else:
                    results.append(result)
        except psycopg.Error as error:
            if libpq.status == pq.ConnStatus.OK and "number of parameters" in str(error):
                raise StoreError("A filter has more parts than PostgreSQL takes. Use fewer.") from None
            raise Transient(_reason(error)) from None

    async def _receive(self, libpq: PGconn, deadline: float, *, sending: bool = False) -> None:
        socket, ready = libpq.socket, LOOP.create_future()

        def wake(in_time: bool) -> None:
            if not ready.done():
                ready.set_result(in_time)

        timer = LOOP.call_at(deadline, wake, False)
        LOOP.add_reader(socket, wake, True)
        if sending:
            LOOP.add_writer(socket, wake, True)
        try:
            if not await ready:
                raise Transient(f"no answer in {self._timeout} s")
        finally:
            timer.cancel()
            LOOP.remove_reader(socket)
            if sending:
                LOOP.remove_writer(socket)
        libpq.consume_input()

    def _failure(self, result: PGresult) -> Exception:
        state, message = (
            (result.error_field(field) or b"").decode(errors="replace")
            for field in (pq.DiagnosticField.SQLSTATE, pq.DiagnosticField.MESSAGE_PRIMARY)
        )
        if not state or state.startswith(_PASSING):
            return Transient(message or "the connection was lost")
        if state.startswith("22") and state not in ("22000", "22023"):  # The others quote the value.
            message = "a value is not valid"
        advice = {
            "42501": "Grant this user that right, or use another.",
            "42P01": "The store has been deleted, or is not created yet.",
            "22000": "The store has been reindexed for another embedding model. Use that one.",
        }
        refused = Refused(
            f"{self.server} refused a request ({state}: {message}). {advice.get(state, '')}".rstrip()
        )
        refused.state = state
        return refused


def _options_of(url: str) -> dict[str, Any]:
    try:
        options: dict[str, Any] = conninfo_to_dict(url) if isinstance(url, str) and _is_url(url) else {"": ""}
    except (psycopg.Error, UnicodeError):  # Its message quotes the URL.
        options = {"": ""}
    if "" in options or not re.fullmatch(r"[\d,]*", options.get("port", "")):
        raise ConfigError(
            "PostgreSQL's `url` must be like postgresql://user:password@host:5432/database, with only "
            "libpq's parameters after a `?`. Percent-encode any @, / or % in a name or a password, or give "
            "`password` as an option of its own."
        )
    return options


def _address(options: dict[str, Any]) -> str:
    hosts, ports = options.get("host", "").split(","), options.get("port", "").split(",")
    places = (":".join(filter(None, place)) for place in zip(hosts, ports * len(hosts), strict=False))
    return f"postgresql://{','.join(places)}/{options.get('dbname', '')}"


def _reason(error: Exception) -> str:
    """One line, with each host's failure once, and without libpq's hints."""
    lines = [line for line in str(error).splitlines() if line[:1].strip() and "Multiple conn" not in line]
    causes = (re.sub(r"^.*(failed: |is bad: )(FATAL: +)?", "", line).rstrip(".") for line in lines)
    return "; ".join(dict.fromkeys(causes))
