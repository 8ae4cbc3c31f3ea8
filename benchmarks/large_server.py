"""What a million points cost on a Qdrant server, and how long a search takes among them.

    python -m benchmarks.large_server URL [--keys 47620] [--on-disk] [--int8]

Each key has 20 generated messages and the header of its set, written through `MemoryClient`. The vectors
are random, with 384 dimensions. Searches are timed at a tenth of the keys and at all of them, and each
result is checked. Use an empty server: the memory is that of its whole process.
"""

from __future__ import annotations

import argparse
import asyncio
import random
import re
import time
import zlib
from collections.abc import Sequence
from statistics import median, quantiles

import numpy as np

from benchmarks.peers import workload
from benchmarks.qdrant_server import TemporaryStore
from flink_memory import EmbeddingModel, MemoryClient
from flink_memory.loop import wait
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.txn.commit import commit
from flink_memory.memory.txn.journal import Journal
from flink_memory.memory.txn.transaction import Transaction
from flink_memory.stores.qdrant import qdrant

ITEMS, AT_ONCE, SEARCHES = 20, 100, 300


class RandomVectors(EmbeddingModel):
    """Stands in for a model. The same text always has the same vector."""

    async def avectors(self, texts: Sequence[str], *, query: bool = False) -> list:
        rows = [np.random.default_rng(zlib.crc32(t.encode())).standard_normal(384, np.float32) for t in texts]
        return [row / np.linalg.norm(row) for row in rows]


def messages(key: int) -> list[str]:
    return [workload.message(ITEMS * key + n) for n in range(ITEMS)]


async def fill(client: MemoryClient, keys: range) -> None:
    """As a job does it: many keys' changes in one commit."""
    engine = client._memory.engine

    async def changes(key: int):
        tx = Transaction(engine, f"i:{key}", engine.wall_time(), Journal())
        await (await LongTermMemory(tx).aget_or_create_memory_set("notes")).aadd(messages(key))
        return await tx.finish()

    for start in range(0, len(keys), AT_ONCE):
        await commit(engine.store, await asyncio.gather(*map(changes, keys[start : start + AT_ONCE])))


async def search(client: MemoryClient, key: int) -> tuple[float, bool]:
    """The time in ms, and whether the key's own message came first, among none but the key's own."""
    own, start = messages(key), time.perf_counter()
    notes = await client.for_key(key).aget_memory_set("notes")
    found = [item.value for item in await notes.asearch(own[7])]
    return 1000 * (time.perf_counter() - start), found[0] == own[7] and set(found) <= set(own)


async def measure(client: MemoryClient, keys: int) -> str:
    chosen = random.Random(0).choices(range(keys), k=SEARCHES * 11)
    alone = [await search(client, key) for key in chosen[:SEARCHES]]
    start, together = time.perf_counter(), []
    for at in range(SEARCHES, len(chosen), AT_ONCE):
        together += await asyncio.gather(*(search(client, key) for key in chosen[at : at + AT_ONCE]))
    rate, times = len(together) / (time.perf_counter() - start), [taken for taken, _ in alone]
    if not all(right for _, right in alone + together):
        raise SystemExit("A search gave a wrong result.")
    return (
        f"one search takes {median(times):.2f} ms (95th percentile {quantiles(times, n=20)[-1]:.2f}); "
        f"{AT_ONCE} at once, {rate:,.0f} a second"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("--keys", type=int, default=47_620)
    parser.add_argument("--on-disk", action="store_true")
    parser.add_argument("--int8", action="store_true")
    options = parser.parse_args()
    layout = {"on_disk": options.on_disk, "quantization": "int8" if options.int8 else "none", "timeout": 120}
    with (
        TemporaryStore(options.url, **layout) as server,
        MemoryClient(qdrant(**server.options), RandomVectors()) as client,
    ):
        filled = 0
        for keys in (options.keys // 10, options.keys):
            start = time.monotonic()
            wait(fill(client, range(filled, keys)))
            rate, filled = (keys - filled) * (ITEMS + 1) / (time.monotonic() - start), keys
            while (described := server.get(f"/collections/{server.name}"))["status"] != "green":
                time.sleep(2)
            heap = re.search(r"^memory_allocated_bytes (\d+)", server.http.get("/metrics").text, re.MULTILINE)
            points = described["points_count"]
            print(f"{points:,} points, written at {rate:,.0f} a second: {wait(measure(client, keys))}")
            print(f"  The server's heap has {int(heap[1]) / points:,.0f} bytes a point.", flush=True)


if __name__ == "__main__":
    main()
