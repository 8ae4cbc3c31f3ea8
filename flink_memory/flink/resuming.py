"""What `flink-memory run` keeps on disk, so that the same command can go on with an interrupted job.

A job's folder has a folder for each input that is under way, named by the input's content, and an empty
file for each input that was run to its end. An input's folder holds `run.json` and the checkpoints.
"""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlparse

import filelock
import orjson

from flink_memory.errors import RestoreError, StoreInUseError
from flink_memory.flink import config_keys
from flink_memory.memory.types.hashing import digest

#: The version of `run.json`, as written by this release.
FORMAT = 1
_JOB_ID = "$internal.pipeline.job-id"


def checkpoint_folder(settings: dict[str, str]) -> str | None:
    """Where these Flink options put checkpoints. None is the JobManager's memory."""
    storage = settings.get(config_keys.CHECKPOINT_STORAGE) or settings.get(config_keys.OLD_CHECKPOINT_STORAGE)
    folder = settings.get(config_keys.CHECKPOINT_DIR) or settings.get(config_keys.OLD_CHECKPOINT_DIR)
    return None if storage == "jobmanager" else folder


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
    def run_of(self, input_id: str, *, bounded: bool) -> Iterator[LocalRun]:
        """Hold the folder of one input."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.path.parent / ".gitignore").write_text("*\n")
        lock = self._lock(input_id)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StoreInUseError("This job is running on this input already. Stop that run first.") from None
        try:
            yield LocalRun(self.path / input_id, bounded)
        finally:
            lock.release()

    def drop_others(self) -> int:
        """Delete the interrupted runs that nobody holds, which a new start outdates. Returns how many."""
        dropped = [run.parent for run in self.path.glob("*/run.json") if not self._is_held(run.parent.name)]
        for folder in dropped:
            LocalRun(folder, bounded=True).discard()
        return len(dropped)

    def forget_finished(self) -> None:
        for marker in self.path.glob("*.finished"):
            marker.unlink()

    def clean_up(self) -> None:
        """Delete the spools and logs, a killed run's too, unless another run is using them."""
        if not any(self._is_held(lock.stem) for lock in self.path.glob("*.lock")):
            shutil.rmtree(self.temporary, ignore_errors=True)

    def _lock(self, input_id: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self.path / f"{input_id}.lock", blocking=False)

    def _is_held(self, input_id: str) -> bool:
        with suppress(filelock.Timeout), self._lock(input_id):
            return False
        return True


@dataclass
class _Saved:
    #: In the name of each output file, so that the half-written ones of a killed process can be found.
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    spool: str | None = None
    #: The checkpoint folder of each start, oldest first.
    starts: list[str] = field(default_factory=list)
    #: The folders of the file sinks.
    sinks: list[str] = field(default_factory=list)


class LocalRun:
    """One pass over one input, through however many starts it takes."""

    def __init__(self, folder: Path, bounded: bool) -> None:
        self.folder = folder
        self._bounded = bounded
        self._file = folder / "run.json"
        self._finished = folder.with_suffix(".finished")
        self._saved = _Saved()
        if self._file.exists():
            fields = orjson.loads(self._file.read_bytes())
            if (version := fields.pop("format")) > FORMAT:
                raise RestoreError(f"{self._file} has format {version}, from a later flink-memory. Upgrade.")
            self._saved = _Saved(**fields)

    @property
    def id(self) -> str:
        return self._saved.id

    @property
    def interrupted(self) -> bool:
        return bool(self._saved.starts)

    @property
    def finished_before(self) -> bool:
        return self._finished.exists()

    @property
    def reached_its_end(self) -> bool:
        """Whether Flink finished the last start, and deleted its checkpoints, before `finish` was called."""
        if not self.interrupted or not self._bounded or _latest_checkpoint(self._saved.starts[-1]):
            return False
        ended = [marker.name for marker in self._markers(self._saved.starts[-1]).glob("*-of-*")]
        return bool(ended) and len(ended) == int(ended[0].rpartition("-")[2])

    def checkpoint(self) -> Path | None:
        """The latest that any start has completed."""
        return next(filter(None, map(_latest_checkpoint, reversed(self._saved.starts))), None)

    def place_spool(self, spool: Path) -> Path:
        """Put the spool where the checkpoints expect it, which differs if TMPDIR has changed."""
        wanted = Path(self._saved.spool or spool)
        if wanted != spool:
            wanted.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.move(spool, wanted)
        self._saved.spool = str(wanted)
        return wanted

    def start(self, own: dict[str, str], sinks: list[Path]) -> dict[str, str]:
        """Note a start, and return its Flink options: the job file's `own`, and what resuming needs.

        A job file that names a checkpoint to restore, or keeps none on this machine, is not resumed.
        """
        folder = checkpoint_folder(own) or (self.folder / "checkpoints").as_uri()
        defaults = {
            config_keys.CHECKPOINT_INTERVAL: "5 s",
            config_keys.CHECKPOINT_DIR: folder,
            config_keys.CHECKPOINT_RETENTION: "RETAIN_ON_CANCELLATION",
        }
        settings = defaults | {_JOB_ID: secrets.token_hex(16)} | own
        place = urlparse(folder)
        kept = settings[config_keys.CHECKPOINT_RETENTION].upper() == "RETAIN_ON_CANCELLATION"
        if not kept or place.scheme not in ("", "file") or config_keys.RESTORE_PATH in own:
            return settings
        if checkpoint := self.checkpoint():
            settings[config_keys.RESTORE_PATH] = str(checkpoint)
        start = Path(unquote(place.path), settings[_JOB_ID]).absolute()
        settings[config_keys.CHECKPOINT_DIR] = f"file://{start.parent}"
        self._saved.starts.append(str(start))
        self._saved.sinks = sorted({*self._saved.sinks, *map(str, sinks)})
        markers = self._markers(str(start))
        markers.mkdir(parents=True, exist_ok=True)
        with (draft := self._file.with_suffix(".new")).open("wb") as out:
            out.write(orjson.dumps({"format": FORMAT, **asdict(self._saved)}))
            out.flush()
            os.fsync(out.fileno())
        draft.replace(self._file)
        return settings | {"flink-memory.ended-markers": str(markers)}

    def finish(self) -> None:
        self._finished.touch()
        self.discard()

    def discard(self) -> None:
        """Delete the checkpoints, and the output files that no checkpoint came to publish."""
        self._file.unlink(missing_ok=True)
        for sink in self._saved.sinks:
            for unfinished in Path(sink).glob(f".part-{self.id}-*.inprogress.*"):
                unfinished.unlink()
        for folder in (*self._saved.starts, str(self.folder)):
            shutil.rmtree(folder, ignore_errors=True)
        self._saved = _Saved()

    def _markers(self, start: str) -> Path:
        """`Progress.java` leaves a file here for each subtask that has come to the end of its input."""
        return self.folder / "ended" / Path(start).name


def _latest_checkpoint(start: str) -> Path | None:
    """Flink writes a checkpoint's `_metadata` last, and in one step."""
    complete = [file.parent for file in Path(start).glob("chk-*/_metadata")]
    return max(complete, key=lambda folder: int(folder.name[4:]), default=None)
