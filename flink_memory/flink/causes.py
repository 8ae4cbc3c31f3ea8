"""From Flink's stack traces and logs to the cause of a failure."""

from __future__ import annotations

import re
from collections.abc import Callable

from flink_memory.errors import JobFailedError

_OURS = re.compile(r"(?:io\.flinkmemory\.runtime\.AgentFailure: )+(.*?)\r?\n\t(?:at|\.\.\.) ", re.DOTALL)
_CAUSE = re.compile(r"^Caused by: (.*?)\r?\n\t(?:at|\.\.\.) ", re.DOTALL | re.MULTILINE)
_CHECKPOINTS_FAILED = "Exceeded checkpoint tolerable failure threshold"
_TASK_MANAGER_ENDED = "The TaskExecutor is shutting down"
#: An entry of a log is one line, and the lines of its stack trace, which start with no date.
_TRACE = r".*\n((?:\D.*\n)+)"
_STATE_CAP = "Size of the state is larger than the maximum permitted memory-backed state"

#: For a job whose checkpoints have nowhere to go but the JobManager's memory.
NO_CHECKPOINT_FOLDER = (
    "Flink then caps a subtask's state at 5 MB, which a few thousand records exceed, and the job fails. "
    "Set execution.checkpointing.dir under 'flink:', or in the cluster's config.yaml."
)


def failure(trace: str, log: Callable[[], str] = str, job: str = "") -> JobFailedError:
    """The error for a job's stack trace.

    Flink does not say why checkpoints failed, nor why a task did whose sink then brought its TaskManager
    down. `log` gives the JobManager's log, which does, and `job` is the id to look for there.
    """
    cause = _root(trace)
    if _CHECKPOINTS_FAILED in cause:
        entries = re.findall(rf"Failed to trigger or complete checkpoint .*{job}{_TRACE}", log())
        counted = [entry for entry in entries if "Checkpoint Coordinator is suspending" not in entry]
        if counted:
            cause = f"A checkpoint failed: {_root(counted[-1])}"
    if _TASK_MANAGER_ENDED in cause:
        before, is_fatal, _ = log().partition("FATAL - exception in exception handler")
        if is_fatal and (entries := re.findall(rf"to FAILED with failure cause:{_TRACE}", before)):
            cause = _root(entries[-1])
    if _STATE_CAP in cause:
        cause = f"A checkpoint failed, because the job has no checkpoint folder. {NO_CHECKPOINT_FOLDER}"
    error = JobFailedError(cause)
    error.java_trace = trace
    return error


def _root(trace: str) -> str:
    found = (
        _OURS.findall(trace)
        or _CAUSE.findall(trace)
        or [re.split(r"\n\tat ", trace)[0].rpartition("\n: ")[2]]
    )
    return str(found[-1].strip())
