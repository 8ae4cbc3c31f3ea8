"""A job that a test steps by hand: runs, checkpoints and restores, through the real runner and committer."""

import asyncio
import itertools
from concurrent.futures import Future
from contextlib import contextmanager

import msgpack

from flink_memory import Agent, InputEvent
from flink_memory.config.plan import Plan
from flink_memory.config.resources import Resources
from flink_memory.loop import LOOP, Lease, wait
from flink_memory.memory.txn.commit import commit
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.journal import Entry, Journal
from flink_memory.memory.txn.transaction import Task
from flink_memory.memory.types.keys import canonical_key
from flink_memory.memory.types.times import to_micros
from flink_memory.runtime.formats import wire
from flink_memory.runtime.formats.key_state import KeyState
from flink_memory.runtime.formats.payloads import pickled_record
from flink_memory.runtime.runs.run import Environment
from flink_memory.runtime.runs.runner import OUTCOME_FORMAT
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.stores.filters import All
from flink_memory.testing import HashingEmbedder
from flink_memory.testing.subtask import Subtask
from tests.conftest import day


def millis(moment):
    return to_micros(moment) // 1000


def new_subtask(action, engine, options, start_id, index=0):
    """The harness's subtask, for an action that is not pickled and an engine that the test has made."""
    agent = Agent()
    agent.add_action("act", [InputEvent], action)
    plan = Plan.of(agent, config=options)
    resources = Resources(plan, engine.metrics)
    return Subtask(
        Environment(plan, resources, engine.metrics, None, "json", Journal(), engine), start_id, index
    )


class Crash(Exception):
    pass


class WatchedStore(EmbeddedQdrant):
    """Lets a test act between two calls of the store, or end the process in the middle of a write."""

    def __init__(self, path):
        super().__init__(path)
        #: By method name, a coroutine function to run once: `before` the call, or `after` it.
        self.before, self.after = {}, {}
        #: How many more points can be written before a crash.
        self.fuse = None

    async def _watched(self, name, call):
        if hook := self.before.pop(name, None):
            await hook()
        result = await call()
        if hook := self.after.pop(name, None):
            await hook()
        return result

    async def write(self, points):
        if self.fuse is not None:
            allowed, self.fuse = self.fuse, self.fuse - len(points)
            if self.fuse < 0:
                await super().write(points[:allowed])
                raise Crash
        await self._watched("write", lambda: EmbeddedQdrant.write(self, points))

    async def remove(self, where):
        if self.fuse == 0:
            raise Crash
        await super().remove(where)

    async def get(self, ids, **options):
        return await self._watched("get", lambda: EmbeddedQdrant.get(self, ids, **options))

    async def count(self, where):
        return await self._watched("count", lambda: EmbeddedQdrant.count(self, where))

    async def nearest(self, *arguments):
        return await self._watched("nearest", lambda: EmbeddedQdrant.nearest(self, *arguments))

    async def scan(self, where, **options):
        async def pages():
            return [page async for page in EmbeddedQdrant.scan(self, where, **options)]

        for page in await self._watched("scan", pages):
            yield page


