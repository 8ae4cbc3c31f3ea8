"""How long a fact quotes the text that it came from."""

import pytest

from flink_memory import Fact
from flink_memory.testing import facts_reply
from tests.conftest import day

TEXT = "After the divorce I moved to Graz"


@pytest.fixture(autouse=True)
def finds_a_city(model):
    model.replies = facts_reply(Fact("city", "Graz"))


def quotes(profile):
    (fact,) = profile.get()
    (hit,) = (hit for hit in profile.search("city") if not hit.is_source)
    assert fact.source == hit.source == profile.history(fact.id)[0].source
    return fact.source.text, fact.source.expires_at


@pytest.mark.parametrize("scope", ["entity", "agent"])
@pytest.mark.parametrize(
    "retention", [{"transcripts": "10d"}, {"quotes": "10d"}, {"transcripts": "1d", "quotes": "10d"}]
)
def test_a_quote_ends_and_its_fact_stays(memory, clock, scope, retention):
    profile = memory.get_memory_set("kept", scope=scope, retention=retention)
    profile.add(TEXT)
    clock.set(day(9))
    profile.add("I still live in Graz")
    assert quotes(profile) == (TEXT, day(10))
    clock.set(day(10))
    assert quotes(profile) == (None, None)


def test_with_no_retention_of_texts_a_quote_lasts(memory, clock):
    profile = memory.get_memory_set("kept", retention={"facts": "9999d"})
    profile.add(TEXT)
    clock.set(day(9000))
    assert quotes(profile) == (TEXT, None)


@pytest.mark.parametrize("scope", ["entity", "agent"])
def test_a_timer_takes_the_quote_out_of_the_store(job, stored, scope):
    with job.using("kept", scope=scope, retention={"quotes": "10d"}, keep_sources="none") as profile:
        profile.add(TEXT)
    snapshot = job.checkpoint()
    job.restore(snapshot)
    assert (job.timer(), "divorce" in stored()) == (day(10).timestamp() * 1000, True)
    assert [job.expire(day(number)) for number in (9, 10, 10)] == [0, 1, 0]
    job.checkpoint()
    assert (job.timer(), "divorce" in stored()) == (None, False)
    with job.using("kept", at=day(11), scope=scope) as profile:
        assert quotes(profile) == (None, None)


def test_a_new_bound_reaches_the_quotes_that_are_stored(job, stored):
    with job.using("kept", keep_sources="none") as profile:
        profile.add(TEXT)
    job.checkpoint()
    with job.using("kept", at=day(5), retention={"transcripts": "10d"}) as profile:
        assert quotes(profile) == (TEXT, day(10))
    assert job.timer() == day(10).timestamp() * 1000
    with job.using("kept", at=day(6), retention={"transcripts": "2d"}):
        pass
    job.checkpoint()
    assert "divorce" not in stored()


def test_erasing_a_text_removes_a_quote_that_is_only_hidden(memory, clock, stored):
    profile = memory.get_memory_set("kept", retention={"quotes": "10d"})
    profile.add(TEXT)
    clock.set(day(20))
    profile.delete(profile.get()[0].source.id)
    assert "divorce" not in stored()
