package io.flinkmemory.runtime;

import java.io.Serializable;
import java.util.UUID;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.runtime.util.EnvironmentInformation;

/** What the client tells every subtask of one agent. */
final class AgentSpec implements Serializable {
    private static final long serialVersionUID = 1L;

    /** As in {@code runtime/launch.py}. */
    final byte[] launch;

    /** The Java actions, or null for a Python agent. */
    final Channel.PeerFactory java;

    /** Tells this submission from every other, even under a fixed job id. */
    final String submission = UUID.randomUUID().toString();

    /** The client's. */
    final String flinkVersion = EnvironmentInformation.getVersion();

    final JobPython python;

    /** Whether anything reads the change feed. That is known only once the whole job has been built. */
    boolean hasFeed;

    /** Whether anything reads the view {@code facts}. */
    boolean hasView;

    /** Whether anything keeps or shows the failure output. */
    boolean failuresAreRead;

    /** Whether any source of the agent is unbounded. */
    boolean endless;

    AgentSpec(byte[] launch, Channel.PeerFactory java, ReadableConfig clientConfig) {
        this.launch = launch;
        this.java = java;
        python = new JobPython(clientConfig);
    }
}
