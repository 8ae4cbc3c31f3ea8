"""A job of two subtasks under random faults, compared with one plain pass over the same input."""

import itertools
import random
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from difflib import unified_diff
from pprint import pformat

import orjson

from flink_memory import LongTermMemory, ModelUnavailableError, StoreUnavailableError
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.storage import tombstones
from flink_memory.memory.storage.ids import owner_of
from flink_memory.memory.txn.commit import commit
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.fencing import FencedError, ZombieError
from flink_memory.memory.txn.journal import Entry
from flink_memory.runtime.formats import change_rows, wire
from flink_memory.runtime.formats.payloads import pickled_record
from flink_memory.runtime.outside import Outside
from flink_memory.stores.filters import AnyOf, Owner
from flink_memory.testing import HashingEmbedder, ManualClock, ScriptedChatModel
from tests.memory.job import has_found_forgotten, millis, new_subtask
from tests.simulation import workload
from tests.simulation.faults import Crash, FaultyStore
from tests.simulation.workload import COMMANDS, EDITS, KEYS
from tests.support.feed import fold, value_of

OPTIONS = {"error-handling-strategy": "dead-letter", "max-retries": 0, "tombstone-ttl": "1 h"}
PARALLELISM = 2
STEPS = 250


@dataclass
class Checkpoint:
    id: int
    #: How much of the log the source had read.
    offset: int
    states: list


def with_work(subtask):
    return list(filter(subtask.has_work, subtask.state.keys))


class Job:
    """A job with no faults. Its steps are those that `World` takes in a random order."""

    def __init__(self, name, store):
        self.name, self.store, self.clock = name, store, ManualClock()
        self.engine = self.make_engine(store, workload.answer)
        self.client = AutocommitMemory(self.make_engine(store, workload.answer), self.clock)
        self.start_id, self.offset, self.subtasks = "first start", 0, []
        self._checkpoint_ids = itertools.count(1)

    def make_engine(self, store, answer):
        model = ScriptedChatModel(answer)
        return Engine(self.name, store, HashingEmbedder(16), lambda _: model, wall_clock=self.clock)

    async def open(self, checkpoint=None):
        await self.client.engine.open()
        self.subtasks = [
            new_subtask(workload.act, self.engine, OPTIONS, self.start_id, i) for i in range(PARALLELISM)
        ]
        self.offset = checkpoint.offset if checkpoint else 0
        for index, subtask in enumerate(self.subtasks):
            await subtask.open(checkpoint and checkpoint.states[index])

    def memory(self, key):
        return LongTermMemory(self.client.session(f"s:{key}"))

    def subtask_of(self, key):
        return self.subtasks[KEYS.index(key) % PARALLELISM]

    def deliver(self, record):
        years = {"mistyped year": 25, "backfill": -1}.get(record["command"], 0)
        timestamp = millis(record["time"] + timedelta(days=365 * years))
        # The clock can go back, and a mistyped year cannot show that its record came before a `forget`.
        first_arrival = 1000 * millis(record["time"]) if years > 0 or self.clock() < record["time"] else None
        entry = timestamp, millis(self.clock()), pickled_record(record), 0, first_arrival
        self.subtask_of(record["key"]).add(f"s:{record['key']}", wire.RECORD, *entry)

    async def work(self, subtask, key):
        now = millis(self.clock())
        subtask.add(key, wire.OUTCOME, None, now, await subtask.work(key, now))

    async def drain(self):
        for subtask in self.subtasks:
            while subtask.results:
                subtask.receive()
            while subtask.state.inbox or with_work(subtask):
                for key in subtask.ready():
                    await subtask.run(key)
                    subtask.receive()
                if not subtask.state.inbox and (keys := with_work(subtask)):
                    await self.work(subtask, keys[0])

    def snapshot(self):
        number = next(self._checkpoint_ids)
        return Checkpoint(number, self.offset, [subtask.snapshot(number) for subtask in self.subtasks])

    async def settle(self):
        """Finish every run, and commit."""
        await self.drain()
        checkpoint = self.snapshot()
        for subtask in self.subtasks:
            await subtask.notify(checkpoint.id)

    async def end_input(self):
        for subtask in self.subtasks:
            subtask.pass_watermark(wire.END_OF_INPUT, millis(self.clock()))
        await self.settle()

    async def result(self, log):
        """What a run found is left out if a client has forgotten its key since: it may have come too late."""
        overtaken = forgotten_words(log, by_clients=True)
        outputs = [orjson.loads(output) for s in self.subtasks for output in s.state.outputs]
        outputs = [{n: o[n] for n in ("key", "word")} if o["word"] in overtaken else o for o in outputs]
        failures = [orjson.loads(failure) for s in self.subtasks for failure in s.state.failures]
        return {
            "outputs": sorted(outputs, key=lambda output: output["key"]),
            "set aside": sorted((failure["record"] or {}).get("word", "a task") for failure in failures),
            "memory": {key: await workload.contents(self.memory(key)) for key in KEYS},
        }

    async def points(self):
        owners = AnyOf(tuple(Owner(owner_of(self.name, f"s:{key}")) for key in KEYS))
        return [point async for page in self.store.scan(owners, whole=True) for point in page]

    async def words(self):
        return set(re.findall(r"word\d+x", " ".join(point.body for point in await self.points())))


