package io.flinkmemory.runtime;

import java.time.Duration;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.DeploymentOptions;
import org.apache.flink.configuration.ExecutionOptions;
import org.apache.flink.configuration.JobManagerOptions;
import org.apache.flink.configuration.RestOptions;

/** Flink's options that a job with an agent has other defaults for. {@link Checkpoints} has those of checkpoints. */
final class Defaults {
    private Defaults() {}

    static void fillIn(Configuration config) {
        // By default a record would wait up to 100 ms in a buffer before the agent, and as long after it.
        setDefault(config, ExecutionOptions.BUFFER_TIMEOUT, Duration.ofMillis(5));
        if (isLocal(config)) {
            // Whoever reaches these ports can run code in the job's process, and Flink would open them to all.
            setDefault(config, RestOptions.BIND_ADDRESS, "127.0.0.1");
            setDefault(config, JobManagerOptions.BIND_HOST, "127.0.0.1");
        }
    }

    static boolean isLocal(Configuration config) {
        return Set.of("local", "minicluster").contains(config.getOptional(DeploymentOptions.TARGET).orElse("local"));
    }

    static <T> void setDefault(Configuration config, ConfigOption<T> option, T value) {
        if (!config.contains(option)) {
            config.set(option, value);
        }
    }
}
