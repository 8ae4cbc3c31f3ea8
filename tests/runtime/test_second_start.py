"""Seeded histories of starts, kills, lost checkpoints and rescales. Each record must run exactly once.

The committer, the standing and the store are the real ones. `Operator` stands for the Java operator, and the
oracle is the list of what was produced.
"""

import json
import random
import uuid
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field

import pytest

from flink_memory import RestoreError
from flink_memory.config.endpoints import KafkaSource
from flink_memory.config.options import Options
from flink_memory.flink.connectors import kafka_offsets
from flink_memory.loop import Lease, wait
from flink_memory.memory.storage.changes import Change
from flink_memory.memory.txn import fencing
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.journal import Entry, Journal
from flink_memory.runtime.committer import Committer, Identity
from flink_memory.runtime.standing.inputs import Start
from flink_memory.runtime.standing.place import Place
from flink_memory.runtime.standing.standing import Standing
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.stores.filters import Scope
from flink_memory.testing import HashingEmbedder

GROUPS, PARTITIONS = 8, 2


class Killed(Exception):
    pass


class MortalStore(EmbeddedQdrant):
    writes_left = None

    async def write(self, points):
        if self.writes_left == 0:
            raise Killed
        self.writes_left = self.writes_left and self.writes_left - 1
        await super().write(points)


@dataclass(frozen=True)
class Record:
    partition: str
    offset: int
    group: int


@dataclass
class Checkpoint:
    number: int
    #: What the source and the network still hold.
    unread: list
    next_offsets: dict
    inbox: list = field(default_factory=list)
    journal: list = field(default_factory=list)
    identities: list = field(default_factory=list)


