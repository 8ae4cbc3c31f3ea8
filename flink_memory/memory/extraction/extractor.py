"""Draws proposed facts from statements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from flink_memory.memory.extraction import judging
from flink_memory.memory.extraction.prompts import open_prompt, reply_schema, set_instructions
from flink_memory.memory.extraction.replies import read_json, read_proposals
from flink_memory.memory.extraction.small_model import candidates
from flink_memory.memory.extraction.wording import DEFAULT_ATTRIBUTES
from flink_memory.memory.storage.keywords import keywords
from flink_memory.memory.types.facts import Attribute, Extraction, Fact, KnownFact, Statement
from flink_memory.models.chat import ChatModel

__all__ = [
    "DEFAULT_ATTRIBUTES",
    "extract",
    "read_json",
    "read_proposals",
    "set_instructions",
]


async def extract(
    model: ChatModel,
    statements: Sequence[Statement],
    known: Sequence[KnownFact],
    attributes: Sequence[Attribute],
    *,
    instructions: str | None = None,
    allow_shared: bool = False,
    only_declared: bool = False,
) -> Extraction:
    """What the model proposes to remember. `instructions` are added to the prompt.

    No proposals means that there was nothing to remember. A reply that is cut off, empty or unreadable
    raises `ExtractionError`.
    """
    if not statements:
        return Extraction()
    if model.small:
        return await _one_by_one(model, statements, known, attributes or DEFAULT_ATTRIBUTES, instructions)
    prompt = open_prompt(statements, known, attributes, instructions, allow_shared, only_declared)
    reply = await model.achat(prompt, schema=reply_schema(attributes if only_declared else ()))
    extraction = read_proposals(read_json(reply), statements, known, attributes)
    said = [p for p in extraction.proposals if p.ended or not _is_echo(p.fact, statements[p.statement])]
    slips = extraction.slips + len(extraction.proposals) - len(said)
    return Extraction([replace(p, shared=p.shared and allow_shared) for p in said], slips)


async def _one_by_one(
    model: ChatModel,
    statements: Sequence[Statement],
    known: Sequence[KnownFact],
    attributes: Sequence[Attribute],
    instructions: str | None,
) -> Extraction:
    extraction = Extraction()
    for number, statement in enumerate(statements):
        given, slips = await candidates(model, statement, attributes, instructions)
        proposals = await judging.proposals(model.judge, statement, given, known, attributes)
        extraction.proposals += [replace(proposal, statement=number) for proposal in proposals]
        extraction.slips += slips
    return extraction


def _is_echo(fact: Fact, statement: Statement) -> bool:
    """Whether a value comes from what the assistant told, which may be a recalled memory, not from the user.

    A value that occurs nowhere is the model's own wording, such as a date that it has worked out.
    """
    words = set(keywords(fact.value))
    told = {word for turn in statement.context if turn.role == "assistant" for word in keywords(turn.text)}
    said = set(keywords(f"{statement.text} {statement.question}"))
    return len(words & told - said) > len(words & said)
