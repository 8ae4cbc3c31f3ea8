"""Facts and retractions that are dated in the future."""

import random

import pytest

from flink_memory import Fact
from flink_memory.testing import facts_reply
from tests.conftest import day, values


@pytest.fixture(params=["entity", "agent"])
def facts(request, memory):
    return memory.get_memory_set("facts", scope=request.param)


def held(facts, **options):
    """The values that hold, on which every way of reading agrees."""
    listed = sorted(item.fact_value for item in facts.get(**options))
    found = facts.search("x a b c city Porto Turku", 10, **options)
    assert sorted(item.fact_value for item in found) == listed
    if not options:
        assert facts.size == len(facts.context("x a b c city").splitlines()) == len(listed)
    return listed


@pytest.mark.parametrize("many", [False, True])
def test_a_value_waits_for_its_date(facts, clock, many):
    facts.add(Fact("city", "Porto", many=many))
    facts.add(Fact("city", "Turku", many=many, pinned=True), at=day(10))
    then = ["Porto", "Turku"] if many else ["Turku"]
    assert (held(facts), held(facts, as_of=day(10))) == (["Porto"], then)
    clock.set(day(10))
    assert (held(facts), held(facts, as_of=day(9))) == (then, ["Porto"])


@pytest.mark.parametrize("value", ["Porto", None])
def test_a_retraction_waits_for_its_date(facts, clock, value):
    ids = facts.add(Fact("city", "Porto"))
    assert facts.retract("city", value, at=day(10)) == ids
    assert [item.valid_to for item in facts.get(ids)] == [day(10)]
    assert (held(facts), held(facts, as_of=day(10))) == (["Porto"], [])
    clock.set(day(10))
    assert held(facts) == []


def test_a_value_that_is_retracted_before_its_date_never_holds(facts, clock):
    facts.add(Fact("city", "Porto"))
    ids = facts.add(Fact("city", "Turku"), at=day(10))
    clock.set(day(5))
    assert facts.retract("city", "Turku") == ids
    clock.set(day(20))
    assert held(facts) == held(facts, as_of=day(10)) == ["Porto"]
    assert [(item.fact_value, item.valid_to) for item in facts.history(ids[0])] == [
        ("Porto", None),
        ("Turku", day(10)),
    ]


def test_a_cancelled_value_can_be_announced_again(facts, clock):
    facts.add(Fact("city", "Turku"), at=day(10))
    facts.retract("city")
    assert held(facts, as_of=day(10)) == []
    facts.add(Fact("city", "Turku"), at=day(10))
    assert held(facts, as_of=day(10)) == ["Turku"]


def test_a_value_stated_meanwhile_holds_until_the_announced_one(facts, clock):
    facts.add(Fact("city", "Turku"), at=day(10))
    clock.set(day(5))
    facts.add(Fact("city", "Porto"))
    assert (held(facts), held(facts, as_of=day(10))) == (["Porto"], ["Turku"])


@pytest.mark.parametrize("many", [False, True])
def test_announcements_and_retractions_agree_with_a_plain_replay(memory, clock, many):
    """Each day states or retracts a value, or announces one for a day of its own after all of those."""
    rng = random.Random(3)
    for case in range(30):
        scope = ("entity", "agent")[case % 2]
        facts, events = memory.get_memory_set(f"set {case}", scope=scope), []
        dates = rng.sample(range(10, 16), 6)
        for number in range(6):
            clock.set(day(number))
            verb, value = rng.choice(["state", "announce", "announce", "retract"]), rng.choice("abc")
            if verb == "retract":
                facts.retract("x", value)
                events = [event for event in events if event[0] < 10 or event[2] != value]
            else:
                facts.add(
                    Fact("x", value, many=many), at=day(dates[number] if verb == "announce" else number)
                )
            events.append((dates[number] if verb == "announce" else number, verb, value))
        for number in (5, *range(10, 16)):
            holding = set()
            for _, verb, value in sorted(event for event in events if event[0] <= number):
                holding = holding - {value} if verb == "retract" else (holding if many else set()) | {value}
            clock.set(day(number))
            assert sorted(item.fact_value for item in facts.get()) == sorted(holding), (scope, number, events)


def test_a_text_is_offered_for_as_long_as_its_fact_holds(profile, model, clock):
    model.replies = [facts_reply(Fact("city", "Porto")), facts_reply(Fact("city", "Turku"))]
    profile.add("The tram took me to Porto")
    profile.add("The ferry took me to Turku", at=day(10))

    def texts():
        return [hit.text for hit in profile.search("tram ferry") if hit.is_source]

    assert texts() == ["The tram took me to Porto"]
    profile.retract("city", "Turku")
    clock.set(day(20))
    assert texts() == ["The tram took me to Porto"]


def test_an_item_stored_as_given_is_found_whatever_its_date(notes):
    notes.add("Dentist", at=day(10))
    assert values(notes.get()) == values(notes.search("dentist")) == ["Dentist"]


def test_a_correction_keeps_what_is_scheduled(profile, clock):
    (old,) = profile.add(Fact("city", "Prto"))
    (new,) = profile.add(Fact("city", "Trku"), at=day(10))
    clock.set(day(5))
    profile.update(old, "Porto")
    profile.update(new, "Turku")
    assert [held(profile, as_of=day(number)) for number in (4, 5, 10)] == [["Prto"], ["Porto"], ["Turku"]]
    assert held(profile) == ["Porto"]


def test_a_summary_does_not_swallow_a_fact_whose_end_is_set(memory, model, client):
    facts = memory.get_memory_set("small", capacity=3)
    facts.add(Fact("city", "Porto"))
    facts.retract("city", at=day(10))
    model.replies = "Has a gecko and plays the oud."
    facts.add([Fact("pet", "gecko"), Fact("instrument", "oud")])
    client.flush()
    assert values(facts.get()) == ["city: Porto", "Has a gecko and plays the oud."]


def test_a_late_record_finds_the_newest_value_that_has_begun(job):
    with job.using("profile", at=day(5)) as profile:
        profile.add(Fact("city", "Porto"))
        profile.add(Fact("city", "Turku"), at=day(10))
    with job.using("profile", at=day(1)) as profile:
        assert held(profile) == ["Porto"]


def test_a_record_dated_after_its_arrival_hides_nothing_from_later_ones(job):
    with job.using("profile") as profile:
        profile.add(Fact("city", "Porto"))
    with job.run(at=day(900), arrival=day(1)) as memory:
        memory.get_memory_set("profile").add(Fact("city", "Turku"))
    with job.using("profile", at=day(2)) as profile:
        assert held(profile) == ["Porto"]


@pytest.mark.parametrize("scope", ["entity", "agent"])
def test_a_crash_keeps_an_announcement_and_undoes_an_unfinished_retraction(job, scope):
    with job.using("facts", scope=scope) as facts:
        facts.add(Fact("city", "Porto"))
        facts.add(Fact("city", "Turku"), at=day(10))
    snapshot = job.snapshot()
    with job.using("facts", at=day(1), scope=scope) as facts:
        facts.retract("city", "Turku")
    job.restore(snapshot)
    for number, city in [(2, "Porto"), (10, "Turku")]:
        with job.using("facts", at=day(number), scope=scope) as facts:
            assert held(facts) == [city]
