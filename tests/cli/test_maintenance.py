import pytest

from flink_memory import Fact
from flink_memory.cli import exits
from flink_memory.errors import ModelError
from flink_memory.loop import wait
from flink_memory.memory.txn.lineage import Lineage
from flink_memory.memory.txn.rebuilds import FENCE_ID
from flink_memory.stores.filters import Ids
from flink_memory.testing import HashingEmbedder, ScriptedChatModel, facts_reply
from tests.cli.conftest import fill
from tests.conftest import day

MARKER = "xylotomous"


def on_disk(job, word=MARKER):
    return any(word.encode() in path.read_bytes() for path in job.store.rglob("*") if path.is_file())


def versions(job):
    async def read(store):
        return {point.id: point.version async for page in store.scan(~Ids({FENCE_ID})) for point in page}

    with job.client() as client:
        return wait(read(client._memory.engine.store))


def erased_text(client):
    notes = client.for_key("lena").get_memory_set("notes")
    (fact,) = notes.add(Fact(MARKER, MARKER), {MARKER: MARKER})
    notes.update(fact, "something else")
    notes.delete(fact)


def forgotten_key(client):
    memory = client.for_key(MARKER)
    for scope in ("entity", "agent"):
        memory.get_memory_set("notes", scope=scope).add(Fact("a", MARKER))
    memory.get_memory_set(MARKER)
    memory.delete_memory_set(MARKER)
    memory.forget()


def deleted_set(client):
    client.for_key("lena").get_memory_set(MARKER).add(Fact("a", MARKER))
    client.for_key("lena").delete_memory_set(MARKER)


def expired(client):
    client.for_key("lena").get_memory_set("brief", retention={"facts": "1d"}).add(
        Fact("a", MARKER), at=day(0)
    )


def never_swept(client):
    async def killed(where):
        pass

    client._memory.engine.store.remove = killed
    forgotten_key(client)


@pytest.mark.parametrize("erase", [erased_text, forgotten_key, deleted_set, expired, never_swept])
def test_after_a_purge_no_file_holds_what_was_erased(job, erase):
    before = job.json("show")
    with job.client() as client:
        erase(client)
    assert on_disk(job)
    job("purge", "--yes")
    assert on_disk(job, "Berlin") and not on_disk(job)
    assert job.json("show") == before


def test_a_purge_removes_a_quote_that_a_later_bound_has_ended(job):
    with job.client() as client:
        client._memory.engine.chat_models = lambda _: ScriptedChatModel(facts_reply(Fact("gate", "blue")))
        memory = client.for_key("lena")
        memory.get_memory_set("site", scope="agent").add(f"The {MARKER} gate is blue", at=day(0))
        memory.get_memory_set("site", scope="agent", retention={"quotes": "1d"})
    assert on_disk(job) and MARKER not in job("export").stdout
    job("purge", "--yes")
    assert "gate: blue" in job.values() and not on_disk(job)


def test_a_deleted_set_can_be_made_again_after_a_purge(job):
    job("forget", "priya", "--set", "profile", "--yes")
    job("purge", "--yes")
    with job.client() as client:
        client.for_key("priya").get_memory_set("profile").add(Fact("city", "Graz"))
        assert client.for_key("priya").list_memory_sets() == ["profile"]
    assert job.values("priya") == ["city: Graz"]


@pytest.mark.parametrize("what", ["key", "set", "id"])
def test_a_purged_store_still_withstands_a_restore(either, what):
    job = fill(either)
    checkpoint = job.uncommitted("priya", lambda m: m.get_memory_set("profile").add(Fact("city", "Berlin")))
    city = job.json("history", "priya", "city")[-1]["id"]
    job("forget", "priya", "--yes", *{"key": [], "set": ["--set", "profile"], "id": ["--id", city]}[what])
    job("purge", "--yes")
    job.restore(checkpoint)
    assert "Berlin" not in job("export").stdout


def test_reindex_moves_every_job_and_keeps_ids_versions_and_lineage(either):
    job = fill(either)
    with job.client(job_identifier="other") as client:
        client.for_key("lena").get_memory_set("notes").add([Fact("pet", "newt"), Fact("tea", "green")])
        lineage = wait(Lineage("assistant", "start", 1).record(client._memory.engine.store, 5))
    before = job.json("history", "priya"), versions(job)

    job.use_dimensions(128)
    assert "reindex" in job("search", "priya", "city", code=exits.STORE_FAILED).stderr
    assert job.json("reindex") == [{"from": "hashing-64", "to": "hashing-128", "embedded": 6}]
    assert (job.json("history", "priya"), versions(job)) == before
    assert job.json("search", "lena", "newt", "--job-identifier", "other")[0]["value"] == "pet: newt"
    with job.client() as client:
        assert wait(lineage.resume(client._memory.engine.store, 5, "new", allow_mismatch=False)) == lineage
    assert "already uses" in job("reindex").stdout


def test_an_interrupted_reindex_loses_nothing(either, monkeypatch):
    job = fill(either)
    before = versions(job)
    embed = HashingEmbedder.avectors

    async def failing(self, texts, **options):
        if len(texts) > 1:
            raise ModelError("The model is down.")
        return await embed(self, texts, **options)

    job.use_dimensions(128)
    with monkeypatch.context() as patch:
        patch.setattr(HashingEmbedder, "avectors", failing)
        job("reindex", code=exits.MODEL_FAILED)
    job.use_dimensions(64)
    assert versions(job) == before
    assert job.json("search", "priya", "city")[0]["value"] == "city: Berlin"
