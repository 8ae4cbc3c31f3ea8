"""One subtask with no JVM: the real runner, journal and committer, under a plain copy of Flink's state.

This does what `AgentOperator.java` does, a step at a time, so that a test chooses the order of the steps.
"""

import struct
from collections import deque
from copy import deepcopy
from dataclasses import dataclass, field

from flink_memory import Agent, InputEvent
from flink_memory.config.plan import Plan
from flink_memory.config.resources import Resources
from flink_memory.memory.txn.journal import Journal
from flink_memory.runtime.committer import Committer, Identity
from flink_memory.runtime.formats import payloads, wire
from flink_memory.runtime.runs.run import Environment
from flink_memory.runtime.runs.runner import Runner


@dataclass
class State:
    """What a checkpoint holds. `outputs` and `failures` stand for sinks that are exactly once."""

    inbox: dict = field(default_factory=dict)
    keys: dict = field(default_factory=dict)
    timers: dict = field(default_factory=dict)
    #: Encoded entries, by number.
    journal: dict = field(default_factory=dict)
    identity: bytes = b""
    outputs: list = field(default_factory=list)
    failures: list = field(default_factory=list)
    checkpoint: int = 0


class Subtask:
    def __init__(self, action, engine, options, start_id, index=0):
        agent = Agent()
        agent.add_action("act", [InputEvent], action)
        plan = Plan.of(agent, config=options)
        resources, journal = Resources(plan, engine.metrics), Journal()
        self.environment = Environment(plan, resources, engine.metrics, None, "json", journal, engine)
        self.runner = Runner(self.environment)
        self.committer = Committer(engine, journal, plan.options, start_id, index)
        self.state = State()
        #: Runs that have ended in Python, and that the operator has yet to hear of: keys and messages.
        self.results = deque()
        self._last_entry = 0
        self._last_entry_at = {}

    async def open(self, restored=None):
        state = self.state = deepcopy(restored) or State()
        await self.committer.open(Identity.decode(state.identity), state.checkpoint)
        if state.journal:
            await self.committer.recover(list(state.journal.values()), state.checkpoint)
        state.journal, state.identity = {}, self.committer.identity

    def add(self, key, kind, timestamp, arrival, payload=b""):
        self.state.inbox.setdefault(key, []).append((kind, timestamp, arrival, payload))

    def add_record(self, key, record, timestamp, arrival):
        self.add(key, wire.RECORD, timestamp, arrival, payloads.pickled_record(record))

    def fire(self, key, now):
        self.state.timers.pop(key, None)
        self.add(key, wire.EXPIRY, now, now)

    def ready(self):
        """The keys whose next run can start."""
        return [key for key in self.state.inbox if key not in dict(self.results)]

    def with_work(self):
        """The keys that have a background task, and no outcome of one waiting."""
        waiting = {
            key for key, entries in self.state.inbox.items() if wire.OUTCOME in dict(e[:2] for e in entries)
        }
        return [key for key, state in self.state.keys.items() if state[1] and key not in waiting]

    async def run(self, key, watermark=wire.NO_TIMESTAMP):
        """Run the head of a key's inbox."""
        request = wire.Request(0, key, self.state.keys.get(key, b""), *self.state.inbox[key][0], watermark)
        self.results.append((key, await self.runner.handle(request)))

    async def work(self, key, now):
        """The first half of a key's next background task. Returns its outcome, for the inbox."""
        message = await self.runner.handle(
            wire.Request(0, key, self.state.keys[key], wire.WORK, None, now, b"")
        )
        return wire.Reader(message[9:]).blob()

    def receive(self):
        """Apply the oldest result, in one step."""
        (key, message), state = self.results.popleft(), self.state
        run = _finished(message)
        state.inbox[key].pop(0)
        if not state.inbox[key]:
            del state.inbox[key]
        _update(state.keys, key, run.state, same=None, none=b"")
        _update(state.timers, key, run.timer, same=wire.SAME_TIMER, none=wire.NO_TIMER)
        if run.entry:
            state.journal[run.entry_number], self._last_entry = run.entry, run.entry_number
        state.outputs += run.outputs
        state.failures += [run.failure] if run.failure else []
        return run

    def snapshot(self, checkpoint):
        self._last_entry_at[checkpoint] = self._last_entry
        self.state.checkpoint = checkpoint
        return deepcopy(self.state)

    async def notify(self, checkpoint):
        through = self._last_entry_at[checkpoint]
        await self.committer.commit(through, checkpoint, durable=True)
        self.state.identity = self.committer.identity
        self.state.journal = {n: entry for n, entry in self.state.journal.items() if n > through}


def _update(values, key, value, *, same, none):
    if value == none:
        values.pop(key, None)
    elif value != same:
        values[key] = value


def _finished(message):
    """As `Protocol.Finished.read`."""
    head = struct.Struct(">Bqqq")
    _, _, entry_number, timer = head.unpack_from(message)
    rest = memoryview(message)[head.size :]

    def number():
        nonlocal rest
        value, rest = int.from_bytes(rest[:4], "big", signed=True), rest[4:]
        return value

    def blob():
        nonlocal rest
        if (size := number()) < 0:
            return None
        data, rest = bytes(rest[:size]), rest[size:]
        return data

    state, entry, failure = blob(), blob(), blob()
    return wire.Finished(state, entry, entry_number, [blob() for _ in range(number())], failure, timer)
