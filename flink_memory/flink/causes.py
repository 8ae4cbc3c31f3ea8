"""From Flink's stack traces and logs to the cause of a failure."""

from __future__ import annotations

import re
from collections.abc import Callable

from flink_memory.errors import JobFailedError

_OURS = re.compile(r"(?:io\.flinkmemory\.runtime\.AgentFailure: )+(.*?)\r?\n\t(?:at|\.\.\.) ", re.DOTALL)
_CAUSE = re.compile(r"^Caused by: (.*?)\r?\n\t(?:at|\.\.\.) ", re.DOTALL | re.MULTILINE)
_CHECKPOINTS_FAILED = "Exceeded checkpoint tolerable failure threshold"
_STATE_CAP = "Size of the state is larger than the maximum permitted memory-backed state"

#: For a job whose checkpoints have nowhere to go but the JobManager's memory.
NO_CHECKPOINT_FOLDER = (
    "Flink then caps a subtask's state at 5 MB, which a few thousand records exceed, and the job fails. "
    "Set execution.checkpointing.dir under 'flink:', or in the cluster's config.yaml."
)


def failure(trace: str, log: Callable[[], str] = str, job: str = "") -> JobFailedError:
    """The error for a job's stack trace.

    Flink fails a job for its checkpoints without saying why. `log` gives the JobManager's log, which does,
    and `job` is the id to look for there.
    """
    cause = _root(trace)
    if _CHECKPOINTS_FAILED in cause:
        # An entry of the log is one line, and the lines of its stack trace, which start with no date.
        entries = re.findall(rf"Failed to trigger or complete checkpoint .*{job}.*\n((?:\D.*\n)+)", log())
        counted = [entry for entry in entries if "Checkpoint Coordinator is suspending" not in entry]
        if counted:
            cause = f"A checkpoint failed: {_root(counted[-1])}"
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
