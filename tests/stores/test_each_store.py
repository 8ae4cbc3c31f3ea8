"""The commands, the change feed and a real job, on every store."""

import json
import signal
from collections import Counter

import pytest

from flink_memory import Fact
from flink_memory.cli import exits
from flink_memory.testing import AgentHarness
from tests.cli.conftest import Job, fill
from tests.cli.test_maintenance import MARKER, erased_text, expired, forgotten_key, versions
from tests.conftest import day
from tests.flink.test_resuming import NOTES, USERS, Project, texts
from tests.stores.points import scanned
from tests.support import stores
from tests.support.feed import fold

AWKWARD = "it's 100% \"\\*?_\x00 游泳 😀"
MOVER = """
from flink_memory import Fact

def move(event, ctx):
    ctx.long_term_memory.get_memory_set("profile").add(Fact("city", event.input))
"""
#: The gate comes after the add, so the kill finds changes that no checkpoint holds.
NOTER = """
import asyncio, pathlib
from flink_memory import OutputEvent

async def note(event, ctx):
    notes = await ctx.long_term_memory.aget_memory_set("notes", infer=False)
    await notes.aadd(event.input["text"])
    while event.input["n"] == 4 and not pathlib.Path(__file__).with_name("gate").exists():
        await asyncio.sleep(0.05)
    ctx.send_event(OutputEvent(f"{ctx.key} {await notes.asize() - 1}"))
"""


def job_file(entry, function, size=64, **sections):
    embedder = {"name": "embedder", "clazz": "flink_memory.testing.HashingEmbedder", "dimensions": size}
    memory = {"embedding-model-setup": "embedder", "vector-store": "store"}
    return json.dumps(
        {
            "agents": [
                {"name": "a", "actions": [{"name": "b", "function": function, "listen_to": ["input"]}]}
            ],
            "embedding_model_setups": [embedder],
            "vector_stores": [{"name": "store", **entry}],
            "agent": {"job-identifier": "assistant", "long-term-memory": memory},
            **sections,
        }
    )


class JobOn(Job):
    def __init__(self, folder, entry):
        super().__init__(folder, entry)
        (folder / "each_mover.py").write_text(MOVER)
        (folder / "input.jsonl").write_text('{"key": 1}')

    def use_dimensions(self, size):
        source = {"path": "input.jsonl", "key": "key"}
        self.path.write_text(job_file(self._store, "each_mover:move", size, source=source))


@pytest.fixture
def job(entry, tmp_path, own_folder):
    return JobOn(tmp_path / "job", entry)


def test_check_reaches_the_store(job):
    for _ in range(2):  # It creates nothing.
        assert "found it empty" in job("check", "--models").stdout
    fill(job)
    assert f"counted {len(versions(job))} points" in job("check", "--models").stdout


def test_purge_drops_what_was_erased_and_keeps_the_rest(job):
    def bodies():
        with job.client() as client:
            return "".join(point.body for point in scanned(client._memory.engine.store))

    before = fill(job).json("show")
    with job.client() as client:
        for erase in (erased_text, forgotten_key, expired):
            erase(client)
    assert MARKER in bodies()
    job("purge", "--yes")
    assert MARKER not in bodies()
    assert job.json("show") == before
    with job.client() as client:
        client.for_key("priya").get_memory_set("profile").add(Fact("city", "Graz"))
    assert sorted(job.values("priya")) == ["city: Graz", "diet: vegetarian"]


def test_reindex_changes_the_model_and_keeps_the_history(job):
    before = fill(job).json("history", "priya")
    job.use_dimensions(128)
    assert "reindex" in job("search", "priya", "city", code=exits.STORE_FAILED).stderr
    assert job.json("reindex") == [{"from": "hashing-64", "to": "hashing-128", "embedded": 4}]
    assert job.json("history", "priya") == before
    assert job.json("search", "priya", "Berlin")[0]["value"] == "city: Berlin"


