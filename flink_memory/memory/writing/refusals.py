"""Adds a conversation so that a message which the provider refuses holds up no other.

A memory block is offered its messages until it has taken them, so an error would stop it for good.
"""

from __future__ import annotations

import logging
from dataclasses import replace

from flink_memory.memory.txn.open_set import SetRef
from flink_memory.memory.txn.transaction import Session
from flink_memory.memory.writing import adding, background, rereading
from flink_memory.memory.writing.adding import AddCall, Entry

log = logging.getLogger(__name__)


async def add(session: Session, ref: SetRef, call: AddCall) -> None:
    """A refused message is left to a background task, or kept as given if no task could find its model."""
    try:
        await adding.add(session, ref, call)
        return
    except adding.REFUSALS as error:
        refusal = error
    if len(call.entries) > 1:
        for entry in call.entries:
            await add(session, ref, replace(call, entries=[entry]))
        return
    name = call.model.setup_name if call.model else None
    if session.engine.chat_models(name) is call.model:
        options = replace(call.options, model=name)
        await adding.add(session, ref, replace(call, background=True, options=options))
        return
    log.warning("Extraction failed, so the set %r keeps the text as given. %s", ref.name, refusal)
    session.engine.metrics.count(background.TEXTS_FAILED)
    (entry,) = call.entries
    text = getattr(entry.item, "content", entry.item)
    origin = replace(entry.origin, metadata={**entry.origin.metadata, rereading.MARK: True})
    await adding.add(session, ref, AddCall([Entry(text, None, origin)], infer=False))
