"""Keeps 42 from one input and "42" from another from becoming two keys, unless `key-type: as-is` asks for it.

In each field of the key, a memory has whole numbers either as numbers or as text. The keys in the store show
which. For keys that are not committed yet, the first input to bring one leaves a *claim* in the store.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping

import orjson

from flink_memory.errors import InputError
from flink_memory.inputs.origin import Origin
from flink_memory.memory.admin import catalog
from flink_memory.memory.storage.ids import BOOKKEEPING, owner_of, point_id
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.types.keys import number_types
from flink_memory.stores.point import Point

_OTHER = {"number": "text", "text": "number"}
_SPELT = {"number": "numbers, such as 42", "text": "text, such as '42'"}


class KeyTypeError(InputError):
    """A source's option is at fault, and not one record. Set aside, all its records would count as read."""


class KeyTypes:
    """A subtask asks the store once for each source and type."""

    def __init__(self, engine: Engine, origins: Mapping[str | None, Origin]) -> None:
        self._engine = engine
        self._origins = origins
        self._verdicts: dict[tuple[str, int, str], bool] = {}
        self._asking = asyncio.Lock()

    async def check(self, key: str, origin: Origin) -> None:
        """Raises `InputError` if the key has a whole number in the type that the memory does not use."""
        types = number_types(key)
        wrong = [at for at, kind in enumerate(types) if kind and not await self._fits(origin, at, kind)]
        if not wrong:
            return
        advice = [_OTHER[kind] if kind and at in wrong else kind or "text" for at, kind in enumerate(types)]
        option = advice[0] if len(set(advice)) == 1 else f"[{', '.join(advice)}]"
        wanted = advice[wrong[0]]
        # A record that waited in a checkpoint keeps its key when the option is mended.
        is_mended = origin.key_types[wrong[0]] == wanted
        raise (InputError if is_mended else KeyTypeError)(
            f"This record's key field {origin.fields[wrong[0]]!r} has {_SPELT[_OTHER[wanted]]}, where the "
            f"job's memory has {_SPELT[wanted]}, so one person would get two memories. Give the source "
            f"'key-type: {option}'. If they are different people, give it 'key-type: as-is'."
        )

    async def _fits(self, origin: Origin, at: int, kind: str) -> bool:
        question = origin.id, at, kind
        if question not in self._verdicts:
            async with self._asking:
                if question not in self._verdicts:
                    self._verdicts[question] = origin.key_types[at] == "as-is" or await self._ask(
                        origin, at, kind
                    )
        return self._verdicts[question]

    async def _ask(self, origin: Origin, at: int, kind: str) -> bool:
        store, job, size = self._engine.store, self._engine.job, len(origin.fields)
        # A claim does not outlast a change of `key-type`, since its start may never have committed a key.
        options = sorted(
            {str(one.key_types[at]) for one in self._origins.values() if len(one.fields) == size}
        )
        claim_id = point_id("key type", job, size, at, options)
        if not (found := await store.get([claim_id])):
            if await catalog.number_type(self._engine, size, at, preferred=kind) == _OTHER[kind]:
                return False
            body = orjson.dumps({"type": kind, "input": origin.id}).decode()
            await store.write([Point(claim_id, 1, BOOKKEEPING, owner_of(job, None), body)])
            found = await store.get([claim_id])  # Of two claims, the store keeps the first.
        claim = orjson.loads(found[0].body)
        if claim["type"] == kind:
            return True
        if claim["input"] == origin.id:
            return not origin.mixed  # One producer of JSON can mean different keys by 1 and "1".
        if any(claim["input"] == one.id for one in self._origins.values()):
            return False
        return await catalog.number_type(self._engine, size, at, preferred=kind) == kind
