"""Hosted embedding models are told what a text is for, unless the store's vectors were made without that."""

import pytest
from aiohttp import web

from flink_memory import LiteLLMEmbeddingModel, MemoryClient
from flink_memory.loop import wait
from flink_memory.memory.admin.maintenance import reindex
from flink_memory.testing import HashingEmbedder
from tests.conftest import values
from tests.support.providers import Bedrock, Provider

NOTE, QUERY = "Plays the oud", "oud"
GEMINI = "gemini/gemini-embedding-001"


class Embeddings(Provider):
    """Answers in the form of whichever API is spoken. `kinds` has what each text was last said to be."""

    def __init__(self):
        super().__init__()
        self.kinds = {}

    async def _handle(self, request):
        body = await request.json()
        if "requests" in body:
            kinds = {one["content"]["parts"][0]["text"]: one.get("taskType") for one in body["requests"]}
        else:
            kinds = dict.fromkeys(body.get("texts") or body["input"], body.get("input_type"))
        self.kinds |= kinds
        if "input" in body:
            return await self._embeddings(body)
        rows = [vector.tolist() for vector in await self.embedder.avectors(list(kinds))]
        if "requests" in body:
            return web.json_response({"embeddings": [{"values": row} for row in rows]})
        return web.json_response({"id": "1", "texts": body["texts"], "embeddings": {"float": rows}})


@pytest.fixture
def server():
    with Embeddings() as server:
        yield server


def embedder(server, name, **arguments):
    access = Bedrock.arguments if name.startswith("bedrock") else {}
    return LiteLLMEmbeddingModel(name, **server.options | access | arguments)


def add_and_search(folder, model):
    with MemoryClient(folder, model) as client:
        notes = client.for_key("ada").get_or_create_memory_set("notes")
        notes.add(NOTE)
        return values(notes.search(QUERY))


@pytest.mark.parametrize(
    ("name", "document", "query"),
    [
        ("cohere/embed-english-v3.0", "search_document", "search_query"),
        ("bedrock/cohere.embed-english-v3", "search_document", "search_query"),
        ("voyage/voyage-3.5", "document", "query"),
        ("nvidia_nim/nvidia/llama-3.2-nv-embedqa-1b-v2", "passage", "query"),
        (GEMINI, "RETRIEVAL_DOCUMENT", "RETRIEVAL_QUERY"),
        ("openai/text-embedding-3-small", None, None),
    ],
)
def test_documents_and_queries_are_told_apart(tmp_path, server, name, document, query):
    assert add_and_search(tmp_path, embedder(server, name)) == [NOTE]
    assert (server.kinds[NOTE], server.kinds[QUERY]) == (document, query)


def test_one_text_has_a_vector_for_each_purpose(server):
    model = embedder(server, GEMINI)
    for query, kind in ((False, "RETRIEVAL_DOCUMENT"), (True, "RETRIEVAL_QUERY")):
        wait(model.avectors([NOTE], query=query))
        assert server.kinds == {NOTE: kind}
    wait(model.aclose())


def test_the_users_own_type_stays(tmp_path, server):
    add_and_search(tmp_path, embedder(server, GEMINI, task_type="SEMANTIC_SIMILARITY"))
    assert set(server.kinds.values()) == {"SEMANTIC_SIMILARITY"}


def test_an_older_store_is_used_without_types_until_it_is_reindexed(tmp_path, server):
    add_and_search(tmp_path / "old", HashingEmbedder(64, name=GEMINI))
    model = embedder(server, GEMINI)
    add_and_search(tmp_path / "new", model)
    assert add_and_search(tmp_path / "old", model) == [NOTE, NOTE]
    assert (server.kinds[NOTE], server.kinds[QUERY]) == (None, None)

    with MemoryClient(tmp_path / "old", model) as client:
        wait(reindex(client._memory.engine.store, model))
    add_and_search(tmp_path / "old", embedder(server, GEMINI))
    assert (server.kinds[NOTE], server.kinds[QUERY]) == ("RETRIEVAL_DOCUMENT", "RETRIEVAL_QUERY")


def test_an_older_store_of_cohere_gains_the_type_of_queries_at_once(tmp_path, server):
    add_and_search(tmp_path, HashingEmbedder(64, name="cohere/embed-english-v3.0"))
    assert add_and_search(tmp_path, embedder(server, "cohere/embed-english-v3.0")) == [NOTE, NOTE]
    assert server.kinds == {NOTE: "search_document", QUERY: "search_query"}
