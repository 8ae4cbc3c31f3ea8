"""Where a server that speaks HTTP is: its addresses, its TLS, and what to say if it cannot be reached."""

from __future__ import annotations

import asyncio
import os
import re
import ssl
from collections.abc import Sequence
from urllib.parse import urlsplit

import aiohttp
import httpx

from flink_memory.errors import ConfigError, StoreError
from flink_memory.stores.remote import Transient

File = str | os.PathLike[str]


class Endpoint:
    """`port` is the product's usual one, and `credentials` names the options that take them."""

    def __init__(
        self,
        product: str,
        port: int,
        credentials: str,
        url: str | Sequence[str],
        ca_file: File | None,
        cert_file: File | None = None,
        key_file: File | None = None,
    ) -> None:
        self._product, self._port = product, port
        given = url if url and isinstance(url, list | tuple) else [url]
        self.urls = [self._checked(each, credentials) for each in given]
        self._tls = self.urls[0].startswith("https:")
        if any(each.startswith("https:") != self._tls for each in self.urls):
            raise ConfigError(f"The addresses in {product}'s `url` must all be http:// or all be https://.")
        if (ca_file or cert_file) and not self._tls:
            option = "ca_file" if ca_file else "cert_file"
            raise ConfigError(f"{product}'s `{option}` needs a `url` that starts with https://.")
        if key_file and not cert_file:
            raise ConfigError(f"{product}'s `key_file` needs its certificate, in `cert_file`.")
        self._files = [os.path.expanduser(file) if file else None for file in (ca_file, cert_file, key_file)]

    def with_port(self, url: str) -> str:
        parts = urlsplit(url)
        port = parts.port or (443 if self._tls else self._port)
        return url if parts.port else parts._replace(netloc=f"{parts.netloc.rstrip(':')}:{port}").geturl()

    def tls_context(self) -> ssl.SSLContext | None:
        if not self._tls:
            return None
        ca_file, cert_file, key_file = self._files
        try:
            context = ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
            if cert_file:
                context.load_cert_chain(cert_file, key_file, password="")
        except OSError as error:
            raise ConfigError(
                f"Cannot load {self._product}'s TLS files ({', '.join(filter(None, self._files))}): "
                f"{error.strerror}. Each must be an unencrypted PEM file, on every machine that runs the job."
            ) from None
        return context

    def unreachable(self, error: BaseException | None, timeout: float) -> Exception:
        """What to raise in place of an error of aiohttp, whose text may quote a request."""
        url = ", ".join(self.urls)
        if isinstance(error, asyncio.TimeoutError):
            return Transient(f"no answer within {timeout:g} s")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            problem = getattr(error.certificate_error, "verify_message", "invalid")
            return StoreError(
                f"The certificate of {url} is not trusted ({problem}). Use the host name that it was "
                "issued for, and set `ca_file` to the authority that signed it."
            )
        if getattr(getattr(error, "os_error", None), "reason", "") == "WRONG_VERSION_NUMBER":
            return StoreError(f"{url} does not speak TLS. Enable it on the server, or use http://.")
        if isinstance(error, aiohttp.ClientResponseError):
            return Transient(f"its answer is not HTTP, whose port is usually {self._port}")
        if isinstance(error, aiohttp.ServerDisconnectedError) and not self._tls:
            return Transient("it hung up, as it would if it wanted https://")
        return Transient(type(error).__name__)

    def _checked(self, url: object, credentials: str) -> str:
        try:
            parts = urlsplit(str(url).strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or re.search(r"\s", parts.netloc):
            host = f"host:{self._port}"
            raise ConfigError(f"{self._product}'s `url` must look like http://{host} or https://{host}.")
        if "@" in parts.netloc + parts.path or parts.query or parts.fragment:
            raise ConfigError(
                f"{self._product}'s `url` takes no user, password or query. Give {credentials}."
            )
        return parts.geturl().rstrip("/")
