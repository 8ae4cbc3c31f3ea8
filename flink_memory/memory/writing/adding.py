"""The steps of `MemorySet.add`: check, ask the model, then write everything in one operation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import astuple, dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any

from flink_memory.errors import ConfigError, ExtractionError, InputError
from flink_memory.memory.extraction.replies import DeclinedError
from flink_memory.memory.storage.records import PENDING, Record
from flink_memory.memory.txn.open_set import OpenSet, SetRef, change
from flink_memory.memory.txn.transaction import Session, Task
from flink_memory.memory.types.facts import Extraction, Fact, Proposal, Turn, attribute_name
from flink_memory.memory.types.limits import MAX_NAME, checked_id, checked_message, checked_name, checked_text
from flink_memory.memory.types.metadata import checked_metadata
from flink_memory.memory.types.results import AddResult, Outcome
from flink_memory.memory.types.settings import SetSettings
from flink_memory.memory.types.times import offset_of, to_micros
from flink_memory.memory.writing import (
    background,
    compaction,
    conversations,
    editing,
    learning,
    receipts,
    recent_turns,
)
from flink_memory.memory.writing.consolidation import Origin, consolidate, source_record
from flink_memory.memory.writing.learning import ExtractionOptions
from flink_memory.models.chat import ChatModel
from flink_memory.models.messages import ChatMessage, MessageRole, as_message
from flink_memory.models.providers.failures import FilteredError, RefusedError, TooLongError

Item = str | ChatMessage | Mapping[str, Any] | Fact

#: Past this many waiting texts in a set, `add` extracts at once, which slows the key to its model's pace.
MAX_PENDING = 256
REFUSALS = (DeclinedError, FilteredError, RefusedError, TooLongError)


@dataclass
class Entry:
    """One item of a call, with all that was given for it."""

    item: str | ChatMessage | Fact
    id: str | None
    origin: Origin
    #: The set's `redact` has changed it.
    masked: bool = False
    #: Set for a text that is read or kept as a source.
    source: Record | None = None
    proposals: list[Proposal] = field(default_factory=list)

    @property
    def role(self) -> MessageRole:
        return self.item.role if isinstance(self.item, ChatMessage) else MessageRole.USER


@dataclass
class AddCall:
    """One call of `add`."""

    entries: list[Entry]
    infer: bool | None = None
    background: bool = False
    idempotency_key: str | None = None
    options: ExtractionOptions = field(default_factory=ExtractionOptions)
    #: Asked in place of the model that `options` names, except by a background task.
    model: ChatModel | None = None
    #: What a model has drawn already. It belongs to the user's last text.
    extraction: Extraction | None = None
    #: The user's and the assistant's turns among the entries.
    turns: list[Turn] = field(default_factory=list)
    #: Whether its texts wait for the end of their conversation.
    held: bool = False

    @classmethod
    def of(
        cls, session: Session, items: Any, metadatas: Any = None, ids: Any = None, at: Any = None
    ) -> AddCall:
        listed = list(map(_as_item, items if isinstance(items, list | tuple) else [items]))
        if metadatas is None or isinstance(metadatas, Mapping):
            metadatas = [metadatas] * len(listed)
        if isinstance(ids, set | frozenset):
            raise InputError("A set of ids has no order. Give a list, in the order of the items.")
        ids = [None] * len(listed) if ids is None else [checked_name(i, "An id") for i in id_list(ids)]
        if not isinstance(metadatas, list | tuple) or not len(metadatas) == len(ids) == len(listed):
            raise InputError(
                f"There are {len(listed)} items. Give as many ids, and one metadata dict or as many."
            )
        now = (session.now, session.offset)
        return cls(
            [
                Entry(item, item_id, Origin(micros, checked_metadata(metadata), offset=offset))
                for item, item_id, metadata, time in zip(
                    listed, ids, metadatas, _times(listed, at), strict=True
                )
                for micros, offset in [now if time is None else (to_micros(time), offset_of(time))]
            ]
        )

    def copy(self) -> AddCall:
        """For one attempt, which changes what it is given."""
        entries = [
            Entry(e.item, e.id, copy(e.origin), e.masked, copy(e.source), e.proposals[:])
            for e in self.entries
        ]
        return replace(self, entries=entries, turns=self.turns[:])

    def hold(self, session: Session) -> None:
        """A later run reads the texts, and must find their model by its name."""
        self.held = True
        if self.model and self.model is not session.engine.chat_models(self.options.model):
            if self.model.setup_name is None:
                raise ConfigError("With extract_after, the chat model must be one that the job declares.")
            self.options = replace(self.options, model=self.model.setup_name)

    def for_a_task(self, session: Session, ref: SetRef) -> ExtractionOptions | None:
        """The options with which a background task can read its texts, if one can and has not been asked."""
        name = self.model and self.model.setup_name
        if ref.shared or self.background or self.extraction:
            return None
        is_found = session.engine.chat_models(name or self.options.model) is self.model
        return replace(self.options, model=name or self.options.model) if is_found else None

    @property
    def to_read(self) -> list[Entry]:
        """The entries that facts are drawn from."""
        return [entry for entry in self.entries if entry.source and entry.role == MessageRole.USER]


def _as_item(item: Any) -> str | ChatMessage | Fact:
    if isinstance(item, str | Fact):
        return item
    if isinstance(item, Mapping) or hasattr(item, "role"):
        return as_message(item)
    raise InputError(f"An item is text, a message or a Fact, not {type(item).__name__}.")


def _times(items: Sequence[Any], at: Any) -> list[datetime | None]:
    """A time in a list wins over a message's own, and that wins over one time for the whole call."""
    own = [item.at if isinstance(item, ChatMessage) else None for item in items]
    if not isinstance(at, list | tuple):
        return [at if time is None else time for time in own]
    if len(at) != len(items):
        raise InputError(f"There are {len(items)} items. Give one time as at, or a list of as many.")
    return [time if given is None else given for given, time in zip(at, own, strict=True)]


