"""Options that are given to a set which exists."""

from contextlib import contextmanager

import pytest

from flink_memory import Attribute, ChatMessage, ConfigError, Fact, MemoryClient, Retention
from flink_memory.testing import HashingEmbedder
from tests.conftest import day, values


@pytest.fixture
def configured(tmp_path, clock):
    """Ada's memory, in a client whose configuration has these options for the set `profile`."""

    @contextmanager
    def start(**options):
        with MemoryClient(
            tmp_path / "own", HashingEmbedder(), sets={"profile": options}, clock=clock
        ) as client:
            yield client.for_key("ada")

    return start


@pytest.mark.parametrize("scope", ["entity", "agent"])
@pytest.mark.parametrize("in_code", [False, True])
def test_options_apply_from_then_on_and_are_stored(configured, scope, in_code):
    changed = {"attributes": [Attribute("allergy", many=True)], "retention": {"facts": "30d"}}
    with configured() as memory:
        memory.get_memory_set("profile", scope=scope).add(Fact("allergy", "kiwi"))
    with configured(**{} if in_code else changed) as memory:
        memory.get_memory_set("profile", scope=scope, **changed if in_code else {})
    with configured() as memory:
        profile = memory.get_memory_set("profile", scope=scope)
        profile.add([Fact("allergy", "sesame"), Fact("allergy", "soy")])
        expiries = [(item.fact_value, item.expires_at) for item in profile.get()]
    assert expiries == [("kiwi", None), ("sesame", day(30)), ("soy", day(30))]


def test_an_option_that_is_not_given_keeps_its_stored_value(memory):
    memory.get_memory_set("profile", attributes=["city"], redact=True, capacity=9)
    profile = memory.get_memory_set("profile", min_reusability=1, capacity=None)
    assert (profile.attributes, profile.capacity) == ((Attribute("city"),), 9)
    profile.add(Fact("email", "ada@example.org"))
    memory.get_memory_set("profile", redact=False).add(Fact("office", "desk@example.org"))
    assert values(profile.get()) == ["email: [email]", "office: desk@example.org"]


@pytest.mark.parametrize(
    ("retention", "expiries"),
    [
        ({"facts": "5d"}, [day(5), day(20)]),
        ({"facts": None}, [None, day(20)]),
        (Retention(facts="5d"), [day(5), None]),
    ],
)
def test_a_mapping_changes_only_the_periods_that_it_names(memory, retention, expiries):
    memory.get_or_create_memory_set("notes", retention={"facts": "10d", "transcripts": "20d"})
    notes = memory.get_memory_set("notes", retention=retention)
    notes.add([Fact("city", "Graz"), "a note"])
    assert [item.expires_at for item in notes.get()] == expiries


def test_a_stored_item_gets_the_new_retention_when_it_is_stated_again(profile, memory):
    profile.add([Fact("city", "Graz"), Fact("diet", "vegan")])
    memory.get_memory_set("profile", retention={"facts": "5d"})
    profile.add(Fact("city", "Graz"))
    assert [item.expires_at for item in profile.get()] == [day(5), None]


def test_an_attribute_that_no_longer_has_many_values_keeps_them_until_the_next(profile, memory):
    profile.add([Fact("city", "Graz", many=True), Fact("city", "Porto", many=True)])
    assert memory.get_memory_set("profile", attributes=["city"]).size == 2
    profile.add(Fact("city", "Turku"))
    assert values(profile.get()) == ["city: Turku"]


def test_the_defaults_of_get_or_create_are_not_given(profile, memory, model, configured):
    model.replies = '{"facts": [{"attribute": "city", "value": "Graz"}]}'
    memory.get_or_create_memory_set("profile").add("I live in Graz")
    assert values(profile.get()) == ["city: Graz"]
    with configured(item_type="ChatMessage") as other:
        assert other.get_or_create_memory_set("profile").item_type is ChatMessage
        assert other.get_or_create_memory_set("profile", str).item_type is str


def test_the_options_of_a_read_only_handle_are_its_own(profile, memory):
    profile.add(Fact("mood", "tired", reusability=2))
    assert memory.get_memory_set("profile", read_only=True, min_reusability=5).search("mood") == []
    assert values(memory.get_memory_set("profile").search("mood")) == ["mood: tired"]


def test_options_that_do_not_fit_the_stored_ones_change_nothing(memory):
    memory.get_memory_set("profile", attributes=["city"], only_declared=True)
    with pytest.raises(ConfigError, match="declares no attributes"):
        memory.get_memory_set("profile", attributes=[])
    assert memory.get_memory_set("profile").attributes == (Attribute("city"),)


def test_a_job_writes_a_change_once_and_a_restore_undoes_it(job):
    with job.using("log", capacity=5, redact=str.lower):
        pass
    snapshot = job.checkpoint()
    for _ in range(2):
        with job.using("log", capacity=9, redact=str.lower) as log:
            assert log.capacity == 9
        assert len(job.journal) == 1
    job.restore(snapshot)
    with job.using("log") as log:
        assert log.capacity == 5


def test_infer_given_as_zero_stores_a_text_as_given(memory):
    notes = memory.get_memory_set("notes", infer=0)
    notes.add("The boiler hums")
    assert [item.value for item in notes.get()] == ["The boiler hums"]
