"""The store's list of a file's records: eight bytes for each, by which a later start knows it again.

The lowest bit is set for a record that was left out, because the memory had it from another file.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping

import numpy as np
import orjson
from numpy.typing import NDArray

from flink_memory.memory.storage.ids import owner_of, point_id
from flink_memory.runtime.standing.inputs import Input
from flink_memory.stores.base import VectorStore
from flink_memory.stores.filters import AnyOf, Scope
from flink_memory.stores.point import Point

Fingerprints = NDArray[np.uint64]
DTYPE = np.dtype("<u8")
_BYTES_IN_A_POINT = 1 << 18


def _scope(job: str, name: str) -> str:
    return point_id("fingerprints", job, name)


async def write(store: VectorStore, job: str, start: int, files: Mapping[str, bytes]) -> None:
    points, size = [], 0
    for name, data in files.items():
        for at in range(0, len(data), _BYTES_IN_A_POINT):
            body = orjson.dumps({"hashes": b64encode(data[at : at + _BYTES_IN_A_POINT]).decode()}).decode()
            scope = _scope(job, name)
            points.append(Point(point_id(scope, at), start, scope, owner_of(job, None), body))
            if (size := size + len(body)) > 8 * _BYTES_IN_A_POINT:
                await store.write(points)
                points, size = [], 0
    if points:
        await store.write(points)


async def read(store: VectorStore, job: str, files: Mapping[str, Input]) -> dict[str, Fingerprints]:
    found = {}
    for name, file in files.items():
        size = DTYPE.itemsize * file.records
        ids = (point_id(_scope(job, name), at) for at in range(0, size, _BYTES_IN_A_POINT))
        parts = [
            b64decode(orjson.loads(point.body)["hashes"]) for one in ids for point in await store.get([one])
        ]
        found[name] = np.frombuffer(b"".join(parts)[:size], DTYPE)
    return found


async def remove(store: VectorStore, job: str, names: Collection[str]) -> None:
    if names:
        await store.remove(AnyOf(tuple(Scope(_scope(job, name)) for name in names)))
