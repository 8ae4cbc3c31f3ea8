"""A job file, turned into plans, sources and sinks. `layout` says what the file may hold."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from flink_memory.api.options import AgentConfiguration, LongTermMemoryOptions
from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.config import descriptors, endpoints, overrides, secrets, values, wiring
from flink_memory.config.agent_section import option_layer
from flink_memory.config.descriptors import ResourceError
from flink_memory.config.endpoints import FileSink, FileSource, Sink, Source, absolute
from flink_memory.config.layers import OptionError, merge
from flink_memory.config.layout import AgentEntry, Job, Scope
from flink_memory.config.options import flink_layer
from flink_memory.config.plan import Action, DeclaredAgent, Plan
from flink_memory.config.yaml_file import Node
from flink_memory.errors import ConfigError
from flink_memory.inputs.files import is_passed_over
from flink_memory.models.chat import ChatModel
from flink_memory.stores.base import VectorStore

StrPath = str | os.PathLike[str]


class JobFile:
    """A job file, read and checked. Make one with `load`."""

    def __init__(
        self,
        path: Path,
        store: VectorStore | StrPath | None,
        model: ChatModel | str | None,
        input: StrPath | None,
        import_actions: bool,
        encoding: str | None = None,
    ) -> None:
        self._job = job = Job.read(Node.load(path))
        if not job.given:
            raise ConfigError(f"{path} is empty. A job file starts with 'agents:'.")
        self._import_actions = import_actions
        self._input = None if input is None else absolute(input, Path.cwd())
        try:
            self._encoding = None if encoding is None else values.encoding(encoding)
        except ConfigError as error:
            raise ConfigError(f"The encoding {error}") from None
        self._plans: dict[str | None, Plan] = {}

        self.path = absolute(path, Path.cwd())
        #: Where relative paths start.
        self.folder = self.path.parent
        #: Where the job's Python modules are: `folder`, unless the file has `modules:`.
        self.modules = absolute(job.modules or ".", self.folder)
        if import_actions and job.modules and not self.modules.is_dir():
            raise job.given["modules"].error(f"There is no folder {self.modules}.")

        #: The `agent:` section.
        self.config: AgentConfiguration = merge(option_layer(job.agent))
        self._entries = {entry.name: entry for entry in job.agents}
        self.agents: dict[str, DeclaredAgent] = {entry.name: self._agent(entry) for entry in job.agents}
        self._store = overrides.checked_store(store)
        self._model = overrides.checked_model(model)
        self._replaced_stores = self._replaced(LongTermMemoryOptions.VECTOR_STORE.key, store)
        self._replaced_models = self._replaced(LongTermMemoryOptions.CHAT_MODEL_SETUP.key, model)
        #: The resources at the top level, which all agents share. An agent holds its own.
        self.resources = self._descriptors(job)
        for name, agent in self.agents.items():
            for (kind, resource), descriptor in self._descriptors(self._entries[name]).items():
                agent.add_resource(resource, kind, descriptor)

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        store: VectorStore | StrPath | None = None,
        model: ChatModel | str | None = None,
        input: StrPath | None = None,
        encoding: str | None = None,
        import_actions: bool = True,
    ) -> JobFile:
        """Read a job file, and check all of it.

        `store` replaces the memory's store with an embedded one, `model` its chat model with a litellm
        model, and `input` the source with a file or a folder. These paths start from the working directory.
        `store` and `model` may also be objects, for a plan that stays in this process.
        `encoding` replaces the source's. Without it, `input` is read as UTF-8.

        With `import_actions` false, none of the user's modules is imported, and `plan`, `flink`, `source`
        and the sinks are each checked only when they are used.
        """
        job = cls(Path(path), store, model, input, import_actions, encoding)
        if import_actions:
            _ = job.flink, job.sources, job.all_sinks
            for name in job.agents:
                job.plan(name)
        return job

    def plan(self, agent_name: str | None = None) -> Plan:
        """The checked plan of the named agent, or of the only one."""
        without_agent = agent_name is None and not self.agents
        without_agent = without_agent and (not self._import_actions or self.needs_no_agent)
        name = None if without_agent else self.agent(agent_name).name
        if name not in self._plans:
            self._plans[name] = self._plan(name)
        return self._plans[name]

    @property
    def needs_no_agent(self) -> bool:
        """Whether the file has no agent, since its sources only map columns to facts."""
        return not self.agents and wiring.has_facts(self._job)

    def agent(self, agent_name: str | None = None) -> DeclaredAgent:
        """The named agent, or the only one."""
        path = self._job.node.path
        if agent_name is None and len(self.agents) > 1:
            raise ConfigError(f"{path} has several agents. Name one of: {', '.join(self.agents)}.")
        if agent_name is None and not self.agents:
            raise ConfigError(f"{path} has no agent. List one under 'agents:'.")
        if agent_name is not None and agent_name not in self.agents:
            raise ConfigError(f"{path} has no agent {agent_name!r}. {values.advice(agent_name, self.agents)}")
        return self.agents[agent_name or next(iter(self.agents))]

    @cached_property
    def flink(self) -> dict[str, str]:
        """The `flink:` section, with dotted keys. Flink reads no secret itself, so they are filled in."""
        return secrets.filled(self.flink_as_written)

    @cached_property
    def flink_as_written(self) -> dict[str, str]:
        """The same, with references in place of the secrets."""
        return endpoints.flat(self._job.flink.guarded()) if self._job.flink else {}

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        """The `source:`, and those in `sources:`."""
        nodes = wiring.source_nodes(self._job)
        if self._input and not nodes:
            raise ConfigError(
                f"{self._job.node.path} must name the input's key field: 'source: {{key: user}}'."
            )
        if (self._input or self._encoding) and len(nodes) > 1:
            raise ConfigError(
                f"{self._job.node.path} has several sources, so one input or encoding cannot replace theirs. "
                "Change them in the file, where a path can also be a variable such as ${CHATS}."
            )
        found = tuple(self._source(node, name) for name, node in nodes.items())
        files = [source for source in found if isinstance(source, FileSource)]
        for source, node in zip(found, nodes.values(), strict=True):
            if source in files and not source.is_timed and any(file.is_timed for file in files):
                raise node.error("Files are merged by their times, so this source needs a 'time' too.")
        return found

    @property
    def source(self) -> Source | None:
        """The first source."""
        return next(iter(self.sources), None)

    @property
    def file_sources(self) -> list[FileSource]:
        return [source for source in self.sources if isinstance(source, FileSource)]

    def _source(self, node: Node, name: str | None) -> Source:
        source = endpoints.read_source(node, self.folder, self._input, name)
        if not isinstance(source, FileSource):
            if self._encoding:
                raise node.error("Kafka messages are always UTF-8. Give an encoding only for files.")
            return source
        if problem := self._input_problem(source.path):
            raise ConfigError(problem) if self._input else node.error(problem)
        return replace(source, encoding=self._encoding or source.encoding)

    @cached_property
    def source_options(self) -> dict[str, str]:
        """The defaults that the source gives to two options."""
        return endpoints.time_options(self._job.source) if self._job.source else {}

    def _input_problem(self, path: Path) -> str | None:
        if not path.exists():
            return f"There is no input file or folder {path}."
        for sink in self.all_sinks.values() if path.is_dir() else ():
            if isinstance(sink, FileSink) and sink.path.resolve().is_relative_to(path.resolve()):
                between = sink.path.resolve().relative_to(path.resolve()).parts
                if not any(map(is_passed_over, between)):
                    return f"The job would read what it writes to {sink.path}. Keep that outside {path}."
        return None

    @cached_property
    def sink(self) -> Sink | None:
        """Where outputs go. None is the terminal."""
        return endpoints.read_sink(self._job.sink, self.folder) if self._job.sink else None

    @cached_property
    def failures(self) -> Sink | None:
        """Where failed records go. None is the terminal."""
        return endpoints.read_sink(self._job.failures, self.folder) if self._job.failures else None

    @cached_property
    def changes(self) -> Sink | None:
        """Where the change feed goes."""
        return endpoints.read_sink(self._job.changes, self.folder, feed=True) if self._job.changes else None

    @cached_property
    def sinks(self) -> dict[str, Sink]:
        """The entries of `sinks:`."""
        nodes = endpoints.by_name(self._job.sinks)
        section = endpoints.NamedSinkSection
        return {name: endpoints.read_sink(node, self.folder, section) for name, node in nodes.items()}

    @property
    def all_sinks(self) -> dict[str, Sink]:
        """Every sink that the file has, by its section: `sink`, `failures`, `changes` or `sinks.NAME`."""
        sinks = {"sink": self.sink, "failures": self.failures, "changes": self.changes}
        sinks |= {f"sinks.{name}": sink for name, sink in self.sinks.items()}
        return {section: sink for section, sink in sinks.items() if sink}

    @property
    def has_feed(self) -> bool:
        """Whether anything reads the change feed."""
        return wiring.has_feed(self._job)

    def with_endpoints(self, plan: Plan) -> Plan:
        """The plan with the names of the sources and sinks, and an action for each `facts:` section."""
        return wiring.wired(plan, self._job)

    def _plan(self, name: str | None) -> Plan:
        agent = self.agents[name] if name else None
        if agent and self._import_actions:
            for action, entry in zip(agent.actions, self._entries[agent.name].actions, strict=True):
                with entry.node.blamed():
                    action.load()
        try:
            plan = Plan.of(
                agent,
                resources=self.resources,
                config=[self.source_options if self._import_actions else {}, self.config],
                folder=self.modules,
                import_actions=self._import_actions,
            )
            return self.with_endpoints(plan) if self._import_actions else plan
        except ConfigError as error:
            if node := self._place_of(error, self._entries[name] if name else self._job):
                raise node.error(str(error)) from error.__cause__
            raise ConfigError(f"{self._job.node.path}: {error}") from error.__cause__

    def _place_of(self, error: ConfigError, scope: Scope) -> Node | None:
        if isinstance(error, ResourceError) and error.key:
            entry = (self._job.resources | scope.resources).get(error.key)
            return entry.node if entry else None
        if isinstance(error, OptionError):
            nodes = self._job.agent | scope.agent
            return next((node for key, node in nodes.items() if key.startswith(error.key)), None)
        return None if scope is self._job else scope.node

    def _agent(self, entry: AgentEntry) -> DeclaredAgent:
        actions = [Action(a.name, a.listen_to, a.function, a.config, self.modules) for a in entry.actions]
        return DeclaredAgent(entry.name, self.modules, actions, option_layer(entry.agent))

    def _replaced(self, key: str, replacement: object) -> set[str]:
        """The names that an option has in this file. An agent that lacks it is given one."""
        if replacement is None:
            return set()
        shared = merge(flink_layer(), self.config).get(key)
        names = {agent.options.get(key, shared) for agent in self.agents.values()} or {shared}
        if None in names:
            self.config.set(key, "default")
        return {"default" if name is None else str(name) for name in names}

    def _descriptors(self, scope: Scope) -> dict[tuple[ResourceType, str], ResourceDescriptor]:
        entries = {key: entry.arguments for key, entry in scope.resources.items()}
        if scope is self._job:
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
                found[kind, name] = overrides.with_store(nodes, self._store)
            elif (
                self._model is not None and kind is ResourceType.CHAT_MODEL and name in self._replaced_models
            ):
                found[kind, name] = overrides.with_model(
                    nodes, self._job.resources | scope.resources, self._model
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
