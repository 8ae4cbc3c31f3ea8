"""The `run` command: a job on a local Flink, from its start or from where it was interrupted."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from contextlib import ExitStack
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
    from flink_memory.flink.resuming import JobFolder, LocalRun
    from flink_memory.flink.spool import Spool


def run(chosen: options.RunOptions, input: options.Input = None) -> None:
    """Run the job on a local Flink. After an interruption, the same command goes on where it stopped.

    Example: flink-memory run job.yaml --input chats.csv --model openai/gpt-6-luna
    """
    from flink_memory.flink import preflight
    from flink_memory.flink.resuming import JobFolder
    from flink_memory.memory.types.hashing import digest

    file, plan = job_loader.load(chosen, input)
    preflight.java()
    preflight.jar()
    found = preflight.local_job(plan)
    folder = JobFolder(file.path, chosen.store, plan.options.job_identifier)
    written = [*found.folders, folder.path, folder.temporary, *_sink_folders(file)]
    _require_room(written)
    with ExitStack() as cleanup:
        cleanup.callback(folder.clean_up)
        spool = job_loader.spooled(file, plan, folder.temporary)
        if job_loader.total(file, spool) == 0:
            note("The input has no records, so there is nothing to run.")
            return
        input_id = digest(plan.name, *_inputs(file, spool), size=8)
        local = cleanup.enter_context(folder.run_of(input_id, bounded=job_loader.is_bounded(file)))
        if not _choose_start(folder, local, fresh=chosen.fresh, store_is_new=found.store_is_new):
            return
        if spool:
            spool.path = local.place_spool(spool.path)
            cleanup.callback(spool.path.unlink, missing_ok=True)
        for download in found.downloads:
            note(f"Downloading {download}")
        if found.downloads:
            preflight.download(plan)  # Here, where a progress bar can be seen, and not inside Flink.
        folder.temporary.mkdir(mode=0o700, exist_ok=True)
        scratch = Path(
            cleanup.enter_context(
                tempfile.TemporaryDirectory(dir=folder.temporary, ignore_cleanup_errors=True)
            )
        )
        counts = _execute(file, plan, spool, local, scratch, written, found.models)
        local.finish()
    conclude(counts, file.sink)


def _choose_start(folder: JobFolder, local: LocalRun, *, fresh: bool, store_is_new: bool) -> bool:
    """Decide where this start begins, and say so. Returns False if nothing is left to do."""
    outdated = folder.drop_others()
    if store_is_new:
        folder.forget_finished()
        local.discard()
    elif local.reached_its_end and not fresh:
        local.finish()
        note("The interrupted run had reached the end of this input. Nothing is left to do.")
        return False
    elif (checkpoint := local.checkpoint()) and not fresh:
        note(
            f"Resuming the interrupted run from its checkpoint {checkpoint.name[4:]}. "
            "To start over instead, add --fresh."
        )
    else:
        if checkpoint:
            note("Starting over. What the interrupted run stored stays, and its records run again.", "yellow")
        elif local.finished_before:
            note(
                "Warning: this input has been run to its end before. Its records run again as new, "
                "and can add their memories and outputs twice.",
                "yellow",
            )
        elif outdated:
            note(
                "Warning: an earlier run was interrupted, but its input differs from this one, so this run "
                "starts at the first record. What that run stored stays.",
                "yellow",
            )
        local.discard()
    return True


def _execute(
    file: JobFile,
    plan: Plan,
    spool: Spool | None,
    local: LocalRun,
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
    restores = local.checkpoint() is not None
    try:
        with err.status("Starting Flink and loading the models") as status:
            from flink_memory.cli.live_output import follow
            from flink_memory.flink import gateway
            from flink_memory.flink.job import Terminal, build, probe

            settings = _local_defaults(file.flink, scratch) | local.start(file.flink, _sink_folders(file))
            terminal = Terminal(scratch / "outputs", scratch / "failures")
            with gateway.plain_errors():
                env = build(file, plan, settings, spool, terminal, f"part-{local.id}", models)
                probe(env, file)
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
        if restores and ("restore" in str(error).lower() or "Cannot map checkpoint" in str(error)):
            raise JobFailedError(f"{error}\nTo start over instead, add --fresh.") from None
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
    inputs: list[str | list[str]] = [spool.path.stem] if spool else []
    return inputs + [[str(getattr(source, n)) for n in names if hasattr(source, n)] for source in streams]
