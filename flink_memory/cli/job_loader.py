"""Loads a job file and its input, for `run`, `submit` and `check`."""

from __future__ import annotations

import errno
from pathlib import Path
from typing import TYPE_CHECKING

from flink_memory.cli.options import JobOptions
from flink_memory.cli.output import note
from flink_memory.errors import ConfigError, DiskFullError

if TYPE_CHECKING:
    from flink_memory.config.job_file import JobFile
    from flink_memory.config.plan import Plan
    from flink_memory.flink.spool import Spool


def load(chosen: JobOptions, input: Path | None = None) -> tuple[JobFile, Plan]:
    from flink_memory.config.job_file import JobFile

    file = JobFile.load(
        chosen.job, store=chosen.store, model=chosen.model, input=input, encoding=chosen.encoding
    )
    plan = file.plan(chosen.agent)
    if plan.options.has_memory and plan.options.job_identifier is None:
        note("Warning: without agent.job-identifier, each fresh start has a memory of its own.", "yellow")
    return file, plan


def spooled(file: JobFile, plan: Plan, folder: Path) -> Spool | None:
    from flink_memory.flink import spool

    if file.source is None:
        raise ConfigError(
            f"{file.path} has no source. Add one, such as 'source: {{path: events.jsonl, key: user}}'."
        )
    if not file.file_sources:
        return None
    try:
        return spool.write(
            file.file_sources, folder, keep_malformed=plan.options.error_handling_strategy == "dead-letter"
        )
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise DiskFullError(
            f"The disk that holds {folder} is full, so the input cannot be copied there. Nothing was run."
        ) from None


def total(file: JobFile, spool: Spool | None) -> int | None:
    """How many records the job has, if all of them are in files."""
    return spool.records if spool and len(file.file_sources) == len(file.sources) else None


def is_bounded(file: JobFile) -> bool:
    """Whether the input is known to end. A table's may not."""
    return all(source in file.file_sources or getattr(source, "bounded", False) for source in file.sources)
