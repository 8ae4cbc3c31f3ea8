package io.flinkmemory.runtime;

import static io.flinkmemory.runtime.Defaults.setDefault;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.time.Duration;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ExternalizedCheckpointRetention;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.transformations.WithBoundedness;

/** Sees to it that a job leaves a checkpoint from which its next start can go on, however it is submitted. */
final class Checkpoints {
    private Checkpoints() {}

    /** Fills in what the job's author has left out. Returns whether the input is endless. */
    static boolean setDefaults(DataStream<?> records) {
        Configuration config = (Configuration) records.getExecutionEnvironment().getConfiguration();
        setDefault(
                config,
                CheckpointingOptions.EXTERNALIZED_CHECKPOINT_RETENTION,
                ExternalizedCheckpointRetention.RETAIN_ON_CANCELLATION);
        boolean endless = isEndless(records);
        if (endless) {
            setDefault(config, CheckpointingOptions.CHECKPOINTING_INTERVAL, Duration.ofSeconds(5));
            if (Defaults.isLocal(config)
                    && !config.contains(CheckpointingOptions.CHECKPOINT_STORAGE)
                    && !config.contains(CheckpointingOptions.CHECKPOINTS_DIRECTORY)) {
                config.set(CheckpointingOptions.CHECKPOINTS_DIRECTORY, "file://" + privateFolder());
            }
        }
        return endless;
    }

    static boolean isEndless(DataStream<?> stream) {
        return stream.getTransformation().getTransitivePredecessors().stream()
                .anyMatch(
                        step ->
                                step instanceof WithBoundedness source
                                        && source.getBoundedness() == Boundedness.CONTINUOUS_UNBOUNDED);
    }

    /**
     * The folder of this start's checkpoints, or nothing if it has none. An endless job must have one, unless its
     * author has chosen a storage.
     */
    static String folder(Environment task, boolean endless) {
        Configuration config = new Configuration(task.getTaskManagerInfo().getConfiguration());
        config.addAll(task.getJobConfiguration());
        String folder = config.get(CheckpointingOptions.CHECKPOINTS_DIRECTORY);
        if (folder == null && endless && !config.contains(CheckpointingOptions.CHECKPOINT_STORAGE)) {
            throw AgentFailure.forGood(
                    "The job has no checkpoint folder, so its next start would lose what is in Flink's state. Set "
                            + "execution.checkpointing.dir to storage that all the machines share.");
        }
        if (folder == null || !config.get(CheckpointingOptions.CREATE_CHECKPOINT_SUB_DIR)) {
            return folder == null ? "" : folder;
        }
        return folder.replaceAll("/+$", "") + "/" + task.getJobID();
    }

    private static Path privateFolder() {
        Path folder = Path.of(".flink-memory", "checkpoints").toAbsolutePath();
        try {
            return Files.createDirectories(
                    folder, PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------")));
        } catch (IOException failure) {
            throw new AgentFailure("Cannot keep checkpoints in " + folder + ". Set execution.checkpointing.dir.");
        }
    }
}
