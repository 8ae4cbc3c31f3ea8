"""Bearer tokens: the server's own secret, and narrower ones that are signed with it."""

from __future__ import annotations

import os
import secrets
import time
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

    def issue(self, grant: Grant, seconds: float | None = None) -> str:
        if len(self._secret) < _SIGNING_LENGTH:
            raise ConfigError(
                f"To sign tokens, {VARIABLE} needs {_SIGNING_LENGTH} characters or more: {_HOW}"
            )
        claims: dict[str, Any] = {"read_only": grant.read_only}
        claims |= catalog.plain_key(grant.key) if grant.key else {}
        claims |= {} if grant.tenant is None else {"tenant": grant.tenant}
        claims |= {} if seconds is None else {"exp": int(time.time() + seconds)}
        return jwt.encode(claims, self._secret, "HS256")

    def grant_of(self, authorization: str) -> Grant:
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() == "bearer":
            if secrets.compare_digest(token.strip().encode(errors="replace"), self._secret.encode()):
                return Grant()
            if len(self._secret) >= _SIGNING_LENGTH:
                try:
                    return _read(jwt.decode(token.strip(), self._secret, ["HS256"]))
                except jwt.ExpiredSignatureError:
                    raise UnknownTokenError("The token has expired.") from None
                except (jwt.InvalidTokenError, InputError):
                    pass
        raise UnknownTokenError("Send a valid token, in the header 'Authorization: Bearer TOKEN'.")


def _read(claims: dict[str, Any]) -> Grant:
    """A misspelt or empty limit must not give a token that has none."""
    if claims.keys() - _CLAIMS or None in claims.values():
        raise UnknownTokenError("The token has a claim that is null, or none of key, tenant and read_only.")
    key = catalog.key_from(claims["key"], claims.get("key_type")) if "key" in claims else None
    return Grant(key, str(claims["tenant"]) if "tenant" in claims else None, bool(claims.get("read_only")))
