"""Tells a plan of its job file's sources and sinks.

Only names, times and `facts:` are read, so a test needs neither the input nor Kafka's variables.
"""

from __future__ import annotations

from dataclasses import replace

from flink_memory.api.events import InputEvent, source_event_type
from flink_memory.config import endpoints, values
from flink_memory.config.layout import Job
from flink_memory.config.plan import Action, Plan
from flink_memory.config.yaml_file import Node
from flink_memory.errors import ConfigError
from flink_memory.inputs import times

_SOURCE = source_event_type("")


def source_nodes(job: Job) -> dict[str | None, Node]:
    """The `source:`, which has no name, and the entries of `sources:`."""
    nodes: dict[str | None, Node] = {None: job.source} if job.source else {}
    nodes.update(endpoints.by_name(job.sources).items())
    return nodes


def has_facts(job: Job) -> bool:
    return any("facts" in _given(node) for node in source_nodes(job).values())


def has_feed(job: Job) -> bool:
    """Whether anything reads the change feed."""
    return job.changes is not None or any(map(_has_query, endpoints.by_name(job.sinks).values()))


def wired(plan: Plan, job: Job) -> Plan:
    """The plan with the names of the sources and sinks, and with an action for each `facts:` section."""
    sources = {name: _given(node) for name, node in source_nodes(job).items()}
    facts = [
        Action(
            f"facts of {name or 'the source'}",
            (source_event_type(name) if name else InputEvent.EVENT_TYPE,),
            endpoints.read_facts(given["facts"])._act,
        )
        for name, given in sources.items()
        if "facts" in given
    ]
    if (facts or has_feed(job)) and not plan.options.has_memory:
        raise ConfigError(
            f"{'A source with facts' if facts else 'The change feed'} needs long-term memory. Under "
            "agent.long-term-memory, set embedding-model-setup and vector-store."
        )
    actions = (*facts, *plan.actions)
    _check_listeners(list(sources), {event for action in actions for event in action.listen_to})
    return replace(
        plan,
        actions=actions,
        sources={
            name: (
                given["time"].word() if "time" in given else None,
                given["timezone"].read(times.zone) if "timezone" in given else None,
            )
            for name, given in sources.items()
            if name
        },
        sinks=tuple(name for name, node in endpoints.by_name(job.sinks).items() if not _has_query(node)),
    )


def _check_listeners(sources: list[str | None], heard: set[str]) -> None:
    names = [name for name in sources if name]
    for name in sorted(event.removeprefix(_SOURCE) for event in heard if event.startswith(_SOURCE)):
        if names and name not in names:
            raise ConfigError(f"There is no source {name!r} to listen to. {values.advice(name, names)}")
    for source in sources if InputEvent.EVENT_TYPE not in heard else ():
        if not source or _SOURCE + source not in heard:
            raise ConfigError(
                f"Nothing takes the records of {source or 'the source'}. Give it 'facts', or add an action "
                "with 'listen_to: [input]'."
            )


def _given(source: Node) -> dict[str, Node]:
    return source.fields(endpoints.NamedSourceSection.known_keys())


def _has_query(sink: Node) -> bool:
    return "query" in sink.fields(endpoints.NamedSinkSection.known_keys())
