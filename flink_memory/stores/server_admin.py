"""A Qdrant server's collections, indexes and aliases, through qdrant-client.

That library takes seconds to import, so this module is imported only to create, rebuild or correct a store.
"""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any, TypeVar

import httpx
import orjson
from qdrant_client import AsyncQdrantClient, models
from qdrant_client.http.exceptions import ResponseHandlingException

from flink_memory.errors import FlinkMemoryError
from flink_memory.stores.connection import Connection
from flink_memory.stores.point import ORDER
from flink_memory.stores.remote import Transient
from flink_memory.stores.schema import DENSE, EXPIRES_KEY, KEYWORD_SCAN, TERMS
from flink_memory.stores.server_layout import Layout

T = TypeVar("T")


class Admin(httpx.AsyncBaseTransport):
    """The client's requests go through the store's connection, and so share its nodes, TLS and errors."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._client = AsyncQdrantClient(check_compatibility=False, transport=self)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        body = orjson.loads(request.content) if request.content else None
        result = await self._connection.call(request.method, request.url.raw_path.decode(), body)
        return httpx.Response(200, json={"result": result})

    async def names(self) -> list[str]:
        return [each.name for each in (await self._done(self._client.get_collections())).collections]

    async def create(self, name: str, dimensions: int, layout: Layout, metadata: dict[str, Any]) -> None:
        dense = models.VectorParams(size=dimensions, distance=models.Distance.DOT, on_disk=layout.on_disk)
        keywords = models.SparseIndexParams(full_scan_threshold=KEYWORD_SCAN, on_disk=layout.on_disk)
        int8 = models.ScalarQuantizationConfig(type=models.ScalarType.INT8, always_ram=True)
        creation = self._client.create_collection(
            name,
            vectors_config={DENSE: dense},
            sparse_vectors_config={TERMS: models.SparseVectorParams(index=keywords)},
            # A search reads every point that its filter admits, however many, so no graph is built.
            hnsw_config=models.HnswConfigDiff(m=0, payload_m=0, full_scan_threshold=2**31 - 1),
            # Strict mode can forbid conditions on fields without an index, such as the version.
            strict_mode_config=models.StrictModeConfig(enabled=False),
            shard_number=layout.shards,
            replication_factor=layout.replicas,
            write_consistency_factor=layout.write_consistency or layout.majority,
            quantization_config=models.ScalarQuantization(scalar=int8) if layout.is_quantized else None,
            metadata=metadata,
        )
        await self._done(creation)

    async def index(self, name: str, layout: Layout) -> None:
        keyword, on_disk = models.KeywordIndexType.KEYWORD, layout.on_disk
        sorting = models.IntegerIndexParams(
            type=models.IntegerIndexType.INTEGER, lookup=False, range=True, on_disk=on_disk
        )
        indexes: dict[str, Any] = {
            "scope": models.KeywordIndexParams(type=keyword, is_tenant=True, on_disk=on_disk),
            "owner": models.KeywordIndexParams(type=keyword, on_disk=on_disk),
            "tags": models.KeywordIndexParams(type=keyword, on_disk=on_disk),
            EXPIRES_KEY: models.FloatIndexParams(type=models.FloatIndexType.FLOAT, on_disk=on_disk),
            **dict.fromkeys(ORDER, sorting),
        }
        for field, index in indexes.items():
            await self._done(self._client.create_payload_index(name, field, index))

    async def change(self, name: str, request: dict[str, Any]) -> None:
        update = models.UpdateCollection(**request)
        await self._done(self._client.http.collections_api.update_collection(name, update_collection=update))

    async def point_alias(self, alias: str, name: str) -> None:
        """Creating an alias that exists moves it."""
        action = models.CreateAliasOperation(
            create_alias=models.CreateAlias(collection_name=name, alias_name=alias)
        )
        await self._done(self._client.update_collection_aliases([action]))

    async def delete(self, name: str) -> None:
        await self._done(self._client.delete_collection(name))

    async def _done(self, call: Awaitable[T]) -> T:
        """The client wraps the connection's errors."""
        try:
            return await call
        except ResponseHandlingException as error:
            is_ours = isinstance(error.source, Transient | FlinkMemoryError)
            raise (error.source if is_ours else self._connection.not_qdrant()) from None
