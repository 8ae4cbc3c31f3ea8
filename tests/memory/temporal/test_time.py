"""Supersession, history, retraction and retention."""

import random
from datetime import datetime, timezone

import pytest

from flink_memory import Attribute, Fact, Retention
from tests.conftest import day, values


def spans(items):
    return [(item.fact_value, item.valid_from, item.valid_to) for item in items]


def test_the_newest_value_holds_and_the_others_are_history(profile, clock):
    clock.set(day(9))
    for city, number in [("Porto", 1), ("Turku", 9), ("Graz", 5)]:
        (last,) = profile.add(Fact("city", city), at=day(number))
    assert values(profile.get()) == values(profile.search("city Porto")) == ["city: Turku"]
    assert profile.size == 1
    assert spans(profile.history(last)) == [
        ("Porto", day(1), day(5)),
        ("Graz", day(5), day(9)),
        ("Turku", day(9), None),
    ]
    assert profile.get(as_of=day(0)) == []
    assert values(profile.get(as_of=day(5))) == values(profile.search("city", as_of=day(8))) == ["city: Graz"]


def test_of_two_values_at_one_time_the_later_added_holds(profile):
    profile.add([Fact("city", "Porto"), Fact("city", "Graz")])
    assert values(profile.get()) == values(profile.get(as_of=day(0))) == ["city: Graz"]


def test_a_repeat_adds_nothing_however_it_is_spelled(profile):
    profile.add(Fact("home city", "New York"))
    assert profile.add([Fact("Home-City", " new  york."), Fact("home_city", "NEW YORK")], at=day(3)) == []
    assert profile.size == 1


def test_many_values_and_other_subjects_live_side_by_side(profile, clock):
    profile.add([Fact("allergy", "sesame", many=True), Fact("city", "Lyon", subject="brother")])
    clock.set(day(1))
    profile.add([Fact("city", "Graz"), Fact("allergy", "kiwi")])
    assert values(profile.get()) == ["allergy: sesame", "brother's city: Lyon", "city: Graz", "allergy: kiwi"]


def test_a_declared_attribute_overrides_the_fact(memory):
    attributes = [Attribute("allergy", many=True, pinned=True), Attribute("city")]
    profile = memory.get_memory_set("declared", attributes=attributes)
    profile.add([Fact("allergy", "sesame"), Fact("allergy", "kiwi")])
    profile.add([Fact("city", "Porto", many=True), Fact("city", "Graz", many=True)])
    assert [(item.fact_value, item.pinned) for item in profile.get()] == [
        ("sesame", True),
        ("kiwi", True),
        ("Graz", False),
    ]


def test_append_keeps_every_value(memory):
    profile = memory.get_memory_set("appended", on_conflict="append")
    profile.add([Fact("city", "Porto"), Fact("city", "Graz"), Fact("city", "Porto")])
    assert values(profile.get()) == ["city: Porto", "city: Graz"]


def test_a_retraction_ends_one_value_or_all_and_keeps_the_history(profile, clock):
    ids = profile.add([Fact("allergy", value, many=True) for value in ("sesame", "kiwi", "soy")])
    clock.set(day(5))
    assert profile.retract("Allergy", "Kiwi", at=day(2)) == [ids[1]]
    assert values(profile.get()) == ["allergy: sesame", "allergy: soy"]
    assert profile.retract("allergy", at=day(4)) == [ids[0], ids[2]]
    assert profile.get() == profile.search("allergy") == []
    assert spans(profile.history(ids[1])) == [("kiwi", day(0), day(2))]
    assert profile.add(Fact("allergy", "kiwi", many=True), at=day(5))


def holding_by_replay(events, many):
    """What holds after each event, taking them in the order of their times."""
    holding, after = set(), []
    for _, verb, value in sorted(events):
        if verb == "state":
            holding = (holding if many else set()) | {value}
        else:
            holding = holding - {value} if value else set()
        after.append(sorted(holding))
    return after


