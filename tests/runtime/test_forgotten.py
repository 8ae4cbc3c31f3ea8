"""Records from before a `forget` leave no memory, however they reach the job. Later ones do."""

import itertools
from dataclasses import replace
from datetime import timedelta

import pytest

from flink_memory import Agent, ChatMessage, Fact, InputEvent, Memory, OutputEvent, TimerEvent
from flink_memory.loop import wait
from flink_memory.memory.admin import tenants
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.storage import cutoffs
from flink_memory.memory.types.keys import canonical_key
from flink_memory.memory.types.times import to_micros
from flink_memory.runtime.formats import wire
from flink_memory.runtime.formats.payloads import pickled_record
from flink_memory.runtime.outside import Outside
from flink_memory.stores.filters import All
from flink_memory.testing import AgentHarness, ManualClock
from tests.conftest import day
from tests.memory.job import has_found_forgotten, millis, new_subtask
from tests.support.feed import fold

ADA, BO = ("acme", "ada"), ("globex", "bo")
FORGETS = {
    "key": lambda client: client.for_key(ADA).forget(),
    "tenant": lambda client: client.forget_tenant("acme"),
}


def learn(event, ctx):
    word, memory = event.input, ctx.long_term_memory
    if word == "forget":
        return memory.forget()
    memory.get_memory_set("profile").add(Fact("word", word, many=True))
    memory.get_memory_set("office", scope="agent").add(Fact("word", word, many=True))
    Memory(memory).put(ChatMessage("user", word))
    ctx.short_term_memory.set(word, True)
    ctx.set_timer(word, "30d")
    ctx.send_event(OutputEvent(word))


def ring(event, ctx):
    ctx.send_event(OutputEvent(f"timer {event.name}"))


@pytest.fixture
def harness():
    agent = Agent()
    agent.add_action("learn", [InputEvent], learn)
    agent.add_action("ring", [TimerEvent], ring)
    with AgentHarness(agent, changes=True, start=day(0)) as job:
        yield job


def assert_remembers(job, *words):
    """In every kind of memory, on the feed and in the timers, and nothing whose name starts with `old`."""

    async def stored():
        return " ".join([point.body async for page in job._engine.store.scan(All()) for point in page])

    job.checkpoint()
    job.advance(days=40)
    job.checkpoint()
    assert "old-" not in wait(stored()) and all(word in wait(stored()) for word in words)
    assert sorted(job.short_term_memory(ADA) | job.short_term_memory(BO)) == sorted(words)
    assert sorted(fold(job.changes).values()) == sorted(words)
    assert sorted(output[6:] for output in job.outputs if output.startswith("timer")) == sorted(words)


@pytest.mark.parametrize("forget", FORGETS.values(), ids=FORGETS)
@pytest.mark.parametrize("at", [day(0), None], ids=["dated", "undated"])
@pytest.mark.parametrize("place", ["store", "checkpoint", "journal", "replay", "inbox"])
def test_a_record_from_before_leaves_nothing_wherever_it_was(harness, forget, at, place):
    harness.send(BO, "other", at)
    harness.enqueue(ADA, "old-secret", at)
    if place != "inbox":
        harness.run()
    if place in ("store", "checkpoint"):
        harness.checkpoint(commit=place == "store")
    forget(harness.client)
    harness.send(ADA, "new", at)
    if place in ("checkpoint", "replay"):
        harness.restore()
    assert harness.outputs.count("old-secret") == 1
    assert harness.metrics.counters["records.forgotten"] == (place in ("replay", "inbox"))
    assert_remembers(harness, "other", "new")


@pytest.mark.parametrize("forget", [*FORGETS.values(), None], ids=[*FORGETS, "in an action"])
def test_a_backfill_leaves_nothing_and_erases_nothing_until_it_is_lifted(harness, forget):
    harness.advance(days=5)
    forget(harness.client) if forget else harness.send(ADA, "forget", day(5))
    harness.send(ADA, "new", day(6))
    harness.send(ADA, "old-secret", day(1))
    harness.send(ADA, "forget", day(2))
    assert harness.metrics.counters["records.forgotten"] == 2
    harness.checkpoint()
    assert [harness.client.for_key(key).lift_forget() for key in (ADA, ADA, BO)] == [True, False, False]
    harness.send(ADA, "lifted", day(1))
    assert_remembers(harness, "new", "lifted")


