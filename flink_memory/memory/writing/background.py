"""Work that outlives a run: out-of-band extraction, the reading of a conversation, and compaction.

A task has two halves. `prepare` reads and asks the model, beside the key's later runs. `finish` is a run
of its own, which checks the outcome against the memory as it then stands.
"""

from __future__ import annotations

import logging
from dataclasses import asdict, replace
from functools import partial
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
from flink_memory.memory.storage.records import HELD, ITEM, PENDING, SOURCE, UNREAD, Record
from flink_memory.memory.txn.open_set import OpenSet, SetRef, change, opened
from flink_memory.memory.txn.transaction import Session, Task
from flink_memory.memory.types.facts import Fact, Proposal
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.writing import compaction, conversations, learning, rereading
from flink_memory.memory.writing.compaction import Summary
from flink_memory.memory.writing.learning import ExtractionOptions
from flink_memory.memory.writing.rereading import REREAD

log = logging.getLogger(__name__)

EXTRACT = "extract"
COMPACT = "compact"
READ = "read a conversation"
#: The counts of texts whose extraction has failed, and of the later tries that read one and that failed.
TEXTS_FAILED, TEXTS_REREAD = "extractions.texts_failed", "extractions.texts_reread"
REREADS_FAILED = "extractions.rereads_failed"

#: Plain data, since it waits in the key's inbox. It has `failure` if the model gave nothing usable.
Outcome = dict[str, Any]


async def prepare(session: Session, task: Task, *, retry: bool = True) -> Outcome:
    """A failure of the model is an outcome, except for an outage that the caller will wait out.

    A text that is read again gets one try, and holds nothing up: it may itself be what makes a server fail.
    """
    engine, retry = session.engine, retry and task.kind != REREAD
    ref = _ref(session, task)
    outcome: Outcome = {}
    tries = engine.max_retries + 1 if retry else 1
    retrying = AsyncRetrying(
        # A model that is unavailable has used its own retries, and ours would multiply them.
        retry=retry_if_exception_type(ModelError) & retry_if_not_exception_type(ModelUnavailableError),
        stop=stop_after_attempt(tries),
        wait=wait_random_exponential(0.2, 10),
        reraise=True,
    )
    try:
        async for attempt in retrying:
            with attempt:
                if task.kind == COMPACT:
                    outcome["summaries"] = [asdict(s) for s in await compaction.summarise(session, ref)]
                else:
                    await _extract(session, task, outcome, attempt.retry_state.attempt_number == tries)
    except (StoreError, RunClosedError):
        raise
    except Exception as error:
        if retry and engine.waits_for_models and is_outage(error):
            raise
        outcome |= failed(error) | {"outage": is_outage(error)}
    return outcome


def failed(error: BaseException) -> Outcome:
    """The outcome of a task that has given nothing. It counts against the texts whose turn it is."""
    # Only our own errors are known to quote no memory.
    return {"failure": type(error).__name__ + (f": {error}" if isinstance(error, FlinkMemoryError) else "")}


async def finish(session: Session, task: Task, outcome: Outcome) -> str | None:
    """Apply an outcome, and see that the rest gets done. Returns what to tell the failure output, if any."""

    async def apply(open_set: OpenSet) -> int:
        open_set.tx.tasks.pop(task, None)
        if task.kind == COMPACT:
            await _apply_summaries(open_set, outcome)
            settled = 0
        else:
            settled = await _settle(open_set, task, outcome)
            # A client has no timer from its forerunner, and may be closed before a new one fires.
            at_once = task.kind == REREAD or open_set.tx.outside
            await _go_on(open_set, reread_at_once=at_once and not outcome.get("outage"))
        if not (task.kind == COMPACT and "failure" in outcome) and await compaction.needed(open_set):
            open_set.tx.tasks[Task(COMPACT, task.set_name)] = None
        return settled

    return _report(session, task, outcome, await change(session, _ref(session, task), apply))


async def take_up(open_set: OpenSet) -> None:
    """Set the tasks and timers for all of a set's `UNREAD` texts, as a job must that has no state."""
    await rereading.make_due(open_set)
    await _go_on(open_set, reread_at_once=True)


async def compact_now(session: Session, set_name: str) -> None:
    """Compact while the caller waits. A failure leaves the items as they are, and is not the caller's."""
    task = Task(COMPACT, set_name)
    while True:
        outcome = await prepare(session, task, retry=False)
        try:
            await change(session, _ref(session, task), partial(_apply_summaries, outcome=outcome))
        except ModelError as error:
            outcome = failed(error)
        if _report(session, task, outcome, 0) or not outcome.get("summaries"):
            return


def _report(session: Session, task: Task, outcome: Outcome, texts: int) -> str | None:
    """Count and log an outcome that has been applied to so many texts. Returns a failure that is news."""
    metrics = session.engine.metrics
    metrics.totals |= {TEXTS_FAILED, TEXTS_REREAD, REREADS_FAILED}
    if "failure" not in outcome:
        if task.kind == REREAD:
            metrics.count(TEXTS_REREAD, texts)
        return None
    if task.kind == COMPACT:
        left = "The items stay as they are."
    elif texts:
        left = f"The facts of {texts} text(s) are missing until a later try succeeds."
    else:
        return None
    problem = f"A task to {task.kind} in set {task.set_name!r} failed. {left} {outcome['failure']}"
    metrics.count("background.failures")
    log.warning("%s", problem)
    if task.kind == REREAD:
        metrics.count(REREADS_FAILED, texts)
        return None
    metrics.count(TEXTS_FAILED, texts)
    return problem


