"""The agent of the cluster tests. Each run notes what it could remember, for the test to check."""

import asyncio
import json
import os
from importlib import resources
from pathlib import Path

from flink_memory import Fact, InputEvent, OutputEvent


async def remember(event, ctx):
    """A record with `hold` waits, after its write, until that file appears. One with `fail` fails once.

    With `stateless` in the action's config, it keeps no short-term memory.
    """
    record = InputEvent.from_event(event).input
    folder = Path(ctx.action_config["folder"])
    memories = await ctx.long_term_memory.aget_memory_set("ledger")
    stateless = ctx.action_config.get("stateless")
    count = await memories.asize() if stateless else ctx.short_term_memory.get("count") or 0
    report = {
        "user": ctx.key,
        "n": record["n"],
        "seen": [item.value for item in await memories.aget()],
        "count": count,
        "timestamp": ctx.timestamp,
        "pid": os.getpid(),
        "edition": resources.files(__name__).joinpath("edition.txt").read_text().strip(),
    }
    await memories.aadd(f"{ctx.key} {record['n']}", infer=False)
    if not stateless:
        ctx.short_term_memory.set("count", count + 1)
    await asyncio.to_thread(note, folder, report)
    while "hold" in record and not (folder / record["hold"]).exists():  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    if "fail" in record and not (marker := folder / record["fail"]).exists():
        marker.touch()
        raise RuntimeError("a failure that the test asked for")
    ctx.send_event(OutputEvent(report))


def note(folder, report):
    with open(folder / "attempts.jsonl", "a") as attempts:
        attempts.write(json.dumps(report) + "\n")


def learn(event, ctx):
    """Uses the chat model and a search, which `remember` does not."""
    memories = ctx.long_term_memory.get_memory_set("facts")
    memories.add(InputEvent.from_event(event).input["text"])
    ctx.send_event(OutputEvent(len(memories.search("anything"))))


async def tally(event, ctx):
    """As `remember`, for long inputs: it reports only how much it found."""
    n = InputEvent.from_event(event).input["n"]
    memories = await ctx.long_term_memory.aget_memory_set("ledger")
    latest = await ctx.long_term_memory.aget_memory_set("latest")
    count = ctx.short_term_memory.get("count", 0)
    found = {"size": await memories.asize(), "count": count, "step": [i.value for i in await latest.aget()]}
    await memories.aadd(f"{ctx.key} {n}", infer=False)
    await latest.aadd(Fact("step", n))
    ctx.short_term_memory.set("count", count + 1)
    ctx.send_event(OutputEvent({"user": ctx.key, "n": n, **found}))
