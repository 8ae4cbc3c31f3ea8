"""A team's Flink Agents plan with our resource in it. Runs only in the environment that has Flink Agents."""

import json
import sys
import threading
from datetime import datetime, timedelta, timezone
from importlib.metadata import version
from pathlib import Path
from unittest.mock import Mock

from flink_agents.api.agents.agent import Agent
from flink_agents.api.decorators import action
from flink_agents.api.events.event import InputEvent, OutputEvent
from flink_agents.api.prompts.prompt import Prompt
from flink_agents.api.resource import ResourceDescriptor, ResourceName, ResourceType
from flink_agents.api.runner_context import RunnerContext
from flink_agents.api.tools.tool import Tool

RESOURCE = "flink_memory.integrations.flink_agents.FlinkMemoryResource"
OLD = version("flink-agents").startswith("0.2.")
START = datetime(2024, 1, 1, tzinfo=timezone.utc)


def crash_once(marker):
    if not marker.exists():
        marker.touch()
        raise RuntimeError("A crash after the write, and before a checkpoint.")


def tool() -> str:
    """A tool of the agent's own."""
    return "unused"


class Assistant(Agent):
    @action(InputEvent if OLD else InputEvent.EVENT_TYPE)
    @staticmethod
    async def remember(event: InputEvent, ctx: RunnerContext):
        record = (event if OLD else InputEvent.from_event(event)).input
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


def assistant(url, /, **memory):
    agent = Assistant()
    chat, embedding = ResourceName.ChatModel, ResourceName.EmbeddingModel
    connection = chat.OPENAI_CONNECTION if OLD else chat.OPENAI_COMPLETIONS_CONNECTION
    setup = chat.OPENAI_SETUP if OLD else chat.OPENAI_COMPLETIONS_SETUP
    agent.add_resource("t", ResourceType.TOOL, Tool.from_callable(tool))
    agent.add_resource("persona", ResourceType.PROMPT, Prompt.from_text("You are a pirate."))
    for name, kind, clazz, arguments in [
        ("openai", "chat_model_connection", connection, {"api_base_url": url, "api_key": "none"}),
        (
            "chat",
            "chat_model",
            setup,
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


def resources_of(agent):
    """What builds a plan's resources in a TaskManager."""
    from flink_agents.plan.agent_plan import AgentPlan
    from flink_agents.plan.configuration import AgentConfiguration

    plan = AgentPlan.from_agent(agent, AgentConfiguration())
    if OLD:
        return plan
    from flink_agents.runtime.resource_cache import ResourceCache

    return ResourceCache(plan.resource_providers, AgentConfiguration())


def without_flink(url, folder):
    """Add two moves, and print what is current."""
    resources = resources_of(assistant(url, job_identifier="team", path=f"{folder}/store"))
    memory = resources.get_resource("memory", ResourceType.VECTOR_STORE).for_key("ada")
    profile = memory.get_memory_set("profile")
    for day in range(2):
        profile.add(f"I moved to Town{day}.", at=START + timedelta(days=day))
    print(json.dumps([item.fact_value for item in profile.search("city")]))
    resources.close()


def mistakes(url, folder):
    """Print the message for each mistake in the declaration, and the threads that are left after closing."""

    def opened(**changes):
        agent = assistant(url, **{"job_identifier": "team", "path": f"{folder}/store", **changes})
        java = ResourceDescriptor(
            clazz=ResourceName.ChatModel.JAVA_WRAPPER_SETUP, java_clazz="org.example.Chat"
        )
        agent.add_resource("java", ResourceType.CHAT_MODEL, java)
        plan = resources_of(agent)
        plan.set_java_resource_adapter(Mock())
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
        "other store": {"store": "postgres", "url": "postgresql://ada:hunter2@127.0.0.1:1/db"},
        "other embedder": {"embedding_name": "another"},
    }
    messages = {name: opened(**changes) for name, changes in cases.items()}
    loops = [thread.name for thread in threading.enumerate() if thread.name == "flink-memory"]
    print(json.dumps({**messages, "loops": loops}))