def test_the_feed_tells_of_a_jobs_and_a_clients_changes_once_through_a_crash(job, entry):
    with AgentHarness.from_yaml(job.path, store=stores.build(entry), changes=True) as harness:
        harness.send("ada", "Porto")
        harness.checkpoint()
        harness.advance(hours=1)
        harness.send("ada", "Graz")
        harness.crash()
        harness.restore()
        harness.checkpoint()
        harness.advance(hours=1)
        harness.client.for_key("ada").get_memory_set("profile").add(Fact("city", "Oslo"))
        harness.run()
        harness.crash()
        harness.restore()
        harness.run()
        harness.checkpoint()
        harness.client.for_key("ada").forget()
        harness.run()
        assert [(row["kind"], row["value"], row["cause"]) for row in harness.changes] == [
            ("added", "Porto", "action"),
            ("replaced", "Graz", "action"),
            ("replaced", "Oslo", "outside"),
            ("erased", None, "outside"),
        ]


def test_export_and_import_move_a_memory_to_the_next_store(job, request, tmp_path):
    """The stores that can be tested form a ring, so each is read once and written once."""
    ring = [name for name, store in stores.STORES.items() if not store.missing()]
    following = ring[(ring.index(request.node.callspec.params["entry"]) + 1) % len(ring)]
    with fill(job).client() as client:
        memory = client.for_key(AWKWARD)
        memory.get_memory_set("notes").add(AWKWARD + "\ud83d", {"rank": 2, AWKWARD: AWKWARD}, infer=False)
        memory.get_memory_set("notes").add("another", {"rank": 1}, infer=False)
        memory.get_memory_set("shop", scope="agent").add(Fact("opens", "nine"), at=day(1))
        memory.chat_memory("monday").put("Hello")
    (tmp_path / "export.jsonl").write_text(exported := job("export").stdout, encoding="utf-8")

    with stores.fresh(following, tmp_path) as entry:
        target = JobOn(tmp_path / "target", entry)
        target("import", tmp_path / "export.jsonl")
        assert sorted(target("export").stdout.splitlines()[1:]) == sorted(exported.splitlines()[1:])
        assert target.json("history", "priya") == job.json("history", "priya")
        with target.client() as client:
            notes = client.for_key(AWKWARD).get_memory_set("notes")
            for filters in ({"rank": {"gt": 1}}, {AWKWARD: AWKWARD}):
                assert [item.value for item in notes.search("游泳", filters=filters)] == [AWKWARD + "\ufffd"]
            assert [m.content for m in client.for_key(AWKWARD).chat_memory("monday").get_all()] == ["Hello"]


@pytest.mark.flink
def test_a_killed_job_stays_exact_and_its_feed_tells_what_the_store_holds(entry, tmp_path):
    job = JobOn(tmp_path / "job", entry)
    project = Project(job.folder)
    (job.folder / "noter.py").write_text(NOTER)
    ends = {"source": {"path": "notes.jsonl", "key": "user"}, "sink": {"path": "out"}}
    flink = {"parallelism.default": 2, "execution.checkpointing.interval": "1s"}
    job.path.write_text(job_file(entry, "noter:note", changes={"path": "feed"}, flink=flink, **ends))

    said, code = project.interrupt(signal.SIGKILL, settled=False)
    assert code == -signal.SIGKILL, said
    with job.client() as client:
        client.for_key("ada").get_memory_set("profile").add(Fact("city", "Graz"))
    said, code = project.run()
    assert (code, said.startswith("Resuming the interrupted run")) == (0, True), said

    assert project.outputs() == texts(NOTES)
    with job.client() as client:
        sets = [*((user, "notes") for user in USERS), ("ada", "profile")]
        held = {
            (key, name, item.id): item.fact_value or item.value
            for key, name in sets
            for item in client.for_key(key).get_memory_set(name).get()
        }
    assert Counter(held.values()) == texts(NOTES) + Counter(["Graz"])
    rows = [
        json.loads(row) for part in job.folder.glob("feed/part-*") for row in part.read_text().splitlines()
    ]
    assert fold(sorted(rows, key=lambda row: row["sequence"])) == held
    assert Counter(row["cause"] for row in rows) == {"action": len(NOTES), "outside": 1}
