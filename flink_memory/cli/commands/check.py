"""`check`: whether a job could start, found without starting it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from flink_memory.cli import options
from flink_memory.cli.job_loader import load, spooled
from flink_memory.cli.output import counted, harmless, note, out
from flink_memory.errors import FlinkMemoryError
from flink_memory.flink import config_keys


def check(
    chosen: options.JobOptions,
    call: Annotated[
        bool,
        Option(
            "--models", help="Also call each model and store once. This may download models, or cost money."
        ),
    ] = False,
) -> None:
    """Check the file, Java, libpython, the models, the store and the input. Nothing is changed.

    Example: flink-memory check job.yaml --models
    """
    from flink_memory.cli import exits
    from flink_memory.cli.probes import probes
    from flink_memory.config.endpoints import TableSink, TableSource, uses_kafka
    from flink_memory.config.resources import Resources
    from flink_memory.flink import causes, connector, preflight
    from flink_memory.flink.resuming import checkpoint_folder
    from flink_memory.loop import wait
    from flink_memory.metrics import Metrics

    file, plan = load(chosen)
    resources = Resources(plan, Metrics())

    def models() -> str:
        found = preflight.models(plan, resources)
        downloads = [f"will download {line}" for model in found for line in model.downloads()]
        return "; ".join([", ".join(model.name for model in found) or "none", *downloads])

    def source() -> str:
        with tempfile.TemporaryDirectory() as scratch:
            spool = spooled(file, plan, Path(scratch))
        found = [counted(spool.records, "record")] if spool else []
        found += [
            f"{'a table' if isinstance(source, TableSource) else 'Kafka'}, which was not contacted"
            for source in file.sources
            if source not in file.file_sources
        ]
        return "; ".join(dict.fromkeys(found))

    def tables() -> str:
        from flink_memory.flink import gateway, job
        from flink_memory.flink.spool import Spool

        with tempfile.TemporaryDirectory() as scratch, gateway.plain_errors():
            os.environ.setdefault("FLINK_LOG_DIR", scratch)
            spool = Spool(Path(scratch, "spool")) if file.file_sources else None
            job.build(file, plan, file.flink, spool, None, None)
        return "Flink accepts their SQL"

    checks: dict[str, Callable[[], object]] = {
        "job file": lambda: f"agent {plan.name}, {counted(len(plan.actions), 'action')}",
        "Java": lambda: preflight.jar() and preflight.java(),
        "libpython": preflight.libpython,
        "models": models,
        "store": lambda: preflight.store(plan, resources),
        "input": source,
    }
    endpoints = [*file.sources, *file.all_sinks.values()]
    if any(map(uses_kafka, endpoints)):
        checks["connector"] = lambda: connector.find() or f"will download {connector.ARTIFACT}"
    if any(isinstance(endpoint, TableSource | TableSink) for endpoint in endpoints):
        checks["tables"] = tables
    codes: dict[str, int] = {}
    for name, probe in [*checks.items(), *(probes(plan, resources) if call else ())]:
        try:
            out.print(harmless(f"ok      {name:<10} {probe()}"), soft_wrap=True)
        except FlinkMemoryError as error:
            cause = "As above." if str(error) in codes else error
            out.print(harmless(f"FAILED  {name:<10} {cause}"), style="red", soft_wrap=True)
            codes[str(error)] = exits.code_of(error)
    wait(resources.aclose())
    if config_keys.CHECKPOINT_INTERVAL in file.flink and not checkpoint_folder(file.flink):
        note(
            "Warning: the job names no checkpoint folder. `run` makes one, but a cluster may have none. "
            + causes.NO_CHECKPOINT_FOLDER,
            "yellow",
        )
    if codes:
        raise Exit(next(iter(codes.values())))