#: Each leaves a record's word in one kind of memory only.
KEEPS = {
    "fact": lambda ctx, word: ctx.long_term_memory.get_memory_set("a").add(Fact("word", word, many=True)),
    "item": lambda ctx, word: ctx.long_term_memory.get_memory_set("a").add(word, infer=False),
    "shared": lambda ctx, word: ctx.long_term_memory.get_memory_set("a", scope="agent").add(Fact(word, word)),
    "chat": lambda ctx, word: Memory(ctx.long_term_memory).put(ChatMessage("user", word)),
}


def words_after(keep, *steps):
    """Sends each word at its time. Returns those that the store then has."""

    def act(event, ctx):
        ctx.long_term_memory.forget() if event.input == "forget" else keep(ctx, event.input)

    async def stored():
        return " ".join([point.body async for page in job._engine.store.scan(All()) for point in page])

    agent = Agent()
    agent.add_action("act", [InputEvent], act)
    with AgentHarness(agent, start=day(0)) as job:
        for word, at in steps:
            job.client.for_key(ADA).lift_forget() if word == "lift" else job.send(ADA, word, at)
            if word == "forget":
                job.checkpoint()
        job.checkpoint()
        bodies = wait(stored())
    return {word for word, _ in steps if word.endswith("-word") and word in bodies}


@pytest.mark.parametrize("keep", KEEPS.values(), ids=KEEPS)
@pytest.mark.parametrize("later", [timedelta(0), timedelta(seconds=5)], ids=["a tie", "a late request"])
def test_what_an_action_erased_stays_erased_though_it_was_not_dated_before_the_request(keep, later):
    old, new = ("old-word", day(2) + later), ("new-word", day(2) + timedelta(seconds=1))
    assert words_after(keep, old, ("forget", day(2)), new, old) == {"new-word"}


def test_short_term_memory_counts_as_late_as_the_request(harness):
    for word in ("old-secret", "forget", "old-secret"):
        harness.send(ADA, word, day(2))
    assert_remembers(harness)


@pytest.mark.parametrize("keep", KEEPS.values(), ids=KEEPS)
def test_a_request_that_is_read_again_erases_nothing_later(keep):
    request, new = ("forget", day(2)), ("new-word", day(9))
    assert words_after(keep, ("old-word", day(1)), request, new, request) == {"new-word"}
    assert words_after(keep, request, new, ("lift", None), request) == {"new-word"}


def test_a_record_with_the_requests_time_is_learned_if_nothing_of_that_time_was_erased():
    steps = [("old-word", day(1)), ("forget", day(2)), ("new-word", day(2))]
    assert words_after(KEEPS["fact"], *steps) == {"new-word"}
    assert words_after(KEEPS["fact"], *steps, ("forget", day(2)), steps[-1]) == set()


def test_a_cutoff_stays_small_and_covers_every_erased_date():
    dates = [1000 * n * n for n in range(5000)] + [10**16]
    cutoff = cutoffs.Cutoff("", time=0).with_dates(dates[::2]).with_dates(dates[1::2])
    assert len(cutoff.spans) == cutoffs.MAX_SPANS and all(map(cutoff.covers, dates))
    assert not cutoff.covers(10**15)


def test_lifting_does_not_undo_a_forget_that_waits_in_the_journal(harness):
    harness.client.for_key(ADA).forget()
    harness.send(ADA, "old-secret", day(1))
    harness.checkpoint()
    harness.send(ADA, "forget", day(2))
    harness.client.for_key(ADA).lift_forget()
    assert_remembers(harness)


def test_a_client_can_write_a_forgotten_tenants_key_that_the_job_still_holds(harness):
    harness.send(ADA, "old-secret")
    watch = Outside(harness._subtask.environment, restored=False)
    assert harness.client.forget_tenant("acme") == 0
    assert wait(has_found_forgotten(watch)) and 't:["s:acme","i:1"]' in watch and "s:acme" not in watch
    harness.client.for_key(ADA).get_memory_set("profile").add(Fact("city", "Graz"))
    harness.checkpoint()
    harness.run()
    assert [fact.text for fact in harness.memory(ADA).get_memory_set("profile").get()] == ["city: Graz"]
    assert list(fold(harness.changes).values()) == ["Graz"]


