from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flink_memory.memory.retrieval.query_dates import periods_named_in
from flink_memory.memory.types.times import to_datetime, to_micros

WEDNESDAY = to_micros(datetime(2025, 3, 12, 15))


def days(query):
    return [
        " ".join(f"{to_datetime(t):%Y-%m-%d}" for t in period)
        for period in periods_named_in(query, WEDNESDAY, 0)
    ]


@pytest.mark.parametrize(
    "spelling",
    [
        "23 May 2023",
        "May 23rd, 2023",
        "the 23rd of MAY,2023",
        "23-May-2023",
        "2023-05-23",
        "2023/5/23",
        "2023-05-23T10:00:00Z",
        "23.05.2023",
        "5/23/2023",
        "在2023年5月23日",
    ],
)
def test_every_spelling_of_a_day_is_the_same_period(spelling):
    assert days(f"What happened on {spelling}?") == ["2023-05-23 2023-05-24"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("in Sept 2023", "2023-09-01 2023-10-01"),
        ("during 2022", "2022-01-01 2023-01-01"),
        ("last July", "2024-07-01 2024-08-01"),
        ("yesterday", "2025-03-11 2025-03-12"),
        ("the day before yesterday", "2025-03-10 2025-03-11"),
        ("what did I eat today", "2025-03-12 2025-03-13"),
        ("last week", "2025-03-03 2025-03-10"),
        ("last weekend", "2025-03-08 2025-03-10"),
        ("last Friday", "2025-03-07 2025-03-08"),
        ("two months ago", "2025-01-01 2025-02-01"),
        ("the past 3 days", "2025-03-09 2025-03-13"),
        ("last year", "2024-01-01 2025-01-01"),
        ("the last week before 3 May 2021", "2021-05-03 2021-05-04"),
    ],
)
def test_a_period_is_read_against_the_clock(query, expected):
    assert days(query) == [expected]


def test_an_ambiguous_date_stands_for_each_reading():
    assert days("3/4/2024") == ["2024-03-04 2024-03-05", "2024-04-03 2024-04-04"]
    assert days("in July")[1:3] == ["2024-07-01 2024-08-01", "2023-07-01 2023-08-01"]


@pytest.mark.parametrize(
    "query",
    [
        "may I ask",
        "what does June like",
        "order 2019",
        "INV-2023-05",
        "what shall I cook today",
        "31 Feb 2023",
    ],
)
def test_other_words_are_no_period(query):
    assert days(query) == []


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.lists(st.sampled_from("in last past 0 99 999 years ago may 2023 - / 31 13 weekend did this".split())),  # noqa: SIM905
    st.datetimes(),
)
def test_any_query_at_any_time_gives_proper_periods(words, now):
    assert all(start < end for start, end in periods_named_in(" ".join(words), to_micros(now), -7 * 3600))
