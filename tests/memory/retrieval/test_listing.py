"""Pages of a set, and filters on an item's own fields."""

from datetime import date, timedelta, timezone

import pytest

from flink_memory import Fact, InputError
from tests.conftest import day, values
from tests.memory.job import SimulatedJob
from tests.memory.retrieval.texts import sentences


@pytest.fixture(params=["entity", "agent"])
def profile(request, memory, clock):
    clock.set(day(50))
    profile = memory.get_memory_set("profile", scope=request.param)
    profile.add(Fact("city", "Graz", reusability=8), {"topic": "home"}, at=day(1))
    profile.add(Fact("allergy", "kiwi", many=True, pinned=True, subject="Bob"), at=day(2))
    profile.add("a note", {"topic": "home"}, infer=False, at=day(3))
    return profile


CITY, ALLERGY, NOTE = "city: Graz", "Bob's allergy: kiwi", "a note"


def test_pages_cover_the_set_once_in_either_order(notes, clock):
    clock.set(day(50))
    for number in (3, 1, 2):
        notes.add([f"{number}a", f"{number}b"], at=day(number))
    oldest = ["1a", "1b", "2a", "2b", "3a", "3b"]
    for order, expected in (("oldest", oldest), ("newest", oldest[::-1])):
        pages = [values(notes.get(limit=4, order=order, offset=offset)) for offset in (0, 4, 8)]
        assert pages == [expected[:4], expected[4:], []]
    assert values(notes.get(offset=5)) == ["3b"]
    assert values(notes.get(limit=1, order="newest", as_of=day(2))) == ["2b"]


@pytest.mark.parametrize("options", [{"order": "desc"}, {"order": None}, {"offset": -1}, {"offset": "1"}])
def test_a_malformed_page_is_refused(notes, options):
    with pytest.raises(InputError, match=next(iter(options))):
        notes.get(**options)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"created_at": {"gte": "2025-01-03T00:00:00Z"}}, [ALLERGY, NOTE]),
        ({"created_at": {"gt": day(1), "lt": date(2025, 1, 4)}}, [ALLERGY]),
        ({"created_at": day(2).astimezone(timezone(timedelta(hours=9)))}, [ALLERGY]),
        ({"created_at": {"gt": 5}}, []),
        ({"valid_from": {"lte": day(2)}}, [CITY, ALLERGY]),
        ({"valid_from": {"lte": 10**17}}, []),
        ({"updated_at": {"nin": [day(1), day(3)]}}, [ALLERGY]),
        ({"expires_at": None}, [CITY, ALLERGY, NOTE]),
        ({"attribute": {"in": ["city", "pet"]}}, [CITY]),
        ({"attribute": {"exists": False}}, [NOTE]),
        ({"subject": {"ne": "user"}}, [ALLERGY, NOTE]),
        ({"fact_value": "kiwi", "many": True, "pinned": True}, [ALLERGY]),
        ({"reusability": {"gt": 5}}, [CITY]),
        ({"reusability": {"gt": day(0)}}, []),
        ({"kind": "episodic", "topic": "home"}, [NOTE]),
        ({"OR": [{"topic": {"exists": False}}, {"text": NOTE}]}, [ALLERGY, NOTE]),
        ({"NOT": [{"$attribute": "city"}]}, [ALLERGY, NOTE]),
    ],
)
def test_a_filter_reads_an_items_own_fields(profile, filters, expected):
    assert values(profile.get(filters=filters)) == expected
    assert sorted(values(profile.search("kiwi", filters=filters))) == sorted(expected)


def test_a_name_that_the_metadata_uses_still_means_the_metadata(profile):
    assert len(profile.get(filters={"kind": {"exists": False}})) == 3
    profile.add("imported", {"created_at": "2019-05-01", "kind": None}, infer=False, at=day(4))
    assert values(profile.get(filters={"created_at": {"gt": "2019-01-01"}})) == ["imported"]
    assert profile.get(filters={"kind": "episodic"}) == []
    assert values(profile.get(filters={"$created_at": {"gte": day(3)}})) == [NOTE, "imported"]


def test_an_edit_moves_updated_at_and_not_created_at(notes, clock):
    notes.add("first", ids="note")
    clock.set(day(5))
    notes.update("note", "second")
    assert values(notes.get(filters={"created_at": day(0), "updated_at": day(5)})) == ["second"]
    assert values(notes.get(filters={"valid_to": day(5)}, as_of=day(1))) == ["first"]


def test_a_search_filters_before_it_ranks_in_the_store_and_in_the_journal(tmp_path, model):
    with SimulatedJob(tmp_path, model) as job:
        for number in (1, 2):
            with job.using("notes", at=day(number)) as notes:
                notes.add([f"odd one {number}"], infer=False, at=day(0))
                notes.add(sentences(80, number), infer=False)
            if number == 1:
                job.checkpoint()
        with job.using("notes", at=day(3)) as notes:
            found = notes.search("garden train", filters={"created_at": {"lt": day(1)}})
    assert sorted(values(found)) == ["odd one 1", "odd one 2"]