class Operator:
    def __init__(self, world, start, start_id, index, parallelism, restored):
        self.groups = [g for g in range(GROUPS) if g * parallelism // GROUPS == index]
        self.journal, self.entries, self.next = Journal(), [], {}
        place = Place(world.store, world.job, start, (self.groups[0], self.groups[-1], GROUPS), None)
        self.committer = Committer(world.engine, self.journal, world.options, start_id, index, place)
        saved = restored or Checkpoint(0, [], {}, identities=[b""])
        self.inbox = [record for record in saved.inbox if record.group in self.groups]
        journal = [(record, entry) for record, entry in saved.journal if record.group in self.groups]
        identity = Identity.decode(saved.identities[index % len(saved.identities)])
        wait(self.committer.open(identity, saved.number))
        if journal:
            wait(self.committer.recover([entry.encode() for _, entry in journal], saved.number))
        known = [(r.partition, r.offset, r.group) for r in (*self.inbox, *(r for r, _ in journal))]
        self.finished = json.loads(wait(self.committer.opened(saved.number, known, self.report())))

    def report(self, ended=False):
        waiting = {}
        for record in self.inbox:
            waiting.setdefault(record.partition, []).append([record.offset, record.group])
        return json.dumps(
            {"next": self.next, "waiting": waiting, "stateful": False, "ended": ended, "stopped": False}
        ).encode()

    def receive(self, record):
        self.next[record.partition] = record.offset + 1
        before = self.finished.get(record.partition, {"spans": [], "holes": []})
        covered = any(a <= record.group <= b and record.offset < end for a, b, end in before["spans"])
        if not covered or [record.offset, record.group] in before["holes"]:
            self.inbox.append(record)

    def finish(self, group):
        record = next(record for record in self.inbox if record.group == group)
        self.inbox.remove(record)
        entry = Entry("owner", [Change(str(uuid.uuid4()), 1, "runs", "owner", repr(record))], [], [], "")
        self.entries.append((self.journal.append(entry), record, entry))


class World:
    def __init__(self, store, seed):
        self.store, self.job, self.random, self.options = store, f"job {seed}", random.Random(seed), Options()
        self.engine = Engine(self.job, store, HashingEmbedder(4))
        wait(self.engine.open())
        wait(store.remove(Scope("runs")))
        self.topics = {topic: [[] for _ in range(PARTITIONS)] for topic in ("live", "backfill")}
        self.checkpoints, self.operators = {}, []

    def produce(self, topic):
        number = self.random.randrange(PARTITIONS)
        log = self.topics[topic][number]
        log.append(Record(f"{topic}/{number}", 2 * len(log), self.random.randrange(GROUPS)))

    def start(self, topic, *, source_start="earliest", fresh=False):
        self.topic, self.store.writes_left = topic, None
        standing = wait(Standing.load(self.store, self.job))
        source = KafkaSource("broker", (topic,), "user", start=source_start)
        zeros = dict.fromkeys(map(str, range(PARTITIONS)), 0)
        found = kafka_offsets.Topic("id", zeros, zeros)
        reading = kafka_offsets.reading(source, topic, topic, found, standing, fresh=fresh)
        start = Start({topic: reading.input}, fresh=fresh, seen=standing.start)
        restored = self.checkpoints.get(topic) if standing.overlapping([topic]) and not fresh else None
        if not restored:
            self.checkpoints.pop(topic, None)
        start_id, count = str(uuid.uuid4()), self.random.randint(1, 3)
        self.operators = [Operator(self, start, start_id, i, count, restored) for i in range(count)]
        self.number = restored.number if restored else 0
        self.unread = list(restored.unread) if restored else []
        self.next_offsets = dict(restored.next_offsets if restored else reading.offsets)

    def step(self):
        for number, log in enumerate(self.topics[self.topic]):
            self.unread += log[self.next_offsets[str(number)] :]
            self.next_offsets[str(number)] = len(log)
        operator = self.random.choice(self.operators)
        partition = f"{self.topic}/{self.random.randrange(PARTITIONS)}"
        own = [r for r in self.unread if r.group in operator.groups and r.partition == partition]
        if own and self.random.random() < 0.6:
            self.unread.remove(own[0])
            operator.receive(own[0])
        elif operator.inbox:
            operator.finish(self.random.choice(operator.inbox).group)

    def checkpoint(self, notified=1.0, ended=False):
        self.number += 1
        saved = self.checkpoints[self.topic] = Checkpoint(
            self.number, list(self.unread), dict(self.next_offsets)
        )
        for operator in self.operators:
            saved.inbox += operator.inbox
            saved.journal += [(record, deepcopy(entry)) for _, record, entry in operator.entries]
            saved.identities.append(operator.committer.identity)
        for operator in self.operators:
            if self.random.random() < notified:
                through = operator.entries[-1][0] if operator.entries else 0
                report = operator.report(ended)
                wait(operator.committer.announce(through, self.number, report))
                wait(operator.committer.commit(through, self.number, durable=False, report=report))
                operator.entries.clear()

    def drain(self):
        self.step()
        while self.unread or any(operator.inbox for operator in self.operators):
            self.step()
        self.checkpoint(ended=True)

    def runs(self):
        async def read():
            return Counter([point.body async for page in self.store.scan(Scope("runs")) for point in page])

        return wait(read())

    def produced(self):
        return Counter(repr(record) for logs in self.topics.values() for log in logs for record in log)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Lease():
        store = MortalStore(tmp_path_factory.mktemp("store") / "store")
        yield store
        wait(store.close())


@pytest.fixture
def world(store, request, monkeypatch):
    monkeypatch.setattr(fencing, "LONGEST_COMMIT", 0)  # A killed start writes nothing more.
    store.writes_left = None
    return World(store, request.node.name)


@pytest.mark.parametrize("seed", range(60))
def test_each_record_runs_once_through_any_history_of_starts(world, seed):
    chance = world.random.random
    for _ in range(6):
        topic = "live" if chance() < 0.75 else "backfill"
        try:
            world.start(topic)
        except RestoreError as refusal:
            # A refusal needs a cause. It changes nothing, and what it advises works.
            if "middle of a commit" in str(refusal):
                world.start(killed)  # noqa: F821
            else:
                assert "not yet committed when another input was read" in str(refusal)
                del world.checkpoints[topic]
                world.start(topic)
        for _ in range(world.random.randint(0, 3)):
            for _ in range(world.random.randint(0, 12)):
                world.produce(world.topic)
            for _ in range(world.random.randint(0, 40)):
                world.step()
            world.checkpoint(notified=0.8)
        killed = world.topic
        if (end := chance()) < 0.15:
            world.drain()
        elif end < 0.45:
            for _ in range(10):
                world.step()
            world.store.writes_left = world.random.randint(0, 8)
            with suppress(Killed):
                world.checkpoint()
            continue
        if end < 0.8:
            world.checkpoints.pop(killed, None)
    for topic in (killed, *world.topics):
        try:
            world.start(topic)
        except RestoreError as refusal:
            assert "not yet committed when another input was read" in str(refusal)
            del world.checkpoints[topic]
            world.start(topic)
        world.drain()
    assert world.runs() == world.produced()


def interrupted(world, writes_left=None):
    """Twenty records have been received, some have finished, and the checkpoint is gone."""
    world.start("live")
    for _ in range(20):
        world.produce("live")
    while world.step() or world.unread or not world.operators[0].entries:
        pass
    world.store.writes_left = writes_left
    with suppress(Killed):
        world.checkpoint()
    world.checkpoints.clear()


def test_a_commit_that_was_cut_short_is_refused_without_its_checkpoint(world):
    interrupted(world, writes_left=4)
    with pytest.raises(RestoreError, match=r"middle of a commit(.|\n)*--from-savepoint(.|\n)*--fresh"):
        world.start("live")


def with_an_output_and_no_change(world):
    """An operator, and its report after a record that left nothing in the journal."""
    world.start("live")
    operator = world.operators[0]
    operator.next["live/0"] = 1
    return operator.committer, operator.report()


def test_a_checkpoint_that_a_sink_failed_to_commit_is_refused_without_it(world):
    committer, report = with_an_output_and_no_change(world)
    wait(committer.announce(0, 1, report))
    with pytest.raises(RestoreError, match="middle of a commit"):
        world.start("live")


def test_two_checkpoints_that_are_announced_together_both_end(world):
    committer, report = with_an_output_and_no_change(world)
    for checkpoint in (1, 2):
        wait(committer.announce(0, checkpoint, report))
    for checkpoint in (1, 2):
        wait(committer.commit(0, checkpoint, durable=False, report=report))
    world.store.writes_left = 0  # With nothing new, the next checkpoint needs no store.
    wait(committer.announce(0, 3, report))
    wait(committer.commit(0, 3, durable=False, report=report))
    world.start("live")


def test_fresh_reads_everything_again(world):
    interrupted(world)
    before = world.runs()
    world.start("live", fresh=True)
    world.drain()
    assert before and world.runs() == before + world.produced()
