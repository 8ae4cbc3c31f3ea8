"""A store on a Qdrant server.

The store's name is an alias of one collection, `<name>--<generation>`. The alias appears only when the
collection is complete, and a rebuild moves it to the next generation in one step.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from typing import Any

from qdrant_client import AsyncQdrantClient, models

from flink_memory.errors import ConfigError, StoreError, StoreInUseError, StoreUnavailableError
from flink_memory.stores import schema
from flink_memory.stores.base import FORMAT, Convert, StoreInfo, VectorStore
from flink_memory.stores.connection import Connection, File, Refused, Transient
from flink_memory.stores.filters import All, Where
from flink_memory.stores.point import Point, Vector
from flink_memory.stores.schema import DENSE, EXPIRES_KEY, PAGE, PLAIN, TERMS

log = logging.getLogger(__name__)

#: The first release with conditional upserts and collection metadata.
MINIMUM_VERSION = (1, 16)

_METADATA = "flink_memory"
_EXACT = models.SearchParams(exact=True)
#: Well below the 32 MB that Qdrant accepts by default.
_REQUEST_BYTES = 8 << 20
_INDEXES: dict[str, Any] = {
    "scope": models.KeywordIndexParams(type=models.KeywordIndexType.KEYWORD, is_tenant=True),
    "owner": models.PayloadSchemaType.KEYWORD,
    "tags": models.PayloadSchemaType.KEYWORD,
    EXPIRES_KEY: models.PayloadSchemaType.FLOAT,
}


class _Filters(schema.Filters):
    def has_id(self, ids: list[str]) -> Any:
        return models.HasIdCondition(has_id=list(ids))

    def range(self, **bounds: float) -> Any:
        return models.Range(**bounds)


_translate = _Filters(models).translate


class QdrantServer(VectorStore):
    """A store on a Qdrant server, which any number of processes can share.

    The server must be Qdrant 1.16 or later. It is first contacted when the store is opened.

    Args:
        url: The server's REST address. With no port, `http://` means 6333 and `https://` means 443.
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
        url: str,
        api_key: str | None = None,
        collection: str = "flink_memory",
        timeout: float = 10,
        max_retries: int = 5,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
    ) -> None:
        name = collection if isinstance(collection, str) else ""
        if not re.fullmatch(r"\w[\w.-]{0,199}", name, re.ASCII) or "--" in name or name == "aliases":
            raise ConfigError(
                "Qdrant's `collection` must be up to 200 letters, digits, underscores, dots and single "
                "hyphens, and cannot be 'aliases'."
            )
        self._connection = Connection(url, api_key, timeout, max_retries, ca_file, cert_file, key_file)
        self._call = self._connection.call
        self._info: StoreInfo | None = None
        self.url = self._connection.url
        self.collection = collection

    def __repr__(self) -> str:
        return f"QdrantServer({self.url!r}, collection={self.collection!r})"

    async def open(self) -> StoreInfo | None:
        self._connection.open()
        try:
            await self._check_version()
            self._info = await self._read_info(self.collection)
        except BaseException:
            await self.close()
            raise
        return self._info

    async def create(self, info: StoreInfo) -> StoreInfo:
        generations = await self._generations()
        self._info = await self._read_info(self.collection)
        if self._info is not None:
            return self._info
        if any(generations):
            raise StoreError(
                f"The alias {self.collection!r} at {self.url} is gone, but its data may be in the collection "
                f"{self._name(max(generations))!r}. Point the alias at that collection, or delete it."
            )
        # Everybody who creates at once builds the same collection, so any of them can finish it.
        first = self._name(0)
        await self._create_collection(first, info)
        info = await self._read_info(first) or info
        await self._create_indexes(first)
        self._info = await self._read_info(self.collection)
        if self._info is None:
            await self._point_alias(first)
            self._info = info
        return self._info

    async def get(self, ids: Collection[str], *, whole: bool = False) -> list[Point]:
        self._live()
        wanted = schema.possible_ids(ids)

        async def page(start: int) -> list[models.Record]:
            some = wanted[start : start + PAGE]
            return await self._call(lambda q: q.retrieve(self.collection, some, whole or PLAIN, whole))

        starts = range(0, len(wanted), PAGE)
        return [schema.point_of(record, whole) for start in starts for record in await page(start)]

    async def scan(self, where: Where, *, whole: bool = False) -> AsyncIterator[list[Point]]:
        self._live()
        async for records in self._scroll(self.collection, where, whole or PLAIN, whole):
            yield [schema.point_of(record, whole) for record in records]

    async def count(self, where: Where) -> int:
        self._live()
        condition = _translate(where)
        return (await self._call(lambda q: q.count(self.collection, condition, exact=True))).count

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        schema.check_vector(vector, self._live())
        if limit <= 0:
            return {}
        hits = await self._search(vector.tolist(), DENSE, _translate(where), limit)
        return {str(hit.id): hit.score for hit in hits}

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        self._live()
        condition = _translate(where)
        masks: dict[str, int] = {}
        for shift, vector in schema.mask_queries(terms, models.SparseVector):
            limit = schema.MATCHES
            while len(hits := await self._search(vector, TERMS, condition, limit)) == limit:
                limit *= 16
            schema.add_masks(masks, hits, shift)
        return masks

    async def write(self, points: Sequence[Point]) -> None:
        if self._live().format < FORMAT:
            await self._raise_format()
        await self._upsert(self.collection, points, self._live())

    async def remove(self, where: Where) -> None:
        self._live()
        selector = models.FilterSelector(filter=_translate(where))
        await self._update(self.collection, [models.DeleteOperation(delete=selector)])

    async def flush(self) -> None:
        """Nothing to do: the server keeps its own write-ahead log, and has no call to flush it."""
        self._live()

    async def rebuild(
        self, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None = None
    ) -> None:
        self._live()
        older = await self._generations()
        draft = self._name(max(older, default=0) + 1)
        if not await self._create_collection(draft, info):
            raise StoreInUseError(f"Another rebuild of {self!r} has just begun. Try again when it has ended.")
        try:
            await self._create_indexes(draft)
            done, copied, now = 0, hashlib.sha256(), hashlib.sha256()
            async for page in self.scan(All(), whole=True):
                done += len(page)
                copied.update("".join(f"{point.id}:{point.version} " for point in page).encode())
                await self._upsert(draft, await convert(page), info)
                if progress:
                    progress(done)
            # A server has no lock to hold, so look for changes that the swap would undo.
            async for records in self._scroll(self.collection, All(), ["version"], False):
                now.update(
                    "".join(f"{record.id}:{record.payload['version']} " for record in records).encode()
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
        self._info = info
        for generation in older:
            await self._delete_collection(self._name(generation))

    async def close(self) -> None:
        self._info = None
        await self._connection.close()

    def _live(self) -> StoreInfo:
        if self._info is None:
            raise StoreError(f"The store at {self.url} is not open. Call `open`, and `create` if it is new.")
        return self._info

    async def _search(self, query: Any, using: str, condition: Any, limit: int) -> list[models.ScoredPoint]:
        options = {"query_filter": condition, "search_params": _EXACT, "with_payload": False, "limit": limit}
        return (await self._call(lambda q: q.query_points(self.collection, query, using, **options))).points

    async def _scroll(self, name: str, where: Where, payload: Any, vectors: bool) -> AsyncIterator[list[Any]]:
        condition = _translate(where)
        options: dict[str, Any] = {"offset": None, "with_payload": payload, "with_vectors": vectors}
        while True:
            records, options["offset"] = await self._call(
                lambda q: q.scroll(name, condition, PAGE, **options)
            )
            if records:
                yield records
            if options["offset"] is None:
                return

    async def _raise_format(self) -> None:
        """An earlier release then refuses the store. A key that may not manage collections still writes."""
        raised = dataclasses.replace(self._live(), format=FORMAT)
        metadata = {_METADATA: dataclasses.asdict(raised)}
        try:
            await self._call(lambda q: q.update_collection(self.collection, metadata=metadata))
        except StoreUnavailableError:
            raise
        except StoreError as error:
            log.warning(
                "%r keeps its old format number, so keep earlier releases away from it. %s", self, error
            )
        self._info = raised

    async def _upsert(self, name: str, points: Sequence[Point], info: StoreInfo) -> None:
        schema.check_points(points, info)
        for batch in _batches(points, info):
            by_version = defaultdict(list)
            for point in batch:
                vectors, payload = schema.vectors_of(point, models.SparseVector), schema.payload_of(point)
                by_version[point.version].append(
                    models.PointStruct(id=point.id, vector=vectors, payload=payload)
                )
            operations = [
                models.UpsertOperation(upsert=models.PointsList(points=group, update_filter=_below(version)))
                for version, group in by_version.items()
            ]
            await self._update(name, operations)

    async def _update(self, name: str, operations: Sequence[Any]) -> None:
        async def request(client: AsyncQdrantClient) -> None:
            # Strong ordering makes every replica judge the versions in the same order.
            ordering = models.WriteOrdering.STRONG
            results = await client.batch_update_points(name, operations, wait=True, ordering=ordering)
            if any(result.status != models.UpdateStatus.COMPLETED for result in results):
                raise Transient("an update was not applied in time")

        await self._call(request)

    async def _check_version(self) -> None:
        try:
            version = (await self._call(lambda q: q.info())).version
        except Refused:
            raise self._connection.not_qdrant() from None
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < MINIMUM_VERSION:
            minimum = ".".join(map(str, MINIMUM_VERSION))
            raise StoreError(
                f"The server at {self.url} is Qdrant {version}. Upgrade it to {minimum} or later: "
                "older ones cannot refuse a stale write."
            )

    async def _read_info(self, name: str) -> StoreInfo | None:
        try:
            metadata = (await self._call(lambda q: q.get_collection(name))).config.metadata
        except Refused as error:
            if error.status == 404:
                return None
            raise
        return schema.info_of((metadata or {}).get(_METADATA), f"The collection {name!r} at {self.url}")

    def _name(self, generation: int) -> str:
        return f"{self.collection}--{generation}"

    async def _generations(self) -> list[int]:
        pattern = re.compile(rf"{re.escape(self.collection)}--(0|[1-9][0-9]*)")
        listed = (await self._call(lambda q: q.get_collections())).collections
        return [int(match[1]) for each in listed if (match := pattern.fullmatch(each.name))]

    async def _create_collection(self, name: str, info: StoreInfo) -> bool:
        """Returns False if it was there already."""
        keywords = models.SparseIndexParams(full_scan_threshold=schema.KEYWORD_SCAN)
        options: dict[str, Any] = {
            "vectors_config": {
                DENSE: models.VectorParams(size=info.dimensions, distance=models.Distance.DOT)
            },
            "sparse_vectors_config": {TERMS: models.SparseVectorParams(index=keywords)},
            # Searches are exact, so no graph is built.
            "hnsw_config": models.HnswConfigDiff(m=0, payload_m=0),
            # Strict mode can forbid conditions on fields without an index, such as the version.
            "strict_mode_config": models.StrictModeConfig(enabled=False),
            "metadata": {_METADATA: dataclasses.asdict(info)},
        }
        try:
            await self._call(lambda q: q.create_collection(name, **options))
        except Refused:
            if await self._read_info(name) is None:
                raise
            return False
        return True

    async def _create_indexes(self, name: str) -> None:
        async def request(client: AsyncQdrantClient, field: str) -> None:
            await client.create_payload_index(name, field, _INDEXES[field], wait=True)

        for field in _INDEXES:
            await self._call(functools.partial(request, field=field))

    async def _point_alias(self, name: str) -> None:
        """Creating an alias that exists moves it."""
        alias = models.CreateAlias(collection_name=name, alias_name=self.collection)
        await self._call(
            lambda q: q.update_collection_aliases([models.CreateAliasOperation(create_alias=alias)])
        )

    async def _delete_collection(self, name: str) -> None:
        await self._call(lambda q: q.delete_collection(name))


def _below(version: int) -> models.Filter:
    if version < 2**49:
        return models.Filter(must=[models.FieldCondition(key="version", range=models.Range(lt=version))])
    # A range is sent as a float, whose last bit Qdrant may misread. So the nearest versions are listed.
    far = models.FieldCondition(key="version", range=models.Range(lt=version - 4))
    near = models.FieldCondition(key="version", match=models.MatchAny(any=list(range(version - 8, version))))
    return models.Filter(should=[far, near])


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
