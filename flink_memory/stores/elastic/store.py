"""What the stores on Elasticsearch and OpenSearch share, which is all but their clients and their vectors.

A generation is the index `<prefix>--<number>`, and the alias `<prefix>` refers to the live one. A point's
version is its document's external version. A write refreshes the index before it is acknowledged.
"""

from __future__ import annotations

import asyncio
import dataclasses
import os
import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from flink_memory.errors import ConfigError, StoreError
from flink_memory.loop import LOOP
from flink_memory.stores.base import StoreInfo
from flink_memory.stores.elastic import documents
from flink_memory.stores.elastic.client import Client, Refused
from flink_memory.stores.elastic.documents import Json
from flink_memory.stores.filters import All, Ids, Owner, Scope, Where, conjuncts
from flink_memory.stores.point import ORDER, Point, Vector
from flink_memory.stores.remote import RemoteStore, Transient
from flink_memory.stores.schema import info_of

#: The most hits that a server returns for one search.
WINDOW = 10_000
#: A score is a float32, which holds so many bits of a mask.
_MASK_BITS = 24
_SETTINGS = {
    # Otherwise a removed point's version is remembered for a minute, and a lower one refused.
    "gc_deletes": "-1",
    "max_terms_count": 2**31 - 1,
    "max_result_window": WINDOW,
    "translog.durability": "request",
}
_SEARCH = "_msearch?filter_path=" + ",".join(
    f"responses.{field}"
    for field in (
        *("status", "error.type", "error.reason", "timed_out", "_shards.total", "_shards.successful"),
        "hits.total.value",
        *(f"hits.hits.{name}" for name in ("sort", "_id", "_version", "_source", "_seq_no", "_primary_term")),
    )
)


