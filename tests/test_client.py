import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from flink_memory import (
    AgentMemoryExtension,
    ConfigError,
    Fact,
    InputError,
    MemoryClient,
    RunClosedError,
    StoreError,
    VectorMemoryBlock,
)
from flink_memory.config.job_file import JobFile
from flink_memory.config.plan import Plan
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.testing import HashingEmbedder, ScriptedChatModel, facts_reply
from tests.conftest import values

JOB = """
agents:
  - name: assistant
    actions:
      - {name: reply, function: "not_imported:reply", listen_to: [input]}
    embedding_model_setups:
      - {name: embedder, clazz: flink_memory.testing.HashingEmbedder}
    vector_stores:
      - {name: store, clazz: qdrant, path: memory}
agent:
  job-identifier: assistant
  long-term-memory:
    embedding-model-setup: embedder
    vector-store: store
    sets:
      profile:
        attributes: [{name: allergy, many: true}]
"""


def test_a_job_file_gives_the_store_the_identifier_and_the_set_options(tmp_path):
    (tmp_path / "job.yaml").write_text(JOB)
    with MemoryClient.from_yaml(tmp_path / "job.yaml") as client:
        profile = client.for_key("ada").get_memory_set("profile")
        profile.add([Fact("allergy", "kiwi"), Fact("allergy", "soy")])
        with pytest.raises(ConfigError, match="infer=False"):
            profile.add("There is no chat model")
    for job, size in [("assistant", 2), ("another", 0)]:
        with MemoryClient(tmp_path / "memory", HashingEmbedder(), job_identifier=job) as client:
            assert client.for_key("ada").get_memory_set("profile").size == size


@pytest.mark.parametrize("other", [HashingEmbedder(768), HashingEmbedder(384, name="another")])
def test_another_embedding_model_is_refused_by_name(tmp_path, other):
    MemoryClient(tmp_path, HashingEmbedder(384)).close()
    with pytest.raises(StoreError, match=f"hashing-384.*{other.name}"):
        MemoryClient(tmp_path, other)
    MemoryClient(tmp_path, HashingEmbedder(384)).close()


def test_wrong_arguments_are_explained(tmp_path, client):
    with pytest.raises(ConfigError, match="model objects"):
        MemoryClient(tmp_path, "all-MiniLM-L6-v2")
    for key in (None, 1.5, {"user": 1}, "x" * 1025):
        with pytest.raises(InputError):
            client.for_key(key)


def test_closing_finishes_background_work_and_ends_the_handles(tmp_path):
    model = ScriptedChatModel(facts_reply(Fact("city", "Graz")), delay=0.05)
    with MemoryClient(tmp_path, HashingEmbedder(), model) as client:
        profile = client.for_key("ada").get_memory_set("profile")
        profile.add("I live in Graz", background=True)
    client.close()
    for call in (profile.get, lambda: profile.add("text"), client.for_key("ada").forget):
        with pytest.raises(RunClosedError):
            call()

    async def reopen():
        async with MemoryClient(tmp_path, HashingEmbedder()) as client:
            return await (await client.for_key("ada").aget_memory_set("profile")).aget()

    assert values(asyncio.run(reopen())) == ["city: Graz"]


def test_closing_waits_for_a_write_that_is_under_way(tmp_path):
    began = threading.Event()

    class Slow(HashingEmbedder):
        async def avectors(self, texts, **options):
            if texts == ["slow"]:
                began.set()
                await asyncio.sleep(0.2)
            return await super().avectors(texts, **options)

    with ThreadPoolExecutor(1) as pool, MemoryClient(tmp_path, Slow()) as client:
        adding = pool.submit(client.for_key(1).get_or_create_memory_set("notes").add, "slow")
        assert began.wait(60)
    assert len(adding.result()) == 1


def test_threads_share_a_client(notes):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda thread: [notes.add(f"note {thread} {n}") for n in range(150)], range(6)))
    assert notes.size == len(notes.search("note", limit=1000)) == 900


def test_a_closed_client_leaves_no_thread(tmp_path):
    before = set(threading.enumerate())
    with MemoryClient(tmp_path, HashingEmbedder()) as client:
        notes = client.for_key("ada").get_or_create_memory_set("notes")
        notes.add("one")
        for _ in range(500):
            notes.search("one")
    assert set(threading.enumerate()) <= before


def test_from_yaml_takes_a_model_and_a_store_as_objects(tmp_path):
    (job := tmp_path / "job.yaml").write_text(JOB)
    model, store = ScriptedChatModel(facts_reply(Fact("city", "Graz"))), EmbeddedQdrant(tmp_path / "other")
    with MemoryClient.from_yaml(job, model=model, store=store) as client:
        profile = client.for_key("ada").get_memory_set("profile")
        profile.add("I live in Graz")
        assert values(profile.get()) == ["city: Graz"]
    assert (tmp_path / "other").exists() and not (tmp_path / "memory").exists()
    for wrong in ({"model": HashingEmbedder()}, {"model": ScriptedChatModel}, {"store": 7}):
        with pytest.raises(ConfigError, match="object"):
            MemoryClient.from_yaml(job, **wrong)


def test_a_setup_name_that_nothing_declares_is_reported(client, memory, profile, model, caplog):
    for name in (None, model.name, "smart", "smart"):
        assert AgentMemoryExtension(profile, name).chat_model is model
    assert caplog.text.count("no chat model setup") == caplog.text.count("setup 'smart'") == 1


def test_a_job_file_checks_the_setups_that_sets_and_blocks_name(tmp_path, caplog):
    (job := tmp_path / "job.yaml").write_text(JOB)
    with MemoryClient.from_yaml(job) as client:
        ada = client.for_key("ada")
        with pytest.raises(ConfigError, match="no chat model named 'smart'"):
            AgentMemoryExtension(ada.get_memory_set("profile"), "smart")
        for name, embedder in (("spelt", "embedder"), ("misspelt", "embeder")):
            block = VectorMemoryBlock(name=name, embed_model=embedder, vector_store="store")
            ada.chat_memory(memory_blocks=[block]).get()
    assert "'misspelt'" in caplog.text and "'spelt'" not in caplog.text
    plan = JobFile.load(job, import_actions=False).plan()
    sets = {"long-term-memory.sets": {"log": {"capacity": 9, "compaction-config": {"model": "smart"}}}}
    with pytest.raises(ConfigError, match="'log': There is no chat model named 'smart'"):
        Plan.of(None, resources=plan.resources, config=[plan.config, sets])
