package io.flinkmemory.runtime;

import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;

/**
 * How far a subtask has come in each partition. It reports that for every checkpoint, and passes over the records that
 * an earlier start has finished. {@code runtime/standing/place.py} keeps the reports in the store.
 */
final class Positions {
    private static final ObjectMapper JSON = new ObjectMapper();

    /** As {@code Offsets} in {@code bookmarks.py}. A span is a first and a last key group, and an offset. */
    private record Finished(long[][] spans, long end, Set<Long> holes) {}

    private final int keyGroups;
    private final Map<String, Long> next = new HashMap<>();
    private final Map<String, Finished> finished = new HashMap<>();
    private final NavigableMap<Long, byte[]> reports = new TreeMap<>();
    private final List<Object[]> restored = new ArrayList<>();

    /** Whether any key has had state that the store cannot give back. */
    private boolean stateful;

    /** How many runs have emitted something. It changes the report even if their records have no position. */
    private long emitting;

    Positions(int keyGroups) {
        this.keyGroups = keyGroups;
    }

    /** A record that a restored journal holds. */
    void restore(String key, Position position) {
        if (position != null) {
            restored.add(new Object[] {position.partition(), position.offset(), keyGroup(key)});
        }
    }

    /** A key's state, as it is restored or saved. */
    void noteState(byte[] state) {
        stateful |= Protocol.isActions(state);
    }

    /** A run has given the sinks something to commit. */
    void noteOutput() {
        emitting++;
    }

    /** Call this once the restored journal is in the store. */
    void open(PythonHost host, long checkpoint, Inbox inbox) throws IOException, InterruptedException {
        inbox.forEachPosition(this::restore);
        Wire request =
                new Wire().number(checkpoint).blob(JSON.writeValueAsBytes(restored)).blob(report(inbox, false, false));
        restored.clear();
        JsonNode partitions = JSON.readTree(Wire.readBlob(host.call("opened", request)));
        for (String name : (Iterable<String>) partitions::fieldNames) {
            long[][] spans = JSON.treeToValue(partitions.get(name).get("spans"), long[][].class);
            Set<Long> holes = new HashSet<>();
            partitions.get(name).get("holes").forEach(hole -> holes.add(hole.get(0).asLong()));
            finished.put(name, new Finished(spans, Stream.of(spans).mapToLong(span -> span[2]).max().orElse(0), holes));
        }
    }

    /** Notes a record's arrival, and returns whether it is still to be run. */
    boolean receive(String key, Position position) {
        if (position == null) {
            return true;
        }
        long offset = position.offset();
        next.merge(position.partition(), offset + 1, Math::max);
        Finished before = finished.get(position.partition());
        if (before == null || offset >= before.end() || before.holes().contains(offset)) {
            return true;
        }
        int group = keyGroup(key);
        for (long[] span : before.spans()) {
            if (span[0] <= group && group <= span[1] && offset < span[2]) {
                return false;
            }
        }
        return true;
    }

    /** A job that is drained has {@code ended} too, but is also {@code stopped}. */
    void stamp(long checkpoint, Inbox inbox, boolean ended, boolean stopped) throws IOException {
        reports.put(checkpoint, report(inbox, ended, stopped));
        // Only the latest few can still complete, however many have failed.
        while (reports.size() > 64) {
            reports.pollFirstEntry();
        }
    }

    /** The report of a completed checkpoint, or null. Earlier notifications may have been skipped. */
    byte[] stampedBy(long checkpoint) {
        reports.headMap(checkpoint, false).clear();
        return reports.get(checkpoint);
    }

    private byte[] report(Inbox inbox, boolean ended, boolean stopped) throws IOException {
        Map<String, List<long[]>> offsets = new HashMap<>();
        inbox.forEachPosition(
                (key, position) ->
                        offsets.computeIfAbsent(position.partition(), name -> new ArrayList<>())
                                .add(new long[] {position.offset(), keyGroup(key)}));
        return JSON.writeValueAsBytes(
                Map.of(
                        "next", next, "waiting", offsets, "emitting", emitting,
                        "stateful", stateful, "ended", ended, "stopped", stopped));
    }

    private int keyGroup(String key) {
        return KeyGroupRangeAssignment.assignToKeyGroup(key, keyGroups);
    }
}
