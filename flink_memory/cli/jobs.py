"""The `check` command, and what it shares with the commands that start a job."""

from __future__ import annotations

import errno
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from flink_memory.cli import options
from flink_memory.cli.output import counted, harmless, note, out
from flink_memory.errors import ConfigError, DiskFullError, FlinkMemoryError

if TYPE_CHECKING:
    from flink_memory.config.job_file import JobFile
    from flink_memory.config.plan import Plan
    from flink_memory.flink.spool import Spool

Input = Annotated[
    Path | None,
    Option("--input", metavar="PATH", help="Read this file or folder (JSON Lines, CSV) as the source."),
]
Model = Annotated[
    str | None,
    Option("--model", metavar="NAME", help="Extract with this litellm model, such as openai/gpt-4o-mini."),
]

Encoding = Annotated[
    str | None,
    Option("--encoding", metavar="NAME", help="The input file's encoding, such as cp1252. Default: UTF-8."),
]


def check(
    job: options.Job,
    model: Model = None,
    store: options.Store = None,
    agent: options.Agent = None,
    encoding: Encoding = None,
) -> None:
    """Check the file, Java, libpython, the models, the store and the input. Nothing is downloaded or changed.

    Example: flink-memory check job.yaml
    """
    from flink_memory.cli import exits
    from flink_memory.config.endpoints import check_together
    from flink_memory.config.resources import Resources
    from flink_memory.flink import causes, connector, preflight
    from flink_memory.flink.resuming import checkpoint_folder
    from flink_memory.loop import wait
    from flink_memory.metrics import Metrics

    file, plan = load(job, store=store, model=model, input=None, agent=agent, encoding=encoding)
    resources = Resources(plan, Metrics())

    def models() -> str:
        found = preflight.models(plan, resources)
        downloads = [f"will download {line}" for model in found for line in model.downloads()]
        return "; ".join([", ".join(model.name for model in found) or "none", *downloads])

    def source() -> str:
        # A cluster may be what turns checkpoints on.
        check_together(file.source, file.sink, file.failures, checkpoints=True)
        with tempfile.TemporaryDirectory() as scratch:
            spool = spooled(file, plan, Path(scratch))
        return counted(spool.records, "record") if spool else "Kafka, which was not contacted"

    checks: dict[str, Callable[[], object]] = {
        "job file": lambda: f"agent {plan.name}, {counted(len(plan.actions), 'action')}",
        "Java": lambda: preflight.jar() and preflight.java(),
        "libpython": preflight.libpython,
        "models": models,
        "store": lambda: preflight.store(plan, resources),
        "input": source,
    }
    if _uses_kafka(file):
        checks["connector"] = lambda: connector.find() or f"will download {connector.ARTIFACT}"
    codes = []
    for name, probe in checks.items():
        try:
            out.print(harmless(f"ok      {name:<10} {probe()}"), soft_wrap=True)
        except FlinkMemoryError as error:
            out.print(harmless(f"FAILED  {name:<10} {error}"), style="red", soft_wrap=True)
            codes.append(exits.code_of(error))
    wait(resources.aclose())
    if "execution.checkpointing.interval" in file.flink and not checkpoint_folder(file.flink):
        note(
            "Warning: the job names no checkpoint folder. `run` makes one, but a cluster may have none. "
            + causes.NO_CHECKPOINT_FOLDER,
            "yellow",
        )
    if codes:
        raise Exit(codes[0])


def load(
    job: Path,
    *,
    store: Path | None,
    model: str | None,
    input: Path | None,
    agent: str | None,
    encoding: str | None,
) -> tuple[JobFile, Plan]:
    from flink_memory.config.job_file import JobFile

    file = JobFile.load(job, store=store, model=model, input=input, encoding=encoding)
    plan = file.plan(agent)
    if plan.options.has_memory and plan.options.job_identifier is None:
        note("Warning: without agent.job-identifier, each fresh start has a memory of its own.", "yellow")
    return file, plan


def spooled(file: JobFile, plan: Plan, folder: Path) -> Spool | None:
    from flink_memory.config.endpoints import FileSource
    from flink_memory.flink import spool

    if file.source is None:
        raise ConfigError(
            f"{file.path} has no source. Add one, such as 'source: {{path: events.jsonl, key: user}}'."
        )
    if not isinstance(file.source, FileSource):
        return None
    try:
        return spool.write(
            file.source, folder, keep_malformed=plan.options.error_handling_strategy == "dead-letter"
        )
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise DiskFullError(
            f"The disk that holds {folder} is full, so the input cannot be copied there. Nothing was run."
        ) from None


def is_bounded(file: JobFile) -> bool:
    return getattr(file.source, "bounded", True)


def _uses_kafka(file: JobFile) -> bool:
    return any(hasattr(endpoint, "bootstrap_servers") for endpoint in (file.source, file.sink, file.failures))