class ElasticStore(RemoteStore[Json]):
    _client_class: ClassVar[type[Client]]
    _oldest: ClassVar[tuple[int, int]]
    #: Which copies of a shard may answer a read.
    _preference: ClassVar[str | None] = None

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        index_prefix: str = "flink_memory",
        api_key: str | None = None,
        user: str | None = None,
        password: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float = 10,
        max_retries: int = 5,
    ) -> None:
        super().__init__(timeout, max_retries)
        if not (
            isinstance(index_prefix, str)
            and len(index_prefix) <= 200
            and re.fullmatch(r"[a-z0-9][a-z0-9_.]*(-[a-z0-9_.]+)*", index_prefix)
        ):
            raise ConfigError(
                "`index_prefix` takes up to 200 lower-case letters, digits, _, . and single hyphens, "
                "and starts with a letter or a digit."
            )
        self._alias = index_prefix
        self._client = self._client_class(url, api_key, user, password, ca_file, timeout)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._client.urls[0]!r}, index_prefix={self._alias!r})"

    @abstractmethod
    def _vector_field(self, dimensions: int) -> Json:
        """The mapping of the field `vector`."""

    @abstractmethod
    def _by_vector(self, vector: Vector, matching: Json) -> Json:
        """A query that scores every match that has a vector, as Lucene scores an inner product."""

    @property
    def server(self) -> str:
        return self._client.server

    async def connect(self) -> None:
        client = self._client
        client.open()
        try:
            answer = await client.call("GET", "/_nodes/os?filter_path=nodes.*.version,nodes.*.build_flavor")
            nodes = answer["nodes"].values()
            product = "Elasticsearch" if any("build_flavor" in node for node in nodes) else "OpenSearch"
            number = min(tuple(map(int, node["version"].split(".")[:2])) for node in nodes)
        except ConfigError:
            raise
        except (Refused, LookupError, TypeError, AttributeError, ValueError):
            raise client.not_the_product() from None
        if product != client.product:
            raise StoreError(f"The server at {client.urls[0]} is {product}. Set `clazz: {product.lower()}`.")
        if number < self._oldest:
            found, wanted = (".".join(map(str, each)) for each in (number, self._oldest))
            raise StoreError(f"{self.server} has version {found}. Upgrade it to {wanted} or later.")

    async def close(self) -> None:
        await self._client.close()

    async def describe(self) -> StoreInfo | None:
        live = await self._live()
        return info_of(live[1], repr(self)) if live else None

    async def generations(self) -> list[int]:
        found = await self._records(f"{self._alias}--*")
        return [n for index, info in found.items() if info and (n := self._generation(index)) is not None]

    async def make(self, generation: int, info: StoreInfo) -> bool:
        index = self._index(generation)
        mappings = {
            "dynamic": False,
            "_meta": {"flink_memory": dataclasses.asdict(info)},
            "properties": {**documents.FIELDS, "vector": self._vector_field(info.dimensions)},
        }
        body = {"settings": _SETTINGS, "mappings": mappings, "aliases": {self._entrance(generation): {}}}
        try:
            await self._client.call("PUT", f"/{index}", body)
        except Refused as error:
            if error.kind != "resource_already_exists_exception":
                raise
            if not all((await self._records(index)).values()):
                raise self._foreign(index) from None
            return False
        return True

    async def switch(self, generation: int, *, replace: bool) -> None:
        index, live = self._index(generation), await self._live()
        if live and (live[0] == index or not replace):
            return
        await self._refresh(index)
        # An alias has one index for writing, so the server refuses this if another caller has just switched.
        actions = [{"add": {"index": index, "alias": self._alias, "is_write_index": True}}]
        if live:
            actions.insert(0, {"remove": {"index": live[0], "alias": self._alias}})
        if not (await self._client.call("POST", "/_aliases", {"actions": actions})).get("acknowledged"):
            raise Transient("not every node has taken the alias")

    async def drop(self, generation: int) -> None:
        index, live = self._index(generation), await self._live()
        if live is None or live[0] != index:
            await self._client.call("DELETE", f"/{index}?ignore_unavailable=true")

    async def look_up(self, ids: list[str], whole: bool) -> list[Point]:
        target = f"/{self._alias}/_mget?_source_includes={','.join(documents.sources(whole))}"
        if self._preference:
            target += f"&preference={self._preference}"
        found = (await self._client.call("POST", target, {"ids": ids}))["docs"]
        for each in found:
            if error := each.get("error"):
                lasting = {"index_closed_exception": 400, "security_exception": 403}
                raise self._client.failure(lasting.get(error.get("type"), 503), error)
        return [documents.point(each) for each in found if each["found"]]

    async def answer(self, queries: list[Json]) -> list[Json]:
        header = {"preference": self._preference} if self._preference else {}
        lines = [line for query in queries for line in (header, query)]
        responses = (await self._client.call("POST", f"/{self._alias}/{_SEARCH}", lines))["responses"]
        for response in responses:
            if "error" in response:
                raise self._client.failure(response["status"], response["error"])
            if (
                response["timed_out"]
                or not 0 < response["_shards"]["successful"] == response["_shards"]["total"]
            ):
                raise Transient("not every shard answered a search")
        return [response.get("hits", {}) for response in responses]

    async def select(self, where: Where, after: str | None, limit: int, whole: bool) -> list[Point]:
        return await self._points(where, ["id"], limit, whole, **_after(after))

    async def first(self, where: Where, limit: int, *, descending: bool = False) -> list[Point]:
        if limit > WINDOW:
            return await super().first(where, limit, descending=descending)
        return await self._points(where, [{name: "desc" if descending else "asc"} for name in ORDER], limit)

    async def count(self, where: Where) -> int:
        query = {"query": {"bool": {"filter": await self._query(where)}}, "size": 0, "track_total_hits": True}
        return int((await self.ask(query))["total"]["value"])

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        if limit > WINDOW:
            return await super().nearest(vector, where, limit)
        query = self._by_vector(np.ascontiguousarray(vector, np.float32), await self._query(where))
        hits = await self._hits(query, ["_score", "id"], limit, stored_fields="_none_")
        return {id: score - 1 if score >= 1 else 1 - 1 / score for score, id in (hit["sort"] for hit in hits)}

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        matching, masks = await self._query(where), dict[str, int]()
        for start in range(0, len(terms), _MASK_BITS):
            bits = [
                {"constant_score": {"filter": {"term": {"terms": str(term)}}, "boost": 1 << i}}
                for i, term in enumerate(terms[start : start + _MASK_BITS])
            ]
            query, after = {"bool": {"filter": matching, "should": bits, "minimum_should_match": 1}}, None
            while True:
                hits = await self._hits(
                    query, ["id", "_score"], WINDOW, stored_fields="_none_", **_after(after, 0)
                )
                for hit in hits:
                    after, score = hit["sort"]
                    masks[after] = masks.get(after, 0) | round(score) << start
                if len(hits) < WINDOW:
                    break
        return masks

    async def upsert(self, points: list[Point], generation: int | None) -> None:
        lines: list[Json] = []
        for point in points:
            action = {"_id": point.id, "version": point.version, "version_type": "external"}
            lines += {"index": action}, documents.document(point)
        # Without `require_alias`, a write to a store that has been deleted would create an index.
        if generation is not None:
            await self._bulk(f"/{self._entrance(generation)}/_bulk?require_alias=true", lines)
        elif await self._bulk(f"/{self._alias}/_bulk?require_alias=true&refresh=true", lines):
            await self._settle()

    async def delete(self, where: Where) -> None:
        query, after = {"bool": {"filter": await self._query(where)}}, None
        fields: Json = {"_source": False, "seq_no_primary_term": True}
        while hits := await self._hits(query, ["id"], WINDOW, **fields, **_after(after)):
            # A point that has been written since the search may no longer match, so that page is read again.
            lines = [
                {
                    "delete": {
                        "_id": h["_id"],
                        "if_seq_no": h["_seq_no"],
                        "if_primary_term": h["_primary_term"],
                    }
                }
                for h in hits
            ]
            if await self._bulk(f"/{self._alias}/_bulk?refresh=true", lines):
                await self.retried(self._settle)
            elif len(hits) < WINDOW:
                return
            else:
                after = hits[-1]["_id"]

    async def _bulk(self, target: str, lines: list[Json]) -> bool:
        """Whether any line has lost to another write."""
        wanted = "errors,items.*.status,items.*.error.type,items.*.error.reason"
        answer = await self._client.call("POST", f"{target}&filter_path={wanted}", lines)
        if not answer["errors"]:
            return False
        for item in answer["items"]:
            (result,) = item.values()
            if "error" in result and result["error"]["type"] != "version_conflict_engine_exception":
                raise self._client.failure(result["status"], result["error"])
        return True

    async def _settle(self) -> None:
        """Wait until every copy has what the primary shards have now, on disk and ready for a search.

        A write can lose to one that is still on its way to a replica, and its caller relies on the winner.
        OpenSearch does not even refresh the primary for a request that has changed nothing.
        """
        target = f"/{self._alias}/_stats/docs?level=shards&filter_path=indices.*.shards.*.seq_no,_shards"
        target += ",indices.*.shards.*.routing.primary"
        wanted: dict[str, int] = {}
        deadline, pause = LOOP.time() + self.timeout, 0.005
        while True:
            behind = False
            for index in (await self._client.call("GET", target)).get("indices", {}).values():
                for shard, copies in index["shards"].items():
                    primary = next((each["seq_no"] for each in copies if each["routing"]["primary"]), None)
                    if primary is None:
                        raise Transient("a shard has no primary")
                    behind |= primary["global_checkpoint"] < wanted.setdefault(shard, primary["max_seq_no"])
            if wanted and not behind:
                return await self._refresh(self._alias)
            if LOOP.time() > deadline:
                raise Transient("a replica is behind")
            await asyncio.sleep(pause := min(2 * pause, 0.5))

    async def _refresh(self, index: str) -> None:
        shards = (await self._client.call("POST", f"/{index}/_refresh"))["_shards"]
        if shards["failed"] or not shards["successful"]:
            raise Transient("not every shard was refreshed")

    async def _query(self, where: Where) -> Json:
        try:
            return documents.query(where)
        except documents.TooLarge:
            around = All(tuple(part for part in conjuncts(where) if isinstance(part, Scope | Owner))[:2])
            pages = self.scan(around, whole=True)
            return documents.query(Ids([p.id async for page in pages for p in page if where.matches(p)]))

    async def _hits(self, query: Json, sort: list[Any], size: int, **more: Any) -> list[Json]:
        found = await self.ask(
            {"query": query, "sort": sort, "size": size, "track_total_hits": False, **more}
        )
        return list(found.get("hits", ()))

    async def _points(
        self, where: Where, sort: list[Any], size: int, whole: bool = False, **more: Any
    ) -> list[Point]:
        query = {"bool": {"filter": await self._query(where)}}
        hits = await self._hits(query, sort, size, version=True, _source=documents.sources(whole), **more)
        return list(map(documents.point, hits))

    async def _records(self, pattern: str) -> dict[str, Json | None]:
        """For each index, what flink-memory has recorded in it. A stranger's has None."""
        try:
            found = await self._client.call("GET", f"/{pattern}/_mapping?expand_wildcards=all")
        except Refused as error:
            if error.kind == "index_not_found_exception":
                return {}
            raise
        return {name: each["mappings"].get("_meta", {}).get("flink_memory") for name, each in found.items()}

    async def _live(self) -> tuple[str, Json] | None:
        if not (found := await self._records(self._alias)):
            return None
        (index, info), *others = found.items()
        if others or not info or self._generation(index) is None:
            raise self._foreign(self._alias)
        return index, info

    def _foreign(self, name: str) -> StoreError:
        return StoreError(
            f"{self.server} has an index or alias `{name}` that flink-memory did not create. "
            "Choose another `index_prefix`."
        )

    def _index(self, generation: int) -> str:
        return f"{self._alias}--{generation}"

    def _entrance(self, generation: int) -> str:
        """The alias through which a rebuild fills a generation."""
        return f"{self._index(generation)}--copy"

    def _generation(self, index: str) -> int | None:
        found = re.fullmatch(rf"{re.escape(self._alias)}--(0|[1-9][0-9]*)", index)
        return int(found[1]) if found else None


def _after(id: str | None, *rest: float) -> Json:
    return {} if id is None else {"search_after": [id, *rest]}
