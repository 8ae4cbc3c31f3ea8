package io.flinkmemory.runtime;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.util.List;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.Collector;

/** The steps between a job file's SQL tables and its agent. {@code connectors/sql.py} does the SQL. */
public final class SqlTables {
    static final String TO_ROWS = "to rows";

    private SqlTables() {}

    /**
     * Whether a table ends.
     *
     * @param rows the table's rows
     * @return as its connector declares
     */
    public static boolean ends(DataStream<Row> rows) {
        return !Checkpoints.isEndless(rows);
    }

    /**
     * Reads a table's rows as a topic's messages are read.
     *
     * @param rows the table's rows
     * @param columns the names of their first fields. Any others are left out
     * @param input the store's name for a table whose rows it knows, or null
     * @param stored the columns that tell such rows apart: those that are not computed at each reading
     * @param parser makes the records. If the table has updates, it expects change events
     * @param name the source's name, for messages
     * @param disorderMillis how far the watermark trails, or -1 for no watermarks
     * @param idleMillis when a silent subtask stops counting, or 0 for never
     * @return rows of {@link AgentStream#RECORD_TYPE}
     */
    public static DataStream<Row> read(
            DataStream<Row> rows,
            List<String> columns,
            String input,
            List<String> stored,
            MessageParser parser,
            String name,
            long disorderMillis,
            long idleMillis) {
        // With another parallelism than its input's, a key's records would be dealt out and lose their order.
        int parallelism = rows.getParallelism();
        SourcePython python = new SourcePython(parser.readsTimes(), rows.getExecutionEnvironment());
        return rows.flatMap(new Parse(columns, input, stored, parser, "The table " + name, python), MessageParser.TYPE)
                .name("records")
                .setParallelism(parallelism)
                .assignTimestampsAndWatermarks(MessageParser.watermarks(disorderMillis, idleMillis))
                .setParallelism(parallelism)
                .map(row -> Row.of(row.getField(0), row.getField(1)), AgentStream.RECORD_TYPE)
                .name("keys")
                .setParallelism(parallelism);
    }

    /**
     * Fills a table's columns from the fields of the same names.
     *
     * @param <T> the type of a row
     * @param json outputs, failures or changes
     * @param format Flink's JSON format, for that table
     * @param columns the table's columns
     * @param key the names of those in its primary key
     * @param section where the job file has the table, for messages
     * @return the rows
     */
    public static <T> DataStream<T> rows(
            DataStream<byte[]> json,
            DeserializationSchema<T> format,
            RowType columns,
            List<String> key,
            String section) {
        return json.flatMap(new RowsByName<>(format, columns, key, section), format.getProducedType()).name(TO_ROWS);
    }

    private static final class Parse extends RichFlatMapFunction<Row, Row> {
        private static final long serialVersionUID = 1L;

        private final List<String> columns;
        private final String input;
        private final List<String> stored;
        private final MessageParser parser;
        private final String where;
        private final SourcePython python;

        /** Flink sends an update's old row just ahead of its new one. */
        private transient String before;

        private transient MessageDigest digest;

        Parse(
                List<String> columns,
                String input,
                List<String> stored,
                MessageParser parser,
                String where,
                SourcePython python) {
            this.columns = List.copyOf(columns);
            this.input = input;
            this.stored = List.copyOf(stored);
            this.parser = parser;
            this.where = where;
            this.python = python;
        }

        @Override
        public void open(OpenContext unused) throws Exception {
            python.open(getRuntimeContext());
            digest = MessageDigest.getInstance("SHA-256");
        }

        @Override
        public void flatMap(Row row, Collector<Row> out) throws IOException, InterruptedException {
            Row named = Row.withNames();
            for (int i = 0; i < columns.size(); i++) {
                named.setField(columns.get(i), row.getField(i));
            }
            String json = RowJson.forAction(named);
            if (row.getKind() == RowKind.UPDATE_BEFORE) {
                before = json;
                return;
            }
            if (parser.readsChanges()) {
                json =
                        switch (row.getKind()) {
                            case INSERT -> "{\"op\":\"c\",\"after\":" + json + "}";
                            case DELETE -> "{\"op\":\"d\",\"before\":" + json + "}";
                            default -> "{\"op\":\"u\",\"before\":" + before + ",\"after\":" + json + "}";
                        };
                before = null;
            }
            for (Row record : parser.parse(json.getBytes(StandardCharsets.UTF_8), where)) {
                if (input != null) {
                    record.setField(1, Position.ofTableRow(input, hash(row.getKind(), named), record.getFieldAs(1)));
                }
                out.collect(record);
            }
        }

        /** This is part of the stored format. */
        private long hash(RowKind kind, Row named) throws IOException {
            String values = kind.shortString() + RowJson.of(stored.stream().map(named::getField).toArray());
            return ByteBuffer.wrap(digest.digest(values.getBytes(StandardCharsets.UTF_8))).getLong();
        }

        @Override
        public void close() throws Exception {
            python.close();
        }
    }
}
