"""Where a job file's start begins, whether `run`, `submit` or application mode starts it."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from flink_memory.config.endpoints import KafkaSink, KafkaSource, TableSource
from flink_memory.config.job_file import JobFile
from flink_memory.config.memory import build_engine
from flink_memory.config.plan import Plan
from flink_memory.config.resources import Resources
from flink_memory.errors import ConfigError, RestoreError, StoreError
from flink_memory.flink import resuming
from flink_memory.flink.known_files import KnownFiles
from flink_memory.flink.spool import Spool
from flink_memory.inputs.origin import origins_of
from flink_memory.loop import wait
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.writing import rereading
from flink_memory.metrics import Metrics
from flink_memory.runtime.runs.key_types import KeyTypes
from flink_memory.runtime.standing import fingerprints, rules
from flink_memory.runtime.standing.fingerprints import Fingerprints
from flink_memory.runtime.standing.inputs import TABLE, Input, Start
from flink_memory.runtime.standing.standing import Pass, Standing

if TYPE_CHECKING:
    from pyflink.datastream import StreamExecutionEnvironment

T = TypeVar("T")


def standing_of(plan: Plan) -> Standing:
    """Where the plan's memory stands."""
    return _look(plan, lambda engine: Standing.load(engine.store, plan.job)) or Standing()


def sinks_name(job: JobFile) -> str:
    """A backfill must not abort the transactions of an interrupted job, so other inputs give another name."""
    names = ("path", "ddl", "bootstrap_servers", "topics", "group")
    return digest([[str(getattr(source, name, "")) for name in names] for source in job.sources])


def _look(plan: Plan, ask: Callable[[Engine], Coroutine[Any, Any, T]]) -> T | None:
    """None if there is no store. This creates none, and loads no model."""
    if not plan.options.has_memory:
        return None
    resources = Resources(plan, Metrics())
    try:
        engine = build_engine(plan, resources, plan.job, Metrics())
        return wait(ask(engine)) if wait(engine.store.open()) else None
    finally:
        wait(resources.aclose())


