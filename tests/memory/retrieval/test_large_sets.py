"""A page of a listing, and a search of a shared set, read few points however large the set is."""

import dataclasses
from datetime import timedelta
from random import Random

import pytest

from flink_memory import Fact, MemoryClient
from flink_memory.loop import wait
from flink_memory.memory.storage.generations import SetHeader
from flink_memory.memory.storage.records import Record
from flink_memory.memory.temporal import shared
from flink_memory.stores.filters import All
from flink_memory.stores.point import ORDER
from flink_memory.testing import HashingEmbedder
from tests.conftest import day, values
from tests.memory.job import SimulatedJob
from tests.stores.points import scanned


@pytest.fixture
def reads(monkeypatch):
    """`reads(call)` is how many records the call decodes."""
    decoded, read = [], Record.read

    def count(call):
        decoded.clear()
        call()
        return len(decoded)

    monkeypatch.setattr(Record, "read", lambda point: decoded.append(1) or read(point))
    return count


def assert_pages_agree(memories, **options):
    whole = [item.id for item in memories.get(**options)]
    for offset, limit in ((0, 0), (0, 1), (0, 10), (7, 5), (len(whole) - 2, 5), (0, 10**9)):
        for order, wanted in (("oldest", whole), ("newest", whole[::-1])):
            page = memories.get(limit=limit, offset=offset, order=order, **options)
            assert [item.id for item in page] == wanted[offset : offset + limit]


def test_a_page_is_a_part_of_the_whole_listing_with_changes_in_the_journal(tmp_path, model):
    random = Random(1)
    with SimulatedJob(tmp_path, model) as job:
        for step in range(12):
            with job.using("notes", at=day(10 + step)) as notes:
                times = [day(random.randrange(4)) for _ in range(6)]
                ids = notes.add(
                    [f"note {step} {n}" for n in range(6)], {"odd": step % 2}, infer=False, at=times
                )
                notes.add(Fact(random.choice("abc"), str(step)), at=day(random.randrange(4)))
                notes.update(random.choice(notes.get(limit=5)).id, f"corrected {step}")
                notes.delete(random.choice([*ids, notes.get(limit=1)[0].id]))
                if step > 2:
                    for options in ({}, {"as_of": day(12)}, {"filters": {"odd": 1}}):
                        assert_pages_agree(notes, **options)
            if step % 3 == 1:
                job.checkpoint()


def test_a_set_that_was_stored_without_an_order_is_still_listed_in_order(tmp_path):
    with MemoryClient(tmp_path, HashingEmbedder()) as client:
        notes, store = client.for_key("ada").get_or_create_memory_set("notes"), client._memory.engine.store
        notes.add([f"note {n}" for n in range(20)])
        for point in scanned(store, All(), whole=True):
            point.version += 1
            point.numbers = {name: n for name, n in point.numbers.items() if name not in ORDER}
            if '"ordered"' in point.body:
                point.body = dataclasses.replace(SetHeader.read(point), ordered=False).body()
            wait(store.write([point]))
        notes.add("a later note")
        assert values(notes.get(limit=2)) == ["note 0", "note 1"]
        assert_pages_agree(notes)


def test_a_page_of_a_large_set_reads_only_that_page(notes, reads):
    notes.add([f"note {n}" for n in range(1000)])
    assert reads(lambda: notes.get(limit=10)) == reads(lambda: notes.get(limit=10, order="newest")) == 10


def test_a_search_of_facts_that_are_often_replaced_reads_few_of_their_versions(client, clock, reads):
    counts, things = [], ["gold", "oil", "wheat", "copper", "coffee", "cotton", "sugar", "timber"]
    clock.set(day(400))
    for versions in (40, 400):
        prices = client.for_key("ada").get_memory_set(f"prices {versions}", scope="agent")
        facts = [Fact(f"{thing} price", f"{n} euros") for n in range(versions) for thing in things]
        prices.add(facts, at=[day(n) for n in range(versions) for _ in things])
        found = prices.search("the price of wheat", limit=8)
        assert values(found)[0] == f"wheat price: {versions - 1} euros"
        assert sorted(values(found)) == sorted(f"{thing} price: {versions - 1} euros" for thing in things)
        assert values(prices.search("the price of wheat", limit=3)) == values(found)[:3]
        counts.append(reads(lambda prices=prices: prices.search("the price of wheat")))
    assert counts[1] < 2 * counts[0]


@pytest.mark.parametrize("seed", range(6))
def test_the_latest_statements_of_a_shared_set_decide_as_all_of_them_do(client, clock, monkeypatch, seed):
    random = Random(seed)
    sets = [client.for_key(key).get_memory_set("site", scope="agent") for key in "abc"]
    clock.set(day(30))
    for _ in range(90):
        site, attribute, value = random.choice(sets), random.choice("xyz"), random.choice(["p", "q", "r"])
        at = day(random.randrange(34 if seed % 2 else 30))
        if random.random() < 0.2:
            site.retract(attribute, random.choice([value, None]), at=at)
        else:
            site.add(Fact(attribute, value), at=at)

    def results():
        moments = [None, *(day(n) + timedelta(hours=1) for n in range(0, 36, 3))]
        return [(sets[0].get(as_of=moment), sets[0].search("x y", as_of=moment)) for moment in moments]

    monkeypatch.setattr(shared, "_SPARE", 0)
    from_latest = results()
    monkeypatch.setattr(shared, "_SPARE", 1000)
    assert from_latest == results()
    assert any(listed for listed, _ in from_latest)
