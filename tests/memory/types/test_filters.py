import uuid
from datetime import date, datetime

import pytest

from flink_memory import InputError
from tests.conftest import day, values

ROWS = {
    "a": {"topic": "work", "rank": 1, "tags": ["x", "y"], "due": "2025-01-05", "done": True},
    "b": {"topic": "home", "rank": 2.0, "place": {"city": "Graz"}, "due": "2025-01-09T10:00:00+02:00"},
    "c": {"topic": "work", "rank": 3.5, "done": 1, "note": None, "a.b[0] \"'": "*"},
    "d": {},
}
CASES = [
    ({"topic": "work"}, "ac"),
    ({"topic": "work", "rank": {"gte": 2}}, "c"),
    ({"topic": {"eq": "Work"}}, ""),
    ({"topic": {"ne": "work"}}, "bd"),
    ({"topic": {"in": ["home", "sport"]}}, "b"),
    ({"topic": {"in": []}}, ""),
    ({"topic": {"nin": ["home"]}}, "acd"),
    ({"rank": 2}, "b"),
    ({"rank": "2"}, ""),
    ({"rank": {"gt": 1, "lt": 3.5}}, "b"),
    ({"rank": {"lte": 2}}, "ab"),
    ({"done": True}, "a"),
    ({"done": {"exists": False}}, "bd"),
    ({"note": {"exists": True}}, ""),
    ({"note": None}, "c"),
    ({"tags": "y"}, "a"),
    ({"place.city": "Graz"}, "b"),
    ({"a.b[0] \"'": "*"}, "c"),
    ({"due": {"gt": day(5)}}, "b"),
    ({"due": {"lte": date(2025, 1, 5)}}, "a"),
    ({"OR": [{"rank": 1}, {"topic": "home"}]}, "ab"),
    ({"OR": []}, ""),
    ({"AND": [{"topic": "work"}, {"NOT": [{"rank": 1}, {"rank": 2}]}]}, "c"),
]


def test_filters_mean_the_same_in_the_journal_and_in_the_store(job):
    with job.using("notes") as notes:
        notes.add(list(ROWS), list(ROWS.values()), infer=False)
    for _ in ("journal", "store"):
        with job.using("notes") as notes:
            assert [item.additional_metadata for item in notes.get()] == list(ROWS.values())
            for filters, expected in CASES:
                assert values(notes.get(filters=filters)) == list(expected), filters
                assert sorted(values(notes.search("anything", filters=filters))) == list(expected), filters
        job.checkpoint()


def nested(depth, wrap):
    value = {}
    for _ in range(depth):
        value = wrap(value)
    return value


def test_a_malformed_filter_is_explained(notes):
    for filters, advice in [
        ("topic = work", "is a dict"),
        ({"rank": {"ge": 2}}, "Unknown filter operator 'ge'"),
        ({"rank": {"gt": "two"}}, "takes a number"),
        ({"rank": {"in": 2}}, "takes a list"),
        ({"rank": {"exists": "yes"}}, "true or false"),
        ({"OR": {"rank": 1}}, "takes a list"),
        ({"rank": {"in": list(range(2000))}}, "more than 1000 terms"),
        (nested(5000, lambda inner: {"AND": [inner]}), "nested"),
    ]:
        with pytest.raises(InputError, match=advice):
            notes.get(filters=filters)


def test_metadata_that_would_not_come_back_is_refused(notes):
    deep = nested(5000, lambda inner: {"n": inner})
    for value in (uuid.uuid4(), datetime.now(), float("nan"), 2**70, b"x", {1}, {1: 2}, "x" * 20_000, deep):
        with pytest.raises(InputError):
            notes.add("text", {"field": value})
    assert notes.size == 0
