"""A ranking depends on what a set holds: not on other keys, on commits, or on a store's copies in memory."""

import random
from collections import Counter

import pytest

from flink_memory.loop import wait
from flink_memory.stores import hot
from tests.conftest import day
from tests.memory.job import SimulatedJob
from tests.memory.retrieval.texts import sentences

QUERIES = ["garden train", "what did Ann say of the candle?", "when was the market in January?", "kayak"]


@pytest.fixture
def job(tmp_path, model):
    with SimulatedJob(tmp_path, model) as job:
        yield job


def talk(job, count, seed, key="ada"):
    rng = random.Random(seed)
    # Every text has a length of its own, so that cosines tie only where a text is repeated.
    texts = [f"{text} {'um ' * rng.randint(0, 30)}{rng.choice('.?')}" for text in sentences(count, seed)]
    texts[-2:] = ["the kayak leaks"] * 2
    with job.using("turns", key, day(20 * seed)) as turns:
        return turns.add(
            texts, [{"speaker": ("Ann", "Bob")[i % 2], "session": seed} for i in range(count)], infer=False
        )


def rankings(job):
    with job.using("turns", at=day(100)) as turns:
        return [[(item.id, item.score) for item in turns.search(query, 10)] for query in QUERIES]


@pytest.mark.parametrize("count", [4, 15, 150])
def test_the_timing_of_a_commit_does_not_move_a_ranking(job, count, monkeypatch):
    ids = talk(job, count, 0)
    in_journal = rankings(job)
    job.checkpoint()
    assert rankings(job) == in_journal

    talk(job, count, 1)
    with job.using("turns", at=day(30)) as turns:
        turns.delete(ids[0])
        turns.update(ids[1], "a garden by the train")
    divided = rankings(job)
    assert divided != in_journal
    with monkeypatch.context() as patch:
        patch.setattr(hot, "SMALLEST", 0)
        assert rankings(job) == rankings(job) == divided
        with monkeypatch.context() as unreleased:
            unreleased.setattr(job.journal, "release", lambda number: None)
            job.checkpoint()
            assert rankings(job) == divided
        wait(job.anotify(job.snapshot()))
    talk(job, 3, 2, "bob")
    job.checkpoint()
    assert rankings(job) == divided


@pytest.mark.parametrize("count", [4, 150])
def test_the_words_of_other_keys_and_sets_do_not_move_a_ranking(job, count):
    talk(job, count, 0)
    job.checkpoint()
    alone = rankings(job)
    for key, name in (("bob", "turns"), ("ada", "other")):
        with job.using(name, key) as other:
            other.add(["Ann: garden kayak candle"] * 100, infer=False)
    assert rankings(job) == alone
    job.checkpoint()
    assert rankings(job) == alone


def test_a_search_loads_few_bodies_and_a_small_set_needs_few_calls(job, monkeypatch):
    calls, loaded = Counter(), []

    def counted(name, method):
        async def call(*arguments, **options):
            calls[name] += 1
            result = await method(*arguments, **options)
            loaded.extend(result if name == "get" else [])
            return result

        return call

    talk(job, 4, 0, "small")
    talk(job, 400, 0, "large")
    job.checkpoint()
    for name in ("get", "count", "nearest", "containing"):
        monkeypatch.setattr(job.store, name, counted(name, getattr(job.store, name)))
    for key, most in (("new", 0), ("small", 2), ("large", 8)):
        with job.using("turns", key) as turns:
            calls.clear()
            turns.search("garden train")
            assert calls.total() <= most
    assert 20 <= len(loaded) < 70
