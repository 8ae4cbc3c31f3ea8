import asyncio
import json
import shutil
from collections import Counter

import pytest

from flink_memory import Agent, Fact, InputEvent, JobFailedError, OutputEvent, ResourceDescriptor, action
from flink_memory.testing import ScriptedChatModel, facts_reply
from tests.conftest import values
from tests.flink.jobs import (
    NO_CHECKPOINT,
    RECOVERING,
    completed_checkpoints,
    environment,
    first_time,
    run,
    stored,
    until,
)
from tests.flink.streaming import StreamingJob

pytestmark = pytest.mark.flink

KEYS = ["Aa", "BB", *(f"k{n}" for n in range(10))]


class Witness(Agent):
    """Logs what each run saw. A record can wait at a gate, which keeps work in flight, or crash once."""

    def __init__(self, folder, **set_options):
        self.folder = folder
        self.set_options = set_options

    @action(InputEvent)
    async def step(self, event, ctx):
        record, n = event.input, event.input["n"]
        notes = await ctx.long_term_memory.aget_memory_set("notes", **self.set_options)
        latest = await ctx.long_term_memory.aget_memory_set("latest")
        saw = {
            "key": ctx.key,
            "n": n,
            "notes": values(await notes.aget()),
            "latest": values(await latest.asearch("step")),
            "count": ctx.short_term_memory.get("count", 0),
        }
        await notes.aadd(f"{ctx.key} {n}", infer=False)
        await latest.aadd(Fact("step", n))
        ctx.short_term_memory.set("count", saw["count"] + 1)
        with (self.folder / "log").open("a") as log:
            log.write(json.dumps(saw) + "\n")
        while "gate" in record and not (self.folder / record["gate"]).exists():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        if record.get("crash") and first_time(self.folder / "crashed"):
            raise RuntimeError("a crash that the test asked for")

    def log(self):
        file = self.folder / "log"
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []

    def starts(self, n):
        return Counter(entry["key"] for entry in self.log() if entry["n"] == n)

    def open(self, gate):
        (self.folder / gate).touch()


def steps(numbers, gated=None, keys=KEYS):
    return [{"key": k, "n": n} | ({"gate": f"gate-{n}"} if n == gated else {}) for n in numbers for k in keys]


def assert_one_pass(witness, folder, count):
    """No run saw its own earlier write or a later one, and the store holds each write once."""
    for saw in witness.log():
        key, n = saw["key"], saw["n"]
        notes = [f"{key} {earlier}" for earlier in range(n)]
        assert saw == {"key": key, "n": n, "notes": notes, "latest": [f"step: {n - 1}"][:n], "count": n}
    with stored(folder) as client:
        for key in KEYS:
            assert values(client.for_key(key).get_memory_set("notes").get()) == [
                f"{key} {n}" for n in range(count)
            ]
            latest = client.for_key(key).get_memory_set("latest")
            assert values(latest.history(latest.get()[0].id)) == [f"step: {n}" for n in range(count)]


@pytest.mark.parametrize("backend", ["hashmap", "rocksdb"])
def test_memory_is_exact_through_a_crash_savepoints_and_rescaling(tmp_path, backend):
    witness = Witness(tmp_path)
    arguments = {"flink": {"state.backend.type": backend}, "options": {"max-retries": 0}}

    with StreamingJob(witness, tmp_path, parallelism=1, **arguments) as job:
        job.feed(
            [*steps(range(4), gated=2), {"key": "Aa", "n": 4, "crash": True}, *steps([4], keys=KEYS[1:])]
        )
        job.until(lambda: len(witness.starts(2)) == len(KEYS))
        job.checkpoint()
        witness.open("gate-2")
        job.until(lambda: witness.starts(4)["Aa"] == 2)
        # The restore was from a checkpoint: what had finished did not run again.
        assert witness.starts(1) == Counter(KEYS)

        job.feed(steps(range(5, 8), gated=6))
        job.until(lambda: len(witness.starts(6)) == len(KEYS))
        savepoint = job.stop_with_savepoint()

    with StreamingJob(witness, tmp_path, parallelism=3, restore=savepoint, **arguments) as job:
        job.until(lambda: witness.starts(6) == Counter(KEYS * 2))
        witness.open("gate-6")
        job.feed(steps(range(8, 11), gated=9))
        job.until(lambda: len(witness.starts(9)) == len(KEYS))
        savepoint = job.stop_with_savepoint()

    with StreamingJob(witness, tmp_path, parallelism=2, restore=savepoint, **arguments) as job:
        job.until(lambda: witness.starts(9) == Counter(KEYS * 2))
        witness.open("gate-9")
        job.until(lambda: len(witness.starts(10)) == len(KEYS))
        job.checkpoint(3)
        job.stop_with_savepoint()

    assert witness.starts(5) == witness.starts(8) == Counter(KEYS)
    assert_one_pass(witness, tmp_path, 11)


