"""Builds jobs on a real local Flink. All tests of a session share one JVM, and so one embedded Python."""

import os
import time
from pathlib import Path

from pyflink.common import Configuration
from pyflink.datastream import StreamExecutionEnvironment

from flink_memory import AgentsExecutionEnvironment, MemoryClient, ResourceDescriptor, ResourceType
from flink_memory.testing import HashingEmbedder

JOB = "test"

#: Checkpoints often, and restarts at once.
RECOVERING = {
    "execution.checkpointing.interval": "200 ms",
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": "3",
    "restart-strategy.fixed-delay.delay": "0 s",
}
#: Checkpoints are on, but none is taken until the input ends.
NO_CHECKPOINT = {"execution.checkpointing.interval": "1000 h"}


def environment(folder, flink=None, options=None, chat=None, parallelism=2):
    """A Flink environment, and agents whose store is in `folder`. `chat` is a ResourceDescriptor."""
    configuration = Configuration()
    for key, value in {"parallelism.default": parallelism, **(flink or {})}.items():
        configuration.set_string(key, str(value))
    env = StreamExecutionEnvironment.get_execution_environment(configuration)
    agents = AgentsExecutionEnvironment.get_execution_environment(env)
    agents.add_resource("embedder", ResourceType.EMBEDDING_MODEL, ResourceDescriptor(clazz=HashingEmbedder))
    store = ResourceDescriptor(clazz="qdrant", path=str(folder / "store"))
    agents.add_resource("store", ResourceType.VECTOR_STORE, store)
    settings = {
        "job-identifier": JOB,
        "long-term-memory.embedding-model-setup": "embedder",
        "long-term-memory.vector-store": "store",
    }
    if chat:
        agents.add_resource("chat", ResourceType.CHAT_MODEL, chat)
        settings["long-term-memory.chat-model-setup"] = "chat"
    for key, value in (settings | (options or {})).items():
        agents.get_config().set(key, value)
    return env, agents


def run(agent, pairs, folder, **arguments):
    """Run (key, value) pairs through an agent. Returns each key's outputs, in order."""
    _, agents = environment(folder, **arguments)
    outputs = agents.from_list([{"key": key, "value": value} for key, value in pairs]).apply(agent).to_list()
    agents.execute()
    by_key = {}
    for output in outputs:
        for key, value in output.items():
            by_key.setdefault(key, []).append(value)
    return by_key


def stored(folder, job=JOB, **arguments):
    """A client on what a job left in `folder`."""
    return MemoryClient(folder / "store", HashingEmbedder(), job_identifier=job, **arguments)


def first_time(marker):
    """True once, whatever fails over in between."""
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def completed_checkpoints(folder):
    """The ids of the checkpoints that are complete under a checkpoint directory."""
    return sorted(int(file.parent.name[4:]) for file in Path(folder).glob("*/chk-*/_metadata"))


def more_checkpoints(folder, count):
    """A condition: so many more have completed. Their ids do not tell, since an aborted one takes one too."""
    seen = set(completed_checkpoints(folder))
    wanted = len(seen) + count
    return lambda: seen.update(completed_checkpoints(folder)) or len(seen) >= wanted


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.05)
    return result
