"""The `init` command: the starting files of a new job."""

from __future__ import annotations

import json
import os
import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated

from typer import Argument

from flink_memory.cli.output import say
from flink_memory.errors import InputError

#: The `.txt` suffix keeps tools from taking it for a module of this package.
_TEMPLATES = ("job.yaml", "assistant.py.txt", "messages.jsonl")


def init(
    folder: Annotated[
        Path, Argument(metavar="FOLDER", help="Where to write. It is made if it does not exist.")
    ] = Path(),
) -> None:
    """Write the starting files of a job that needs no API key. No file is ever overwritten.

    Example: flink-memory init my-job
    """
    from flink_memory.config.schema import job_file_schema
    from flink_memory.stores.disk import require_room

    templates = resources.files("flink_memory.cli") / "templates"
    files = {folder / name.removesuffix(".txt"): (templates / name).read_bytes() for name in _TEMPLATES}
    files[folder / "job-file.schema.json"] = f"{json.dumps(job_file_schema(), indent=2)}\n".encode()

    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name a folder, or a path where one can be made.")
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise InputError(
            f"Nothing was written, because it would overwrite {', '.join(taken)}. "
            "Name another folder: flink-memory init FOLDER"
        )
    require_room(folder, 1 << 20)
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        with path.open("xb") as file:
            file.write(content)
        say(f"Wrote {path}")
    say(f"Run the job with: flink-memory run {shlex.quote(str(folder / 'job.yaml'))}")
