"""Which messages a Kafka topic takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from flink_memory.errors import InputError
from flink_memory.inputs import exact_json

#: The default of a producer's max.request.size, and about that of a topic's max.message.bytes.
DEFAULT_BYTES = 1 << 20
#: Kafka counts its own headers against those limits too. They take less than this.
HEADER_BYTES = 128


@dataclass(frozen=True)
class MessageLimit:
    """An output that its topic would refuse fails its run, and so never reaches the sink."""

    topic: str
    #: For a message's key and value together.
    size: int = DEFAULT_BYTES - HEADER_BYTES
    #: The field that becomes the message's key.
    key: str | None = None
    compacted: bool = False

    def check(self, output: bytes) -> None:
        """`output` is JSON. Its key is a part of it, so one of half the limit always fits."""
        if 2 * len(output) <= self.size and not self.compacted:
            return
        key = self._key_of(exact_json.loads(output))
        if key is None and self.compacted:
            raise InputError(
                f"The topic {self.topic!r} is compacted, so each output needs the field {self.key!r}."
            )
        if (size := len(output) + len(key or b"")) > self.size:
            raise InputError(
                f"An output has {size:,} bytes, and the topic {self.topic!r} takes {self.size:,}. Send "
                "less, or raise the topic's max.message.bytes and the sink's property max.request.size."
            )

    def _key_of(self, output: Any) -> bytes | None:
        value = output.get(self.key) if isinstance(output, dict) else None
        if value is None:
            return None
        return value.encode() if isinstance(value, str) else exact_json.dumps(value)
