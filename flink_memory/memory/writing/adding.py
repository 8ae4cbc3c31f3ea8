"""The steps of `MemorySet.add`: check and mask, ask the model, then write everything in one operation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from flink_memory.errors import InputError
from flink_memory.memory.storage.records import PENDING, Record
from flink_memory.memory.txn.open_set import OpenSet, SetRef, opened
from flink_memory.memory.txn.transaction import Session, Task
from flink_memory.memory.types.facts import Extraction, Fact, Proposal
from flink_memory.memory.types.limits import MAX_NAME, checked_id, checked_name, checked_text
from flink_memory.memory.types.metadata import checked_metadata
from flink_memory.memory.types.settings import SetSettings
from flink_memory.memory.writing import background, compaction, editing, learning, receipts
from flink_memory.memory.writing.consolidation import Origin, consolidate, source_record
from flink_memory.memory.writing.learning import ExtractionOptions
from flink_memory.models.chat import ChatModel
from flink_memory.models.messages import ChatMessage, MessageRole

Item = str | ChatMessage | Fact

#: Past this many waiting texts in a set, `add` extracts at once, which slows the key to its model's pace.
MAX_PENDING = 256


@dataclass
class AddCall:
    """One call of `add`."""

    items: list[Item]
    metadatas: list[dict[str, Any]]
    ids: Sequence[str | None]
    at: int
    infer: bool | None = None
    background: bool = False
    idempotency_key: str | None = None
    options: ExtractionOptions = field(default_factory=ExtractionOptions)
    #: Asked in place of the model that `options` names, except by a background task.
    model: ChatModel | None = None
    #: What a model has drawn from the one text already.
    extraction: Extraction | None = None

    @classmethod
    def of(cls, items: Any, metadatas: Any, ids: Any, at: int) -> AddCall:
        listed = list(items) if isinstance(items, list | tuple) else [items]
        if metadatas is None or isinstance(metadatas, Mapping):
            metadatas = [metadatas] * len(listed)
        if isinstance(ids, set | frozenset):
            raise InputError("A set of ids has no order. Give a list, in the order of the items.")
        ids = [None] * len(listed) if ids is None else [checked_name(i, "An id") for i in id_list(ids)]
        if not isinstance(metadatas, list | tuple) or not len(metadatas) == len(ids) == len(listed):
            raise InputError(
                f"There are {len(listed)} items. Give as many ids, and one metadata dict or as many."
            )
        return cls(listed, [checked_metadata(metadata) for metadata in metadatas], ids, at)


def id_list(ids: Any) -> list[str]:
    listed = list(ids) if isinstance(ids, list | tuple | set | frozenset) else [ids]
    return [checked_id(i) for i in listed]


def mask_of(ref: SetRef, settings: SetSettings) -> Callable[[str], str]:
    """Checks a text and redacts it, by the handle's mask or else the set's."""
    redact = ref.wanted.redact or settings.redact
    if redact is None:
        return checked_text
    return lambda text: checked_text(redact(checked_text(text)), "What redact returns")


def masked(item: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(item, Fact):
        item = replace(
            item, attribute=item.attribute and checked_text(item.attribute, "An attribute", MAX_NAME)
        )
        subject = mask(checked_text(item.subject, "A subject", MAX_NAME))
        return replace(item, value=mask(item.value), subject=subject, text=item.text and mask(item.text))
    if isinstance(item, ChatMessage):
        return item.model_copy(update={"content": mask(item.content)})
    if isinstance(item, str):
        return mask(item)
    raise InputError(f"An item is text, a ChatMessage or a Fact, not {type(item).__name__}.")


async def add(session: Session, ref: SetRef, call: AddCall) -> list[str]:
    async with opened(session, ref) as open_set:
        if (earlier := await receipts.read(open_set, call.idempotency_key)) is not None:
            return earlier
        settings = open_set.settings
        mask = mask_of(ref, settings)
        call.items = [masked(item, mask) for item in call.items]
        sources = _sources(open_set, call)
        defer = (
            call.background
            and bool(sources)
            and await open_set.tx.count(open_set.visible & PENDING) < MAX_PENDING
        )
        if not sources or defer:
            if defer:
                session.engine.chat_model(call.options.model)
            ids = await _write(open_set, call, sources, None)
            full = await _note_capacity(open_set)
    if sources and not defer:
        proposals = await _propose(session, ref, settings, call, sources)
        async with opened(session, ref) as now:
            if (earlier := await receipts.read(now, call.idempotency_key)) is not None:
                return earlier
            if now.scope != open_set.scope:
                return []  # The set was erased while the model was reading, and the text with it.
            ids = await _write(now, call, sources, proposals)
            full = await _note_capacity(now)
    if full and not session.engine.async_compaction:
        await background.compact_now(session, ref.name)
    return ids


def _sources(open_set: OpenSet, call: AddCall) -> dict[int, Record]:
    """The texts to draw facts from, by index. Checks the items that are stored as given."""
    named = any(call.ids)
    if call.infer not in (None, True, False):
        raise InputError("infer is True, False or None.")
    if call.infer is None:
        call.infer = open_set.settings.infer and not named
    if named and (call.infer or open_set.shared or any(isinstance(item, Fact) for item in call.items)):
        raise InputError(
            "ids name the items that a key's own set stores as given. Leave them out, or use infer=False."
        )
    if call.background and open_set.shared:
        raise InputError(
            "A shared set cannot hold a text that waits for extraction. Leave out background=True."
        )
    sources = {}
    for index, item in enumerate(call.items):
        if isinstance(item, Fact):
            continue
        if not call.infer:
            if not open_set.settings.infer and not isinstance(item, open_set.settings.item_type):
                raise InputError(f"This set holds items of type {open_set.settings.item_type.__name__}.")
        elif isinstance(item, str) or item.role == MessageRole.USER:
            text = item if isinstance(item, str) else item.content
            if text.strip():
                sources[index] = source_record(open_set, text, call.at, call.metadatas[index])
    return sources


async def _propose(
    session: Session, ref: SetRef, settings: SetSettings, call: AddCall, sources: dict[int, Record]
) -> dict[str, list[Proposal]]:
    """The proposals for each source, by its id."""
    proposals: dict[str, list[Proposal]] = {source.id: [] for source in sources.values()}
    mask = mask_of(ref, settings)
    if call.extraction:
        learning.count(session.engine, call.extraction)
        return {
            i: [replace(p, fact=masked(p.fact, mask)) for p in call.extraction.proposals] for i in proposals
        }
    model = call.model or session.engine.chat_model(call.options.model)
    listed = list(sources.values())
    for batch in learning.batches(listed, 1) if model.small else learning.batches(listed):
        for proposal in (
            await learning.propose(session, ref, settings, batch, call.options, model)
        ).proposals:
            proposals[batch[proposal.statement].id].append(proposal)
    return proposals


async def _write(
    open_set: OpenSet, call: AddCall, sources: dict[int, Record], proposals: dict[str, list[Proposal]] | None
) -> list[str]:
    ids: list[str] = []
    for index, (item, metadata) in enumerate(zip(call.items, call.metadatas, strict=True)):
        if isinstance(item, Fact):
            ids += await consolidate(open_set, Origin(call.at, metadata), [Proposal(item)])
        elif not call.infer:
            ids.append(await editing.store_item(open_set, item, metadata, call.at, call.ids[index]))
        elif (source := sources.get(index)) and proposals is not None:
            ids += await learning.apply(open_set, source, proposals[source.id], call.options)
        elif source:
            source.pending, source.position = call.options.stored(), open_set.next_position()
            open_set.save(source)
            open_set.tx.tasks[Task(background.EXTRACT, open_set.name)] = None
            ids.append(source.id)
    if call.idempotency_key is not None:
        await receipts.write(open_set, call.idempotency_key, ids)
    return ids


async def _note_capacity(open_set: OpenSet) -> bool:
    full = await compaction.needed(open_set)
    if full and open_set.tx.engine.async_compaction:
        open_set.tx.tasks[Task(background.COMPACT, open_set.name)] = None
    return full
