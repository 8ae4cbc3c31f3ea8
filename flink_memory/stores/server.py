"""A store on a Qdrant server.

The store's name is an alias of one collection, `<name>--<generation>`. The alias appears only when the
collection is complete, and a rebuild moves it to the next generation in one step. Points and queries are
sent as plain JSON, because qdrant-client's models cost milliseconds for each request.
"""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import importlib
import json
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from flink_memory.errors import ConfigError, StoreError
from flink_memory.stores import schema
from flink_memory.stores.base import FORMAT, StoreInfo
from flink_memory.stores.connection import Connection, Refused
from flink_memory.stores.endpoint import File
from flink_memory.stores.filters import Where
from flink_memory.stores.point import ORDER, Point, Vector
from flink_memory.stores.remote import RemoteStore, Transient
from flink_memory.stores.schema import DENSE, PLAIN, TERMS
from flink_memory.stores.server_layout import Layout

if TYPE_CHECKING:
    from flink_memory.stores.server_admin import Admin

Json = dict[str, Any]

log = logging.getLogger(__name__)

#: Earlier releases answer reads while they still replay their log, and replay a conditional upsert or a
#: deletion by filter against other points than it first met.
MINIMUM_VERSION = (1, 19)

_METADATA = "flink_memory"
#: Qdrant cannot count for several filters at once, so a count that shares a request lists up to so many ids.
_LISTED = 512
_dense = functools.partial(np.ascontiguousarray, dtype=np.float32)
_translate = schema.Filters(
    SimpleNamespace(Filter=dict, FieldCondition=dict, MatchValue=dict, MatchAny=dict),
    has_id=lambda ids: {"has_id": ids},
    bounds=dict,
).translate


class _Count(Json):
    """A query whose hits are wanted only for their number."""


