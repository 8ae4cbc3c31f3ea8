package io.flinkmemory.runtime;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.BiConsumer;
import org.apache.flink.api.common.state.MapState;

/**
 * Each key's waiting entries, in keyed state by sequence number: a list would be rewritten at every pop.
 * Memory holds only their order, and only for keys that have any. Callers set the current key.
 */
final class Inbox {
    /** An entry's place. {@code order} counts the records and alarms of all keys, and is 0 for the others. */
    record Slot(long sequence, byte kind, long timestamp, int size, long order, Position position) {}

    /** A key that has entries waiting, or background work under way. */
    static final class Lane {
        final String key;
        final Deque<Slot> slots = new ArrayDeque<>(2);
        long nextSequence;

        /** From asking for background work until its outcome has been applied. */
        boolean working;

        /** Whether an entry waits that will catch up with what clients have done. */
        boolean catchingUp;

        Lane(String key) {
            this.key = key;
        }
    }

    private final MapState<Long, byte[]> state;
    private final Watermarks watermarks;
    private final Map<String, Lane> lanes = new HashMap<>();
    private volatile int depth;
    private long bytes;

    Inbox(MapState<Long, byte[]> state, Watermarks watermarks) {
        this.state = state;
        this.watermarks = watermarks;
    }

    Lane lane(String key) {
        return lanes.computeIfAbsent(key, Lane::new);
    }

    Lane restore(String key) throws Exception {
        Map<Long, byte[]> entries = new TreeMap<>();
        state.entries().forEach(entry -> entries.put(entry.getKey(), entry.getValue()));
        Lane lane = lane(key);
        entries.forEach((sequence, entry) -> track(lane, sequence, entry));
        return lane;
    }

    void add(Lane lane, byte[] entry) throws Exception {
        state.put(lane.nextSequence, entry);
        track(lane, lane.nextSequence, entry);
    }

    byte[] head(Lane lane) throws Exception {
        return state.get(lane.slots.getFirst().sequence());
    }

    Slot pop(Lane lane) throws Exception {
        Slot slot = lane.slots.removeFirst();
        state.remove(slot.sequence());
        lane.catchingUp &= slot.kind() != Protocol.EXPIRY;
        watermarks.finished(slot.order());
        depth--;
        bytes -= slot.size();
        return slot;
    }

    void dropIfIdle(Lane lane) {
        if (lane.slots.isEmpty() && !lane.working) {
            lanes.remove(lane.key);
        }
    }

    Set<String> keys() {
        return lanes.keySet();
    }

    /** Gives the key and the position of each record that waits or runs. */
    void forEachPosition(BiConsumer<String, Position> action) {
        for (Lane lane : lanes.values()) {
            for (Slot slot : lane.slots) {
                if (slot.position() != null) {
                    action.accept(lane.key, slot.position());
                }
            }
        }
    }

    boolean isIdle() {
        return lanes.isEmpty();
    }

    int depth() {
        return depth;
    }

    long bytes() {
        return bytes;
    }

    private void track(Lane lane, long sequence, byte[] entry) {
        byte kind = Protocol.kind(entry);
        long timestamp = Protocol.timestamp(entry);
        boolean emits = kind == Protocol.RECORD || kind == Protocol.ALARM;
        long order = emits ? watermarks.arrived(Protocol.arrival(entry)) : 0;
        lane.slots.addLast(new Slot(sequence, kind, timestamp, entry.length, order, Protocol.position(entry)));
        lane.nextSequence = sequence + 1;
        lane.working |= kind == Protocol.OUTCOME;
        depth++;
        bytes += entry.length;
    }
}
