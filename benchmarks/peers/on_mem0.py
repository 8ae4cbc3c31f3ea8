"""Mem0 in a thread pool. It calls the model through the OpenAI client, which is lighter than litellm."""

from __future__ import annotations

import functools
import json
import os
import sys
import tempfile
import threading
import time

from mem0 import Memory

from benchmarks.peers import threads, workload


def _embedder(settings):
    """PyTorch through its provider `huggingface`, or our int8 graph through its provider `fastembed`."""
    threads = settings["embedder_threads"]
    if settings["embedder"] == "torch":
        import torch

        torch.set_num_threads(threads)
        arguments = {"model_kwargs": {"dtype": settings["dtype"]}}
        return {"provider": "huggingface", "config": {"model": workload.MINILM, "model_kwargs": arguments}}
    import fastembed
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import hf_hub_download
    from mem0.embeddings import fastembed as provider

    graph, name = workload.EMBEDDERS["int8"], f"minilm-int8-{time.monotonic_ns()}"
    files = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
    folder, *_ = (
        os.path.dirname(hf_hub_download(graph["onnx_model"], f)) for f in (*files, graph["onnx_file"])
    )
    source = ModelSource(hf=graph["onnx_model"])
    fastembed.TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, source, 384, graph["onnx_file"])
    # Mem0 has no options for these two.
    provider.TextEmbedding = functools.partial(
        fastembed.TextEmbedding, threads=threads, specific_model_path=folder
    )
    return {"provider": "fastembed", "config": {"model": name, "embedding_dims": 384}}


def _memory(settings):
    folder = tempfile.mkdtemp(dir=".")
    store = {"path": folder, "collection_name": "bench"}
    if settings["store"] == "qdrant":
        store["embedding_model_dims"] = 384
    model = {"model": "scripted", "api_key": "none", "openai_base_url": settings["url"]}
    memory = Memory.from_config(
        {
            "vector_store": {"provider": settings["store"], "config": store},
            "embedder": _embedder(settings),
            "llm": {"provider": "openai", "config": model},
            "history_db_path": ":memory:",
        }
    )
    # With fastembed installed it would also download and run BM25, which the other rows leave out.
    memory.vector_store._bm25_encoder = False
    if settings["store"] == "qdrant":  # Its local mode loses points when threads write at once.
        lock = threading.RLock()
        for name in ("insert", "search", "keyword_search", "list"):
            setattr(memory.vector_store, name, _locked(lock, getattr(memory.vector_store, name)))
    return memory


def _locked(lock, method):
    def locked(*arguments, **options):
        with lock:
            return method(*arguments, **options)

    return locked


def _handle(memory, record):
    whose = {"user_id": record["key"]}
    if not record["text"]:
        stored = memory.get_all(filters=whose, top_k=1000)["results"]
        return workload.audit(item["memory"] for item in stored)
    found = memory.search(record["text"], filters=whose, top_k=workload.SEARCH_LIMIT)["results"]
    memory.add(record["text"], **whose)
    return len(found)


def main() -> None:
    for line in sys.stdin:
        settings = json.loads(line)
        threads.serve(settings, functools.partial(_handle, _memory(settings)))
