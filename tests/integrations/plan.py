"""A team's Flink Agents plan with our resource in it. Runs only in the environment that has Flink Agents."""

import json
import sys
import threading
from datetime import datetime, timedelta, timezone
from pathlib import Path

from flink_agents.api.agents.agent import Agent
from flink_agents.api.decorators import action
from flink_agents.api.events.event import InputEvent, OutputEvent
from flink_agents.api.resource import ResourceDescriptor, ResourceName, ResourceType
from flink_agents.api.runner_context import RunnerContext

RESOURCE = "flink_memory.integrations.flink_agents.FlinkMemoryResource"
START = datetime(2024, 1, 1, tzinfo=timezone.utc)


def crash_once(marker):
    if not marker.exists():
        marker.touch()
        raise RuntimeError("A crash after the write, and before a checkpoint.")


class Assistant(Agent):
    @action(InputEvent)
    @staticmethod
    async def remember(event: InputEvent, ctx: RunnerContext):
        record = event.input
        memory = ctx.get_resource("memory", ResourceType.VECTOR_STORE).for_key(record["user"])
        profile = await ctx.durable_execute_async(memory.get_memory_set, "profile")
        known = await ctx.durable_execute_async(profile.search, record["text"], limit=10)
        await ctx.durable_execute_async(
            profile.add,
            record["text"],
            at=START + timedelta(days=record["day"]),
            idempotency_key=record["id"],
        )
        if "crash" in record:
            crash_once(Path(record["crash"]))
        ctx.send_event(OutputEvent(output={"id": record["id"], "known": [item.value for item in known]}))


def assistant(url, **memory):
    agent = Assistant()
    chat, embedding = ResourceName.ChatModel, ResourceName.EmbeddingModel
    for name, kind, clazz, arguments in [
        ("openai", "chat_model_connection", chat.OPENAI_CONNECTION, {"api_base_url": url, "api_key": "none"}),
        (
            "chat",
            "chat_model",
            chat.OPENAI_SETUP,
            {"connection": "openai", "prompt": "persona", "tools": ["t"]},
        ),
        (
            "vectors",
            "embedding_model_connection",
            embedding.OPENAI_CONNECTION,
            {"base_url": url, "api_key": "x"},
        ),
        (
            "embedder",
            "embedding_model",
            embedding.OPENAI_SETUP,
            {"connection": "vectors", "model": "hashing"},
        ),
        ("memory", "vector_store", RESOURCE, {"embedding_model": "embedder", "chat_model": "chat", **memory}),
    ]:
        agent.add_resource(name, ResourceType(kind), ResourceDescriptor(clazz=clazz, **arguments))
    return agent


def on_flink(url, folder):
    """Run records.json through the plan, and print the outputs."""
    from flink_agents.api.execution_environment import AgentsExecutionEnvironment
    from pyflink.common import Configuration
    from pyflink.datastream import StreamExecutionEnvironment

    configuration = Configuration()
    for key, value in {
        "parallelism.default": "2",
        "restart-strategy.type": "fixed-delay",
        "restart-strategy.fixed-delay.attempts": "1",
        "restart-strategy.fixed-delay.delay": "0 s",
        "execution.checkpointing.interval": "1 h",
        "rest.bind-address": "127.0.0.1",
    }.items():
        configuration.set_string(key, value)
    env = StreamExecutionEnvironment.get_execution_environment(configuration)
    env.set_python_executable(sys.executable)
    agents = AgentsExecutionEnvironment.get_execution_environment(env)
    agents.get_config().set_int("num-async-threads", 32)
    agents.get_config().set_str("baseLogDir", f"{folder}/events")
    records = env.from_collection(json.loads(Path(folder, "records.json").read_text()))
    keyed = records.key_by(lambda record: record["user"])
    agent = assistant(url, job_identifier="team", path=f"{folder}/store", embedding_name="hashing-64")
    outputs = agents.from_datastream(keyed).apply(agent).to_datastream()

    def keep(output):
        with open(f"{folder}/outputs.jsonl", "a") as file:
            file.write(json.dumps(output) + "\n")

    outputs.map(keep)
    agents.execute()


def mistakes(url, folder):
    """Print the message for each mistake in the declaration, and the threads that are left after closing."""
    from flink_agents.plan.agent_plan import AgentPlan
    from flink_agents.plan.configuration import AgentConfiguration

    def opened(**changes):
        agent = assistant(url, **{"job_identifier": "team", "path": f"{folder}/store", **changes})
        java = ResourceDescriptor(
            clazz=ResourceName.ChatModel.JAVA_WRAPPER_SETUP, java_clazz="org.example.Chat"
        )
        agent.add_resource("java", ResourceType.CHAT_MODEL, java)
        plan = AgentPlan.from_agent(agent, AgentConfiguration())
        plan.set_java_resource_adapter(type("Adapter", (), {"getResource": lambda *_: object()})())
        try:
            plan.get_resource("memory", ResourceType.VECTOR_STORE)
        except Exception as error:
            return str(error)
        finally:
            plan.close()

    cases = {
        "none": {},
        "unknown setup": {"chat_model": "nobody"},
        "java setup": {"chat_model": "java"},
        "misspelt": {"apikey": "hunter2"},
        "no store": {"path": None},
        "other embedder": {"embedding_name": "another"},
    }
    messages = {name: opened(**changes) for name, changes in cases.items()}
    loops = [thread.name for thread in threading.enumerate() if thread.name == "flink-memory"]
    print(json.dumps({**messages, "loops": loops}))
