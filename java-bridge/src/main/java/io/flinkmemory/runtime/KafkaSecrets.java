package io.flinkmemory.runtime;

import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.config.ConfigData;
import org.apache.flink.kafka.shaded.org.apache.kafka.common.config.provider.ConfigProvider;

/**
 * Gives Kafka's clients the secrets that their properties refer to. Kafka's own providers would not do: a secret may be
 * all of {@code sasl.jaas.config}, whose class the connector has moved to another package.
 */
public final class KafkaSecrets implements ConfigProvider {
    private static final Pattern KAFKA_CLASS = Pattern.compile("^\\s*(?=org\\.apache\\.kafka\\.)");

    /** Kafka makes one for each client. */
    public KafkaSecrets() {}

    /** The path {@code quoted} is for a secret between the quotes of a JAAS login. */
    @Override
    public ConfigData get(String path, Set<String> names) {
        Map<String, String> secrets = new HashMap<>();
        for (String name : names) {
            String secret = Secrets.read(name);
            secrets.put(
                    name,
                    "quoted".equals(path)
                            ? secret.replaceAll("[\\\\\"']", "\\\\$0").replace("\n", "\\n").replace("\r", "\\r")
                            : KAFKA_CLASS.matcher(secret).replaceFirst(KafkaTopics.SHADED));
        }
        return new ConfigData(secrets);
    }

    @Override
    public ConfigData get(String path) {
        return get(path, Set.of());
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
