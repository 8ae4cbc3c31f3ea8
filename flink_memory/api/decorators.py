"""Decorators that mark an agent's actions and resources. Each goes above or below `@staticmethod`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from flink_memory.api.events import Event
from flink_memory.api.resources import ResourceType
from flink_memory.errors import ConfigError

F = TypeVar("F")


def _function(member: Any) -> Any:
    return member.__func__ if isinstance(member, (staticmethod, classmethod)) else member


def event_types(events: Iterable[type[Event] | str]) -> tuple[str, ...]:
    """The distinct type strings of event classes and strings."""
    types = [e.EVENT_TYPE if isinstance(e, type) and issubclass(e, Event) else e for e in events]
    if not types or not all(name and isinstance(name, str) for name in types):
        raise ConfigError("An action listens to event classes or type strings, as in @action(InputEvent).")
    return tuple(dict.fromkeys(map(str, types)))


def listened_to(member: Any) -> tuple[str, ...]:
    """The event types that `@action` gave a function; empty for anything else."""
    types = getattr(_function(member), "_listens_to", ())
    return types if isinstance(types, tuple) else ()


def provided_by(member: Any) -> ResourceType | None:
    """The kind of resource that a decorated function describes."""
    kind = getattr(_function(member), "_provides", None)
    return kind if isinstance(kind, ResourceType) else None


def action(*events: type[Event] | str) -> Callable[[F], F]:
    """Mark a function or method as an action, which runs for every event of the given types.

    The function takes `(event, ctx)`. A plain `def` runs on a thread, and may block. An `async def` runs on
    the event loop that all keys share, so it must not wait on a socket or sleep without `await`. It may still
    call the blocking methods of memory and of the built-in models.

    The decorator goes above or below `@staticmethod`, and can be repeated.

    Args:
        *events: Event classes, or type strings. An event matches if its `type` is the same.

    Returns:
        A decorator, which gives back the function that it marks.

    Raises:
        ConfigError: No event is given, or one is neither an event class nor a type string. Writing `@action`
            without brackets raises this too.

    Example:
        ```python
        from flink_memory import Agent, Event, InputEvent, OutputEvent, action


        class Counted(Event):
            words: int


        class WordCounter(Agent):
            @action(InputEvent)
            def count(self, event, ctx):
                ctx.send_event(Counted(words=len(event.input["text"].split())))

            @action(Counted)
            async def report(self, event, ctx):
                ctx.send_event(OutputEvent(event.words))
        ```
    """
    types = event_types(events)

    def mark(member: F) -> F:
        _function(member)._listens_to = event_types((*types, *listened_to(member)))
        return member

    return mark


def _provides(member: F, kind: ResourceType) -> F:
    _function(member)._provides = kind
    return member


def chat_model_connection(function: F) -> F:
    """Declare arguments that several chat models share, such as a server's address.

    A chat model takes them by giving the method's name as its `connection`. Its own arguments win.

    Args:
        function: A method of an agent that takes no arguments and returns a `ResourceDescriptor`.

    Returns:
        The same method, marked.

    Example:
        ```python
        from flink_memory import Agent, ResourceDescriptor, chat_model_connection, chat_model_setup


        class Assistant(Agent):
            @chat_model_connection
            def server(self):
                return ResourceDescriptor("litellm", api_base="http://localhost:8000/v1")

            @chat_model_setup
            def chat(self):
                return ResourceDescriptor(connection="server", model="openai/my-model")
        ```
    """
    return _provides(function, ResourceType.CHAT_MODEL_CONNECTION)


def chat_model_setup(function: F) -> F:
    """Declare a chat model, which takes the name of the method.

    Args:
        function: A method of an agent that takes no arguments and returns a `ResourceDescriptor`. Its `clazz`
            is `"litellm"`, `"local"` or a subclass of `ChatModel`.

    Returns:
        The same method, marked.

    Example:
        ```python
        from flink_memory import Agent, ResourceDescriptor, chat_model_setup


        class Assistant(Agent):
            @chat_model_setup
            def chat(self):
                return ResourceDescriptor("litellm", model="openai/gpt-6-luna")
        ```
    """
    return _provides(function, ResourceType.CHAT_MODEL)


def embedding_model_setup(function: F) -> F:
    """Declare an embedding model, which takes the name of the method.

    Args:
        function: A method of an agent that takes no arguments and returns a `ResourceDescriptor`. Its `clazz`
            is `"sentence-transformers"`, `"litellm"` or a subclass of `EmbeddingModel`.

    Returns:
        The same method, marked.
    """
    return _provides(function, ResourceType.EMBEDDING_MODEL)


def reranker(function: F) -> F:
    """Declare a reranker, which takes the name of the method.

    Args:
        function: A method of an agent that takes no arguments and returns a `ResourceDescriptor`. Its `clazz`
            is `"cross-encoder"` or a subclass of `Reranker`.

    Returns:
        The same method, marked.
    """
    return _provides(function, ResourceType.RERANKER)


def vector_store(function: F) -> F:
    """Declare a store, which takes the name of the method.

    Args:
        function: A method of an agent that takes no arguments and returns a `ResourceDescriptor`. Its `clazz`
            is a built-in store's name, such as `"qdrant"` or `"postgres"`, or a subclass of `VectorStore`.

    Returns:
        The same method, marked.
    """
    return _provides(function, ResourceType.VECTOR_STORE)
