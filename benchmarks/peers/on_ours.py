"""flink-memory on a local Flink, with default options."""

from __future__ import annotations

import json
from pathlib import Path

from benchmarks.peers import our_agents, pipeline, workload
from flink_memory import Agent, AgentsExecutionEnvironment, InputEvent, ResourceDescriptor, ResourceType
from flink_memory.testing import HashingEmbedder


def main() -> None:
    settings = json.loads(input())
    env = pipeline.environment(settings)
    agents = AgentsExecutionEnvironment.get_execution_environment(env)
    config = agents.get_config().set("job-identifier", "bench")

    def use(option: str, kind: ResourceType, **arguments: object) -> None:
        agents.add_resource(option, kind, ResourceDescriptor(**arguments))
        config.set(f"long-term-memory.{option}", option)

    if not settings["action"].startswith("empty"):
        store = settings.get("store") or {"path": str(Path("store").resolve())}
        use("vector-store", ResourceType.VECTOR_STORE, clazz="qdrant", **store)
        if url := settings.get("url"):
            embedder = {
                "clazz": "sentence-transformers",
                "model": workload.MINILM,
                **workload.EMBEDDERS[settings["embedder"]],
            }
            use(
                "chat-model-setup",
                ResourceType.CHAT_MODEL,
                clazz="litellm",
                model="openai/scripted",
                api_base=url,
            )
        else:
            embedder = {"clazz": HashingEmbedder if settings.get("hashing") else our_agents.TrivialEmbedder}
            config.set("long-term-memory.sets", {"notes": {"infer": False}})
        use("embedding-model-setup", ResourceType.EMBEDDING_MODEL, **embedder)
    agent = Agent()
    agent.add_action("action", [InputEvent], getattr(our_agents, settings["action"]))
    pipeline.run(env, agents, agent, settings)
