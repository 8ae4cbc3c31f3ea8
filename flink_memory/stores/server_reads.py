"""Reads from a collection on a server. Those of all the callers that wait at one moment share a request.

A read never joins a request that has been sent, so it sees every write that ended before it began.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from types import SimpleNamespace
from typing import Any

from flink_memory.batching import Batcher
from flink_memory.errors import StoreUnavailableError
from flink_memory.loop import LOOP
from flink_memory.stores import schema
from flink_memory.stores.base import PAGE
from flink_memory.stores.connection import Connection
from flink_memory.stores.schema import PLAIN

Json = dict[str, Any]

#: Requests of each kind at once. With two, the server works on one while this process reads the other.
_WORKERS = 2
_MOST_QUERIES, _MOST_LOOKUPS = 64, 256
#: A batch of queries is kept small enough to take this share of the time-out.
_SHARE_OF_TIMEOUT = 1 / 20
#: Qdrant cannot count for several filters at once, so the ids are listed, up to this many.
_LISTED = 512

translate = schema.Filters(
    SimpleNamespace(Filter=dict, FieldCondition=dict, MatchValue=dict, MatchAny=dict),
    has_id=lambda ids: {"has_id": ids},
    bounds=dict,
).translate


class ServerReads:
    def __init__(self, connection: Connection, collection: str) -> None:
        self._connection = connection
        self._points = f"/collections/{collection}/points"
        outage = (StoreUnavailableError,)
        self._queries: Batcher[Json, list[Json]] = Batcher(self._query, _MOST_QUERIES, _WORKERS, outage)
        self._lookups: Batcher[tuple[list[str], bool], list[Json]] = Batcher(
            self._look_up, _MOST_LOOKUPS, _WORKERS, outage
        )
        self._counts: Batcher[Json, int | None] = Batcher(self._count, _MOST_QUERIES, _WORKERS, outage)

    async def query(self, query: Json) -> list[Json]:
        """The hits of one query in Qdrant's form."""
        return await self._queries.ask(query)

    async def get(self, ids: list[str], whole: bool) -> list[Json]:
        return await self._lookups.ask((ids, whole)) if ids else []

    async def count(self, condition: Json) -> int:
        count = await self._counts.ask(condition)
        return await self._count_one(condition) if count is None else count

    async def scroll(
        self, condition: Json, payload: bool | list[str], vectors: bool
    ) -> AsyncIterator[list[Json]]:
        """Most scans have one page. A query with no vector gives that page, and can share its request."""
        request = {"filter": condition, "limit": PAGE, "with_payload": payload, "with_vector": vectors}
        offset = None
        if not vectors:
            records = await self.query(request | {"limit": PAGE + 1})
            if records:
                yield records[:PAGE]
            if len(records) <= PAGE:
                return
            offset = records[PAGE]["id"]
        while True:
            page = await self._post("/scroll", request | {"offset": offset})
            if page["points"]:
                yield page["points"]
            if (offset := page.get("next_page_offset")) is None:
                return

    async def _query(self, queries: list[Json]) -> list[list[Json]]:
        began = LOOP.time()
        try:
            results = await self._post("/query/batch", {"searches": queries})
        finally:
            fitting = len(queries) * _SHARE_OF_TIMEOUT * self._connection.timeout / (LOOP.time() - began)
            self._queries.size = max(1, min(int(fitting), _MOST_QUERIES))
        return [result["points"] for result in results]

    async def _look_up(self, lookups: list[tuple[list[str], bool]]) -> list[list[Json]]:
        found: dict[bool, dict[str, Json]] = {False: {}, True: {}}
        for whole, by_id in found.items():
            ids = list({i for some, wanted in lookups if wanted == whole for i in some})
            size = PAGE if whole else 4 * PAGE
            for start in range(0, len(ids), size):
                request = {
                    "ids": ids[start : start + size],
                    "with_payload": whole or PLAIN,
                    "with_vector": whole,
                }
                by_id.update((record["id"], record) for record in await self._post("", request))
        return [[found[whole][i] for i in ids if i in found[whole]] for ids, whole in lookups]

    async def _count(self, conditions: list[Json]) -> list[int | None]:
        """None stands for a count that needs a request of its own."""
        if len(conditions) == 1:
            return [await self._count_one(conditions[0])]
        listed = await self._query([{"filter": condition, "limit": _LISTED} for condition in conditions])
        return [len(ids) if len(ids) < _LISTED else None for ids in listed]

    async def _count_one(self, condition: Json) -> int:
        return (await self._post("/count", {"filter": condition, "exact": True}))["count"]

    async def _post(self, path: str, body: Json) -> Any:
        try:
            return await self._connection.call("POST", self._points + path, body)
        except StoreUnavailableError as error:
            # Those that wait would find it out one batch at a time, and their runs would time out meanwhile.
            for batcher in (self._queries, self._lookups, self._counts):
                batcher.fail_waiting(error)
            raise