class QdrantServer(RemoteStore[Json]):
    """A store on a Qdrant server, which any number of processes can share.

    The server must be Qdrant 1.19 or later. It is first contacted when the store is opened.

    Args:
        url: The server's REST address. With no port, `http://` means 6333 and `https://` means 443. For a
            cluster it may be a list of the nodes' addresses, and a node that fails gives way to the next.
        api_key: The API key. To create or rebuild the store, it must be one that may manage collections.
        collection: The store's name on the server, which is an alias of the collection that holds the points.
            It is up to 200 letters, digits, underscores, dots and single hyphens.
        timeout: How long one attempt at a request may take, in seconds.
        max_retries: How many more attempts follow a time-out, a lost connection, or a status of 408, 429 or
            500 and above. After those, the call raises `StoreUnavailableError`.
        ca_file: A PEM file of the authority that signed the server's certificate. By default the public
            authorities are trusted.
        cert_file: A PEM file of a client certificate.
        key_file: A PEM file of that certificate's key, which must not be encrypted.
        shards: How many shards the collection has. This and the next four apply when the store is created or
            rebuilt, and a store that was made with other values refuses writes. By default a new store takes
            the server's settings, and a rebuilt one keeps its own.
        replicas: How many nodes hold a copy of each shard.
        write_consistency: How many copies must take a write for it to succeed. Without it, a collection that
            asks for less than a majority, which exactly-once memory needs, is raised to that.
        on_disk: Whether vectors and indexes are read from disk, and not kept in memory.
        quantization: `"int8"` to keep a copy of each vector in memory at a quarter of its size, which chooses
            the points whose full vectors are scored; or `"none"`.
        write_ordering: With `"strong"`, one copy of each shard puts its writes in order, and writes wait
            while that copy is down. With `"medium"` another takes over at once, but a node that comes back
            before the cluster has marked it as dead can serve old memories.

    Attributes:
        url: The server's address.
        collection: The store's name on the server.

    Raises:
        ConfigError: An argument is malformed, `url` holds a user or a password, a certificate is given for an
            `http://` address, or `key_file` is given without `cert_file`.

    Example:
        ```python
        import os

        from flink_memory.stores.server import QdrantServer

        store = QdrantServer("https://qdrant.example.com:6333", api_key=os.environ.get("QDRANT_API_KEY"))
        ```
    """

    def __init__(
        self,
        url: str | Sequence[str],
        api_key: str | None = None,
        collection: str = "flink_memory",
        timeout: float = 10,
        max_retries: int = 5,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        *,
        shards: int | None = None,
        replicas: int | None = None,
        write_consistency: int | None = None,
        on_disk: bool | None = None,
        quantization: str | None = None,
        write_ordering: str = "strong",
    ) -> None:
        super().__init__(timeout, max_retries)
        name = collection if isinstance(collection, str) else ""
        if not re.fullmatch(r"\w[\w.-]{0,199}", name, re.ASCII) or "--" in name or name == "aliases":
            raise ConfigError(
                "Qdrant's `collection` must be up to 200 letters, digits, underscores, dots and single "
                "hyphens, and cannot be 'aliases'."
            )
        if write_ordering not in ("medium", "strong"):
            raise ConfigError(
                "Qdrant's `write_ordering` must be medium or strong. With weak, two replicas could keep "
                "different ones of two writes that race."
            )
        self._ordering = write_ordering
        self._wanted = self._layout = Layout(shards, replicas, write_consistency, on_disk, quantization)
        self._wanted.check()
        #: Whether the collection has the indexes for sorted reads. One of format 1 gets them when rebuilt.
        self._sorts = False
        #: What must be changed in the collection's settings before a point is.
        self._corrections: Json = {}
        self._connection = Connection(url, api_key, timeout, ca_file, cert_file, key_file)
        self._call = self._connection.call
        self._points = f"/collections/{collection}/points"
        self._info: StoreInfo | None = None
        self.url = self._connection.url
        self.collection = collection

    def __repr__(self) -> str:
        return f"QdrantServer({self.url!r}, collection={self.collection!r})"

    @property
    def server(self) -> str:
        return f"The Qdrant server at {self._connection.url}"

    async def connect(self) -> None:
        self._connection.open()
        try:
            version = await self._call("GET", "/", read=lambda reply: str(reply["version"]))
        except Refused:
            raise self._connection.not_qdrant() from None
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < MINIMUM_VERSION:
            minimum = ".".join(map(str, MINIMUM_VERSION))
            raise StoreError(
                f"The server at {self.url} is Qdrant {version}. Upgrade it to {minimum} or later: "
                "after a restart, older ones can hide acknowledged writes and bring deleted points back."
            )

    async def close(self) -> None:
        await self._connection.close()

    async def describe(self) -> StoreInfo | None:
        if (found := await self._collection(self.collection)) is None:
            return None
        self._info = found["info"]
        self._layout, self._sorts = Layout.of(found["config"]), set(ORDER) <= set(found["payload_schema"])
        self._corrections = self._wanted.corrections(found["config"])
        if self._wanted.write_consistency and self._layout.takes_minority:
            log.warning(
                "%r accepts a write that only a minority of its replicas has taken, so a node that comes "
                "back can serve old memories. Leave `write_consistency` out.",
                self,
            )
        self._connection.checks_readiness = self._layout.replicas != 1
        return self._info

    async def generations(self) -> list[int]:
        pattern = re.compile(rf"{re.escape(self.collection)}--(0|[1-9][0-9]*)")
        names = await (await self._admin()).names()
        return [int(match[1]) for name in names if (match := pattern.fullmatch(name))]

    async def make(self, generation: int, info: StoreInfo) -> bool:
        admin, name, is_new = await self._admin(), self._name(generation), True
        layout = self._wanted.over(self._layout) if generation else self._wanted
        try:
            await admin.create(name, info.dimensions, layout, _metadata(info))
        except Refused:
            if await self._collection(name) is None:
                raise
            is_new = False
        await self._correct(name)
        await admin.index(name, layout)
        return is_new

    async def switch(self, generation: int, *, replace: bool) -> None:
        await (await self._admin()).point_alias(self.collection, self._name(generation))

    async def drop(self, generation: int) -> None:
        await (await self._admin()).delete(self._name(generation))

    async def look_up(self, ids: list[str], whole: bool) -> list[Point]:
        request = {"ids": ids, "with_payload": whole or PLAIN, "with_vector": whole}
        return [_point_of(record, whole) for record in await self._call("POST", self._points, request)]

    async def answer(self, queries: list[Json]) -> Sequence[Any]:
        if len(queries) == 1 and isinstance(queries[0], _Count):
            return [await self._count(queries[0]["filter"])]
        results = await self._call("POST", f"{self._points}/query/batch", {"searches": queries})
        return [result["points"] for result in results]

    async def select(self, where: Where, after: str | None, limit: int, whole: bool) -> list[Point]:
        request = {"filter": _translate(where), "with_payload": whole or PLAIN, "with_vector": whole}
        if after is None and not whole:
            # Most scans have one page. A query with no vector gives that page, and can share its request.
            records = await self.ask(request | {"limit": limit})
        else:
            request |= {"offset": after, "limit": limit + 1}  # The page starts at the offset, not after it.
            records = (await self.retried(self._call, "POST", f"{self._points}/scroll", request))["points"]
        return [_point_of(record, whole) for record in records if record["id"] != after][:limit]

    async def first(self, where: Where, limit: int, *, descending: bool = False) -> list[Point]:
        if not self._sorts:
            return await super().first(where, limit)

        async def read(where: Where, field: str, limit: int) -> list[tuple[str, Json]]:
            order = {"order_by": {"key": field, "direction": "desc" if descending else "asc"}}
            query = {"query": order, "filter": _translate(where), "limit": limit}
            hits = await self.ask(query | {"with_payload": [*PLAIN, *ORDER]})
            return [(hit["id"], hit["payload"]) for hit in hits]

        return await schema.first(read, where, limit)

    async def count(self, where: Where) -> int:
        found = await self.ask(query := _Count(filter=_translate(where), limit=_LISTED))
        if isinstance(found, int):
            return found
        return len(found) if len(found) < _LISTED else await self.retried(self._count, query["filter"])

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        return await self._search(_dense(vector), DENSE, _translate(where), limit, self._layout.search())

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        condition = _translate(where)
        masks: dict[str, int] = {}
        for shift, vector in schema.mask_queries(terms, dict):
            limit = schema.MATCHES
            while len(hits := await self._search(vector, TERMS, condition, limit, {"exact": True})) == limit:
                limit *= 16
            schema.add_masks(masks, hits.items(), shift)
        return masks

    async def upsert(self, points: list[Point], generation: int | None) -> None:
        if generation is None:
            await self._prepare_to_write()
        by_version = defaultdict(list)
        for point in points:
            vectors, payload = schema.vectors_of(point, _dense, dict), schema.payload_of(point)
            by_version[point.version].append({"id": point.id, "vector": vectors, "payload": payload})
        upserts = [{"points": group, "update_filter": _below(v)} for v, group in by_version.items()]
        await self._update(self._name(generation), [{"upsert": upsert} for upsert in upserts])

    async def delete(self, where: Where) -> None:
        if self._corrections:
            await self._correct(self.collection)
        await self._update(self.collection, [{"delete": {"filter": _translate(where)}}])

    async def _count(self, condition: Json) -> int:
        request = {"filter": condition, "exact": True}
        return (await self._call("POST", f"{self._points}/count", request))["count"]

    async def _search(
        self, vector: Any, using: str, condition: Json, limit: int, how: Json
    ) -> dict[str, float]:
        query = {"query": {"nearest": vector}, "using": using, "filter": condition, "limit": limit}
        return {hit["id"]: hit["score"] for hit in await self.ask(query | {"params": how})}

    async def _update(self, name: str, operations: list[Json]) -> None:
        def applied(reply: Json) -> None:
            if any(result["status"] != "completed" for result in reply["result"]):
                raise Transient("an update was not applied in time")

        path = f"/collections/{name}/points/batch?wait=true&ordering={self._ordering}"
        await self._call("POST", path, {"operations": operations}, applied)

    async def _prepare_to_write(self) -> None:
        for name, wanted in self._wanted.given.items():
            if wanted != (found := getattr(self._layout, name)):
                raise StoreError(
                    f"{self!r} was made with `{name}: {str(found).lower()}`. Leave that option out, or stop "
                    "its jobs and run `flink-memory purge`, which copies the store into the new layout."
                )
        if self._corrections:
            await self._correct(self.collection)
        if self._info and self._info.format < FORMAT:
            await self._raise_format(dataclasses.replace(self._info, format=FORMAT))

    async def _correct(self, name: str) -> None:
        found = await self._collection(name)
        if found and (request := self._wanted.corrections(found["config"])):
            try:
                await (await self._admin()).change(name, request)
            except StoreError as error:
                raise StoreError(
                    f"{self!r} has settings with which a restarted node can hide writes. To correct them, "
                    f"write once with a key that may manage collections, or send PATCH /collections/{name} "
                    f"with {json.dumps(request)}. {error}"
                ) from None
        if name == self.collection:
            self._corrections = {}

    async def _raise_format(self, raised: StoreInfo) -> None:
        """An earlier release then refuses the store. A key that may not manage collections still writes."""
        try:
            await (await self._admin()).change(self.collection, {"metadata": _metadata(raised)})
        except StoreError as error:
            log.warning(
                "%r keeps its old format number, so keep earlier releases away from it. %s", self, error
            )
        self._info = raised

    async def _collection(self, name: str) -> Json | None:
        """The server's description, with the `StoreInfo` added as `info`. Refuses a foreign collection."""
        try:
            found = await self._call("GET", f"/collections/{name}")
        except Refused as error:
            if error.status == 404:
                return None
            raise
        stored = (found["config"].get("metadata") or {}).get(_METADATA)
        return found | {"info": schema.info_of(stored, f"The collection {name!r} at {self.url}")}

    async def _admin(self) -> Admin:
        """The import is slow, so it does not run on the loop."""
        try:
            module = await asyncio.to_thread(importlib.import_module, "flink_memory.stores.server_admin")
        except ImportError:
            raise ConfigError(
                "To create or rebuild a store on a Qdrant server, run: pip install 'qdrant-client>=1.19'"
            ) from None
        return module.Admin(self._connection)

    def _name(self, generation: int | None) -> str:
        return self.collection if generation is None else f"{self.collection}--{generation}"


def _metadata(info: StoreInfo) -> Json:
    return {_METADATA: dataclasses.asdict(info)}


def _point_of(record: Json, whole: bool) -> Point:
    if not whole:
        return schema.plain_point(record["id"], record["payload"])
    vectors = record.get("vector") or {}
    terms = vectors[TERMS]["indices"] if TERMS in vectors else ()
    return schema.whole_point(record["id"], record["payload"], vectors.get(DENSE), terms)


def _below(version: int) -> Json:
    if version < 2**49:
        return {"must": [{"key": "version", "range": {"lt": version}}]}
    # A range is read as a float, whose last bit Qdrant may get wrong. So the nearest versions are listed.
    far = {"key": "version", "range": {"lt": version - 4}}
    near = {"key": "version", "match": {"any": list(range(version - 8, version))}}
    return {"should": [far, near]}
