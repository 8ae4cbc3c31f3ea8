"""The DataStream job around an agent. It is the same for flink-memory and for Flink Agents."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from pyflink.common import Configuration, Types
from pyflink.common.serialization import SimpleStringSchema
from pyflink.datastream import DataStream, StreamExecutionEnvironment

from benchmarks.peers import workload


def environment(settings: dict[str, Any]) -> StreamExecutionEnvironment:
    configuration = Configuration()
    options = {
        "parallelism.default": 1,
        "restart-strategy.type": "none",
        "rest.bind-address": "127.0.0.1",
        "execution.checkpointing.interval": "2 s",
        "execution.checkpointing.dir": Path("checkpoints").resolve().as_uri(),
        **settings["flink"],
    }
    for key, value in options.items():
        configuration.set_string(key, str(value))
    env = StreamExecutionEnvironment.get_execution_environment(configuration)
    env.set_python_executable(sys.executable)
    return env


def run(env: StreamExecutionEnvironment, agents: Any, agent: Any, settings: dict[str, Any]) -> None:
    """Lines from a socket become dicts, are keyed, pass the agent, and leave as lines."""
    source, sink = settings["ports"]
    lines = DataStream(env._j_stream_execution_environment.socketTextStream("127.0.0.1", source))
    records = lines.map(workload.parse)
    outputs = agents.from_datastream(records, key_selector=lambda record: record["key"])
    answers = outputs.apply(agent).to_datastream(Types.STRING())
    answers._j_data_stream.writeToSocket("127.0.0.1", sink, SimpleStringSchema()._j_serialization_schema)
    agents.execute()
