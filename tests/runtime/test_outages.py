"""A model that is down sets no record aside, and is not asked more often than it has to be."""

import asyncio
import itertools

import pytest

from flink_memory import Fact, LiteLLMChatModel, ModelUnavailableError
from flink_memory.loop import wait
from flink_memory.runtime import java_values
from flink_memory.runtime.runs.runner import JobFailure
from flink_memory.testing import HashingEmbedder, ScriptedChatModel, facts_reply
from tests.conftest import values
from tests.memory.job import SimulatedJob
from tests.support.model_server import Failure, ModelServer

GRAZ = facts_reply(Fact("city", "Graz"))
BRIEF = {"model-outage-timeout": "300 ms", "max-retries": 2}


async def learn(ctx):
    await (await ctx.long_term_memory.aget_memory_set("profile")).aadd(f"{ctx.key} lives in Graz")


def unavailable(status):
    error = ModelUnavailableError("The model is down.")
    error.status = status
    return error


def learned(job, key="ada"):
    with job.using("profile", key) as profile:
        return values(profile.get())


@pytest.mark.parametrize("status", [429, 500, 503])
def test_an_outage_is_waited_out_by_one_run_at_a_time(tmp_path, status):
    keys = [f"key {n}" for n in range(30)]
    with ModelServer([*[Failure(status)] * 40, GRAZ]) as server:
        model = LiteLLMChatModel("openai/scripted", api_base=server.url, max_retries=0)
        with SimulatedJob(tmp_path, model) as job:

            async def all_at_once():
                await model.aprepare()
                await asyncio.gather(*(job.asend(learn, key) for key in keys))
                await model.aclose()

            wait(all_at_once())
            assert job.state.failures == []
            assert [learned(job, key) for key in keys] == [["city: Graz"]] * 30
    assert len(server.requests) == 70


def test_a_long_outage_fails_the_job_and_is_probed_at_one_pace_for_all(tmp_path, model):
    model.replies = unavailable(503)
    with SimulatedJob(tmp_path, model, options=BRIEF) as job:

        async def all_at_once():
            runs = [asyncio.ensure_future(job.asend(learn, n)) for n in range(50)]
            done, waiting = await asyncio.wait(runs, return_when=asyncio.FIRST_COMPLETED)
            job.subtask.runner.closing = True
            for run in waiting:
                run.cancel()
            return done.pop().exception()

        failure = wait(all_at_once())
        assert isinstance(failure, JobFailure) and "longer than model-outage-timeout" in str(failure)
        assert job.state.failures == []
    # One call for each run, and then one for each pause.
    assert len(model.calls) <= 50 + 20


def test_a_background_task_waits_too_and_adds_no_retries_of_its_own(tmp_path, model):
    model.replies = [*[unavailable(0)] * 2, GRAZ, unavailable(401), GRAZ]
    with SimulatedJob(tmp_path, model) as job:
        job.engine.max_retries = 2
        for _ in range(2):
            with job.using("profile") as profile:
                profile.add("I live in Graz", background=True)
            job.work()
        assert job.state.failures == []
        assert "city: Graz" in learned(job)
    assert len(model.calls) == 5


@pytest.mark.parametrize("status", [401, 402, 403, 404])
def test_a_fault_of_the_account_sets_nothing_aside_even_if_others_are_served(tmp_path, model, status):
    with_another_key = ScriptedChatModel()

    async def answer(messages):
        await with_another_key.achat("another text")
        return unavailable(status)

    model.replies = answer
    with SimulatedJob(tmp_path, model, options={"model-outage-timeout": "500 ms"}) as job:
        model.metrics = with_another_key.metrics = job.engine.metrics
        with pytest.raises(JobFailure, match="longer than model-outage-timeout"):
            wait(job.asend(learn))
        assert job.state.failures == []


@pytest.mark.parametrize("status", [500, 429])
def test_a_text_that_alone_fails_is_set_aside_but_a_rate_limit_sets_nothing_aside(tmp_path, model, status):
    turns, for_other_keys = itertools.count(), ScriptedChatModel()

    async def answer(messages):
        await for_other_keys.achat("another text")
        return unavailable(status) if status == 500 or next(turns) < 60 else GRAZ

    model.replies = answer
    with SimulatedJob(tmp_path, model, options={"model-outage-timeout": "1 s"}) as job:
        model.metrics = for_other_keys.metrics = job.engine.metrics
        assert bool(wait(job.asend(learn)).failure) == (status == 500)


def test_java_actions_pass_on_an_outage():
    kinds = [java_values.described(unavailable(status))["kind"] for status in (503, 401)]
    assert kinds == ["ModelUnavailableError"] * 2
    assert java_values.raised(kinds[0], "ModelUnavailableException", "").outage


@pytest.mark.parametrize("first_call", ["aadd", "asearch"])
def test_an_embedder_of_another_size_stops_the_job_before_the_journal(tmp_path, model, first_call):
    async def use(ctx):
        notes = await ctx.long_term_memory.aget_memory_set("notes", infer=False)
        await getattr(notes, first_call)("a note")

    with SimulatedJob(tmp_path, model, HashingEmbedder(32, name="same name")) as job:
        job.engine.embedder.dimensions = 64
        with pytest.raises(JobFailure, match=r"32 numbers.*now makes 64.*reindex") as failure:
            wait(job.asend(use))
        assert failure.value.lasting
        assert (len(job.journal), job.state.failures) == (0, [])


def test_a_restored_journal_with_vectors_of_another_size_is_embedded_again(tmp_path, model):
    with SimulatedJob(tmp_path, model, HashingEmbedder(32, name="same name")) as job:
        job.engine.embedder.dimensions, job.engine.dimensions = 64, None
        with job.using("notes", infer=False) as notes:
            notes.add("a note")
        job.engine.embedder.dimensions = 32
        job.restore(job.snapshot())
        with job.using("notes") as notes:
            assert values(notes.search("note")) == ["a note"]
