"""Kept texts that contradict each other. The small model is scripted and finds no fact; the judge is real."""

import pytest

from flink_memory.models.entailment import EntailmentModel
from tests.conftest import day, values

OLD = "My bus to the office leaves at seven."
NEW = (
    "Could you suggest some podcasts about gardening, history or cooking? "
    "My bus to the office leaves at nine. Thanks for yesterday's recipe, which everybody enjoyed."
)
QUERY = "When does my bus to the office leave?"


@pytest.fixture
def profile(memory, model):
    model.small, model.replies, model.judge = True, "none", EntailmentModel()
    profile = memory.get_memory_set("profile")
    profile.add("The boiler hums at night.", at=day(-9))
    return profile


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("arrival", [1, -1])
def test_the_later_of_two_contradicting_texts_is_found_first(profile, client, background, arrival):
    for text, at in [(OLD, day(-5)), (NEW, day(-1))][::arrival]:
        profile.add(text, at=at, background=background)
        client.flush()
    assert values(profile.search(QUERY, 2)) == [NEW, OLD]
    assert values(profile.search(QUERY, 1, as_of=day(-3))) == [OLD]


def test_a_later_text_that_agrees_is_not_raised(profile):
    profile.add(OLD, at=day(-5))
    profile.add(NEW.replace("nine", "seven"), at=day(-1))
    assert values(profile.search(QUERY, 1)) == [OLD]


def test_a_later_text_is_not_raised_for_another_part_of_the_earlier(profile):
    profile.add(f"{OLD} The cat is called Miso.", at=day(-5))
    profile.add(NEW, at=day(-1))
    assert "Miso" in profile.search("What is the cat called?", 1)[0].text
