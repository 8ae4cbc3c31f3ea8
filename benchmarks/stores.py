"""The stores side by side: our CPU for a search and an add, a search's time as keys are added, and recall.

    python -m benchmarks.stores [STORE ...] [--keys 1000] [--locomo locomo10.json]

It measures the embedded Qdrant, and each other store that the tests can use on this machine: set
POSTGRES_URL, ELASTICSEARCH_URL, OPENSEARCH_URL or QDRANT_URL. Each key has 20 generated messages, with random
vectors of 384 numbers in place of a model's. The stores take turns, and a figure is the median of the rounds.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, median

from benchmarks import locomo
from benchmarks.large_server import RandomVectors, fill, messages
from benchmarks.peers import workload
from flink_memory import EmbeddingModel, MemoryClient
from flink_memory.loop import wait
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.txn.commit import commit
from flink_memory.memory.txn.journal import Journal
from flink_memory.memory.txn.transaction import Transaction
from flink_memory.runtime.host import freeze_loaded_objects
from flink_memory.stores.base import VectorStore
from tests.support.stores import STORES, build

BASELINE = "qdrant"
#: Keys whose runs are under way together, runs between two checkpoints, and searches that are timed alone.
AT_ONCE, RUNS, ALONE = 50, 200, 40


def available() -> list[str]:
    """The tests have a stand-in for a Qdrant server, whose speed means nothing."""
    names = [name for name, store in STORES.items() if not store.missing()]
    return [name for name in names if name != "qdrant_server" or os.environ.get("QDRANT_URL")]


def new_store(name: str, cleanup: ExitStack) -> VectorStore:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    return build(cleanup.enter_context(STORES[name].fresh(folder)))


async def search(memory: LongTermMemory, key: int) -> None:
    own = messages(key)[7]
    found = await (await memory.aget_memory_set("notes")).asearch(own)
    if own not in [item.value for item in found]:
        raise SystemExit("A search missed the message that it quoted.")


async def add(memory: LongTermMemory, key: int) -> None:
    await (await memory.aget_memory_set("notes")).aadd(workload.message(random.randrange(10**6, 10**7)))


async def run(client: MemoryClient, action, key: int):
    """As a job runs one record. Returns its entry for the journal."""
    engine = client._memory.engine
    tx = Transaction(engine, f"i:{key}", engine.wall_time(), Journal())
    await action(LongTermMemory(tx), key)
    return await tx.finish()


async def cpu(client: MemoryClient, action, keys: list[int]) -> float:
    """Milliseconds of all this process's threads for one run, with its share of the commit."""
    start, waiting, entries = time.process_time(), iter(keys), []

    async def work() -> None:
        entries.extend([await run(client, action, key) for key in waiting])

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    if entries := list(filter(None, entries)):
        await commit(client._memory.engine.store, entries)
    return 1000 * (time.process_time() - start) / len(keys)


async def latency(client: MemoryClient, keys: list[int]) -> float:
    """Milliseconds by the clock for one search, while nothing else runs."""
    times = []
    for key in keys:
        start = time.perf_counter()
        await run(client, search, key)
        times.append(1000 * (time.perf_counter() - start))
    return median(times)


def speed(names: list[str], keys: int, rounds: int) -> None:
    few, figures = keys // 10, defaultdict(list)
    random.seed(0)
    with ExitStack() as cleanup:
        clients = {}
        for name in names:
            for size in (few, keys):
                client = cleanup.enter_context(MemoryClient(new_store(name, cleanup), RandomVectors()))
                wait(fill(client, range(size)))
                clients[name, size] = client
        freeze_loaded_objects()  # As a job does.
        # The first round warms up. Both sizes are asked about as many keys, so a cache helps them alike.
        for _ in range(1 + rounds):
            chosen = random.sample(range(few), min(ALONE, few))
            for (name, size), client in clients.items():
                figures[name, size].append(wait(latency(client, [key * (size // few) for key in chosen])))
        for action in (search, add):
            for _ in range(1 + rounds):
                chosen = random.sample(range(keys), min(RUNS, keys))
                for name in names:
                    figures[name, action].append(wait(cpu(clients[name, keys], action, chosen)))

    def cell(top: tuple, bottom: tuple) -> str:
        ratios = [a / b for a, b in zip(figures[top][1:], figures[bottom][1:], strict=True)]
        spread = f"{median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        return f"{median(figures[top][1:]):.2f} ms" + (f", {spread}" if top != bottom else "")

    print(f"| Store | CPU for a search | CPU for an add | One search, {few:,} keys | {keys:,} keys |")
    print("|---|---|---|---|---|")
    for name in names:
        cells = [cell((name, action), (BASELINE, action)) for action in (search, add)]
        cells += [cell((name, size), (name, few)) for size in (few, keys)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


class Remembered(EmbeddingModel):
    """Gives every store the very same vectors, for the price of one."""

    def __init__(self, model: EmbeddingModel) -> None:
        self._model, self._known = model, {}

    async def avectors(self, texts: Sequence[str], *, query: bool = False) -> list:
        if new := [text for text in texts if (text, query) not in self._known]:
            vectors = await self._model.avectors(new, query=query)
            self._known |= {(text, query): vector for text, vector in zip(new, vectors, strict=True)}
        return [self._known[text, query] for text in texts]


def recall(names: list[str], data: Path, sample: int | None) -> None:
    from flink_memory import SentenceTransformerEmbedder

    conversations = [each for each in locomo.read(data) if each.name not in locomo.TUNED]
    if sample:
        locomo.keep_sample(conversations, sample)
    embedder, found = Remembered(SentenceTransformerEmbedder(**locomo.INT8)), {}
    print("\n| Store | Questions | Evidence recall@10 | Questions whose recall differs |\n|---|---|---|---|")
    for name in names:
        with ExitStack() as cleanup:
            results = locomo.recalls(conversations, embedder, store=new_store(name, cleanup))
            found[name] = shares = [share for *_, share in results]
        differing = sum(a != b for a, b in zip(shares, found[BASELINE], strict=True))
        print(f"| {name} | {len(shares):,} | {fmean(shares):.4f} | {differing} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stores", nargs="*", help=f"of {', '.join(STORES)}; by default, all that can be used")
    parser.add_argument("--keys", type=int, default=1000, help="of the larger store; 0 measures no speed")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--locomo", type=Path, metavar="FILE", help="locomo10.json, to measure recall too")
    parser.add_argument("--sample", type=int, help="only so many of its questions, drawn with a fixed seed")
    options = parser.parse_args()
    if lacking := set(options.stores) - set(available()):
        parser.error(f"{', '.join(lacking)} cannot be used here. These can: {', '.join(available())}.")
    if 0 != options.keys < 10 or options.rounds < 1:
        parser.error("It needs at least 10 keys and one round.")
    names = list(dict.fromkeys([BASELINE, *(options.stores or available())]))
    if options.keys:
        speed(names, options.keys, options.rounds)
    if options.locomo:
        recall(names, options.locomo, options.sample)


if __name__ == "__main__":
    main()
