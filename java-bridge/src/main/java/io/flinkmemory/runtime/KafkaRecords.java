package io.flinkmemory.runtime;

import java.io.IOException;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.util.Collector;

/**
 * The parts that {@code connectors/kafka.py} hands to the Kafka connector. Nothing here names a class of Kafka's
 * or of the connector's, so that the jar builds with Flink alone.
 */
public final class KafkaRecords {
    private static final String DESERIALIZER =
            "org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema";
    private static final ObjectMapper JSON = new ObjectMapper();

    private KafkaRecords() {}

    /**
     * A deserializer that knows each message's topic, partition and offset.
     *
     * @param parser reads the values
     * @param inputs the name under which the memory knows each topic
     * @return a {@code KafkaRecordDeserializationSchema}
     * @throws ClassNotFoundException without the connector
     */
    public static Object deserializer(MessageParser parser, Map<String, String> inputs) throws ClassNotFoundException {
        ClassLoader loader = Thread.currentThread().getContextClassLoader();
        Class<?>[] schema = {loader.loadClass(DESERIALIZER)};
        return Proxy.newProxyInstance(loader, schema, new Deserializer(parser, Map.copyOf(inputs)));
    }

    /**
     * Reads a source. Each partition has its own watermark, and keeps its order.
     *
     * @param env the job's environment
     * @param source a Kafka source with {@link #deserializer}
     * @param parser the deserializer's
     * @param disorderMillis how far the watermark trails
     * @param idleMillis when a silent partition stops counting, or 0 for never
     * @return rows of {@link AgentStream#RECORD_TYPE}
     */
    public static DataStream<Row> read(
            StreamExecutionEnvironment env,
            Source<Row, ?, ?> source,
            MessageParser parser,
            long disorderMillis,
            long idleMillis) {
        WatermarkStrategy<Row> times = MessageParser.watermarks(disorderMillis, idleMillis);
        SourcePython python = new SourcePython(parser.readsTimes() || parser.readsChanges(), env);
        return env.fromSource(source, times, parser.name == null ? "input" : parser.name, MessageParser.TYPE)
                .uid("flink-memory.source.kafka" + (parser.name == null ? "" : "." + parser.name))
                .map(new Records(python), AgentStream.RECORD_TYPE)
                .name("records");
    }

    /**
     * Takes the event times off. Kafka would date messages by them, and its retention would delete a backfill's
     * outputs at once.
     *
     * @param json outputs or failures
     * @return the same, to be dated when they are written
     */
    public static DataStream<byte[]> undated(DataStream<byte[]> json) {
        return json.assignTimestampsAndWatermarks(
                        WatermarkStrategy.<byte[]>noWatermarks()
                                .withTimestampAssigner((output, time) -> Protocol.NO_TIMESTAMP))
                .name("undated");
    }

    /** Writes an output as a message's value. The connector cannot take a lambda for this. */
    public static final class Value implements SerializationSchema<byte[]> {
        private static final long serialVersionUID = 1L;

        /** An output is JSON already. */
        public Value() {}

        @Override
        public byte[] serialize(byte[] json) {
            return json;
        }
    }

    /** Writes a field as a message's key: text as it is, and another value as JSON. No field gives no key. */
    public static final class Key implements SerializationSchema<byte[]> {
        private static final long serialVersionUID = 1L;

        private final String field;

        /**
         * A schema for one sink.
         *
         * @param field a field of the outputs
         */
        public Key(String field) {
            this.field = field;
        }

        @Override
        public byte[] serialize(byte[] json) {
            try {
                JsonNode key = JSON.readTree(json).get(field);
                return key == null || key.isNull()
                        ? null
                        : (key.isTextual() ? key.textValue() : key.toString()).getBytes(StandardCharsets.UTF_8);
            } catch (IOException impossible) {
                throw new UncheckedIOException(impossible);
            }
        }
    }

    /** Drops the time from the source's rows. It keeps a {@link PythonReader} open, if they need one. */
    private static final class Records extends RichMapFunction<Row, Row> {
        private static final long serialVersionUID = 1L;

        private final SourcePython python;

        Records(SourcePython python) {
            this.python = python;
        }

        @Override
        public void open(OpenContext unused) throws Exception {
            python.open(getRuntimeContext());
        }

        @Override
        public Row map(Row row) {
            return Row.of(row.getField(0), row.getField(1));
        }

        @Override
        public void close() throws Exception {
            python.close();
        }
    }

    private static final class Deserializer implements InvocationHandler, Serializable {
        private static final long serialVersionUID = 1L;

        private final MessageParser parser;
        private final Map<String, String> inputs;

        Deserializer(MessageParser parser, Map<String, String> inputs) {
            this.parser = parser;
            this.inputs = inputs;
        }

        @Override
        @SuppressWarnings("unchecked")
        public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
            if (method.getName().equals("deserialize")) {
                Object message = arguments[0];
                String topic = (String) get(message, "topic");
                int partition = (Integer) get(message, "partition");
                long offset = (Long) get(message, "offset");
                String where = "Topic " + topic + ", partition " + partition + ", offset " + offset;
                long timestamp = (Long) get(message, "timestamp");
                int record = 0;
                for (Row row : parser.parse((byte[]) get(message, "value"), where, timestamp)) {
                    Position position = Position.ofMessage(inputs.get(topic), partition, offset, record++);
                    row.setField(1, position.before(row.getFieldAs(1)));
                    ((Collector<Row>) arguments[1]).collect(row);
                }
                return null;
            }
            if (method.getName().equals("getProducedType")) {
                return MessageParser.TYPE;
            }
            return method.isDefault()
                    ? InvocationHandler.invokeDefault(proxy, method, arguments)
                    : method.invoke(this, arguments);
        }

        private static Object get(Object message, String part) throws ReflectiveOperationException {
            return message.getClass().getMethod(part).invoke(message);
        }
    }
}
