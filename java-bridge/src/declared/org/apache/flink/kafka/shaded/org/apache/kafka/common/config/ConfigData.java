package org.apache.flink.kafka.shaded.org.apache.kafka.common.config;

import java.util.Map;

/** As much of Kafka's class as the compiler needs. It is not in the jar. */
public class ConfigData {
    public ConfigData(Map<String, String> data) {}
}
