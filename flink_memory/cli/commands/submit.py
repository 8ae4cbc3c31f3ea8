"""The commands for a cluster."""

from __future__ import annotations

import functools
import os
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flink_memory.api.resources import ResourceType
from flink_memory.cli import job_loader, options
from flink_memory.cli.output import counted, err, note, say
from flink_memory.cli.progress import Progress, conclude, counts_of
from flink_memory.errors import ConfigError, JobFailedError
from flink_memory.flink import config_keys

if TYPE_CHECKING:
    from flink_memory.config.job_file import JobFile
    from flink_memory.config.plan import Plan
    from flink_memory.flink.cluster import Cluster
    from flink_memory.flink.spool import Spool


def submit(
    chosen: options.JobOptions,
    cluster: Annotated[
        str | None,
        Option(
            "--cluster",
            metavar="HOST:PORT",
            help="The address of Flink's REST API. Leave it out when Flink itself starts this command, as in "
            "application mode.",
        ),
    ] = None,
    from_savepoint: Annotated[
        str | None,
        Option(
            "--from-savepoint", "-s", metavar="PATH", help="Go on from this savepoint or kept checkpoint."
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
    """Submit the job to a cluster, and print its id.

    Example: flink-memory submit job.yaml --cluster localhost:8081
    """
    from flink_memory.flink import preflight, versions
    from flink_memory.flink.cluster import Cluster

    if cluster is None and "PYFLINK_GATEWAY_PORT" not in os.environ:
        raise ConfigError("Say where to submit, as in --cluster localhost:8081.")
    flink = None if cluster is None else Cluster(cluster)
    file, plan = job_loader.load(chosen, input)
    settings = flink.settings(file.flink) if flink else dict(file.flink)
    if from_savepoint:
        here = "://" not in from_savepoint and os.path.exists(from_savepoint)
        settings[config_keys.RESTORE_PATH] = os.path.abspath(from_savepoint) if here else from_savepoint
    preflight.java()
    preflight.jar()
    if flink:
        versions.check_cluster(flink.version())
    spooled = job_loader.spooled(file, plan, (spool or file.folder / ".flink-memory").absolute())
    if spooled and job_loader.total(file, spooled) == 0:
        spooled.path.unlink()
        note("The input has no records, so there is nothing to submit.")
        return
    if flink is None:
        say(_start(file, plan, settings, spooled))
        return
    _warn(file, plan, settings, flink)
    job_id = _start(file, plan, settings, spooled)
    say(job_id)
    note(f"Submitted: {flink.url}/#/job/running/{job_id}/overview")
    total, to_end = job_loader.total(file, spooled), bool(wait or job_loader.is_bounded(file))
    if wait is not False and _watch(flink, job_id, spooled, total, to_end=to_end):
        if spooled:
            spooled.path.unlink(missing_ok=True)
        conclude(counts_of(flink.accumulators(job_id)), file.sink)
    elif spooled:
        note(f"The cluster reads the input from {spooled.path}. Delete that once the job has finished.")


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
    if config_keys.CHECKPOINT_INTERVAL not in settings:
        warnings.append(
            f"without flink.{config_keys.CHECKPOINT_INTERVAL}, the job cannot recover from a failure."
        )
    elif not checkpoint_folder(flink.config | settings):
        warnings.append(f"neither the job nor the cluster has a checkpoint folder. {NO_CHECKPOINT_FOLDER}")
    if file.sink is None and file.agents and not plan.sinks:
        warnings.append("the job has no sink, so its outputs go to the TaskManagers' standard output.")
    if file.failures is None and plan.options.error_handling_strategy == "dead-letter":
        warnings.append(
            "the job has no 'failures:', so failed records go to the TaskManagers' standard output."
        )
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
            "slots. Give the store the url of a Qdrant server, or set parallelism.default to 1."
        )
    if max(slots) > 1:
        return (
            f"a TaskManager has {max(slots)} slots, but its subtasks share one Python interpreter, and so "
            "one core. For more speed, use TaskManagers with one slot each, and a Qdrant server."
        )
    return None


def _start(file: JobFile, plan: Plan, settings: dict[str, str], spooled: Spool | None) -> str:
    from flink_memory.flink import gateway, job
    from flink_memory.flink.connectors import kafka

    with tempfile.TemporaryDirectory(prefix="flink-memory-") as logs, gateway.plain_errors():
        os.environ.setdefault("FLINK_LOG_DIR", logs)
        env = job.build(file, plan, settings, spooled, None)
        try:
            job.probe(env, file)
        except kafka.UnreachableError as error:
            note(f"Warning: {error} The cluster may reach it all the same.", "yellow")
        return str(env.execute_async(plan.name).get_job_id())


def _watch(flink: Cluster, job_id: str, spooled: Spool | None, total: int | None, *, to_end: bool) -> bool:
    """Returns whether the job has finished. Leaving here never cancels it."""
    shown = None
    cause_of = functools.lru_cache(1)(functools.partial(_cause, flink, job_id, spooled))
    with err.status("Starting") as status:
        progress = Progress(status, total, "Ctrl-C leaves the job on the cluster.")
        while (now := flink.progress(job_id)).state != "FINISHED":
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
    return True


def _cause(flink: Cluster, job_id: str, spooled: Spool | None, trace: str) -> str:
    from flink_memory.flink import causes

    cause = str(causes.failure(trace, flink.log, job_id))
    if spooled and spooled.path.name in cause:
        return (
            f"The cluster cannot read the input at {spooled.path}. Give --spool a folder that the JobManager "
            "and every TaskManager can read at the same path."
        )
    return cause