class Undated:
    """A job whose replay, like Flink's, does not know when a record first arrived."""

    #: When its records' file was written, if they have one.
    written_at = None

    def __init__(self, engine):
        self.clock = engine.wall_clock = ManualClock(day(0))
        self.engine, self.memory = (
            engine,
            LongTermMemory(AutocommitMemory(engine, self.clock).session("s:ada")),
        )

    def start(self, start_id, saved=None):
        self.clock.advance(seconds=5)
        self.subtask = subtask = new_subtask(self.count, self.engine, {}, start_id)
        subtask.environment.replay = subtask.committer.replay
        handle = subtask.runner.handle
        subtask.runner.handle = lambda request: handle(replace(request, written_at=self.written_at))
        wait(subtask.open(saved))

    @staticmethod
    async def count(event, ctx):
        if event.input == "forget":
            await ctx.long_term_memory.aforget()
        ctx.short_term_memory.set("records", ctx.short_term_memory.get("records", 0) + 1)

    def learns(self, record=None, at=None):
        arrival = millis(self.clock.advance(seconds=1))
        self.subtask.add("s:ada", wire.RECORD, at and millis(at), arrival, pickled_record(record))
        wait(self.subtask.run("s:ada"))
        return bool(self.subtask.receive().state)

    def checkpoint(self, number):
        self.clock.advance(seconds=1)
        saved = self.subtask.snapshot(number)
        wait(self.subtask.notify(number))
        return saved


@pytest.fixture
def undated(job):
    return Undated(job.engine)


@pytest.mark.parametrize("at", [None, day(66_000)], ids=["undated", "mistyped year"])
@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_after_a_crash_an_undated_record_counts_as_replayed_for_ten_minutes(undated, has_checkpoint, at):
    undated.start("first")
    saved = undated.checkpoint(1) if has_checkpoint else None
    undated.memory.forget()
    assert undated.learns()
    undated.start("first", saved)
    assert not undated.learns(at=at)
    undated.checkpoint(2)
    undated.start("first", undated.checkpoint(3))
    assert not undated.learns(at=at)
    undated.clock.advance(minutes=10)
    assert undated.learns(at=at)


def test_an_undated_record_is_learned_if_no_replay_can_reach_back_to_the_forget(undated):
    undated.start("first")
    undated.memory.forget()
    undated.start("second")
    assert undated.learns()
    undated.checkpoint(1)
    assert undated.learns("forget")
    undated.start("second", undated.checkpoint(2))
    assert undated.learns()


@pytest.mark.parametrize("hours", [-1, 1])
def test_an_undated_record_of_a_file_is_as_old_as_the_file(undated, hours):
    undated.memory.forget()
    undated.written_at = to_micros(day(0) + timedelta(hours=hours))
    undated.clock.advance(days=1)
    undated.start("first")
    assert [undated.learns(), undated.learns("forget"), undated.learns()] == [hours > 0] * 3
    assert undated.learns(at=day(66_000)) == (hours > 0)


@pytest.mark.parametrize("keep", KEEPS.values(), ids=KEEPS)
@pytest.mark.parametrize("ahead", [timedelta(hours=5), timedelta(days=66_000)], ids=["zone", "year"])
@pytest.mark.parametrize("by", ["key", "tenant", "action"])
def test_an_erased_record_that_is_dated_in_the_future_stays_erased(job, keep, ahead, by):
    clock = job.engine.wall_clock = ManualClock(day(0))
    memory, key = AutocommitMemory(job.engine, clock), canonical_key(ADA)

    def act(event, ctx):
        ctx.long_term_memory.forget() if event.input == "forget" else keep(ctx, event.input)

    def learns(word, at):
        subtask.add(key, wire.RECORD, millis(at), millis(clock.advance(seconds=1)), pickled_record(word))
        wait(subtask.run(key))
        learned = bool(subtask.receive().entry)
        subtask.snapshot(number := next(numbers))
        wait(subtask.notify(number))
        return learned

    subtask, numbers = new_subtask(act, job.engine, {}, "first"), itertools.count(1)
    wait(subtask.open(None))
    assert learns("old", day(0) + ahead)
    if by == "key":
        LongTermMemory(memory.session(key)).forget()
    elif by == "tenant":
        wait(tenants.forget(memory, "acme", [key]))
    else:
        assert learns("forget", clock())
    assert not learns("old", day(0) + ahead)
    assert learns("new", clock()) and learns("newer", clock() + ahead)
