"""Opens a job's memory for one command. Unlike `MemoryClient`, it makes no store unless it is told to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from flink_memory.cli.exits import NoStoreError
from flink_memory.cli.options import MemoryOptions
from flink_memory.cli.output import note
from flink_memory.config import modules
from flink_memory.config.job_file import JobFile
from flink_memory.config.memory import build_engine
from flink_memory.config.resources import Resources
from flink_memory.loop import Lease, wait
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.metrics import Metrics
from flink_memory.stores.base import StoreInfo
from flink_memory.stores.shared import Role


class JobMemory:
    """A job's models and store, of which nothing is loaded or opened yet."""

    def __init__(self, where: MemoryOptions, *, hosts: bool = False) -> None:
        """One that `hosts` stays for long, so it lets other processes use an embedded store through it."""
        file = JobFile.load(where.job, store=where.store, import_actions=False)
        plan = file.plan(where.agent)
        self._file, self._runs = file.path, (where.store, plan.options.job_identifier)
        modules.use_folder(plan.folder)
        metrics = Metrics()
        self._resources = Resources(plan, metrics)
        role = Role.SERVICE if hosts else Role.VISITOR
        self.engine = build_engine(plan, self._resources, where.job_identifier or plan.job, metrics, role)
        self.memory = AutocommitMemory(self.engine)

    @property
    def place(self) -> str:
        """Where the store is, for messages. A server's address may hold a secret, and is left out."""
        return f"at {path}" if (path := getattr(self.engine.given_store, "path", None)) else "on the server"

    async def open(self, *, embeds: bool = False, create: bool = False) -> StoreInfo:
        """Only a command that `embeds` needs the store to be made with the file's embedding model."""
        store = self.engine.store
        info = await store.open()
        if info is None and not create:
            raise NoStoreError(f"There is no store {self.place} yet. Run the job, or import into it.")
        if info is None or embeds:
            await self.engine.open()
        info = info or await store.open()
        assert info is not None
        return info

    def delete_leftovers(self, *, stopped: bool) -> None:
        """Delete the input and outputs that a killed `run` has left, and the spools of a job that is over."""
        from flink_memory.flink import leftovers
        from flink_memory.flink.resuming import JobFolder
        from flink_memory.runtime.standing.standing import Standing

        JobFolder(self._file, *self._runs).clean_up()
        standing = wait(Standing.load(self.engine.store, self.engine.job))
        if stopped and (folders := [one.folders[0] for one in standing.passes if one.folders]):
            note(
                f"An interrupted job's checkpoint may still hold erased text, in {' and '.join(folders)}. "
                "Let the job go on, and delete that folder if it is still there."
            )
        for kept in leftovers.delete_spools(self._file, self.engine.job, standing, stopped=stopped):
            note(
                f"A job may still be reading {kept}, a copy of its input. That goes when the job finishes, "
                "or at a `purge` once it has stopped."
            )

    def __enter__(self) -> JobMemory:
        self._lease = Lease()
        return self

    def __exit__(self, *error: object) -> None:
        with self._lease:
            wait(self._resources.aclose())


@contextmanager
def opened(where: MemoryOptions, *, embeds: bool = False, erases: bool = False) -> Iterator[AutocommitMemory]:
    with JobMemory(where) as target:
        wait(target.open(embeds=embeds))
        if erases:
            target.delete_leftovers(stopped=False)
        yield target.memory
