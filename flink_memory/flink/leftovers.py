"""Deletes the copies of a job's input that `submit` made for a job which did not finish."""

from __future__ import annotations

from pathlib import Path

from flink_memory.flink import spool
from flink_memory.runtime.standing.standing import Standing

#: Where `submit` puts spools by default, beside the job file.
SPOOLS = ".flink-memory"


def delete_spools(job_file: Path, job: str, standing: Standing) -> None:
    """Only while the job is stopped. Its next start makes the spool that it needs again."""
    folders = {job_file.parent / SPOOLS, *(Path(one.spool).parent for one in standing.passes if one.spool)}
    for folder in folders:
        for file in folder.glob(f"{spool.prefix(job)}*.spool"):
            file.unlink(missing_ok=True)
