"""What `clazz: opensearch` means in a job file."""

from __future__ import annotations

import ssl
from typing import Any

from flink_memory.errors import StoreError
from flink_memory.stores.elastic.client import CONNECTIONS, Client, Serializer
from flink_memory.stores.elastic.documents import Json
from flink_memory.stores.elastic.store import ElasticStore
from flink_memory.stores.point import Vector


class _Client(Client):
    product, has_api_keys = "OpenSearch", False
    module, package = "opensearchpy", "opensearch-py>=3.0,<3.1"

    def _library(self, tls: ssl.SSLContext | None) -> Any:
        from opensearchpy import AIOHttpConnection, AsyncOpenSearch

        class Quiet(AIOHttpConnection):
            def log_request_success(self, *arguments: Any, **options: Any) -> None:
                pass

            log_request_fail = log_request_success

        # `retry_on_timeout` only has the next request go to another node.
        options: Json = {"serializer": Serializer(), "max_retries": 0, "retry_on_timeout": True}
        return AsyncOpenSearch(
            self.urls, connection_class=Quiet, maxsize=CONNECTIONS, ssl_context=tls, **options
        )

    async def close(self) -> None:
        # The library would leave its connections to dead nodes open.
        if self._connected is not None:
            pool = self._connected.transport.connection_pool
            pool.connections = list(getattr(pool, "orig_connections", pool.connections))
        await super().close()

    async def _send(
        self, library: Any, method: str, target: str, body: bytes | None, headers: dict[str, str]
    ) -> tuple[int, Any]:
        from opensearchpy import ConnectionError, SerializationError, TransportError

        try:
            return 200, await library.transport.perform_request(
                method, target, body=body, headers=headers, timeout=self.timeout
            )
        except SerializationError:
            raise self.not_the_product() from None
        except ConnectionError as error:
            raise self.unreachable(error) from None
        except TransportError as error:
            return int(error.status_code), error.info


class OpenSearchStore(ElasticStore):
    """A store on OpenSearch 3.0 or later, with its k-NN plugin. It needs the extra `opensearch`.

    Args:
        url: The server's HTTP address, or a list of those of a cluster's nodes.
        index_prefix: The store's name on the server, with which the names of its indexes start.
        api_key: Refused: only Elasticsearch takes one.
        user: The name of an account.
        password: That account's password.
        ca_file: A PEM file of the authority that signed the server's certificate.
        timeout: Seconds for each attempt at a request.
        max_retries: Further attempts at a request.
    """

    _client_class = _Client
    _oldest = (3, 0)
    #: Where replicas copy segments, they lag behind a write that has been acknowledged.
    _preference = "_primary"

    async def connect(self) -> None:
        await super().connect()
        plugins = await self._client.call("GET", "/_cat/plugins?format=json&h=component")
        if not any(plugin["component"] == "opensearch-knn" for plugin in plugins):
            raise StoreError(f"{self.server} lacks the k-NN plugin. Install opensearch-knn on every node.")

    def _vector_field(self, dimensions: int) -> Json:
        return {"type": "knn_vector", "dimension": dimensions}

    def _by_vector(self, vector: Vector, matching: Json) -> Json:
        parameters = {"field": "vector", "query_value": vector, "space_type": "innerproduct"}
        return {
            "script_score": {
                "query": {"bool": {"filter": [matching, {"exists": {"field": "vector"}}]}},
                "script": {"lang": "knn", "source": "knn_score", "params": parameters},
            }
        }
