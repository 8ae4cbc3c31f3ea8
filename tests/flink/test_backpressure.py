"""Checkpoints go on while input is held back, and while a bounded input drains."""

import asyncio
import time

import pytest
from pyflink.common import Types

from flink_memory import Agent, InputEvent, JobFailedError, OutputEvent, action
from flink_memory.loop import wait
from flink_memory.memory.storage.records import ITEM
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.stores.filters import All
from tests.flink.jobs import RECOVERING, environment, first_time, run, stored

pytestmark = pytest.mark.flink


async def committed(folder):
    """How many items the store holds. The job's Python is the process that holds it."""
    store = EmbeddedQdrant(folder / "store")
    await store.open()
    try:
        return sum([f'"role":"{ITEM}"' in point.body async for page in store.scan(All()) for point in page])
    finally:
        await store.close()


class Noting(Agent):
    """A record with `after` waits until that many notes are committed, and then crashes once."""

    def __init__(self, folder):
        self.folder = folder

    @action(InputEvent)
    async def note(self, event, ctx):
        with (self.folder / "runs").open("a") as log:
            print(ctx.key, file=log)
        if after := event.input.get("after"):
            deadline = time.monotonic() + 60
            while await committed(self.folder) < after:
                assert time.monotonic() < deadline, "no checkpoint completed"
                await asyncio.sleep(0.1)
            if first_time(self.folder / "crashed"):
                raise RuntimeError("a crash that the test asked for")
        notes = await ctx.long_term_memory.aget_memory_set("notes", infer=False)
        await notes.aadd(event.input.get("text", "a note"))
        ctx.send_event(OutputEvent(event.input.get("report") and await committed(self.folder)))


@pytest.mark.parametrize("inbox", [10_000, 1], ids=["at the end of the input", "with a full inbox"])
def test_a_crash_repeats_only_what_no_checkpoint_holds(tmp_path, inbox):
    pairs = [(n, {}) for n in range(50)] + [("last", {"after": 50}), ("last", {})]
    options = {"max-retries": 0, "max-inbox": inbox}
    outputs = run(Noting(tmp_path), pairs, tmp_path, flink=RECOVERING, options=options, parallelism=1)

    assert sum(map(len, outputs.values())) == 52
    assert (tmp_path / "runs").read_text().split() == [*map(str, range(50)), *["last"] * 3]
    assert wait(committed(tmp_path)) == 52


def test_a_full_journal_holds_the_input_back(tmp_path):
    options = {"max-journal-size": "40 kb", "max-inbox": 5, "max-in-flight": 2}
    pairs = [(n, {"report": True}) for n in range(300)]
    flink = RECOVERING | {"restart-strategy.type": "none"}
    outputs = run(Noting(tmp_path), pairs, tmp_path, flink=flink, options=options, parallelism=1)

    # An entry takes more than 1 kb, and the journal grows to at most twice its limit.
    assert max(n - in_store for n, (in_store,) in outputs.items()) < 80
    assert wait(committed(tmp_path)) == 300


def test_an_aligned_barrier_gets_past_a_full_journal(tmp_path):
    flink = RECOVERING | {"execution.checkpointing.unaligned.enabled": "false"}
    options = {"max-journal-size": "200 kb", "max-inbox": 5}
    run(
        Noting(tmp_path), [(n, {}) for n in range(150)], tmp_path, flink=flink, options=options, parallelism=1
    )
    assert wait(committed(tmp_path)) == 150


LARGE = [(n, {"text": f"{n} " + "word " * 15_000}) for n in range(100)]
ONE_CHECKPOINT = {"execution.checkpointing.interval": "1 h", "restart-strategy.type": "none"}


def test_state_past_five_megabytes_needs_no_checkpoint_folder(tmp_path):
    run(Noting(tmp_path), LARGE, tmp_path, flink=ONE_CHECKPOINT, parallelism=1)
    with stored(tmp_path) as client:
        assert client.for_key(99).get_memory_set("notes").size == 1


def test_a_failed_checkpoint_shows_its_cause(tmp_path):
    flink = ONE_CHECKPOINT | {"execution.checkpointing.storage": "jobmanager"}
    with pytest.raises(JobFailedError, match=r"no checkpoint folder.*5 MB.*execution\.checkpointing\.dir"):
        run(Noting(tmp_path), LARGE, tmp_path, flink=flink, parallelism=1)


def test_checkpoints_complete_after_a_restore_with_records_in_flinks_buffers(tmp_path):
    """Flink takes no checkpoint until a restored task has read all that was in its buffers."""
    waits = [{"after": 50}, {"after": 51}, *[{}] * 5]
    pairs = [(n, {}) for n in range(50)] + [("last", record) for record in waits]
    flink = RECOVERING | {"restart-strategy.fixed-delay.attempts": "1"}
    run(
        Noting(tmp_path),
        pairs,
        tmp_path,
        flink=flink,
        options={"max-retries": 0, "max-inbox": 1},
        parallelism=1,
    )
    assert wait(committed(tmp_path)) == 57


def by_parity(stream):
    return stream.partition_custom(lambda key, partitions: key % partitions, lambda number: number)


@action(InputEvent)
def note(event, ctx):
    ctx.long_term_memory.get_or_create_memory_set("notes").add(f"Note {event.input}")
    ctx.send_event(OutputEvent(event.input))


@pytest.mark.parametrize("feature", ["nothing", "partitioner before", "partitioner after", "concurrency"])
def test_checkpoints_are_unaligned_only_where_flink_allows_it(tmp_path, feature):
    env, agents = environment(tmp_path, RECOVERING | {"restart-strategy.type": "none"})
    numbers = env.from_collection(range(40), Types.INT())
    numbers = by_parity(numbers) if feature == "partitioner before" else numbers
    outputs = agents.from_datastream(numbers, lambda number: number).apply(note).to_datastream(Types.INT())
    (by_parity(outputs) if feature == "partitioner after" else outputs).filter(lambda _: False).print()
    if feature == "concurrency":
        env.get_checkpoint_config().set_max_concurrent_checkpoints(3)
    env.execute()
    assert env.get_checkpoint_config().is_unaligned_checkpoints_enabled() == (feature == "nothing")
    assert wait(committed(tmp_path)) == 40
