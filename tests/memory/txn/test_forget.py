"""`forget` tells whether the key had anything."""

import pytest

from flink_memory import ChatMessage, Fact

WRITES = {
    "a set": lambda memory: memory.get_memory_set("profile").add(Fact("city", "Graz")),
    "chat": lambda memory: memory.chat_memory().put(ChatMessage("user", "hello")),
    "a shared write": lambda memory: memory.get_memory_set("office", scope="agent").add(Fact("floor", "3")),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_client_is_told_once_and_only_of_its_own_key(client, write):
    write(client.for_key("ada"))
    assert [client.for_key(key).forget() for key in ("adda", "ada", "ada")] == [False, True, False]


def test_a_deleted_set_is_nothing(memory):
    WRITES["a set"](memory)
    memory.delete_memory_set("profile")
    assert memory.forget() is False


def test_a_run_counts_its_journal_and_its_short_term_memory(job):
    with job.run() as memory:
        assert memory.forget() is False
        WRITES["a shared write"](memory)
    with job.context() as ctx:
        assert ctx.long_term_memory.forget() is True
        ctx.short_term_memory.set("topic", "rent")
    with job.run() as memory:
        assert [memory.forget(), memory.forget()] == [True, False]
