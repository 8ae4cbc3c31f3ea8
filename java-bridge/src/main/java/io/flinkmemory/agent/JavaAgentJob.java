package io.flinkmemory.agent;

import io.flinkmemory.api.ConfigException;
import io.flinkmemory.api.Failure;
import io.flinkmemory.api.MemoryChange;
import io.flinkmemory.runtime.AgentStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Map;
import java.util.Objects;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.serialization.SerializerConfig;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.types.Row;

/** A Java agent in a job's graph: records to bytes, the operator, and bytes to outputs and failures. */
public final class JavaAgentJob<T> {
    private final TypeInformation<T> inputType;
    private final SerializerConfig serializers;
    private final Program<T> program;
    private final AgentStream stream;
    private DataStream<?> outputs;

    public JavaAgentJob(
            DataStream<T> input, KeySelector<T, ?> keySelector, Actions actions, JavaPlan plan, String uid) {
        StreamExecutionEnvironment env = input.getExecutionEnvironment();
        PythonSetup.shipFiles(env);
        inputType = input.getType();
        serializers = env.getConfig().getSerializerConfig();
        program = new Program<>(actions, plan.options(), new RecordCodec<>(inputType, serializers), keySelector);
        program.failuresUnread = plan.hasDeadLetters();

        var records = input.map(new Keying<>(program.records, keySelector), AgentStream.RECORD_TYPE).name("keys");
        // With another parallelism than its input's, a key's records would be dealt out and lose their order.
        if (records.getParallelism() != input.getParallelism()) {
            records.setParallelism(input.getParallelism());
        }
        String byDefault = "flink-memory." + plan.job();
        stream = AgentStream.ofJava(records, plan.bytes(), program, plan.name(), uid == null ? byDefault : uid);
    }

    public <O> DataStream<O> outputs(TypeInformation<O> type) {
        if (outputs == null) {
            RecordCodec<O> codec = new RecordCodec<>(type, serializers);
            program.outputs = codec;
            outputs = stream.outputs().map(new Outputs<>(codec), type).name("outputs");
        } else if (!outputs.getType().equals(type)) {
            throw new ConfigException(
                    "An agent's outputs have one type. Call toDataStream() once, and keep the stream.");
        }
        return Json.cast(outputs);
    }

    public DataStream<Failure<T>> failures() {
        program.failuresUnread = false;
        Map<String, TypeInformation<?>> fields =
                Map.of(
                        "key", Types.STRING,
                        "record", inputType,
                        "timestamp", Types.LONG,
                        "error", Types.STRING,
                        "traceback", Types.STRING);
        TypeInformation<Failure<T>> type = Json.cast(Types.POJO(Failure.class, fields));
        return stream.failures().map(new Failures<>(program.records), type).name("failures");
    }

    public DataStream<MemoryChange> changes() {
        return stream.changes().map(JavaAgentJob::change, Types.POJO(MemoryChange.class)).name("changes");
    }

    public DataStream<Row> facts() {
        return stream.facts();
    }

    private static MemoryChange change(byte[] json) {
        Map<String, Object> row = Json.read(json);
        MemoryChange change = new MemoryChange();
        change.version = (Integer) row.get("version");
        change.key = row.get("key") instanceof String text ? text : Json.text(row.get("key"));
        change.set = (String) row.get("set");
        change.id = (String) row.get("id");
        change.kind = (String) row.get("kind");
        change.subject = (String) row.get("subject");
        change.attribute = (String) row.get("attribute");
        change.value = (String) row.get("value");
        change.previousId = (String) row.get("previous_id");
        change.previousValue = (String) row.get("previous_value");
        change.eventTime = Instant.parse((String) row.get("event_time")).toEpochMilli();
        change.cause = (String) row.get("cause");
        change.sequence = (Long) row.get("sequence");
        return change;
    }

    public void checkFailuresAreRead() {
        program.checkFailuresAreRead();
    }

    private static ClassLoader classes() {
        return Thread.currentThread().getContextClassLoader();
    }

    /** The forms are those of {@code runtime/formats/payloads.py}. A record with no usable key fails as a run does. */
    private record Keying<T>(RecordCodec<T> codec, KeySelector<T, ?> keySelector) implements MapFunction<T, Row> {
        @Override
        public Row map(T record) throws IOException {
            String text = codec.write(record);
            try {
                return row(Keys.canonical(keySelector.getKey(record)), "J\"" + text + "\"");
            } catch (Exception failure) {
                var malformed =
                        Json.map("where", "The key selector failed", "problem", failure.toString(), "text", text);
                return row("s:", "B" + Json.text(malformed));
            }
        }

        private static Row row(String key, String payload) {
            return Row.of(key, payload.getBytes(StandardCharsets.UTF_8));
        }
    }

    private record Outputs<O>(RecordCodec<O> codec) implements MapFunction<byte[], O> {
        @Override
        public O map(byte[] json) throws IOException {
            return codec.read(Json.read(json), classes());
        }
    }

    private record Failures<T>(RecordCodec<T> codec) implements MapFunction<byte[], Failure<T>> {
        @Override
        public Failure<T> map(byte[] json) throws IOException {
            Map<String, Object> fields = Json.read(json);
            Failure<T> failure = new Failure<>();
            Object key = fields.get("key");
            failure.key = key == null || key instanceof String ? (String) key : Json.text(key);
            // A record that cannot be read fails the job here, and so stays in its savepoint.
            failure.record =
                    fields.get("record") == null ? null : codec.read(fields.get("record").toString(), classes());
            failure.timestamp = fields.get("timestamp") instanceof Number time ? time.longValue() : null;
            failure.error = ((String) fields.get("error")).split("\\R\tat |\\RCaused by: ", 2)[0];
            failure.traceback = (String) fields.get("traceback");
            return failure;
        }
    }
}
