"""An agent, its resources and its options, checked and ready to send to a TaskManager."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from pathlib import Path
from typing import Any

from flink_memory.api.agent import Agent
from flink_memory.api.decorators import listened_to, provided_by
from flink_memory.api.events import InputEvent, source_event_type
from flink_memory.api.options import AgentConfiguration
from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.config import descriptors, modules
from flink_memory.config.descriptors import Descriptors
from flink_memory.config.layers import MEMORY, Layer, OptionError, merge
from flink_memory.config.message_limit import MessageLimit
from flink_memory.config.options import Options, flink_layer
from flink_memory.errors import ConfigError
from flink_memory.inputs.origin import Origin


@dataclass(frozen=True)
class Action:
    """A function, and the event types that start it."""

    name: str
    listen_to: tuple[str, ...]
    function: Callable[..., Any] | str
    config: dict[str, Any] = field(default_factory=dict, repr=False)
    folder: Path | None = None

    def load(self) -> Callable[[Any, Any], Any]:
        """The function, imported if need be. It takes `(event, ctx)`, and may be a coroutine function."""
        function = (
            modules.find(self.function, self.folder) if isinstance(self.function, str) else self.function
        )
        if isinstance(function, staticmethod):
            function = function.__func__
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"The action {self.name!r} must not yield. Use async def, and ctx.send_event.")
        try:
            inspect.signature(function).bind("event", "ctx")
        except TypeError:
            hint = " Add self, or @staticmethod." if inspect.ismethod(function) else ""
            raise ConfigError(f"The action {self.name!r} must be a function of (event, ctx).{hint}") from None
        return function


class DeclaredAgent(Agent):
    """An agent from a job file. Its own `options` go above every other layer."""

    def __init__(
        self, name: str, folder: Path, actions: Sequence[Action], options: Mapping[str, Any]
    ) -> None:
        self.name = name
        self.folder = folder
        self.actions = tuple(actions)
        self.options = dict(options)


@dataclass(frozen=True)
class Plan:
    """All that a process needs to run an agent. It holds nothing live, and cloudpickle can send it."""

    name: str
    actions: tuple[Action, ...]
    resources: dict[tuple[ResourceType, str], ResourceDescriptor]
    options: Options
    config: AgentConfiguration
    #: Where the modules that the plan names are found, before the installed ones.
    folder: Path | None = None
    #: By name, the time field and the zone of each of a job file's `sources:`.
    sources: dict[str, tuple[str | None, tzinfo | None]] = field(default_factory=dict)
    #: The names in its `sinks:` that an output can be sent to.
    sinks: tuple[str, ...] = ()
    #: What each of its Kafka sinks takes, by the sink's section.
    limits: dict[str, MessageLimit] = field(default_factory=dict)
    #: By the name of the source, what a job file's job is really reading.
    origins: dict[str | None, Origin] = field(default_factory=dict)

    @property
    def job(self) -> str:
        """The job identifier, which names the memory in the store."""
        # `name` is in the operator's id, where savepoints know every lone function as "function".
        return self.options.job_identifier or (self.actions[0].name if self.name == "function" else self.name)

    @classmethod
    def of(
        cls,
        agent: Any,
        *,
        resources: Descriptors | None = None,
        config: Layer | Sequence[Layer] | None = None,
        folder: Path | None = None,
        import_actions: bool = True,
    ) -> Plan:
        """Check an object or class with actions; or None, for memory without an agent.

        The agent's own resources go above `resources`. `config` is one layer or several, lowest first,
        above Flink's config.yaml. With `import_actions` false, no module of the user's is imported.
        """
        if isinstance(agent, type):
            agent = modules.instantiate(agent)
        name = "memory" if agent is None else type(agent).__name__
        layers: list[Layer] = [flink_layer(), *(config if isinstance(config, Sequence) else [config or {}])]
        if isinstance(agent, DeclaredAgent):
            name, folder = agent.name, agent.folder
            layers.append(agent.options)
        merged = merge(*layers)
        found = _resources(agent, resources or {})
        options = _with_memory(Options.of(merged), found)
        actions = tuple(_actions(agent, folder))
        for kind, resource in found:
            descriptors.check(found, kind, resource, folder, users=import_actions)
        if import_actions:
            modules.use_folder(folder)
            options.check_sets(lambda setup: descriptors.declared(found, ResourceType.CHAT_MODEL, setup))
            if agent is not None:
                _check_actions(name, actions)
        return cls(name, actions, found, options, merged, folder)

    def found_in(self, folder: Path | None) -> Plan:
        """The same plan, for a machine that has its modules somewhere else."""
        return replace(self, folder=folder, actions=tuple(replace(a, folder=folder) for a in self.actions))


def _members(agent: Any) -> dict[str, Any]:
    """What the agent's classes define, in order of definition, without running any property."""
    members: dict[str, Any] = {}
    for clazz in reversed(type(agent).__mro__):
        members.update(vars(clazz))
    return members | getattr(agent, "__dict__", {})


