"""The timers that actions set."""

import pytest

from flink_memory import Agent, InputEvent, JobFailedError, OutputEvent, TimerEvent, action
from flink_memory.testing import AgentHarness


class Reminder(Agent):
    @action(InputEvent)
    def hear(self, event, ctx):
        if event.input == "cancel":
            ctx.cancel_timer("silence")
        else:
            ctx.set_timer("silence", "3d", payload=event.input)
        ctx.send_event(OutputEvent(event.input))

    @action(TimerEvent)
    def remind(self, event, ctx):
        ctx.send_event(OutputEvent((event.name, event.payload, event.time.date().isoformat())))


@pytest.fixture
def job():
    with AgentHarness(Reminder) as job:
        yield job


def test_a_timer_fires_once_after_the_last_message_even_through_a_crash(job):
    job.send("ada", "one")
    job.send("ada", "two", "2025-01-03")
    job.checkpoint()
    job.advance(days=2)
    assert job.outputs == ["one", "two"]

    job.advance(days=2)
    job.crash()
    job.restore()
    job.advance(days=10)
    assert job.outputs[2:] == [("silence", "two", "2025-01-06")]


def test_in_a_backfill_it_fires_before_the_next_later_record(job):
    job.advance(days=100)
    job.enqueue("ada", "one", "2025-01-01")
    job.enqueue("ada", "two", "2025-02-01")
    job.end_input()
    assert job.outputs == ["one", ("silence", "one", "2025-01-04"), "two", ("silence", "two", "2025-02-04")]


def test_cancelling_and_forgetting_each_stop_it(job):
    job.send("ada", "one")
    job.send("bo", "two")
    job.send("ada", "cancel")
    job.checkpoint()
    job.client.for_key("bo").forget()
    job.advance(days=10)
    assert job.outputs == ["one", "two", "cancel"]


def test_a_timer_that_nothing_listens_to_is_refused():
    @action(InputEvent)
    def hear(event, ctx):
        ctx.set_timer("silence", "3d")

    with AgentHarness(hear) as job, pytest.raises(JobFailedError, match="TimerEvent"):
        job.send("ada", "one")
