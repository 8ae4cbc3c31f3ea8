"""Requests to a Qdrant server: its nodes, time-outs, and errors that hold no secrets."""

from __future__ import annotations

import asyncio
import re
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import orjson

from flink_memory.errors import ConfigError, StoreError
from flink_memory.loop import LOOP, after_fork
from flink_memory.stores.endpoint import Endpoint, File
from flink_memory.stores.remote import Transient

#: Requests in flight. The rest queue here, where waiting does not count against the time-out.
_CONNECTIONS = 16
#: A node that has answered within so many seconds, and has not failed since, cannot have restarted.
_READY_SECONDS = 0.5


class Refused(StoreError):
    """The server understood a request and turned it down."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    """Talks to one of the `urls`, and moves on to the next when that one fails."""

    def __init__(
        self,
        urls: str | Sequence[str],
        api_key: str | None,
        timeout: float,
        ca_file: File | None,
        cert_file: File | None,
        key_file: File | None,
    ) -> None:
        self._endpoint = Endpoint("Qdrant", 6333, "the key as `api_key`", urls, ca_file, cert_file, key_file)
        self._urls = list(self._endpoint.urls)
        if api_key is not None and not (
            isinstance(api_key, str) and re.fullmatch(r"[ -~]*", api_key.strip())
        ):
            raise ConfigError("Qdrant's `api_key` must be one line of ASCII text. In YAML, put it in quotes.")
        self._api_key = (api_key or "").strip() or None
        self._timeout = timeout
        #: A node that comes back answers from its old replicas until it has caught up, so it must be asked.
        self.checks_readiness = False
        self._ready_until = 0.0
        self._session: aiohttp.ClientSession | None = None
        self._slots = asyncio.Semaphore(_CONNECTIONS)
        after_fork(self, Connection._reopen)

    @property
    def url(self) -> str:
        return self._urls[0]

    def _reopen(self) -> None:
        """Two processes on one socket would read each other's replies."""
        if self._session is not None:
            self._session = None
            self.open()

    def open(self) -> None:
        if self._session is None:
            self._slots = asyncio.Semaphore(_CONNECTIONS)
            self._routes = {url: _route(self._endpoint.with_port(url)) for url in self._urls}
            context = self._endpoint.tls_context() or True
            self._session = aiohttp.ClientSession(
                # Qdrant drops a connection that has been idle for 5 seconds.
                connector=aiohttp.TCPConnector(ssl=context, keepalive_timeout=3, loop=LOOP),
                # Compressing an answer takes the server longer than sending it does.
                headers={"content-type": "application/json", "accept-encoding": "identity"}
                | ({"api-key": self._api_key} if self._api_key else {}),
                timeout=aiohttp.ClientTimeout(self._timeout),
                cookie_jar=aiohttp.DummyCookieJar(loop=LOOP),
            )

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    async def call(
        self,
        method: str,
        path: str,
        body: Any = None,
        read: Callable[[Any], Any] = lambda reply: reply["result"],
    ) -> Any:
        """Make one attempt at a request. `read` takes what is wanted from its answer."""
        data = None if body is None else orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
        async with self._slots:
            url = self.url
            try:
                if self.checks_readiness and LOOP.time() > self._ready_until:
                    await self._send(url, "GET", "/readyz", None)
                answer = read(orjson.loads(await self._send(url, method, path, data)))
            except Transient:
                self._ready_until = 0
                if url == self.url:
                    self._urls.append(self._urls.pop(0))
                raise
            except (ValueError, LookupError, TypeError):
                raise self.not_qdrant() from None
            if url == self.url:
                self._ready_until = LOOP.time() + _READY_SECONDS
            return answer

    async def _send(self, url: str, method: str, path: str, data: bytes | None) -> bytes:
        if self._session is None:
            raise StoreError(f"The store at {url} is not open. Call `open` first.")
        base, proxy = self._routes[url]
        # The library's errors quote requests and replies, so they are not chained.
        try:
            async with self._session.request(
                method, base + path, data=data, proxy=proxy, allow_redirects=False
            ) as response:
                content = await response.read()
        except (asyncio.TimeoutError, aiohttp.ClientError) as error:
            raise self._endpoint.unreachable(error, self._timeout) from None
        if response.status >= 300:
            raise self._status_error(response.status, response.headers, content)
        return content

    def not_qdrant(self) -> StoreError:
        return StoreError(f"{self.url} does not answer like Qdrant. Give its REST port, usually 6333.")

    def _status_error(self, status: int, headers: Mapping[str, str], content: bytes) -> Exception:
        if status in (401, 403):
            problem = "refused the API key for this request" if self._api_key else "needs an API key"
            return StoreError(
                f"The Qdrant server at {self.url} {problem} (HTTP {status}). Set `api_key` to a key that "
                "may read and write, and may manage collections if the store is being created or rebuilt."
            )
        try:
            # Qdrant puts what it quotes from a request in double quotes.
            detail = re.sub(r'".*', "...", str(orjson.loads(content)["status"]["error"]), flags=re.DOTALL)
            reason = f"HTTP {status}: {detail.replace(self._api_key or chr(0), '...')[:300]}"
        except (ValueError, LookupError, TypeError):
            reason = f"HTTP {status}"
        if status in (408, 429) or status >= 500:
            asked = headers.get("Retry-After", "")
            return Transient(reason, int(asked) if asked.isdecimal() else 0)
        return Refused(f"The Qdrant server at {self.url} refused a request ({reason}). See its log.", status)


def _route(url: str) -> tuple[str, str | None]:
    """The address, and the environment's proxy, which aiohttp would look up each time."""
    parts = urlsplit(url)
    proxies = {} if urllib.request.proxy_bypass(parts.netloc) else urllib.request.getproxies()
    return url, proxies.get(parts.scheme) or proxies.get("all")
