package io.flinkmemory.runtime;

import io.flinkmemory.runtime.Protocol.Finished;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.flink.api.common.TaskInfo;
import org.apache.flink.api.common.state.BroadcastState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.base.BooleanSerializer;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.state.KeyedStateBackend;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.operators.Output;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Keeps the timers and the view {@code facts} level with the store, through a start whose state does not know all
 * that the store holds. {@code runtime/runs/take_up.py} names the keys, and does their runs.
 */
final class TakeUp {
    /** In a job's configuration, this names what {@link SqlGraph} has made the view's state depend on. */
    static final String VIEW = "flink-memory.view";

    /** In a job's configuration, this has {@link RemovalPaths#needs}. */
    static final String NEEDS = "flink-memory.view-needs";

    static final String UNREPORTED =
            "A client has removed facts that a table over the view facts may still hold, and the job has no failure"
                    + " output in which to name their keys. Give the job file a 'failures:' section, or call failures()"
                    + " in the program and keep its entries. Nothing is lost.";

    private static final String IN_VIEW = "flink-memory.in-view";

    /** The place in an inbox that is ahead of every other entry. */
    private static final long FIRST = -1;

    private final boolean hasView;

    /** Empty with no view. */
    private final String version;

    /** Of a key's entry. It is empty with no view. */
    private final byte[] payload;

    private final KeyedStateBackend<String> backend;

    /** The version of the view in the job that saved the state. */
    private final BroadcastState<String, String> view;

    /** Whether the view may hold facts of the key. The store cannot name a key that was forgotten meanwhile. */
    private final ValueState<Boolean> inView;

    TakeUp(StateInitializationContext context, KeyedStateBackend<String> backend, boolean hasView, Configuration job)
            throws Exception {
        this.hasView = hasView;
        version = hasView ? job.getString(VIEW, "any") : "";
        String needs = job.getString(NEEDS, json(Map.of(RemovalPaths.UNNAMED, Removal.THE_REST)));
        payload = (hasView ? needs : "").getBytes(StandardCharsets.UTF_8);
        this.backend = backend;
        var text = StringSerializer.INSTANCE;
        view = context.getOperatorStateStore().getBroadcastState(new MapStateDescriptor<>(VIEW, text, text));
        inView = context.getKeyedStateStore().getState(new ValueStateDescriptor<>(IN_VIEW, BooleanSerializer.INSTANCE));
    }

    static String json(Map<String, Integer> needs) {
        return new ObjectMapper().valueToTree(needs).toString();
    }

    /** Call this once the restored journal is committed, and before the inboxes are restored. */
    void enqueue(PythonHost host, AgentState state, TaskInfo task) throws Exception {
        boolean viewIsNew = hasView && !version.equals(view.get(VIEW));
        view.put(VIEW, version);
        var reply = host.call("take_up", new Wire().number(hasView ? 1 : 0).number(viewIsNew ? 1 : 0));
        if (!reply.hasRemaining()) {
            return;
        }
        byte[] entry = Protocol.entry(Protocol.TAKE_UP, Protocol.NO_TIMESTAMP, payload);
        List<String> keys = new ArrayList<>();
        try (Stream<String> listed = backend.getKeys(IN_VIEW, VoidNamespace.INSTANCE)) {
            listed.forEach(keys::add);
        }
        Protocol.readBlobs(reply).forEach(key -> keys.add(new String(key, StandardCharsets.UTF_8)));
        for (String key : keys) {
            if (AgentState.owns(task, key)) {
                backend.setCurrentKey(key);
                state.inbox.put(FIRST, entry);
            }
        }
    }

    /** Sends the view all that a run has changed or restated, as one record. Callers set the current key. */
    void tellView(Finished run, Output<?> output) throws Exception {
        if (run.changes().isEmpty() && run.restated().isEmpty()) {
            return;
        }
        List<byte[]> rows = new ArrayList<>(run.changes());
        rows.addAll(run.restated());
        if (hasView) {
            output.collect(AgentStream.FACTS, new StreamRecord<>(CurrentFacts.joined(rows)));
        }
        inView.update(hasView && !CurrentFacts.erasesKey(rows.get(rows.size() - 1)) ? true : null);
    }
}
