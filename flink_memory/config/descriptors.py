"""From a resource's descriptor to its constructor and checked arguments."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.config import modules, secrets, values
from flink_memory.errors import ConfigError
from flink_memory.stores.shards import is_address

Descriptors = Mapping[tuple[ResourceType, str], ResourceDescriptor]

_SHORT_NAMES = {
    ResourceType.CHAT_MODEL: {
        "litellm": "flink_memory.models.litellm:LiteLLMChatModel",
        "local": "flink_memory.models.local:LocalChatModel",
    },
    ResourceType.EMBEDDING_MODEL: {
        "litellm": "flink_memory.models.litellm:LiteLLMEmbeddingModel",
        "sentence-transformers": "flink_memory.models.sentence_transformers:SentenceTransformerEmbedder",
    },
    ResourceType.RERANKER: {"cross-encoder": "flink_memory.models.reranker:CrossEncoderReranker"},
    ResourceType.VECTOR_STORE: {
        "qdrant": "flink_memory.stores.qdrant:qdrant",
        "postgres": "flink_memory.stores.postgres:PostgresStore",
        "elasticsearch": "flink_memory.stores.elastic.elasticsearch:ElasticsearchStore",
        "opensearch": "flink_memory.stores.elastic.opensearch:OpenSearchStore",
        "chroma": "flink_memory.stores.chroma:chroma",
    },
}
_BASES = {
    ResourceType.CHAT_MODEL: "flink_memory.models.chat:ChatModel",
    ResourceType.EMBEDDING_MODEL: "flink_memory.models.embedding:EmbeddingModel",
    ResourceType.RERANKER: "flink_memory.models.reranker:Reranker",
    ResourceType.VECTOR_STORE: "flink_memory.stores.base:VectorStore",
}
_SCALARS: dict[str, Callable[[str], Any]] = {"int": int, "float": float, "bool": values.boolean}


class ResourceError(ConfigError):
    """A mistake in the resource `key`, by which a job file finds the line."""

    def __init__(self, message: str, key: tuple[ResourceType, str] | None = None) -> None:
        super().__init__(message)
        self.key = key


def declared(descriptors: Descriptors, kind: ResourceType, name: str) -> ResourceDescriptor:
    """The descriptor of that name, or an error that names the nearest."""
    if not isinstance(name, Hashable) or (kind, name) not in descriptors:
        names = [other for other_kind, other in descriptors if other_kind is kind]
        raise ConfigError(f"There is no {kind.label} named {name!r}. {values.advice(str(name), names)}")
    return descriptors[kind, name]


def resolved(descriptors: Descriptors, kind: ResourceType, name: str) -> ResourceDescriptor:
    """A descriptor with its connection's arguments beneath its own, and only those for its constructor."""
    descriptor = declared(descriptors, kind, name)
    clazz, arguments = descriptor.clazz, dict(descriptor.arguments)
    if kind is ResourceType.CHAT_MODEL and (shared := arguments.pop("connection", None)) is not None:
        connection = declared(descriptors, ResourceType.CHAT_MODEL_CONNECTION, shared)
        clazz, arguments = clazz or connection.clazz, connection.arguments | arguments
    if kind is ResourceType.VECTOR_STORE:
        arguments.pop("embedding_model", None)
    return ResourceDescriptor(clazz, arguments)


def anchored(kind: ResourceType, descriptor: ResourceDescriptor, folder: Path) -> ResourceDescriptor:
    """The descriptor with absolute paths: a store's `path`, and a `model` that starts with ./ or ../."""
    name = "path" if kind is ResourceType.VECTOR_STORE else "model"
    value = descriptor.arguments.get(name)
    if name == "path" and type(value) is int:
        value = str(value)
    if not value or not isinstance(value, (str, os.PathLike)) or is_address(str(value)):
        return descriptor
    if name == "model" and not str(value).startswith(("./", "../", "~/")):
        return descriptor
    path = os.path.abspath(folder / os.path.expanduser(value))
    return ResourceDescriptor(descriptor.clazz, descriptor.arguments | {name: path})


def check(
    descriptors: Descriptors, kind: ResourceType, name: str, folder: Path | None, *, users: bool
) -> None:
    """Find what mistakes can be found without a download or a connection.

    With `users` false, a class in the user's own modules is left unimported.
    """
    if kind is ResourceType.CHAT_MODEL_CONNECTION:
        return
    with _about(kind, name):
        descriptor = resolved(descriptors, kind, name)
        clazz = descriptor.clazz
        if not users and isinstance(clazz, str) and _is_path(clazz) and not _is_ours(clazz):
            return
        # A secret may not be at hand here. As a key it can stay unread, since no constructor looks at that.
        if any(secrets.named_in(value) for key, value in descriptor.arguments.items() if key != "api_key"):
            return
        factory, arguments = _recipe(kind, descriptor, folder)
        # Our own constructors only check their arguments. A user's might load a model.
        if _is_ours(getattr(factory, "__module__", "")):
            _construct(kind, factory, arguments)


