package io.flinkmemory.api;

import java.time.Duration;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.configuration.MemorySize;

/** Options of the operator. Their keys are those of a job file's {@code agent:} section. */
public final class AgentConfigOptions {
    /** Whose memory this is. Without it, each fresh start has a memory of its own. */
    public static final ConfigOption<String> JOB_IDENTIFIER =
            ConfigOptions.key("job-identifier").stringType().noDefaultValue();

    /** What becomes of a run that has used up its retries. */
    public static final ConfigOption<ErrorHandlingStrategy> ERROR_HANDLING_STRATEGY =
            ConfigOptions.key("error-handling-strategy")
                    .enumType(ErrorHandlingStrategy.class)
                    .defaultValue(ErrorHandlingStrategy.FAIL);

    /** How often a failed run starts again. */
    public static final ConfigOption<Integer> MAX_RETRIES = ConfigOptions.key("max-retries").intType().defaultValue(2);

    /** The deadline of each attempt at a run. */
    public static final ConfigOption<Duration> RUN_TIMEOUT =
            ConfigOptions.key("run-timeout").durationType().defaultValue(Duration.ofMinutes(10));

    /** How many keys a subtask runs at once, each on a thread. */
    public static final ConfigOption<Integer> MAX_IN_FLIGHT =
            ConfigOptions.key("max-in-flight").intType().defaultValue(256);

    /** How many records may wait in a subtask before it slows its input. */
    public static final ConfigOption<Integer> MAX_INBOX = ConfigOptions.key("max-inbox").intType().defaultValue(10_000);

    /** The same limit, in bytes. */
    public static final ConfigOption<MemorySize> MAX_INBOX_SIZE =
            ConfigOptions.key("max-inbox-size").memoryType().defaultValue(MemorySize.ofMebiBytes(64));

    /** How much may wait for a checkpoint before a subtask starts no more runs. */
    public static final ConfigOption<MemorySize> MAX_JOURNAL_SIZE =
            ConfigOptions.key("max-journal-size").memoryType().defaultValue(MemorySize.ofMebiBytes(512));

    /** How long the store may be down before the job fails. */
    public static final ConfigOption<Duration> COMMIT_TIMEOUT =
            ConfigOptions.key("commit-timeout").durationType().defaultValue(Duration.ofMinutes(2));

    /** How long a model may be down before the job fails. */
    public static final ConfigOption<Duration> MODEL_OUTAGE_TIMEOUT =
            ConfigOptions.key("model-outage-timeout").durationType().defaultValue(Duration.ofMinutes(5));

    /** How long after its latest record a key keeps its short-term memory. Without it, for ever. */
    public static final ConfigOption<Duration> SHORT_TERM_TTL =
            ConfigOptions.key("short-term-ttl").durationType().noDefaultValue();

    /** The zone, such as {@code Europe/Berlin}, whose days count for a record's event time. Without it, UTC. */
    public static final ConfigOption<String> EVENT_TIME_ZONE =
            ConfigOptions.key("event-time-zone").stringType().noDefaultValue();

    /** How long the store keeps the tombstone of an erased memory. */
    public static final ConfigOption<Duration> TOMBSTONE_TTL =
            ConfigOptions.key("tombstone-ttl").durationType().defaultValue(Duration.ofHours(1));

    /** Accepts a restore from a savepoint that does not fit the store. */
    public static final ConfigOption<Boolean> ALLOW_STORE_MISMATCH =
            ConfigOptions.key("allow-store-mismatch").booleanType().defaultValue(false);

    private AgentConfigOptions() {}
}
