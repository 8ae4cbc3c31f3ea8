"""Clients that write one key at once, die halfway, or meet a rebuild. Each stands for a process."""

import asyncio
import random
import time
from collections import Counter
from contextlib import ExitStack, nullcontext, suppress

import pytest

from flink_memory import (
    BaseMemoryBlock,
    ChatMessage,
    Fact,
    InputError,
    MemoryClient,
    StoreError,
    StoreInUseError,
    StoreUnavailableError,
)
from flink_memory.chat import memory as chat
from flink_memory.loop import Lease, wait
from flink_memory.memory import autocommit
from flink_memory.memory.admin import exporting, maintenance, rebuilding
from flink_memory.memory.txn import fencing, heads, rebuilds
from flink_memory.stores.filters import All
from flink_memory.stores.memory import InMemoryStore
from flink_memory.testing import HashingEmbedder, ScriptedChatModel, facts_reply
from tests.conftest import day, values
from tests.memory.job import Crash, SimulatedJob


class Server(InMemoryStore):
    """Each request takes a seeded number of turns of the loop, and each point of one is handled by itself."""

    embedded = False

    def __init__(self, seed=0):
        super().__init__()
        self.dice, self.fuse = random.Random(seed), None

    async def pause(self):
        for _ in range(self.dice.choice([0, 0, 1, 3, 40])):
            await asyncio.sleep(0)

    async def get(self, ids, *, whole=False):
        found = []
        for one in self.dice.sample(sorted(ids), len(ids)):
            await self.pause()
            found += await super().get([one])
        return found

    async def write(self, points):
        for point in points:
            await self.pause()
            if self.fuse == 0:
                raise Crash
            self.fuse = self.fuse and self.fuse - 1
            await super().write([point])

    def text(self):
        return " ".join(point.body for point in self._matching(All()))


class Counting(HashingEmbedder):
    def __init__(self, **options):
        super().__init__(8, **options)
        self.texts = Counter()

    async def avectors(self, texts, *, query=False):
        self.texts.update([] if query else texts)
        return [self._vector(text) for text in texts]


class NoLocks(dict):
    def setdefault(self, key, lock):
        return lock


@pytest.fixture
def connect(monkeypatch):
    monkeypatch.setattr(autocommit, "_LOCKS", NoLocks())
    monkeypatch.setattr(chat, "_LOCKS", NoLocks())
    monkeypatch.setattr(rebuilding, "GRACE", 0)
    with Lease(), ExitStack() as clients:
        yield lambda store, embedder=None, model=None, **options: clients.enter_context(
            MemoryClient(store, embedder or Counting(), model, **options)
        )


def together(*calls):
    async def gather():
        return await asyncio.gather(*calls)

    return wait(gather())


def notes_of(client):
    return client.for_key("ada").get_memory_set("notes", infer=False)


@pytest.mark.parametrize("seed", range(15))
def test_rivals_leave_one_current_value_and_call_no_model_twice(connect, seed):
    store, embedder = Server(seed), Counting()
    models = [ScriptedChatModel([facts_reply(Fact("city", f"Town{n}"))]) for n in range(4)]
    sets = [connect(store, embedder, model).for_key("ada").get_memory_set("profile") for model in models]
    embedder.texts.clear()
    added = together(*(one.aadd(f"I live in Town{n}", at=day(1)) for n, one in enumerate(sets)))
    (current,) = sets[0].get()
    assert sorted(item.id for item in sets[0].history(current.id)) == sorted(ids[0] for ids in added)
    assert [len(model.calls) for model in models] == [1] * 4
    assert set(embedder.texts.values()) == {1}


@pytest.mark.parametrize("seed", range(15))
def test_an_idempotency_key_adds_once_among_rivals(connect, seed):
    store = Server(seed)
    sets = [notes_of(connect(store)) for _ in range(3)]
    first, *others = together(*(one.aadd(["a", "b"], idempotency_key="once") for one in sets))
    assert others == [first, first] and values(sets[0].get()) == ["a", "b"]