class World(Job):
    def __init__(self, seed, store):
        super().__init__(f"seed {seed}", store)
        self.random = random.Random(seed)
        self.engine = self.make_engine(FaultyStore(store, self), self.answer)
        self.engine.has_feed = seed % 3 > 0
        #: Records and clients' edits, in the order of their times.
        self.log = []
        #: How often each kind of fault has happened.
        self.happened = Counter()
        self.faulty = False
        self.failing_store_calls = self.failing_model_calls = 0
        self.under_way, self.completed = [], None
        #: Subtasks with a completed checkpoint that they have yet to hear of, and dead ones that may wake.
        self.unnotified, self.zombies = [], []
        #: Journals that a zombie may be in the middle of writing.
        self.late_writes = []
        self.committing = False

    # Faults

    def chance(self, fault, probability):
        happens = self.faulty and self.random.random() < probability
        self.happened[fault] += happens
        return happens

    def die(self):
        for subtask in self.subtasks:
            subtask.runner.closing = True
        raise Crash

    async def before_call(self):
        if self.chance("crash before a call of the store", 0.003):
            self.die()
        if self.chance("store outage", 0.003):
            self.failing_store_calls = self.random.randint(1, 6)
        if self.faulty and self.failing_store_calls:
            self.failing_store_calls -= 1
            raise StoreUnavailableError("The store is down.")
        if self.unnotified and not self.committing and self.chance("commit during a run", 0.1):
            await self.notify()

    async def answer(self, messages):
        if self.chance("model outage", 0.1):
            self.failing_model_calls = self.random.randint(1, 6)
        if self.faulty and self.failing_model_calls:
            self.failing_model_calls -= 1
            raise ModelUnavailableError("The model is down.")
        return await workload.answer(messages)

    async def crash(self):
        self.happened["crash between steps"] += 1
        self.die()

    async def recover(self):
        """From the latest completed checkpoint, as a failover or as a new submission."""
        while True:
            self.zombies += self.unnotified
            self.under_way, self.unnotified = [], []
            if self.chance("new submission", 0.3):
                self.start_id += " again"
            with suppress(Crash):
                return await self.open(self.completed)

    async def wake_zombie(self):
        """A subtask that was given up for dead hears of a checkpoint, or finishes the writes it had begun."""
        if self.zombies and self.chance("zombie commit", 0.5):
            subtask, number = self.zombies.pop(self.random.randrange(len(self.zombies)))
            with suppress(FencedError, ZombieError):
                await self.commit(subtask, number)
        elif self.late_writes and self.chance("zombie write", 1):
            await commit(self.store, [Entry.decode(data) for data in self.random.choice(self.late_writes)])

    async def jump_clock(self):
        """Days ahead, or a minute back. A zombie does not stand still in mid-commit for `tombstone-ttl`."""
        self.happened["clock jump"] += 1
        self.clock.advance(minutes=self.random.choice([-1, 3000, 9000]))
        self.late_writes.clear()

    # The steps of a job

    def append(self, command):
        time = max([self.clock(), *(entry["time"] for entry in self.log[-1:])]) + timedelta(seconds=1)
        self.clock.set(time)
        choices = {"key": self.random.choice(KEYS), "id": self.random.choice("abc")}
        if command == "backfill" and not any(is_forget(entry, choices["key"]) for entry in self.log):
            command = "add"
        self.log.append({"command": command, "word": f"word{len(self.log)}x", "time": time, **choices})
        return self.log[-1]

    def read_on(self):
        self.offset += 1
        if "outside" not in (entry := self.log[self.offset - 1]):
            self.deliver(entry)

    async def read(self):
        if self.offset == len(self.log):
            self.append(self.random.choices(list(COMMANDS), list(COMMANDS.values()))[0])
        self.read_on()

    async def run(self):
        subtask = self.random.choice(self.subtasks)
        if ready := subtask.ready():
            key = self.random.choice(ready)
            # Records come in order, so the latest one that a key has is its watermark.
            alone = len(subtask.state.inbox[key]) == 1
            await subtask.run(key, millis(self.log[self.offset - 1]["time"]) if alone else wire.NO_TIMESTAMP)

    async def receive(self):
        if (subtask := self.random.choice(self.subtasks)).results:
            subtask.receive()

    async def background(self):
        subtask = self.random.choice(self.subtasks)
        if keys := with_work(subtask):
            await self.work(subtask, self.random.choice(keys))

    async def fire_timers(self):
        for subtask in self.subtasks:
            self.happened["expiry"] += len(subtask.due(millis(self.clock())))
            subtask.fire_due(millis(self.clock()))

    async def hear_of_edits(self):
        for subtask in self.subtasks:
            with suppress(StoreUnavailableError):
                await subtask.wake_edited(
                    millis(self.clock()), lambda key, s=subtask: self.subtask_of(key[2:]) is s
                )

    async def begin_checkpoint(self):
        self.under_way.append(self.snapshot())

    async def end_checkpoint(self):
        if (
            self.under_way
            and (checkpoint := self.under_way.pop(0))
            and not self.chance("aborted checkpoint", 0.2)
        ):
            self.complete(checkpoint)

    def complete(self, checkpoint):
        self.completed = checkpoint
        self.under_way = [later for later in self.under_way if later.id > checkpoint.id]
        self.late_writes += [list(state.journal.values()) for state in checkpoint.states]
        self.unnotified += [(subtask, checkpoint.id) for subtask in self.subtasks]

    async def notify(self):
        if self.unnotified and not self.chance("lost notification", 0.15):
            await self.commit(*self.unnotified[0])
        self.unnotified = self.unnotified[1:]

    async def commit(self, subtask, number):
        self.committing = True
        try:
            await subtask.notify(number)
        finally:
            self.committing = False

    async def edit(self):
        """A client edits a key after its records so far, whose changes may still wait in the journal.

        Those records are in a completed checkpoint, because a replay would put them after the edit. Only
        `forget` needs none of that.
        """
        if (command := self.random.choice(EDITS)) != "forget":
            await self.checkpoint_for(command)
        entry = self.append(command)
        entry["outside"] = True
        self.happened[f"{entry['command']} from outside"] += 1
        await workload.edit(self.memory(entry["key"]), entry)

    async def checkpoint_for(self, command):
        while self.offset < len(self.log):
            self.read_on()
        await self.drain()
        self.complete(self.snapshot())
        waiting = [entry for s in self.subtasks for entry in map(Entry.decode, s.state.journal.values())]
        erases = any(entry.raised or not all(change.body for change in entry.changes) for entry in waiting)
        if erases or command == "restate":
            # An erasure that the client cannot see yet would win over the edit, and so come after it. And a
            # value that it cannot see yet would stay current beside its own, as the manual says.
            for subtask, number in self.unnotified[-PARALLELISM:]:
                await self.commit(subtask, number)
            self.unnotified = []

    async def simulate(self):
        steps = {
            self.read: 14,
            self.run: 22,
            self.receive: 22,
            self.background: 4,
            self.fire_timers: 2,
            self.begin_checkpoint: 4,
            self.end_checkpoint: 5,
            self.notify: 6,
            self.crash: 1,
            self.wake_zombie: 4,
            self.jump_clock: 1.5,
            self.edit: 2,
            self.hear_of_edits: 2,
        }
        await self.open()
        self.faulty = True
        for step in self.random.choices(list(steps), list(steps.values()), k=STEPS):
            try:
                await step()
            except Crash:
                await self.recover()
        self.faulty = False
        while self.offset < len(self.log):
            self.read_on()
        await self.settle()
        await self.end_input()


