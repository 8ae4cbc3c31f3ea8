"""Requests to a Qdrant server: its address, TLS, time-outs, and errors that hold no secrets."""

from __future__ import annotations

import asyncio
import os
import re
import ssl
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import httpx
import orjson

from flink_memory.errors import ConfigError, StoreError
from flink_memory.loop import LOOP, after_fork
from flink_memory.stores.remote import Transient

File = str | os.PathLike[str]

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
        self._urls = [
            _checked_url(url) for url in (urls if urls and isinstance(urls, list | tuple) else [urls])
        ]
        if api_key is not None and not (
            isinstance(api_key, str) and re.fullmatch(r"[ -~]*", api_key.strip())
        ):
            raise ConfigError("Qdrant's `api_key` must be one line of ASCII text. In YAML, put it in quotes.")
        self._tls = self.url.startswith("https:")
        if any(url.startswith("https:") != self._tls for url in self._urls):
            raise ConfigError("The addresses in Qdrant's `url` must all be http:// or all be https://.")
        if (ca_file or cert_file) and not self._tls:
            raise ConfigError("`ca_file` and `cert_file` need a Qdrant `url` that starts with https://.")
        if key_file and not cert_file:
            raise ConfigError("Qdrant's `key_file` needs its certificate, in `cert_file`.")
        self._api_key = (api_key or "").strip() or None
        self._timeout = timeout
        #: A node that comes back answers from its old replicas until it has caught up, so it must be asked.
        self.checks_readiness = False
        self._ready_until = 0.0
        self._files = [Path(file).expanduser() if file else None for file in (ca_file, cert_file, key_file)]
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
            self._routes = {url: _route(url) for url in self._urls}
            context = self._tls_context() if self._tls else True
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
        except asyncio.TimeoutError:
            raise Transient(f"no answer within {self._timeout:g} s") from None
        except aiohttp.ClientError as error:
            raise self._transport_error(error) from None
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

    def _transport_error(self, error: aiohttp.ClientError) -> Exception:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            problem = getattr(error.certificate_error, "verify_message", "invalid")
            return StoreError(
                f"The certificate of {self.url} is not trusted ({problem}). Use the host name that it was "
                "issued for, and set `ca_file` to the authority that signed it."
            )
        if getattr(getattr(error, "os_error", None), "reason", "") == "WRONG_VERSION_NUMBER":
            return StoreError(f"{self.url} does not speak TLS. Enable it on the server, or use http://.")
        return Transient(type(error).__name__)

    def _tls_context(self) -> ssl.SSLContext:
        ca_file, cert_file, key_file = self._files
        try:
            context = ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
            if cert_file:
                context.load_cert_chain(cert_file, key_file, password="")
        except OSError as error:
            names = ", ".join(str(file) for file in self._files if file)
            raise ConfigError(
                f"Cannot load Qdrant's TLS files ({names}): {error.strerror}. Each must be an unencrypted "
                "PEM file, on every machine that runs the job."
            ) from None
        return context


def _route(url: str) -> tuple[str, str | None]:
    """The address with its port, and the environment's proxy, which aiohttp would look up each time."""
    parts = urlsplit(url)
    if parts.scheme == "http" and parts.port is None:
        parts = parts._replace(netloc=f"{parts.netloc}:6333")
    proxies = {} if urllib.request.proxy_bypass(parts.netloc) else urllib.request.getproxies()
    return parts.geturl(), proxies.get(parts.scheme) or proxies.get("all")


def _checked_url(url: object) -> str:
    try:
        parts = urlsplit(str(url).strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", parts.netloc):
        raise ConfigError("Qdrant's `url` must look like http://host:6333 or https://host:6333.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ConfigError("Qdrant's `url` takes no user, password or query. Give the key as `api_key`.")
    return parts.geturl().rstrip("/")
