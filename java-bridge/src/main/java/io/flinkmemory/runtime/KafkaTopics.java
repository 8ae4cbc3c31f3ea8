package io.flinkmemory.runtime;

import java.io.Closeable;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Properties;

/** What a sink asks of its topics. Kafka's classes are reached by name, so that the jar builds with Flink alone. */
final class KafkaTopics {
    /** The connector carries Kafka's client under this package. */
    static final String SHADED = "org.apache.flink.kafka.shaded.";

    private static final String KAFKA = SHADED + "org.apache.kafka.";

    /** A message's place. */
    record Place(String topic, int partition, long offset) {
        /** From Kafka's {@code RecordMetadata}. */
        static Place of(Object metadata) throws IOException {
            return new Place(
                    (String) call(metadata, "topic"),
                    (Integer) call(metadata, "partition"),
                    (Long) call(metadata, "offset"));
        }
    }

    private final Properties producer;

    KafkaTopics(Properties producer) {
        this.producer = producer;
    }

    /** Waits for a topic. A broker that creates topics on demand does so now, as it would for a first message. */
    void await(String topic) throws IOException {
        try (Closeable client = (Closeable) create("clients.producer.KafkaProducer", Properties.class, producer)) {
            call(client, "partitionsFor", String.class, topic);
        }
    }

    /** Whether the topic has the message, but hides it from those who read only what was committed. */
    boolean isAborted(Place place) throws IOException {
        return !has(place, "read_committed") && has(place, "read_uncommitted");
    }

    /** With {@code read_committed}, this waits until every transaction that began before the message has ended. */
    private boolean has(Place place, String isolation) throws IOException {
        Properties settings = new Properties();
        settings.putAll(producer);
        settings.remove("interceptor.classes");
        settings.remove("group.id");
        String bytes = KAFKA + "common.serialization.ByteArrayDeserializer";
        settings.putAll(
                Map.of(
                        "key.deserializer", bytes,
                        "value.deserializer", bytes,
                        "isolation.level", isolation,
                        "auto.offset.reset", "earliest",
                        "enable.auto.commit", "false"));
        Object partition = create("common.TopicPartition", String.class, place.topic(), int.class, place.partition());
        Class<?> type = partition.getClass();
        try (Closeable consumer = (Closeable) create("clients.consumer.KafkaConsumer", Properties.class, settings)) {
            call(consumer, "assign", Collection.class, List.of(partition));
            call(consumer, "seek", type, partition, long.class, place.offset());
            while ((Long) call(consumer, "position", type, partition) <= place.offset()) {
                Iterator<?> messages =
                        ((Iterable<?>) call(consumer, "poll", Duration.class, Duration.ofSeconds(1))).iterator();
                if (messages.hasNext()) {
                    return (Long) call(messages.next(), "offset") == place.offset();
                }
            }
            return false;
        }
    }

    /** Calls a public method. Each argument follows its type. */
    static Object call(Object target, String method, Object... typed) throws IOException {
        try {
            return target.getClass().getMethod(method, types(typed)).invoke(target, arguments(typed));
        } catch (ReflectiveOperationException failure) {
            throw unwrapped(failure);
        }
    }

    private static Object create(String name, Object... typed) throws IOException {
        try {
            Class<?> type = Thread.currentThread().getContextClassLoader().loadClass(KAFKA + name);
            return type.getConstructor(types(typed)).newInstance(arguments(typed));
        } catch (ReflectiveOperationException failure) {
            throw unwrapped(failure);
        }
    }

    private static IOException unwrapped(ReflectiveOperationException failure) {
        return new IOException(failure instanceof InvocationTargetException ? failure.getCause() : failure);
    }

    private static Class<?>[] types(Object[] typed) {
        Class<?>[] types = new Class<?>[typed.length / 2];
        Arrays.setAll(types, at -> (Class<?>) typed[2 * at]);
        return types;
    }

    private static Object[] arguments(Object[] typed) {
        Object[] arguments = new Object[typed.length / 2];
        Arrays.setAll(arguments, at -> typed[2 * at + 1]);
        return arguments;
    }
}
