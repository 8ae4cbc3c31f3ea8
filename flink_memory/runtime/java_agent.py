"""A Java agent, as the host sees it: one async action that hands each run to Java and serves its calls.

So deadlines, retries, the failure output and the transaction are those of a Python agent. Messages are
lines of JSON. `Channel.java` sends and takes them on two threads of its own: Python never calls Java.

| To Java | From Java |
|---|---|
| `run`, handle, record, timestamp, timer | `call`, handle, number, target, method, arguments |
| `result` or `error`, handle, number, value | `done`, handle, outputs |
| `stop`, handle | `failed`, handle, kind, class, text |
"""

from __future__ import annotations

import asyncio
import itertools
import json
import queue
from dataclasses import dataclass, field
from typing import Any

from flink_memory.api.context import RunnerContext
from flink_memory.api.events import Event, InputEvent, OutputEvent, TimerEvent
from flink_memory.errors import InputError
from flink_memory.loop import LOOP
from flink_memory.runtime import java_values
from flink_memory.runtime.java_calls import Calls

_OK = b"\0"
channels: dict[int, Channel] = {}


@dataclass
class _JavaRun:
    calls: Calls
    outputs: asyncio.Future[list[str]] = field(default_factory=LOOP.create_future)
    serving: set[asyncio.Task[None]] = field(default_factory=set)


class Channel:
    """One subtask's messages. `send` and `take` are for Java's threads; the rest runs on the loop."""

    def __init__(self) -> None:
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._runs: dict[int, _JavaRun] = {}
        self._handles = itertools.count()

    def send(self, data: bytes) -> bytes:
        LOOP.call_soon_threadsafe(self._receive, [json.loads(line) for line in data.splitlines()])
        return b""

    def take(self, _: bytes) -> bytes:
        """Waits briefly, so that Java can notice when it is time to close."""
        try:
            messages = [self._outbox.get(timeout=0.1)]
        except queue.Empty:
            return b""
        while not self._outbox.empty():
            messages.append(self._outbox.get())
        return b"".join(messages)

    async def action(self, event: Event, ctx: RunnerContext) -> None:
        """Every attempt has a new handle, so a thread that outlives its attempt can change nothing."""
        record = timer = None
        if isinstance(event, TimerEvent):
            timer = java_values.to_java([event.name, event.time, *event.payload])
        elif not isinstance(record := InputEvent.from_event(event).input, str):
            raise InputError("The restored state holds a record of a Python agent, which Java cannot read.")
        handle = next(self._handles)
        run = self._runs[handle] = _JavaRun(Calls(ctx))
        try:
            self._post("run", handle, record, ctx.timestamp, timer)
            outputs = await run.outputs
        except asyncio.CancelledError:
            self._post("stop", handle)
            raise
        finally:
            del self._runs[handle]
            for task in run.serving:
                task.cancel()
        for output in outputs:
            ctx.send_event(OutputEvent(output))

    def _post(self, *message: Any) -> None:
        self._outbox.put(json.dumps(message).encode() + b"\n")

    def _receive(self, messages: list[list[Any]]) -> None:
        for kind, handle, *content in messages:
            run = self._runs.get(handle)
            if run is None or run.outputs.done():
                continue  # Java has ended the run, or is told to, and fails its open calls itself.
            if kind == "call":
                task = LOOP.create_task(self._serve(run.calls, handle, *content))
                run.serving.add(task)
                task.add_done_callback(run.serving.discard)
            elif kind == "done":
                run.outputs.set_result(content[0])
            else:
                run.outputs.set_exception(java_values.raised(*content))

    async def _serve(
        self, calls: Calls, handle: int, number: int, target: str, method: str, arguments: Any
    ) -> None:
        try:
            result = await calls.make(target, method, java_values.from_java(arguments))
            self._post("result", handle, number, java_values.to_java(result))
        except Exception as error:
            self._post("error", handle, number, java_values.described(error))


def call(channel: int, operation: str, data: bytes) -> bytes:
    """As `bridge.call`, for a channel."""
    if operation == "create":
        channels[channel] = Channel()
    elif operation == "close":
        channels.pop(channel, None)
    elif target := channels.get(channel):  # One thread may still be taking when the other closes.
        return _OK + getattr(target, operation)(data)
    return _OK
