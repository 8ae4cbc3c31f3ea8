"""Sets with scope="agent"."""

import pytest

from flink_memory import Fact, InputError, ReadOnlyError
from flink_memory.testing import facts_reply
from tests.conftest import day, values


@pytest.fixture
def ada(client):
    return client.for_key("ada").get_memory_set("site", scope="agent", retention={"facts": "10d"})


@pytest.fixture
def bob(client, ada):
    return client.for_key("bob").get_memory_set("site", scope="agent")


def test_the_newest_value_of_any_key_holds(ada, bob, memory, clock):
    clock.set(day(3))
    (new,) = bob.add(Fact("wifi", "otter"), at=day(2))
    ada.add(Fact("wifi", "heron"), at=day(1))
    assert values(ada.get()) == values(ada.search("heron")) == ["wifi: otter"]
    assert values(ada.get(as_of=day(1))) == ["wifi: heron"]
    assert [version.valid_to for version in ada.history(new)] == [day(2), None]
    assert ada.retract("wifi", at=day(3)) == [new]
    assert bob.size == 0
    assert (memory.list_memory_sets(), memory.list_memory_sets(scope="agent")) == ([], ["site"])
    assert memory.get_memory_set("site").get(as_of=day(1)) == []


def test_a_fact_that_two_keys_state_is_listed_once_and_outlives_one_forget(ada, bob, memory, clock):
    ada.add(Fact("wifi", "heron"))
    clock.set(day(2))
    ids = bob.add(Fact("wifi", "heron", pinned=True), at=day(1))
    assert bob.add(Fact("wifi", "heron"), at=day(2)) == []
    assert values(ada.get()) == values(bob.get(ids)) == ["wifi: heron"]
    assert ada.context("") == "- wifi: heron (2025-01-02)"
    memory.forget()
    assert [item.id for item in ada.get()] == ids


def test_a_repeat_renews_a_shared_fact(ada, clock):
    ada.add(Fact("wifi", "heron"))
    ada.add(Fact("wifi", "heron"), at=day(8))
    clock.set(day(12))
    assert ada.size == 1


def test_a_key_erases_only_its_own_writes(ada, bob):
    ada.add(Fact("wifi", "heron"))
    ids = bob.add(Fact("gate", "1234"))
    ada.delete(ids)
    ada.delete()
    assert values(ada.get()) == ["gate: 1234"]


def test_only_its_writer_is_shown_the_text_of_a_fact(ada, bob, model):
    model.replies = facts_reply(Fact("wifi", "heron"))
    ada.add("My boss says that the wifi is heron")
    assert ada.get()[0].source.text == "My boss says that the wifi is heron"
    assert "boss" not in repr([bob.get(), bob.search("boss"), bob.context("boss")])


def test_a_shared_set_is_append_only(ada, memory):
    (fact,) = ada.add(Fact("wifi", "heron"))
    with pytest.raises(ReadOnlyError):
        ada.update(fact, "otter")
    for options in ({"ids": "a"}, {"background": True}):
        with pytest.raises(InputError):
            ada.add("text", **options)
    with pytest.raises(InputError):
        memory.get_memory_set("other", scope="agent", capacity=5)


def test_other_keys_see_a_write_and_a_forget_after_the_commit(job):
    def seen():
        with job.using("site", "ada", scope="agent") as own, job.using("site", "bob", scope="agent") as other:
            return own.size, other.size

    with job.using("site", scope="agent") as site:
        site.add(Fact("wifi", "heron"))
    assert seen() == (1, 0)
    early = job.checkpoint()
    assert seen() == (1, 1)
    with job.run() as memory:
        memory.forget()
    assert seen() == (0, 1)
    job.checkpoint()
    job.zombie_commits(early)
    assert seen() == (0, 0)
