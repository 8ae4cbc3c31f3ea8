"""`add` tells what became of each item."""

import json
import pickle

import pytest

from flink_memory import ChatMessage, Fact
from flink_memory.testing import facts_reply
from tests.conftest import values


@pytest.mark.parametrize(
    ("text", "facts", "reason"),
    [
        ("Thanks", [], "nothing-stated"),
        ("I live in Graz", [Fact("city", "Graz")], "already-known"),
        ("I live in Linz", [Fact("city", "Linz")], "added"),
        ("I own a kayak", [Fact("boat", "kayak")], "not-allowed"),
        ("I am in Linz today", [Fact("city", "Linz", reusability=1)], "not-allowed"),
        ("Write to ada@example.org", [], "masked"),
        ("I have left Graz", [{"attribute": "city", "value": "Graz", "ended": True}], "ended"),
    ],
)
def test_each_reason_has_its_name(memory, model, text, facts, reason):
    profile = memory.get_memory_set(
        "strict", attributes=["city"], only_declared=True, min_reusability=5, redact=True
    )
    profile.add(Fact("city", "Graz"))
    model.replies = facts_reply(*facts)
    result = profile.add(text)
    assert (result.reason, len(result)) == (reason, int(reason == "added"))


def test_outcomes_follow_the_items_and_the_result_is_still_a_list(profile):
    items = [ChatMessage("assistant", "Hello"), "I live in Graz", Fact("job", "vet"), Fact("job", "vet")]
    result = profile.add(items, background=True)
    assert result.outcomes == ["nothing-stated", "queued", "added", "already-known"]
    assert json.loads(json.dumps(result)) == result
    assert pickle.loads(pickle.dumps(result)).outcomes == result.outcomes


@pytest.mark.parametrize(
    ("old", "new"), [("10 mg", "20 mg"), ("1.5 kg", "1.75 kg"), ("-5 C", "5 C"), ("New York", "New Delhi")]
)
def test_a_changed_value_is_no_repeat_whatever_the_model_says(profile, model, clock, old, new):
    profile.add(Fact("setting", old))
    clock.advance(days=1)
    model.replies = facts_reply({"attribute": "setting", "value": new, "same_as": 1})
    assert profile.add(f"It is {new} now").reason == "added"
    assert values(profile.get()) == [f"setting: {new}"]
