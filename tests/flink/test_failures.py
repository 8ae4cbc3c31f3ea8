import asyncio
import time

import pytest

from flink_memory import Agent, Event, InputEvent, JobFailedError, OutputEvent, action
from flink_memory.errors import ConfigError
from flink_memory.flink import gateway
from flink_memory.testing import AgentHarness
from tests.conftest import values
from tests.flink.jobs import environment, first_time, run, stored

pytestmark = pytest.mark.flink


class Fragile(Agent):
    def __init__(self, folder):
        self.folder = folder

    @action(InputEvent)
    def handle(self, event, ctx):
        what = event.input["do"]
        notes = ctx.long_term_memory.get_memory_set("notes")
        notes.add(what, infer=False)
        ctx.short_term_memory.set("runs", ctx.short_term_memory.get("runs", 0) + 1)
        ctx.send_event(OutputEvent((what, ctx.short_term_memory.get("runs"))))
        with (self.folder / "attempts").open("a") as log:
            print(what, file=log)
        if what == "raise" or (what == "flaky" and first_time(self.folder / "flaked")):
            raise LookupError("no such widget")
        if what == "exit":
            raise SystemExit(3)
        if what == "block":
            time.sleep(4)
            notes.add("too late", infer=False)
        if what in ("hang", "spin"):
            ctx.send_event(Event(what))

    @action("hang")
    async def hang(self, event, ctx):
        await asyncio.Event().wait()

    @action("spin")
    async def spin(self, event, ctx):
        ctx.send_event(event)


def on_flink(agent, records, options, folder):
    _, agents = environment(folder, options=options)
    builder = agents.from_list([*records, {"do": "no key"}], lambda record: record["user"]).apply(agent)
    outputs, failures = builder.to_list(), builder.failures()
    agents.execute()

    (keyless,) = [failure for failure in failures if failure["key"] is None]
    assert "key selector failed: KeyError" in keyless["error"]
    assert "no key" in keyless["record"]
    return outputs, [failure for failure in failures if failure is not keyless]


def in_the_harness(agent, records, options, folder):
    with AgentHarness(agent, config=options, store=folder / "store") as job:
        for record in records:
            job.enqueue(record["user"], record)
        return job.run(), job.failures


@pytest.mark.parametrize("run_job", [on_flink, in_the_harness])
def test_a_failed_run_leaves_nothing_and_goes_to_the_failure_output(tmp_path, run_job):
    options = {"error-handling-strategy": "dead-letter", "max-retries": 1, "run-timeout": "2 s"}
    records = [{"user": "a", "do": what} for what in ("first", "raise", "flaky", "exit", "last")]
    records += [{"user": what, "do": what} for what in ("block", "hang", "spin")]
    outputs, failures = run_job(Fragile(tmp_path), records, options, tmp_path)

    assert outputs == [("first", 1), ("flaky", 2), ("last", 3)]
    by_action = {failure["record"]["do"]: failure for failure in failures}
    assert {what: failure["error"].partition(":")[0] for what, failure in by_action.items()} == {
        "raise": "LookupError",
        "exit": "SystemExit",
        **dict.fromkeys(("block", "hang", "spin"), "RunTimeoutError"),
    }
    assert by_action["raise"]["key"] == "a"
    assert 'raise LookupError("no such widget")' in by_action["raise"]["traceback"]
    assert (tmp_path / "attempts").read_text().split().count("raise") == 2
    with stored(tmp_path) as client:
        assert values(client.for_key("a").get_memory_set("notes").get()) == ["first", "flaky", "last"]
        assert client.for_key("block").list_memory_sets() == []


def test_an_exception_fails_the_job_with_the_users_traceback_first(tmp_path):
    with pytest.raises(JobFailedError) as failure:
        run(Fragile(tmp_path), [("a", {"do": "first"}), ("a", {"do": "raise"})], tmp_path)

    lines = str(failure.value).splitlines()
    assert lines[0] == "Traceback (most recent call last):"
    assert "test_failures.py" in lines[1]
    assert "LookupError: no such widget" in lines
    assert "org.apache.flink" not in str(failure.value)
    with stored(tmp_path) as client:
        assert values(client.for_key("a").get_memory_set("notes").get()) == ["first"]


def test_dead_letters_with_nowhere_to_go_are_refused_however_the_job_is_started(tmp_path):
    options = {"error-handling-strategy": "dead-letter"}
    with pytest.raises(ConfigError, match=r"Call failures\(\)"):
        run(Fragile(tmp_path), [("a", {"do": "raise"})], tmp_path, options=options)

    env, agents = environment(tmp_path, options=options)
    agents.from_list([{"key": "a", "value": {"do": "raise"}}]).apply(Fragile(tmp_path)).to_datastream()
    with pytest.raises(JobFailedError, match=r"Call failures\(\)"), gateway.plain_errors():
        env.execute()


def test_a_job_that_could_not_make_its_last_commit_is_refused(tmp_path):
    flink = {
        "execution.checkpointing.interval": "1 s",
        "execution.checkpointing.checkpoints-after-tasks-finish": "false",
    }
    with pytest.raises(JobFailedError, match="checkpoints-after-tasks-finish"):
        run(Fragile(tmp_path), [("a", {"do": "note"})], tmp_path, flink=flink)
