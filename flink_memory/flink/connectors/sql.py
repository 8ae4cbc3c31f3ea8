"""A job file's SQL tables. `SqlTables.java` has the steps between their rows and the agent."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

from py4j.protocol import Py4JJavaError
from pyflink.common import WatermarkStrategy
from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway
from pyflink.table import ChangelogMode, DataTypes, Schema, StatementSet, StreamTableEnvironment, Table
from pyflink.table.expressions import call_sql
from pyflink.table.types import _to_java_data_type
from pyflink.util.exceptions import JavaException

from flink_memory.config import endpoints
from flink_memory.config.endpoints import TableSink, TableSource
from flink_memory.errors import ConfigError
from flink_memory.flink import gateway
from flink_memory.flink.connectors import kafka, table_options
from flink_memory.flink.starting import Starter

_CAUSE = re.compile(
    r"^(?:Caused by: |: )?[\w.$]+(?:Exception|Error): (.+(?:\n(?!\s*at |Caused by).*)*)", re.M
)
_TEMPORARY = re.compile(r"(\bCREATE\s+)TEMPORARY\s+", re.IGNORECASE)
#: Within a type, or else a field's name or comment, which is passed over.
_TEXT_TYPE = re.compile(r"`[^`]*`|'[^']*'|\b(?:VAR)?CHAR\((\d+)\)")
#: The length of SQL's `STRING`.
_LONGEST_TEXT = 2**31 - 1
#: How much of a text's excess its report shows. `STRING` could drop the plan's cast, and so change its ids.
_SHOWN_EXCESS = 256
_TEXT_COLUMNS = ("key", "set", "id", "kind", "subject", "attribute", "value", "previous_id", "previous_value")
#: For each job, the Java tables that it writes, each with its last step.
_WRITTEN: WeakKeyDictionary[StreamExecutionEnvironment, list[tuple[Any, Any]]] = WeakKeyDictionary()


def changes_table(t_env: StreamTableEnvironment, changes: Any) -> Table:
    """The Java stream of the change feed, as a table that only grows."""
    columns = {"version": DataTypes.INT(), **dict.fromkeys(_TEXT_COLUMNS, DataTypes.STRING())}
    columns |= {"event_time": DataTypes.TIMESTAMP_LTZ(6), "cause": DataTypes.STRING()}
    columns |= {"source": DataTypes.STRING(), "sequence": DataTypes.BIGINT()}
    row = DataTypes.ROW([DataTypes.FIELD(name, kind) for name, kind in columns.items()])
    return _from_json(t_env, changes, _to_java_data_type(row), "changes")


def facts_table(t_env: StreamTableEnvironment, facts: Any) -> Table:
    """The Java stream of current facts, as a table that changes."""
    return t_env.from_changelog_stream(_never_idle(facts))


def keep_runs_whole(env: StreamExecutionEnvironment, t_env: StreamTableEnvironment) -> None:
    """Have a program's queries over `facts` take each run's changes as one, and lose what was removed."""
    plain = t_env.create_statement_set

    def create_statement_set() -> StatementSet:
        inserts = plain()
        inserts.attach_as_datastream = partial(_attach, env, inserts)
        return inserts

    t_env.create_statement_set = create_statement_set
    _adapt_graph(env, lambda sql, graph: sql.keepRunsWhole(graph))


def _attach(env: StreamExecutionEnvironment, inserts: StatementSet) -> None:
    """As `attach_as_datastream`, after which Flink no longer tells the tables' names and primary keys."""
    statements = list(inserts._j_statement_set.getOperations())
    inserts._j_statement_set.attachAsDataStream()
    # Flink has just added each table's last step to the job, in the order of the inserts.
    ends = reversed(list(env._j_stream_execution_environment.getTransformations()))
    for statement, end in zip(reversed(statements), ends, strict=False):
        if statement.getClass().getSimpleName() == "SinkModifyOperation":
            _WRITTEN.setdefault(env, []).append((statement.getContextResolvedTable(), end))


def _adapt_graph(env: StreamExecutionEnvironment, adapt: Callable[[Any, Any], None]) -> None:
    """Call `adapt` with a Java `SqlGraph` and the job's graph, for which PyFlink has no hook."""
    plain = env._generate_stream_graph

    def generate(*arguments: Any, **options: Any) -> Any:
        sql = gateway.java(env).SqlGraph(env._j_stream_execution_environment)
        for table, end in _WRITTEN.get(env, ()):
            sql.noteTable(table.getIdentifier().getObjectName(), table.getResolvedSchema(), end)
        graph = plain(*arguments, **options)
        adapt(sql, graph)
        return graph

    env._generate_stream_graph = generate


