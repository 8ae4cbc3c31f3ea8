"""Bearer tokens: the server's own secret, and narrower ones that are signed with it."""

from __future__ import annotations

import math
import os
import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jwt

from flink_memory.errors import ConfigError, FlinkMemoryError, InputError
from flink_memory.memory.admin import catalog

VARIABLE = "FLINK_MEMORY_TOKEN"
#: Whoever has a signed token can try secrets against it without asking the server, so short ones sign none.
_SIGNING_LENGTH = 32
_HOW = f"""export {VARIABLE}=$(python -c 'import secrets; print(secrets.token_urlsafe())')"""
_CLAIMS = {"key", "key_type", "tenant", "read_only", "exp", "nbf", "iat", "jti", "sub", "iss"}
#: Seconds by which the clock of a token's maker may be ahead of ours.
_CLOCK_SKEW = 60
#: As seconds, this is in the year 33658.
_MILLISECONDS = 10**12
_is_origin = re.compile(r"[a-z][a-z0-9+.-]*://[^/?#@*\s]+").fullmatch
_LOOPBACK = r"https?://(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?"


class UnknownTokenError(FlinkMemoryError):
    """The token is missing, wrong or expired."""


class ForbiddenError(FlinkMemoryError):
    """The token is good, but not for this."""


@dataclass(frozen=True)
class Grant:
    """What a token allows."""

    #: A canonical key.
    key: str | None = None
    tenant: str | None = None
    read_only: bool = False

    @property
    def is_limited(self) -> bool:
        return self.key is not None or self.tenant is not None

    def admit(self, key: str | None, *, writes: bool = False, shared: bool = False) -> str:
        """The key that a request acts for: the one that it names, or else the token's."""
        if (key := key or self.key) is None:
            raise InputError("Say whose memory you mean, in `key`.")
        if self.key not in (None, key) or not (self.tenant is None or catalog.is_of_tenant(key, self.tenant)):
            raise ForbiddenError("This token is not for that key.")
        if writes and self.read_only:
            raise ForbiddenError("This token is read-only.")
        if writes and shared and self.is_limited:
            raise ForbiddenError("All keys read a shared set, so a limited token cannot write to one.")
        return key


class Tokens:
    def __init__(self, secret: str | None = None) -> None:
        self._secret = (os.environ.get(VARIABLE, "") if secret is None else secret).strip()
        if not self._secret:
            raise ConfigError(f"Set {VARIABLE} to the token that callers must send, as in: {_HOW}")

    def issue(self, grant: Grant, seconds: float) -> str:
        if len(self._secret) < _SIGNING_LENGTH:
            raise ConfigError(
                f"To sign tokens, {VARIABLE} needs {_SIGNING_LENGTH} characters or more: {_HOW}"
            )
        claims: dict[str, Any] = {"read_only": grant.read_only, "exp": math.ceil(time.time() + seconds)}
        claims |= catalog.plain_key(grant.key) if grant.key else {}
        claims |= {} if grant.tenant is None else {"tenant": grant.tenant}
        return jwt.encode(claims, self._secret, "HS256")

    def grant_of(self, authorization: str) -> Grant:
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() == "bearer":
            if secrets.compare_digest(token.strip().encode(errors="replace"), self._secret.encode()):
                return Grant()
            if len(self._secret) >= _SIGNING_LENGTH:
                try:
                    return _read(jwt.decode(token.strip(), self._secret, ["HS256"], leeway=_CLOCK_SKEW))
                except jwt.ImmatureSignatureError:
                    raise UnknownTokenError("The token is not valid yet. Check its maker's clock.") from None
                except jwt.ExpiredSignatureError:
                    raise UnknownTokenError("The token has expired.") from None
                except (jwt.InvalidTokenError, InputError):
                    pass
        raise UnknownTokenError("Send a valid token, in the header 'Authorization: Bearer TOKEN'.")


class Origins:
    """The sites whose pages may use MCP: this machine's, and those that are named.

    The request's own `Host` proves nothing, since any site can make its name resolve to this server.
    """

    def __init__(self, named: Iterable[str] = ()) -> None:
        patterns = [_LOOPBACK]
        for given in named:
            if not _is_origin(origin := given.lower().removesuffix("/")):
                raise InputError(f"{given!r} is not an origin. Give one such as https://chat.example.com.")
            # A browser leaves the scheme's usual port out.
            patterns.append(re.escape(origin.removesuffix(":443" if origin.startswith("https:") else ":80")))
        #: A regular expression that matches the whole of each such origin.
        self.pattern = "|".join(patterns)

    def admit(self, origin: str) -> None:
        if not re.fullmatch(self.pattern, origin.lower()):
            raise ForbiddenError("MCP does not answer that Origin. Name it with `serve --allow-origin`.")


def _read(claims: dict[str, Any]) -> Grant:
    """A misspelt or empty limit must not give a token that has none."""
    if claims.keys() - _CLAIMS or None in claims.values():
        raise UnknownTokenError("The token has a claim that is null, or none of key, tenant and read_only.")
    if "key" not in claims and ("key_type" in claims or ("sub" in claims and "tenant" not in claims)):
        raise UnknownTokenError("The claims sub and key_type do not limit a token. Add the claim key.")
    if int(claims.get("exp", 0)) >= _MILLISECONDS:
        raise UnknownTokenError("The claim exp is too far ahead. Give it in seconds, not milliseconds.")
    if "exp" in claims and int(claims["exp"]) <= time.time():  # The leeway is for a token's start alone.
        raise jwt.ExpiredSignatureError
    key = catalog.key_from(claims["key"], claims.get("key_type")) if "key" in claims else None
    return Grant(key, str(claims["tenant"]) if "tenant" in claims else None, bool(claims.get("read_only")))
