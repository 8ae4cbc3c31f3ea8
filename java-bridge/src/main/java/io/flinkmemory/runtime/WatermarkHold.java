package io.flinkmemory.runtime;

import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.function.LongConsumer;

/**
 * Keeps the output's watermark behind the timers that have yet to fire, so that their outputs are not late. A timer
 * that is set behind the watermark holds nothing.
 */
final class WatermarkHold {
    private static final long SECOND = 1000;

    /** How many keys have their first timer in each second, so that the size follows the span and not the keys. */
    private final NavigableMap<Long, Integer> timers = new TreeMap<>();

    private long input = Long.MIN_VALUE;
    private long output = Long.MIN_VALUE;

    void add(long time) {
        timers.merge(Math.floorDiv(time, SECOND), 1, Integer::sum);
    }

    void remove(long time) {
        timers.computeIfPresent(Math.floorDiv(time, SECOND), (second, keys) -> keys == 1 ? null : keys - 1);
    }

    /** All the records before this watermark have finished. */
    void reach(long watermark) {
        input = Math.max(input, watermark);
    }

    /** Gives the output's watermark, if it has moved. The end of the input waits for no timer. */
    void advance(LongConsumer emit) {
        if (input == output) {
            return;
        }
        Long first = input == Long.MAX_VALUE ? null : timers.ceilingKey(Math.floorDiv(output + 1, SECOND));
        long free = first == null ? input : Math.min(input, first * SECOND - 1);
        if (free > output) {
            output = free;
            emit.accept(free);
        }
    }
}
