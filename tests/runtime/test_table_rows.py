"""Seeded readings of a table that changes. The oracle counts the rows that each reading must run."""

import random
from collections import Counter

import pytest

from flink_memory.loop import Lease, wait
from flink_memory.memory.storage.ids import owner_of
from flink_memory.memory.txn.commit import commit
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.journal import Entry, Journal
from flink_memory.runtime.formats import wire
from flink_memory.runtime.standing import rows
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.testing import HashingEmbedder


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Lease():
        store = EmbeddedQdrant(tmp_path_factory.mktemp("store") / "store")
        yield store
        wait(store.close())


def read(engine, reading, table, chance, *, dated):
    """The rows that run. Commits come at any moment, and the last at the end."""
    journal, ran = Journal(), Counter()
    for place, (key, row) in enumerate(table, 1):
        request = wire.Request(0, key, b"", wire.RECORD, dated(row), 1, b"")
        request.row = wire.TableRow("table", row)
        if not wait(rows.was_read(engine, journal, reading, request)):
            ran[key, row] += 1
        journal.append(Entry(owner_of(engine.job, key), list(request.marks), [], [], ""))
        if chance() < 0.3 or place == len(table):
            wait(commit(engine.store, journal.through(place)))
            journal.release(place)
    return ran


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize("seed", range(15))
def test_a_row_runs_once_unless_it_is_undated_and_had_left_the_table(store, seed, dated):
    engine, dice = Engine(f"job {seed} {dated}", store, HashingEmbedder(4)), random.Random(seed)
    wait(engine.open())
    had, number, first, whole = Counter(), 0, 1, 0
    for _ in range(6):
        table = [(dice.choice(["s:ada", "s:bo"]), dice.randrange(4)) for _ in range(dice.randint(0, 12))]
        if dice.random() < 0.2:
            had, first, whole = Counter(), number + 1, 0
        ran = Counter()
        for length in (*(dice.randint(0, len(table)) for _ in range(dice.randint(0, 2))), len(table)):
            number += 1
            part = dice.sample(table, length)
            ran += read(
                engine,
                rows.Reading(number, first, whole),
                part,
                dice.random,
                dated=lambda row: row if dated else None,
            )
        assert ran == Counter(table) - had
        had, whole = had | Counter(table) if dated else Counter(table), number


def test_a_dated_row_is_news_again_once_another_of_its_time_has_replaced_it(store):
    engine, (graz, oslo, later) = (
        Engine("cities", store, HashingEmbedder(4)),
        [("s:ada", n) for n in range(3)],
    )
    wait(engine.open())
    tables = [[graz], [later], [graz, later], [oslo], [graz], [graz, oslo], [oslo, graz]]
    ran = [
        list(read(engine, rows.Reading(n, 1, n - 1), table, lambda: 0, dated=lambda row: 1 + row // 2))
        for n, table in enumerate(tables, 1)
    ]
    assert ran == [[graz], [later], [], [oslo], [graz], [oslo], []]