@pytest.mark.parametrize("scope", ["entity", "agent"])
@pytest.mark.parametrize("many", [False, True])
def test_every_order_of_arrival_gives_the_same_timeline(job, many, scope):
    rng = random.Random(7)
    for case in range(15):
        kinds = [("state", value) for value in "aabbc"] + [("retract", value) for value in ("a", "b", None)]
        events = [(number, *rng.choice(kinds)) for number in range(8)]
        timelines = set()
        for order in range(3):
            rng.shuffle(events)
            with job.using(f"set {case} {order}", at=day(8), scope=scope) as facts:
                for number, verb, value in events:
                    if verb == "state":
                        facts.add(Fact("x", value, many=many), at=day(number))
                    else:
                        facts.retract("x", value, at=day(number))
                held = [facts.get(as_of=day(number)) for number in range(8)]
                assert facts.get() == held[-1]
            assert [sorted(f.fact_value for f in at) for at in held] == holding_by_replay(events, many), (
                events
            )
            timelines.add(frozenset(span for at in held for span in spans(at)))
        assert len(timelines) == 1, events


def test_facts_and_transcripts_expire_apart(memory, model, clock):
    model.replies = '{"facts": [{"attribute": "city", "value": "Graz"}]}'
    profile = memory.get_memory_set("kept", retention=Retention(facts="100d", transcripts="10d"))
    (fact,) = profile.add("I took the sleeper to Graz, where I now live")
    profile.add("small talk", infer=False)
    assert [item.expires_at for item in profile.get()] == [day(100), day(10)]
    assert any(hit.is_source for hit in profile.search("sleeper"))
    clock.set(day(10))
    assert values(profile.get()) == values(profile.search("sleeper")) == ["city: Graz"]
    clock.set(day(100))
    assert profile.get() == profile.get(as_of=day(1)) == profile.history(fact) == profile.search("Graz") == []
    assert (profile.size, profile.context("Graz")) == (0, "")


def test_a_repeat_renews_a_fact_or_an_item(memory, clock):
    profile = memory.get_memory_set("kept", retention={"facts": "10d", "transcripts": "10d"})
    for number in (0, 8):
        clock.set(day(number))
        profile.add(Fact("city", "Graz"))
        profile.add("the same", ids="a")
    assert [item.expires_at for item in profile.get()] == [day(18), day(18)]


def test_a_pinned_fact_never_expires_and_is_in_every_context(memory, clock):
    profile = memory.get_memory_set("kept", retention={"facts": "180d"})
    profile.add([Fact("allergy", "peanuts", many=True, pinned=True), Fact("diet", "vegetarian")])
    clock.set(day(200))
    profile.add([Fact("city", "Berlin"), Fact("hobby", "long\nwalks " * 100)])
    pinned = "- allergy: peanuts (2025-01-01)"
    assert profile.context("which city", token_limit=0) == profile.context("") == pinned
    assert profile.context("which city", token_limit=50) == f"{pinned}\n- city: Berlin (2025-07-20)"
    assert len(profile.context("hobby").splitlines()) == 3


def test_a_late_pinned_repeat_pins_the_fact(profile, clock):
    clock.set(day(9))
    profile.add(Fact("blood group", "A"), at=day(5))
    profile.add(Fact("blood group", "A", pinned=True), at=day(1))
    assert [(item.valid_from, item.pinned) for item in profile.get()] == [(day(1), True)]


def test_a_timer_erases_what_has_expired_from_the_store(job, stored):
    with job.using("kept", retention={"facts": "10d"}) as profile:
        profile.add([Fact("secret", "marker"), Fact("allergy", "sesame", pinned=True)])
        profile.add(Fact("city", "Graz"), at=day(5))
    job.checkpoint()
    assert job.timer() == day(10).timestamp() * 1000
    assert [job.expire(day(number)) for number in (9, 10, 10)] == [0, 1, 0]
    assert job.timer() == day(15).timestamp() * 1000
    job.checkpoint()
    assert [word in stored() for word in ("marker", "sesame", "Graz")] == [False, True, True]


def test_event_time_zero_is_a_time_like_any_other(profile, model):
    epoch = datetime.fromtimestamp(0, timezone.utc)
    model.replies = (
        '{"facts": [{"attribute": "city", "value": "Porto"}, {"attribute": "job", "value": "vet"}]}'
    )
    profile.add(Fact("city", "Graz"), at=epoch)
    profile.add(Fact("job", "pilot"), at=day(0))
    profile.add("The quayside vet of Porto", at=datetime(1969, 1, 1))
    assert not any(hit.is_source for hit in profile.search("quayside", as_of=epoch))
