"""How long a search takes beside embedding its query, and how that grows with the store and with the set.

    python benchmarks/search_speed.py [--store 100000] [--set 5000]

Searches go through `MemoryClient` to the embedded store, with limit 10, and their queries through MiniLM.
The memories are generated turns of two-person chats, whose words follow Zipf's law. To fill the stores
quickly their vectors are random, and the other keys' points are copies that are written straight to the
store. Searches are exact, so the vectors' values hardly change the time. The rows take turns, query by
query, so that a busy moment slows them all alike.
"""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import random
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median, quantiles

import numpy as np

from flink_memory import EmbeddingModel, MemoryClient, SentenceTransformerEmbedder
from flink_memory.loop import wait
from flink_memory.memory.storage.records import SEARCHED
from flink_memory.stores.embedded import EmbeddedQdrant

KEY_ITEMS = 1000
SESSION_TURNS = 20
WARM_UP = 20
SPEAKERS = ("Priya", "Tomas")
COMMON = """work home friend week family trip dinner game book music project garden school dog weekend movie
coffee city team class party beach doctor train recipe concert birthday office photo market bike river
painting holiday museum football kitchen meeting guitar sister brother neighbour flight hotel exam camera
mountain library wedding bakery festival yoga laptop island theatre puppy piano forest harbour""".split()  # noqa: SIM905
FILLERS = ("I", "the", "and", "my", "to", "a", "was", "it", "with", "you", "that", "for")
QUESTIONS = (
    "What did {who} say about the {0} and the {1}?",
    "When did {who} go to the {0} with a {1}?",
    "Which {0} was near the {1} after {2}?",
    "How does {who} feel about {0}, {1} and {2}?",
)


class Chatter:
    def __init__(self) -> None:
        self._random = random.Random(0)
        syllables = [consonant + vowel for consonant in "bdklmnprstv" for vowel in "aiou"]
        rare = ["".join(parts) for parts in itertools.product(syllables, repeat=3)]
        self._words = COMMON + self._random.sample(rare, 20_000)
        self._weights = list(itertools.accumulate(1 / (rank + 10) for rank in range(len(self._words))))

    def turn(self, speaker: str) -> str:
        words = self._random.choices(self._words, cum_weights=self._weights, k=self._random.randint(3, 20))
        text = " ".join(f"{self._random.choice(FILLERS)} {word}" for word in words)
        return f"{speaker}: {text}{self._random.choice('..?')}"

    def question(self) -> str:
        words = self._random.sample(COMMON, 3)
        return self._random.choice(QUESTIONS).format(*words, who=self._random.choice(SPEAKERS))


class RandomVectors(EmbeddingModel):
    """Stands in for a model while a store is filled."""

    def __init__(self, model: EmbeddingModel) -> None:
        super().__init__(name=model.name)
        self._size = wait(model.adimensions())
        self._random = np.random.default_rng(0)

    async def avectors(self, texts: Sequence[str], *, query: bool = False) -> list:
        rows = self._random.standard_normal((len(texts), self._size), np.float32)
        return list(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def fill(client: MemoryClient, key: str, items: int, chatter: Chatter) -> None:
    memories = client.for_key(key).get_memory_set("turns")
    for start in range(0, items, 10 * SESSION_TURNS):
        numbers = range(start, min(start + 10 * SESSION_TURNS, items))
        memories.add(
            [chatter.turn(SPEAKERS[n % 2]) for n in numbers],
            [{"session": n // SESSION_TURNS, "speaker": SPEAKERS[n % 2]} for n in numbers],
            infer=False,
            at=datetime(2024, 1, 1) + timedelta(hours=start),
        )


def fill_store(folder: Path, items: int, vectors: RandomVectors, chatter: Chatter) -> None:
    """The key that is searched stands in the middle of the others."""
    store = EmbeddedQdrant(folder)

    async def read() -> list:
        return [point async for page in store.scan(SEARCHED, whole=True) for point in page]

    with MemoryClient(store, vectors) as client:
        fill(client, "first", KEY_ITEMS, chatter)
        # The numbers on these points are not indexed, and only slow the filling down.
        points = [dataclasses.replace(point, numbers={}) for point in wait(read())]
        others = items // KEY_ITEMS - 2
        for number in range(others):
            if number == others // 2:
                fill(client, "searched", KEY_ITEMS, chatter)
            name = uuid.uuid4().hex
            copies = [dataclasses.replace(p, id=str(uuid.uuid4()), scope=name, owner=name) for p in points]
            wait(store.write(copies))


def measure(rows: dict[str, Callable[[str], object]], queries: list[str], clock: Callable[[], float]) -> dict:
    times: dict[str, list[float]] = {name: [] for name in rows}
    for query in queries:
        for name in random.sample(list(rows), len(rows)):
            start = clock()
            rows[name](query)
            times[name].append(1000 * (clock() - start))
    return {name: taken[WARM_UP:] for name, taken in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", type=int, default=100_000, help="items in the smaller store")
    parser.add_argument("--set", type=int, default=5000, help="items in the smaller set")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    options = parser.parse_args()
    if options.store < 3 * KEY_ITEMS or options.set < 1 or not 2 <= options.queries <= 10_000:
        parser.error(f"--store is at least {3 * KEY_ITEMS}, --set at least 1, and --queries 2 to 10000")

    began, chatter = time.monotonic(), Chatter()
    model = SentenceTransformerEmbedder()
    vectors = RandomVectors(model)
    rows: dict[str, Callable[[str], object]] = {"embedding alone": model.embed}
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as clients:

        def add_row(name: str, store: EmbeddedQdrant) -> str:
            # Each row has its own embedder, and so its own cache: no query is embedded for free.
            client = clients.enter_context(MemoryClient(store, SentenceTransformerEmbedder()))
            memories = client.for_key("searched").get_memory_set("turns")
            rows[name] = lambda query: memories.search(query, limit=10)
            return name

        sets, stores = [], []
        for items in (KEY_ITEMS, options.set, 10 * options.set):
            folder = Path(temporary, f"set-{len(sets)}")
            with MemoryClient(folder, vectors) as client:
                fill(client, "searched", items, chatter)
            sets.append(add_row(f"set of {items:,}", EmbeddedQdrant(folder)))
        for items in (options.store, 10 * options.store):
            folder = Path(temporary, f"store-{items}")
            fill_store(folder, items, vectors, chatter)
            # A key that is seldom searched has no copy in memory. With one, the store's size plays no part.
            name = f"set of {KEY_ITEMS:,} in a store of {items:,}, no cache"
            stores.append(add_row(name, EmbeddedQdrant(folder, cache_mb=0)))

        queries: dict[str, None] = {}
        while len(queries) < WARM_UP + options.queries:
            queries[chatter.question()] = None
        times = measure(rows, list(queries), time.process_time if options.cpu else time.perf_counter)

    print(f"{'CPU ms' if options.cpu else 'ms':52} median     p95")
    for name, taken in times.items():
        print(f"{name:52} {median(taken):6.2f}  {quantiles(taken, n=20)[-1]:6.2f}")
    typical = {name: median(taken) for name, taken in times.items()}
    print(f"\nA search of {KEY_ITEMS:,} items, beyond embedding: ", end="")
    print(f"{typical[sets[0]] - typical['embedding alone']:.2f} ms (target: 2 ms)")
    print(f"Ten times the store: {typical[stores[1]] / typical[stores[0]]:.2f}x (target: 2x)")
    print(f"Ten times the set: {typical[sets[2]] / typical[sets[1]]:.2f}x (target: 2x)")
    print(f"The run took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
