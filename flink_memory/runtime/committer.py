"""Steps 4 and 5 of the protocol: the journal goes to the store at a checkpoint, and again at a restore."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import TypeVar

import orjson
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_exponential

from flink_memory.config.options import Options
from flink_memory.config.plan import Plan
from flink_memory.errors import RestoreError, StoreUnavailableError
from flink_memory.memory.storage import tombstones
from flink_memory.memory.storage.records import Record
from flink_memory.memory.txn import heads, notices
from flink_memory.memory.txn.commit import commit
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.fencing import Writer
from flink_memory.memory.txn.journal import Entry, Journal
from flink_memory.memory.txn.lineage import Lineage
from flink_memory.memory.txn.rebuilds import Fence
from flink_memory.runtime.runs import outage
from flink_memory.runtime.runs.replay import Replay
from flink_memory.runtime.standing import rules
from flink_memory.runtime.standing.bounded import BoundedProgram
from flink_memory.runtime.standing.place import Place
from flink_memory.runtime.standing.standing import Standing

log = logging.getLogger(__name__)
T = TypeVar("T")

#: The version of the identity's bytes, as written by this release. From 3, the state has records' positions.
FORMAT = 3
#: How long a checkpoint with nothing to commit waits for the store, in seconds.
_IDLE_CHECK_SECONDS = 2


@dataclass(frozen=True)
class Identity:
    """What Flink keeps in broadcast state, by which a restore tells whether the store fits it."""

    lineage: Lineage
    #: The subtask that saved this, and how many commits it had made. Format 1 has neither.
    subtask: int = 0
    commits: int = 0
    #: `Replay.covered`. Formats 1 and 2 lack it.
    covered: int = 0

    def encode(self) -> bytes:
        fields = {**asdict(self.lineage), "subtask": self.subtask, "commits": self.commits}
        fields["covered"] = self.covered
        return orjson.dumps({"format": FORMAT, **fields})

    @classmethod
    def decode(cls, data: bytes) -> Identity | None:
        if not data:
            return None
        fields = orjson.loads(data)
        if (version := fields.pop("format")) > FORMAT:
            raise RestoreError(
                f"This savepoint has format {version}, from a later flink-memory. Upgrade to it."
            )
        subtask, commits = fields.pop("subtask", 0), fields.pop("commits", 0)
        covered = fields.pop("covered", 0)
        return cls(Lineage(**fields), subtask, commits, covered)


def choose_job(plan: Plan, identity: Identity | None) -> str:
    configured, restored = plan.options.job_identifier, identity.lineage if identity else None
    if restored and configured not in (None, restored.job) and not plan.options.allow_store_mismatch:
        raise RestoreError(
            f"The restored state belongs to the job identifier {restored.job!r}, not {configured!r}. Set "
            "agent.job-identifier back, or accept the change with agent.allow-store-mismatch: true."
        )
    return configured or (restored.job if restored else plan.job)


class Committer:
    """One subtask's commits. `start_id` names the submission, and stays the same through its failovers.

    Without a `place`, as in the test harness, a start takes its input as new.
    """

    def __init__(
        self,
        engine: Engine,
        journal: Journal,
        options: Options,
        start_id: str,
        subtask: int,
        place: Place | None = None,
    ) -> None:
        self._place = place
        #: Whether the store may hold what Flink's state does not know: after no restore, or after one
        #: since whose checkpoint another input has been read.
        self.state_is_behind = True
        self._engine = engine
        self._journal = journal
        self._options = options
        self._writer = Writer(engine.store, engine.job, start_id, subtask)
        is_bounded = place and place.start.is_bounded_program
        self._bounded = BoundedProgram(engine.store, engine.job, start_id, subtask) if is_bounded else None
        self._lineage: Lineage
        self._last_checkpoint_at = engine.wall_time()
        self._next_removal_at = 0
        self.replay = Replay()

    @property
    def identity(self) -> bytes:
        covered = self.replay.covered(self._engine.wall_time())
        return Identity(self._lineage, self._writer.subtask, self._writer.commits, covered).encode()

    async def open(self, restored: Identity | None, checkpoint: int) -> None:
        """Check a restored checkpoint against the store, and become the memory's writer."""

        async def steps() -> Lineage:
            await self._engine.open()
            # A restore that is refused must not stop the job that is running, so the check comes first.
            await self._find_lineage(restored, checkpoint)
            if self._bounded and not checkpoint and not self._options.allow_store_mismatch:
                await self._bounded.check()
            await self._fence()
            await self._writer.claim()
            await self._writer.wait_for_earlier_starts(checkpoint)
            await self.replay.begin(
                self._engine, self._writer.start_id, restored.covered if restored else None
            )
            await notices.switch(self._engine.store, self._engine.job, self._engine.has_feed)
            lineage, standing = await self._find_lineage(restored, checkpoint)
            if self._place:
                await self._place.enter(standing, self._writer.start_id, lineage.id, restored=checkpoint > 0)
            if self._bounded:
                await self._bounded.begin(restored=checkpoint > 0)
            return lineage

        self._lineage = await self._with_retries(steps)

    async def opened(self, checkpoint: int, restored: list[tuple[str, int, int]], report: bytes) -> bytes:
        """Note the subtask's place, after `recover`. Returns the records that it is to pass over."""
        place = self._place
        assert place is not None
        finished = place.recall(restored)
        await self._with_retries(lambda: place.note(checkpoint, report))
        return finished

    async def recover(self, encoded: Sequence[bytes], checkpoint: int) -> None:
        """Apply a restored journal. Vectors that do not fit the store, as after a reindex, are made again."""
        entries, engine = [Entry.decode(data) for data in encoded], self._engine
        if self.state_is_behind and not self._options.allow_store_mismatch:
            return await self._with_retries(lambda: self._require_committed(entries))
        stale = [
            c
            for e in entries
            for c in e.changes
            if c.vector is not None
            and (e.embedding_model, len(c.vector)) != (engine.encoder.vectors_name, engine.dimensions)
        ]
        if stale:
            vectors = await engine.vectors([Record.read(change).embedded_text() for change in stale])
            for change, vector in zip(stale, vectors, strict=True):
                change.vector = vector
        await self._write(entries, checkpoint, durable=True)

    async def announce(self, through: int, checkpoint: int, report: bytes) -> None:
        """From here until `commit`, only a restore can tell which sinks have the checkpoint's outputs."""
        if (place := self._place) and (self._journal.through(through) or place.has_moved(report)):
            await self._with_retries(self._fence)
            await self._with_retries(lambda: place.announce(checkpoint))

    async def commit(self, through: int, checkpoint: int, *, durable: bool, report: bytes = b"") -> None:
        """Returns only once the store has acknowledged every entry up to `through`.

        `report` says how far the subtask had read at the checkpoint.
        """
        if (entries := self._journal.through(through)) or (self._place and self._place.has_moved(report)):
            with self._engine.metrics.timed("commit.latency_ms"):
                await self._write(entries, checkpoint, durable=durable, report=report)
            self._journal.release(through)
            await self._remove_old_tombstones()
        else:
            # A job with nothing to commit has no reason to wait for a store that is down.
            with suppress(StoreUnavailableError, asyncio.TimeoutError):
                await asyncio.wait_for(self._writer.check(), _IDLE_CHECK_SECONDS)
        self._last_checkpoint_at = self._engine.wall_time()
        if self._bounded and report and (told := orjson.loads(report))["ended"] and not told["stopped"]:
            await self.end()

    async def end(self) -> None:
        """The input has ended, and all its changes are in the store."""
        if self._bounded:
            await self._with_retries(self._bounded.note_end)

    async def _find_lineage(self, restored: Identity | None, checkpoint: int) -> tuple[Lineage, Standing]:
        store, job, start_id = self._engine.store, self._engine.job, self._writer.start_id
        allowed, standing = self._options.allow_store_mismatch, Standing()
        if self._place:
            standing = await self._place.look(start_id, checks=not checkpoint and not allowed)
        if restored is None or restored.lineage.job != job:
            return await Lineage.begin(store, job, start_id), standing
        paused = standing.pass_of(restored.lineage.id)
        lineage = await restored.lineage.resume(
            store,
            checkpoint,
            start_id,
            lacks_commits=await self._writer.stored_commits(restored.subtask) < restored.commits,
            allow_mismatch=allowed,
            paused_at=paused.checkpoint if paused else None,
        )
        self.state_is_behind = lineage.epoch != restored.lineage.epoch
        if self._place and paused and not allowed and standing.start_id != start_id:
            rules.check_restore(standing, self._place.start, paused)
        return lineage, standing

    async def _require_committed(self, entries: Sequence[Entry]) -> None:
        """The other input's runs did not see what was only in this journal."""
        changes = [change for entry in entries for change in entry.changes]
        stored = {point.id: point.version for point in await self._engine.store.get({c.id for c in changes})}
        if any(stored.get(change.id, 0) < change.version for change in changes):
            raise RestoreError(
                "Cannot restore this checkpoint: it has changes that were not yet committed when another "
                f"input was read into the store. To commit them all the same, set {rules.OVERRIDE}."
            )

    async def _write(
        self, entries: Sequence[Entry], checkpoint: int, *, durable: bool, report: bytes = b""
    ) -> None:
        store, place = self._engine.store, self._place

        async def steps() -> None:
            fence = await self._fence()
            if place and entries:
                await place.announce(checkpoint)
            await self._writer.begin_commit(checkpoint)
            if self._bounded and entries:
                await self._bounded.note_writing()
            if self._lineage.checkpoint < checkpoint:
                self._lineage = await self._lineage.record(store, checkpoint)
            await commit(store, entries)
            if place and report:
                await place.note(checkpoint, report)
            if await self._fence() != fence:
                raise StoreUnavailableError("The store was rebuilt during a commit.")

        await self._with_retries(steps)
        await self._with_retries(self._writer.end_commit)
        if durable:
            await self._with_retries(store.flush)

    async def _fence(self) -> Fence:
        """To a job, a rebuild is an outage of the store."""
        _, fence = await heads.read(self._engine.store, ())
        fence.check_writing(self._engine)
        return fence

    async def _remove_old_tombstones(self) -> None:
        """Call this after a commit, which has made every earlier checkpoint unusable.

        Whatever any subtask has yet to commit is newer than the checkpoint before, so ages count from that.
        """
        ttl, now = int(self._options.tombstone_ttl * 10**6), self._engine.wall_time()
        if now >= self._next_removal_at:
            old = tombstones.of_job(self._engine.job) & tombstones.made_before(self._last_checkpoint_at - ttl)
            await self._with_retries(lambda: tombstones.remove(self._engine.store, old, now))
            self._next_removal_at = now + ttl // 4

    async def _with_retries(self, steps: Callable[[], Awaitable[T]]) -> T:
        """The operator waits meanwhile and takes no input, so its state stays bounded."""

        async def attempt() -> T:  # Tenacity awaits only a coroutine function, and `steps` may be a lambda.
            return await steps()

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(StoreUnavailableError),
            stop=stop_after_delay(self._options.commit_timeout),
            wait=wait_exponential(outage.FIRST_PAUSE, outage.LONGEST_PAUSE),
            before_sleep=lambda _: log.warning("The store does not answer. Trying again."),
            reraise=True,
        )
        try:
            return await retrying(attempt)
        except StoreUnavailableError as error:
            raise StoreUnavailableError(
                f"{error} It has been down for longer than commit-timeout. Nothing is lost: a restore from "
                "the last checkpoint commits what is waiting."
            ) from None
