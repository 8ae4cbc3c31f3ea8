package io.flinkmemory.runtime;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.streaming.api.operators.InternalTimerService;
import org.apache.flink.streaming.api.operators.KeyContext;

/** At most one timer for each key, in processing time. Python chooses the time. Callers set the current key. */
final class Timers {
    private static final VoidNamespace NAMESPACE = VoidNamespace.INSTANCE;

    /** As {@code LONGEST_QUIET} in {@code runtime/runs/timers.py}. */
    private static final long LONGEST_QUIET = Duration.ofDays(1).toMillis();

    private final ValueState<Long> due;
    private final InternalTimerService<VoidNamespace> service;
    private final long openedAt = System.currentTimeMillis();

    Timers(ValueState<Long> due, InternalTimerService<VoidNamespace> service) {
        this.due = due;
        this.service = service;
    }

    void set(long time) throws Exception {
        if (time == Protocol.SAME_TIMER) {
            return;
        }
        Long before = due.value();
        if (before != null && before == time) {
            return;
        }
        if (before != null) {
            service.deleteProcessingTimeTimer(NAMESPACE, before);
            due.clear();
        }
        if (time != Protocol.NO_TIMER) {
            service.registerProcessingTimeTimer(NAMESPACE, time);
            due.update(time);
        }
    }

    /**
     * Returns whether to act on a timer that has fired. One that came due while the job was down waits as
     * long again, so that the records which piled up meanwhile still find the memory of their time.
     */
    boolean fired(long time) throws Exception {
        due.clear();
        if (time < openedAt) {
            set(openedAt + Math.min(openedAt - time, LONGEST_QUIET));
        }
        return time >= openedAt;
    }

    /** State of format 1 has a timer for each memory. A key keeps its earliest, whose run finds the next. */
    void migrate(InternalTimerService<VoidNamespace> old, KeyContext keys) throws Exception {
        record Old(Object key, long time, boolean eventTime) {}
        List<Old> found = new ArrayList<>();
        old.forEachEventTimeTimer((namespace, time) -> found.add(new Old(keys.getCurrentKey(), time, true)));
        old.forEachProcessingTimeTimer((namespace, time) -> found.add(new Old(keys.getCurrentKey(), time, false)));
        for (Old timer : found) {
            keys.setCurrentKey(timer.key());
            old.deleteEventTimeTimer(NAMESPACE, timer.time());
            old.deleteProcessingTimeTimer(NAMESPACE, timer.time());
            // An event time in the past belongs to a backfill, which gets its quiet time.
            boolean backfill = timer.eventTime() && timer.time() < openedAt;
            long time = backfill ? openedAt + LONGEST_QUIET : timer.time();
            set(due.value() == null ? time : Math.min(time, due.value()));
        }
    }
}
