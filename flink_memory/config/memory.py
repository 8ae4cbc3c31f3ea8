"""From a plan's memory options to the engine that serves them."""

from __future__ import annotations

from flink_memory.api.resources import ResourceType
from flink_memory.config.plan import Plan
from flink_memory.config.resources import Resources
from flink_memory.errors import ConfigError
from flink_memory.memory.txn.engine import Engine
from flink_memory.metrics import Metrics
from flink_memory.models.chat import ChatModel
from flink_memory.stores.shared import Role, Shared

NO_MEMORY = (
    "This agent has no long-term memory. Set long-term-memory.embedding-model-setup and "
    "long-term-memory.vector-store (in code: LongTermMemoryOptions.Mem0)."
)


def build_engine(
    plan: Plan, resources: Resources, job: str, metrics: Metrics, role: Role = Role.VISITOR
) -> Engine:
    """The engine comes unopened."""
    options = plan.options
    if options.vector_store is None or options.embedding_model_setup is None:
        raise ConfigError(NO_MEMORY)

    def chat_model(name: str | None) -> ChatModel | None:
        name = name or options.chat_model_setup
        return None if name is None else resources.get(name, ResourceType.CHAT_MODEL)

    store = resources.get(options.vector_store, ResourceType.VECTOR_STORE)
    if isinstance(store, Shared):
        store.role = role
    return Engine(
        job,
        store,
        resources.get(options.embedding_model_setup, ResourceType.EMBEDDING_MODEL),
        chat_model,
        resources.get(options.reranker, ResourceType.RERANKER) if options.reranker else None,
        options.sets,
        options.async_compaction,
        options.max_retries,
        metrics,
        chat_retention=options.chat_retention,
    )
