"""The hash behind every id and tag in a store. It is part of the stored format."""

from __future__ import annotations

from hashlib import blake2b

import orjson


def digest(*parts: object, size: int = 16) -> str:
    return blake2b(orjson.dumps(parts), digest_size=size).hexdigest()
