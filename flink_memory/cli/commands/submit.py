"""The commands for a cluster."""

from __future__ import annotations

import functools
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flink_memory.api.resources import ResourceType
from flink_memory.cli import job_loader, options
from flink_memory.cli.output import counted, err, note, say
from flink_memory.cli.progress import Progress, conclude, counts_of
from flink_memory.errors import ConfigError, JobFailedError, StoreInUseError

if TYPE_CHECKING:
    from flink_memory.config.job_file import JobFile
    from flink_memory.config.plan import Plan
    from flink_memory.flink.cluster import Cluster
    from flink_memory.flink.spool import Spool
    from flink_memory.flink.starting import Starter
    from flink_memory.runtime.standing.standing import Pass


def submit(
    chosen: options.StartOptions,
    cluster: Annotated[
        str | None,
        Option(
            "--cluster",
            metavar="HOST:PORT",
            help="The address of Flink's REST API. Leave it out when Flink itself starts this command, as in "
            "application mode.",
        ),
    ] = None,
    wait: Annotated[
        bool | None,
        Option(
            "--wait/--detach",
            help="Stay until the job ends, or leave at once. By default: until it ends if its input does, "
            "and otherwise until it runs.",
            show_default=False,
        ),
    ] = None,
    spool: Annotated[
        Path | None,
        Option(
            "--spool",
            metavar="DIR",
            help="Where a file's records are put for the cluster, which must see it at the same path. "
            "Default: .flink-memory beside the job file.",
        ),
    ] = None,
    input: options.Input = None,
) -> None:
    """Submit the job to a cluster, and print its id. It goes on from where its memory stands.

    Example: flink-memory submit job.yaml --cluster localhost:8081
    """
    from flink_memory.flink import leftovers, preflight, versions
    from flink_memory.flink.cluster import Cluster
    from flink_memory.flink.starting import Starter

    if cluster is None and "PYFLINK_GATEWAY_PORT" not in os.environ:
        raise ConfigError("Say where to submit, as in --cluster localhost:8081.")
    flink = None if cluster is None else Cluster(cluster)
    file, plan = job_loader.load(chosen, input)
    settings = (flink.settings(file.flink) if flink else file.flink) | job_loader.restore_settings(chosen)
    preflight.java()
    preflight.jar()
    if flink:
        versions.check_cluster(flink.version())
    starter = Starter(file, plan, note, fresh=chosen.fresh, cluster=True)
    if flink:
        starter.before_takeover = functools.partial(_require_stopped, flink)
    folder = (spool or file.folder / leftovers.SPOOLS).absolute()
    spooled = job_loader.spooled(file, plan, folder, starter.known_files())
    with ExitStack() as unless_submitted:
        if spooled and all(one.spool != str(spooled.path) for one in starter.standing.passes):
            unless_submitted.callback(spooled.path.unlink, missing_ok=True)
        # Flink takes a program that submits nothing for a failure, and would start it again.
        if starter.has_nothing_to_do(spooled) and flink:
            return
        if flink:
            _warn(file, plan, settings, flink)
        job_id = _start(file, plan, settings, spooled, starter)
        unless_submitted.pop_all()
    say(job_id)
    if flink is None:
        return
    if spooled:
        reader = leftovers.note_reader(folder, plan.job, flink, job_id)
    note(f"Submitted: {flink.url}/#/job/running/{job_id}/overview")
    total, to_end = job_loader.total(file, spooled), bool(wait or job_loader.is_bounded(file))
    try:
        if wait is not False and _watch(flink, job_id, spooled, total, to_end=to_end):
            conclude(counts_of(flink.accumulators(job_id)), file.sink)
    finally:
        if spooled and not spooled.path.exists():
            reader.unlink(missing_ok=True)


def _require_stopped(flink: Cluster, last: Pass) -> None:
    """A start beside the last one would race with it for its checkpoints, and end it."""
    job_id = last.folders[0].rpartition("/")[2] if last.folders else None
    if job_id in flink.unfinished_jobs():
        raise StoreInUseError(
            f"This job's memory is being written by the job {job_id}. First: flink stop {job_id}"
        )


def prepare_cluster(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder.", show_default=False)],
    slots: Annotated[int, Option("--slots", min=1, help="Subtasks that a TaskManager can run.")] = 1,
    task_managers: Annotated[
        int | None,
        Option("--task-managers", min=1, help="TaskManagers to start. By default 4, or 1 with more slots."),
    ] = None,
) -> None:
    """Make a standalone Flink that is set up for agents, from the installed packages.

    Example: flink-memory prepare-cluster flink
    """
    from flink_memory.flink import home, preflight

    preflight.java()
    preflight.libpython()
    home.prepare(folder.absolute(), slots, task_managers or (4 if slots == 1 else 1))
    note(f"Start it with {folder / 'bin' / 'start-cluster.sh'}, and submit with --cluster 127.0.0.1:8081.")


