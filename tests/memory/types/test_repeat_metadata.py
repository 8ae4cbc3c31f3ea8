"""A fact that is stated again with other metadata."""

import pytest

from flink_memory import Fact
from flink_memory.testing import facts_reply
from tests.conftest import day, values

VEGAN = Fact("diet", "vegan")


@pytest.mark.parametrize("scope", ["entity", "agent"])
def test_it_is_found_by_the_metadata_of_each_statement(memory, model, scope):
    facts = memory.get_memory_set("facts", scope=scope)
    model.replies = facts_reply(VEGAN)
    facts.add(VEGAN, {"app": "recipes", "turn": 5})
    assert facts.add(VEGAN, {"app": "travel", "turn": 9, "trip": {"to": "Graz"}}) == []
    facts.add("I am vegan", {"app": "shop", "turn": 2, "tags": ["food"], "on": "2025-03-01"})
    found = [
        *({"app": app} for app in ("recipes", "travel", "shop")),
        *({"turn": turn} for turn in (9, {"gt": 8}, {"lt": 3}, {"gte": 4, "lte": 6})),
        *({"trip.to": "Graz"}, {"tags": "food"}, {"on": {"gt": day(0)}}, {"trip": {"exists": True}}),
    ]
    for filters in found:
        assert values(facts.get(filters=filters)) == ["diet: vegan"], filters
        assert values(facts.search("diet", filters=filters)) == ["diet: vegan"], filters
    for filters in ({"app": "games"}, {"turn": {"gt": 9}}, {"turn": {"lt": 2}}, {"app": {"ne": "shop"}}):
        assert facts.get(filters=filters) == [], filters
    (fact,) = facts.get()
    assert (fact.additional_metadata["app"], fact.repeat_metadata["app"]) == ("recipes", ["travel", "shop"])


def test_a_late_statement_counts_too(profile):
    profile.add(VEGAN, {"app": "recipes"})
    profile.add(VEGAN, {"app": "travel"}, at=day(-5))
    assert [len(profile.get(filters={"app": app})) for app in ("recipes", "travel")] == [1, 1]


def test_values_that_differ_every_time_push_out_only_their_own(profile):
    profile.add(VEGAN)
    profile.add(VEGAN, {"app": "travel"})
    for number in range(40):
        profile.add(VEGAN, {"message": number, "raw": f"{number}{'x' * 15_000}"})
    kept = profile.get(filters={"app": "travel"})[0].repeat_metadata
    assert (kept["message"], len(kept["raw"])) == (list(range(8, 40)), 2)


def test_an_update_of_a_name_replaces_all_of_its_values(profile):
    (fact,) = profile.add(VEGAN, {"app": "recipes"})
    profile.add(VEGAN, {"app": "travel", "lang": "de"})
    assert profile.update(fact, metadata={"app": "shop"}).repeat_metadata == {"lang": ["de"]}
    assert profile.get(filters={"app": "travel"}) == []
