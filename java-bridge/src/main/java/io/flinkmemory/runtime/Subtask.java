package io.flinkmemory.runtime;

import java.nio.ByteBuffer;
import java.util.function.Consumer;
import org.apache.flink.api.common.TaskInfo;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.operators.StreamingRuntimeContext;
import org.apache.flink.util.IOUtils;

/** Starts and stops one subtask's Python side, and holds the limits that the agent's options set. */
final class Subtask {
    PythonHost host;
    int maxInFlight;
    int maxInbox;
    long maxInboxBytes;
    long maxJournalBytes;

    private final AgentSpec spec;
    private final String[] scratch;
    private final String checkpointFolder;
    private final StreamingRuntimeContext context;
    private final Neighbours neighbours;
    private PythonFiles files;
    private Channel channel;

    Subtask(AgentSpec spec, Environment environment, StreamingRuntimeContext context) {
        this.spec = spec;
        this.context = context;
        scratch = environment.getTaskManagerInfo().getTmpDirectories();
        checkpointFolder = Checkpoints.folder(environment, spec.endless);
        neighbours = Neighbours.join(startId(), context.getTaskInfo().getIndexOfThisSubtask());
    }

    void start(AgentState state, Consumer<ByteBuffer> onMessages, Consumer<Throwable> onFailure) throws Exception {
        files = spec.python.open(context);
        var python = files.createEnvironment();
        var config = PythonInstallation.complete(python.getConfig());
        byte[] launch = spec.launch;
        if (spec.java != null) {
            Versions.checkPython(config.getPythonExec());
            channel = new Channel(onFailure);
            launch = channel.open(config, launch);
        }
        host = new PythonHost(config, onMessages, onFailure);

        TaskInfo task = context.getTaskInfo();
        KeyGroupRange keyGroups =
                KeyGroupRangeAssignment.computeKeyGroupRangeForOperatorIndex(
                        task.getMaxNumberOfParallelSubtasks(),
                        task.getNumberOfParallelSubtasks(),
                        task.getIndexOfThisSubtask());
        Wire request =
                new Wire()
                        .blob(launch)
                        .text(startId())
                        .number(keyGroups.getStartKeyGroup())
                        .number(keyGroups.getEndKeyGroup())
                        .number(task.getMaxNumberOfParallelSubtasks())
                        .number(spec.endless ? 1 : 0)
                        .text(checkpointFolder)
                        .blob(state.identity())
                        .number(state.restored)
                        .number(task.getIndexOfThisSubtask())
                        .text(python.getEnv().getOrDefault("PYTHONPATH", ""))
                        .text(scratch[0])
                        .number(spec.hasFeed ? 1 : 0);
        ByteBuffer reply = host.call("start", request);
        JsonNode options = new ObjectMapper().readTree(Wire.readBlob(reply));
        state.keepIdentity(reply);
        maxInFlight = options.get("max_in_flight").asInt();
        maxInbox = options.get("max_inbox").asInt();
        maxInboxBytes = options.get("max_inbox_size").asLong();
        maxJournalBytes = options.get("max_journal_size").asLong();
        if (channel != null) {
            channel.connect(spec.java, maxInFlight, context.getUserCodeClassLoader());
        }
        if (options.get("embedded_store").asBoolean()) {
            neighbours.requireAll(task.getNumberOfParallelSubtasks());
        }
    }

    void close() throws Exception {
        IOUtils.closeAll(host, channel, files == null ? null : (AutoCloseable) files::close, neighbours);
    }

    private String startId() {
        return context.getJobInfo().getJobId() + "/" + spec.submission;
    }
}
