package io.flinkmemory.runtime;

import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.transformations.PartitionTransformation;
import org.apache.flink.streaming.runtime.partitioner.CustomPartitionerWrapper;

/**
 * Chooses a job's kind of checkpoints, unless its author has. Behind a backlog of slow runs, an aligned barrier would
 * not arrive before the checkpoint timed out. Users do not call this.
 */
public final class Alignment {
    /** Set while the choice is ours, and so may be taken back. */
    private static final String OURS = "flink-memory.unaligned-by-default";

    private Alignment() {}

    /**
     * Makes checkpoints unaligned if Flink allows that for the job as it stands. Call it again when the job is whole.
     *
     * @param env the job's environment
     */
    public static void choose(StreamExecutionEnvironment env) {
        Configuration config = (Configuration) env.getConfiguration();
        boolean ours = config.containsKey(OURS) && config.get(CheckpointingOptions.ENABLE_UNALIGNED);
        if (ours || !config.contains(CheckpointingOptions.ENABLE_UNALIGNED)) {
            boolean allowed =
                    config.get(CheckpointingOptions.MAX_CONCURRENT_CHECKPOINTS) == 1
                            && (config.get(CheckpointingOptions.FORCE_UNALIGNED) || !hasCustomPartitioner(env));
            config.set(CheckpointingOptions.ENABLE_UNALIGNED, allowed);
            config.setString(OURS, "true");
        }
    }

    /** Records in flight could not be dealt out again if such a job were rescaled. */
    private static boolean hasCustomPartitioner(StreamExecutionEnvironment env) {
        return env.getTransformations().stream()
                .flatMap(transformation -> transformation.getInputs().stream())
                .flatMap(input -> input.getTransitivePredecessors().stream())
                .anyMatch(
                        step ->
                                step instanceof PartitionTransformation<?> partition
                                        && partition.getPartitioner() instanceof CustomPartitionerWrapper);
    }
}
