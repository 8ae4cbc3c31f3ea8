"""On a real Flink, only a key's own records, the wall clock and the end of the input fire its timers."""

import time
from datetime import datetime, timezone

import pytest
from pyflink.common import Time, WatermarkStrategy
from pyflink.datastream.window import TumblingEventTimeWindows

from flink_memory import Agent, InputEvent, OutputEvent, TimerEvent, action
from tests.flink.jobs import environment
from tests.flink.streaming import Millis, StreamingJob

pytestmark = pytest.mark.flink


def record(key, year, day=1, **more):
    return {"key": key, "time": int(datetime(year, 1, day, tzinfo=timezone.utc).timestamp() * 1000), **more}


class Reminder(Agent):
    @action(InputEvent)
    def hear(self, event, ctx):
        if "log" in event.input:
            with open(event.input["log"], "a") as log:
                print(ctx.key, file=log)
        if "wait" in event.input:
            ctx.set_timer("silence", event.input["wait"], payload=event.input.get("log"))

    @action(TimerEvent)
    def remind(self, event, ctx):
        if event.payload:
            with open(event.payload, "a") as log:
                print(f"{ctx.key}'s", file=log)
        ctx.send_event(OutputEvent(1))


def test_a_mistyped_year_fires_no_other_timer_even_across_a_savepoint(tmp_path):
    log = tmp_path / "log"
    log.touch()

    def feed(job, key, year, day=1, **more):
        before = log.read_text().split().count(key)
        job.feed([record(key, year, day, log=str(log), **more)])
        job.until(lambda: log.read_text().split().count(key) > before)
        job.checkpoint()

    with StreamingJob(Reminder(), tmp_path, timed=True, parallelism=1) as job:
        feed(job, "ada", 2020, wait="3d")
        feed(job, "typo", 2021)
        savepoint = job.stop_with_savepoint()
    with StreamingJob(Reminder(), tmp_path, timed=True, parallelism=1, restore=savepoint) as job:
        feed(job, "typo", 2052)
        feed(job, "ada", 2052)
        feed(job, "ada", 2020, 2)
        assert log.read_text().split() == ["ada", "typo", "typo", "ada", "ada"]
        feed(job, "ada", 2020, 5)
    assert log.read_text().split()[5:] == ["ada's", "ada"]


def slowly(value):
    time.sleep(0.1)
    return value


def test_a_window_after_the_agent_drops_no_output_of_a_timer(tmp_path):
    flink = {"pipeline.auto-watermark-interval": "10 ms", "python.fn-execution.bundle.size": 1}
    env, agents = environment(tmp_path, flink, parallelism=1)
    records = [record("ada", 2020, wait="1d"), *(record("bo", 2020, day) for day in range(2, 30))]
    records += [record("ada", 2020, 30, wait="1d"), *(record("bo", 2021, day) for day in range(1, 30))]
    times = WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(Millis())
    timed = env.from_collection(records).map(slowly).assign_timestamps_and_watermarks(times)
    outputs = agents.from_datastream(timed, lambda r: r["key"]).apply(Reminder()).to_datastream()

    days = outputs.window_all(TumblingEventTimeWindows.of(Time.days(1))).reduce(lambda a, b: a + b)
    assert list(days.execute_and_collect()) == [1, 1]
