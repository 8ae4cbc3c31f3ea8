"""Commands and the API while a real job holds its embedded store."""

import json
import subprocess
import sys

import pytest

from flink_memory import Fact
from tests.cli.conftest import Job
from tests.cluster.processes import until
from tests.conftest import day
from tests.service.conftest import post, serving, values

AGENT = """
import asyncio, pathlib
from flink_memory import Fact, OutputEvent

async def reply(event, ctx):
    while not pathlib.Path(__file__).with_name(event.input["after"]).exists():
        await asyncio.sleep(0.05)
    profile = await ctx.long_term_memory.aget_memory_set("profile")
    ctx.send_event(OutputEvent([fact.fact_value for fact in await profile.aget()]))
    await profile.aadd(Fact(event.input["attribute"], event.input["value"]))
"""
ADA = {"key": "ada", "set": "profile"}


@pytest.mark.flink
def test_a_job_takes_the_store_from_a_server_which_then_works_through_it(tmp_path):
    job = Job(tmp_path / "job")
    (job.folder / "never_imported.py").write_text(AGENT)
    steps = [("job.yaml", "2025-01-01", "city", "Porto"), ("go", "2025-02-01", "city", "Lima")]
    records = [
        dict(zip(("after", "time", "attribute", "value"), step, strict=True), user="ada") for step in steps
    ]
    (job.folder / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    more = (
        "source: {path: in.jsonl, key: user, time: time}\nflink: {execution.checkpointing.interval: 500ms}\n"
    )
    job.path.write_text(job.path.read_text() + more)

    with serving(job) as api, job.process("run") as run:
        try:
            # Each of these requests must be answered, through both changes of the holder.
            until(lambda: post(api, "get", **ADA)["items"] or run.poll() is not None)
            assert run.poll() is None, run.stderr.read()
            [fact] = post(api, "get", **ADA)["items"]
            assert job.values("ada") == [job.json("search", "ada", "city")[0]["value"]] == ["city: Porto"]
            assert "Stop the job" in job("purge", "--yes", code=4).stderr
            job("correct", "ada", "city", "Graz")
            post(api, "add", **ADA, facts=[{"attribute": "pet", "value": "cat"}])
        finally:
            (job.folder / "go").touch()
        until(lambda: post(api, "get", **ADA) and run.poll() is not None)

        # The job's next run sees both writes, and its older statement does not replace the correction.
        assert [json.loads(line) for line in run.stdout] == [[], ["Graz", "cat"]], run.stderr.read()
        assert values(post(api, "get", **ADA)) == ["city: Graz", "pet: cat"]
        assert "city: Lima" in values(post(api, "history", **ADA, id=fact["id"]))


def test_a_purge_takes_the_store_from_a_server_and_a_guest_outlives_its_host(tmp_path):
    job = Job(tmp_path / "job")
    with serving(job) as api:
        post(api, "add", **ADA, facts=[{"value": f"note {n}"} for n in range(600)])
        job("purge", "--yes")
        assert values(post(api, "search", **ADA, query="note 17", limit=1)) == ["note 17"]
        client = job.client()
        profile = client.for_key("ada").get_memory_set("profile")
        assert len(profile.get()) == 600
    with client:
        profile.add(Fact("city", "Graz"))
        shown = subprocess.run([sys.executable, "-m", "flink_memory", "keys", job.path], capture_output=True)
        assert (profile.size, shown.stdout) == (601, b"ada\n")


def test_the_apis_writes_win_over_those_that_the_job_has_yet_to_commit(tmp_path):
    job = Job(tmp_path / "job")
    with serving(job) as api:
        [fact] = post(api, "add", **ADA, facts=[{"attribute": "city", "value": "Porto"}], at=str(day(0)))[
            "ids"
        ]
        with job.running() as running:
            with running.using("profile", at=day(1)) as profile:
                profile.update(fact, "Lima")
            with running.using("profile", key="bo") as profile:
                profile.add(Fact("city", "Brno"))
            assert values(post(api, "get", **ADA)) == ["city: Porto"]
            post(api, "correct", **ADA, id=fact, value="Graz")
            post(api, "forget", key="bo")
            running.checkpoint()

        assert values(post(api, "get", **ADA)) == ["city: Graz"]
        assert values(post(api, "get", key="bo", set="profile")) == []