def test_runs_that_finished_after_the_last_checkpoint_leave_no_trace(tmp_path):
    witness = Witness(tmp_path)
    pairs = [(record["key"], record) for record in steps(range(5))]
    pairs[-1][1]["crash"] = True
    flink = RECOVERING | NO_CHECKPOINT
    run(witness, pairs, tmp_path, flink=flink, options={"max-retries": 0})

    assert witness.starts(3)[KEYS[-1]] == 2
    assert_one_pass(witness, tmp_path, 5)


def test_a_restored_journal_is_applied_and_a_restore_behind_the_store_is_refused(tmp_path):
    witness = Witness(tmp_path)
    # No checkpoint completes, and Flink announces no savepoint's completion: the store gets nothing.
    with StreamingJob(witness, tmp_path, flink=NO_CHECKPOINT) as job:
        job.feed(steps(range(3), gated=2))
        job.until(lambda: len(witness.starts(2)) == len(KEYS))
        old = job.savepoint()
    with stored(tmp_path) as client:
        assert client.for_key("Aa").list_memory_sets() == []

    witness.open("gate-2")
    with StreamingJob(witness, tmp_path, restore=old) as job:
        job.until(lambda: witness.starts(2) == Counter(KEYS * 2))
        job.checkpoint(3)
        job.stop_with_savepoint()
    assert_one_pass(witness, tmp_path, 3)

    with StreamingJob(witness, tmp_path, restore=old) as job, pytest.raises(JobFailedError) as failure:
        job.result()
    assert "behind the store" in str(failure.value)
    assert "allow-store-mismatch" in str(failure.value)

    with StreamingJob(witness, tmp_path, restore=old, options={"allow-store-mismatch": True}) as job:
        job.until(lambda: witness.starts(2) == Counter(KEYS * 3))


def test_a_restore_keeps_the_default_identifier_and_drops_what_was_forgotten_meanwhile(tmp_path):
    witness = Witness(tmp_path)
    unnamed = {"job-identifier": None}
    with StreamingJob(witness, tmp_path, flink=NO_CHECKPOINT, options=unnamed, parallelism=1) as job:
        job.feed(steps(range(2), gated=1, keys=["Aa", "BB"]))
        job.until(lambda: len(witness.starts(1)) == 2)
        savepoint = job.savepoint()
    with stored(tmp_path, "Witness") as client:
        client.for_key("Aa").forget()

    with StreamingJob(witness, tmp_path, restore=savepoint, options=unnamed) as job:
        job.until(lambda: witness.starts(1) == Counter(Aa=2, BB=2))
    assert {saw["key"]: (saw["notes"], saw["count"]) for saw in witness.log()} == {
        "Aa": ([], 0),
        "BB": (["BB 0"], 1),
    }


def test_a_program_with_endless_input_is_refused_a_second_start_until_it_has_been_drained(tmp_path):
    witness = Witness(tmp_path)
    with StreamingJob(witness, tmp_path, parallelism=1) as first:
        first.feed(steps(range(2), keys=["Aa"]))
        first.until(lambda: witness.starts(1))
        first.checkpoint(3)
    with (
        pytest.raises(JobFailedError, match=r"flink run -s PATH.*" + first.id),
        StreamingJob(witness, tmp_path) as job,
    ):
        job.until(lambda: False)

    kept = max(first.checkpoints.glob("*/chk-*/_metadata"), key=lambda file: int(file.parent.name[4:])).parent
    with StreamingJob(witness, tmp_path, restore=kept) as job:
        job.checkpoint()
        job.stop_with_savepoint(drain=True)
    assert len(witness.log()) == 2
    shutil.rmtree(tmp_path / "input")
    with StreamingJob(witness, tmp_path) as job:
        job.feed(steps([2], keys=["Aa"]))
        job.until(lambda: witness.starts(2))
    assert witness.log()[-1]["notes"] == ["Aa 0", "Aa 1"]


