"""The options in a table's statement: their secrets, and what makes a Kafka table exactly once."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from flink_memory.config import secrets
from flink_memory.config.endpoints import KafkaSink
from flink_memory.flink.connectors import kafka

_TEXT = r"'(?:[^']|'')*'"
#: Comments, names and texts are matched so that what is inside them is passed over.
_TOKEN = re.compile(
    rf"--[^\n]*|/\*.*?\*/|`[^`]*`|(?P<start>\bwith\s*\()|(?P<key>{_TEXT})(?:\s*=\s*(?P<value>{_TEXT}))?",
    re.IGNORECASE | re.DOTALL,
)
_PROPERTIES = "properties."


def for_flink(ddl: str) -> str:
    """The statement with its secrets filled in, apart from those that Kafka's client reads itself."""
    given = _properties(ddl)
    blanked = _with(ddl, {_PROPERTIES + key: "" for key in given})
    filled = secrets.REFERENCE.sub(lambda found: secrets.filled(found[0]).replace("'", "''"), blanked)
    return _with(filled, {_PROPERTIES + key: value for key, value in kafka.client_properties(given).items()})


def copied_secrets(ddl: str) -> list[str]:
    """The secrets that `for_flink` would fill in."""
    return secrets.named_in(_with(ddl, {_PROPERTIES + key: "" for key in _properties(ddl)}))


def exactly_once(ddl: str, prefix: Callable[[str, str | None], str]) -> str:
    """A sink's statement, with a Kafka sink's defaults. `prefix` takes the topic and the table's own."""
    options = _kafka_options(ddl)
    if not options or options.get("sink.delivery-guarantee", "exactly-once").lower() != "exactly-once":
        return ddl
    topic = options.get("topic", "")
    defaults = {_PROPERTIES + key: value for key, value in kafka.producer_defaults(topic).items()}
    defaults["sink.delivery-guarantee"] = "exactly-once"
    if kafka.can_pool():
        defaults["sink.transaction-naming-strategy"] = "POOLING"
    changed = {key: value for key, value in defaults.items() if key not in options}
    changed["sink.transactional-id-prefix"] = prefix(topic, options.get("sink.transactional-id-prefix"))
    return _with(ddl, changed)


def as_kafka_sink(ddl: str) -> KafkaSink | None:
    """Where the table writes, if that is a Kafka topic."""
    topic, properties = _kafka_options(ddl).get("topic"), _properties(ddl)
    if not topic or "bootstrap.servers" not in properties:
        return None
    servers = properties["bootstrap.servers"]
    return KafkaSink.model_construct(bootstrap_servers=servers, topic=topic, properties=properties)


def _properties(ddl: str) -> dict[str, str]:
    options = _kafka_options(ddl).items()
    return {key.removeprefix(_PROPERTIES): value for key, value in options if key.startswith(_PROPERTIES)}


def _kafka_options(ddl: str) -> dict[str, str]:
    """Empty, if the table has another connector."""
    options = {_plain(found["key"]): _plain(found["value"]) for found in _clause(ddl) if found["value"]}
    return options if options.get("connector") in ("kafka", "upsert-kafka") else {}


def _clause(ddl: str) -> Iterator[re.Match[str]]:
    """The start of the WITH clause, and then each of its options."""
    inside = False
    for found in _TOKEN.finditer(ddl):
        inside = inside or bool(found["start"])
        if inside and (found["start"] or found["value"]):
            yield found


def _with(ddl: str, options: dict[str, str]) -> str:
    """The statement with these options set."""
    new = dict(options)
    for found in reversed(list(_clause(ddl))):
        if found["start"]:
            added = "".join(f"{_quoted(key)} = {_quoted(value)}, " for key, value in new.items())
            return ddl[: found.end()] + added + ddl[found.end() :]
        if (key := _plain(found["key"])) in options:
            new.pop(key, None)
            ddl = ddl[: found.start("value")] + _quoted(options[key]) + ddl[found.end("value") :]
    return ddl


def _plain(text: str) -> str:
    return text[1:-1].replace("''", "'")


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
