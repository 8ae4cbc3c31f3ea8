"""How far a job has read, as lines of its export, so that it goes on in the store that imports them."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Iterable
from dataclasses import asdict
from typing import Annotated, Any, Literal

import pydantic

from flink_memory.errors import InputError
from flink_memory.memory.txn.lineage import Lineage
from flink_memory.runtime.standing import fingerprints, rows
from flink_memory.runtime.standing.inputs import FILE, TABLE, Input
from flink_memory.runtime.standing.rows import Mark
from flink_memory.runtime.standing.standing import Standing
from flink_memory.stores.base import VectorStore

_BYTES_IN_A_LINE = 1 << 20


class _Line(pydantic.BaseModel, extra="forbid"):
    """Some hashes of one file, some marks of one table, or, in the last line, all the inputs."""

    type: Literal["read"]
    input: str = ""
    records: str = ""
    rows: list[Mark] = []
    inputs: dict[str, Input] | None = None
    start: Annotated[int, pydantic.Field(ge=0, lt=2**20)] = 0


async def lines(store: VectorStore, job: str, standing: Standing) -> AsyncIterator[dict[str, Any]]:
    """`standing` is from before the export began. There are none unless the job has rested since."""
    is_at_rest = not standing.partial and not any(one.checkpoint for one in standing.passes)
    if not (standing.start and is_at_rest) or await Standing.load(store, job) != standing:
        return
    inputs = {name: one for name, one in standing.inputs.items() if standing.has_read(name)}
    for name, one in inputs.items():
        if one.kind == FILE:
            data = (await fingerprints.read(store, job, {name: one}))[name].tobytes()
            for at in range(0, len(data), _BYTES_IN_A_LINE):
                yield {
                    "type": "read",
                    "input": name,
                    "records": b64encode(data[at : at + _BYTES_IN_A_LINE]).decode(),
                }
        elif one.kind == TABLE:
            async for marks in rows.stored(store, job, name):
                yield {"type": "read", "input": name, "rows": list(map(asdict, marks))}
    yield {"type": "read", "start": standing.start, "inputs": {n: asdict(one) for n, one in inputs.items()}}


def check(line: dict[str, Any]) -> None:
    try:
        b64decode(_Line.model_validate(line).records, validate=True)
    except ValueError:
        raise InputError("This `read` line is damaged. Export the memory again.") from None


async def adopt(store: VectorStore, job: str, exported: Iterable[dict[str, Any]]) -> None:
    """Take the lines of one export over, unless a job has started on this store."""
    if (await Standing.load(store, job)).start or await Lineage.stored(store, job):
        return
    files: dict[str, bytearray] = {}
    for line in map(_Line.model_validate, exported):
        if line.records:
            files.setdefault(line.input, bytearray()).extend(b64decode(line.records))
        await store.write([mark.change(job, line.input, 1) for mark in line.rows])
        if line.inputs is not None:
            await fingerprints.write(store, job, line.start, {n: bytes(data) for n, data in files.items()})
            return await Standing(line.start, inputs=line.inputs).write(store, job)
