import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from flink_memory import Fact, MemoryClient
from flink_memory.cli.main import app
from flink_memory.testing import ScriptedChatModel
from tests.conftest import day
from tests.memory.job import SimulatedJob
from tests.support.qdrant_standin import QdrantStandIn

JOB = """
agents:
  - name: assistant
    actions: [{{name: reply, function: "never_imported:reply", listen_to: [input]}}]
embedding_model_setups: [{{name: embedder, clazz: flink_memory.testing.HashingEmbedder, dimensions: {size}}}]
vector_stores: [{{name: store, clazz: qdrant, {store}}}]
agent:
  job-identifier: assistant
  long-term-memory: {{embedding-model-setup: embedder, vector-store: store}}
"""


class Job:
    """A job file in a folder of its own. Calling it runs a command on that file."""

    def __init__(self, folder, store="path: store"):
        folder.mkdir()
        self.folder, self.path, self.store, self._store = folder, folder / "job.yaml", folder / "store", store
        self.use_dimensions(64)

    def use_dimensions(self, size):
        self.path.write_text(JOB.format(size=size, store=self._store))

    def __call__(self, command, *arguments, code=0, input=None):
        words = [command, str(self.path), *map(str, arguments)]
        result = CliRunner().invoke(app, words, input=input, catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        return result

    def json(self, command, *arguments):
        return [json.loads(line) for line in self(command, *arguments, "--json").stdout.splitlines()]

    def values(self, *arguments):
        return [item["value"] for item in self.json("show", *arguments)]

    def process(self, command, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        words = [sys.executable, "-m", "flink_memory", command, self.path, *arguments]
        return subprocess.Popen(words, text=True, **pipes | options)

    def client(self, **options):
        return MemoryClient.from_yaml(self.path, **options)

    @contextmanager
    def running(self):
        """A job on this file's store, which closes the store when the block ends."""
        with self.client() as client:
            engine = client._memory.engine
            with SimulatedJob(
                None, ScriptedChatModel(), engine.embedder, store=engine.store, name=engine.job
            ) as job:
                yield job

    def uncommitted(self, key, action):
        """Run `action` on the key's memory in a job, and return a checkpoint that was never committed."""
        with self.running() as job:
            with job.run(key, day(300)) as memory:
                action(memory)
            return job.snapshot()

    def restore(self, checkpoint):
        with self.running() as job:
            job.restore(checkpoint)


@pytest.fixture
def empty(tmp_path):
    return Job(tmp_path / "empty")


@pytest.fixture(params=["embedded", "server"])
def either(request, tmp_path):
    """A job with no store yet, of each kind."""
    if request.param == "embedded":
        yield Job(tmp_path / "either")
    else:
        with QdrantStandIn() as server:
            yield Job(tmp_path / "either", f"url: '{server.url}'")


def fill(job):
    with job.client() as client:
        profile = client.for_key("priya").get_memory_set("profile")
        profile.add([Fact("city", "Pune"), Fact("diet", "vegetarian")], at=day(0))
        profile.add(Fact("city", "Berlin"), at=day(199))
        client.for_key("omar").get_memory_set("notes").add("Plays the oud", infer=False, at=day(3))
    return job


@pytest.fixture
def job(tmp_path):
    return fill(Job(tmp_path / "job"))
