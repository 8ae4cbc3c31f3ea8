"""Timers, and the state of keys that have expired or been forgotten, on a real Flink."""

import asyncio
import time
from datetime import datetime, timezone

import pytest

from flink_memory import Agent, Fact, InputEvent, MemoryClient, action
from flink_memory.runtime import outside
from flink_memory.testing import HashingEmbedder
from tests.flink.jobs import JOB, stored
from tests.flink.streaming import StreamingJob

pytestmark = pytest.mark.flink
YEAR = 365 * 86_400_000


class Keeping(Agent):
    def __init__(self, folder):
        self.folder = folder

    @action(InputEvent)
    async def keep(self, event, ctx):
        record, memory = event.input, ctx.long_term_memory
        if record.get("forget") == "itself":
            await memory.aforget()
        elif "forget" in record:
            await asyncio.to_thread(self.forget_from_outside, record["forget"])
        else:
            facts = await memory.aget_memory_set("facts", retention={"facts": record.get("for", "365d")})
            await facts.aadd(Fact(f"fact {record['time']}", "holds"))
            if record.get("short-term"):
                ctx.short_term_memory.set("seen", True)
        with (self.folder / "done").open("a") as done:
            done.write(".")

    def forget_from_outside(self, key):
        with MemoryClient(self.folder / "store", HashingEmbedder(), job_identifier=JOB) as client:
            client.for_key(key).forget()

    def feed(self, job, records):
        done = self.folder / "done"
        done.touch()
        wanted = len(done.read_text()) + len(records)
        job.feed(records)
        job.until(lambda: len(done.read_text()) == wanted)


def now():
    return time.time_ns() // 10**6


def sizes(folder, keys):
    """How many facts the store holds, read at a time before any of them expired."""
    with stored(folder, clock=lambda: datetime(1970, 1, 1, tzinfo=timezone.utc)) as client:
        return [client.for_key(key).get_memory_set("facts").size for key in keys]


def saved(savepoint):
    return b"".join(file.read_bytes() for file in savepoint.iterdir() if file.is_file())


def test_a_mistyped_year_ends_no_memory(tmp_path):
    agent, live, old = Keeping(tmp_path), [f"live {n}" for n in range(20)], [f"old {n}" for n in range(20)]
    with StreamingJob(agent, tmp_path, timed=True) as job:
        agent.feed(
            job, [{"key": k, "time": 10 * YEAR} for k in old] + [{"key": k, "time": now()} for k in live]
        )
        agent.feed(job, [{"key": "live 0", "time": now() + 25 * YEAR}])
        job.checkpoint(6)
        job.stop_with_savepoint()
    assert sizes(tmp_path, [*live, *old]) == [1] * 40
    with stored(tmp_path) as client:
        then = datetime.fromtimestamp((now() + 25 * YEAR) / 1000, timezone.utc)
        assert len(client.for_key("live 0").get_memory_set("facts").get(as_of=then)) == 2


def test_a_backfill_erases_by_the_keys_own_time(tmp_path):
    agent = Keeping(tmp_path)
    with StreamingJob(agent, tmp_path, timed=True, parallelism=1) as job:
        agent.feed(job, [{"key": key, "time": 0} for key in ("returns", "quiet")])
        agent.feed(job, [{"key": "other", "time": 2 * YEAR}])
        job.checkpoint(4)
        agent.feed(job, [{"key": "returns", "time": 2 * YEAR + 1}])
        job.checkpoint(3)
        job.stop_with_savepoint()
    assert sizes(tmp_path, ["returns", "quiet"]) == [1, 1]


def test_expired_memories_and_state_go_without_another_record_of_their_key(tmp_path):
    agent = Keeping(tmp_path)
    with StreamingJob(agent, tmp_path, options={"short-term-ttl": "1 s"}) as job:
        brief = {"key": "brief-key", "time": 0, "for": "1 s", "short-term": True}
        agent.feed(job, [brief, {"key": "lasting-key", "time": 0}])
        job.until(lambda: b"brief-key" not in saved(job.savepoint()))
        savepoint = job.stop_with_savepoint()
    assert b"lasting-key" in saved(savepoint)
    assert sizes(tmp_path, ["brief-key", "lasting-key"]) == [0, 1]


@pytest.mark.parametrize("backend", ["hashmap", "rocksdb"])
def test_state_follows_the_live_keys(tmp_path, backend):
    agent, keys = Keeping(tmp_path), ["by-itself", "by-a-client", "kept-key"]
    with StreamingJob(agent, tmp_path, flink={"state.backend.type": backend}) as job:
        agent.feed(job, [{"key": key, "time": n, "short-term": True} for n in range(20) for key in keys])
        agent.feed(job, [{"key": "by-itself", "forget": "itself"}, {"key": "other", "forget": "by-a-client"}])
        job.checkpoint(3)
        job.until(
            lambda: time.sleep(outside.FORGOTTEN_PAUSE / 10) or b"by-a-client" not in saved(job.savepoint())
        )
        job.checkpoint(3)
        state = saved(job.stop_with_savepoint())
    # Its short-term memory, its one timer, and the time of that timer.
    assert [state.count(key.encode()) for key in keys] == [0, 0, 3]