def _actions(agent: Any, folder: Path | None) -> Iterator[Action]:
    if listened_to(agent):
        yield Action(agent.__name__, listened_to(agent), agent)
    for name, member in _members(agent).items():
        if types := listened_to(member):
            yield Action(name, types, getattr(agent, name))
    if isinstance(agent, DeclaredAgent):
        yield from agent.actions
    if isinstance(agent, Agent):
        for name, (types, function, config) in agent._added_actions.items():
            yield Action(name, types, function, dict(config), folder)


def _check_actions(agent: str, actions: Sequence[Action]) -> None:
    names: set[str] = set()
    for action in actions:
        if action.name in names:
            raise ConfigError(f"The agent {agent!r} has two actions named {action.name!r}. Rename one.")
        names.add(action.name)
        action.load()
    heard = {event for action in actions for event in action.listen_to}
    if InputEvent.EVENT_TYPE not in heard and not any(e.startswith(source_event_type("")) for e in heard):
        raise ConfigError(
            f"The agent {agent!r} has no action on input, so it would never run. "
            "Give one @action(InputEvent), or in YAML 'listen_to: [input]'."
        )


def _resources(agent: Any, shared: Descriptors) -> dict[tuple[ResourceType, str], ResourceDescriptor]:
    found = {(ResourceType(kind), name): descriptor for (kind, name), descriptor in shared.items()}
    for name, member in _members(agent).items():
        if kind := provided_by(member):
            describe = getattr(agent, name)
            try:
                inspect.signature(describe).bind()
            except (TypeError, ValueError):
                raise ConfigError(f"{name}() must take no arguments. Add self, or @staticmethod.") from None
            found[kind, name] = describe()
    if isinstance(agent, Agent):
        found |= agent._added_resources
    for (kind, name), descriptor in found.items():
        if not isinstance(descriptor, ResourceDescriptor):
            raise ConfigError(
                f"The {kind.label} {name!r} must be a ResourceDescriptor(clazz=..., ...), "
                f"not {type(descriptor).__name__}: each process builds its own."
            )
    return {key: descriptors.anchored(key[0], descriptor, Path.cwd()) for key, descriptor in found.items()}


def _with_memory(options: Options, resources: Descriptors) -> Options:
    """Check the names in the memory options. The store's descriptor may supply the embedding model."""
    store = resources.get((ResourceType.VECTOR_STORE, options.vector_store or ""))
    if store is not None and options.embedding_model_setup is None:
        options = options.model_copy(update={"embedding_model_setup": store.arguments.get("embedding_model")})
    named = {
        "vector-store": (ResourceType.VECTOR_STORE, options.vector_store),
        "embedding-model-setup": (ResourceType.EMBEDDING_MODEL, options.embedding_model_setup),
        "chat-model-setup": (ResourceType.CHAT_MODEL, options.chat_model_setup),
        "reranker": (ResourceType.RERANKER, options.reranker),
    }
    for key, (kind, name) in named.items():
        if name is not None:
            try:
                descriptors.declared(resources, kind, name)
            except ConfigError as error:
                raise OptionError(f"{MEMORY}.{key}: {error}", f"{MEMORY}.{key}") from None
    missing = [f"{MEMORY}.{key}" for key in ("embedding-model-setup", "vector-store") if not named[key][1]]
    if missing and (options.backend or options.sets or any(name for _, name in named.values())):
        raise OptionError(
            f"Long-term memory is only partly set up. Also set {' and '.join(missing)}.", MEMORY
        )
    return options