def id_list(ids: Any) -> list[str]:
    listed = list(ids) if isinstance(ids, list | tuple | set | frozenset) else [ids]
    return [checked_id(i) for i in listed]


def checked_item(item: Any) -> Any:
    """A text, a message or a fact that is within the limits."""
    if isinstance(item, Fact):
        return replace(
            item,
            attribute=item.attribute and checked_text(item.attribute, "An attribute", MAX_NAME),
            value=checked_text(item.value),
            subject=checked_text(item.subject, "A subject", MAX_NAME),
            text=item.text and checked_text(item.text),
        )
    return checked_message(item) if isinstance(item, ChatMessage) else checked_text(item)


async def add(session: Session, ref: SetRef, call: AddCall) -> AddResult:
    """The model is asked between two transactions, so neither repeats its call by running again."""
    done = await change(session, ref, lambda open_set: _begin(open_set, call.copy()))
    if isinstance(done, _Unread):
        try:
            await _propose(session, ref, done.open_set.settings, done.call)
        except (ExtractionError, *REFUSALS):
            if not (later := done.call.for_a_task(session, ref)):
                raise
            done.open_set.tx.extraction_failed = True
            if not done.open_set.tx.puts_off_failures:
                raise
            return await add(session, ref, replace(call, background=True, options=later))
        done = await change(session, ref, partial(_finish, begun=done))
    result, is_full = done
    if is_full and not session.engine.async_compaction:
        await background.compact_now(session, ref.name)
    return result


@dataclass
class _Unread:
    """A call whose texts the model has yet to read, and the set as it was when the call began."""

    call: AddCall
    open_set: OpenSet


async def _begin(open_set: OpenSet, call: AddCall) -> tuple[AddResult, bool] | _Unread:
    """Returns the result and whether the set is full, unless the call must wait for its model."""
    tx = open_set.tx
    if (earlier := await receipts.read(open_set, call.idempotency_key)) is not None:
        return AddResult(earlier, ["already-known"] * len(call.entries)), False
    _check(open_set, call)
    if call.infer:
        await _find_sources(open_set, call)
    # A reply that carries its own facts has cost no call, so it has nothing to wait for.
    if call.infer and not call.extraction and conversations.apply_to(open_set):
        call.hold(tx)
    if call.to_read:
        if not (call.held or (call.background and await tx.count(open_set.visible & PENDING) < MAX_PENDING)):
            return _Unread(call, open_set)
        tx.engine.chat_model(call.options.model)
    return await _write(open_set, call, defer=bool(call.to_read)), await _note_capacity(open_set)


async def _finish(open_set: OpenSet, begun: _Unread) -> tuple[AddResult, bool]:
    call = begun.call.copy()
    if (earlier := await receipts.read(open_set, call.idempotency_key)) is not None:
        return AddResult(earlier, ["already-known"] * len(call.entries)), False
    if open_set.scope != begun.open_set.scope:
        return AddResult([], ["erased"] * len(call.entries)), False
    open_set.admitted = set(begun.open_set.admitted)
    return await _write(open_set, call, defer=False), await _note_capacity(open_set)


