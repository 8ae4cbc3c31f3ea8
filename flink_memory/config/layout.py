"""The layout of a job file: its top level, and the entries for agents, actions and resources."""

from __future__ import annotations

from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field

from flink_memory.api.events import InputEvent, OutputEvent, TimerEvent
from flink_memory.api.resources import ResourceType
from flink_memory.config.agent_section import option_nodes
from flink_memory.config.endpoints import NamedSinkSection, NamedSourceSection, SinkSection, SourceSection
from flink_memory.config.fields import COUNT, MAPPING, NAMES, TEXT, Section, Text, deferred, read_by
from flink_memory.config.options import Options
from flink_memory.config.yaml_file import Node

T = TypeVar("T")

#: The version of the file's layout that this release reads.
VERSION = 1

_EVENT_NAMES = {
    "input": InputEvent.EVENT_TYPE,
    "inputevent": InputEvent.EVENT_TYPE,
    "output": OutputEvent.EVENT_TYPE,
    "outputevent": OutputEvent.EVENT_TYPE,
}


def _version(node: Node) -> int:
    if node.text() != str(VERSION):
        raise node.error(f"This release reads job files of version {VERSION}.")
    return VERSION


def _event_types(node: Node) -> tuple[str, ...]:
    events = [item.word() for item in node.elements()]
    if not events:
        raise node.error("listen_to must name an event type, as in [input].")
    if any(event.lower() in ("timer", "timerevent") for event in events):
        events.append(TimerEvent.EVENT_TYPE)  # The word stays too, since a job's own event may be called so.
    return tuple(dict.fromkeys(_EVENT_NAMES.get(event.lower(), event) for event in events))


def _plain_mapping(node: Node) -> dict[str, Any]:
    return {key: child.plain() for key, child in node.guarded().items().items()}


Entries = Annotated[tuple[T, ...], BeforeValidator(lambda node: node.named_elements())]
Description = Annotated[Node, deferred(TEXT)]


class ResourceEntry(Section):
    """A model, a connection or a store. Any further keys are arguments for its class."""

    model_config = ConfigDict(extra="allow")

    name: Text
    """The name by which options and actions refer to this resource."""
    clazz: Annotated[Node, deferred({"type": "string"})] | None = None
    """A built-in name, or the path of your own class. The entry's other keys are its arguments."""

    @property
    def arguments(self) -> dict[str, Node]:
        """Every key but `name`. They stay unread, since the command line may replace the resource."""
        return {key: node.guarded() for key, node in self.given.items() if key != "name"}


ResourceEntries = dict[tuple[ResourceType, str], ResourceEntry]


class ActionEntry(Section):
    """An entry of `actions:`."""

    name: Text
    """The action's name, which is unique within its agent."""
    description: Description | None = None
    """A note for the reader. The job does not use it."""
    function: Text
    """The function, as module:function or module:Class.method. It takes (event, ctx)."""
    listen_to: Annotated[tuple[str, ...], read_by(_event_types, NAMES)]
    """The events that start the action: input, or the type strings of your own events."""
    config: Annotated[dict[str, Any], read_by(_plain_mapping, MAPPING)] = Field(default={})
    """Values of your own, which the action reads as ctx.action_config."""


class Scope(Section):
    """What can stand both at the top level, for all agents, and inside one agent, where it wins."""

    agent: Annotated[dict[str, Node], read_by(option_nodes, Options)] = Field(default={})
    """Options, nested or dotted. Those inside an entry of agents win over those at the top level."""
    chat_model_connections: Entries[ResourceEntry] = ()
    """Arguments, and optionally a clazz, for the chat model setups that say 'connection: NAME'."""
    chat_model_setups: Entries[ResourceEntry] = ()
    """Chat models. The built-in clazz names are litellm and local."""
    embedding_model_setups: Entries[ResourceEntry] = ()
    """Embedding models. The built-in clazz names are sentence-transformers and litellm."""
    rerankers: Entries[ResourceEntry] = ()
    """Rerankers. The built-in clazz name is cross-encoder."""
    vector_stores: Entries[ResourceEntry] = ()
    """Stores. Built in are qdrant (with path or url), postgres, elasticsearch, opensearch and chroma."""

    @property
    def resources(self) -> ResourceEntries:
        lists = {
            ResourceType.CHAT_MODEL_CONNECTION: self.chat_model_connections,
            ResourceType.CHAT_MODEL: self.chat_model_setups,
            ResourceType.EMBEDDING_MODEL: self.embedding_model_setups,
            ResourceType.RERANKER: self.rerankers,
            ResourceType.VECTOR_STORE: self.vector_stores,
        }
        return {(kind, entry.name): entry for kind, entries in lists.items() for entry in entries}


class AgentEntry(Scope):
    """An entry of `agents:`."""

    name: Text
    """The agent's name, which is unique within the file."""
    description: Description | None = None
    """A note for the reader. The job does not use it."""
    actions: Entries[ActionEntry] = ()
    """The agent's functions. At least one must listen to input."""


class _Versioned(Section):
    """As the last base class, this is checked first: a later version explains every other mistake."""

    version: Annotated[int, read_by(_version, COUNT | {"minimum": 1, "maximum": VERSION})] = VERSION
    """The version of the file's layout."""


class Job(Scope, _Versioned):
    """The top level of a job file."""

    modules: Text | None = None
    """The folder of your Python modules. The default is the job file's folder."""
    agents: Entries[AgentEntry] = ()
    """The agents, each with its actions and any resources and options of its own."""
    flink: Annotated[Node, deferred(MAPPING)] | None = None
    """Any of Flink's own options, nested or dotted."""
    source: Annotated[Node, deferred(SourceSection)] | None = None
    """Where the records come from: files, Kafka or a table."""
    sources: Annotated[Node, deferred(dict[str, NamedSourceSection] | list[NamedSourceSection])] | None = None
    """Several sources, each with a name."""
    sink: Annotated[Node, deferred(SinkSection)] | None = None
    """Where the outputs go that name no sink. The default is the terminal."""
    sinks: Annotated[Node, deferred(dict[str, NamedSinkSection] | list[NamedSinkSection])] | None = None
    """Further sinks, each with a name. An output asks for one with OutputEvent(value, sink=NAME)."""
    failures: Annotated[Node, deferred(SinkSection)] | None = None
    """Where the records go that dead-letter sets aside. The default is the terminal."""
    changes: Annotated[Node, deferred(SinkSection)] | None = None
    """Where the change feed goes: one row for each change of a key's memory."""
