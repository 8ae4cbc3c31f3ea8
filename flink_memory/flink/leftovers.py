"""Deletes the copies of a job's input that `submit` made for a job which did not finish.

A job that finishes deletes its own. Flink runs none of our code when one fails for good or is cancelled, so
`submit` leaves the job's address beside the spool, and a later command asks the cluster.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from flink_memory.errors import JobFailedError
from flink_memory.flink import spool
from flink_memory.flink.cluster import Cluster
from flink_memory.runtime.standing.standing import Standing

#: Where `submit` puts spools by default, beside the job file.
SPOOLS = ".flink-memory"


def note_reader(folder: Path, job: str, flink: Cluster, job_id: str) -> Path:
    """Say which Flink job is the last to read the job's spools in a folder. Returns the note's path."""
    note = _reader(folder, job)
    with suppress(OSError):  # The job runs all the same, and `forget` then names the spool that it leaves.
        note.write_text(f"{flink.url} {job_id}\n")
    return note


def delete_spools(job_file: Path, job: str, standing: Standing, *, stopped: bool) -> list[Path]:
    """Returns those that a job may still read. The user's word that it has `stopped` settles a doubt.

    A later start makes the spool that it needs again.
    """
    folders = {job_file.parent / SPOOLS, *(Path(one.spool).parent for one in standing.passes if one.spool)}
    kept = []
    for folder in folders:
        for file in folder.glob(f"{spool.prefix(job)}*.spool"):
            if _is_abandoned(file, _reader(folder, job), in_doubt=stopped):
                file.unlink(missing_ok=True)
            else:
                kept.append(file)
    return kept


def _reader(folder: Path, job: str) -> Path:
    return folder / f"{spool.prefix(job)}reader"


def _is_abandoned(file: Path, reader: Path, *, in_doubt: bool) -> bool:
    """A spool that is newer than the note is of another submission, which may be under way."""
    try:
        url, _, job_id = reader.read_text().strip().partition(" ")
        if file.stat().st_mtime > reader.stat().st_mtime:
            return in_doubt
        return job_id not in Cluster(url).unfinished_jobs()
    except (OSError, JobFailedError):
        return in_doubt
