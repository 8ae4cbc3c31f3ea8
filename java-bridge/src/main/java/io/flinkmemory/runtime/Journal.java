package io.flinkmemory.runtime;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.function.Consumer;
import org.apache.flink.api.common.state.MapState;

/**
 * The changes of finished runs, in keyed state until the store has them. Python numbers the entries in
 * the order in which their runs finish, so a checkpoint's stamp is one number.
 */
final class Journal {
    private record Written(String key, long number, int size, long at) {}

    private final MapState<Long, byte[]> state;
    private final Deque<Written> written = new ArrayDeque<>();
    private final NavigableMap<Long, Long> lastAtCheckpoint = new TreeMap<>();
    private long last;
    private volatile int entries;
    private volatile long bytes;
    private volatile long oldestAt;

    /** How often checkpoints are due. */
    private final long intervalMillis;

    private long lastCheckpointAt = System.currentTimeMillis();

    Journal(MapState<Long, byte[]> state, long intervalMillis) {
        this.state = state;
        this.intervalMillis = intervalMillis;
    }

    /**
     * Whether runs must wait for a checkpoint to make room. An aligned barrier, such as a savepoint's, comes
     * only after the input ahead of it. So when a checkpoint is overdue, the journal may grow to twice the limit.
     */
    boolean isFull(long limit) {
        if (bytes < limit) {
            return false;
        }
        boolean overdue = (System.currentTimeMillis() - lastCheckpointAt) / 2 > intervalMillis;
        return !overdue || bytes / 2 >= limit;
    }

    /** The caller has set the current key. */
    void add(String key, long number, byte[] entry) throws Exception {
        state.put(number, entry);
        written.addLast(new Written(key, number, entry.length, System.currentTimeMillis()));
        last = number;
        bytes += entry.length;
        measure();
    }

    void stamp(long checkpoint) {
        lastCheckpointAt = System.currentTimeMillis();
        if (lastAtCheckpoint.isEmpty() || lastAtCheckpoint.lastEntry().getValue() < last) {
            lastAtCheckpoint.put(checkpoint, last);
        }
    }

    /** The last entry that a completed checkpoint holds. Earlier notifications may have been skipped. */
    long stampedBy(long checkpoint) {
        Map.Entry<Long, Long> stamp = lastAtCheckpoint.floorEntry(checkpoint);
        if (stamp == null) {
            return 0;
        }
        lastAtCheckpoint.headMap(stamp.getKey(), false).clear();
        return stamp.getValue();
    }

    private boolean holdsAnyThrough(long number) {
        return !written.isEmpty() && written.getFirst().number() <= number;
    }

    void release(long number, Consumer<String> setKey) throws Exception {
        while (holdsAnyThrough(number)) {
            Written entry = written.removeFirst();
            setKey.accept(entry.key());
            state.remove(entry.number());
            bytes -= entry.size();
        }
        measure();
    }

    long last() {
        return last;
    }

    int entries() {
        return entries;
    }

    long bytes() {
        return bytes;
    }

    /** How long the oldest entry has waited for its commit. */
    long lagMillis() {
        long oldest = oldestAt;
        return oldest == 0 ? 0 : System.currentTimeMillis() - oldest;
    }

    private void measure() {
        entries = written.size();
        oldestAt = written.isEmpty() ? 0 : written.getFirst().at();
    }
}
