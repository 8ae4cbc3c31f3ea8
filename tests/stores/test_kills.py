"""The engine's replay of its log, after `kill -9` at random moments, against a dict."""

import itertools
import subprocess
import sys
import time
from pathlib import Path
from random import Random

from flink_memory.loop import wait
from flink_memory.stores.base import StoreInfo
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.stores.filters import Compare, Scope
from tests.stores.points import id_of, point, scanned, unchanged, unit

#: So much that a rebuild makes an optimised segment, out of which a change then moves a point.
SIZE, INFO = 1500, StoreInfo("a-model", 2048)


def step(number):
    """The ranks that a step writes, the scope in which it then removes some, and the first of those."""
    random = Random(number)
    return random.sample(range(SIZE), 10), random.choice("ab"), random.randrange(SIZE)


def made(rank, version):
    return point(rank, version, scope="ab"[version % 2], numbers={"rank": rank}, vector=unit(rank, 2048))


def work(path, first):
    store = EmbeddedQdrant(path)
    wait(store.open())
    for number in itertools.count(first):
        print(number, flush=True)
        ranks, scope, low = step(number)
        if number % 3:
            wait(store.write([made(rank, number) for rank in ranks]))
        else:
            wait(store.remove(Scope(scope) & Compare("rank", "gte", low) & Compare("rank", "lt", low + 20)))
        if number % 7 == 0:
            store._folder.shard.flush()  # The engine's own, which trims its log.


def versions_before(end):
    versions = dict.fromkeys(range(SIZE), 1)
    for number in range(2, end):
        ranks, scope, low = step(number)
        if number % 3:
            versions |= dict.fromkeys(ranks, number)
        else:
            for rank in range(low, low + 20):
                if rank in versions and "ab"[versions[rank] % 2] == scope:
                    del versions[rank]
    return {id_of(rank): version for rank, version in versions.items()}


def test_no_acknowledged_write_is_hidden_and_no_removed_point_comes_back(tmp_path, closing):
    store, random, unfinished = closing(EmbeddedQdrant(tmp_path)), Random(0), 2
    wait(store.create(INFO))
    wait(store.write([made(rank, 1) for rank in range(SIZE)]))
    wait(store.rebuild(INFO, unchanged))
    for _ in range(4):
        wait(store.close())
        code = f"from {__name__} import work; work({str(tmp_path)!r}, {unfinished})"
        line, root = [sys.executable, "-c", code], Path(__file__).parents[2]
        with subprocess.Popen(line, cwd=root, stdout=subprocess.PIPE) as worker:
            begun = [worker.stdout.readline() for _ in range(30)]
            time.sleep(random.random() / 10)
            worker.kill()
            unfinished = int([*begun, *worker.stdout][-1])
        wait(store.open())
        found = {each.id: each.version for scope in "ab" for each in scanned(store, Scope(scope))}
        assert found in (versions_before(unfinished), versions_before(unfinished + 1))
