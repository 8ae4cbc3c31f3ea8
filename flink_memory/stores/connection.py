"""Requests to a Qdrant server: its address, TLS, time-outs, retries, and errors that hold no secrets."""

from __future__ import annotations

import asyncio
import math
import os
import re
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import httpx
import tenacity
from qdrant_client import AsyncQdrantClient
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from flink_memory.errors import ConfigError, StoreError, StoreUnavailableError
from flink_memory.loop import after_fork

T = TypeVar("T")
File = str | os.PathLike[str]

#: Requests in flight. The rest queue here, where waiting does not count against the time-out.
_CONNECTIONS = 16
_BACK_OFF = tenacity.wait_exponential(multiplier=0.25, max=8) + tenacity.wait_random(0, 0.1)


class Refused(StoreError):
    """The server understood a request and turned it down."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Transient(Exception):
    """One attempt failed in a way that another may not."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Connection:
    def __init__(
        self,
        url: str,
        api_key: str | None,
        timeout: float,
        max_retries: int,
        ca_file: File | None,
        cert_file: File | None,
        key_file: File | None,
    ) -> None:
        self.url = _checked_url(url)
        if api_key is not None and not (
            isinstance(api_key, str) and re.fullmatch(r"[ -~]*", api_key.strip())
        ):
            raise ConfigError("Qdrant's `api_key` must be one line of ASCII text. In YAML, put it in quotes.")
        if type(timeout) not in (int, float) or not 0 < timeout < math.inf:
            raise ConfigError("Qdrant's `timeout` must be a number of seconds above 0.")
        if type(max_retries) is not int or max_retries < 0:
            raise ConfigError("Qdrant's `max_retries` must be a whole number, 0 or more.")
        self._tls = self.url.startswith("https:")
        if (ca_file or cert_file) and not self._tls:
            raise ConfigError("`ca_file` and `cert_file` need a Qdrant `url` that starts with https://.")
        if key_file and not cert_file:
            raise ConfigError("Qdrant's `key_file` needs its certificate, in `cert_file`.")
        self._api_key = (api_key or "").strip() or None
        self._timeout = timeout
        self._max_retries = max_retries
        self._files = [Path(file).expanduser() if file else None for file in (ca_file, cert_file, key_file)]
        self._client: AsyncQdrantClient | None = None
        after_fork(self, Connection._reopen)

    def _reopen(self) -> None:
        """Two processes on one socket would read each other's replies."""
        if self._client is not None:
            self._client = None
            self.open()

    def open(self) -> None:
        if self._client is None:
            self._slots = asyncio.Semaphore(_CONNECTIONS)
            self._client = AsyncQdrantClient(
                url=self.url,
                port=None if self._tls else 6333,
                api_key=self._api_key,
                timeout=math.ceil(self._timeout),
                verify=self._tls_context(),
                # Qdrant drops a connection that has been idle for 5 seconds.
                limits=httpx.Limits(max_connections=_CONNECTIONS, keepalive_expiry=3),
                check_compatibility=False,
                cloud_inference=True,  # Only stops the client from searching each request for text to embed.
            )

    async def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.close()

    async def call(self, request: Callable[[AsyncQdrantClient], Awaitable[T]]) -> T:
        """Make a request, which must be safe to repeat."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Transient),
            stop=tenacity.stop_after_attempt(self._max_retries + 1),
            wait=_pause,
            reraise=True,
        )
        try:
            return await retrying(self._attempt, request)
        except Transient as error:
            raise StoreUnavailableError(
                f"The Qdrant server at {self.url} failed {self._max_retries + 1} time(s) in a row ({error}). "
                "Check that it is running and that `url` is right, or raise `timeout` or `max_retries`."
            ) from None

    async def _attempt(self, request: Callable[[AsyncQdrantClient], Awaitable[T]]) -> T:
        if self._client is None:
            raise StoreError(f"The store at {self.url} is not open. Call `open` first.")
        client = self._client
        # The library's errors quote requests and replies, so they are not chained.
        try:
            async with self._slots:
                return await asyncio.wait_for(request(client), self._timeout)
        except asyncio.TimeoutError:
            raise Transient(f"no answer within {self._timeout:g} s") from None
        except ResourceExhaustedResponse as error:
            raise Transient("HTTP 429", error.retry_after_s) from None
        except UnexpectedResponse as error:
            raise self._status_error(error) from None
        except ResponseHandlingException as error:
            raise self._transport_error(error.source) from None
        except ValueError:
            raise self.not_qdrant() from None

    def not_qdrant(self) -> StoreError:
        return StoreError(f"{self.url} does not answer like Qdrant. Give its REST port, usually 6333.")

    def _status_error(self, error: UnexpectedResponse) -> Exception:
        status = error.status_code or 0
        if status in (401, 403):
            problem = "refused the API key for this request" if self._api_key else "needs an API key"
            return StoreError(
                f"The Qdrant server at {self.url} {problem} (HTTP {status}). Set `api_key` to a key that "
                "may read and write, and may manage collections if the store is being created or rebuilt."
            )
        try:
            # Qdrant puts what it quotes from a request in double quotes.
            detail = re.sub(r'".*', "...", str(error.structured()["status"]["error"]), flags=re.DOTALL)
            reason = f"HTTP {status}: {detail.replace(self._api_key or chr(0), '...')[:300]}"
        except (ValueError, LookupError, TypeError):
            reason = f"HTTP {status}"
        if status in (408, 429) or status >= 500:
            return Transient(reason)
        return Refused(f"The Qdrant server at {self.url} refused a request ({reason}). See its log.", status)

    def _transport_error(self, error: BaseException) -> Exception:
        if isinstance(error, ValueError):
            return self.not_qdrant()
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, ssl.SSLCertVerificationError):
                return StoreError(
                    f"The certificate of {self.url} is not trusted ({cause.verify_message}). Use the host "
                    "name that it was issued for, and set `ca_file` to the authority that signed it."
                )
            if isinstance(cause, ssl.SSLError) and getattr(cause, "reason", "") == "WRONG_VERSION_NUMBER":
                return StoreError(f"{self.url} does not speak TLS. Enable it on the server, or use http://.")
            cause = cause.__cause__ or cause.__context__
        if isinstance(error, httpx.TimeoutException):
            return Transient(f"no answer within {self._timeout:g} s")
        return Transient(type(error).__name__)

    def _tls_context(self) -> ssl.SSLContext:
        ca_file, cert_file, key_file = self._files
        if not self._tls:
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Unused, and quicker than loading authorities.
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


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_BACK_OFF(state), min(getattr(error, "retry_after", 0), 30))


def _checked_url(url: str) -> str:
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