def _warn(file: JobFile, plan: Plan, settings: dict[str, str], flink: Cluster) -> None:
    from flink_memory.flink.causes import NO_CHECKPOINT_FOLDER
    from flink_memory.flink.resuming import checkpoint_folder

    warnings = []
    if not checkpoint_folder(settings):
        warnings.append(f"neither the job nor the cluster has a checkpoint folder. {NO_CHECKPOINT_FOLDER}")
    if file.sink is None and file.agents and not plan.sinks:
        warnings.append("the job has no sink, so its outputs go to the TaskManagers' standard output.")
    parallelism = settings.get("parallelism.default", "1")
    if parallelism.isdecimal() and (free := flink.free_slots()) < int(parallelism):
        warnings.append(
            f"the job needs {counted(int(parallelism), 'slot')}, and the cluster has {free} free."
        )
    if parallelism.isdecimal() and (crowding := _crowding(int(parallelism), plan, flink.slots())):
        warnings.append(crowding)
    for warning in warnings:
        note(f"Warning: {warning}", "yellow")


def _crowding(parallelism: int, plan: Plan, slots: list[int]) -> str | None:
    """What is wrong with the way in which subtasks will share TaskManagers that have so many slots."""
    if parallelism == 1 or not slots:
        return None
    store = plan.resources.get((ResourceType.VECTOR_STORE, plan.options.vector_store or ""))
    if store and store.arguments.get("path") and max(slots) < parallelism:
        return (
            f"an embedded store needs all {parallelism} subtasks in one TaskManager, and none has so many "
            "slots. Use a store on a server, or set parallelism.default to 1."
        )
    if max(slots) > 1:
        return (
            f"a TaskManager has {max(slots)} slots, but its subtasks share one Python interpreter, and so "
            "one core. For more speed, use TaskManagers with one slot each, and a store on a server."
        )
    return None


def _start(
    file: JobFile, plan: Plan, settings: dict[str, str], spooled: Spool | None, starter: Starter
) -> str:
    from flink_memory.flink import gateway, job

    with tempfile.TemporaryDirectory(prefix="flink-memory-") as logs, gateway.plain_errors():
        os.environ.setdefault("FLINK_LOG_DIR", logs)
        return str(
            job.build(file, plan, settings, spooled, None, starter).execute_async(plan.name).get_job_id()
        )


def _watch(flink: Cluster, job_id: str, spooled: Spool | None, total: int | None, *, to_end: bool) -> bool:
    """Returns whether the job has finished. Leaving here never cancels it."""
    from flink_memory.flink.cluster import ENDED

    shown = None
    cause_of = functools.lru_cache(1)(functools.partial(_cause, flink, job_id, spooled))
    with err.status("Starting") as status:
        progress = Progress(status, total, "Ctrl-C leaves the job on the cluster.")
        while True:
            now = flink.progress(job_id)
            if spooled and now.state in ENDED:
                spooled.path.unlink(missing_ok=True)  # The next submission makes it again.
            if now.state == "FINISHED":
                return True
            cause = now.trace and cause_of(now.trace)
            if now.state in ("FAILED", "CANCELED"):
                problem = cause if cause and now.state == "FAILED" else "The job was cancelled."
                if checkpoint := flink.last_checkpoint(job_id):
                    problem += f"\nTo go on where it stopped, submit it with --from-savepoint {checkpoint}"
                raise JobFailedError(problem)
            if cause and now.state != "FAILING":
                if not to_end:
                    raise JobFailedError(
                        f"{cause}\nFlink keeps restarting it. To end it: flink cancel {job_id}"
                    )
                if cause != shown:
                    note(f"The job failed, and Flink restarts it: {cause}", "yellow")
                    shown = cause
            if now.started:
                if not to_end:
                    note("Running.")
                    return False
                progress.update(counts_of(flink.accumulators(job_id)))
            time.sleep(0.5)


def _cause(flink: Cluster, job_id: str, spooled: Spool | None, trace: str) -> str:
    from flink_memory.flink import causes

    cause = str(causes.failure(trace, flink.log, job_id))
    if spooled and spooled.path.name in cause:
        return (
            f"The cluster cannot read the input at {spooled.path}. Give --spool a folder that the JobManager "
            "and every TaskManager can read at the same path."
        )
    return cause + job_loader.advice_for(cause)
