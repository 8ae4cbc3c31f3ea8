"""From texts to facts: what the model is shown, and where its proposals go."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from flink_memory.errors import ExtractionError, ModelError, is_outage
from flink_memory.memory.extraction.extractor import extract, set_instructions
from flink_memory.memory.extraction.replies import DeclinedError
from flink_memory.memory.retrieval.search import Query, search
from flink_memory.memory.storage.records import FACT, LISTED, Record
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.open_set import OpenSet, SetRef, opened
from flink_memory.memory.txn.transaction import Session
from flink_memory.memory.types.facts import Extraction, KnownFact, Proposal, Statement, Turn, comparable
from flink_memory.memory.types.keys import key_value
from flink_memory.memory.types.results import Outcome
from flink_memory.memory.types.settings import SetSettings
from flink_memory.memory.types.times import local_time
from flink_memory.memory.writing import contradictions
from flink_memory.memory.writing.consolidation import Origin, consolidate
from flink_memory.models.chat import ChatModel
from flink_memory.models.usage import purpose

_KNOWN = 8
_KNOWN_CHARACTERS = 300
_BATCH_TEXTS = 16
_BATCH_CHARACTERS = 12_000


@dataclass(frozen=True)
class ExtractionOptions:
    """How to learn from a text. A text that waits for a background task keeps this with it."""

    #: The name of a chat model setup; None for the memory's own.
    model: str | None = None
    instructions: str | None = None
    min_reusability: int = 0
    #: The shared set that takes the facts which the model marks as for all keys. None allows no such facts.
    shared_set: str | None = None
    #: With `extract_after`, the id of the conversation's first message.
    conversation: str | None = None
    #: Whether a call for several texts has failed, so that this one gets a call of its own.
    alone: bool = False
    #: How often its extraction has failed, and when the next try is due by the wall clock.
    failures: int = 0
    reread_at: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.failures, int) or not isinstance(self.reread_at, int):
            raise TypeError("failures and reread_at are whole numbers.")

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}


def batches(sources: Sequence[Record], model: ChatModel) -> list[list[Record]]:
    """Texts that can share one model call. A small model reads one at a time."""
    together = bool(sources and "conversation" in (sources[0].pending or {}))
    most = 1 if model.small else len(sources) if together else _BATCH_TEXTS
    grouped: list[list[Record]] = []
    for source in sources:
        last = grouped[-1] if grouped else None
        if last and len(last) < most and sum(len(s.text) for s in (*last, source)) <= _BATCH_CHARACTERS:
            last.append(source)
        else:
            grouped.append([source])
    return grouped


def speaker(metadata: Mapping[str, Any], key: str) -> str | None:
    """A speaker who is named like the key is the user, whose facts need no subject."""
    name = str(metadata.get("speaker") or "user")
    return None if comparable(name) in ("user", comparable(str(key_value(key)))) else name


def statement(source: Record, key: str) -> Statement:
    context = tuple(Turn(*fields) for fields in source.data or ())
    at = local_time(source.created_at, source.offset)
    return Statement(source.text, at, speaker(source.metadata, key), context)


async def related(session: Session, ref: SetRef, texts: Sequence[str]) -> list[KnownFact]:
    """The current facts that the texts may repeat or replace."""
    async with opened(session, ref) as open_set:
        if not open_set.shared and open_set.header.added <= _KNOWN:
            found = await open_set.find(open_set.valid_at(None) & LISTED) if open_set.header.added else []
        else:
            found = []
            for text in texts:
                hits = await search(open_set, await Query.of(session.engine, text), _KNOWN, LISTED)
                found += [record for record, _ in hits[: max(_KNOWN // len(texts), 3)]]
    facts = {record.id: record for record in found if record.role == FACT}
    return [
        KnownFact(f.id, f.text[:_KNOWN_CHARACTERS], f.attribute, f.subject, f.value or "")
        for f in facts.values()
    ]


def is_refusal(error: ModelError) -> bool:
    """A reply that is merely unreadable may be sound the next time, with the same prompt."""
    return isinstance(error, DeclinedError) or not isinstance(error, ExtractionError)


async def propose(
    session: Session,
    ref: SetRef,
    settings: SetSettings,
    sources: Sequence[Record],
    options: ExtractionOptions,
    model: ChatModel,
    *,
    go_on_after: Callable[[ModelError], bool] = is_refusal,
) -> Extraction:
    """One model call for all of `sources`. With a judge, it also notes in each what it contradicts.

    What a model fails on may be a turn or a fact that is shown beside the texts. So after an error that
    `go_on_after` accepts, it is asked again with less of those.
    """
    known = await related(session, ref, [source.text for source in sources])
    prompts = _with_less_and_less([statement(source, session.key) for source in sources], known)
    try:
        for prompt in prompts:
            try:
                with purpose("extraction"):
                    extraction = await extract(
                        model,
                        *prompt,
                        settings.attributes,
                        instructions=set_instructions(settings, options.instructions),
                        allow_shared=options.shared_set is not None,
                        only_declared=settings.only_declared,
                    )
                break
            except ModelError as error:
                if prompt is prompts[-1] or is_outage(error) or not go_on_after(error):
                    raise
        if model.judge and settings.keep_sources != "none":
            for source in sources:
                source.contradicts = await contradictions.find(session, ref, source, model.judge)
    except ModelError:
        session.engine.metrics.count("extractions.failed")
        raise
    count(session.engine, extraction)
    return extraction


def _with_less_and_less(
    statements: list[Statement], known: list[KnownFact]
) -> list[tuple[list[Statement], list[KnownFact]]]:
    """With everything, with only the turns that the texts answer, with no turns, and with no facts either."""
    prompts = [(statements, known)]
    answering = [replace(one, context=tuple(one.replies_to)) for one in statements]
    bare = [replace(one, context=()) for one in statements]
    for prompt in ((answering, known), (bare, known), (bare, [])):
        if prompt != prompts[-1]:
            prompts.append(prompt)
    return prompts


def count(engine: Engine, extraction: Extraction) -> None:
    engine.metrics.count("extractions.with_facts" if extraction.proposals else "extractions.empty")
    engine.metrics.count("extractions.slips", extraction.slips)


async def apply(
    open_set: OpenSet,
    source: Record,
    proposals: Sequence[Proposal],
    options: ExtractionOptions,
    *,
    small_model: bool,
) -> tuple[list[str], Outcome]:
    """Apply what was drawn from one text. Returns the ids of this set's new facts, and the outcome."""
    origin = Origin(source.created_at, source.metadata, source, source.offset, small_model)
    if options.shared_set and not open_set.shared and (for_all := [p for p in proposals if p.shared]):
        proposals = [proposal for proposal in proposals if not proposal.shared]
        ref = SetRef(
            options.shared_set, SetSettings(), True, open_set.tx.engine.given(options.shared_set, {})
        )
        ref = replace(ref, masks=open_set.mask_for_models.functions)
        # Neither the key's words nor its metadata go with a fact that other keys will read.
        bare = [replace(proposal, replaces=(), same_as=None) for proposal in for_all]
        dated = Origin(origin.at, offset=origin.offset)
        await consolidate(await OpenSet.open(open_set.tx, ref), dated, bare, options.min_reusability)
    return await consolidate(open_set, origin, proposals, options.min_reusability)
