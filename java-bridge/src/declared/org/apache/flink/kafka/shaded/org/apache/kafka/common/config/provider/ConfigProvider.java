package org.apache.flink.kafka.shaded.org.apache.kafka.common.config.provider;

import java.io.Closeable;
import java.util.Map;
import java.util.Set;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.config.ConfigData;

/** As much of Kafka's interface as the compiler needs. It is not in the jar. */
public interface ConfigProvider extends Closeable {
    void configure(Map<String, ?> settings);

    ConfigData get(String path);

    ConfigData get(String path, Set<String> keys);
}
