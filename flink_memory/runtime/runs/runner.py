"""Takes one inbox entry to its result: with a deadline, with retries, and whole or not at all."""

from __future__ import annotations

import asyncio
import logging

import msgpack

from flink_memory.api.events import InputEvent, TimerEvent
from flink_memory.errors import (
    ConfigError,
    DiskFullError,
    InputError,
    RestoreError,
    StoreError,
    StoreUnavailableError,
    is_outage,
)
from flink_memory.loop import LOOP
from flink_memory.memory.storage.ids import owner_of
from flink_memory.memory.txn.journal import Entry
from flink_memory.memory.txn.transaction import Task
from flink_memory.memory.types.keys import key_value
from flink_memory.memory.types.timers import NEVER, Timer
from flink_memory.memory.types.times import to_datetime
from flink_memory.memory.writing import announcing, background, rereading
from flink_memory.models.base import VectorSizeError
from flink_memory.runtime.formats import payloads, wire
from flink_memory.runtime.formats.key_state import KeyState
from flink_memory.runtime.formats.wire import Finished, Request, Worked
from flink_memory.runtime.runs import failures, retention, take_up, timers
from flink_memory.runtime.runs.failures import RunTimeoutError
from flink_memory.runtime.runs.key_types import KeyTypeError
from flink_memory.runtime.runs.outage import Outage, Waiter
from flink_memory.runtime.runs.run import Environment, Run
from flink_memory.runtime.standing import rows

log = logging.getLogger(__name__)

#: The version of a background outcome's bytes, as written by this release.
OUTCOME_FORMAT = 1
_NOT_RETRIED = (InputError, ConfigError, StoreError)


class JobFailure(Exception):
    """Fails the job, with this text and no more."""

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        #: Whether a restart would only meet it again.
        self.lasting = lasting