def build(descriptors: Descriptors, kind: ResourceType, name: str, folder: Path | None) -> Any:
    declared(descriptors, kind, name)
    with _about(kind, name):
        if kind is ResourceType.CHAT_MODEL_CONNECTION:
            raise ConfigError("A connection only holds arguments. Ask for a chat model that names it.")
        descriptor = resolved(descriptors, kind, name)
        descriptor.arguments = secrets.filled(descriptor.arguments)
        return _construct(kind, *_recipe(kind, descriptor, folder))


@contextmanager
def _about(kind: ResourceType, name: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ResourceError(f"{kind.label.capitalize()} {name!r}: {error}", (kind, name)) from error.__cause__


def _is_path(clazz: str) -> bool:
    return "." in clazz or ":" in clazz


def _is_ours(path: str) -> bool:
    return path.startswith(("flink_memory.", "flink_memory:"))


def _construct(kind: ResourceType, factory: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        resource = factory(**arguments)
    except ConfigError:
        raise
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"Its arguments were refused: {str(error).splitlines()[0] if str(error) else ''}"
        ) from error
    _check_kind(kind, type(resource))
    return resource


def _check_kind(kind: ResourceType, clazz: type) -> None:
    base = modules.find(_BASES[kind])
    if not issubclass(clazz, base):
        raise ConfigError(f"{clazz.__name__} must be a subclass of flink_memory.{base.__name__}.")
    if inspect.isabstract(clazz):
        missing = ", ".join(sorted(clazz.__abstractmethods__))  # type: ignore[attr-defined]
        raise ConfigError(f"{clazz.__name__} must implement {missing}.")


def _recipe(
    kind: ResourceType, descriptor: ResourceDescriptor, folder: Path | None
) -> tuple[Callable[..., Any], dict[str, Any]]:
    factory: Any = descriptor.clazz
    short_names = _SHORT_NAMES[kind]
    if factory is None:
        raise ConfigError(f"'clazz' is missing. Give a class path, or one of: {', '.join(short_names)}.")
    if isinstance(factory, str):
        path = factory if _is_path(factory) else short_names.get(factory.lower().replace("_", "-"))
        if path is None:
            raise ConfigError(f"Unknown clazz {factory!r}. {values.advice(factory, short_names)}")
        factory = modules.find(path, None if _is_ours(path) else folder)
    if not callable(factory):
        raise ConfigError("'clazz' must be a class, or a function that returns the resource.")
    if isinstance(factory, type):
        _check_kind(kind, factory)
    return factory, _checked_arguments(factory, descriptor.arguments)


def _parameters(factory: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """The named parameters, with those of the bases that `**kwargs` reaches, and whether it takes others."""
    chain: list[Any] = [factory]
    if isinstance(factory, type):
        chain += [base for base in factory.__mro__[1:-1] if "__init__" in vars(base)]
    named: dict[str, inspect.Parameter] = {}
    takes_others = False
    for link in chain:
        parameters = inspect.signature(link).parameters.values()
        for p in parameters:
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL):
                # A subclass may supply what its base requires.
                named.setdefault(p.name, p if link is factory else p.replace(default=None))
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
        takes_others = True
    return named, takes_others


def _checked_arguments(factory: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    named, takes_others = _parameters(factory)
    for name in given:
        if name not in named and (not takes_others or values.nearest(name, named, 0.85)):
            hint = values.advice(name, named) if named else "It takes none."
            raise ConfigError(f"Unknown argument {name!r}. {hint}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in given:
            raise ConfigError(f"The argument {name!r} is missing.")
    return {name: _converted(named[name], value) if name in named else value for name, value in given.items()}


def _converted(parameter: inspect.Parameter, value: Any) -> Any:
    """The value in the type that the annotation asks for: the environment, for one, gives only text."""
    annotation = parameter.annotation
    spelt = annotation.__name__ if type(annotation) is type else str(annotation)
    types = [name for name in spelt.replace(" ", "").split("|") if name != "None"]
    if types == ["str"] and type(value) is int:
        return str(value)
    if not isinstance(value, str) or not set(types) <= set(_SCALARS):
        return value
    if not value and "None" in spelt:
        return None
    for name in types:
        try:
            return _SCALARS[name](value)
        except ValueError:
            continue
    expected = {"int": "a whole number", "float": "a number", "bool": "true or false"}
    raise ConfigError(f"{parameter.name} must be {' or '.join(expected[name] for name in types)}.")
