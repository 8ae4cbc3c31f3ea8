"""All that `flink_memory.chat` needs of this package beyond the public handles and `types/`. Internal.

This is the only module that reads the private members of a `MemorySet` or a `LongTermMemory`, so that
those classes need no public methods for chat's sake.
"""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, TypeVar

from flink_memory.errors import ConfigError, FlinkMemoryError
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.extraction.prompts import fact_instructions, reply_schema, zone
from flink_memory.memory.extraction.replies import read_json, read_proposals, without_thoughts
from flink_memory.memory.items import DatetimeRange, MemorySetItem
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.retrieval.reading import bullet, dated, listed, one_line, pack
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.storage.keywords import keywords
from flink_memory.memory.storage.records import PINNED
from flink_memory.memory.txn.documents import all_documents, read_document, write_documents
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.open_set import opened, own_settings
from flink_memory.memory.txn.transaction import Session, Transaction
from flink_memory.memory.types.facts import Extraction
from flink_memory.memory.types.masking import Mask
from flink_memory.memory.types.settings import SetSettings, missing_mask
from flink_memory.memory.types.times import local_time, to_micros
from flink_memory.memory.writing import adding, compaction, refusals
from flink_memory.memory.writing.adding import AddCall
from flink_memory.memory.writing.learning import ExtractionOptions, speaker
from flink_memory.models.chat import ChatModel
from flink_memory.models.messages import ChatMessage

T = TypeVar("T")

__all__ = [
    "Engine",
    "ExtractionOptions",
    "KeyForgottenError",
    "Session",
    "SetSettings",
    "SingleGenerationSession",
    "all_documents",
    "autocommit_session",
    "bullet",
    "chat_model_of",
    "condense",
    "dated_item",
    "day_of",
    "expiry_clock",
    "fact_instructions",
    "is_of_job",
    "keywords",
    "learn",
    "mask_of",
    "masks_of_key",
    "one_line",
    "pack",
    "pinned_items",
    "read_document",
    "read_json",
    "read_proposals",
    "reply_schema",
    "session_of",
    "settings_of",
    "speaker",
    "with_mask",
    "without_thoughts",
    "write_documents",
    "zone",
]


class KeyForgottenError(FlinkMemoryError):
    """The key was forgotten during the call, so what the call still holds must not be written."""


class SingleGenerationSession:
    """A session for one chat call, which may wait for a model between its operations.

    It refuses every operation once the key has been forgotten.
    """

    def __init__(self, session: Session, generation: int) -> None:
        self.engine = session.engine
        self.key = session.key
        self.generation = generation
        #: Whether it serves memory blocks that follow the masks of the key's sets.
        self.for_blocks = False
        self._session = session

    @classmethod
    async def begin(cls, session: Session) -> SingleGenerationSession:
        async with session.operation() as tx:
            return cls(session, await tx.generation())

    @property
    def now(self) -> int:
        return self._session.now

    @property
    def offset(self) -> int:
        return self._session.offset

    @asynccontextmanager
    async def operation(self) -> AsyncIterator[Transaction]:
        async with self._session.operation() as tx:
            if await tx.generation() != self.generation:
                raise KeyForgottenError("The key was forgotten during this call.")
            tx.recorder.for_block = self.for_blocks
            try:
                yield tx
            finally:
                tx.recorder.for_block = False

    async def transact(self, work: Callable[[], Awaitable[T]], *, mostly_reads: bool = False) -> T:
        return await self._session.transact(work, mostly_reads=mostly_reads)

    def bind(self, memory_set: MemorySet) -> MemorySet:
        """A copy of a handle that works within this session."""
        bound = copy.copy(memory_set)
        bound._session = self
        return bound


def session_of(handle: LongTermMemory | MemorySet) -> Session:
    return handle._session


def is_of_job(session: Session) -> bool:
    """A job is its key's only writer, and runs one record of it at a time."""
    return isinstance(session, Transaction)


def autocommit_session(engine: Engine, key: str) -> Session:
    """A session of a canonical key that needs neither a job nor a client."""
    return AutocommitMemory(engine).session(key)