def test_a_quick_writer_does_not_starve_a_slow_one(connect, monkeypatch):
    monkeypatch.setattr(autocommit, "_PATIENCE", 20)
    store, far = Server(), Server()
    quick = notes_of(connect(store))
    far._points, far._info, far.pause = store._points, store._info, lambda: asyncio.sleep(0.002)
    slow, done = notes_of(connect(far)), asyncio.Event()

    async def hurry():
        while not done.is_set():
            await quick.aadd("quick")

    async def plod():
        try:
            for _ in range(3):
                await slow.aadd("slow")
        finally:
            done.set()

    together(hurry(), plod())
    assert values(slow.get()).count("slow") == 3


def test_a_claim_on_a_block_is_renewed_with_each_batch(connect, clock):
    store, given = Server(), []

    class Slow(Tally):
        async def _aput(self, messages):
            given.append(messages[-1].content)
            clock.advance(seconds=40)
            if len(given) < 3:
                await other.aput_messages([f"batch {len(given)} " * 40, f"last {len(given)}"])

    first, other = (
        connect(store, clock=clock).for_key("ada").chat_memory(token_limit=40, memory_blocks=[Slow()])
        for _ in range(2)
    )
    first.put_messages(["start " * 80, "last"])
    assert [text[:7] for text in given] == ["start s", "batch 1", "batch 2"]


class Tally(BaseMemoryBlock[str]):
    seen: list[str] = []  # noqa: RUF012

    async def _aget(self, messages=None, **options):
        return ""

    async def _aput(self, messages):
        await asyncio.sleep(0.001)
        self.seen.extend(message.content for message in messages)


@pytest.mark.parametrize("seed", range(6))
def test_every_chat_message_of_rivals_reaches_a_block_once_and_in_order(connect, seed):
    store = Server(seed)
    chats = [
        connect(store).for_key("ada").chat_memory(token_limit=40, memory_blocks=[Tally()]) for _ in range(3)
    ]

    async def talk(who, history):
        for n in range(8):
            await history.aput(ChatMessage("user", f"{who} says {n}"))

    together(*map(talk, "abc", chats))
    chats[0].flush()
    seen = chats[1].memory_blocks[0].seen
    assert chats[2].get_all() == [] and len(seen) == 24
    for who in "abc":
        assert [text for text in seen if text[0] == who] == [f"{who} says {n}" for n in range(8)]


@pytest.mark.parametrize("part", [1 << 20, 1000], ids=["in its head", "in parts"])
def test_a_write_is_whole_or_absent_wherever_its_client_dies(connect, monkeypatch, part):
    monkeypatch.setattr(heads, "_PART_CHARACTERS", part)
    lines, outcomes = [f"line {n}" for n in range(6)], []
    while True:
        store = Server()
        dying, other = notes_of(connect(store)), connect(store)
        store.fuse = len(outcomes)
        with suppress(Crash):
            dying.add(lines, idempotency_key="once")
            break
        store.fuse = None
        if len(outcomes) % 2:
            outcomes.append(len(notes_of(other).get()))
        else:
            outcomes.append(wait(exported(other)))
        notes_of(other).add(lines, idempotency_key="once")
        assert values(notes_of(other).get()) == lines
        other.for_key("ada").forget()
        assert '"part"' not in store.text() and '"change":""' in store.text()
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 6}


async def exported(client):
    lines = [line async for page in exporting.export(client._memory.engine, 0) for line in page]
    return sum(line.get("role") == "item" for line in lines)


def test_a_change_that_no_store_takes_does_not_block_its_key(connect):
    embedder = Counting()
    notes = notes_of(connect(Server(), embedder))
    plain, embedder._vector = embedder._vector, lambda text: plain(text) * float("nan")
    with pytest.raises(InputError, match="NaN"):
        notes.add("bad")
    embedder._vector = plain
    notes.add("good")
    assert values(notes.get()) == ["good"]


