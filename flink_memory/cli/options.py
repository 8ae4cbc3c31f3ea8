"""The arguments and options that commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


class KeyKind(str, Enum):
    TEXT = "text"
    INT = "int"
    BOOL = "bool"
    BYTES = "bytes"
    UUID = "uuid"
    TUPLE = "tuple"


_WhereOption = functools.partial(Option, rich_help_panel="Which memory")

Job = Annotated[Path, Argument(metavar="JOB", help="The job's YAML file.", show_default=False)]
Store = Annotated[
    Path | None,
    _WhereOption(
        "--store", metavar="DIR", help="Use the embedded store in this folder, in place of the file's store."
    ),
]
Agent = Annotated[
    str | None, _WhereOption("--agent", metavar="NAME", help="The agent, if the file has several.")
]
Input = Annotated[
    Path | None,
    Option("--input", metavar="PATH", help="Read this file or folder (JSON Lines, CSV) as the source."),
]
Model = Annotated[
    str | None,
    Option("--model", metavar="NAME", help="Extract with this litellm model, such as openai/gpt-6-luna."),
]
Encoding = Annotated[
    str | None,
    Option("--encoding", metavar="NAME", help="The input file's encoding, such as cp1252. Default: UTF-8."),
]

Key = Annotated[str, Argument(metavar="KEY", help="Whose memory: a user, a device, an account.")]
Tenant = Annotated[
    str | None,
    Option("--tenant", metavar="NAME", help="All composite keys whose first part this is, in place of KEY."),
]
KeyType = Annotated[
    KeyKind | None,
    _WhereOption(
        "--key-type",
        metavar="TYPE",
        case_sensitive=False,
        help="text, int, bool, bytes (in hex), uuid or tuple (a JSON list). By default, what the store has.",
    ),
]
AsOf = Annotated[
    str | None, Option("--as-of", metavar="TIME", help="What held at this time, such as 2025-03-14 (UTC).")
]
Json = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]


@dataclass
class JobOptions:
    """The job that a command starts or checks."""

    job: Job
    model: Model = None
    store: Store = None
    agent: Agent = None
    encoding: Encoding = None


@dataclass
class StartOptions(JobOptions):
    fresh: Annotated[
        bool, Option("--fresh", help="Read the input from its start, even if the memory has read it before.")
    ] = False
    from_savepoint: Annotated[
        str | None,
        Option(
            "--from-savepoint", "-s", metavar="PATH", help="Go on from this savepoint or kept checkpoint."
        ),
    ] = None


@dataclass
class MemoryOptions:
    """The memory that a command opens."""

    job: Job
    store: Store = None
    agent: Agent = None
    job_identifier: Annotated[
        str | None, _WhereOption("--job-identifier", metavar="ID", help="Replaces agent.job-identifier.")
    ] = None


@dataclass
class SetOptions:
    """The key and the sets that a command works on."""

    set_name: Annotated[str | None, _WhereOption("--set", metavar="NAME", help="Only this set.")] = None
    shared: Annotated[
        bool, _WhereOption("--shared", help="The sets that all keys share, not the key's own.")
    ] = False
    key_type: KeyType = None


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is a dataclass, in place of that parameter.

    A group's arguments come before the command's own, and its options after, the first group's last.
    """
    parameters = inspect.signature(command, eval_str=True).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in parameters if is_dataclass(p.annotation)}
    shared = [p for group in reversed(groups.values()) for p in inspect.signature(group).parameters.values()]
    arguments = [p for p in shared if p.default is p.empty]
    own = [p for p in parameters if p.name not in groups]
    flat = [*arguments, *own, *(p for p in shared if p not in arguments)]

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    vars(expanded)["__signature__"] = inspect.Signature(flat)
    expanded.__annotations__ = {p.name: p.annotation for p in flat}
    return expanded