async def plain_pass(name, store, log):
    job = Job(name, store)
    await job.open()
    for entry in log:
        job.clock.set(entry["time"])
        if "outside" in entry:
            await workload.edit(job.memory(entry["key"]), entry)
        else:
            job.deliver(entry)
            await job.settle()
    await job.end_input()
    return job


async def check(seed, store):
    """Raises `AssertionError` if the faults of this seed changed the result. Returns what they were."""
    world = World(seed, store)
    await world.simulate()
    plain = await plain_pass(f"plain {seed}", store, world.log)
    # The clock may have gone back since it last expired something.
    plain.clock.set(world.clock.advance(hours=1))
    got, wanted = [pformat(await job.result(world.log)).splitlines() for job in (world, plain)]
    assert got == wanted, "\n".join(unified_diff(wanted, got, "one pass", "with faults", lineterm=""))
    assert await world.words() <= await plain.words(), "the store holds text that one pass has erased"
    assert not forgotten_words(world.log) & await world.words(), "a forgotten key was learned again"
    assert unexpired(world.log, world.clock()) <= await world.words(), "a memory expired early"
    await check_feed(world, set(workload.SETS) - {"brief"})
    await check_nothing_is_left(world)
    await check_feed(world, workload.SETS)
    return world.happened


async def check_feed(world, sets):
    """Folding the feed gives the current memory. A row that a crash repeated would add an id twice."""
    if not world.engine.has_feed:
        return
    await world.hear_of_edits()
    await world.fire_timers()  # After the clock has gone back, a fact may be waiting for its date.
    await world.settle()
    rows = [change_rows.decode(row) for subtask in world.subtasks for row in subtask.state.changes]
    stored = {
        (key, name, item.id): value_of(item)
        for key in KEYS
        for name, memories in (await workload.open_sets(world.memory(key))).items()
        for item in await memories.aget()
        if name in sets
    }
    assert {at: value for at, value in fold(rows).items() if at[1] in sets} == stored, "the feed is wrong"
    made_up = [
        row["id"] for row in rows if row["kind"] == "added" and row["set"] in ("later", "talk", "brief")
    ]
    assert len(made_up) == len(set(made_up)) or any(row["cause"] == "outside" for row in rows), (
        "a row came twice"
    )
    assert not [row for row in rows if row["kind"] == "erased" and "word" in str(row)], (
        "an erasure holds text"
    )


