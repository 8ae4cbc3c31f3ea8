"""A job that runs unchanged on the released commit and on this one. As a program, it leaves a savepoint."""

import asyncio
import json
import sys
import time
from pathlib import Path

import flink_memory
from flink_memory import Agent, InputEvent, action
from tests.flink.streaming import StreamingJob

KEYS = ["kept-key", "gone-key"]


class Counting(Agent):
    def __init__(self, folder):
        self.folder = folder

    @action(InputEvent)
    async def count(self, event, ctx):
        import flink_memory

        n, memory = event.input["n"], ctx.long_term_memory
        notes = await memory.aget_memory_set("notes", infer=False, retention={"transcripts": "365d"})
        seen = [ctx.key, n, await notes.asize(), ctx.short_term_memory.get("runs", 0)]
        await notes.aadd(f"note {n}", idempotency_key=event.input.get("receipt", str(n)))
        ctx.short_term_memory.set("runs", seen[-1] + 1)
        if event.input.get("forget"):
            await memory.aforget()
        with (self.folder / "log").open("a") as log:
            print(json.dumps([*seen, flink_memory.__file__]), file=log)
        while n == 4 and not (self.folder / "gate").exists():  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def log(self):
        file = self.folder / "log"
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def records(numbers, **fields):
    now = time.time_ns() // 10**6
    return [{"key": key, "n": n, "time": now + 1000 * n, **fields} for n in numbers for key in KEYS]


def main(folder):
    """Records 0 and 1 end up in the store, 2 and 3 in the journal, 4 in mid-run and 5 in the inbox."""
    agent = Counting(folder)
    with StreamingJob(agent, folder, timed=True, parallelism=1) as job:
        job.feed(records([0, 1]))
        job.until(lambda: len(agent.log()) == 4)
        job.checkpoint(3)
        first = job.stop_with_savepoint()
    rarely = {"execution.checkpointing.interval": "1000 h"}
    with StreamingJob(agent, folder, timed=True, parallelism=1, restore=first, flink=rarely) as job:
        job.feed(records(range(2, 6)))
        job.until(lambda: len(agent.log()) == 10)
        job.savepoint().rename(folder / "savepoint")
    assert {entry[-1] for entry in agent.log()} == {flink_memory.__file__}


if __name__ == "__main__":
    main(Path(sys.argv[1]))