def to_stream(t_env: StreamTableEnvironment, table: Table) -> tuple[DataStream, bool]:
    """A table's rows, and whether they include updates and deletes."""
    try:
        return t_env.to_data_stream(table), False
    except Exception as error:
        if "doesn't support consuming" not in str(error):
            raise
    return t_env.to_changelog_stream(table, Schema.new_builder().build(), ChangelogMode.all()), True


class Tables:
    """The tables of one job. Call `finish` after the last of them."""

    def __init__(self, env: StreamExecutionEnvironment, tables: list[TableSource | TableSink]) -> None:
        self._env = env
        self._inserts: Any = None
        self._over_facts: list[str] = []
        #: The Java `TableLimits` of each sink, by its name.
        self._limits: dict[str, Any] = {}
        if any(map(endpoints.uses_kafka, tables)):
            kafka.with_connector(env)  # The planner sees only the jars that the job has when it is made.

    @cached_property
    def _t_env(self) -> StreamTableEnvironment:
        # Flink 2.3 would ask for an ON CONFLICT clause, for which a sink's query has no place.
        gateway.set_default(self._env, "table.exec.sink.require-on-conflict", "false")
        return StreamTableEnvironment.create(self._env)

    def read(self, source: TableSource, starter: Starter | None) -> Any:
        """A Java stream of keyed records."""
        java = gateway.java(self._env)
        with _blamed(f"sources.{source.name}" if source.name else "source"):
            name = self._create(source.ddl)
            schema = self._t_env.from_path(_quoted(name))._j_table.getResolvedSchema()
            names = schema.getColumnNames()
            # The extra column makes this a step of the plan, on which the ids in savepoints depend.
            columns = ", ".join([*map(_quoted, names), "0"])
            rows, changes = to_stream(
                self._t_env, self._t_env.sql_query(f"SELECT {columns} FROM {_quoted(name)}")
            )
        disorder = round(source.out_of_orderness * 1000) if source.time else -1
        parser = kafka.parser(java, source, changes=changes)
        idle = round((source.idleness or 0) * 1000)
        fields = schema.toPhysicalRowDataType().getLogicalType().getFields()
        stored = {field.getName(): field.getType().asSerializableString() for field in fields}
        # A topic drops old messages, and is read from any offset, so its readings cannot be compared.
        whole = java.SqlTables.ends(rows._j_data_stream) and not endpoints.uses_kafka(source)
        known_as = starter and starter.enter_table(source, name, stored, whole=whole)
        compared = get_gateway().jvm.java.util.ArrayList(sorted(stored))
        return java.SqlTables.read(
            rows._j_data_stream, names, known_as, compared, parser, name, disorder, idle
        )

    def write(
        self, json: Any, sink: TableSink, section: str, fit: Callable[[Any], Any] | None = None
    ) -> None:
        """Fill the table from a Java stream of JSON objects. `fit` wraps the Java format that reads them."""
        with _blamed(section):
            name = self._create_sink(sink)
            schema = self._t_env.from_path(name)._j_table.getResolvedSchema()
            key = schema.getPrimaryKey().orElse(None)
            row = schema.toSinkRowDataType()
            rows = _from_json(self._t_env, json, row, section, key.getColumns() if key else (), fit)
            self._insert(name, rows)

    def write_query(self, agent: Any, sink: TableSink, section: str, message_bytes: int) -> None:
        """Fill the table from the sink's query. `message_bytes` is its topic's limit, or 0."""
        if "facts" in str(sink.query):
            self._over_facts.append(str(sink.query))
        with _blamed(section):
            for view, make in (("changes", changes_table), ("facts", facts_table)):
                if view in str(sink.query) and view not in self._t_env.list_temporary_views():
                    self._t_env.create_temporary_view(view, make(self._t_env, getattr(agent, view)()))
            name = self._create_sink(sink, message_bytes)
            rows = self._padded(name, self._t_env.sql_query(str(sink.query)))
            self._lengthen_texts(name)
            self._insert(name, rows)

    def finish(self, *, dead_letters: bool = False) -> None:
        """With `dead_letters`, an output that its table cannot take is set aside, as a row of the feed is."""
        if self._inserts:
            with _blamed("sinks"):
                _attach(self._env, self._inserts)
            gateway.java(self._env).KafkaDelivery.watchTables(self._env._j_stream_execution_environment)
            queries = " ".join(word for query in sorted(self._over_facts) for word in query.split())
            _adapt_graph(self._env, lambda sql, graph: sql.adapt(graph, queries, dead_letters, self._limits))

    def _create_sink(self, sink: TableSink, message_bytes: int = 0) -> str:
        """Returns its name, in quotes. Flink alters no temporary table, though all of a job's are that."""
        name = self._create(_TEMPORARY.sub(r"\1", sink.ddl, 1))
        schema = self._t_env.from_path(_quoted(name))._j_table.getResolvedSchema()
        takes_nul = "jdbc:postgresql:" not in sink.ddl
        self._limits[name] = gateway.java(self._env).TableLimits(schema, takes_nul, message_bytes)
        return _quoted(name)

    def _padded(self, name: str, rows: Table) -> Table:
        """With the spaces that fill a `CHAR`, which Flink adds no more once `_lengthen_texts` has run."""
        schema = self._t_env.from_path(name)._j_table.getResolvedSchema()
        kinds = list(schema.toSinkRowDataType().getLogicalType().getChildren())
        fixed = {n: kind.getLength() for n, kind in enumerate(kinds) if kind.getTypeRoot().name() == "CHAR"}
        columns = list(map(_quoted, rows._j_table.getResolvedSchema().getColumnNames()))
        if not fixed or len(columns) != len(kinds):
            return rows
        for n, length in fixed.items():
            columns[n] += f" || REPEAT(' ', {length} - CHAR_LENGTH({columns[n]}))"
        return rows.select(*map(call_sql, columns))

    def _lengthen_texts(self, name: str) -> None:
        """See `TableLimits.java`."""

        def longer(found: re.Match[str]) -> str:
            return f"VARCHAR({min(int(found[1]) + _SHOWN_EXCESS, _LONGEST_TEXT)})" if found[1] else found[0]

        schema = self._t_env.from_path(name)._j_table.getResolvedSchema()
        for field in schema.toPhysicalRowDataType().getLogicalType().getFields():
            if (changed := _TEXT_TYPE.sub(longer, kind := field.getType().asSerializableString())) != kind:
                self._t_env.execute_sql(f"ALTER TABLE {name} MODIFY {_quoted(field.getName())} {changed}")

    def _create(self, ddl: str) -> str:
        before = set(self._t_env.list_tables())
        self._t_env.execute_sql(table_options.for_flink(ddl))
        if not (made := set(self._t_env.list_tables()) - before):
            raise ConfigError("Two tables of the job have one name. Rename one.")
        return str(made.pop())

    def _insert(self, name: str, rows: Table) -> None:
        self._inserts = self._inserts or self._t_env.create_statement_set()
        self._inserts.add_insert(name, rows)


