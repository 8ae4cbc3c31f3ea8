"""A job as YAML: agents, resources, options, and where records come from and go to."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from flink_memory.api.events import InputEvent, OutputEvent
from flink_memory.api.options import AgentConfiguration, LongTermMemoryOptions, option_key
from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.config import descriptors, endpoints, values
from flink_memory.config.descriptors import ResourceError
from flink_memory.config.endpoints import FileSink, FileSource, Sink, Source, absolute
from flink_memory.config.options import SETS, OptionError, flink_layer, is_group, merge, read_option
from flink_memory.config.plan import Action, DeclaredAgent, Plan
from flink_memory.config.yaml_file import Node
from flink_memory.errors import ConfigError
from flink_memory.inputs.files import is_passed_over

#: The version of the file's layout that this release reads.
VERSION = 1

_RESOURCE_SECTIONS = {
    "chat_model_connections": ResourceType.CHAT_MODEL_CONNECTION,
    "chat_model_setups": ResourceType.CHAT_MODEL,
    "embedding_model_setups": ResourceType.EMBEDDING_MODEL,
    "rerankers": ResourceType.RERANKER,
    "vector_stores": ResourceType.VECTOR_STORE,
}
_SECTIONS = ("version", "modules", "agents", "agent", "flink", "source", "sink", "failures")
_EVENT_NAMES = {
    "input": InputEvent.EVENT_TYPE,
    "inputevent": InputEvent.EVENT_TYPE,
    "output": OutputEvent.EVENT_TYPE,
    "outputevent": OutputEvent.EVENT_TYPE,
}
#: Arguments that belong to one provider, and must not follow `model=` to another.
_PROVIDER_ARGUMENTS = ("api_", "base_url", "extra_headers", "custom_llm_provider")

#: Set options that are not text, however they are spelt: `yes`, say, or a variable.
_SET_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("infer", "many", "pinned", "read_only"), values.boolean),
    **dict.fromkeys(("capacity", "limit", "min_reusability"), values.count(0)),
}

StrPath = str | os.PathLike[str]
_Entries = dict[tuple[ResourceType, str], Node]


class JobFile:
    """A job file, read and checked. Make one with `load`."""

    def __init__(
        self,
        path: Path,
        store: StrPath | None,
        model: str | None,
        input: StrPath | None,
        import_actions: bool,
        encoding: str | None = None,
    ) -> None:
        self._root = Node.load(path)
        self._sections = self._root.fields((*_SECTIONS, *_RESOURCE_SECTIONS))
        if not self._sections:
            raise ConfigError(f"{path} is empty. A job file starts with 'agents:'.")
        if "version" in self._sections and self._sections["version"].text() != str(VERSION):
            raise self._sections["version"].error(f"This release reads job files of version {VERSION}.")
        self._import_actions = import_actions
        self._input = None if input is None else absolute(input, Path.cwd())
        try:
            self._encoding = None if encoding is None else endpoints.text_encoding(encoding)
        except ConfigError as error:
            raise ConfigError(f"The encoding {error}") from None
        self._plans: dict[str | None, Plan] = {}

        self.path = absolute(path, Path.cwd())
        #: Where relative paths start.
        self.folder = self.path.parent
        #: Where the job's Python modules are: `folder`, unless the file has `modules:`.
        self.modules = self.folder
        if node := self._sections.get("modules"):
            self.modules = absolute(node.word(), self.folder)
            if import_actions and not self.modules.is_dir():
                raise node.error(f"There is no folder {self.modules}.")

        # By agent name; None stands for the top level of the file.
        self._option_nodes: dict[str | None, dict[str, Node]] = {None: _option_nodes(self._sections)}
        self._entries: dict[str | None, _Entries] = {None: _entries(self._sections)}
        self._action_nodes: dict[str, dict[str, Node]] = {}
        self._agent_nodes = _named(self._sections.get("agents"))

        #: The `agent:` section.
        self.config: AgentConfiguration = merge(_options(self._option_nodes[None]))
        self.agents: dict[str, DeclaredAgent] = {
            name: self._agent(name, node) for name, node in self._agent_nodes.items()
        }
        self._store, self._model = store, model
        self._replaced_stores = self._replaced(LongTermMemoryOptions.VECTOR_STORE.key, store)
        self._replaced_models = self._replaced(LongTermMemoryOptions.CHAT_MODEL_SETUP.key, model)
        #: The resources at the top level, which all agents share. An agent holds its own.
        self.resources = self._descriptors(None)
        for name, agent in self.agents.items():
            for (kind, resource), descriptor in self._descriptors(name).items():
                agent.add_resource(resource, kind, descriptor)

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        store: StrPath | None = None,
        model: str | None = None,
        input: StrPath | None = None,
        encoding: str | None = None,
        import_actions: bool = True,
    ) -> JobFile:
        """Read a job file, and check all of it.

        `store` replaces the memory's store with an embedded one, `model` its chat model with a litellm
        model, and `input` the source with a file or a folder. These paths start from the working directory.
        `encoding` replaces the source's. Without it, `input` is read as UTF-8.

        With `import_actions` false, none of the user's modules is imported, and `plan`, `flink`, `source`
        and the sinks are each checked only when they are used.
        """
        job = cls(Path(path), store, model, input, import_actions, encoding)
        if import_actions:
            _ = job.flink, job.source, job.sink, job.failures
            for name in job.agents:
                job.plan(name)
        return job

    def plan(self, agent_name: str | None = None) -> Plan:
        """The checked plan of the named agent, or of the only one."""
        without_agent = agent_name is None and not self.agents and not self._import_actions
        name = None if without_agent else self.agent(agent_name).name
        if name not in self._plans:
            self._plans[name] = self._plan(name)
        return self._plans[name]

    def agent(self, agent_name: str | None = None) -> DeclaredAgent:
        """The named agent, or the only one."""
        path = self._root.path
        if agent_name is None and len(self.agents) > 1:
            raise ConfigError(f"{path} has several agents. Name one of: {', '.join(self.agents)}.")
        if agent_name is None and not self.agents:
            raise ConfigError(f"{path} has no agent. List one under 'agents:'.")
        if agent_name is not None and agent_name not in self.agents:
            raise ConfigError(f"{path} has no agent {agent_name!r}. {values.advice(agent_name, self.agents)}")
        return self.agents[agent_name or next(iter(self.agents))]

    @cached_property
    def flink(self) -> dict[str, str]:
        """The `flink:` section, with dotted keys."""
        return endpoints.flat(self._sections["flink"]) if "flink" in self._sections else {}

    @cached_property
    def source(self) -> Source | None:
        node = self._sections.get("source")
        if node is None:
            if self._input:
                raise ConfigError(
                    f"{self._root.path} must name the input's key field: 'source: {{key: user}}'."
                )
            return None
        source = endpoints.read_source(node, self.folder, self._input)
        if not isinstance(source, FileSource):
            if self._encoding:
                raise node.error("Kafka messages are always UTF-8. Give an encoding only for files.")
            return source
        if problem := self._input_problem(source.path):
            raise ConfigError(problem) if self._input else node.error(problem)
        return replace(source, encoding=self._encoding or source.encoding)

    def _input_problem(self, path: Path) -> str | None:
        if not path.exists():
            return f"There is no input file or folder {path}."
        for sink in (self.sink, self.failures) if path.is_dir() else ():
            if isinstance(sink, FileSink) and sink.path.resolve().is_relative_to(path.resolve()):
                between = sink.path.resolve().relative_to(path.resolve()).parts
                if not any(map(is_passed_over, between)):
                    return f"The job would read what it writes to {sink.path}. Keep that outside {path}."
        return None

    @cached_property
    def sink(self) -> Sink | None:
        """Where outputs go. None is the terminal."""
        return self._sink("sink")

    @cached_property
    def failures(self) -> Sink | None:
        """Where failed records go. None is the terminal."""
        return self._sink("failures")

    def _sink(self, section: str) -> Sink | None:
        return (
            endpoints.read_sink(self._sections[section], self.folder) if section in self._sections else None
        )

    def _plan(self, name: str | None) -> Plan:
        agent = self.agents[name] if name else None
        if agent and self._import_actions:
            for action in agent.actions:
                with self._action_nodes[agent.name][action.name].blamed():
                    action.load()
        try:
            return Plan.of(
                agent,
                resources=self.resources,
                config=self.config,
                folder=self.modules,
                import_actions=self._import_actions,
            )
        except ConfigError as error:
            if node := self._place_of(error, name):
                raise node.error(str(error)) from error.__cause__
            raise ConfigError(f"{self._root.path}: {error}") from error.__cause__

    def _place_of(self, error: ConfigError, agent: str | None) -> Node | None:
        if isinstance(error, ResourceError) and error.key:
            return (self._entries[None] | self._entries[agent]).get(error.key)
        if isinstance(error, OptionError):
            nodes = self._option_nodes[None] | self._option_nodes[agent]
            return next((node for key, node in nodes.items() if key.startswith(error.key)), None)
        return self._agent_nodes.get(agent or "")

    def _agent(self, name: str, node: Node) -> DeclaredAgent:
        fields = node.fields(("name", "description", "actions", "agent", *_RESOURCE_SECTIONS))
        self._option_nodes[name] = _option_nodes(fields)
        self._entries[name] = _entries(fields)
        self._action_nodes[name] = _named(fields.get("actions"))
        actions = [_action(item, self.modules) for item in self._action_nodes[name].values()]
        return DeclaredAgent(name, self.modules, actions, _options(self._option_nodes[name]))

    def _replaced(self, key: str, replacement: object) -> set[str]:
        """The names that an option has in this file. An agent that lacks it is given one."""
        if replacement is None:
            return set()
        shared = merge(flink_layer(), self.config).get(key)
        names = {agent.options.get(key, shared) for agent in self.agents.values()} or {shared}
        if None in names:
            self.config.set(key, "default")
        return {"default" if name is None else str(name) for name in names}

    def _descriptors(self, agent: str | None) -> dict[tuple[ResourceType, str], ResourceDescriptor]:
        entries = {key: _arguments(node) for key, node in self._entries[agent].items()}
        if agent is None:
            # What is replaced need not have been declared. An agent's own entry goes above these.
            entries = (
                {(ResourceType.VECTOR_STORE, name): {} for name in self._replaced_stores}
                | {(ResourceType.CHAT_MODEL, name): {} for name in self._replaced_models}
                | entries
            )
        found: dict[tuple[ResourceType, str], ResourceDescriptor] = {}
        for (kind, name), nodes in entries.items():
            if (
                self._store is not None
                and kind is ResourceType.VECTOR_STORE
                and name in self._replaced_stores
            ):
                kept = {key: node.plain() for key, node in nodes.items() if key == "embedding_model"}
                found[kind, name] = ResourceDescriptor(
                    "qdrant", kept, path=str(absolute(self._store, Path.cwd()))
                )
            elif (
                self._model is not None and kind is ResourceType.CHAT_MODEL and name in self._replaced_models
            ):
                found[kind, name] = _with_model(
                    nodes, self._entries[None] | self._entries[agent], self._model
                )
            else:
                arguments = {key: node.plain() for key, node in nodes.items() if key != "clazz"}
                clazz = nodes["clazz"].word() if "clazz" in nodes else None
                if "connection" in nodes:
                    arguments["connection"] = nodes["connection"].word()
                found[kind, name] = descriptors.anchored(
                    kind, ResourceDescriptor(clazz, arguments), self.folder
                )
        return found


def _named(node: Node | None) -> dict[str, Node]:
    """The entries of a list by their `name`."""
    found: dict[str, Node] = {}
    for item in node.elements() if node else []:
        if not item.is_mapping or "name" not in item.items():
            raise item.error(f"Each entry of {item.name} needs a name, as in '- name: example'.")
        name = item.items()["name"].word()
        if name in found:
            raise item.error(f"The name {name!r} is already used on line {found[name].line}. Rename one.")
        found[name] = item
    return found


def _entries(fields: dict[str, Node]) -> _Entries:
    return {
        (kind, name): node
        for section, kind in _RESOURCE_SECTIONS.items()
        for name, node in _named(fields.get(section)).items()
    }


def _arguments(entry: Node) -> dict[str, Node]:
    fields = entry.fields([key.replace("-", "_") for key in entry.items()])
    return {key: node for key, node in fields.items() if key != "name"}


def _with_model(nodes: dict[str, Node], entries: _Entries, model: str) -> ResourceDescriptor:
    """A chat setup for another model, with those of its arguments that still apply."""
    if "connection" in nodes:
        connection = entries.get((ResourceType.CHAT_MODEL_CONNECTION, nodes["connection"].word()))
        nodes = (_arguments(connection) if connection else {}) | nodes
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


def _action(node: Node, folder: Path) -> Action:
    fields = node.fields(
        ("name", "description", "function", "listen_to", "config"), ("function", "listen_to")
    )
    events = [item.word() for item in fields["listen_to"].elements()]
    if not events:
        raise fields["listen_to"].error("listen_to must name an event type, as in [input].")
    config = (
        {key: child.plain() for key, child in fields["config"].items().items()} if "config" in fields else {}
    )
    types = tuple(dict.fromkeys(_EVENT_NAMES.get(event.lower(), event) for event in events))
    return Action(fields["name"].word(), types, fields["function"].word(), config, folder)


def _option_nodes(fields: dict[str, Node]) -> dict[str, Node]:
    """The `agent:` section by dotted key."""
    found: dict[str, Node] = {}

    def gather(parent: Node, prefix: str) -> None:
        for name, node in parent.items().items():
            key = option_key(prefix + name)
            if is_group(key):
                gather(node, f"{key}.")
            elif key in found:
                raise node.error(f"{key!r} is already set on line {found[key].line}. Keep one.")
            else:
                found[key] = node

    if "agent" in fields:
        gather(fields["agent"], "")
    return found


def _set_option(node: Node) -> Any:
    if node.is_mapping:
        return {key: _set_option(child) for key, child in node.items().items()}
    if node.is_list:
        return [_set_option(child) for child in node.elements()]
    reader = _SET_READERS.get(node.name.rpartition(".")[2].replace("-", "_"))
    if reader and not node.is_empty:
        # What is not a number or a boolean is left for the set's own check.
        with suppress(ConfigError):
            return node.read(reader)
    return node.plain()


def _options(nodes: dict[str, Node]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, node in nodes.items():
        if key.startswith(f"{SETS}."):
            options[key] = _set_option(node)
        else:
            given = node.plain() if node.is_mapping or node.is_list or node.is_empty else node.text()
            with node.blamed():
                checked = read_option(key, given)
            # A duration keeps its unit.
            options[key] = given if isinstance(checked, float) else checked
    return options