class Echo(Agent):
    def __init__(self, folder):
        self.folder = folder

    @action(InputEvent)
    def echo(self, event, ctx):
        ctx.send_event(OutputEvent(event.input))
        (self.folder / f"echoed-{event.input['n']}").touch()


def test_a_stop_ends_its_commit_even_of_outputs_that_changed_no_memory(tmp_path):
    with StreamingJob(Echo(tmp_path), tmp_path, parallelism=1, flink=NO_CHECKPOINT) as first:
        first.feed(steps(range(2), keys=["Aa"]))
        first.until((tmp_path / "echoed-1").exists)
        first.stop_with_savepoint()
    with (
        pytest.raises(JobFailedError, match="only its checkpoint knows how far"),
        StreamingJob(Echo(tmp_path), tmp_path) as job,
    ):
        job.until(lambda: False)


class Slow(Agent):
    @action(InputEvent)
    @staticmethod
    async def learn(event, ctx):
        profile = await ctx.long_term_memory.aget_memory_set("profile")
        await profile.aadd("something to learn")
        ctx.send_event(OutputEvent(profile.size))


THREE_SECONDS = ResourceDescriptor(clazz=ScriptedChatModel, replies=facts_reply("A fact"), delay=3)


def test_checkpoints_keep_completing_behind_a_backlog(tmp_path):
    options = {"max-inbox": 20, "max-in-flight": 4}
    with StreamingJob(Slow(), tmp_path, chat=THREE_SECONDS, options=options, parallelism=1) as job:
        job.checkpoint()
        # This is 25 minutes of work, which an aligned barrier would have to wait for.
        job.feed({"key": f"k{n % 8}"} for n in range(2000))
        job.checkpoint(50)
    with stored(tmp_path) as client:
        assert values(client.for_key("k0").get_memory_set("profile").get()) == ["A fact"]


def test_the_end_of_input_waits_for_slow_runs_and_commits_them(tmp_path):
    flink = {"execution.checkpointing.interval": "1 s"}
    outputs = run(Slow(), [(n, n) for n in range(10)], tmp_path, chat=THREE_SECONDS, flink=flink)
    assert outputs == {n: [1] for n in range(10)}
    with stored(tmp_path) as client:
        assert [client.for_key(n).get_memory_set("profile").size for n in range(10)] == [1] * 10


class Deferring(Agent):
    def __init__(self, folder):
        self.folder = folder

    @action(InputEvent)
    def defer(self, event, ctx):
        if event.input["text"] == "forget":
            ctx.long_term_memory.forget()
        else:
            ctx.long_term_memory.get_memory_set("profile").add(event.input["text"], background=True)
        (self.folder / f"replied {ctx.key} {event.input['text']}").touch()


class Gated(ScriptedChatModel):
    def __init__(self, folder):
        super().__init__(self.answer)
        self.folder = folder

    async def answer(self, messages):
        (self.folder / f"asked {len(list(self.folder.glob('asked*')))}").touch()
        while not (self.folder / "gate").exists():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return facts_reply(Fact("pet", "gecko"))