class Starter:
    """The client's half of the rule in `runtime/standing/rules.py`. The operator checks it again.

    On a `cluster`, the job may reach a store or a broker that the client cannot. `say` takes a sentence for
    the user, and its colour.
    """

    def __init__(
        self, file: JobFile, plan: Plan, say: Callable[..., None], *, fresh: bool, cluster: bool
    ) -> None:
        self._file, self._plan, self._say, self._cluster = file, plan, say, cluster
        self._override = plan.options.allow_store_mismatch
        self._reaches_kafka = True
        self.start, self.standing = Start(fresh=fresh), Standing()
        #: The checkpoint or savepoint that the job restores.
        self.restores: str | None = None
        #: One that the store does not know of, because the job has none or an earlier release took it.
        self.local_checkpoint: str | None = None
        #: Called with each pass that the start would take over.
        self.before_takeover: Callable[[Pass], None] = lambda _: None
        try:
            self.standing = standing_of(plan)
            self.start.seen, self.start.seen_bookmark = self.standing.start, self.standing.newest_bookmark
        except (ConfigError, StoreError) as error:
            if not cluster:
                raise
            say(f"Warning: the store cannot be read from here. {error} The cluster may reach it.", "yellow")

    def known_files(self) -> KnownFiles | None:
        if not self._plan.options.has_memory:
            return None
        plan = self._plan

        def load(files: Mapping[str, Input]) -> Mapping[str, Fingerprints]:
            return _look(plan, lambda engine: fingerprints.read(engine.store, plan.job, files)) or {}

        return KnownFiles(plan.job, self.standing, load, self.start.fresh, self._override)

    def has_nothing_to_do(self, spool: Spool | None) -> bool:
        """Says so, if all the input has been read, no text waits, and no feed has edits to announce."""
        if spool and spool.read_before:
            self._say(
                f"{spool.read_before:,} of the input's records were read before. --fresh reads them again."
            )
        if spool and spool.shared:
            self._say(f"{spool.shared:,} of the input's records are copies from another file, and run once.")
        if len(self._file.sources) > len(self._file.file_sources) or (
            spool and (spool.records or spool.inputs)
        ):
            return False
        if spool and not spool.read_before:
            self._say("The input has no records, so there is nothing to run.")
            return True
        if self._file.changes or any(getattr(sink, "query", None) for sink in self._file.sinks.values()):
            return False
        if self.standing.start and _look(
            self._plan, lambda engine: rereading.any_unread(engine.store, engine.job)
        ):
            self._say("The job starts to read the texts whose extraction had failed.")
            return False
        self._say("Nothing is left to do.")
        return True

    def check_key_types(self, spool: Spool) -> None:
        """The job would stop with a part of the files read, which it cannot go on from with other keys."""
        origins = origins_of(self._file.sources)

        async def check(engine: Engine) -> None:
            types = KeyTypes(engine, origins)
            for (source, _), key in spool.numbered_keys.items():
                await types.check(key, origins[source])

        if spool.numbered_keys and self.start.seen is not None:
            _look(self._plan, check)

    def probe(self, env: StreamExecutionEnvironment) -> None:
        """Try each Kafka that the job names."""
        from flink_memory.flink.connectors import kafka

        try:
            for endpoint in (*self._file.sources, *self._file.all_sinks.values()):
                if isinstance(endpoint, KafkaSource | KafkaSink):
                    kafka.probe(env, endpoint)
        except kafka.UnreachableError as error:
            if not self._cluster:
                raise
            self._reaches_kafka = not isinstance(endpoint, KafkaSource)
            self._say(f"Warning: {error} The cluster may reach it all the same.", "yellow")

    def read(self, env: StreamExecutionEnvironment, source: KafkaSource) -> Any:
        """A Java stream of a source's keyed records."""
        from flink_memory.flink.connectors import kafka, kafka_offsets

        names = kafka_offsets.names([s for s in self._file.sources if isinstance(s, KafkaSource)], source)
        found = kafka_offsets.describe(env, source) if self._reaches_kafka else {}
        readings = [
            kafka_offsets.reading(
                source, topic, name, found.get(topic), self.standing, fresh=self.start.fresh
            )
            for topic, name in names.items()
        ]
        for one in readings:
            self.start.inputs[one.name] = one.input
            if one.aged_out:
                lost = f"Kafka has deleted {one.aged_out:,} of the messages in {one.input.label}"
                self._say(f"Warning: {lost} before the job read them.", "yellow")
        return kafka.read(
            env, source, kafka_offsets.initializer(kafka.with_connector(env), source, readings), names
        )

    def enter_table(
        self, source: TableSource, label: str, columns: dict[str, str], *, whole: bool
    ) -> str | None:
        """Returns the table's name in the store, if it is read `whole` each time, for its rows' marks."""
        name = TABLE + digest(label, size=6)
        # Undated rows from another place can be the same words said again.
        settings = digest(sorted(columns.items()), whole, None if source.time else source.ddl, size=4)
        known = None if self.start.fresh else self.standing.inputs.get(name)
        if known and self.standing.has_read(name):
            self.start.inputs[name] = replace(known, settings=settings, base=known.base if whole else None)
        else:
            given = Input(TABLE, label, settings, {} if whole else None, undated=not source.time)
            self.start.inputs[name] = replace(given, since=known.since, first=known.first) if known else given
        return name if whole else None

    def choose(self, env: StreamExecutionEnvironment, spool: Spool | None) -> Start:
        """Have the job restore its last checkpoint, or go on from the store, or refuse. Call this last."""
        from flink_memory.flink import gateway

        start, standing = self.start, self.standing
        if spool:
            start.inputs, start.spool = start.inputs | spool.inputs, str(spool.path)
            start.fingerprints, start.replaces = spool.fingerprints, spool.replaces
        passes = standing.overlapping(start.takes_over)
        start.sinks_name = next((one.sinks_name for one in passes[::-1]), "") or sinks_name(self._file)
        if restores := gateway.restore_path(env):
            if start.fresh:
                raise ConfigError(
                    "--fresh starts with no state, so it cannot go with a savepoint. Leave one out."
                )
            self.restores = restores
            return start
        if start.fresh:
            if (
                passes
                or standing.unrecorded
                or any(map(standing.has_read, start.inputs.keys() & standing.inputs))
            ):
                self._say(
                    "Starting over. What the job has stored stays, and its records run again.", "yellow"
                )
            return start
        for one in standing.passes[-1:]:
            self.before_takeover(one)
        self.restores = self._last_checkpoint(passes) or self.local_checkpoint
        if self.restores:
            gateway.restore(env, self.restores)
            number = self.restores.rpartition("chk-")[2]
            self._say(
                f"Resuming the interrupted run from its checkpoint {number}. To start over, add --fresh."
            )
            return start
        if gateway.setting(env, "execution.target") == "embedded" and gateway.is_highly_available(env):
            return start  # Such a JobManager runs this again, and then restores a checkpoint of its own.
        try:
            rules.check(standing, start)
        except RestoreError as refusal:
            if not self._override:
                if rules.changes_bounds(standing, start):
                    raise RestoreError(
                        f"{refusal}\nIts checkpoints fit only the `bounded` that it had. Set that back first."
                    ) from None
                raise
            self._say(
                f"{str(refusal).splitlines()[0]} It starts all the same, as allow-store-mismatch asks.",
                "yellow",
            )
            return start
        if any(one.checkpoint for one in passes):
            self._say(
                "Going on from where the memory stands, without a checkpoint. If the job ended between its "
                "sinks' commit and the store's, the outputs of that commit are written again."
            )
        return start

    def _last_checkpoint(self, passes: list[Pass]) -> str | None:
        """Only a pass over the very same inputs has a state that fits."""
        start = self.start
        if any(one.since is None for one in start.inputs.values()) or rules.changes_bounds(
            self.standing, start
        ):
            return None
        same = (one for one in passes if {*one.inputs} == start.inputs.keys() and one.spool == start.spool)
        for one in same:
            for folder in one.folders:
                if (number := resuming.latest_checkpoint(folder)) is not None:
                    return f"{folder}/chk-{number}" if number >= one.checkpoint else None
        return None