def is_forget(entry, key):
    return (entry["command"], entry["key"]) == ("forget", key)


def forgotten_words(log, *, by_clients=False):
    """The words of the records that are dated before a `forget` of their key, from the log alone."""
    words = set()
    for at, entry in enumerate(log):
        later = log if entry["command"] == "backfill" else log[at:]
        if any(is_forget(one, entry["key"]) and ("outside" in one or not by_clients) for one in later):
            words.add(entry["word"])
    return words


def unexpired(log, now):
    """The words that `brief` must still hold, worked out from the log alone."""
    kept = {}
    for entry in log:
        if entry["command"] == "forget":
            kept = {word: key for word, key in kept.items() if key != entry["key"]}
        elif entry["command"] == "add brief" and entry["time"] + workload.RETENTION > now:
            kept[entry["word"]] = entry["key"]
    return set(kept)


async def check_nothing_is_left(world):
    """Once every key is forgotten, neither Flink's state nor the store may remember any history."""
    world.clock.advance(days=11)
    await world.fire_timers()
    await world.settle()
    expired = {entry["word"] for entry in world.log if entry["command"] == "add brief"}
    assert not expired & await world.words(), "an expired memory is still in the store"

    forgotten = Outside(world.subtasks[0].environment, restored=False)
    for key in KEYS[1:]:
        await world.memory(key).aforget()
    assert await has_found_forgotten(forgotten)
    for subtask in world.subtasks:
        for key in filter(forgotten.__contains__, list(subtask.state.keys)):
            subtask.add(key, wire.EXPIRY, None, millis(world.clock()))
    await world.settle()
    assert {key for s in world.subtasks for key in (*s.state.keys, *s.state.timers)} <= {f"s:{KEYS[0]}"}

    for _ in range(2):
        world.clock.advance(hours=2)
        world.deliver(world.append("state") | {"key": KEYS[0]})
        await world.settle()
    assert not any(map(tombstones.of_job(world.name).matches, await world.points())), "a tombstone is left"
