"""What is recalled for a prompt says when it was said, by its speaker's clock."""

from datetime import datetime, timedelta, timezone

import pytest

from flink_memory import AgentMemoryExtension
from flink_memory.models.tokens import count_tokens
from tests.conftest import day, values

WEST, EAST = timezone(timedelta(hours=-7)), timezone(timedelta(hours=13))


def test_a_context_and_a_chat_prompt_date_each_line(notes, model, clock):
    notes.add("I have a fever\ntoday")
    clock.set(day(500))
    assert notes.context("fever") == "- I have a fever today (2025-01-01)"
    model.replies = "Rest."
    AgentMemoryExtension(notes, extraction_mode="disabled").chat("Can I run with this fever?")
    assert "- I have a fever today (2025-01-01)\n" in model.calls[0][0].content


def test_a_corrected_line_has_the_local_day_of_the_correction(notes, clock):
    notes.add("I have a fever today", ids="health")
    clock.set(datetime(2025, 6, 2, 19, 30, tzinfo=WEST))
    assert notes.update("health", "I have a cough today").utc_offset == -7 * 3600
    assert notes.context("cough") == "- I have a cough today (2025-06-02)"


def test_dates_count_towards_the_token_limit(notes):
    notes.add([f"kayak {number}" for number in range(30)])
    assert 30 < count_tokens(notes.context("kayak", token_limit=50)) <= 50


@pytest.mark.parametrize(("zone", "hour"), [(WEST, 19), (EAST, 7)])
def test_yesterday_is_the_askers_own(notes, clock, zone, hour):
    for number, dish in ((8, "ramen"), (9, "tacos"), (10, "curry")):
        clock.set(datetime(2025, 6, number, hour, tzinfo=zone))
        notes.add(f"I had {dish}")
    clock.set(datetime(2025, 6, 10, 20 if zone is EAST else 23, tzinfo=zone))
    assert values(notes.search("What did I have yesterday?", 1)) == ["I had tacos"]
