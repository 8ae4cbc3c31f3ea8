"""What `forget` says, how far it reaches in a tenant, and how it is lifted."""

from datetime import datetime

import pytest

from flink_memory import ChatMessage, Fact
from flink_memory.cli import exits
from tests.conftest import day

ADA, BO = ("acme", 1), ("acme", 2)


def learn(memory):
    memory.get_memory_set("profile").add(Fact("city", "Graz"))
    memory.get_memory_set("office", scope="agent").add(Fact("desk", str(memory.key), many=True))


def backfill(job, *keys):
    with job.running() as running:
        for key in keys:
            with running.run(key, day(0)) as memory:
                learn(memory)
        running.checkpoint()
    return job("keys").stdout.splitlines()


def test_forget_says_what_it_erased(empty):
    with empty.client() as client:
        for key in ("ada", ADA, BO):
            learn(client.for_key(key))
            client.for_key(key).chat_memory().put("Hello")
    said = empty("forget", "ada", "--yes").stdout
    assert said.startswith("Erased 1 memory in 1 set, 1 chat message and 1 shared write of 'ada'")
    assert empty.json("forget", "--tenant", "acme", "--yes") == [
        {"tenant": "acme", "keys": 2, "erased": 2, "sets": 2, "chat_messages": 2, "shared_writes": 2}
    ]
    assert empty.values() == []


def test_a_mistyped_year_is_shown_whole(empty):
    with empty.client() as client:
        client.for_key("ada").chat_memory().put(ChatMessage("user", "Hello", at=datetime(207, 1, 2)))
    assert "0207-01-02 00:00" in empty("show", "ada").stdout


def test_a_tenants_key_that_only_a_checkpoint_holds_is_forgotten(either):
    backfill(either, ("globex", 1))
    checkpoint = either.uncommitted(ADA, learn)
    either("forget", "--tenant", "acme", code=exits.DECLINED)
    either("forget", "--tenant", "acme", "--yes")
    either.restore(checkpoint)
    assert backfill(either, ADA, BO) == ['["globex", 1]']
    assert "acme" not in either("export").stdout


def test_a_tenant_is_lifted_without_the_keys_that_were_forgotten_by_themselves(empty):
    backfill(empty, ADA, BO)
    empty("forget", '["acme", 1]', "--yes")
    empty("forget", "--tenant", "acme", "--yes")
    assert empty.json("forget", "--tenant", "acme", "--lift") == [{"tenant": "acme", "lifted": True}]
    assert backfill(empty, ADA, BO) == ['["acme", 2]']
    assert "nothing to lift" in empty("forget", "--tenant", "acme", "--lift").stderr


def test_one_key_of_a_tenant_is_lifted_until_the_tenant_is_forgotten_again(job):
    job("forget", "--tenant", "acme", "--yes")
    job("forget", '["acme", 2]', "--lift")
    assert backfill(job, ADA, BO) == ['["acme", 2]', "omar", "priya"]
    job("forget", "--tenant", "acme", "--yes")
    job("purge", "--yes")
    assert backfill(job, ADA, BO) == ["omar", "priya"]


@pytest.mark.parametrize("part", [["--set", "profile"], ["--shared"], ["--id", "x"]])
def test_only_a_whole_key_is_lifted(job, part):
    assert "--lift is for whole keys" in job("forget", "priya", "--lift", *part, code=exits.BAD_INPUT).stderr