@pytest.mark.parametrize(("rivals", "error"), [(3, None), (40, "cannot tell whether")])
def test_a_winner_that_stalls_never_takes_itself_for_a_loser(connect, monkeypatch, rivals, error):
    store = Server()
    slow, *others = (notes_of(connect(store)) for _ in range(rivals + 1))
    plain = store.write

    async def stall(points):
        monkeypatch.setattr(store, "write", plain)
        await plain(points)
        for other in others:
            await other.aadd("other")

    monkeypatch.setattr(store, "write", stall)
    with pytest.raises(StoreUnavailableError, match=error) if error else nullcontext():
        slow.add("slow")
    assert Counter(values(slow.get())) == {"slow": 1, "other": rivals}


class Interrupting(Counting):
    """The new model of a reindex, which does something while it is first asked for vectors."""

    def __init__(self, meanwhile):
        super().__init__(name="new")
        self._meanwhile = [meanwhile]

    async def avectors(self, texts, *, query=False):
        if "before" in texts and self._meanwhile:
            await self._meanwhile.pop()()
        return await super().avectors(texts, query=query)


def test_a_reindex_holds_writers_off_and_then_stops_those_with_the_old_model(connect):
    store = Server()
    notes = notes_of(client := connect(store))
    notes.add("before")

    async def meanwhile():
        assert len(await notes.asearch("before")) == 1
        with pytest.raises(StoreUnavailableError, match="rebuilding"):
            await notes.aadd("during")

    new = Interrupting(meanwhile)
    assert wait(maintenance.reindex(store, new)) == 1 and not new._meanwhile
    for call in (notes.add, notes.search):
        with pytest.raises(StoreError, match="Start it again with the new model"):
            call("after")
    client.close()
    notes_of(connect(store, new)).add("after")
    assert values(notes_of(connect(store, new)).get()) == ["before", "after"]


def test_a_rebuild_finishes_a_dead_clients_write_and_refuses_a_rival(connect, monkeypatch):
    monkeypatch.setattr(rebuilds, "LEASE", 0.5)
    store = Server()
    notes = notes_of(connect(store))
    store.fuse = 2
    with pytest.raises(Crash):
        notes.add(["before", "too"])
    store.fuse = None

    async def meanwhile():
        with pytest.raises(StoreInUseError, match="Another rebuild"):
            await maintenance.reindex(store, Counting())

    new = Interrupting(meanwhile)
    assert wait(maintenance.reindex(store, new)) == 2 and not new._meanwhile


def test_the_fence_of_a_killed_rebuild_falls(connect, monkeypatch):
    store = Server()
    notes = notes_of(connect(store))
    notes.add("before")

    async def die():
        store.fuse = 0
        raise Crash

    with pytest.raises(Crash):
        wait(maintenance.reindex(store, Interrupting(die)))
    store.fuse, later = None, time.time() + rebuilds.LEASE
    with pytest.raises(StoreUnavailableError):
        notes.add("too soon")
    monkeypatch.setattr(time, "time", lambda: later)
    notes.add("after")
    assert values(notes.get()) == ["before", "after"]


def test_a_job_commits_again_what_a_purge_may_not_have_copied(connect, tmp_path, monkeypatch):
    store = Server()
    with SimulatedJob(tmp_path, None, Counting(), store=store) as job:
        with job.using("notes", infer=False) as notes:
            notes.add("late")
        plain = store.write

        async def lost(points):
            if not any("late" in point.body for point in points):
                return await plain(points)
            monkeypatch.setattr(store, "write", plain)
            return await maintenance.purge(store, await store.open(), 0)

        monkeypatch.setattr(store, "write", lost)
        job.checkpoint()
        assert store.write == plain and values(notes_of(connect(store)).get()) == ["late"]


def test_a_new_start_waits_for_the_commit_that_it_has_come_too_late_to_stop():
    async def take_over():
        store = Server()
        old, new = (fencing.Writer(store, "job", start, 0) for start in ("old", "new"))
        await old.claim()
        await old.begin_commit(7)
        await new.claim()
        await asyncio.wait_for(new.wait_for_earlier_starts(7), 20)
        waiting = asyncio.ensure_future(new.wait_for_earlier_starts(6))
        assert not (await asyncio.wait([waiting], timeout=0.3))[0]
        await old.end_commit()
        await asyncio.wait_for(waiting, 20)
        with pytest.raises(fencing.FencedError):
            await old.begin_commit(8)

    with Lease():
        wait(take_over())
