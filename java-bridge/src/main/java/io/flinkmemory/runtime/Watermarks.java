package io.flinkmemory.runtime;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.flink.streaming.runtime.streamrecord.StreamElement;
import org.apache.flink.util.function.FunctionWithException;

/** Holds each watermark and idle status back until every record that came before it has finished. */
final class Watermarks {
    private record Held(long after, StreamElement element, boolean announced) {}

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
        if (newest != null && newest.after() == last && isNew(newest) && element.isWatermark()) {
            held.removeLast();
        }
        held.addLast(new Held(last, element, false));
    }

    /**
     * The next element that may go downstream, or null. A watermark is first given to {@code wakes}. If that wakes any
     * key, the watermark waits once more, so that the outputs of its timers are not late.
     */
    StreamElement release(FunctionWithException<Long, Boolean, Exception> wakes) throws Exception {
        if (!isFree(held.peekFirst())) {
            return null;
        }
        Held first = held.removeFirst();
        // Each wait is as long as the inbox, so watermarks that have piled up meanwhile share the next one.
        while (isNew(first) && isFree(held.peekFirst()) && isNew(held.getFirst())) {
            first = held.removeFirst();
        }
        if (isNew(first) && wakes.apply(first.element().asWatermark().getTimestamp())) {
            held.addFirst(new Held(last, first.element(), true));
            return null;
        }
        return first.element();
    }

    private boolean isFree(Held one) {
        return one != null && (unfinished.isEmpty() || unfinished.keySet().iterator().next() > one.after());
    }

    private static boolean isNew(Held one) {
        return one.element().isWatermark() && !one.announced();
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
