package io.flinkmemory.runtime;

import java.util.HashMap;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.python.env.PythonDependencyInfo;
import org.apache.flink.python.env.embedded.EmbeddedPythonEnvironment;
import org.apache.flink.python.env.embedded.EmbeddedPythonEnvironmentManager;
import org.apache.flink.streaming.api.operators.StreamingRuntimeContext;

/**
 * A job's Python files, unpacked in a TaskManager until all who opened them have closed them. Serializable classes
 * hold this, and no class of flink-python, so that a TaskManager which lacks that jar can load them and say so.
 */
final class PythonFiles {
    private final EmbeddedPythonEnvironmentManager manager;

    PythonFiles(Configuration config, StreamingRuntimeContext context) throws Exception {
        manager =
                new EmbeddedPythonEnvironmentManager(
                        PythonDependencyInfo.create(config, context.getDistributedCache()),
                        context.getTaskManagerRuntimeInfo().getTmpDirectories(),
                        new HashMap<>(System.getenv()),
                        context.getJobInfo().getJobId());
        manager.open();
    }

    EmbeddedPythonEnvironment createEnvironment() throws Exception {
        return (EmbeddedPythonEnvironment) manager.createEnvironment();
    }

    void close() throws Exception {
        manager.close();
    }
}
