"""The field types of the models that check options and job files, and the base class of a file's sections.

A field type pairs a reader from `values` with its JSON Schema. pydantic's own types would read other
spellings: a bare number as seconds, a kb as 1,000 bytes, and `t` as true.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    GetPydanticSchema,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import core_schema

from flink_memory.config import values
from flink_memory.config.yaml_file import Node

S = TypeVar("S", bound="Section")

#: A single value is read as it was typed, so `007` and `true` are text too.
TEXT = {"type": ["string", "number", "boolean"]}
BOOLEAN = {
    "type": ["boolean", "string"],
    "pattern": r"\$\{|^([Yy]es|YES|[Nn]o|NO|[Oo](n|ff)|ON|OFF|true|false)$",
}
COUNT = {"type": ["integer", "string"], "pattern": r"\$\{|^\d+$"}
NAMES = {"type": ["array", "string"], "items": TEXT, "minItems": 1}
MAPPING = {"type": "object"}


def read_by(read: Callable[[Any], Any], shape: Any) -> GetPydanticSchema:
    """Marks a field that `read` checks and converts. `shape`, a JSON Schema or a type, is for editors."""
    if isinstance(shape, dict):
        shape = Annotated[Any, WithJsonSchema(shape)]
    return GetPydanticSchema(
        lambda _, handler: core_schema.no_info_wrap_validator_function(
            lambda given, _: read(given), handler.generate_schema(shape)
        )
    )


def deferred(shape: Any) -> GetPydanticSchema:
    """Marks a field that keeps its node, so that its variables need to be set only if it is used."""
    return read_by(lambda node: node, shape)


def single(read: Callable[[Any], Any], shape: Any = TEXT) -> GetPydanticSchema:
    """Marks a field with a single value, from a file or from code."""
    return read_by(lambda given: given.read(read) if isinstance(given, Node) else read(given), shape)


def choice(*words: str) -> GetPydanticSchema:
    """Marks a field with one of these words, which may also be in capitals or have '_' for '-'."""
    spellings = "|".join([*words, *map(str.upper, words)]).replace("-", "[-_]")
    others = {"type": "string", "pattern": rf"\$\{{|^({spellings})$"}
    return single(values.one_of(*words), {"anyOf": [{"enum": list(words)}, others]})


Text = Annotated[str, single(values.text)]
Boolean = Annotated[bool, single(values.boolean, BOOLEAN)]
Count = Annotated[int, single(values.count(0), COUNT | {"minimum": 0})]
PositiveCount = Annotated[int, single(values.count(1), COUNT | {"minimum": 1})]
Duration = Annotated[float, single(values.duration, {"anyOf": [{"type": "string"}, {"const": 0}]})]
Timeout = Annotated[float, single(values.timeout, {"type": "string"})]
Size = Annotated[int, single(values.size, {"type": ["string", "integer"]})]


def dashed(name: str) -> str:
    return name.replace("_", "-")


def first_error(errors: ValidationError) -> tuple[str, Exception]:
    """The key and the reader's own error. pydantic's message would quote the value, which may be a secret."""
    first = errors.errors()[0]
    return str(first["loc"][0]) if first["loc"] else "", first["ctx"]["error"]


class Section(BaseModel):
    """A mapping in a job file. Its fields are its keys, and their docstrings are shown by editors."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    _node: Node
    _given: dict[str, Node]

    @classmethod
    def read(cls: type[S], node: Node, skip: Collection[str] = ()) -> S:
        """The checked section. The keys in `skip` are allowed, but their values are not read."""
        try:
            return cls.model_validate(node, context={"skip": skip})
        except ValidationError as errors:
            raise first_error(errors)[1] from None

    @classmethod
    def known_keys(cls) -> dict[str, bool]:
        """Each key, and whether it is required."""
        return {field.alias or name: field.is_required() for name, field in cls.model_fields.items()}

    @model_validator(mode="wrap")
    @classmethod
    def _from_node(cls, node: Any, handler: Any, info: Any) -> Any:
        known = cls.known_keys()
        takes_others = cls.model_config["extra"] == "allow"
        others = [key.replace("-", "_") for key in node.items() if takes_others]
        given = node.fields([*known, *others], [key for key, required in known.items() if required])
        wanted = (given.keys() & known).difference(info.context["skip"])
        section = handler({key: given[key] for key in wanted})
        section._node, section._given = node, given
        return section

    @property
    def node(self) -> Node:
        """The section's place in the file."""
        return self._node

    @property
    def given(self) -> dict[str, Node]:
        """The nodes of the keys that have a value."""
        return self._given
