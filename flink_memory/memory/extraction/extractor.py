"""Draws proposed facts from statements, in one model call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from flink_memory.memory.extraction.prompts import FACTS_SCHEMA, REPLY_SCHEMA, fact_instructions, open_prompt
from flink_memory.memory.extraction.replies import read_json, read_proposals
from flink_memory.memory.extraction.small_model import (
    DEFAULT_ATTRIBUTES,
    read_small_model_reply,
    reply_budget,
    small_model_prompt,
)
from flink_memory.memory.types.facts import Attribute, Extraction, KnownFact, Statement
from flink_memory.models.chat import ChatModel

__all__ = [
    "DEFAULT_ATTRIBUTES",
    "FACTS_SCHEMA",
    "extract",
    "fact_instructions",
    "read_json",
    "read_proposals",
]


async def extract(
    model: ChatModel,
    statements: Sequence[Statement],
    known: Sequence[KnownFact],
    attributes: Sequence[Attribute],
    *,
    instructions: str | None = None,
    allow_shared: bool = False,
) -> Extraction:
    """What the model proposes to remember. `instructions` are added to the prompt.

    No proposals means that there was nothing to remember. A reply that is cut off, empty or unreadable
    raises `ExtractionError`.
    """
    if not statements:
        return Extraction()
    if model.small:
        attributes = attributes or DEFAULT_ATTRIBUTES
        prompt = small_model_prompt(statements, attributes, instructions)
        reply = await model.achat(prompt, max_tokens=reply_budget(statements))
        return read_small_model_reply(reply, statements, known, attributes)
    prompt = open_prompt(statements, known, attributes, instructions, allow_shared)
    reply = await model.achat(prompt, schema=REPLY_SCHEMA)
    extraction = read_proposals(read_json(reply), statements, known, attributes)
    if not allow_shared:
        extraction.proposals = [replace(p, shared=False) if p.shared else p for p in extraction.proposals]
    return extraction
