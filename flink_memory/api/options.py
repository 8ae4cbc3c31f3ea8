"""The names of the options, and the configuration that holds their values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any


@dataclass(frozen=True)
class ConfigOption:
    """An option's key, as in the `agent:` section of a YAML file, and its default."""

    key: str
    default: Any = None


class AgentConfigOptions:
    """Options of the operator. A duration is a `timedelta` or text such as "30 s"."""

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
    TOMBSTONE_TTL = ConfigOption("tombstone-ttl", "1 h")
    ALLOW_STORE_MISMATCH = ConfigOption("allow-store-mismatch", False)


class LongTermMemoryBackend(str, Enum):
    """Where long-term memory lives."""

    EXTERNAL_VECTOR_STORE = "external_vector_store"


class LongTermMemoryOptions:
    """Options of long-term memory. Most of them name a resource."""

    CHAT_MODEL_SETUP = ConfigOption("long-term-memory.chat-model-setup")
    EMBEDDING_MODEL_SETUP = ConfigOption("long-term-memory.embedding-model-setup")
    VECTOR_STORE = ConfigOption("long-term-memory.vector-store")
    RERANKER = ConfigOption("long-term-memory.reranker")
    ASYNC_COMPACTION = ConfigOption("long-term-memory.async-compaction", True)

    # As Flink Agents 0.2 spells them.
    BACKEND = ConfigOption("long-term-memory.backend")
    EXTERNAL_VECTOR_STORE_NAME = ConfigOption("long-term-memory.external-vector-store-name")

    class Mem0:
        """The same options, as Flink Agents 0.3 spells them."""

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
    """Values by option or by key. Keys of your own are allowed: actions read them from `ctx.config`."""

    def __init__(self, values: Mapping[Any, Any] | None = None) -> None:
        self._values = {option_key(key): value for key, value in (values or {}).items()}

    def get(self, option: ConfigOption | str, default: Any = None) -> Any:
        """The value that was set, else `default`, else the option's own default."""
        if default is None and isinstance(option, ConfigOption):
            default = option.default
        return self._values.get(option_key(option), default)

    def set(self, option: ConfigOption | str, value: Any) -> AgentConfiguration:
        self._values[option_key(option)] = value
        return self

    def to_dict(self) -> dict[str, Any]:
        """A copy of the values that were set."""
        return dict(self._values)

    def __contains__(self, option: ConfigOption | str) -> bool:
        return option_key(option) in self._values

    def __repr__(self) -> str:
        return f"AgentConfiguration({list(self._values)})"
