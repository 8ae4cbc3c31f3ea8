"""Per-key, exactly-once long-term memory for agents on Apache Flink.

Every public name imports from here. Its module is loaded when the name is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

#: Public name -> the module that defines it.
_EXPORTS = {
    "Agent": "api.agent",
    "RunnerContext": "api.context",
    "action": "api.decorators",
    "chat_model_connection": "api.decorators",
    "chat_model_setup": "api.decorators",
    "embedding_model_setup": "api.decorators",
    "reranker": "api.decorators",
    "vector_store": "api.decorators",
    "Event": "api.events",
    "InputEvent": "api.events",
    "OutputEvent": "api.events",
    "TimerEvent": "api.events",
    "ColumnFacts": "inputs.column_facts",
    "AgentConfigOptions": "api.options",
    "AgentConfiguration": "api.options",
    "ConfigOption": "api.options",
    "LongTermMemoryBackend": "api.options",
    "LongTermMemoryOptions": "api.options",
    "ResourceDescriptor": "api.resources",
    "ResourceType": "api.resources",
    "BaseMemoryBlock": "chat.base_block",
    "FactExtractionMemoryBlock": "chat.blocks",
    "StaticMemoryBlock": "chat.blocks",
    "VectorMemoryBlock": "chat.blocks",
    "AgentMemoryExtension": "chat.extension",
    "MemoryExtractionMode": "chat.extension",
    "Memory": "chat.memory",
    "MemoryClient": "client",
    "ConfigError": "errors",
    "ExtractionError": "errors",
    "FlinkMemoryError": "errors",
    "InputError": "errors",
    "JobFailedError": "errors",
    "ModelError": "errors",
    "ModelUnavailableError": "errors",
    "ReadOnlyError": "errors",
    "RestoreError": "errors",
    "RunClosedError": "errors",
    "StoreError": "errors",
    "StoreInUseError": "errors",
    "StoreUnavailableError": "errors",
    "AgentsExecutionEnvironment": "flink.environment",
    "Attribute": "memory.types.facts",
    "Fact": "memory.types.facts",
    "MemorySetItem": "memory.items",
    "AddResult": "memory.types.results",
    "LongTermMemory": "memory.long_term",
    "redact_contact_details": "memory.types.redaction",
    "MemorySet": "memory.sets",
    "CompactionConfig": "memory.types.settings",
    "ExtractAfter": "memory.types.settings",
    "Retention": "memory.types.settings",
    "ChatModel": "models.chat",
    "EmbeddingModel": "models.embedding",
    "LiteLLMChatModel": "models.litellm",
    "LiteLLMEmbeddingModel": "models.litellm",
    "LocalChatModel": "models.local",
    "ChatMessage": "models.messages",
    "MessageRole": "models.messages",
    "CrossEncoderReranker": "models.reranker",
    "Reranker": "models.reranker",
    "SentenceTransformerEmbedder": "models.sentence_transformers",
    "VectorStore": "stores.base",
}

if TYPE_CHECKING:
    # ruff: noqa: F403
    from flink_memory.api.agent import *
    from flink_memory.api.context import *
    from flink_memory.api.decorators import *
    from flink_memory.api.events import *
    from flink_memory.api.options import *
    from flink_memory.api.resources import *
    from flink_memory.chat.base_block import *
    from flink_memory.chat.blocks import *
    from flink_memory.chat.extension import *
    from flink_memory.chat.memory import *
    from flink_memory.client import *
    from flink_memory.errors import *
    from flink_memory.flink.environment import *
    from flink_memory.inputs.column_facts import *
    from flink_memory.memory.items import *
    from flink_memory.memory.long_term import *
    from flink_memory.memory.sets import *
    from flink_memory.memory.types.facts import *
    from flink_memory.memory.types.redaction import *
    from flink_memory.memory.types.settings import *
    from flink_memory.models.base import *
    from flink_memory.models.chat import *
    from flink_memory.models.embedding import *
    from flink_memory.models.litellm import *
    from flink_memory.models.local import *
    from flink_memory.models.messages import *
    from flink_memory.models.reranker import *
    from flink_memory.models.sentence_transformers import *
    from flink_memory.stores.base import *
else:
    __all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORTS})
