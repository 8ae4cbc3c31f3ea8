"""The docstrings of the public API, read as the API reference reads them."""

import ast
import logging
import re
import textwrap
from pathlib import Path

import griffe
import pytest

import flink_memory
import flink_memory.testing

#: What is public, besides the names that `flink_memory` and `flink_memory.testing` export.
ALSO_PUBLIC = [
    "integrations.flink_agents.FlinkMemoryResource",
    "metrics.Metrics",
    "stores.base.StoreInfo",
    "stores.chroma.chroma",
    "stores.embedded.EmbeddedQdrant",
    "stores.filters",
    "stores.point.Point",
    "stores.postgres.PostgresStore",
    "stores.qdrant.qdrant",
    "stores.server.QdrantServer",
]
#: Users are handed these and never construct them, so their constructors' arguments are not public.
HANDLES = {
    "AgentBuilder",
    "LongTermMemory",
    "MemorySet",
    "Metric",
    "MetricGroup",
    "SensoryMemory",
}
PACKAGE = griffe.load("flink_memory", search_paths=[Path(flink_memory.__file__).parent.parent])


def find(path):
    found = PACKAGE[path.removeprefix("flink_memory.")]
    return found.final_target if found.is_alias else found


def is_property(member):
    return member.is_attribute and "property" in member.labels


def is_internal(thing):
    return thing.docstring and thing.docstring.value.startswith("Internal")


def public_members(parent):
    return [
        member
        for member in parent.members.values()
        if not member.is_alias
        and not member.name.startswith("_")
        and not is_internal(member)
        and (member.is_class or member.is_function or is_property(member))
    ]


def reached_from(thing):
    """A class's members and bases, or the classes of ours that a function or property returns."""
    if thing.is_module:
        return public_members(thing)
    if thing.is_class:
        return [*public_members(thing), *(base for base in thing.mro() if not is_internal(base))]
    if not isinstance(thing.annotation, griffe.Expr):
        return []
    names = [part for part in thing.annotation.iterate(flat=True) if isinstance(part, griffe.ExprName)]
    ours = [find(name.canonical_path) for name in names if name.canonical_path.startswith("flink_memory.")]
    return [found for found in ours if found.is_class]


def public_api():
    exported = [
        getattr(module, name) for module in (flink_memory, flink_memory.testing) for name in module.__all__
    ]
    pending = [find(path) for path in (*ALSO_PUBLIC, *(f"{e.__module__}.{e.__qualname__}" for e in exported))]
    found = {}
    while pending:
        thing = pending.pop()
        if thing.path not in found:
            found[thing.path] = thing
            pending += reached_from(thing)
    return {path: found[path] for path in sorted(found) if not found[path].name.startswith("_")}


def inherits_its_docstring(member):
    bases = member.parent.mro() if member.parent.is_class and not member.is_class else []
    return any(member.name in base.members and base.members[member.name].docstring for base in bases)


def arguments_of(thing):
    if not (thing.is_class or thing.is_function):
        return set()
    return {parameter.name for parameter in thing.parameters} - {"self", "cls"}


def problems(thing):
    if not (thing.docstring and thing.docstring.value):
        return [] if inherits_its_docstring(thing) else ["no docstring"]
    sections = griffe.parse_google(thing.docstring, warn_unknown_params=False)

    def entries(*kinds):
        listed = [entry for section in sections if section.kind.value in kinds for entry in section.value]
        return [entry for entry in listed if entry.description.strip()]

    explained = {entry.name.lstrip("*") for entry in entries("parameters")}
    needed = arguments_of(thing)
    if thing.is_class and (thing.name in HANDLES or "__init__" not in thing.members):
        needed = set()
    elif "dataclass" in thing.labels:
        needed -= {entry.name for entry in entries("attributes")}
    found = [f"{name} is not explained" for name in sorted(needed - explained)]
    found += [f"{name} is not an argument" for name in sorted(explained - arguments_of(thing))]
    if (
        thing.is_function
        and str(thing.returns) not in ("None", "NoReturn")
        and not entries("returns", "yields")
    ):
        found.append("the result is not explained")
    for example in re.findall(r"^ *```python\n(.*?)^ *```", thing.docstring.value, re.DOTALL | re.MULTILINE):
        try:
            compile(textwrap.dedent(example), thing.path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        except SyntaxError:
            found.append("an example does not compile")
    return found


PUBLIC = public_api()


@pytest.mark.parametrize("path", PUBLIC)
def test_a_public_name_is_documented(path, caplog):
    with caplog.at_level(logging.WARNING):
        assert problems(PUBLIC[path]) == []
    assert caplog.messages == []  # The parser's own complaints, such as a wrong indentation.


def test_what_public_methods_return_is_public_too():
    names = {thing.name for thing in PUBLIC.values()}
    assert names >= HANDLES | {"KeyMemory", "ShortTermMemory", "Counter", "Matches", "Model", "Mem0"}


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        ("Do.\n\nArgs:\n    a: One.\n    **more: Others.\n\nReturns:\n    Two.", []),
        ("", ["no docstring"]),
        ("Do.\n\nArgs:\n    a: One.\n\nReturns:\n    Two.", ["more is not explained"]),
        (
            "Do.\n\nArgs:\n    a: One.\n    b: Gone.\n    **more: Others.\n\nReturns:\n    Two.",
            ["b is not an argument"],
        ),
        ("Do.\n\nArgs:\n    a: One.\n    **more: Others.", ["the result is not explained"]),
        (
            "Do.\n\nArgs:\n    a: One.\n    **more: Others.\n\nReturns:\n    Two.\n\n"
            "Example:\n    ```python\n    f(1\n    ```",
            ["an example does not compile"],
        ),
    ],
)
def test_each_kind_of_fault_is_found(docstring, expected):
    with griffe.temporary_visited_module(f"def f(a: int, **more: int) -> int:\n    {docstring!r}") as module:
        assert problems(module["f"]) == expected
