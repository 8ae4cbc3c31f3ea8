"""What `clazz: elasticsearch` means in a job file."""

from __future__ import annotations

import ssl
from typing import Any

from flink_memory.stores.elastic.client import CONNECTIONS, Client, Serializer
from flink_memory.stores.elastic.documents import Json
from flink_memory.stores.elastic.store import WINDOW, ElasticStore
from flink_memory.stores.point import Vector


class _Client(Client):
    product, has_api_keys = "Elasticsearch", True
    module, package = "elasticsearch", "elasticsearch>=8.19,<10"

    def _library(self, tls: ssl.SSLContext | None) -> Any:
        from elastic_transport import AiohttpHttpNode
        from elasticsearch import AsyncElasticsearch

        class Quiet(AiohttpHttpNode):
            def _log_request(self, *arguments: Any, **options: Any) -> None:
                pass

        options: Json = {"serializers": {Serializer.mimetype: Serializer()}}
        if tls:
            options["ssl_context"] = tls
        return AsyncElasticsearch(
            self.urls, node_class=Quiet, connections_per_node=CONNECTIONS, meta_header=False, **options
        )

    async def _send(
        self, library: Any, method: str, target: str, body: bytes | None, headers: dict[str, str]
    ) -> tuple[int, Any]:
        from elastic_transport import SerializationError, TransportError

        try:
            meta, answer = await library.transport.perform_request(
                method, target, body=body, headers=headers, max_retries=0, request_timeout=self.timeout
            )
        except SerializationError:
            raise self.not_the_product() from None
        except TransportError as error:
            raise self.unreachable(error) from None
        return meta.status, answer


class ElasticsearchStore(ElasticStore):
    """A store on Elasticsearch 8.19 or later. It needs the extra `elasticsearch`.

    Args:
        url: The server's HTTP address, or a list of those of a cluster's nodes.
        index_prefix: The store's name on the server, with which the names of its indexes start.
        api_key: An API key, in its `encoded` form.
        user: The name of an account, in place of `api_key`.
        password: That account's password.
        ca_file: A PEM file of the authority that signed the server's certificate.
        timeout: Seconds for each attempt at a request.
        max_retries: Further attempts at a request.
    """

    _client_class = _Client
    _oldest = (8, 19)

    def _vector_field(self, dimensions: int) -> Json:
        return {
            "type": "dense_vector",
            "dims": dimensions,
            "similarity": "max_inner_product",
            "index_options": {"type": "flat"},
        }

    def _by_vector(self, vector: Vector, matching: Json) -> Json:
        # A flat index is exact for any `k`. With more matches than `k`, the server walks the whole segment.
        most = {"k": WINDOW, "num_candidates": WINDOW}
        return {"knn": {"field": "vector", "query_vector": vector, "filter": matching, **most}}