def chat_model_of(engine: Engine, given: ChatModel | str | None) -> ChatModel:
    """A model as given, the setup of that name, or the memory's own."""
    if isinstance(given, ChatModel):
        return given
    if not isinstance(given, str | None):
        raise ConfigError(f"A chat model is a ChatModel or the name of a setup, not {type(given).__name__}.")
    if (model := engine.chat_models(given)) is None:
        raise ConfigError(
            "This needs a chat model. Pass a ChatModel, or set long-term-memory.chat-model-setup."
        )
    return model


def mask_of(*sets: MemorySet | None) -> Mask:
    """The masks of all these sets."""
    return Mask(*(function for one in sets if one for function in one._ref.mask(one._settings).functions))


def with_mask(memory_set: MemorySet, mask: Mask) -> MemorySet:
    """A copy of a handle that applies this mask beside the set's own."""
    masked = copy.copy(memory_set)
    masked._ref = replace(memory_set._ref, masks=mask.functions)
    return masked


async def masks_of_key(session: Session, *, to_store: bool) -> Mask:
    """The masks of the key's own sets, also of those erased under the session, and of the job's sets.

    What is to be stored needs them all. A query makes do with those that this process has.
    """
    engine = session.engine
    seen = engine.masks_seen.setdefault(session, {})
    async with session.operation() as tx:
        seen |= {name: settings.redact for name, settings in (await own_settings(tx)).items()}
    functions = seen | {name: engine.given(name, {}).get("redact", seen.get(name)) for name in engine.sets}
    for name, function in functions.items():
        if function is missing_mask:
            functions[name] = engine.masks.get(name)
            if to_store and name not in engine.masks:
                raise ConfigError(
                    f"A chat history has the masks of its key's sets, and the set {name!r} was made with its "
                    "own redact function. Pass it again: chat_memory(redact=...), or name it under "
                    "long-term-memory.sets. To keep the history unmasked, pass redact=False."
                )
    return Mask(*(functions[name] for name in sorted(functions)))


def _apply_mask(settings: SetSettings, text: str) -> str:
    """A stored pickle of a `Memory` may name this function."""
    return Mask(settings.redact).text(text)


def settings_of(memory_set: MemorySet) -> SetSettings:
    return memory_set._settings


def day_of(item: MemorySetItem) -> str:
    """The day from which an item holds, as its speaker's clock showed it."""
    return local_time(to_micros(item.valid_from), item.utc_offset).date().isoformat()


def dated_item(item: MemorySetItem) -> str:
    """An item for a prompt, on one line and with its date."""
    times = item.created_time if isinstance(item.created_time, DatetimeRange) else [item.valid_from]
    return dated(item.text, list(map(to_micros, times)), item.utc_offset)


async def expiry_clock(session: Session) -> int:
    """What expires by this time is gone."""
    async with session.operation() as tx:
        return tx.expiry_clock


async def pinned_items(memory_set: MemorySet) -> list[MemorySetItem]:
    """Oldest first."""
    async with opened(memory_set._session, memory_set._ref) as open_set:
        records = await listed(open_set, PINNED)
    return [MemorySetItem.of(record, memory_set.name, open_set.tx.key) for record in records]


async def learn(
    memory_set: MemorySet,
    messages: Sequence[ChatMessage],
    metadata: Mapping[str, Any],
    options: ExtractionOptions,
    *,
    background: bool = False,
    model: ChatModel | None = None,
    extraction: Extraction | None = None,
    despite_refusals: bool = False,
) -> None:
    """Like `add`, with the caller's own options and `model`, or with an `extraction` that is made already."""
    memory_set._check_writable()
    call = AddCall.of(memory_set._session, messages, metadata)
    call = replace(
        call, infer=True, background=background, options=options, model=model, extraction=extraction
    )
    await (refusals.add if despite_refusals else adding.add)(memory_set._session, memory_set._ref, call)


async def condense(memory_set: MemorySet, model: ChatModel, max_facts: int) -> None:
    """If the set has more than `max_facts` items, replace some of them with one summary."""
    if await memory_set.asize() > max_facts:
        await compaction.condense(memory_set._session, memory_set._ref, model, max_facts * 4 // 5)
