package io.flinkmemory.runtime;

import io.flinkmemory.runtime.KafkaCommits.Transaction;
import io.flinkmemory.runtime.KafkaTopics.Place;
import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import org.apache.flink.api.connector.sink2.Committer;
import org.apache.flink.api.connector.sink2.CommitterInitContext;
import org.apache.flink.api.connector.sink2.CommittingSinkWriter;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.StatefulSinkWriter;
import org.apache.flink.api.connector.sink2.SupportsCommitter;
import org.apache.flink.api.connector.sink2.SupportsWriterState;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.streaming.api.connector.sink2.CommittableMessage;
import org.apache.flink.streaming.api.connector.sink2.SupportsPostCommitTopology;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.transformations.SinkTransformation;
import org.slf4j.LoggerFactory;

/**
 * The connector's Kafka sink, with {@link KafkaCommits} around its committer. It has the same operators and reads the
 * same state, so a savepoint of the connector's sink fits it.
 */
@SuppressWarnings({"unchecked", "try"})
public final class KafkaDelivery
        implements Sink<Object>, SupportsWriterState<Object, Object>, SupportsPostCommitTopology<Transaction>,
                SupportsCommitter<Transaction> {
    private static final long serialVersionUID = 1L;

    /** The property in which {@code connectors/kafka.py} names the sink's topics. */
    private static final String TOPIC = "flink-memory.topic";

    private static final String OWNER = "getOwnedSubtaskId";

    private final Sink<Object> connector;
    private final LargeEntries large;
    private final Properties producer;

    /**
     * Wraps a sink.
     *
     * @param connector the connector's sink
     * @param large splits what is too large for a message, or null
     * @throws ReflectiveOperationException if the connector is of a version that is not known
     */
    public KafkaDelivery(Sink<Object> connector, LargeEntries large) throws ReflectiveOperationException {
        this.connector = connector;
        this.large = large;
        producer = producerOf(connector);
    }

    /**
     * Wraps the exactly-once Kafka sinks that Flink's planner has made for a job's tables.
     *
     * @param env the job's environment
     * @throws ReflectiveOperationException if Flink or the connector is of a version that is not known
     */
    public static void watchTables(StreamExecutionEnvironment env) throws ReflectiveOperationException {
        for (Transformation<?> step : env.getTransformations()) {
            if (step instanceof SinkTransformation<?, ?> end && producerOf(end.getSink()).containsKey(TOPIC)) {
                field(SinkTransformation.class, "sink").set(end, new KafkaDelivery((Sink<Object>) end.getSink(), null));
            }
        }
    }

    /** Empty for a sink that is not the connector's. */
    private static Properties producerOf(Object sink) throws ReflectiveOperationException {
        return switch (sink.getClass().getName()) {
            case "org.apache.flink.connector.kafka.sink.KafkaSink" ->
                    (Properties) field(sink.getClass(), "kafkaProducerConfig").get(sink);
            case "org.apache.flink.streaming.connectors.kafka.table.ReducingUpsertSink" ->
                    producerOf(field(sink.getClass(), "wrappedSink").get(sink));
            default -> new Properties();
        };
    }

    private static Field field(Class<?> type, String name) throws NoSuchFieldException {
        Field field = type.getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }

    @Override
    public SinkWriter<Object> createWriter(WriterInitContext context) throws IOException {
        return restoreWriter(context, List.of());
    }

    @Override
    public StatefulSinkWriter<Object, Object> restoreWriter(WriterInitContext context, Collection<Object> states)
            throws IOException {
        // A writer that pools its ids looks for open transactions, and fails on a topic that is yet to be created.
        for (String topic : producer.getProperty(TOPIC).split(";")) {
            if (!topic.isBlank()) {
                new KafkaTopics(producer).await(topic.strip());
            }
        }
        AtomicReference<Object> first = new AtomicReference<>();
        Consumer<Object> onSent = metadata -> first.compareAndSet(null, metadata);
        InvocationHandler telling =
                (proxy, method, arguments) ->
                        method.getName().equals("metadataConsumer")
                                ? Optional.of(onSent)
                                : method.invoke(context, arguments);
        Class<?>[] type = {WriterInitContext.class};
        var told = (WriterInitContext) Proxy.newProxyInstance(getClass().getClassLoader(), type, telling);
        var writer = ((SupportsWriterState<Object, Object>) connector).restoreWriter(told, withOwners(states));
        return new Writer(writer, first);
    }

    /** The state of the connector for Flink 1.20 holds only a prefix, and a writer that pools its ids refuses it. */
    private static List<Object> withOwners(Collection<Object> states) throws IOException {
        List<Object> kept = new ArrayList<>();
        for (Object state : states) {
            boolean pools = Arrays.stream(state.getClass().getMethods()).anyMatch(m -> m.getName().equals(OWNER));
            if (!pools || (Integer) KafkaTopics.call(state, OWNER) >= 0) {
                kept.add(state);
            }
        }
        return kept;
    }

    @Override
    public SimpleVersionedSerializer<Object> getWriterStateSerializer() {
        return ((SupportsWriterState<Object, Object>) connector).getWriterStateSerializer();
    }

    @Override
    public Committer<Transaction> createCommitter(CommitterInitContext context) throws IOException {
        return new KafkaCommits(((SupportsCommitter<Object>) connector).createCommitter(context), producer);
    }

    @Override
    public SimpleVersionedSerializer<Transaction> getCommittableSerializer() {
        return new KafkaCommits.Serializer(((SupportsCommitter<Object>) connector).getCommittableSerializer());
    }

    /** The connector adds no operator here. It only keeps each committer in its writer's process. */
    @Override
    public void addPostCommitTopology(DataStream<CommittableMessage<Transaction>> committed) {
        if (connector instanceof SupportsPostCommitTopology<?> topology) {
            ((SupportsPostCommitTopology<Transaction>) topology).addPostCommitTopology(committed);
        }
    }

    private final class Writer
            implements StatefulSinkWriter<Object, Object>, CommittingSinkWriter<Object, Transaction> {
        private final StatefulSinkWriter<Object, Object> connector;

        /** Kafka's answer to the first message of the open transaction. */
        private final AtomicReference<Object> first;

        /** When that message was written, by {@link System#nanoTime}. */
        private Long began;

        Writer(StatefulSinkWriter<Object, Object> connector, AtomicReference<Object> first) {
            this.connector = connector;
            this.first = first;
        }

        @Override
        public void write(Object element, Context context) throws IOException, InterruptedException {
            if (began == null) {
                began = System.nanoTime();
            }
            if (large == null) {
                connector.write(element, context);
                return;
            }
            for (byte[] message : large.split((byte[]) element)) {
                connector.write(message, context);
            }
        }

        @Override
        public void flush(boolean endOfInput) throws IOException, InterruptedException {
            connector.flush(endOfInput);
        }

        /** Flink has flushed, so every message has its answer. */
        @Override
        public Collection<Transaction> prepareCommit() throws IOException, InterruptedException {
            List<Transaction> transactions = new ArrayList<>();
            Object sent = first.getAndSet(null);
            for (Object committable : ((CommittingSinkWriter<Object, Object>) connector).prepareCommit()) {
                Place place = sent == null ? null : Place.of(sent);
                transactions.add(new Transaction(committable, place, KafkaCommits.excuse(producer)));
            }
            if (!transactions.isEmpty() && began != null) {
                checkAge(Duration.ofNanos(System.nanoTime() - began));
            }
            began = null;
            return transactions;
        }

        /** Until the checkpoint completes, a restart can still write the messages again. */
        private void checkAge(Duration age) {
            long timeout = Long.parseLong(producer.get("transaction.timeout.ms").toString().strip());
            if (age.toMillis() > 0.9 * timeout) {
                throw new AgentFailure(
                        "A Kafka transaction has waited " + age.toSeconds() + " s for a checkpoint, and would time out"
                                + " before its commit. Nothing is lost. Shorten execution.checkpointing.interval, or"
                                + " raise the sink's property transaction.timeout.ms.");
            }
        }

        @Override
        public List<Object> snapshotState(long checkpoint) throws IOException {
            return connector.snapshotState(checkpoint);
        }

        /**
         * The connector throws a failed write here once more, for which Flink would end the whole TaskManager. No
         * checkpoint has counted on such a write, since each one flushes first.
         */
        @Override
        public void close() {
            try {
                connector.close();
            } catch (Exception failure) {
                LoggerFactory.getLogger(KafkaDelivery.class).warn("A Kafka sink failed as it closed.", failure);
            }
        }
    }
}
