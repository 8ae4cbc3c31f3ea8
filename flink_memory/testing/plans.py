"""An agent's plan, with a test's store and models in place of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from flink_memory.api.options import AgentConfigOptions, LongTermMemoryOptions
from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.config.descriptors import Descriptors
from flink_memory.config.layers import Layer
from flink_memory.config.plan import Plan
from flink_memory.errors import ConfigError
from flink_memory.models.chat import ChatModel
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.models.reranker import Reranker
from flink_memory.stores.base import VectorStore
from flink_memory.testing.fakes import HashingEmbedder

#: The name of whatever the harness supplies to an agent that names none of its own.
_SUPPLIED = "test"
_KINDS = {
    ChatModel: ResourceType.CHAT_MODEL,
    EmbeddingModel: ResourceType.EMBEDDING_MODEL,
    Reranker: ResourceType.RERANKER,
}


def plan_for_test(
    agent: Any,
    declared: Descriptors,
    layers: Sequence[Layer],
    store: VectorStore,
    chat_model: ChatModel | None,
    embedding_model: EmbeddingModel | None,
    by_name: Mapping[str, Any],
) -> Plan:
    """The store, and each of the two models that is given, replace every resource of their kind."""
    if not isinstance(chat_model, ChatModel | None) or not isinstance(embedding_model, EmbeddingModel | None):
        raise ConfigError(
            "The harness takes model objects, such as ScriptedChatModel() and HashingEmbedder()."
        )
    by_kind = {
        ResourceType.VECTOR_STORE: store,
        ResourceType.CHAT_MODEL: chat_model,
        ResourceType.EMBEDDING_MODEL: embedding_model,
    }
    named = {(_kind_of(name, model), name): _giving(model) for name, model in by_name.items()}
    supplied = {(kind, _SUPPLIED): _giving(given) for kind, given in by_kind.items() if given is not None}
    supplied.setdefault((ResourceType.EMBEDDING_MODEL, _SUPPLIED), ResourceDescriptor(HashingEmbedder))
    defaults = {
        AgentConfigOptions.JOB_IDENTIFIER.key: _SUPPLIED,
        LongTermMemoryOptions.VECTOR_STORE.key: _SUPPLIED,
        LongTermMemoryOptions.EMBEDDING_MODEL_SETUP.key: _SUPPLIED,
        LongTermMemoryOptions.CHAT_MODEL_SETUP.key: None if chat_model is None else _SUPPLIED,
    }
    plan = Plan.of(agent, resources={**supplied, **declared, **named}, config=[defaults, *layers])

    resources = {
        (kind, name): own if by_kind.get(kind) is None else _giving(by_kind[kind])
        for (kind, name), own in plan.resources.items()
    }
    # A store's descriptor may name the embedding model, and that goes before our default.
    store_arguments = plan.resources[ResourceType.VECTOR_STORE, plan.options.vector_store or ""].arguments
    if plan.options.embedding_model_setup == _SUPPLIED and (name := store_arguments.get("embedding_model")):
        resources[ResourceType.EMBEDDING_MODEL, _SUPPLIED] = (resources | named)[
            ResourceType.EMBEDDING_MODEL, name
        ]
    return replace(plan, resources=resources | named)


def _giving(resource: Any) -> ResourceDescriptor:
    return ResourceDescriptor(lambda: resource)


def _kind_of(name: str, model: Any) -> ResourceType:
    for base, kind in _KINDS.items():
        if isinstance(model, base):
            return kind
    raise ConfigError(
        f"The model {name!r} must be a ChatModel, EmbeddingModel or Reranker, not {type(model).__name__}."
    )