def _from_json(
    t_env: StreamTableEnvironment,
    json: Any,
    row: Any,
    section: str,
    key: Iterable[str] = (),
    fit: Callable[[Any], Any] | None = None,
) -> Table:
    jvm = get_gateway().jvm
    flink, kind = jvm.org.apache.flink, row.getLogicalType()
    rows = flink.formats.json.JsonRowDataDeserializationSchema(
        kind,
        flink.table.runtime.typeutils.InternalTypeInfo.of(kind),
        False,
        False,
        flink.formats.common.TimestampFormat.ISO_8601,
    )
    rows = fit(rows) if fit else rows
    key_columns = jvm.java.util.ArrayList(list(key))
    step = jvm.io.flinkmemory.runtime.SqlTables.rows(json, rows, kind, key_columns, section)
    return t_env.from_data_stream(_never_idle(step))


def _never_idle(rows: Any) -> DataStream:
    """The agent writes while its sources are idle, and Flink ends no mini-batch on a stream marked so."""
    step = DataStream(rows).assign_timestamps_and_watermarks(WatermarkStrategy.no_watermarks())
    return step.set_description("NeverIdle()")  # `BatchPaths.java` knows it by this.


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


@contextmanager
def _blamed(section: str) -> Iterator[None]:
    """Flink's innermost cause. The outer ones list the table's options, which may hold a password."""
    try:
        yield
    except (Py4JJavaError, JavaException) as error:
        causes = _CAUSE.findall(str(error)) or ["Flink refused it."]
        cause = " ".join(causes[-1].partition("Table options are")[0].split())
        raise ConfigError(f"The table in '{section}:' cannot be used. {cause}") from None
