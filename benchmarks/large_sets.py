"""How the time of two reads grows when a set has ten times the items.

    python -m benchmarks.large_sets [--items 2000] [--qdrant URL]

One is `get(limit=10)`. The other is a search of a shared set in which 50 facts are replaced again and again.
Both go through `MemoryClient`, with `HashingEmbedder`, so that no model's time hides the store's. The two
sizes take turns, read by read, and every result is checked.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime, timedelta
from statistics import median, quantiles

from benchmarks.qdrant_server import TemporaryStore
from flink_memory import Fact, MemoryClient
from flink_memory.stores.qdrant import qdrant
from flink_memory.testing import HashingEmbedder

GOODS = ("wheat", "copper", "coffee", "cotton", "sugar", "timber", "rice", "nickel", "cocoa", "wool")
MARKETS = ("Porto", "Graz", "Turku", "Lyon", "Ghent")
ATTRIBUTES = [f"{good} in {market}" for good in GOODS for market in MARKETS]
START, BATCH, WARM_UP = datetime(2024, 1, 1), 500, 20


def fill(add: Callable[..., object], items: list) -> None:
    for start in range(0, len(items), BATCH):
        some = items[start : start + BATCH]
        add(some, at=[START + timedelta(seconds=start + n) for n in range(len(some))])


def listing(client: MemoryClient, items: int) -> Callable[[int], bool]:
    notes = client.for_key(f"lister {items}").get_or_create_memory_set("notes")
    fill(notes.add, [f"Note {n} about {GOODS[n % 10]}" for n in range(items)])
    wanted = [f"Note {n} about {GOODS[n]}" for n in range(10)]
    return lambda _: [item.value for item in notes.get(limit=10)] == wanted


def shared_search(client: MemoryClient, items: int) -> Callable[[int], bool]:
    prices, versions = client.for_key("trader").get_memory_set(f"prices {items}", scope="agent"), items // 50
    fill(prices.add, [Fact(attribute, f"{n} euros") for n in range(versions) for attribute in ATTRIBUTES])

    def search(turn: int) -> bool:
        found = prices.search(attribute := ATTRIBUTES[turn % 50])
        current = [item.fact_value for item in found] == [f"{versions - 1} euros"] * 5
        return current and found[0].attribute == attribute.lower().replace(" ", "_")

    return search


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--items", type=int, default=2000, help="items in the smaller set, 100 or more")
    parser.add_argument("--reads", type=int, default=100)
    parser.add_argument("--qdrant", metavar="URL", help="a server, in place of an embedded store")
    options = parser.parse_args()
    with ExitStack() as stack:
        if options.qdrant:
            store = qdrant(**stack.enter_context(TemporaryStore(options.qdrant)).options)
        else:
            store = qdrant(path=stack.enter_context(tempfile.TemporaryDirectory()))
        client = stack.enter_context(MemoryClient(store, HashingEmbedder()))
        for name, make in (("get(limit=10)", listing), ("A search of a shared set", shared_search)):
            reads = {items: make(client, items) for items in (options.items, 10 * options.items)}
            times: dict[int, list[float]] = {items: [] for items in reads}
            for turn in range(WARM_UP + options.reads):
                for items, read in reads.items():
                    start = time.perf_counter()
                    if not read(turn):
                        raise SystemExit(f"{name} gave a wrong result with {items:,} items.")
                    times[items].append(1000 * (time.perf_counter() - start))
            small, large = (taken[WARM_UP:] for taken in times.values())
            low, ratio, high = quantiles([b / a for a, b in zip(small, large, strict=True)], n=4)
            print(
                f"{name}: {median(small):.2f} ms and {median(large):.2f} ms. "
                f"{ratio:.2f}x, with quartiles of {low:.2f} and {high:.2f} (target: 2x)"
            )


if __name__ == "__main__":
    main()
