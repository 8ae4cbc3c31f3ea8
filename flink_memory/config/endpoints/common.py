"""What the sections of sources and of sinks share."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from flink_memory.config.fields import MAPPING, NAMES, Section, dashed, read_by
from flink_memory.config.yaml_file import Node

_NAME = re.compile(r"\w[\w.-]{0,99}")
_CREATE_TABLE = re.compile(r"(\s|--.*\n)*create\s+(temporary\s+)?table\s", re.IGNORECASE)
_FILESYSTEM = re.compile(r"'connector'\s*=\s*'filesystem'", re.IGNORECASE)
_RELATIVE_PATH = re.compile(r"('path'\s*=\s*')(?![\w+.-]+:|/)([^']+)(?=')")


def absolute(path: str | os.PathLike[str], folder: Path) -> Path:
    return Path(os.path.abspath(folder / os.path.expanduser(path)))


def flat(node: Node, prefix: str = "") -> dict[str, str]:
    """Nested or dotted settings, as Flink and Kafka take them: dotted keys with text values."""
    settings: dict[str, str] = {}
    for name, child in node.items().items():
        if child.is_mapping:
            found = flat(child, f"{prefix}{name}.")
        else:
            found = {} if child.is_empty else {prefix + name: ";".join(e.text() for e in child.elements())}
        if twice := found.keys() & settings.keys():
            raise child.error(f"{min(twice)!r} is set twice. Keep one.")
        settings |= found
    return settings


def names_in(node: Node) -> tuple[str, ...]:
    """A list of names, or names with commas between them."""
    names = [name.strip() for item in node.elements() for name in item.word().split(",") if name.strip()]
    if not names:
        raise node.error(f"{node.name} must not be empty.")
    return tuple(names)


def local_path(node: Node) -> str:
    if "://" in (path := node.word()):
        raise node.error("path must be on this machine, not a URL.")
    return path


class KafkaSection(Section):
    model_config = ConfigDict(alias_generator=dashed)

    bootstrap_servers: Annotated[str, read_by(lambda node: ",".join(names_in(node)), NAMES)]
    """The brokers, each as host:port, in a list or with commas between them."""
    properties: Annotated[dict[str, str], read_by(lambda node: flat(node.guarded()), MAPPING)] = Field(
        default={}, repr=False
    )
    """Settings for Kafka's client, nested or dotted."""


def kind_of(node: Node, section: type[Section]) -> str:
    """Whether the section has `path`, `kafka` or `table`. It must have just one."""
    given = node.fields(section.known_keys())
    kinds = [kind for kind in ("path", "kafka", "table") if kind in given]
    if len(kinds) != 1:
        raise node.error(f"{node.name} needs exactly one of 'path' and 'kafka', or else 'table'.")
    return kinds[0]


def by_name(node: Node | None) -> dict[str, Node]:
    """The entries of `sources:` or `sinks:`: a mapping by name, or a list in which each has a `name`."""
    if node is None:
        return {}
    listed = node.is_list or ("name" in node.items() and not node.items()["name"].is_mapping)
    found = {e.items()["name"].word(): e for e in node.named_elements()} if listed else node.items()
    for name, entry in found.items():
        if not entry.is_mapping or (name == "kafka" and "bootstrap-servers" in entry.items()):
            raise entry.error(f"Each entry of {node.name} needs a name. Did you mean '{node.name[:-1]}'?")
        if not _NAME.fullmatch(name):
            raise entry.error(f"The name {name!r} must be up to 100 letters, digits, dots, _ and -.")
        if "name" in entry.items() and entry.items()["name"].word() != name:
            raise entry.error(f"The entry {name!r} has a second name. Leave that out.")
    return found


def table_ddl(node: Node, folder: Path) -> str:
    """A CREATE TABLE statement, in which a relative path starts from `folder` like any other."""
    ddl = node.guarded().word().rstrip("; \t\r\n")
    if not _CREATE_TABLE.match(ddl):
        raise node.error("table must be one CREATE TABLE statement of Flink SQL.")
    if not _FILESYSTEM.search(ddl):
        return ddl
    return _RELATIVE_PATH.sub(lambda m: m[1] + str(absolute(m[2], folder)).replace("'", "''"), ddl)
