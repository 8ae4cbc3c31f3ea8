"""A store on a Qdrant server.

The store's name is an alias of one collection, `<name>--<generation>`. The alias appears only when the
collection is complete, and a rebuild moves it to the next generation in one step.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from flink_memory.errors import ConfigError, StoreError, StoreInUseError, StoreUnavailableError
from flink_memory.stores import schema
from flink_memory.stores.base import FORMAT, PAGE, Convert, StoreInfo, VectorStore
from flink_memory.stores.connection import Connection, File, Refused, Transient
from flink_memory.stores.filters import All, Where
from flink_memory.stores.point import ORDER, Point, Vector
from flink_memory.stores.schema import DENSE, PLAIN, TERMS
from flink_memory.stores.server_layout import Layout
from flink_memory.stores.server_reads import Json, ServerReads, translate

log = logging.getLogger(__name__)

#: Earlier releases answer reads while they still replay their log, and replay a conditional upsert or a
#: deletion by filter against other points than it first met.
MINIMUM_VERSION = (1, 19)

_METADATA = "flink_memory"
#: Well below the 32 MB that Qdrant accepts by default.
_REQUEST_BYTES = 8 << 20
_dense = functools.partial(np.ascontiguousarray, dtype=np.float32)


class QdrantServer(VectorStore):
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
        self._connection = Connection(url, api_key, timeout, max_retries, ca_file, cert_file, key_file)
        self._call = self._connection.call
        self._reads = ServerReads(self._connection, collection)
        self._info: StoreInfo | None = None
        self.url = self._connection.url
        self.collection = collection

    def __repr__(self) -> str:
        return f"QdrantServer({self.url!r}, collection={self.collection!r})"

    async def open(self) -> StoreInfo | None:
        self._connection.open()
        try:
            await self._check_version()
            await self._describe()
        except BaseException:
            await self.close()
            raise
        return self._info

    async def create(self, info: StoreInfo) -> StoreInfo:
        generations = await self._generations()
        if existing := await self._describe():
            return existing
        if any(generations):
            raise StoreError(
                f"The alias {self.collection!r} at {self.url} is gone, but its data may be in the collection "
                f"{self._name(max(generations))!r}. Point the alias at that collection, or delete it."
            )
        # Everybody who creates at once builds the same collection, so any of them can finish it.
        first = self._name(0)
        await self._create_collection(first, info, self._wanted)
        await self._correct(first)
        await self._create_indexes(first, self._wanted)
        if not await self._describe():
            await self._point_alias(first)
            await self._describe()
        return self._live()

    async def get(self, ids: Collection[str], *, whole: bool = False) -> list[Point]:
        self._live()
        return [_point_of(record, whole) for record in await self._reads.get(list(ids), whole)]

    async def scan(self, where: Where, *, whole: bool = False) -> AsyncIterator[list[Point]]:
        self._live()
        async for records in self._reads.scroll(translate(where), whole or PLAIN, whole):
            yield [_point_of(record, whole) for record in records]

    async def first(self, where: Where, limit: int, *, descending: bool = False) -> list[Point]:
        self._live()
        if not self._sorts:
            return await super().first(where, limit)

        async def read(where: Where, field: str, limit: int) -> list[tuple[str, Json]]:
            order = {"order_by": {"key": field, "direction": "desc" if descending else "asc"}}
            query = {"query": order, "filter": translate(where), "limit": limit}
            hits = await self._reads.query(query | {"with_payload": [*PLAIN, *ORDER]})
            return [(hit["id"], hit["payload"]) for hit in hits]

        return await schema.first(read, where, limit)

    async def count(self, where: Where) -> int:
        self._live()
        return await self._reads.count(translate(where))

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        return await self._search(_dense(vector), DENSE, translate(where), limit, self._layout.search())

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        self._live()
        condition = translate(where)
        masks: dict[str, int] = {}
        for shift, vector in schema.mask_queries(terms, dict):
            limit = schema.MATCHES
            while len(hits := await self._search(vector, TERMS, condition, limit, {"exact": True})) == limit:
                limit *= 16
            schema.add_masks(masks, hits.items(), shift)
        return masks

    async def write(self, points: Sequence[Point]) -> None:
        info = self._live()
        for name, wanted in self._wanted.given.items():
            if wanted != (found := getattr(self._layout, name)):
                raise StoreError(
                    f"{self!r} was made with `{name}: {str(found).lower()}`. Leave that option out, or stop "
                    "its jobs and run `flink-memory purge`, which copies the store into the new layout."
                )
        if self._corrections:
            await self._correct(self.collection)
        if info.format < FORMAT:
            await self._raise_format()
        await self._upsert(self.collection, points, info)

    async def remove(self, where: Where) -> None:
        self._live()
        if self._corrections:
            await self._correct(self.collection)
        await self._update(self.collection, [{"delete": {"filter": translate(where)}}])

    async def flush(self) -> None:
        """Nothing to do: the server keeps its own write-ahead log, and has no call to flush it."""
        self._live()

    async def rebuild(
        self, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None = None
    ) -> None:
        self._live()
        older = await self._generations()
        draft = self._name(max(older, default=0) + 1)
        layout = self._wanted.over(self._layout)
        if not await self._create_collection(draft, info, layout):
            raise StoreInUseError(f"Another rebuild of {self!r} has just begun. Try again when it has ended.")
        try:
            await self._correct(draft)
            await self._create_indexes(draft, layout)
            done, copied, now = 0, hashlib.sha256(), hashlib.sha256()
            async for page in self.scan(All(), whole=True):
                done += len(page)
                copied.update("".join(f"{point.id}:{point.version} " for point in page).encode())
                await self._upsert(draft, await convert(page), info)
                if progress:
                    progress(done)
            # A server has no lock to hold, so look for changes that the swap would undo.
            async for records in self._reads.scroll(translate(All()), ["version"], False):
                now.update(
                    "".join(f"{each['id']}:{each['payload']['version']} " for each in records).encode()
                )
            if now.digest() != copied.digest():
                raise StoreInUseError(
                    f"{self!r} was written to during the rebuild, so it was left as it is. "
                    "Stop every job and client that uses it, then try again."
                )
        except Exception:
            with contextlib.suppress(StoreError):  # The next rebuild deletes it otherwise.
                await self._delete_collection(draft)
            raise
        await self._point_alias(draft)
        await self._describe()
        for generation in older:
            await self._delete_collection(self._name(generation))

    async def close(self) -> None:
        self._info = None
        await self._connection.close()

    def _live(self) -> StoreInfo:
        if self._info is None:
            raise StoreError(f"The store at {self.url} is not open. Call `open`, and `create` if it is new.")
        return self._info

    async def _search(
        self, vector: Any, using: str, condition: Json, limit: int, how: Json
    ) -> dict[str, float]:
        query = {"query": {"nearest": vector}, "using": using, "filter": condition, "limit": limit}
        return {hit["id"]: hit["score"] for hit in await self._reads.query(query | {"params": how})}

    async def _correct(self, name: str) -> None:
        found = await self._collection(name)
        if found and (request := self._wanted.corrections(found["config"])):
            try:
                await self._call("PATCH", f"/collections/{name}", request)
            except StoreUnavailableError:
                raise
            except StoreError as error:
                raise StoreError(
                    f"{self!r} has settings with which a restarted node can hide writes. To correct them, "
                    f"write once with a key that may manage collections, or send PATCH /collections/{name} "
                    f"with {json.dumps(request)}. {error}"
                ) from None
        if name == self.collection:
            self._corrections = {}

    async def _raise_format(self) -> None:
        """An earlier release then refuses the store. A key that may not manage collections still writes."""
        raised = dataclasses.replace(self._live(), format=FORMAT)
        metadata = {_METADATA: dataclasses.asdict(raised)}
        try:
            await self._call("PATCH", f"/collections/{self.collection}", {"metadata": metadata})
        except StoreUnavailableError:
            raise
        except StoreError as error:
            log.warning(
                "%r keeps its old format number, so keep earlier releases away from it. %s", self, error
            )
        self._info = raised

    async def _upsert(self, name: str, points: Sequence[Point], info: StoreInfo) -> None:
        for batch in _batches(points, info):
            by_version = defaultdict(list)
            for point in batch:
                vectors, payload = schema.vectors_of(point, _dense, dict), schema.payload_of(point)
                by_version[point.version].append({"id": point.id, "vector": vectors, "payload": payload})
            upserts = [{"points": group, "update_filter": _below(v)} for v, group in by_version.items()]
            await self._update(name, [{"upsert": upsert} for upsert in upserts])

    async def _update(self, name: str, operations: list[Json]) -> None:
        def applied(reply: Json) -> None:
            if any(result["status"] != "completed" for result in reply["result"]):
                raise Transient("an update was not applied in time")

        path = f"/collections/{name}/points/batch?wait=true&ordering={self._ordering}"
        await self._call("POST", path, {"operations": operations}, applied)

    async def _check_version(self) -> None:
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

    async def _describe(self) -> StoreInfo | None:
        """Read what the store was made for, and how."""
        if (found := await self._collection(self.collection)) is None:
            self._info = None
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

    def _name(self, generation: int) -> str:
        return f"{self.collection}--{generation}"

    async def _generations(self) -> list[int]:
        pattern = re.compile(rf"{re.escape(self.collection)}--(0|[1-9][0-9]*)")
        listed = (await self._call("GET", "/collections"))["collections"]
        return [int(match[1]) for each in listed if (match := pattern.fullmatch(each["name"]))]

    async def _create_collection(self, name: str, info: StoreInfo, layout: Layout) -> bool:
        """Returns False if it was there already."""
        request = layout.collection(info.dimensions) | {"metadata": {_METADATA: dataclasses.asdict(info)}}
        try:
            await self._call("PUT", f"/collections/{name}", request)
        except Refused:
            if await self._collection(name) is None:
                raise
            return False
        return True

    async def _create_indexes(self, name: str, layout: Layout) -> None:
        for field, index in layout.indexes().items():
            request = {"field_name": field, "field_schema": index}
            await self._call("PUT", f"/collections/{name}/index?wait=true", request)

    async def _point_alias(self, name: str) -> None:
        """Creating an alias that exists moves it."""
        action = {"create_alias": {"collection_name": name, "alias_name": self.collection}}
        await self._call("POST", "/collections/aliases", {"actions": [action]})

    async def _delete_collection(self, name: str) -> None:
        await self._call("DELETE", f"/collections/{name}")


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


def _batches(points: Sequence[Point], info: StoreInfo) -> Iterator[list[Point]]:
    batch: list[Point] = []
    total = 0
    for point in points:
        size = 3 * (len(point.body) + sum(map(len, point.tags))) + 24 * (info.dimensions + len(point.terms))
        if batch and (len(batch) == PAGE or total + size > _REQUEST_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(point)
        total += size
    if batch:
        yield batch
