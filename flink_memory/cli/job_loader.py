"""Loads a job file and its input, for `run`, `submit` and `check`."""

from __future__ import annotations

import errno
import os
from pathlib import Path
from typing import TYPE_CHECKING

from flink_memory.cli.options import JobOptions, StartOptions
from flink_memory.errors import ConfigError, DiskFullError
from flink_memory.flink import config_keys

if TYPE_CHECKING:
    from flink_memory.config.job_file import JobFile
    from flink_memory.config.plan import Plan
    from flink_memory.flink.known_files import KnownFiles
    from flink_memory.flink.spool import Spool


def load(chosen: JobOptions, input: Path | None = None) -> tuple[JobFile, Plan]:
    from flink_memory.config.job_file import JobFile

    file = JobFile.load(
        chosen.job, store=chosen.store, model=chosen.model, input=input, encoding=chosen.encoding
    )
    return file, file.plan(chosen.agent)


def spooled(file: JobFile, plan: Plan, folder: Path, known: KnownFiles | None = None) -> Spool | None:
    from flink_memory.flink import spool

    if file.source is None:
        raise ConfigError(
            f"{file.path} has no source. Add one, such as 'source: {{path: events.jsonl, key: user}}'."
        )
    if not file.file_sources:
        return None
    try:
        keep_malformed = plan.options.error_handling_strategy == "dead-letter"
        return spool.write(file.file_sources, folder, keep_malformed=keep_malformed, known=known)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise DiskFullError(
            f"The disk that holds {folder} is full, so the input cannot be copied there. Nothing was run."
        ) from None


def restore_settings(chosen: StartOptions) -> dict[str, str]:
    if not (path := chosen.from_savepoint):
        return {}
    return {config_keys.RESTORE_PATH: os.path.abspath(path) if os.path.exists(path) else path}


def advice_for(cause: str) -> str:
    """A line to add if Flink has refused a restore because the job has changed, and otherwise nothing."""
    if "Cannot map checkpoint" not in cause:
        return ""
    return (
        "\nIf you have changed a query, or taken a source or a sink out of the job, set "
        "execution.state-recovery.ignore-unclaimed-state: true under 'flink:' for one start. "
        "To start over instead, add --fresh."
    )


def total(file: JobFile, spool: Spool | None) -> int | None:
    """How many records the job has, if all of them are in files."""
    return spool.records if spool and len(file.file_sources) == len(file.sources) else None


def is_bounded(file: JobFile) -> bool:
    """Whether the input is known to end. A table's may not."""
    return all(source in file.file_sources or getattr(source, "bounded", False) for source in file.sources)
