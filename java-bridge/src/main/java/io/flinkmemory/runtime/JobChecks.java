package io.flinkmemory.runtime;

import java.time.Duration;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.state.KeyedStateBackend;
import org.apache.flink.streaming.api.operators.sorted.state.BatchExecutionKeyedStateBackend;

/** Refuses the settings under which the operator would lose memories. */
final class JobChecks {
    static final String NO_BATCH =
            "An agent cannot run in BATCH mode, which keeps one key's state at a time."
                    + " Set execution.runtime-mode: STREAMING; bounded input works there too.";

    private JobChecks() {}

    /** The least time between two checkpoints, in milliseconds. */
    static long checkpointInterval(Configuration job) {
        Duration interval = job.getOptional(CheckpointingOptions.CHECKPOINTING_INTERVAL).orElse(Duration.ZERO);
        return Math.max(interval.toMillis(), job.get(CheckpointingOptions.MIN_PAUSE_BETWEEN_CHECKPOINTS).toMillis());
    }

    /** Returns whether checkpoints are on. */
    static boolean check(Configuration job, KeyedStateBackend<?> backend) {
        if (backend instanceof BatchExecutionKeyedStateBackend) {
            throw AgentFailure.forGood(NO_BATCH);
        }
        boolean checkpointing =
                job.getOptional(CheckpointingOptions.CHECKPOINTING_INTERVAL).orElse(Duration.ZERO).toMillis() > 0;
        if (checkpointing && !job.get(CheckpointingOptions.ENABLE_CHECKPOINTS_AFTER_TASKS_FINISH)) {
            throw AgentFailure.forGood(
                    "The last memories are committed by the checkpoint that follows the end of input. Set "
                            + CheckpointingOptions.ENABLE_CHECKPOINTS_AFTER_TASKS_FINISH.key()
                            + ": true.");
        }
        return checkpointing;
    }
}
