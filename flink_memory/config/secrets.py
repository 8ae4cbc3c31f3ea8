"""`${secret:NAME}` and `${secret:/path}`, which are read where a job runs, and never travel with it."""

from __future__ import annotations

import os
import re
import socket
from pathlib import Path
from typing import Any

from flink_memory.errors import ConfigError

#: A doubled dollar sign makes it plain text.
REFERENCE = re.compile(r"\$(\$?)\{secret:([A-Za-z_]\w*|/[^{}:\n]+)\}")

_CREDENTIAL = re.compile(
    r"(key|key.?id|token|secret|pass(word|wd|phrase)|credentials?|authorization|cookie|user.?info"
    r"|connection.?string|(?<![a-z])(pass|pw|auth|pat|dsn|sig|jwt|creds|webhook(.?url)?)|[_.-]pwd)"
    # A stage or a version leaves no doubt, whatever the word and the value. Other suffixes are judged below.
    r"([\d_]|[_.-](prod|production|staging|dev|test|live|old|new|v\d))*$"
    r"|jaas|headers\.|auth\w*.header|account\.key\.",
    re.IGNORECASE,
)
#: What tells one of several from the others, unless it makes the name something else's, as in `TOKEN_FILE`.
_SUFFIX = (
    r"\d*[_.-](?!(type|format|name|prefix|ur[il]|endpoint|method|mode|provider|delimiter)s?(?![a-z]))"
    r"(?!([^.]*[_-])?(col|column|field|topic|table|host|file|path|dir|location)s?$)[^.]*$"
)
_ONE_PASSWORD = re.compile(
    rf"(secret|pass(word|wd|phrase)|connection.?string|[_.-](pass|pwd|pat|dsn)){_SUFFIX}", re.IGNORECASE
)
#: A list or a map of them, or one of several. A number under such a name, as in `max_tokens`, is only a
#: count. A name that opens with `key` is about a stream's key.
_CREDENTIALS = re.compile(
    rf"(key|token|secret|password|credential|cookie)s(\.|$)|((api|[_-])key|token|credential)s?{_SUFFIX}",
    re.IGNORECASE,
)
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
#: The names that a longer text gives to what comes next: `password="`, `?token=` and `'password' = '`.
_NAMED = re.compile(r"""([\w.-]+)\s*=\s*"?$"""), re.compile(r"'([^']+)'\s*=\s*'(?:[^']|'')*$")
_BEFORE_PASSWORD = re.compile(r"(://(\$\{[^}]*\}|[^/@\s:])*:|\b(bearer|basic) )$", re.IGNORECASE)
_HOLDS_PASSWORD = re.compile(
    # In an address: of any URL, a token in place of the user, of Oracle's driver, and of Go's for MySQL.
    r"://[^/@\s:]*:(?!\d+/)[^\s@]+@|https?://[^/@\s]+@|^jdbc:oracle:\w+:[^/@]+/[^@]+@|^\w+:\S+@(tcp|unix)\("
    r"""|(key|token|secret|password|pwd|sig)=|(api.?key|token|secret|password|authorization)\s*(=|["']\s*:)"""
    r"|\b(bearer|basic) [\w.~+/=-]{16}|^bearer \S+$|^eyJ[\w-]+\.[\w-]+\.|PRIVATE KEY-----",
    re.IGNORECASE,
)
#: Such a key is a table's or a stream's, if its value has the shape of columns' names.
_KEY_OF_DATA = re.compile(
    r"(?<![a-z])(sort|primary|foreign|unique|partition|routing|shard|group|join|lookup|row|record|message"
    r"|cache|tenant)_?keys?$",
    re.IGNORECASE,
)
_COLUMNS = re.compile(r"[A-Za-z_`]{1,24}([., -]{1,2}[A-Za-z_`]{1,24}){0,8}")


def is_credential(setting: str, before: str, variable: str, value: str) -> bool:
    """Whether a variable, which follows the text `before` in the dotted `setting`, looks like one."""
    before = before[-500:]
    names = [setting, variable, *(found[1] for pattern in _NAMED if (found := pattern.search(before)))]
    names += [_CAMEL_CASE.sub("_", name) for name in names]
    if _COLUMNS.fullmatch(value):
        names = [_KEY_OF_DATA.sub("", name) for name in names]
    return bool(
        any(map(_CREDENTIAL.search, names))
        or any(map(_ONE_PASSWORD.search, names))
        or (any(map(_CREDENTIALS.search, names)) and not value.isdecimal())
        or _BEFORE_PASSWORD.search(before)
        or _HOLDS_PASSWORD.search(value)
    )


def named_in(value: Any) -> list[str]:
    """The variables and files that a text, or the texts in lists and dicts, refer to."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [name for part in parts for name in named_in(part)]
    return (
        [name for escaped, name in REFERENCE.findall(value) if not escaped] if isinstance(value, str) else []
    )


def filled(value: Any) -> Any:
    """The value with this machine's secrets in place of the references."""
    if type(value) is dict:
        return {key: filled(part) for key, part in value.items()}
    if type(value) is list:
        return [filled(part) for part in value]
    if type(value) is str:
        return REFERENCE.sub(lambda found: found[0][1:] if found[1] else _read(found[2]), value)
    return value


def _read(name: str) -> str:
    if not name.startswith("/"):
        if secret := os.environ.get(name):
            return secret
        raise ConfigError(
            f"The secret {name} is not set on {socket.gethostname()}. Set that variable there. If it is no "
            f"secret, write ${{plain:{name}}}, and it is sent with the job."
        )
    try:
        return Path(name).read_text(encoding="utf-8").rstrip("\r\n")
    except (OSError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8 text")
        raise ConfigError(f"The secret {name} cannot be read on {socket.gethostname()}: {cause}.") from None
