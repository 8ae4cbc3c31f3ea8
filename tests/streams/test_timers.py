"""The timers that actions set."""

from datetime import timedelta

import pytest

from flink_memory import Agent, Fact, InputEvent, JobFailedError, OutputEvent, TimerEvent, action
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


def test_a_timer_that_sets_itself_again_keeps_its_pace_while_the_key_is_quiet():
    class Daily(Agent):
        @action(InputEvent, TimerEvent)
        def tick(self, event, ctx):
            ctx.set_timer("tick", "1d")
            ctx.send_event(OutputEvent(ctx.timestamp))

    with AgentHarness(Daily) as job:
        job.send("ada", "start", job.now)
        job.advance(days=10)
        assert [(time - job.outputs[0]) / 86_400_000 for time in job.outputs] == list(range(11))


def test_the_feed_announces_every_date_that_has_passed_for_a_quiet_key():
    @action(InputEvent)
    def plan(event, ctx):
        profile = ctx.long_term_memory.get_memory_set("profile")
        for days, city in enumerate(["Graz", "Pune", "Oslo"], 1):
            profile.add(Fact("city", city), at=event.input + timedelta(days=days))

    with AgentHarness(plan, changes=True) as job:
        job.send("ada", job.now, job.now)
        job.advance(days=10)
        assert [row["value"] for row in job.changes] == ["Graz", "Pune", "Oslo"]
