"""One subtask's Python side. Java's threads call in; the runs themselves are on the process's loop."""

from __future__ import annotations

import asyncio
import functools
import gc
import os
import queue
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import orjson

from flink_memory.config.memory import build_engine
from flink_memory.config.resources import MODEL_TYPES, Resources
from flink_memory.errors import ConfigError, RunClosedError, StoreError, StoreInUseError
from flink_memory.loop import LOOP, Lease, wait
from flink_memory.memory.txn.journal import Journal
from flink_memory.metrics import Metrics
from flink_memory.runtime import code, logs, preload
from flink_memory.runtime.committer import Committer, Identity, choose_job
from flink_memory.runtime.formats import wire
from flink_memory.runtime.launch import Launch, start_of
from flink_memory.runtime.outside import Outside
from flink_memory.runtime.runs import failures, take_up
from flink_memory.runtime.runs.run import Environment
from flink_memory.runtime.runs.runner import JobFailure, Runner
from flink_memory.runtime.standing.inputs import Start
from flink_memory.runtime.standing.place import Place
from flink_memory.stores.shared import Role

T = TypeVar("T")

_REPORT_SECONDS = 1.0
#: How often the loop's lag is measured between two reports.
_PROBES = 10


class Host:
    """Each public method takes and returns bytes, and is an operation of `bridge.call`."""

    def __init__(self) -> None:
        logs.take_over()
        self._lease = Lease()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closed = False
        self._claim: code.Claim | None = None
        self._environment: Environment | None = None
        self._committer: Committer | None = None
        self._runner: Runner | None = None
        self._outside: Outside | None = None
        self._metrics = Metrics()
        self._totals_reported: dict[str, int] = {}
        self._resources: Resources | None = None
        self._start = Start()

    def start(self, data: bytes) -> bytes:
        """Load the agent and its models, and open the store. Returns the limits, and the identity."""
        reader = wire.Reader(data)
        launch, start_id = Launch.decode(reader.blob()), reader.text()
        key_groups = (reader.long(), reader.long(), reader.long())
        start, checkpoint_folder = start_of(launch, endless=bool(reader.long())), reader.text()
        restored, checkpoint, subtask = Identity.decode(reader.blob()), reader.long(), reader.long()
        self._start = start
        with preload.loading:
            plan, self._claim = launch.load(reader.text().split(os.pathsep), Path(reader.text()))
        options, has_feed = plan.options, bool(reader.long())
        self._resources = resources = Resources(plan, self._metrics)
        # A thread that is past its deadline cannot be ended, so there is room for some beside the live ones.
        pool = ThreadPoolExecutor(4 * options.max_in_flight, "flink-memory-action")
        engine = None
        if options.has_memory:
            engine = build_engine(plan, resources, choose_job(plan, restored), self._metrics, Role.JOB)
            engine.has_feed = has_feed
        self._environment = environment = Environment(
            plan, resources, self._metrics, pool, launch.output, Journal(), engine
        )
        if engine:
            place = Place(engine.store, engine.job, start, key_groups, checkpoint_folder or None)
            self._committer = Committer(engine, environment.journal, options, start_id, subtask, place)
            environment.replay, environment.readings = self._committer.replay, place.readings
            try:
                self._wait(self._committer.open(restored, checkpoint))
            except StoreInUseError as error:
                raise StoreInUseError(
                    f"{error} If this job has several TaskManagers, it needs a server."
                ) from None
        for kind, name in plan.resources:
            if kind in MODEL_TYPES and hasattr(model := resources.get(name, kind), "aprepare"):
                self._wait(model.aprepare())
        code.note_loaded()
        freeze_loaded_objects()
        self._runner = Runner(environment)
        LOOP.call_soon_threadsafe(lambda: self._spawn(self._report()))
        if engine:
            self._outside = Outside(environment, restored=checkpoint > 0)
            LOOP.call_soon_threadsafe(self._spawn, self._outside.watch(self._outbox.put))
        limits = {
            name: getattr(options, name)
            for name in ("max_in_flight", "max_inbox", "max_inbox_size", "max_journal_size")
        }
        embedded = bool(engine and engine.store.embedded)
        return wire.blob(orjson.dumps({**limits, "embedded_store": embedded})) + self._identity()

    def recover(self, data: bytes) -> bytes:
        """Commit restored journal entries."""
        reader = wire.Reader(data)
        checkpoint, entries = reader.long(), []
        while reader.more():
            entries.append(reader.blob())
        if self._committer is None:
            raise ConfigError(
                "The restored state has memories to commit, but the agent has no long-term memory now."
            )
        self._wait(self._committer.recover(entries, checkpoint))
        return self._identity()

    def take_up(self, data: bytes) -> bytes:
        """The keys that need an entry `TAKE_UP`. Nothing, if the state is level."""
        reader, engine = wire.Reader(data), self._environment and self._environment.engine
        has_view, view_is_new = bool(reader.long()), bool(reader.long())
        if not (engine and self._committer and (self._committer.state_is_behind or view_is_new)):
            return b""
        keys = self._wait(take_up.keys(engine, for_view=has_view))
        return wire.blobs(key.encode() for key in keys)

    def opened(self, data: bytes) -> bytes:
        """Note the subtask's place in its inputs. Returns the records that an earlier start has finished."""
        reader = wire.Reader(data)
        checkpoint, restored, report = reader.long(), orjson.loads(reader.blob()), reader.blob()
        if self._committer is None:
            return wire.blob(b"{}")
        return wire.blob(self._wait(self._committer.opened(checkpoint, restored, report)))

    def forgotten(self, data: bytes) -> bytes:
        """For each key, one byte: whether a client has forgotten it. No keys at all end the questions."""
        assert self._outside is not None
        reader, answers = wire.Reader(data), bytearray()
        while reader.more():
            answers.append(reader.text() in self._outside)
        if not answers:
            LOOP.call_soon_threadsafe(self._outside.compared.set)
        return bytes(answers)

    def edited(self, _: bytes) -> bytes:
        """For the end of a bounded input: messages with the keys whose edits the feed has yet to announce."""

        async def look(outside: Outside) -> bytes:
            with suppress(StoreError):  # The notices then wait for the next start.
                return b"".join([wire.edited(keys) async for keys in outside.look()])
            return b""

        return self._wait(look(self._outside)) if self._outside else b""

    def submit(self, data: bytes) -> bytes:
        LOOP.call_soon_threadsafe(self._start_runs, list(wire.requests(data, self._start.written_at)))
        return b""

    def announce(self, data: bytes) -> bytes:
        """Say in the store that a commit has begun. It takes what `commit` will be given."""
        reader = wire.Reader(data)
        through, checkpoint, _ = reader.long(), reader.long(), reader.long()
        if self._committer:
            self._wait(self._committer.announce(through, checkpoint, reader.blob()))
        return b""

    def commit(self, data: bytes) -> bytes:
        reader = wire.Reader(data)
        through, checkpoint, durable = reader.long(), reader.long(), bool(reader.long())
        if self._committer:
            self._wait(self._committer.commit(through, checkpoint, durable=durable, report=reader.blob()))
        return self._identity()

    def end(self, _: bytes) -> bytes:
        """For the end of an input in a job that takes no checkpoints."""
        if self._committer:
            self._wait(self._committer.end())
        return b""

    def take(self, _: bytes) -> bytes:
        """The messages that are ready. Waits briefly, so that Java can notice when it is time to close."""
        logs.pass_on()
        try:
            messages = [self._outbox.get(timeout=0.1)]
        except queue.Empty:
            return b""
        while not self._outbox.empty():
            messages.append(self._outbox.get())
        return b"".join(messages)

    def interrupt(self, _: bytes) -> bytes:
        """End every run, and whatever call another thread is waiting in."""
        wait(self._cancel())
        return b""

    def close(self, _: bytes) -> bytes:
        try:
            wait(self._cancel())
            if self._resources:
                wait(self._resources.aclose())
        finally:
            if self._environment:
                self._environment.pool.shutdown(wait=False, cancel_futures=True)
            if self._claim:
                self._claim.release()
            self._lease.release()
            logs.pass_on()
        return b""

    def _identity(self) -> bytes:
        return wire.blob(self._committer.identity if self._committer else None)

    def _start_runs(self, requests: list[wire.Request]) -> None:
        for request in requests:
            self._spawn(self._handle(request))

    def _spawn(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        if self._closed:
            coroutine.close()
            return
        task = LOOP.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        async def tracked() -> T:
            if self._closed:
                coroutine.close()
                raise RunClosedError("The subtask is closing.")
            task = asyncio.current_task()
            assert task is not None
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            return await coroutine

        return wait(tracked())

    async def _cancel(self) -> None:
        self._closed = True
        if self._runner:
            self._runner.closing = True
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)

    async def _handle(self, request: wire.Request) -> None:
        assert self._runner is not None
        try:
            message = (await self._runner.handle(request)).encode(request.ticket)
            # Ahead of the result, so that the checkpoint which holds a run has counted its model calls.
            for name in tuple(self._metrics.totals):
                if (total := self._metrics.counters[name]) != self._totals_reported.get(name):
                    self._totals_reported[name] = total
                    self._outbox.put(wire.metric(wire.COUNTER, name, total))
            self._outbox.put(message)
        except JobFailure as failure:
            self._outbox.put(wire.fatal(str(failure), lasting=failure.lasting))
        except Exception as error:
            self._outbox.put(wire.fatal(failures.user_traceback(error)))

    async def _report(self) -> None:
        while True:
            lags = []
            for _ in range(_PROBES):
                due = LOOP.time() + _REPORT_SECONDS / _PROBES
                await asyncio.sleep(_REPORT_SECONDS / _PROBES)
                lags.append(LOOP.time() - due)
                if sum(lags) > _REPORT_SECONDS:
                    break
            self._metrics.gauges["loop.lag_ms"] = 1000 * max(lags)
            if report := b"".join(self._readings()):
                self._outbox.put(report)

    def _readings(self) -> Iterator[bytes]:
        metrics = self._metrics
        for name, total in list(metrics.counters.items()):
            yield wire.metric(wire.COUNTER, name, total)
        for name, value in list(metrics.gauges.items()):
            yield wire.metric(wire.GAUGE, name, value)
        for name, samples in list(metrics.samples.items()):
            while samples:
                yield wire.metric(wire.SAMPLE, name, samples.popleft())


@functools.cache
def freeze_loaded_objects() -> None:
    """Once a process: the collector would otherwise walk all of torch and litellm, again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
