"""Requests through a product's own client: credentials, and errors that hold no secrets."""

from __future__ import annotations

import asyncio
import base64
import importlib.util
import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import orjson

from flink_memory.errors import ConfigError, StoreError
from flink_memory.loop import after_fork
from flink_memory.stores.endpoint import Endpoint, File
from flink_memory.stores.remote import Transient

#: Requests in flight. The rest queue here, where waiting does not count against the time-out.
CONNECTIONS = 16
_JSON, _LINES = "application/json", "application/x-ndjson"


class Refused(StoreError):
    """The server understood a request and turned it down. `kind` is its name for the reason."""

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message)
        self.kind = kind


class Serializer:
    """For either library. A body is bytes already, and an answer that is not JSON is None."""

    mimetype = _JSON

    def dumps(self, data: bytes) -> bytes:
        return data

    def loads(self, data: bytes | str) -> Any:
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            return None


class Client(ABC):
    """Each request is one attempt. A subclass has the library do it, and keeps it from logging the bodies."""

    product: ClassVar[str]
    #: The library, as it is imported and as it is installed.
    module: ClassVar[str]
    package: ClassVar[str]
    has_api_keys: ClassVar[bool]

    def __init__(
        self,
        url: str | Sequence[str],
        api_key: str | None,
        user: str | None,
        password: str | None,
        ca_file: File | None,
        timeout: float,
    ) -> None:
        self._endpoint = Endpoint(self.product, 9200, "`user` and `password`", url, ca_file)
        self.urls = list(map(self._endpoint.with_port, self._endpoint.urls))
        if api_key is not None and not self.has_api_keys:
            raise ConfigError(f"A store on {self.product} takes no `api_key`. Give `user` and `password`.")
        self._credentials = _credentials(api_key, user, password)
        if not importlib.util.find_spec(self.module):
            raise ConfigError(f"This store needs {self.product}'s client. Run: pip install '{self.package}'")
        self.timeout = timeout
        self.server = f"The {self.product} server at {', '.join(self.urls)}"
        self._is_open = False
        self._disconnect()
        after_fork(self, Client._disconnect)

    @abstractmethod
    def _library(self, tls: ssl.SSLContext | None) -> Any:
        """The library's client, which must not retry."""

    @abstractmethod
    async def _send(
        self, library: Any, method: str, target: str, body: bytes | None, headers: dict[str, str]
    ) -> tuple[int, Any]:
        """The status and the answer. Raises `unreachable` if there was none."""

    def _disconnect(self) -> None:
        """Also after a fork: two processes on one socket would read each other's answers."""
        self._connected: Any = None
        self._slots = asyncio.Semaphore(CONNECTIONS)

    def open(self) -> None:
        self._is_open = True

    async def close(self) -> None:
        library, self._connected, self._is_open = self._connected, None, False
        if library is not None:
            await library.close()

    async def call(self, method: str, target: str, body: dict[str, Any] | list[Any] | None = None) -> Any:
        """A list is sent as lines."""
        headers = {"accept": _JSON, "content-type": _JSON, **self._credentials}
        if isinstance(body, list):
            headers["content-type"] = _LINES
            option = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
            data: bytes | None = b"".join([orjson.dumps(line, option=option) for line in body])
        else:
            data = None if body is None else orjson.dumps(body)
        async with self._slots:
            if not self._is_open:
                raise StoreError(f"The store at {self.urls[0]} is not open. Call `open` first.")
            if self._connected is None:
                self._connected = self._library(self._endpoint.tls_context())
            status, answer = await self._send(self._connected, method, target, data, headers)
        if status >= 300:
            error = answer.get("error") if isinstance(answer, dict) else None
            raise self.failure(status, error, quotes=isinstance(body, list))
        if not isinstance(answer, dict | list):
            raise self.not_the_product()
        return answer

    def failure(self, status: int, error: Any, *, quotes: bool = True) -> Exception:
        """For a request, or one part of it. If it `quotes` points or conditions, its reason is left out."""
        error = error if isinstance(error, dict) else {}
        kind, reason = str(error.get("type", f"HTTP {status}")), str(error.get("reason", ""))
        if kind == "cluster_block_exception" and "flood-stage" in reason:
            return Transient("its disk is nearly full, so the index is read-only until you free some space")
        if kind == "cluster_block_exception" and status == 403:
            return Refused(f"{self.server} has a block on the store's index. Lift `index.blocks.*`.", kind)
        if kind == "index_not_found_exception":
            return Refused(f"{self.server} no longer has the store's index. Restore it, or restart.", kind)
        if status == 401:
            problem = "refused the credentials" if self._credentials else "needs credentials"
            key = ", or `api_key`" if self.has_api_keys else ""
            return StoreError(f"{self.server} {problem}. Check `user` and `password`{key}.")
        if status == 403:
            return StoreError(
                f"{self.server} does not allow this request. Give the account the right to monitor the "
                "cluster, and all rights to the indexes whose names start with `index_prefix`, which is "
                "flink_memory unless you set it."
            )
        if status in (408, 429) or status >= 500:
            return Transient(kind)
        detail = kind if quotes or not reason else f"{kind}: {reason.splitlines()[0][:300]}"
        return Refused(f"{self.server} refused a request ({detail}). See its log.", kind)

    def unreachable(self, error: Exception) -> Exception:
        """Both libraries raise their own error while they handle that of aiohttp."""
        return self._endpoint.unreachable(error.__context__, self.timeout)

    def not_the_product(self) -> StoreError:
        return StoreError(
            f"{self.urls[0]} does not answer like {self.product}. Give its HTTP port, usually 9200."
        )


def _credentials(api_key: object, user: object, password: object) -> dict[str, str]:
    if api_key is not None:
        if user is not None or password is not None:
            raise ConfigError("Give either `api_key`, or `user` and `password`.")
        if not isinstance(api_key, str) or not re.fullmatch(r"[!-~]+", api_key.strip()):
            raise ConfigError("`api_key` must be the key's `encoded` form, which is one word of base64.")
        return {"authorization": f"ApiKey {api_key.strip()}"}
    if user is None and password is None:
        return {}
    if not (isinstance(user, str) and isinstance(password, str)) or not user or ":" in user:
        raise ConfigError("Give both `user`, with no colon, and `password`. In YAML, put them in quotes.")
    pair = f"{user}:{password}".encode(errors="surrogateescape")
    return {"authorization": f"Basic {base64.b64encode(pair).decode()}"}
