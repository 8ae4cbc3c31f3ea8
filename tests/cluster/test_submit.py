"""`flink-memory submit` and `flink run -py`, on a standalone cluster."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyflink
import pytest

from flink_memory import Fact
from flink_memory.testing import facts_reply
from tests.cluster.jobs import records
from tests.cluster.processes import command, until

pytestmark = pytest.mark.cluster


def flink_run(flink, job, n):
    """The program's modules are those of a folder with nothing else in it."""
    code = job.folder / "code"
    shutil.copytree(job.folder / "ledger", code / "ledger", dirs_exist_ok=True)
    return flink.cli("run", "-py", job.folder / "program.py", "-pyfs", code, job.folder, n)


def test_two_jobs_in_a_row_on_one_task_manager_each_run_their_own_code(flink, job):
    flink.resize(1)
    job.on_files(records(range(3)))
    job.start(flink)
    assert re.fullmatch("[0-9a-f]{32}", job.id)
    job.check(3)
    assert not any((job.folder / ".flink-memory").iterdir())

    module = job.folder / "ledger" / "__init__.py"
    module.write_text(module.read_text().replace('"count": count', '"count": "changed"'))
    job.on_files(records([3], ["ada"]))
    job.start(flink)

    [attempt] = job.attempts(3)
    assert attempt["count"] == "changed"
    assert attempt["seen"] == ["ada 0", "ada 1", "ada 2"]
    assert attempt["pid"] == job.attempts(0)[0]["pid"]


def test_the_metrics_are_on_the_rest_api(flink, broker, job):
    flink.resize(1)
    job.on_kafka(broker)
    replies = [facts_reply(Fact("city", "Graz")), facts_reply(), *["no JSON"] * 5]
    model = {"name": "chat", "clazz": "flink_memory.testing.ScriptedChatModel", "replies": replies}
    job.sections |= {"chat_model_setups": [model], "failures": broker.endpoint(topic=broker.topic())}
    job.options |= {"long-term-memory.chat-model-setup": "chat", "error-handling-strategy": "dead-letter"}
    job.action["function"] = "ledger:learn"
    job.start(flink)

    texts = ("I live in Graz", "What a fine day it is", "I have a cat")
    job.send(
        [record | {"text": text} for record, text in zip(records(range(3), ["ada"]), texts, strict=True)]
    )
    job.wait_for(extractions__with_facts=1, extractions__empty=1, extractions__failed=1, runs__failed=1)
    metrics = job.metrics()
    for name in ("journal.entries", "journal.bytes", "model.scripted.prompt_tokens", "model.scripted.calls"):
        assert metrics[name] > 0
    job.checkpoint()
    job.wait_for(journal__entries=0, commit__lag_ms=0, runs__in_flight=0, inbox__depth=0, inbox__age_ms=0)
    latencies = {
        "loop.lag_ms",
        "search.latency_ms_max",
        "model.scripted.latency_ms_max",
        "commit.latency_ms_max",
    }
    until(
        lambda: (
            latencies | {"background.failures", "model.scripted.completion_tokens"} <= job.metrics().keys()
        )
    )


def test_flink_run_works_twice_and_refuses_changed_files(flink, job):
    flink.resize(1)
    try:
        assert "seen: []" in (result := flink_run(flink, job, 0)).stdout, result
        assert "seen: ['ada 0']" in (result := flink_run(flink, job, 1)).stdout, result

        (job.folder / "ledger" / "edition.txt").write_text("second")
        result = flink_run(flink, job, 2)

        assert result.returncode
        assert "has loaded another version of ledger" in result.stdout, result
        assert not job.attempts(2)
    finally:
        flink.resize(0)


def test_a_task_manager_that_is_not_set_up_says_how_to_set_it_up(flink, broker, job):
    flink.resize(0)
    flink.resize(1, FLINK_LIB_DIR=str(Path(pyflink.__file__).with_name("lib")))
    advice = r"flink-python.*lib/.*pemja\..*parent-first"
    try:
        # A Kafka source needs Python too, for its times.
        for use_source in (lambda: job.on_kafka(broker), lambda: job.on_files(records([0]))):
            use_source()
            result = job.submit(flink)
            assert result.returncode == 1
            assert re.search(advice, result.stderr), result.stderr

        # `flink run` sends flink-python with each job, which works for one job only.
        assert "seen: []" in (result := flink_run(flink, job, 0)).stdout, result
        assert re.search(advice, (result := flink_run(flink, job, 1)).stdout), result
    finally:
        flink.resize(0)


def test_a_spool_that_the_task_manager_cannot_see_is_explained(flink, job):
    flink.resize(0)
    job.on_files(records([0]))
    known = len(flink.get("/jobs")["jobs"])
    with ThreadPoolExecutor() as background:
        submitted = background.submit(job.submit, flink, "--spool", job.folder / "spools")
        until(lambda: len(flink.get("/jobs")["jobs"]) > known)
        shutil.rmtree(job.folder / "spools")
        flink.resize(1)
    result = submitted.result()

    assert result.returncode == 1
    assert "needs 2 slots, and the cluster has 0 free" in result.stderr
    assert "Give --spool a folder" in result.stderr


def test_subtasks_that_share_a_task_manager_or_cannot_share_one_are_warned_of(flink, job):
    flink.resize(1)
    job.on_files(records([0]))
    assert "share one Python interpreter" in job.submit(flink, "--detach").stderr
    flink.cancel_all()
    job.settings["parallelism.default"] = 3
    assert "needs all 3 subtasks in one TaskManager" in job.submit(flink, "--detach").stderr


def test_a_detached_job_finishes_without_its_client(flink, job):
    flink.resize(1)
    job.on_files(records([0], hold="go"))
    job.start(flink, "--detach")

    (job.folder / "go").touch()
    until(lambda: job.get()["state"] == "FINISHED")
    job.check(1)


def test_forget_deletes_the_spool_of_a_detached_job_once_that_is_over(flink, job):
    flink.resize(1)
    job.on_files(records([0], hold="never"))
    job.start(flink, "--detach")
    until(job.attempts)
    (spool,) = job.folder.glob(".flink-memory/*.spool")

    assert spool.name in "".join(command("forget", job.path, "ada", "--yes").stderr.split())
    assert spool.exists()
    flink.cancel_all()
    assert command("forget", job.path, "ada", "--yes").returncode == 0
    assert not spool.exists()


def test_state_past_the_cap_is_warned_of_and_named_as_the_cause(flink, job):
    flink.resize(1)
    job.on_files(records(range(4), padding="x" * 900_000, hold="never"))
    job.settings |= {"execution.checkpointing.storage": "jobmanager", "parallelism.default": 1}

    result = job.submit(flink)

    assert result.returncode == 1
    assert "Warning: neither the job nor the cluster has a checkpoint folder" in result.stderr
    assert "Error: A checkpoint failed, because the job has no checkpoint folder" in result.stderr