def _ref(session: Session, task: Task) -> SetRef:
    """A task never makes a set, so the settings that it would get do not matter."""
    return SetRef(task.set_name, session.engine.settings(task.set_name))


async def _apply_summaries(open_set: OpenSet, outcome: Outcome) -> None:
    await compaction.apply(open_set, [Summary(**summary) for summary in outcome.get("summaries", ())])


async def _go_on(open_set: OpenSet, *, reread_at_once: bool) -> None:
    tx = open_set.tx
    if not await tx.count(open_set.visible & UNREAD):
        return
    if await tx.count(open_set.visible & PENDING):
        tx.tasks[Task(EXTRACT, open_set.name)] = None
    if not tx.outside and await _next_texts(open_set, READ):
        conversations.read_next(tx, open_set.name)
    await rereading.set_timer(open_set, at_once=reread_at_once)


async def _next_texts(open_set: OpenSet, kind: str) -> list[Record]:
    """The oldest text that waits for this kind of task, with those that may share its call."""
    if kind == REREAD:
        return await rereading.next_due(open_set)
    waiting = await open_set.find(open_set.visible & (PENDING if kind == EXTRACT else HELD))
    if kind == READ and (going := conversations.open_one(open_set.tx, open_set.name)):
        waiting = [text for text in waiting if (text.pending or {})["conversation"] != going.id]
    alike = [text for text in waiting if text.pending == waiting[0].pending]
    return alike[:1] if alike and "alone" in (alike[0].pending or {}) else alike


async def _extract(session: Session, task: Task, outcome: Outcome, last_try: bool) -> None:
    ref = _ref(session, task)
    async with opened(session, ref) as open_set:
        texts = await _next_texts(open_set, task.kind)
    # If there is no such model, these are the texts that failed.
    outcome["sources"] = [text.id for text in texts]
    if not texts:
        return
    how = ExtractionOptions(**texts[0].pending or {})
    model = session.engine.chat_model(how.model)
    texts = learning.batches(texts, model)[0]
    outcome["sources"], outcome["small_model"] = [text.id for text in texts], model.small
    # Context is given up last: after the retries, and after the texts have been read one by one.
    extraction = await learning.propose(
        session, ref, open_set.settings, texts, how, model, go_on_after=lambda _: last_try and len(texts) == 1
    )
    outcome["proposals"] = [asdict(proposal) for proposal in extraction.proposals]
    outcome["contradicts"] = {text.id: text.contradicts for text in texts if text.contradicts}
    outcome["wording"] = _wording(texts)


def _wording(texts: list[Record]) -> str:
    return digest(*(text.text for text in texts))


async def _settle(open_set: OpenSet, task: Task, outcome: Outcome) -> int:
    """Returns how many texts were learned from, or after a failure how many were put off."""
    if "sources" in outcome:
        found = {
            text.id: text for text in await open_set.load(outcome["sources"]) if text.pending is not None
        }
        texts = [found[i] for i in outcome["sources"] if i in found]
        # If a text was erased or corrected meanwhile, any fact may owe something to it. All are asked again.
        if len(texts) < len(outcome["sources"]) or outcome.get("wording") not in (None, _wording(texts)):
            return 0
    else:
        texts = await _next_texts(open_set, task.kind) if "failure" in outcome else []
    if "failure" not in outcome:
        await _learn(open_set, texts, outcome)
    elif len(texts) > 1 and not outcome.get("outage"):
        # One of them may be at fault, and must not cost the others their facts.
        for text in texts:
            text.pending = {**(text.pending or {}), "alone": True}
            open_set.save(text)
        return 0
    else:
        for text in texts:
            rereading.put_off(open_set, text)
    return len(texts)


async def _learn(open_set: OpenSet, texts: list[Record], outcome: Outcome) -> None:
    proposals = [Proposal(**{**p, "fact": Fact(**p["fact"])}) for p in outcome.get("proposals", ())]
    for number, text in enumerate(texts):
        own = [proposal for proposal in proposals if proposal.statement == number]
        options = ExtractionOptions(**text.pending or {})
        text.contradicts = outcome.get("contradicts", {}).get(text.id, [])
        if text.role == ITEM:
            text.metadata = {name: value for name, value in text.metadata.items() if name != rereading.MARK}
        source = replace(text, role=SOURCE)
        await learning.apply(open_set, source, own, options, small_model=bool(outcome.get("small_model")))
        # Somebody has pinned or edited it while it was listed, so it stays listed.
        if text.role == ITEM and (text.pinned or text.updated_at is not None):
            open_set.save(replace(text, pending=None, data=None))
            open_set.tx.make_rows("extraction")
