"""The time from the launch of `flink-memory run` to its first output, with the extraction row's models."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.peers import environments, workload
from benchmarks.peers.driver import BenchmarkError


def first_output(scratch: Path, url: str) -> float:
    embedder = {"clazz": "sentence-transformers", "model": workload.MINILM, **workload.EMBEDDERS["int8"]}
    agent = {
        "name": "bench",
        "actions": [
            {"name": "act", "function": "benchmarks.peers.our_agents:remember_async", "listen_to": ["input"]}
        ],
        "chat_model_setups": [
            {"name": "chat", "clazz": "litellm", "model": "openai/scripted", "api_base": url}
        ],
        "embedding_model_setups": [{"name": "embedder", **embedder}],
        "vector_stores": [{"name": "store", "clazz": "qdrant", "path": "store"}],
    }
    memory = {"chat-model-setup": "chat", "embedding-model-setup": "embedder", "vector-store": "store"}
    job = {
        "agents": [agent],
        "agent": {"job-identifier": "bench", "long-term-memory": memory},
        "flink": {"parallelism.default": 1, "execution.checkpointing.interval": "2 s"},
        "source": {"path": "input.jsonl", "key": "key"},
    }
    scratch.mkdir(parents=True)
    (scratch / "job.yaml").write_text(json.dumps(job))
    (scratch / "input.jsonl").write_text(json.dumps({"id": "0", "key": "user", "text": workload.message(0)}))
    variables, launched = environments.variables(Path(sys.executable), scratch), time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-m", "flink_memory", "run", "job.yaml"],
        cwd=scratch,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as run:
        answered, seconds = run.stdout.readline(), time.monotonic() - launched
        _, said = run.communicate()
    if run.returncode or not answered:
        raise BenchmarkError(f"`flink-memory run` failed:\n{said[-3000:]}")
    return seconds
