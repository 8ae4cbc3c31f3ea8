"""Work that outlives a run: out-of-band extraction, the reading of a conversation, and compaction.

A task has two halves. `prepare` reads and asks the model, beside the key's later runs. `finish` is a run
of its own, which checks the outcome against the memory as it then stands.
"""

from __future__ import annotations

import logging
from dataclasses import asdict
from typing import Any

from tenacity import (
    AsyncRetrying,
    retry_if_exception_type,
    retry_if_not_exception_type,
    stop_after_attempt,
    wait_random_exponential,
)

from flink_memory.errors import (
    FlinkMemoryError,
    ModelError,
    ModelUnavailableError,
    RunClosedError,
    StoreError,
    is_outage,
)
from flink_memory.memory.storage.records import HELD, ITEM, PENDING, Record
from flink_memory.memory.temporal import timeline
from flink_memory.memory.txn.open_set import OpenSet, SetRef, opened
from flink_memory.memory.txn.transaction import Session, Task
from flink_memory.memory.types.facts import Fact, Proposal
from flink_memory.memory.writing import compaction, conversations, learning
from flink_memory.memory.writing.compaction import Summary
from flink_memory.memory.writing.learning import ExtractionOptions

log = logging.getLogger(__name__)

EXTRACT = "extract"
COMPACT = "compact"
READ = "read a conversation"

#: Plain data, since it waits in the key's inbox. It has `failure` if the model gave nothing usable.
Outcome = dict[str, Any]


async def prepare(session: Session, task: Task, *, retry: bool = True) -> Outcome:
    """A failure of the model is an outcome, except for an outage that the caller will wait out."""
    engine = session.engine
    ref = _ref(session, task)
    outcome: Outcome = {}
    retrying = AsyncRetrying(
        # A model that is unavailable has used its own retries, and ours would multiply them.
        retry=retry_if_exception_type(ModelError) & retry_if_not_exception_type(ModelUnavailableError),
        stop=stop_after_attempt(engine.max_retries + 1 if retry else 1),
        wait=wait_random_exponential(0.2, 10),
        reraise=True,
    )
    try:
        async for attempt in retrying:
            with attempt:
                if task.kind == COMPACT:
                    outcome["summaries"] = [asdict(s) for s in await compaction.summarise(session, ref)]
                else:
                    await _extract(session, ref, task, outcome)
    except (StoreError, RunClosedError):
        raise
    except Exception as error:
        if retry and engine.waits_for_models and is_outage(error):
            raise
        outcome["failure"] = _note_failure(session, task, error)
    return outcome


async def finish(session: Session, task: Task, outcome: Outcome) -> None:
    """Apply an outcome, and keep the task for as long as there is more to do."""
    async with opened(session, _ref(session, task)) as open_set:
        if task.kind == EXTRACT:
            await _learn(open_set, outcome)
            more = await open_set.tx.count(open_set.visible & PENDING) > 0
            if await compaction.needed(open_set):
                open_set.tx.tasks[Task(COMPACT, task.set_name)] = None
        else:
            await _apply_summaries(open_set, outcome)
            more = "failure" not in outcome and await compaction.needed(open_set)
        open_set.tx.tasks.pop(task, None)
        if more:
            open_set.tx.tasks[task] = None


async def read_conversation(session: Session, set_name: str) -> Outcome:
    """One model call for the oldest conversation that is over. Both halves are in one run.

    So the key's next record finds its facts, in a backfill as in a live stream.
    """
    task = Task(READ, set_name)
    outcome = await prepare(session, task)
    async with opened(session, _ref(session, task)) as open_set:
        await _learn(open_set, outcome)
        # A failure before any text was chosen would only be met again.
        if outcome.get("sources") and await _waiting(open_set, task):
            conversations.read_next(open_set.tx, set_name)
        if await compaction.needed(open_set):
            open_set.tx.tasks[Task(COMPACT, set_name)] = None
    return outcome


async def compact_now(session: Session, set_name: str) -> None:
    """Compact while the caller waits. A failure loses nothing, and is not the caller's."""
    task = Task(COMPACT, set_name)
    while True:
        outcome = await prepare(session, task, retry=False)
        try:
            async with opened(session, _ref(session, task)) as open_set:
                await _apply_summaries(open_set, outcome)
        except ModelError as error:
            _note_failure(session, task, error)
            return
        if not outcome.get("summaries"):
            return


def _note_failure(session: Session, task: Task, error: Exception) -> str:
    # Only our own errors are known to quote no memory.
    failure = type(error).__name__ + (f": {error}" if isinstance(error, FlinkMemoryError) else "")
    session.engine.metrics.count("background.failures")
    log.warning("A task to %s in set %r failed, and lost nothing. %s", *task, failure)
    return failure


def _ref(session: Session, task: Task) -> SetRef:
    """A task never makes a set, so the settings that it would get do not matter."""
    return SetRef(task.set_name, session.engine.settings(task.set_name))


async def _apply_summaries(open_set: OpenSet, outcome: Outcome) -> None:
    await compaction.apply(open_set, [Summary(**summary) for summary in outcome.get("summaries", ())])


async def _waiting(open_set: OpenSet, task: Task) -> list[Record]:
    if task.kind == EXTRACT:
        return await open_set.find(open_set.visible & PENDING)
    going = conversations.open_one(open_set.tx, open_set.name)
    held = await open_set.find(open_set.visible & HELD)
    return [text for text in held if not going or (text.pending or {})["conversation"] != going.id]


async def _extract(session: Session, ref: SetRef, task: Task, outcome: Outcome) -> None:
    async with opened(session, ref) as open_set:
        waiting = await _waiting(open_set, task)
    outcome["sources"] = []
    if waiting:
        how = ExtractionOptions(**waiting[0].pending or {})
        alike = [source for source in waiting if source.pending == waiting[0].pending]
        # If there is no such model, these are the texts that failed.
        outcome["sources"] = [source.id for source in alike]
        model = session.engine.chat_model(how.model)
        sources = learning.batches(alike, model)[0]
        outcome["sources"], outcome["small_model"] = [source.id for source in sources], model.small
        extraction = await learning.propose(session, ref, open_set.settings, sources, how, model)
        outcome["proposals"] = [asdict(proposal) for proposal in extraction.proposals]
        outcome["contradicts"] = {source.id: source.contradicts for source in sources if source.contradicts}


async def _learn(open_set: OpenSet, outcome: Outcome) -> None:
    ids = outcome.get("sources", [])
    waiting = {source.id: source for source in await open_set.load(ids) if source.pending is not None}
    if len(waiting) < len(ids):
        return  # A text was erased meanwhile, and any fact may owe something to it. The rest is asked again.
    proposals = [Proposal(**{**p, "fact": Fact(**p["fact"])}) for p in outcome.get("proposals", ())]
    for number, source in enumerate(map(waiting.__getitem__, ids)):
        if "failure" in outcome:
            _keep_as_given(open_set, source)
        else:
            own = [proposal for proposal in proposals if proposal.statement == number]
            options = ExtractionOptions(**source.pending or {})
            source.contradicts = outcome.get("contradicts", {}).get(source.id, [])
            await learning.apply(open_set, source, own, options, small_model=bool(outcome.get("small_model")))


def _keep_as_given(open_set: OpenSet, source: Record) -> None:
    source.role, source.pending, source.data = ITEM, None, None
    source.metadata = {**source.metadata, "extraction_failed": True}
    timeline.set_expiry(open_set, source)
    open_set.save(source)
    open_set.tx.make_rows("extraction")
