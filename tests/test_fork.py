"""A forked process works on its own, whatever its parent had open or under way, and disturbs nothing."""

import multiprocessing
import threading

import pytest

from flink_memory import EmbeddingModel, Memory, MemoryClient, StoreInUseError
from flink_memory.loop import wait
from flink_memory.models.litellm import LiteLLMChatModel
from flink_memory.stores.server import QdrantServer
from flink_memory.testing import HashingEmbedder
from tests.conftest import values
from tests.support.model_server import ModelServer
from tests.support.qdrant_standin import QdrantStandIn

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def in_a_fork(work):
    """What `work` returns or raises in a forked process."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run():
        try:
            sender.send(work())
        except Exception as error:
            sender.send(error)

    child = context.Process(target=run)
    child.start()
    try:
        assert receiver.poll(120), "The forked process hangs."
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def add_and_search(store, embedder):
    with MemoryClient(store, embedder) as client:
        notes = client.for_key("ada").get_or_create_memory_set("notes")
        notes.add("I keep bees")
        return values(notes.search("bees"))


def test_a_worker_has_its_own_client_and_so_has_the_workers_worker(client, tmp_path):
    def work():
        with MemoryClient(tmp_path / "child", HashingEmbedder()):
            return in_a_fork(lambda: add_and_search(tmp_path / "grandchild", HashingEmbedder()))

    assert in_a_fork(work) == ["I keep bees"]


def test_the_parents_embedded_store_is_refused_and_stays_the_parents(client, memory, tmp_path):
    notes = memory.get_or_create_memory_set("notes")
    notes.add("before")
    assert "forked" in str(in_a_fork(lambda: notes.add("in the child")))
    assert in_a_fork(client.close) is None
    assert isinstance(
        in_a_fork(lambda: add_and_search(tmp_path / "store", HashingEmbedder())), StoreInUseError
    )
    notes.add("after")
    assert values(notes.get()) == ["before", "after"]


def test_a_standalone_history_goes_on_in_both(client):
    history = Memory.from_defaults()
    history.put("before")

    def work():
        history.put("in the child")
        return [message.content for message in history.get()]

    assert in_a_fork(work) == ["before", "in the child"]
    assert len(history.get()) == 1


def test_a_call_under_way_in_the_parent_holds_up_neither_its_key_nor_its_model(tmp_path):
    started, finish = threading.Event(), threading.Event()

    class Slow(EmbeddingModel):
        max_concurrency = 1

        def embed(self, texts):
            if "slow" in texts:
                started.set()
                finish.wait()
            return [[1.0, len(text)] for text in texts]

    embedder = Slow()
    with MemoryClient(tmp_path / "parent", embedder) as client:
        notes = client.for_key("ada").get_or_create_memory_set("notes")
        adding = threading.Thread(target=notes.add, args=["slow"])
        adding.start()
        try:
            assert started.wait(120)
            assert in_a_fork(lambda: add_and_search(tmp_path / "child", embedder)) == ["I keep bees"]
        finally:
            finish.set()
            adding.join()
        assert values(notes.get()) == ["slow"]


def test_a_client_of_a_server_works_in_both():
    with QdrantStandIn() as server, MemoryClient(QdrantServer(server.url), HashingEmbedder()) as client:
        notes = client.for_key("ada").get_or_create_memory_set("notes")
        notes.add("before")

        def work():
            with client:
                return len(notes.add("in the child"))

        assert in_a_fork(work) == 1
        assert values(notes.get()) == ["before", "in the child"]


def test_a_hosted_model_works_in_both():
    with ModelServer("Hello") as server:
        model = LiteLLMChatModel("openai/any", api_base=server.url, max_retries=0, requests_per_minute=6000)
        assert model.chat("Hi").content == "Hello"
        assert in_a_fork(lambda: model.chat("Hi").content) == "Hello"
        assert model.chat("Hi").content == "Hello"
        wait(model.aclose())
