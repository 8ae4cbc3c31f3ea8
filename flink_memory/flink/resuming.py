"""What `flink-memory run` keeps on disk, so that the same command can go on with an interrupted job.

A job's folder has a folder for each input that is under way, named by the input's content. That holds
`run.json` and the checkpoints.
"""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlparse

import filelock
import orjson

from flink_memory.errors import RestoreError, StoreError, StoreInUseError
from flink_memory.flink import config_keys
from flink_memory.memory.types.hashing import digest

#: The version of `run.json`, as written by this release. The store knows nothing of a run of format 1.
FORMAT = 2
_JOB_ID = "$internal.pipeline.job-id"


def checkpoint_folder(settings: dict[str, str]) -> str | None:
    """Where these Flink options put checkpoints. None is the JobManager's memory."""
    storage = settings.get(config_keys.CHECKPOINT_STORAGE) or settings.get(config_keys.OLD_CHECKPOINT_STORAGE)
    folder = settings.get(config_keys.CHECKPOINT_DIR) or settings.get(config_keys.OLD_CHECKPOINT_DIR)
    return None if storage == "jobmanager" else folder


def latest_checkpoint(folder: str) -> int | None:
    """The number of one start's last checkpoint. Flink writes its `_metadata` last, and in one step."""
    if path := _local(folder):
        complete = [file.parent.name for file in path.glob("chk-*/_metadata")]
    else:
        from flink_memory.flink import gateway

        complete = gateway.folders_with(folder, "_metadata")
    return max((int(name[4:]) for name in complete if name.startswith("chk-")), default=None)


def _local(folder: str) -> Path | None:
    place = urlparse(folder)
    return Path(unquote(place.path)).absolute() if place.scheme in ("", "file") else None


class JobFolder:
    """The runs of one job file on one store."""

    def __init__(self, job_file: Path, store: Path | None, identifier: str | None) -> None:
        name = digest(os.getuid(), str(job_file), str(store and store.resolve()), identifier)
        #: The same at every start of this job, because a checkpoint names its spool by its whole path.
        self.temporary = Path(tempfile.gettempdir(), f"flink-memory-{name}")
        base = job_file.parent / ".flink-memory"
        if not os.access(job_file.parent, os.W_OK):
            base = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "flink-memory")
        self.path = base / "runs" / name[:16]

    @contextmanager
    def run_of(self, input_id: str) -> Iterator[LocalRun]:
        """Hold the folder of one input."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.path.parent / ".gitignore").write_text("*\n")
        lock = self._lock(input_id)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StoreInUseError("This job is running on this input already. Stop that run first.") from None
        try:
            yield LocalRun(self.path / input_id)
        finally:
            lock.release()

    def drop_outdated(self, needed: Callable[[], Collection[str]]) -> None:
        """Delete the runs that later starts have taken over. `needed` gives the folders still in use."""
        runs = [LocalRun(file.parent) for file in self.path.glob("*/run.json")]
        runs = [run for run in runs if run.is_in_store and not self._is_held(run.folder.name)]
        try:
            starts = {Path(folder).name for folder in needed()} if runs else set()
        except StoreError:
            return  # The job has said what is wrong with the store, and the next run tidies up.
        for run in runs:
            if starts.isdisjoint(run.job_ids):
                run.discard()

    def clean_up(self) -> None:
        """Delete the spools and logs, a killed run's too, unless another run is using them."""
        if not any(self._is_held(lock.stem) for lock in self.path.glob("*.lock")):
            noted = (LocalRun(file.parent).temporary for file in self.path.glob("*/run.json"))
            for folder in {self.temporary, *filter(None, noted)}:
                shutil.rmtree(folder, ignore_errors=True)

    def _lock(self, input_id: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self.path / f"{input_id}.lock", blocking=False)

    def _is_held(self, input_id: str) -> bool:
        with suppress(filelock.Timeout), self._lock(input_id):
            return False
        return True


@dataclass
class _Saved:
    format: int = FORMAT
    #: In the name of each output file, so that the half-written ones of a killed process can be found.
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    #: A path in the run's temporary folder, which its checkpoints name if it reads files.
    spool: str | None = None
    #: The checkpoint folder of each start, oldest first.
    starts: list[str] = field(default_factory=list)
    #: The folders of the file sinks.
    sinks: list[str] = field(default_factory=list)


class LocalRun:
    """One pass over one input, through however many starts it takes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / "run.json"
        self._saved = _Saved()
        if self._file.exists():
            fields = orjson.loads(self._file.read_bytes())
            if (version := fields["format"]) > FORMAT:
                raise RestoreError(f"{self._file} has format {version}, from a later flink-memory. Upgrade.")
            self._saved = _Saved(**fields)

    @property
    def id(self) -> str:
        return self._saved.id

    @property
    def is_in_store(self) -> bool:
        """Whether it began with positions in its spool, and its starts noted in the store."""
        return self._saved.format > 1

    @property
    def job_ids(self) -> list[str]:
        return [Path(start).name for start in self._saved.starts]

    @property
    def temporary(self) -> Path | None:
        """The temporary folder of its first start. That differs from today's if TMPDIR has changed."""
        return Path(self._saved.spool).parent if self._saved.spool else None

    def checkpoint(self) -> str | None:
        """The latest that any start has completed."""
        found = ((start, latest_checkpoint(start)) for start in reversed(self._saved.starts))
        return next((f"{start}/chk-{number}" for start, number in found if number is not None), None)

    def settings(self, own: dict[str, str]) -> dict[str, str]:
        """The Flink options of a new start: the job file's `own`, and a place for its checkpoints."""
        folder = checkpoint_folder(own) or (self.folder / "checkpoints").as_uri()
        path = _local(folder)
        return (
            {_JOB_ID: secrets.token_hex(16)}
            | own
            | {config_keys.CHECKPOINT_DIR: f"file://{path}" if path else folder}
        )

    def start(self, settings: dict[str, str], scratch: Path, sinks: list[Path], *, restores: bool) -> None:
        """Note a start, whose temporary folder holds `scratch`. Unless it restores, it outdates the rest."""
        if not restores:
            self.discard()
        if path := _local(settings[config_keys.CHECKPOINT_DIR]):
            self._saved.starts.append(str(path / settings[_JOB_ID]))
        self._saved.spool = str(scratch)
        self._saved.sinks = sorted({*self._saved.sinks, *map(str, sinks)})
        self.folder.mkdir(exist_ok=True)
        if path:
            with suppress(OSError):  # Flink says what is wrong with the folder.
                (path / settings[_JOB_ID]).mkdir(mode=0o700, parents=True)
        with (draft := self._file.with_suffix(".new")).open("wb") as out:
            out.write(orjson.dumps(asdict(self._saved)))
            out.flush()
            os.fsync(out.fileno())
        draft.replace(self._file)

    def discard(self) -> None:
        """Delete the checkpoints, and the output files that no checkpoint came to publish."""
        self._file.unlink(missing_ok=True)
        for sink in self._saved.sinks:
            for unfinished in Path(sink).glob(f".part-{self.id}-*.inprogress.*"):
                unfinished.unlink()
        for folder in (*self._saved.starts, str(self.folder)):
            shutil.rmtree(folder, ignore_errors=True)
        self._saved = _Saved(id=self.id)
