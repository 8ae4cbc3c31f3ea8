"""The resources that `--store` and `--model` put in place of a job file's own."""

from __future__ import annotations

import os
from pathlib import Path

from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.config.endpoints import absolute
from flink_memory.config.layout import ResourceEntries
from flink_memory.config.yaml_file import Node
from flink_memory.errors import ConfigError
from flink_memory.models.chat import ChatModel
from flink_memory.stores.base import VectorStore
from flink_memory.stores.shards import engine_at, is_address

#: Arguments that belong to one provider, and must not follow `model=` to another.
_PROVIDER_ARGUMENTS = ("api_", "base_url", "extra_headers", "custom_llm_provider")


def checked_store(store: object) -> VectorStore | Path | None:
    if isinstance(store, str | os.PathLike):
        if is_address(str(store)):
            raise ConfigError("The store in place of the file's is a folder. Name a server in the job file.")
        return absolute(store, Path.cwd())
    if not isinstance(store, VectorStore | None):
        raise ConfigError(f"store is a folder or a VectorStore object, not {type(store).__name__}.")
    return store


def checked_model(model: object) -> ChatModel | str | None:
    if not isinstance(model, ChatModel | str | None):
        raise ConfigError(
            "model is a ChatModel object, or a litellm model's name such as 'openai/gpt-6-luna', "
            f"not {type(model).__name__}."
        )
    return model


def with_store(nodes: dict[str, Node], store: VectorStore | Path) -> ResourceDescriptor:
    """The given store or an embedded one, with the embedding model that the file's store names."""
    kept = {key: node.plain() for key, node in nodes.items() if key == "embedding_model"}
    if isinstance(store, VectorStore):
        return ResourceDescriptor(lambda: store, kept)
    return ResourceDescriptor(engine_at(store), kept, path=str(store))


def with_model(
    nodes: dict[str, Node], entries: ResourceEntries, model: ChatModel | str
) -> ResourceDescriptor:
    """A chat setup for another model, with those of its arguments that still apply."""
    if isinstance(model, ChatModel):
        return ResourceDescriptor(lambda: model)
    if "connection" in nodes:
        connection = entries.get((ResourceType.CHAT_MODEL_CONNECTION, nodes["connection"].word()))
        nodes = (connection.arguments if connection else {}) | nodes
    clazz = nodes["clazz"].word().lower() if "clazz" in nodes else ""
    if clazz != "litellm" and not clazz.endswith("litellmchatmodel"):
        return ResourceDescriptor("litellm", model=model)
    dropped: tuple[str, ...] = ("clazz", "connection", "model")
    if "model" not in nodes or _provider(nodes["model"].text()) != _provider(model):
        dropped += _PROVIDER_ARGUMENTS
    kept = {key: node.plain() for key, node in nodes.items() if not key.startswith(dropped)}
    return ResourceDescriptor("litellm", kept, model=model)


def _provider(model: str) -> str:
    """The prefix of a litellm name, or else the family that it starts with."""
    if "/" in model:
        return model.partition("/")[0]
    return "openai" if model.startswith("gpt-") else model.partition("-")[0]