class SimulatedJob:
    """`options` are those of a job file's `agent:` section."""

    def __init__(self, folder, model, embedder=None, *, store=None, options=None, name="default"):
        self._lease = Lease()
        self.store = store or WatchedStore(folder)
        self.engine = Engine(name, self.store, embedder or HashingEmbedder(), lambda _: model)
        self.engine.max_retries = 0
        self._options = {"max-retries": 0, "error-handling-strategy": "dead-letter", **(options or {})}
        self._checkpoints, self._starts = itertools.count(1), itertools.count()
        self.action = None
        self.restore(None)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        wait(self.store.close())
        self._lease.release()

    @property
    def journal(self):
        return self.subtask.environment.journal

    @property
    def state(self):
        return self.subtask.state

    async def _act(self, event, ctx):
        await self.action(ctx)

    async def asend(self, action, key="ada", at=None, arrival=None, watermark=None):
        """Run a coroutine function of the context, for a record that arrives at its own time."""
        self.action, at = action, at or day(0)
        self.subtask.add(
            canonical_key(key), wire.RECORD, millis(at), millis(arrival or at), pickled_record(None)
        )
        return await self._run_head(key, millis(watermark) if watermark else wire.NO_TIMESTAMP)

    async def _run_head(self, key, watermark=wire.NO_TIMESTAMP):
        await self.subtask.run(canonical_key(key), watermark)
        return self.subtask.receive()

    @contextmanager
    def context(self, key="ada", at=None, **times):
        """A run whose action is the body of the `with` block."""
        begun, ended = Future(), Future()

        async def action(ctx):
            begun.set_result(ctx)
            await asyncio.wrap_future(ended)

        running = asyncio.run_coroutine_threadsafe(self.asend(action, key, at, **times), LOOP)
        running.add_done_callback(lambda _: begun.done() or begun.set_exception(running.exception()))
        ctx = begun.result()
        try:
            yield ctx
        except BaseException:
            ended.set_exception(Crash())
            running.result()
            raise
        ended.set_result(None)
        assert running.result().failure is None

    @contextmanager
    def run(self, key="ada", at=None, **times):
        with self.context(key, at, **times) as ctx:
            yield ctx.long_term_memory

    @contextmanager
    def using(self, name, key="ada", at=None, **options):
        """A run that needs one set."""
        with self.run(key, at) as memory:
            yield memory.get_memory_set(name, **options)

    def key_state(self, key="ada"):
        return KeyState.decode(self.state.keys.get(canonical_key(key), b""))

    def timer(self, key="ada"):
        """When the key's timer is due, in milliseconds."""
        return self.state.timers.get(canonical_key(key))

    def tasks(self, key="ada"):
        return list(self.key_state(key).tasks)

    def prepare(self, key="ada"):
        outcome = wait(self.subtask.work(canonical_key(key), self._clock(key)))
        _, task, outcome = msgpack.unpackb(outcome)
        return Task(*task), outcome

    def finish(self, task, outcome, key="ada"):
        payload = msgpack.packb((OUTCOME_FORMAT, task, outcome))
        self.subtask.add(canonical_key(key), wire.OUTCOME, None, self._clock(key), payload)
        return wait(self._run_head(key))

    def _clock(self, key):
        return self.key_state(key).now // 1000

    def work(self, key="ada"):
        while self.tasks(key):
            self.finish(*self.prepare(key), key)

    def expire(self, at, key="ada"):
        """The key's timer fires. Returns how many points that erased."""
        self.subtask.fire(canonical_key(key), millis(at))
        entry = wait(self._run_head(key)).entry
        return len(Entry.decode(entry).changes) if entry else 0

    def snapshot(self):
        return self.subtask.snapshot(next(self._checkpoints))

    async def anotify(self, snapshot):
        """The news that a checkpoint has completed."""
        await self.subtask.notify(snapshot.checkpoint)

    def checkpoint(self):
        snapshot = self.snapshot()
        wait(self.anotify(snapshot))
        return snapshot

    def restore(self, snapshot, allow_mismatch=False):
        """A new submission: from a checkpoint, or with None a fresh start."""
        options = self._options | {"allow-store-mismatch": allow_mismatch}
        subtask = new_subtask(self._act, self.engine, options, f"start {id(self)} {next(self._starts)}")
        wait(subtask.open(snapshot))
        self.subtask = subtask

    async def acommit(self, snapshot):
        await commit(self.store, [Entry.decode(data) for data in snapshot.journal.values()])

    def zombie_commits(self, snapshot):
        """The writes of a subtask that was given up for dead just after it had checked its claim."""
        wait(self.acommit(snapshot))

    def stored_points(self):
        async def points():
            return [point async for page in self.store.scan(All()) for point in page]

        return wait(points())

    def stored_text(self):
        return "\n".join(point.body for point in self.stored_points())


async def has_found_forgotten(outside):
    """One look of the job's poll."""
    async for _ in outside.look(for_forgotten=True):
        pass
    return bool(outside.forgotten)
