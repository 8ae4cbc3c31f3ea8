"""A failover on a real Flink does not bring back what a client has forgotten, though no record has a time."""

import pytest

from flink_memory import Agent, InputEvent
from tests.flink.jobs import NO_CHECKPOINT, first_time, stored
from tests.flink.streaming import StreamingJob

pytestmark = pytest.mark.flink


def test_a_replay_leaves_out_a_forgotten_key_and_a_forgotten_tenant(tmp_path):
    log = tmp_path / "log"
    log.touch()

    def note(event, ctx):
        if ctx.key == "crash" and first_time(tmp_path / "crashed"):
            raise RuntimeError("The job fails over.")
        ctx.long_term_memory.get_or_create_memory_set("notes").add("A note")
        with log.open("a") as runs:
            runs.write(".")

    agent, keys = Agent(), ["ada", "bo", ["acme", 1], ["globex", 1]]
    agent.add_action("note", [InputEvent], note)
    with StreamingJob(agent, tmp_path, flink=NO_CHECKPOINT, options={"max-retries": 0}) as job:
        job.feed({"key": key} for key in keys)
        job.until(lambda: len(log.read_text()) == 4)
        with stored(tmp_path) as client:
            assert not client.for_key("ada").forget() and not client.forget_tenant("acme")
        job.feed([{"key": "crash"}])
        job.until(lambda: len(log.read_text()) == 9)
        job.feed({"key": key} for key in keys)  # Once a key runs again, its earlier run has ended.
        job.until(lambda: len(log.read_text()) == 13)
        job.stop_with_savepoint()
    with stored(tmp_path) as client:
        assert [key for key in keys if client.for_key(key).list_memory_sets()] == ["bo", ["globex", 1]]
