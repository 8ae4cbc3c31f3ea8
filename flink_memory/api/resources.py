"""How an agent names its models and its store."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any


class ResourceType(str, Enum):
    """The kinds of resource. Two resources of different kinds can have the same name.

    Attributes:
        CHAT_MODEL: A `ChatModel`.
        CHAT_MODEL_CONNECTION: Arguments that several chat models share.
        EMBEDDING_MODEL: An `EmbeddingModel`.
        RERANKER: A `Reranker`.
        VECTOR_STORE: A `VectorStore`.
    """

    CHAT_MODEL = "chat_model"
    CHAT_MODEL_CONNECTION = "chat_model_connection"
    EMBEDDING_MODEL = "embedding_model"
    RERANKER = "reranker"
    VECTOR_STORE = "vector_store"

    @property
    def label(self) -> str:
        """The kind, as a message spells it."""
        return self.value.replace("_", " ")


class ResourceDescriptor:
    """How to build a model or a store. It is sent to each subtask, which builds its own.

    Args:
        clazz: A class, a function that returns the resource, a short name such as `"litellm"`, or a path such
            as `"my_module.MyEmbedder"`. A chat model with a `connection` may leave it to that connection.
        arguments: The arguments of the constructor. In a text, `${secret:NAME}` stands for an environment
            variable and `${secret:/path}` for a file. They are read where the resource is built, and so stay
            out of the submitted job.
        **more: More of those arguments. They win over `arguments`.

    Attributes:
        clazz: The class, as it was given.
        arguments: All the arguments of the constructor. `repr` leaves their values out, because one may be an
            API key.

    Example:
        ```python
        from flink_memory import ResourceDescriptor

        chat = ResourceDescriptor("litellm", model="openai/gpt-6-luna")
        store = ResourceDescriptor("qdrant", path="memory")
        ```
    """

    def __init__(
        self,
        clazz: Callable[..., Any] | str | None = None,
        arguments: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> None:
        self.clazz = clazz
        self.arguments = {**(arguments or {}), **more}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ResourceDescriptor) and vars(self) == vars(other)

    def __repr__(self) -> str:
        # Values are left out: one of them may be an API key.
        return f"ResourceDescriptor(clazz={self.clazz!r}, arguments={list(self.arguments)})"