def test_background_work_survives_a_stop_and_dies_with_a_forgotten_key(tmp_path):
    arguments = {"chat": ResourceDescriptor(clazz=Gated, folder=tmp_path), "parallelism": 1}
    with StreamingJob(Deferring(tmp_path), tmp_path, **arguments) as job:
        job.feed([{"key": "kept", "text": "gecko"}, {"key": "gone", "text": "gecko"}])
        job.until((tmp_path / "asked 1").exists)
        savepoint = job.stop_with_savepoint()

    with StreamingJob(Deferring(tmp_path), tmp_path, restore=savepoint, **arguments) as job:
        job.until((tmp_path / "asked 3").exists)
        job.feed([{"key": "gone", "text": "forget"}])
        job.until((tmp_path / "replied gone forget").exists)
        (tmp_path / "gate").touch()
        job.checkpoint(4)
        job.stop_with_savepoint()

    with stored(tmp_path) as client:
        assert values(client.for_key("kept").get_memory_set("profile").get()) == ["pet: gecko"]
        assert client.for_key("gone").list_memory_sets() == []


def test_the_end_of_input_waits_for_background_work(tmp_path):
    chat = ResourceDescriptor(clazz=ScriptedChatModel, replies=facts_reply("A fact"), delay=1)
    run(Deferring(tmp_path), [("a", {"text": "hello"})], tmp_path, chat=chat, flink=RECOVERING)
    with stored(tmp_path) as client:
        assert values(client.for_key("a").get_memory_set("profile").get()) == ["A fact"]


class Notes(Agent):
    """Fails once on the record "crash", when the notes before it are in the store."""

    def __init__(self, folder):
        self.folder = folder

    @action(InputEvent)
    async def note(self, event, ctx):
        notes = await ctx.long_term_memory.aget_or_create_memory_set("notes")
        if event.input == "crash" and first_time(self.folder / "crashed"):
            added = sorted(values(await notes.aget()))
            await asyncio.to_thread(until, lambda: notes_of(self.folder) == added)
            raise ValueError("crashed")
        await notes.aadd(event.input)


def notes_of(folder):
    with stored(folder) as client:
        ada = client.for_key("ada")
        return sorted(values(ada.get_memory_set("notes").get())) if ada.list_memory_sets() else []


@pytest.mark.parametrize("restarts", [{}, {"restart-strategy.type": "fixed-delay"}], ids=["ends", "restarts"])
def test_a_bounded_program_that_has_stored_a_part_of_its_input_does_not_store_it_again(tmp_path, restarts):
    def program(*texts, **options):
        pairs, options = [("ada", text) for text in texts], {"max-retries": 0, **options}
        run(Notes(tmp_path), pairs, tmp_path, flink=restarts, options=options)

    program("zero")
    with pytest.raises(JobFailedError, match="a part of a bounded input" if restarts else "crashed"):
        program("one", "crash")
    with pytest.raises(JobFailedError, match=r"a part of a bounded input(.|\n)*allow-store-mismatch"):
        program("one", "crash")
    assert notes_of(tmp_path) == ["one", "zero"]

    program("two", **{"allow-store-mismatch": True})
    program("three")
    assert notes_of(tmp_path) == ["one", "three", "two", "zero"]


def test_a_bounded_program_that_failed_before_it_stored_anything_just_runs_again(tmp_path):
    with pytest.raises(JobFailedError, match="crashed"):
        run(Notes(tmp_path), [("ada", "crash")], tmp_path, options={"max-retries": 0})
    run(Notes(tmp_path), [("ada", "crash")], tmp_path)
    assert notes_of(tmp_path) == ["crash"]


def test_an_interrupted_bounded_program_goes_on_from_its_checkpoint(tmp_path):
    flink = {
        "execution.checkpointing.interval": "100 ms",
        "execution.checkpointing.dir": (tmp_path / "checkpoints").as_uri(),
        "restart-strategy.type": "none",
    }

    def program(*texts, **more):
        _, agents = environment(tmp_path, flink | more, {"max-retries": 0})
        agents.from_list(texts, lambda _: "ada").apply(Notes(tmp_path))
        agents.execute()

    with pytest.raises(JobFailedError, match="crashed"):
        program("one", "crash")
    (kept,) = tmp_path.glob(f"checkpoints/*/chk-{completed_checkpoints(tmp_path / 'checkpoints')[-1]}")
    with pytest.raises(JobFailedError, match="a part of a bounded input"):
        program("one", "crash")
    program("one", "crash", **{"execution.state-recovery.path": kept.as_uri()})
    program("two")
    assert notes_of(tmp_path) == ["crash", "one", "two"]
