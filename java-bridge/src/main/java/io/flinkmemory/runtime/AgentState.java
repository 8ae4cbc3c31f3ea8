package io.flinkmemory.runtime;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.apache.flink.api.common.TaskInfo;
import org.apache.flink.api.common.state.BroadcastState;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.api.common.typeutils.base.array.LongPrimitiveArraySerializer;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.runtime.state.KeyedStateBackend;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.runtime.state.VoidNamespace;

/** All that an agent keeps in Flink, and what a restore does with it. Savepoints depend on these names. */
final class AgentState {
    private static final String INBOX = "flink-memory.inbox";
    private static final String JOURNAL = "flink-memory.journal";
    private static final String KEY_STATE = "flink-memory.key-state";
    private static final String TIMER = "flink-memory.timer";
    private static final String EVENT_ALARM = "flink-memory.event-alarm";
    private static final String WALL_ALARM = "flink-memory.wall-alarm";
    private static final String USAGE = "flink-memory.usage";
    private static final String COUNTS = "flink-memory.counts";
    private static final String IDENTITY = "flink-memory.identity";
    private static final BytePrimitiveArraySerializer BYTES = BytePrimitiveArraySerializer.INSTANCE;
    private static final int BATCH_BYTES = 4 << 20;
    private static final int BATCH_KEYS = 4096;

    final MapState<Long, byte[]> inbox;
    final MapState<Long, byte[]> journal;

    /** Short-term memory, background tasks and timers. */
    final ValueState<byte[]> keyState;

    /** When the key's memories expire, and when its {@link Alarms} are due. Flink deletes a timer by its time. */
    final ValueState<Long> timer, eventAlarm, wallAlarm;

    /** What {@link Progress} has counted. */
    final ListState<long[]> counts;

    /** Its counts of tokens and cost, each as a number, a space and a name. */
    final ListState<String> usage;

    /** The checkpoint that was restored, or 0. */
    final long restored;

    private final BroadcastState<String, byte[]> identity;
    private final KeyedStateBackend<String> backend;

    AgentState(StateInitializationContext context, KeyedStateBackend<String> backend) throws Exception {
        this.backend = backend;
        var keyed = context.getKeyedStateStore();
        inbox = keyed.getMapState(new MapStateDescriptor<>(INBOX, LongSerializer.INSTANCE, BYTES));
        journal = keyed.getMapState(new MapStateDescriptor<>(JOURNAL, LongSerializer.INSTANCE, BYTES));
        keyState = keyed.getState(new ValueStateDescriptor<>(KEY_STATE, BYTES));
        timer = keyed.getState(new ValueStateDescriptor<>(TIMER, LongSerializer.INSTANCE));
        eventAlarm = keyed.getState(new ValueStateDescriptor<>(EVENT_ALARM, LongSerializer.INSTANCE));
        wallAlarm = keyed.getState(new ValueStateDescriptor<>(WALL_ALARM, LongSerializer.INSTANCE));
        usage =
                context.getOperatorStateStore()
                        .getListState(new ListStateDescriptor<>(USAGE, StringSerializer.INSTANCE));
        counts =
                context.getOperatorStateStore()
                        .getListState(new ListStateDescriptor<>(COUNTS, LongPrimitiveArraySerializer.INSTANCE));
        identity =
                context.getOperatorStateStore()
                        .getBroadcastState(new MapStateDescriptor<>(IDENTITY, StringSerializer.INSTANCE, BYTES));
        restored = context.getRestoredCheckpointId().orElse(0);
    }

    /** The job identifier and lineage, or null on a fresh start. */
    byte[] identity() throws Exception {
        return identity.get(IDENTITY);
    }

    void keepIdentity(ByteBuffer reply) throws Exception {
        byte[] latest = Wire.readBlob(reply);
        if (latest != null) {
            identity.put(IDENTITY, latest);
        }
    }

    /** Commits the restored journal. Its checkpoint completed, but the store may have none or part of it. */
    void recoverJournal(PythonHost host, Positions positions) throws Exception {
        List<String> keys = keysOf(JOURNAL);
        Wire batch = new Wire().number(restored);
        for (Iterator<String> key = keys.iterator(); key.hasNext(); ) {
            backend.setCurrentKey(key.next());
            for (byte[] entry : journal.values()) {
                positions.restore(backend.getCurrentKey(), Position.read(entry, 0));
                batch.blob(Arrays.copyOfRange(entry, Position.size(entry, 0), entry.length));
            }
            journal.clear();
            if (batch.size() > BATCH_BYTES || !key.hasNext()) {
                keepIdentity(host.call("recover", batch));
                batch = new Wire().number(restored);
            }
        }
    }

    /** The keys that have background tasks. Only Java reads the states for this, and {@code each} sees them all. */
    List<String> keysWithTasks(Consumer<byte[]> each) throws Exception {
        List<String> withTasks = new ArrayList<>();
        try (Stream<String> all = backend.getKeys(KEY_STATE, VoidNamespace.INSTANCE)) {
            for (String key : (Iterable<String>) all::iterator) {
                backend.setCurrentKey(key);
                byte[] saved = keyState.value();
                each.accept(saved);
                if (Protocol.hasTasks(saved)) {
                    withTasks.add(key);
                }
            }
        }
        return withTasks;
    }

    /** Of the keys that have state, and those that are busy, the ones that a client has forgotten. */
    Set<String> forgottenKeys(PythonHost host, Set<String> busy) throws InterruptedException {
        Set<String> forgotten = new HashSet<>();
        try (Stream<String> saved = backend.getKeys(KEY_STATE, VoidNamespace.INSTANCE)) {
            Iterator<String> keys = Stream.concat(saved, busy.stream()).iterator();
            List<String> asked = new ArrayList<>();
            // The last batch is empty, which tells Python that there are no more.
            do {
                asked.clear();
                Wire batch = new Wire();
                while (keys.hasNext() && asked.size() < BATCH_KEYS) {
                    String key = keys.next();
                    asked.add(key);
                    batch.text(key);
                }
                ByteBuffer answers = host.call("forgotten", batch);
                for (String key : asked) {
                    if (answers.get() != 0) {
                        forgotten.add(key);
                    }
                }
            } while (!asked.isEmpty());
        }
        return forgotten;
    }

    /** Whether a key belongs to a subtask. */
    static boolean owns(TaskInfo task, String key) {
        int owner =
                KeyGroupRangeAssignment.assignKeyToParallelOperator(
                        key, task.getMaxNumberOfParallelSubtasks(), task.getNumberOfParallelSubtasks());
        return owner == task.getIndexOfThisSubtask();
    }

    List<String> keysWithInbox() {
        return keysOf(INBOX);
    }

    private List<String> keysOf(String state) {
        try (Stream<String> keys = backend.getKeys(state, VoidNamespace.INSTANCE)) {
            return keys.distinct().toList();
        }
    }
}
