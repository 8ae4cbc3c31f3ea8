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
        raise ConfigError(f"The secret {name} is not set on {socket.gethostname()}. Set that variable there.")
    try:
        return Path(name).read_text(encoding="utf-8").rstrip("\r\n")
    except (OSError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8 text")
        raise ConfigError(f"The secret {name} cannot be read on {socket.gethostname()}: {cause}.") from None