def _check(open_set: OpenSet, call: AddCall) -> None:
    """Check the call against the set, and settle whether facts are extracted."""
    settings = open_set.settings
    named = any(entry.id for entry in call.entries)
    if call.infer not in (None, True, False):
        raise InputError("infer is True, False or None.")
    if call.infer is None:
        call.infer = settings.extracts and not named
    if named and (call.infer or open_set.shared or any(isinstance(e.item, Fact) for e in call.entries)):
        raise InputError(
            "ids name the items that a key's own set stores as given. Leave them out, or use infer=False."
        )
    if call.background and open_set.shared:
        raise InputError(
            "A shared set cannot hold a text that waits for extraction. Leave out background=True."
        )
    for entry in call.entries:
        given = entry.item = checked_item(entry.item)
        if isinstance(given, Fact):
            if settings.only_declared and attribute_name(given.attribute or "") not in settings.declared:
                raise InputError(
                    f"This set takes only facts about {', '.join(settings.declared)}. "
                    "Declare the fact's attribute, or switch only_declared off."
                )
        elif not call.infer and not settings.extracts and not isinstance(given, settings.item_type):
            raise InputError(f"This set holds items of type {settings.item_type.__name__}.")


async def _find_sources(open_set: OpenSet, call: AddCall) -> None:
    """Give each of the user's texts a source record, with the turns before it."""
    earlier: list[Turn] | None = None
    for entry in call.entries:
        item, origin = entry.item, entry.origin
        if isinstance(item, Fact) or entry.role not in (MessageRole.USER, MessageRole.ASSISTANT):
            continue
        if not (text := item if isinstance(item, str) else item.content).strip():
            continue
        if entry.role == MessageRole.USER and isinstance(item, ChatMessage) and item.name:
            origin.metadata = {"speaker": item.name, **origin.metadata}
        source, speaker = source_record(open_set, text, origin), None
        entry.masked = source.text != text
        if entry.role == MessageRole.USER:
            earlier = await recent_turns.read(open_set) if earlier is None else earlier
            context = recent_turns.before([*earlier, *call.turns[-recent_turns.TURNS :]], origin.at)
            entry.source, source.data = source, [astuple(turn) for turn in context] or None
            speaker = learning.speaker(source.metadata, open_set.tx.key)
        elif open_set.settings.keep_sources == "all":
            entry.source, source.message = source, {"role": entry.role.value}
        call.turns.append(Turn(entry.role.value, source.text[-recent_turns.CHARACTERS :], origin.at, speaker))


async def _propose(session: Session, ref: SetRef, settings: SetSettings, call: AddCall) -> None:
    if call.extraction:
        learning.count(session.engine, call.extraction)
        call.to_read[-1].proposals = [
            replace(p, fact=checked_item(p.fact)) for p in call.extraction.proposals
        ]
        return
    call.model = call.model or session.engine.chat_model(call.options.model)
    entries = {entry.source.id: entry for entry in call.to_read if entry.source}
    for batch in learning.batches([entry.source for entry in call.to_read if entry.source], call.model):
        extraction = await learning.propose(session, ref, settings, batch, call.options, call.model)
        for proposal in extraction.proposals:
            entries[batch[proposal.statement].id].proposals.append(proposal)


async def _write(open_set: OpenSet, call: AddCall, *, defer: bool) -> AddResult:
    result = AddResult()
    for entry in call.entries:
        ids, outcome = await _write_entry(open_set, call, entry, defer=defer)
        result.extend(ids)
        result.outcomes.append("masked" if entry.masked and outcome == "nothing-stated" else outcome)
    await recent_turns.append(open_set, call.turns)
    if call.idempotency_key is not None:
        await receipts.write(open_set, call.idempotency_key, list(result))
    return result


async def _write_entry(
    open_set: OpenSet, call: AddCall, entry: Entry, *, defer: bool
) -> tuple[list[str], Outcome]:
    item, origin, source = entry.item, entry.origin, entry.source
    if isinstance(item, Fact):
        return await consolidate(open_set, replace(origin, from_caller=True), [Proposal(item)])
    if not call.infer:
        stored = await editing.store_item(
            open_set, item, origin.metadata, origin.at, entry.id, offset=origin.offset
        )
        open_set.tx.make_rows("action")
        return [stored], "added"
    if call.held and entry.role == MessageRole.ASSISTANT:
        conversations.join(open_set, origin.at, None)
    if source is None:
        return [], "nothing-stated"
    if defer and entry.role == MessageRole.USER:
        options = call.options
        if call.held:
            options = replace(options, conversation=conversations.join(open_set, origin.at, source.id))
        else:
            open_set.tx.tasks[Task(background.EXTRACT, open_set.name)] = None
        source.pending, source.position = options.stored(), open_set.next_position()
        open_set.save(source)
        return [source.id], "queued"
    small_model = bool(call.model and call.model.small)
    return await learning.apply(open_set, source, entry.proposals, call.options, small_model=small_model)


async def _note_capacity(open_set: OpenSet) -> bool:
    full = await compaction.needed(open_set)
    if full and open_set.tx.engine.async_compaction:
        open_set.tx.tasks[Task(background.COMPACT, open_set.name)] = None
    return full
