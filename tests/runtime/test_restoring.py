"""What a savepoint holds must open in every later release, and after the store has been reindexed."""

from base64 import b64decode

import pytest

from flink_memory import ChatMessage, MemoryClient, RestoreError
from flink_memory.api.options import AgentConfiguration
from flink_memory.api.short_term import ShortTermMemory
from flink_memory.config.options import Options
from flink_memory.config.plan import Plan
from flink_memory.loop import wait
from flink_memory.memory.admin.maintenance import reindex
from flink_memory.memory.txn.journal import Entry
from flink_memory.memory.txn.lineage import Lineage
from flink_memory.runtime.committer import Identity, choose_job
from flink_memory.runtime.formats.key_state import KeyState
from flink_memory.testing import HashingEmbedder
from tests.conftest import values
from tests.memory.job import SimulatedJob

KEY_STATE_1 = b64decode(
    "AQGVAoGkdHVybsR6gAWVbwAAAAAAAACMG2ZsaW5rX21lbW9yeS5hcGkuc2hvcnRfdGVybZSMCF9tZXNzYWdllJOUfZQojARyb2xllIwE"
    "dXNlcpSMB2NvbnRlbnSUjAJoaZSMCnRvb2xfY2FsbHOUXZSMCmV4dHJhX2FyZ3OUfZR1hZRSlC6RkqdleHRyYWN0pW5vdGVzBcM="
)
JOURNAL_ENTRY_1 = b64decode(
    "lgGhb5GhZ5GhZ6FtkZaVomlkzQEAoXOhb6J7fZGhdIGhbss/+AAAAAAAAMQIAACAPwAAAACRB4GhcAE="
)
IDENTITY_1 = b'{"format":1,"job":"assistant","id":"start","epoch":2,"checkpoint":9}'


def test_format_1_opens():
    state = KeyState.decode(KEY_STATE_1)
    assert ShortTermMemory(state.short_term, lambda: None).get("turn") == ChatMessage("user", "hi")
    assert (state.generation, list(state.tasks), state.now) == (2, [("extract", "notes")], 5)

    (change,) = Entry.decode(JOURNAL_ENTRY_1).changes
    assert (change.version, change.tags, change.terms, change.parents) == (256, {"t"}, {7}, {"p": 1})
    assert change.vector.tolist() == [1, 0]

    assert Identity.decode(IDENTITY_1) == Identity(Lineage("assistant", "start", 2, 9))


@pytest.mark.parametrize(
    ("read", "data"),
    [
        (KeyState.decode, b"\x63" + KEY_STATE_1[1:]),
        (Entry.decode, JOURNAL_ENTRY_1[:1] + b"\x63" + JOURNAL_ENTRY_1[2:]),
        (Identity.decode, IDENTITY_1.replace(b'"format":1', b'"format":99')),
    ],
)
def test_a_later_format_is_refused(read, data):
    with pytest.raises(RestoreError, match="format 99"):
        read(data)


def test_a_restore_under_another_job_identifier_is_refused():
    with pytest.raises(RestoreError, match="'assistant', not 'other'"):
        choose_job(plan_of("other"), Identity.decode(IDENTITY_1))


def test_without_an_identifier_a_job_has_its_agents_name_or_the_one_that_it_restores():
    assert choose_job(plan_of(None), None) == "helper"
    assert choose_job(plan_of(None), Identity.decode(IDENTITY_1)) == "assistant"


def plan_of(identifier):
    return Plan("helper", (), {}, Options(job_identifier=identifier), AgentConfiguration())


def test_a_journal_from_before_a_reindex_is_embedded_again(tmp_path, model):
    def add(job, text):
        with job.using("notes", infer=False) as notes:
            notes.add(text)

    with SimulatedJob(tmp_path, model, HashingEmbedder(32)) as job:
        add(job, "committed bees")
        job.checkpoint()
        add(job, "journalled wasps")
        saved = job.snapshot()
        job.engine.embedder = after = HashingEmbedder(64)
        wait(reindex(job.store, after))
        job.restore(saved)
    with MemoryClient(tmp_path, after) as client:
        notes = client.for_key("ada").get_memory_set("notes")
        assert values(notes.search("wasps")) == ["journalled wasps", "committed bees"]
