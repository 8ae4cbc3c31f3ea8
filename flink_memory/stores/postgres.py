"""A store in PostgreSQL, with pgvector.

The store's name is a view of one table, `<name>__<generation>`, and a rebuild moves it to the next. The
comment on each holds the `StoreInfo`.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any

from flink_memory.errors import ConfigError, StoreError
from flink_memory.stores import postgres_sql as sql
from flink_memory.stores.base import StoreInfo
from flink_memory.stores.filters import Ids, Where
from flink_memory.stores.point import Point, Vector
from flink_memory.stores.postgres_sql import Parameters
from flink_memory.stores.remote import RemoteStore
from flink_memory.stores.schema import info_of

MINIMUM_VERSION = 14

_COMMENT = "flink-memory "
#: Rows that one transaction removes, so that each is done well within the time-out.
_REMOVED_AT_ONCE = 2048
#: The bits of a `bigint` that a mask uses.
_MASK_BITS = 63
#: The SQLSTATEs of creating what exists, or what another session has just created.
_EXISTS = ("42P07", "42710", "23505")
_NO_SCHEMA = "3F000"
_PGVECTOR = "(SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector')"
_FACTS = """SELECT json_build_array(
    current_setting('server_version_num')::integer / 10000,
    current_setting('server_encoding'),
    EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector'),
    coalesce(
        (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass($1)),
        quote_ident(current_schema())))"""


class PostgresStore(RemoteStore[tuple[str, Sequence[bytes]]]):
    """A store in a PostgreSQL database, which any number of processes can share.

    The server must be PostgreSQL 14 or later, with the pgvector extension. It is first contacted when the
    store is opened. This needs the extra `postgres`.

    Args:
        url: A connection URL, as `psql` takes it: `postgresql://user:password@host:5432/database`. It may
            name several hosts, of which the primary is used, and have libpq's parameters, such as `sslmode`.
        table: The store's name in the database: up to 40 lower-case letters, digits and single underscores.
            A schema's name and a dot may come before it.
        password: The password, if it is not in `url`. Here it needs no percent-encoding.
        timeout: How long one attempt at a request may take, in seconds.
        max_retries: How many more attempts follow a time-out, a lost connection, or a server that is starting
            or is a standby. After those, the call raises `StoreUnavailableError`.

    Attributes:
        url: The server's address and the database, without the user, the password and the parameters.
        table: The store's name in the database.

    Raises:
        ConfigError: An argument is malformed, or psycopg is not installed.

    Example:
        ```python
        from flink_memory.stores.postgres import PostgresStore

        store = PostgresStore("postgresql://agent@db.example.com/agents?sslmode=verify-full", table="support")
        ```
    """

    def __init__(
        self,
        url: str,
        table: str = "flink_memory",
        password: str | None = None,
        timeout: float = 10,
        max_retries: int = 5,
    ) -> None:
        super().__init__(timeout, max_retries)
        named = isinstance(table, str) and re.fullmatch(
            r"(?:([a-z_0-9]{1,63})\.)?([a-z][a-z_0-9]{0,39})", table
        )
        if not named or "__" in named[2] + "_":
            raise ConfigError(
                "PostgreSQL's `table` must be a lower-case letter and up to 39 more, digits or single "
                "underscores between them. A schema's name and a dot may come before it."
            )
        try:
            from flink_memory.stores.postgres_connection import Connections
        except ImportError:
            raise ConfigError("This store needs psycopg. Run: pip install 'psycopg[binary]>=3.2'") from None
        self._connections = Connections(url, password, timeout)
        self._run = self._connections.run
        self.url, self.table = self._connections.address, table
        self._given_schema, self._name = named.groups()
        #: The schemas of the store and of the extension, as SQL spells them.
        self._schema = self._pgvector = ""

    def __repr__(self) -> str:
        return f"PostgresStore({self.url!r}, table={self.table!r})"

    @property
    def server(self) -> str:
        return self._connections.server

    async def close(self) -> None:
        self._connections.close()

    # Generations

    async def connect(self) -> None:
        [[version, encoding, has_pgvector, schema]] = await self._run((_FACTS, [f'"{self._name}"'.encode()]))
        self._schema = f'"{self._given_schema}"' if self._given_schema else schema
        if version < MINIMUM_VERSION:
            raise StoreError(
                f"{self.server} has version {version}. Upgrade it to {MINIMUM_VERSION} or later."
            )
        if not has_pgvector:
            raise StoreError(
                f"{self.server} lacks the extension pgvector. Install it there, as with Debian's package "
                f"postgresql-{version}-pgvector."
            )
        if encoding != "UTF8":
            raise StoreError(
                f"{self.server} keeps text in {encoding}. Use a database whose encoding is UTF8."
            )
        if not self._schema:
            raise StoreError(f"{self.server} has no schema in this user's search path. Name one in `table`.")

    async def describe(self) -> StoreInfo | None:
        return await self._info_of(None)

    async def generations(self) -> list[int]:
        listing = """SELECT json_agg(relname) FROM pg_class
            WHERE relnamespace = to_regnamespace($1) AND relkind = 'r' AND relname ~ $2
            AND starts_with(obj_description(oid, 'pg_class'), $3)"""
        values = self._schema, f"^{self._name}__(0|[1-9][0-9]*)$", _COMMENT
        [names] = await self._run((listing, [value.encode() for value in values]))
        return [int(name.rpartition("_")[2]) for name in names or ()]

    async def make(self, generation: int, info: StoreInfo) -> bool:
        if await self._info_of(generation):
            return False
        if not self._pgvector:
            await self._switch_on_pgvector()
            await self._info_of(generation)
        table = self._table(generation)
        definition = sql.definition(table, self._pgvector, info.dimensions)
        return await self._define(*definition, f"COMMENT ON TABLE {table} IS {_comment(info)}")

    async def check_creatable(self) -> None:
        """Only trying tells what a hosted service lets its users do."""
        if not self._pgvector:
            await self.retried(self._switch_on_pgvector, "ROLLBACK")
        await self.retried(self._define, f"CREATE TABLE {self._table(0)} ()", "ROLLBACK")

    async def _switch_on_pgvector(self, *then: str) -> None:
        try:
            await self._define("CREATE EXTENSION IF NOT EXISTS vector", *then)
        except StoreError as error:
            if getattr(error, "state", None) != "42501":
                raise
            raise StoreError(
                f"{self.server} has pgvector, but this user may not switch it on. Have an administrator "
                "run this in that database: CREATE EXTENSION vector"
            ) from None

    async def switch(self, generation: int, *, replace: bool) -> None:
        if (info := await self._info_of(generation)) is None:
            raise StoreError(f"The table {self._table(generation)} at {self.url} is gone. Try again.")
        view = f"VIEW {self._table()}"
        await self._define(
            f"CREATE {'OR REPLACE ' * replace}{view} AS SELECT * FROM {self._table(generation)}",
            f"COMMENT ON {view} IS {_comment(info)}",
        )

    async def drop(self, generation: int) -> None:
        await self._define(f"DROP TABLE IF EXISTS {self._table(generation)}")

    def _table(self, generation: int | None = None) -> str:
        return f'{self._schema}."{self._relation(generation)}"'

    def _relation(self, generation: int | None) -> str:
        return self._name if generation is None else f"{self._name}__{generation}"

    async def _info_of(self, generation: int | None) -> StoreInfo | None:
        """Refuses a foreign table. It also finds the extension, which may have been created since."""
        name = self._relation(generation)
        reading = f"""SELECT json_build_array({_PGVECTOR}, (
            SELECT coalesce(obj_description(oid, 'pg_class'), '') FROM pg_class
            WHERE relnamespace = to_regnamespace($1) AND relname = $2))"""
        [[self._pgvector, comment]] = await self._run((reading, [self._schema.encode(), name.encode()]))
        if comment is None:
            return None
        try:
            stored = json.loads(comment[len(_COMMENT) :]) if comment.startswith(_COMMENT) else None
        except ValueError:
            stored = None
        return info_of(stored, f"The table {name!r} at {self.url}")

    async def _define(self, *statements: str) -> bool:
        """All or nothing. Returns False if what they create was there already."""
        try:
            await self._run(*((statement, ()) for statement in statements))
        except StoreError as error:
            if getattr(error, "state", None) in _EXISTS:
                return False
            if getattr(error, "state", None) == _NO_SCHEMA:
                raise StoreError(
                    f"At {self.url}, the schema {self._schema} does not exist. Create it, or change `table`."
                ) from None
            raise
        return True

    # Reading

    async def answer(self, queries: list[tuple[str, Sequence[bytes]]]) -> Sequence[Any]:
        return await self._run(*queries)

    async def look_up(self, ids: list[str], whole: bool) -> list[Point]:
        values = Parameters()
        [rows] = await self._run((self._rows(values.where(Ids(ids)), whole), values))
        return list(map(sql.point_of, rows or ()))

    async def select(self, where: Where, after: str | None, limit: int, whole: bool) -> list[Point]:
        values = Parameters()
        rows = await self.ask((self._rows(values.page(where, after, limit), whole), values))
        return list(map(sql.point_of, sorted(rows or ())))

    async def first(self, where: Where, limit: int, *, descending: bool = False) -> list[Point]:
        values = Parameters()
        chosen = values.first(where, _at_most(limit), descending)
        return list(map(sql.point_of, await self.ask((self._rows(chosen, False), values)) or ()))

    async def count(self, where: Where) -> int:
        values = Parameters()
        return await self.ask((f"SELECT count(*) FROM {self._table()} WHERE {values.where(where)}", values))

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        values = Parameters()
        score = f"{self._pgvector}.inner_product(embedding, {values.vector(vector, self._pgvector)})"
        query = f"""SELECT json_object_agg(id, score ORDER BY score DESC) FROM (
            SELECT id, {score} AS score FROM {self._table()}
            WHERE {values.where(where)} AND embedding IS NOT NULL
            ORDER BY score DESC LIMIT {_at_most(limit)}) best"""
        return {id: float(score) for id, score in (await self.ask((query, values)) or {}).items()}

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        values, some = Parameters(), terms[:_MASK_BITS]
        wanted = values.array(some, "bigint")
        query = f"""SELECT json_object_agg(id, (
                SELECT bit_or(1::bigint << (place::integer - 1))
                FROM unnest({wanted}) WITH ORDINALITY AS wanted (term, place) WHERE term = ANY(terms)))
            FROM {self._table()} WHERE {values.where(where)} AND coalesce(terms && {wanted}, false)"""
        masks: dict[str, int] = await self.ask((query, values)) or {}
        if rest := terms[_MASK_BITS:]:
            for id, mask in (await self.containing(rest, where)).items():
                masks[id] = masks.get(id, 0) | mask << _MASK_BITS
        return masks

    def _rows(self, chosen: str, whole: bool) -> str:
        fields = sql.fields(whole, self._pgvector)
        return f"SELECT json_agg({fields}) FROM (SELECT * FROM {self._table()} WHERE {chosen}) chosen"

    # Writing. Rows are locked in order of id, so no two requests can each wait for the other.

    async def upsert(self, points: list[Point], generation: int | None) -> None:
        table = self._table(generation)
        statement = f"""INSERT INTO {table} AS held
            SELECT * FROM json_populate_recordset(NULL::{table}, $1) ORDER BY id
            ON CONFLICT (id) DO UPDATE SET {", ".join(f"{c} = excluded.{c}" for c in sql.COLUMNS[1:])}
            WHERE held.version < excluded.version"""
        await self._run((statement, [sql.rows_of(points)]))

    async def delete(self, where: Where) -> None:
        after = None
        while True:
            values, table = Parameters(), self._table()
            chosen = f"SELECT id FROM {table} WHERE {values.page(where, after, _REMOVED_AT_ONCE)} FOR UPDATE"
            statement = f"""WITH chosen AS ({chosen}),
                removed AS (DELETE FROM {table} WHERE id = ANY(ARRAY(SELECT id FROM chosen)))
                SELECT json_build_array(count(*), max(id::text COLLATE "C")) FROM chosen"""
            [[removed, after]] = await self._run((statement, values))
            if removed < _REMOVED_AT_ONCE:
                return


def _at_most(limit: int) -> int:
    return min(int(limit), 2**62)


def _comment(info: StoreInfo) -> str:
    """As a literal, because COMMENT takes no parameter. In JSON a quote can be spelt without one."""
    text = _COMMENT + json.dumps(dataclasses.asdict(info)).replace("'", "\\u0027")
    return "E'" + text.replace("\\", "\\\\") + "'"
