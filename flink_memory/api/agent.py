"""The base class of agents."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

from flink_memory.api.decorators import event_types
from flink_memory.api.events import Event
from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.errors import ConfigError

A = TypeVar("A", bound="Agent")


class Agent:
    """The base class of agents. An agent is a group of actions, and the resources that they use.

    Decorate methods in a subclass, or add actions and resources to an instance. At least one action must
    listen to `InputEvent`. A subclass need not call `super().__init__()`.

    All keys share the agent object, and Flink does not checkpoint it. Keep state in `ctx`.

    Example:
        ```python
        from flink_memory import Agent, InputEvent, OutputEvent, action


        class Assistant(Agent):
            @action(InputEvent)
            def reply(self, event, ctx):
                profile = ctx.long_term_memory.get_memory_set("profile")
                known = profile.context(event.input["text"])
                profile.add(event.input["text"])
                ctx.send_event(OutputEvent(known))
        ```
    """

    # Cached properties, so that a subclass need not call `super().__init__()`.
    @cached_property
    def _added_actions(self) -> dict[str, tuple[tuple[str, ...], Callable[..., Any] | str, dict[str, Any]]]:
        return {}

    @cached_property
    def _added_resources(self) -> dict[tuple[ResourceType, str], ResourceDescriptor]:
        return {}

    def add_action(
        self: A,
        name: str,
        events: Iterable[type[Event] | str] | type[Event] | str,
        func: Callable[..., Any] | str,
        **config: Any,
    ) -> A:
        """Add an action to this instance, as `@action` does to a class.

        Args:
            name: The action's name, which must be unique within the agent.
            events: The event class or type string that starts the action, or several of them.
            func: A function of `(event, ctx)`, plain or async, or its name as `"module:function"`.
            **config: Your own values, which the action reads as `ctx.action_config`.

        Returns:
            This agent, so that calls can be chained.

        Raises:
            ConfigError: An action of that name has been added already, or `events` is empty or holds
                something other than event classes and type strings.

        Example:
            ```python
            from flink_memory import Agent, InputEvent, OutputEvent


            def greet(event, ctx):
                ctx.send_event(OutputEvent(f"{ctx.action_config['greeting']}, {ctx.key}"))


            agent = Agent().add_action("greet", InputEvent, greet, greeting="Hello")
            ```
        """
        if name in self._added_actions:
            raise ConfigError(f"The agent already has an action named {name!r}.")
        types = event_types([events] if isinstance(events, (str, type)) else events)
        self._added_actions[name] = (types, func, config)
        return self

    def add_resource(self: A, name: str, resource_type: ResourceType, instance: ResourceDescriptor) -> A:
        """Declare a resource for this agent alone. It wins over a shared one of the same name.

        Args:
            name: The name by which options and `ctx.get_resource` find it.
            resource_type: The kind of resource.
            instance: How to build it. This is a descriptor, and not the model or the store itself.

        Returns:
            This agent, so that calls can be chained.

        Raises:
            ConfigError: A resource of that kind and name has been added already.
        """
        kind = ResourceType(resource_type)
        if (kind, name) in self._added_resources:
            raise ConfigError(f"The agent already has the {kind.label} {name!r}.")
        self._added_resources[kind, name] = instance
        return self
