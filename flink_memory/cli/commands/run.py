"""The `run` command: a job on a local Flink, from its start or from where it was interrupted."""

from __future__ import annotations

import os
import shutil
import signal
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from flink_memory.cli import job_loader, options
from flink_memory.cli.output import err, note
from flink_memory.cli.progress import Progress, conclude
from flink_memory.errors import DiskFullError, JobFailedError
from flink_memory.flink import config_keys

if TYPE_CHECKING:
    from flink_memory.config.job_file import JobFile
    from flink_memory.config.plan import Plan
    from flink_memory.flink.resuming import LocalRun
    from flink_memory.flink.spool import Spool
    from flink_memory.flink.starting import Starter


def run(chosen: options.StartOptions, input: options.Input = None) -> None:
    """Run the job on a local Flink. It goes on from where its memory stands.

    Example: flink-memory run job.yaml --input chats.csv --model openai/gpt-6-luna
    """
    from flink_memory.flink import preflight
    from flink_memory.flink.resuming import JobFolder
    from flink_memory.flink.starting import Starter, standing_of
    from flink_memory.memory.types.hashing import digest

    file, plan = job_loader.load(chosen, input)
    preflight.java()
    preflight.jar()
    found = preflight.local_job(plan)
    folder = JobFolder(file.path, chosen.store, plan.options.job_identifier)
    written = [*found.folders, folder.path, folder.temporary, *_sink_folders(file)]
    _require_room(written)
    with ExitStack() as cleanup:
        with suppress(ValueError):  # Only the main thread gets signals.
            usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
            cleanup.callback(signal.signal, signal.SIGTERM, usual)
        cleanup.callback(folder.clean_up)
        starter = Starter(file, plan, note, fresh=chosen.fresh, cluster=False)
        spool = job_loader.spooled(file, plan, folder.temporary, starter.known_files())
        if starter.has_nothing_to_do(spool):
            return
        if plan.options.has_memory:
            cleanup.callback(folder.drop_outdated, lambda: standing_of(plan).folders)
        local = cleanup.enter_context(folder.run_of(digest(plan.name, *_inputs(file, spool), size=8)))
        if found.store_is_new:
            local.discard()
        if not chosen.fresh and not (plan.options.has_memory and local.is_in_store):
            starter.local_checkpoint = local.checkpoint()
        temporary = local.temporary or folder.temporary
        temporary.mkdir(mode=0o700, parents=True, exist_ok=True)
        if spool:
            if starter.local_checkpoint and plan.options.has_memory:
                spool.drop_positions()
            spool.path = Path(shutil.move(spool.path, temporary / spool.path.name))
            cleanup.callback(spool.path.unlink, missing_ok=True)
        for download in found.downloads:
            note(f"Downloading {download}")
        if found.downloads:
            preflight.download(plan)  # Here, where a progress bar can be seen, and not inside Flink.
        scratch = cleanup.enter_context(
            tempfile.TemporaryDirectory(dir=temporary, ignore_cleanup_errors=True)
        )
        settings = local.settings(file.flink) | job_loader.restore_settings(chosen)
        counts = _execute(file, plan, spool, starter, local, settings, Path(scratch), written, found.models)
        local.discard()
    conclude(counts, file.sink)


def _execute(
    file: JobFile,
    plan: Plan,
    spool: Spool | None,
    starter: Starter,
    local: LocalRun,
    settings: dict[str, str],
    scratch: Path,
    written: list[Path],
    models: bytes,
) -> Counter[str]:
    """`written` are the folders that the job writes to."""
    os.environ.setdefault("FLINK_LOG_DIR", str(scratch))
    # The job has no Python operators, so PyFlink need not start its in-process worker for them.
    os.environ.setdefault("_python_worker_execution_mode", "process")
    # Python sets the pace, so the JVM need neither grow its heap to collect less often, nor spend seconds of
    # the start on its optimising compiler. The heap's size is no cap.
    os.environ.setdefault("JVM_ARGS", "-Xms64m -Xmn32m -XX:GCTimeRatio=3 -XX:TieredStopAtLevel=1")
    try:
        with err.status("Starting Flink and loading the models") as status:
            from flink_memory.cli.live_output import follow
            from flink_memory.flink import gateway
            from flink_memory.flink.job import build
            from flink_memory.flink.sinks import Terminal

            settings = _local_defaults(file.flink, scratch) | settings
            terminal = Terminal(scratch / "outputs", scratch / "failures")
            with gateway.plain_errors():
                env = build(file, plan, settings, spool, terminal, starter, f"part-{local.id}", models)
                local.start(settings, scratch, _sink_folders(file), restores=bool(starter.restores))
                progress = Progress(status, job_loader.total(file, spool))
                return follow(
                    env.execute_async(plan.name), terminal, status, progress, lambda: _require_room(written)
                )
    except KeyboardInterrupt:
        if local.checkpoint():
            note("Interrupted. The same command goes on from the last checkpoint.")
        raise
    except JobFailedError as error:
        if "No space left on device" in str(error):
            _require_room(written)
        if str(error).startswith("The disk that holds"):
            raise DiskFullError(error) from None
        if starter.restores and (advice := job_loader.advice_for(str(error))):
            raise JobFailedError(f"{error}{advice}") from None
        raise


def _local_defaults(own: dict[str, str], scratch: Path) -> dict[str, str]:
    # Progress travels with the heartbeats. A process that is busy or suspended is not a dead one.
    defaults = {"heartbeat.interval": "1 s", "heartbeat.timeout": "1 d", "io.tmp.dirs": str(scratch)}
    if not any("restart-strategy" in key for key in own):
        # Flink's own default would restart for ever, on a terminal that shows nothing of it.
        restarts = "3" if config_keys.CHECKPOINT_INTERVAL in own else "0"
        defaults |= {
            "restart-strategy.type": "fixed-delay",
            "restart-strategy.fixed-delay.attempts": restarts,
        }
    return defaults


def _sink_folders(file: JobFile) -> list[Path]:
    return [path for sink in file.all_sinks.values() if (path := getattr(sink, "path", None))]


def _require_room(folders: list[Path]) -> None:
    from flink_memory.stores.disk import require_room

    for folder in folders:
        require_room(folder)


def _inputs(file: JobFile, spool: Spool | None) -> list[str | list[str]]:
    """What the sources must keep the same for an interrupted run to be resumed."""
    names = ("ddl", "bootstrap_servers", "topics", "group", "start", "bounded", "key", "time")
    streams = [source for source in file.sources if source not in file.file_sources]
    inputs: list[str | list[str]] = [spool.id] if spool else []
    return inputs + [[str(getattr(source, n)) for n in names if hasattr(source, n)] for source in streams]
