"""What does HTTP add to a search, with 64 callers at once?

    python -m benchmarks.serving [--callers N] [--seconds N] [--rounds N]

The same searches go to `MemoryClient` in this process and to `flink-memory serve`, in turns. The store is
embedded, and the embedder is that of a new job file.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import os
import random
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median, quantiles

import aiohttp
import psutil

from benchmarks.example_memory import print_table
from flink_memory import MemoryClient
from flink_memory.loop import wait

TEMPLATE = Path(__file__).parents[1] / "flink_memory/cli/templates/job.yaml"
KEYS, ITEMS = 200, 50
WORDS = [
    "train",
    "garden",
    "invoice",
    "piano",
    "dentist",
    "holiday",
    "recipe",
    "router",
    "puppy",
    "marathon",
    "lease",
    "museum",
]
_NUMBERS = itertools.count()

Search = Callable[[str, str], Awaitable[list[str]]]


def sentence(chance: random.Random) -> str:
    """No two are the same, so that no embedding comes from a cache."""
    return f"Note {next(_NUMBERS)} is about my {' and the '.join(chance.sample(WORDS, 3))}."


async def load(search: Search, process: psutil.Process, callers: int, seconds: float) -> dict[str, float]:
    """Each caller searches again as soon as it has its answer."""
    chance, took = random.Random(1), []

    async def call(until: float) -> None:
        while (started := time.perf_counter()) < until:
            key = f"user-{chance.randrange(KEYS)}"
            found = await search(key, sentence(chance))
            took.append(time.perf_counter() - started)
            assert len(found) == 5 and all(text.startswith(f"{key}:") for text in found)

    await asyncio.gather(*(call(time.perf_counter() + 5) for _ in range(callers)))
    took.clear()
    started, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
    await asyncio.gather(*(call(started + seconds) for _ in range(callers)))
    return {
        "searches a second": len(took) / (time.perf_counter() - started),
        "median, ms": 1000 * median(took),
        "99th percentile, ms": 1000 * quantiles(took, n=100)[98],
        "CPU-ms a search": 1000 * (sum(process.cpu_times()[:2]) - cpu) / len(took),
    }


def in_process(job: Path, callers: int, seconds: float) -> dict[str, float]:
    with MemoryClient.from_yaml(job) as client:

        async def search(key: str, query: str) -> list[str]:
            notes = await client.for_key(key).aget_memory_set("notes")
            return [item.value for item in await notes.asearch(query)]

        return wait(load(search, psutil.Process(), callers, seconds))


def over_http(job: Path, callers: int, seconds: float) -> dict[str, float]:
    token = secrets.token_urlsafe()
    command = [sys.executable, "-m", "flink_memory", "serve", str(job), "--port", "0"]
    variables = os.environ | {"FLINK_MEMORY_TOKEN": token}

    async def measure(url: str, server: psutil.Process) -> dict[str, float]:
        async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {token}"}) as session:

            async def search(key: str, query: str) -> list[str]:
                async with session.post(
                    "/v1/search", json={"key": key, "set": "notes", "query": query}
                ) as reply:
                    return [item["value"] for item in (await reply.json())["items"]]

            return await load(search, server, callers, seconds)

    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        assert server.stdout
        try:
            return asyncio.run(measure(server.stdout.readline().decode().strip(), psutil.Process(server.pid)))
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--callers", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ways = {"`MemoryClient`": in_process, "HTTP": over_http}
    with tempfile.TemporaryDirectory() as folder:
        job, chance = Path(shutil.copy(TEMPLATE, folder)), random.Random(0)
        with MemoryClient.from_yaml(job) as client:
            for key in (f"user-{n}" for n in range(KEYS)):
                notes = [f"{key}: {sentence(chance)}" for _ in range(ITEMS)]
                client.for_key(key).get_memory_set("notes").add(notes, infer=False)
        rounds = [
            {name: way(job, options.callers, options.seconds) for name, way in ways.items()}
            for _ in range(options.rounds)
        ]
    rows = []
    for name in ways:
        figures = {what: [one[name][what] for one in rounds] for what in rounds[0][name]}
        spread = {
            what: f"{median(all):.4g} ({min(all):.4g} to {max(all):.4g})" for what, all in figures.items()
        }
        rows.append({"": name, **spread})
    print_table(rows)
    ratios = [one["`MemoryClient`"]["searches a second"] / one["HTTP"]["searches a second"] for one in rounds]
    print(
        f"\nTime over HTTP: {median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f}). Target: 1.3."
    )


if __name__ == "__main__":
    main()
