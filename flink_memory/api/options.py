"""The names of the options, and the configuration that holds their values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any


@dataclass(frozen=True)
class ConfigOption:
    """The name of an option, with its default.

    Attributes:
        key: The option's key, as it is written in the `agent:` section of a job file.
        default: What `AgentConfiguration.get` returns if the option is not set.
    """

    key: str
    default: Any = None


class AgentConfigOptions:
    """The options of an agent's operator.

    A duration is a `timedelta`, or text with a unit: `ms`, `s`, `min`, `h` or `d`. A size is a number of
    bytes, or text with `kb`, `mb` or `gb`.

    Attributes:
        JOB_IDENTIFIER: The name under which the store keeps the job's memory. The default is the agent's
            name.
        ERROR_HANDLING_STRATEGY: What happens to a run that has used up its retries. `"fail"`, the default,
            fails the job. `"dead-letter"` sends the record to the failure output.
        MAX_RETRIES: How many more times a failed run is tried. The default is 2.
        RUN_TIMEOUT: The deadline of each attempt at a run. The default is 10 minutes.
        MAX_IN_FLIGHT: How many runs a subtask has under way at once. The default is 256.
        MAX_INBOX: How many records may wait in a subtask before it holds its input back. The default is
            10,000.
        MAX_INBOX_SIZE: The same limit, as the total size of those records. The default is 64 MB.
        MAX_JOURNAL_SIZE: How much of a subtask's changes may wait for a checkpoint. At the limit, no run
            starts until a checkpoint makes room. The default is 512 MB.
        COMMIT_TIMEOUT: How long the store may be down before the job fails. The default is 2 minutes.
        MODEL_OUTAGE_TIMEOUT: How long a model may be down before the job fails. The default is 5 minutes.
        SHORT_TERM_TTL: How long after its latest record a key keeps its short-term memory. By default it
            keeps it for ever.
        EVENT_TIME_FIELD: The field of a record that holds its time, as a datetime or as text. Its offset
            from UTC says on which day the record was written. The default is the `time` of a job file's
            source.
        EVENT_TIME_ZONE: The zone, such as `Europe/Berlin`, whose days count for a record whose time is in
            UTC, or that has none. The default is the `timezone` of a job file's source, or else UTC.
        TOMBSTONE_TTL: How long the store keeps the tombstone of an erased or expired item. Keep it above
            `RUN_TIMEOUT`. The default is 1 hour.
        ALLOW_STORE_MISMATCH: Whether to accept a restore from a checkpoint that does not fit the store, at
            the cost of exactly-once memory. The default is False.
    """

    JOB_IDENTIFIER = ConfigOption("job-identifier")
    ERROR_HANDLING_STRATEGY = ConfigOption("error-handling-strategy", "fail")
    MAX_RETRIES = ConfigOption("max-retries", 2)
    RUN_TIMEOUT = ConfigOption("run-timeout", "10 min")
    MAX_IN_FLIGHT = ConfigOption("max-in-flight", 256)
    MAX_INBOX = ConfigOption("max-inbox", 10_000)
    MAX_INBOX_SIZE = ConfigOption("max-inbox-size", "64 mb")
    MAX_JOURNAL_SIZE = ConfigOption("max-journal-size", "512 mb")
    COMMIT_TIMEOUT = ConfigOption("commit-timeout", "2 min")
    MODEL_OUTAGE_TIMEOUT = ConfigOption("model-outage-timeout", "5 min")
    SHORT_TERM_TTL = ConfigOption("short-term-ttl")
    EVENT_TIME_FIELD = ConfigOption("event-time-field")
    EVENT_TIME_ZONE = ConfigOption("event-time-zone")
    TOMBSTONE_TTL = ConfigOption("tombstone-ttl", "1 h")
    ALLOW_STORE_MISMATCH = ConfigOption("allow-store-mismatch", False)


class LongTermMemoryBackend(str, Enum):
    """The values of `LongTermMemoryOptions.BACKEND`.

    Attributes:
        EXTERNAL_VECTOR_STORE: The memory is kept in a `VectorStore`. There is no other backend.
    """

    EXTERNAL_VECTOR_STORE = "external_vector_store"


class LongTermMemoryOptions:
    """The options of long-term memory. Most of them take the name of a resource.

    An agent has long-term memory if both `VECTOR_STORE` and `EMBEDDING_MODEL_SETUP` are set. An agent without
    it sets no resource here.

    Attributes:
        CHAT_MODEL_SETUP: The chat model that extracts facts and writes summaries. A job that does neither
            needs none.
        EMBEDDING_MODEL_SETUP: The embedding model. It must be the one that the store was made with.
        VECTOR_STORE: The store.
        RERANKER: A reranker, which puts the candidates of each search in order. By default there is none.
        ASYNC_COMPACTION: Whether a full set is summarised in the background, and not inside `add`. The
            default is True.
        CHAT_RETENTION: How long the messages of a chat history last, such as `"30d"`, unless a call of
            `chat_memory` says otherwise.
        BACKEND: Accepted for programs written for Flink Agents 0.2. It takes a `LongTermMemoryBackend`.
        EXTERNAL_VECTOR_STORE_NAME: `VECTOR_STORE`, as Flink Agents 0.2 spells it. The store's descriptor may
            name the embedding model, as its argument `embedding_model`.
    """

    CHAT_MODEL_SETUP = ConfigOption("long-term-memory.chat-model-setup")
    EMBEDDING_MODEL_SETUP = ConfigOption("long-term-memory.embedding-model-setup")
    VECTOR_STORE = ConfigOption("long-term-memory.vector-store")
    RERANKER = ConfigOption("long-term-memory.reranker")
    ASYNC_COMPACTION = ConfigOption("long-term-memory.async-compaction", True)
    CHAT_RETENTION = ConfigOption("long-term-memory.chat-retention")

    # As Flink Agents 0.2 spells them.
    BACKEND = ConfigOption("long-term-memory.backend")
    EXTERNAL_VECTOR_STORE_NAME = ConfigOption("long-term-memory.external-vector-store-name")

    class Mem0:
        """Three of the options, as Flink Agents 0.3 spells them.

        Attributes:
            CHAT_MODEL_SETUP: The same as `LongTermMemoryOptions.CHAT_MODEL_SETUP`.
            EMBEDDING_MODEL_SETUP: The same as `LongTermMemoryOptions.EMBEDDING_MODEL_SETUP`.
            VECTOR_STORE: The same as `LongTermMemoryOptions.VECTOR_STORE`.
        """

        CHAT_MODEL_SETUP = ConfigOption("long-term-memory.mem0.chat-model-setup")
        EMBEDDING_MODEL_SETUP = ConfigOption("long-term-memory.mem0.embedding-model-setup")
        VECTOR_STORE = ConfigOption("long-term-memory.mem0.vector-store")


def option_key(option: ConfigOption | str) -> str:
    """The one spelling of an option that has several."""
    key = option.key if isinstance(option, ConfigOption) else option
    if key.startswith("long-term-memory.mem0."):
        key = key.replace(".mem0.", ".", 1)
    if key == LongTermMemoryOptions.EXTERNAL_VECTOR_STORE_NAME.key:
        return LongTermMemoryOptions.VECTOR_STORE.key
    return key


class AgentConfiguration:
    """The values of an agent's options. `AgentsExecutionEnvironment.get_config` gives a job's.

    Keys of your own are allowed, and actions read them from `ctx.config`. Values are checked when the job is
    built, and not when they are set. `option in config` tells whether an option is set.

    Args:
        values: The values to start with, by option or by key.

    Example:
        ```python
        from flink_memory import AgentConfigOptions, AgentConfiguration

        config = AgentConfiguration({"tone": "brief"})
        config.set(AgentConfigOptions.RUN_TIMEOUT, "30 s")
        assert config.get("run-timeout") == "30 s"
        assert config.get(AgentConfigOptions.MAX_RETRIES) == 2
        ```
    """

    def __init__(self, values: Mapping[Any, Any] | None = None) -> None:
        self._values = {option_key(key): value for key, value in (values or {}).items()}

    def get(self, option: ConfigOption | str, default: Any = None) -> Any:
        """Read an option.

        Args:
            option: The option, or its key.
            default: What to return if the option is not set.

        Returns:
            The value as it was set, or else `default`. If that is None and `option` is a `ConfigOption`, the
                option's own default.
        """
        if default is None and isinstance(option, ConfigOption):
            default = option.default
        return self._values.get(option_key(option), default)

    def set(self, option: ConfigOption | str, value: Any) -> AgentConfiguration:
        """Set an option.

        Args:
            option: The option, or its key.
            value: Its value. None takes away a value that a job file or Flink's `config.yaml` gives it.

        Returns:
            This configuration, so that calls can be chained.
        """
        self._values[option_key(option)] = value
        return self

    def to_dict(self) -> dict[str, Any]:
        """List the options that are set.

        Returns:
            A new dict of their values by key. Defaults are left out.
        """
        return dict(self._values)

    def __contains__(self, option: ConfigOption | str) -> bool:
        return option_key(option) in self._values

    def __repr__(self) -> str:
        return f"AgentConfiguration({list(self._values)})"