class Runner:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._options = options = environment.plan.options
        self._store_outage = Outage("store", options.commit_timeout, environment.metrics)
        self._model_outage = Outage("model", options.model_outage_timeout, environment.metrics)
        self._fails_the_job = options.error_handling_strategy == "fail"
        self.closing = False

    async def handle(self, request: Request) -> Finished | Worked:
        """The message for Java. Nothing awaits between a run's journal entry and the return."""
        timer = timers.run_before(request)
        message = await self._retrying(timer or request)
        if isinstance(message, Finished):
            after = request.state if message.state is None else message.state
            message.alarms = timers.alarms(request.state, after)
            if timer:
                message.of_timer, message.timestamp = True, timer.timestamp
        return message

    async def _retrying(self, request: Request) -> Finished | Worked:
        failed, puts_off = 0, False
        given_up: background.Outcome | None = None
        store, model = Waiter(self._store_outage), Waiter(self._model_outage)
        while True:
            run = Run(self._environment, request, puts_off_failures=puts_off)
            try:
                message = await self._attempt(run, request, given_up)
            except BaseException as error:
                run.abandon()
                if self.closing:
                    raise
                # An outage is not the record's fault, so it costs no retry, and sets no record aside.
                if isinstance(error, StoreUnavailableError):
                    if await store.wait(error):
                        continue
                    raise JobFailure(f"{error} It has been down for longer than commit-timeout.") from None
                if is_outage(error):
                    if await model.wait(error):
                        continue
                    if not model.others_are_served:
                        raise JobFailure(
                            f"{error} This has lasted for longer than model-outage-timeout. No record was "
                            "set aside for it: the job can go on from its last checkpoint."
                        ) from None
                failed += 1
                if failed > self._options.max_retries or isinstance(error, _NOT_RETRIED) or is_outage(error):
                    if run.extraction_failed and not puts_off and self._fails_the_job:
                        # One key's text must not stop the job for good, so it waits for a background task.
                        puts_off = True
                        continue
                    if given_up or not _is_task(request) or isinstance(error, StoreError | RestoreError):
                        return self._give_up(request, error, failed)
                    # One more attempt, which asks no model, notes the failure on the texts that caused it.
                    given_up = background.failed(error)
                    continue
                self._environment.metrics.count("runs.retries")
                await asyncio.sleep(min(0.1 * 2**failed, 10))
            else:
                store.succeeded()
                model.succeeded()
                return message

    async def _attempt(
        self, run: Run, request: Request, given_up: background.Outcome | None
    ) -> Finished | Worked:
        """On its deadline, a blocking action's thread goes on, but its handles refuse every call."""
        task = asyncio.current_task()
        assert task is not None
        deadline = LOOP.call_later(self._options.run_timeout, task.cancel)
        try:
            if await self._was_read(request):
                return self._journaled(Finished(passed_over=True), request, None)
            await run.begin()
            if request.kind == wire.WORK:
                return Worked(await self._prepare(run, given_up))
            finished = Finished(outputs=run.outputs)
            await retention.expire(run, request, self._options)
            if request.kind == wire.RECORD:
                run.source, payload = payloads.split_source(request.payload)
                record = payloads.decode_record(payload)
                run.note_offset(record)
                await run.dispatch(InputEvent(record, run.source))
            elif request.timer:
                finished.failure = await self._fire(run, request, request.timer, given_up)
            elif request.kind == wire.OUTCOME:
                finished.failure = await self._apply(run, request, given_up)
            elif request.kind == wire.TAKE_UP:
                finished.restated, stale = await take_up.take_up(run, request)
                finished.failure = self._failure(request, stale, take_up.STALE_ROWS, "") if stale else None
            entry = await run.finish()
        except asyncio.CancelledError:
            if self.closing or LOOP.time() < deadline.when() - 0.01:
                raise
            if hasattr(task, "uncancel"):
                task.uncancel()
            raise RunTimeoutError(
                f"The run took longer than run-timeout, {self._options.run_timeout:g} s."
            ) from None
        finally:
            deadline.cancel()
        if (state := run.state.encode()) != request.state:
            finished.state = state
        finished.changes = run.changes
        finished.timer = retention.timer(run, request, self._options)
        return self._journaled(finished, request, entry)

    async def _was_read(self, request: Request) -> bool:
        engine, journal = self._environment.engine, self._environment.journal
        reading = request.row and self._environment.readings.get(request.row.table)
        if not (engine and reading and request.kind == wire.RECORD):
            return False
        return await rows.was_read(engine, journal, reading, request)

    def _journaled(self, finished: Finished, request: Request, entry: Entry | None) -> Finished:
        """A table's row is marked as read even if it has left no memory."""
        if request.marks and (engine := self._environment.engine):
            entry = entry or Entry(owner_of(engine.job, request.key), [], [], [], engine.encoder.vectors_name)
            entry.changes += request.marks
        if entry:
            finished.entry = entry.encode()
            finished.entry_number = self._environment.journal.append(entry)
        return finished

    async def _fire(
        self, run: Run, request: Request, task: Task, given_up: background.Outcome | None
    ) -> bytes | None:
        """The timer may have gone with a key that was forgotten. Returns an entry for the failure output."""
        if timer := run.state.timers.pop(task, None):
            run.note_offset(None)
            await run.dispatch(TimerEvent(task.set_name, to_datetime(timer.time), timer.payload))
        elif run.state.memory_timers.pop(task, None) and run.has_memory:
            if task.kind == timers.DATE:
                run.announce_at(await announcing.dated_facts(run.transaction()))
            else:
                # Both halves are in one run, so the key's next record finds the facts, even in a backfill.
                task = task if task.kind == rereading.REREAD else Task(background.READ, task.set_name)
                outcome = given_up or await background.prepare(run.transaction(), task)
                return await self._finish(run, request, task, outcome)
        return None

    async def _prepare(self, run: Run, given_up: background.Outcome | None) -> bytes:
        if not run.state.tasks or not self._environment.engine:
            return msgpack.packb((OUTCOME_FORMAT, None, {}))
        task = next(iter(run.state.tasks))
        outcome = given_up or await background.prepare(run.transaction(), task)
        return msgpack.packb((OUTCOME_FORMAT, task, outcome))

    async def _apply(self, run: Run, request: Request, given_up: background.Outcome | None) -> bytes | None:
        """Returns an entry for the failure output, if the task's model gave nothing usable."""
        version, task, outcome = msgpack.unpackb(request.payload)
        if version > OUTCOME_FORMAT:
            raise RestoreError(f"This task has format {version}, from a later flink-memory. Upgrade to it.")
        if not self._environment.engine:
            run.state.tasks.clear()
        if task is None or Task(*task) not in run.state.tasks:
            return None
        return await self._finish(run, request, Task(*task), given_up or outcome)

    async def _finish(
        self, run: Run, request: Request, task: Task, outcome: background.Outcome
    ) -> bytes | None:
        problem = await background.finish(run.transaction(), task, outcome)
        return self._failure(request, None, problem, "") if problem else None

    def _give_up(self, request: Request, error: BaseException, attempts: int) -> Finished | Worked:
        trace = failures.user_traceback(error)
        if isinstance(error, StoreError | RestoreError | KeyTypeError):
            lasting = isinstance(error, DiskFullError | VectorSizeError | KeyTypeError)
            raise JobFailure(str(error), lasting=lasting)
        if request.kind != wire.RECORD and not (request.timer and request.timer.kind == timers.ACTION):
            return self._drop_task(request, error)
        if self._fails_the_job:
            raise JobFailure(
                f"{trace}\nA run of agent {self._environment.plan.name!r} failed, in {attempts} attempt(s). "
                "To send such records to the failure output and go on, set "
                "agent.error-handling-strategy: dead-letter."
            )
        log.warning("A run failed with %s. Its record goes to the failure output.", type(error).__name__)
        self._environment.metrics.count("runs.failed")
        if request.timer:
            state = KeyState.decode(request.state)
            timer = {"timer": request.timer.set_name, "payload": state.timers.pop(request.timer).payload}
            return Finished(
                state.encode(), failure=self._failure(request, timer, failures.summary(error), trace)
            )
        record = payloads.failed_record(request.payload)
        failure = self._failure(request, record, failures.summary(error), trace)
        return self._journaled(Finished(failure=failure), request, None)

    def _drop_task(self, request: Request, error: BaseException) -> Finished | Worked:
        """Background work never fails the job. A timer takes up the texts that it leaves unread."""
        state = KeyState.decode(request.state)
        if request.kind == wire.WORK:
            task = next(iter(state.tasks), None)
            return Worked(msgpack.packb((OUTCOME_FORMAT, task, background.failed(error))))
        self._environment.metrics.count("background.failures")
        log.warning("Background work failed with %s.", type(error).__name__)
        if request.kind == wire.OUTCOME and (named := msgpack.unpackb(request.payload)[1]):
            state.tasks.pop(task := Task(*named), None)
        elif task := request.timer:
            del state.memory_timers[task]
        if task and _is_task(request):
            later = Timer(NEVER, 1000 * request.arrival + retention.RETRY_AFTER)
            state.memory_timers[Task(rereading.REREAD, task.set_name)] = later
        failure = self._failure(request, None, f"Background work failed. {failures.summary(error)}", "")
        timer = retention.retry_timer(request)
        return Finished(state.encode(), failure=failure, timer=timer)

    def _failure(self, request: Request, record: object, error: str, trace: str) -> bytes:
        failure = {
            "key": None if request.payload[:1] == payloads.MALFORMED else key_value(request.key),
            "record": record,
            "timestamp": request.timestamp,
            "error": error.encode(errors="replace").decode(),
            "traceback": trace.encode(errors="replace").decode(),
        }
        return payloads.encode_output(failure, self._environment.output)


def _is_task(request: Request) -> bool:
    """Whether it is to read texts or to compact."""
    if request.timer:
        return request.timer.kind not in (timers.ACTION, timers.DATE)
    return request.kind in (wire.WORK, wire.OUTCOME)
