package io.flinkmemory.runtime;

import java.io.Serializable;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.stream.Stream;

/** For {@code connectors/kafka_offsets.py}. It names no class of the connector's, so that the jar builds without it. */
public final class KafkaOffsets {
    private static final String INITIALIZER =
            "org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer";

    private KafkaOffsets() {}

    /**
     * A source that starts at a time, or at the latest offset, also jumps to the latest one when a restored offset has
     * aged out. This one goes to the earliest then.
     *
     * @param start an {@code OffsetsInitializer}
     * @return one that starts at the same offsets
     * @throws ClassNotFoundException without the connector
     */
    public static Object resetToEarliest(Object start) throws ClassNotFoundException {
        ClassLoader loader = Thread.currentThread().getContextClassLoader();
        return Proxy.newProxyInstance(loader, new Class<?>[] {loader.loadClass(INITIALIZER)}, new Earliest(start));
    }

    private record Earliest(Object start) implements InvocationHandler, Serializable {
        @Override
        public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
            if (method.getName().equals("getAutoOffsetResetStrategy")) {
                return Stream.of(method.getReturnType().getEnumConstants())
                        .filter(strategy -> ((Enum<?>) strategy).name().equals("EARLIEST"))
                        .findAny()
                        .orElseThrow();
            }
            try {
                return method.invoke(start, arguments);
            } catch (InvocationTargetException failure) {
                throw failure.getCause();
            }
        }
    }
}
