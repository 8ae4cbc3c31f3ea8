package io.flinkmemory.runtime;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.flink.streaming.runtime.streamrecord.StreamElement;

/** Holds each watermark and idle status back until every record that came before it has finished. */
final class Watermarks {
    private record Held(long after, StreamElement element) {}

    /** The arrival time of each unfinished record, by its order. */
    private final Map<Long, Long> unfinished = new LinkedHashMap<>();

    private final Deque<Held> held = new ArrayDeque<>();
    private long last;
    private long received = Long.MIN_VALUE;
    private volatile long oldestArrival;

    /** Returns the record's order, which is above 0. */
    long arrived(long arrival) {
        if (unfinished.isEmpty()) {
            oldestArrival = arrival;
        }
        unfinished.put(++last, arrival);
        return last;
    }

    void finished(long order) {
        unfinished.remove(order);
        oldestArrival = unfinished.isEmpty() ? 0 : unfinished.values().iterator().next();
    }

    void hold(StreamElement element) {
        if (element.isWatermark()) {
            received = element.asWatermark().getTimestamp();
        }
        Held newest = held.peekLast();
        if (newest != null && newest.after() == last && newest.element().isWatermark() && element.isWatermark()) {
            held.removeLast();
        }
        held.addLast(new Held(last, element));
    }

    /** The next element that may go downstream, or null. */
    StreamElement release() {
        boolean free =
                !held.isEmpty()
                        && (unfinished.isEmpty() || unfinished.keySet().iterator().next() > held.getFirst().after());
        return free ? held.removeFirst().element() : null;
    }

    /** The latest watermark, whether or not it is still held. No record that is yet to come should be earlier. */
    long received() {
        return received;
    }

    long oldestAgeMillis() {
        long oldest = oldestArrival;
        return oldest == 0 ? 0 : System.currentTimeMillis() - oldest;
    }
}
