"""The JSON Schema of the job file, for editors. Run this module to print it."""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from flink_memory.api.options import AgentConfigOptions, ConfigOption
from flink_memory.config.fields import BOOLEAN, COUNT
from flink_memory.config.layers import MEMORY
from flink_memory.config.layout import Job
from flink_memory.memory.types.settings import SetSettings

Schema = dict[str, Any]

_ATTRIBUTE = {
    "name": "What is learned, such as city.",
    "many": "Whether several values can hold at once. Otherwise the newest holds.",
    "pinned": "Whether its facts are pinned, so that they never expire and are never summarised.",
    "description": "Tells the chat model what the attribute means.",
    "claim": "What a value asserts, such as 'I drive a {}.'. A small model's judge checks it.",
}


class _Generator(GenerateJsonSchema):
    """Describes Python's types as YAML spells them, and alike in every version of pydantic."""

    def default_schema(self, schema: Any) -> Schema:
        # A key that can be left out can also be left empty.
        inner = self.generate_inner(schema["schema"])
        found = self.get_flattened_anyof([inner, {"type": "null"}])
        default = schema.get("default")
        return found | {"default": default} if isinstance(default, str | int) else found

    def bool_schema(self, schema: Any) -> Schema:
        return dict(BOOLEAN)

    def int_schema(self, schema: Any) -> Schema:
        return dict(COUNT)

    def timedelta_schema(self, schema: Any) -> Schema:
        return {"type": "string"}

    def literal_schema(self, schema: Any) -> Schema:
        return {"anyOf": [{"enum": schema["expected"]}, {"type": "string", "pattern": r"\$\{"}]}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def job_file_schema() -> Schema:
    """The JSON Schema of the job file, generated from the classes that check it.

    It knows keys and the forms of values. Only loading the file checks names, units, and keys that
    depend on each other.
    """
    job, sets = (TypeAdapter(top).json_schema(schema_generator=_Generator) for top in (Job, SetSettings))
    parts = job.pop("$defs") | sets.pop("$defs") | {"SetSettings": sets}
    _describe_options(parts)
    _describe_sets(parts)
    for name, part in {"": job, **parts}.items():
        part.pop("title", None)
        part.pop("description", None)
        part.setdefault("additionalProperties", False)
        if name not in ("Options", "MemoryOptions"):
            _allow_dash_or_underscore(part, f"#/$defs/{name}" if name else "#")
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "flink-memory job file",
        **job,
        "$defs": dict(sorted(parts.items())),
    }


def _ref(path: str) -> Schema:
    return {"$ref": f"#/$defs/{path}"}


def _describe_options(parts: Schema) -> None:
    """`Options` has dotted keys. Add the nested form, and the spellings of Apache Flink Agents."""
    options = parts["Options"]["properties"]
    for option in vars(AgentConfigOptions).values():
        if isinstance(option, ConfigOption) and option.default is not None:
            options[option.key]["default"] = option.default  # With its unit.
    memory = {key.removeprefix(f"{MEMORY}."): options.pop(key) for key in list(options) if "." in key}
    memory["sets"] = {
        "description": memory["sets"]["description"],
        "type": ["object", "null"],
        "additionalProperties": {"anyOf": [_ref("SetSettings"), {"type": "null"}]},
        "patternProperties": {r"\.": {}},
    }
    nested = {"anyOf": [_ref("MemoryOptions"), {"type": "null"}]}
    options[MEMORY] = nested | {"description": "Long-term memory: its models, its store and its sets."}
    memory["mem0"] = nested | {"description": "The same options, as Apache Flink Agents nests them."}
    memory["external-vector-store-name"] = memory["vector-store"] | {
        "description": "The same as vector-store."
    }
    parts["MemoryOptions"] = {
        "type": "object",
        "properties": memory,
        "patternProperties": {r"^(mem0|sets)\.": {}},
    }
    parts["Options"]["patternProperties"] = {rf"^{MEMORY}\.(mem0\.)?sets\.": {}} | {
        rf"^{MEMORY}\.(mem0\.)?{key}$": _ref(f"MemoryOptions/properties/{key}") for key in memory
    }


def _describe_sets(parts: Schema) -> None:
    """Add the forms that `SetSettings.from_options` converts."""
    options = parts["SetSettings"]["properties"]
    attribute = {"anyOf": [_ref("Attribute"), {"type": ["string", "null"]}]}
    forms = {
        "attributes": {"type": ["array", "object"], "items": attribute, "additionalProperties": attribute},
        "item_type": {"type": "string", "pattern": r"\$\{|^(str|ChatMessage)$"},
        "extract_after": {"anyOf": [_ref("ExtractAfter"), {"const": False}]},
        "redact": {"type": ["boolean", "string"]},
    }
    for name, form in forms.items():
        options[name]["anyOf"] = [form, {"type": "null"}]
    parts["SetSettings"]["patternProperties"] = {
        r"^(attributes|retention|compaction[-_]config|extract[-_]after)\.": {}
    }
    del parts["Attribute"]["required"]  # In a mapping, its name is its key.
    for name, found in parts["Attribute"]["properties"].items():
        found["description"] = _ATTRIBUTE[name]


def _allow_dash_or_underscore(part: Schema, path: str) -> None:
    """Editors offer the documented spelling of a key, and accept the other."""
    for key in part["properties"]:
        if (either := re.sub("[-_]", "[-_]", key)) != key:
            part.setdefault("patternProperties", {})[f"^{either}$"] = {"$ref": f"{path}/properties/{key}"}
            if key in part.get("required", ()):
                part["required"].remove(key)
                spellings = (key.replace("_", "-"), key.replace("-", "_"))
                part.setdefault("allOf", []).append({"anyOf": [{"required": [name]} for name in spellings]})


if __name__ == "__main__":
    print(json.dumps(job_file_schema(), indent=2))
