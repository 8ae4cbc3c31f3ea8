"""Memory as a resource of an Apache Flink Agents plan, on that plan's own chat and embedding setups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.client import KeyMemory, MemoryClient
from flink_memory.config import descriptors
from flink_memory.errors import ConfigError
from flink_memory.models.chat import ChatModel
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.models.messages import ChatMessage, MessageRole

if TYPE_CHECKING:
    Resource = BaseModel
else:
    try:
        from flink_agents.api.resource import Resource
    except ModuleNotFoundError:
        Resource = BaseModel  # The module still imports; `_kind` says what to install.

__all__ = ["FlinkMemoryResource"]


class FlinkMemoryResource(Resource):
    """Long-term memory as a resource of an agent that runs on Apache Flink Agents.

    Declare it with Flink Agents' `@vector_store`, and call `for_key` with a key from the event. It uses the
    plan's own chat and embedding setups, which must be Python ones.

    This resource is not exactly once. Every call is committed at once, so a replayed event adds its items
    again, unless it gives `add` an `idempotency_key`.

    Args:
        **arguments: The attributes below, from the `ResourceDescriptor`. `job_identifier`, `embedding_model`,
            and one of `path` and `url` are required.

    Attributes:
        job_identifier: The name under which the store keeps this agent's memory.
        embedding_model: The name of an embedding setup in the same plan.
        chat_model: The name of a chat setup in the same plan, for extraction and summaries. Its prompt and
            tools are left out of those calls.
        store: The kind of store, as `clazz` in a job file, such as `"postgres"`. The default is `"qdrant"`.
        path: The folder of an embedded store. All subtasks must then be in one TaskManager.
        url: The address of the store's server.
        api_key: The server's API key.
        store_options: The store's other options, such as `collection` or `table`.
        sets: The options of memory sets by set name, as under `long-term-memory.sets` in a job file.
        embedding_name: What the store records as its embedding model. The default is the setup's `model`.
        small_chat_model: Whether the chat model is a small model, which extracts only declared attributes.
        async_compaction: Whether a full set is summarised in the background, and not inside `add`.

    Raises:
        ConfigError: Flink Agents is not installed, a setup is missing or is a Java one, or the options of the
            store or of a set are wrong.
        pydantic.ValidationError: An argument is missing, is unknown, or is of the wrong type.
        StoreError: The store cannot be opened, or was made with another embedding model.

    Example:
        ```python
        from flink_agents.api.agents.agent import Agent
        from flink_agents.api.decorators import action, vector_store
        from flink_agents.api.events.event import InputEvent
        from flink_agents.api.resource import ResourceDescriptor, ResourceType


        class Assistant(Agent):
            # The agent also declares the setups "chat" and "embedder".

            @vector_store
            @staticmethod
            def memory() -> ResourceDescriptor:
                return ResourceDescriptor(
                    clazz="flink_memory.integrations.flink_agents.FlinkMemoryResource",
                    job_identifier="assistant",
                    embedding_model="embedder",
                    chat_model="chat",
                    path="memory",
                )

            @action(InputEvent)
            @staticmethod
            def remember(event, ctx):
                record = event.input
                memory = ctx.get_resource("memory", ResourceType.VECTOR_STORE).for_key(record["user"])
                memory.get_memory_set("profile").add(record["text"], idempotency_key=record["id"])
        ```
    """

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    job_identifier: str
    embedding_model: str
    chat_model: str | None = None
    store: str = "qdrant"
    path: str | None = None
    url: str | None = Field(default=None, repr=False)
    api_key: str | None = Field(default=None, repr=False)
    store_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    sets: dict[str, dict[str, Any]] = Field(default_factory=dict)
    embedding_name: str | None = None
    small_chat_model: bool = False
    async_compaction: bool = True

    _client: MemoryClient = PrivateAttr()

    def __init__(self, **arguments: Any) -> None:
        # Flink Agents makes a resource on the operator's thread, the only one that may look up others.
        super().__init__(**arguments)
        embedder = _Embedder(self._setup(self.embedding_model, "embedding_model"), self.embedding_name)
        chat = None
        if self.chat_model is not None:
            chat = _Chat(self._setup(self.chat_model, "chat_model"), self.chat_model, self.small_chat_model)
        given = {"path": self.path, "url": self.url, "api_key": self.api_key}
        options = {name: value for name, value in given.items() if value} | self.store_options
        key = ResourceType.VECTOR_STORE, self.store
        self._client = MemoryClient(
            descriptors.build({key: ResourceDescriptor(self.store, options)}, *key, None),
            embedder,
            chat,
            job_identifier=self.job_identifier,
            sets=self.sets,
            async_compaction=self.async_compaction,
        )

    @classmethod
    def resource_type(cls) -> Any:
        """Tell Flink Agents which kind of resource this is.

        Returns:
            Flink Agents' `ResourceType.VECTOR_STORE`.

        Raises:
            ConfigError: Flink Agents is not installed.
        """
        return _kind("vector_store")

    def for_key(self, key: Any) -> KeyMemory:
        """Get one key's memory, which any thread may use.

        Args:
            key: The value that the stream is keyed by: text, a whole number, a bool, bytes, a UUID, or a
                tuple of those. The type counts, so `1` and `"1"` are different keys.

        Returns:
            The key's memory. Use its blocking methods, because Flink Agents has no asyncio loop.

        Raises:
            InputError: The key is of another type, or is longer than 1,024 characters.
        """
        return self._client.for_key(key)

    def flush(self) -> None:
        """Wait until background extraction and compaction have ended."""
        self._client.flush()

    def close(self) -> None:
        """Wait for background work, then close the store. Safe to call twice."""
        self._client.close()

    def _setup(self, name: str, kind: str) -> Any:
        setup = self._find(name, kind)
        # A setup looks its connection up at its first call, and two of our threads would each make one.
        if isinstance(getattr(setup, "connection", None), str):
            self._find(setup.connection, f"{kind}_connection")
        return setup

    def _find(self, name: str, kind: str) -> Any:
        wanted = _kind(kind)
        plan: Any = getattr(self, "resource_context", self)  # Flink Agents 0.3 has the context.
        try:
            found = plan.get_resource(name, wanted)
        except KeyError as error:
            raise ConfigError(f"The plan has no {kind} named {name!r}. Declare it in the agent.") from error
        if hasattr(found, "_is_java_resource"):
            raise ConfigError(
                f"The {kind} {name!r} is a Java resource, which only the operator's thread may call. "
                "Declare a Python one for the memory."
            )
        return found


def _kind(name: str) -> Any:
    if Resource is BaseModel:
        raise ConfigError("Flink Agents is not installed. Run: pip install flink-agents")
    from flink_agents.api.resource import ResourceType

    return ResourceType(name)


class _Embedder(EmbeddingModel):
    """Their models block, so the base classes call them in threads, off the loop."""

    max_concurrency = 8

    def __init__(self, setup: Any, name: str | None) -> None:
        self._setup = setup
        self._identify(name or setup.model, getattr(setup, "dimensions", None), None, None)

    def embed(self, text: str | Sequence[str]) -> Any:
        return self._setup.embed(text)


class _Chat(ChatModel):
    def __init__(self, setup: Any, name: str, small: bool) -> None:
        super().__init__(name=name, small=small)
        # The agent's persona and tools would derail extraction, and its metric group is a Java object.
        bare = {
            field: info.get_default(call_default_factory=True)
            for field, info in type(setup).model_fields.items()
            if field in ("prompt", "tools", "skills")
        }
        self._setup = setup.model_copy(update=bare)
        self._setup.set_metric_group(None)

    def chat(self, messages: Sequence[ChatMessage]) -> ChatMessage:  # type: ignore[override]
        from flink_agents.api.chat_message import ChatMessage as TheirMessage

        reply = self._setup.chat([TheirMessage(role=m.role.value, content=m.content) for m in messages])
        return ChatMessage(MessageRole.ASSISTANT, reply.content or "")
