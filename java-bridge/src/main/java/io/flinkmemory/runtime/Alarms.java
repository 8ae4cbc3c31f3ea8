package io.flinkmemory.runtime;

import java.util.function.BiFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.streaming.api.operators.InternalTimeServiceManager;
import org.apache.flink.streaming.api.operators.InternalTimer;
import org.apache.flink.streaming.api.operators.InternalTimerService;
import org.apache.flink.streaming.api.operators.Triggerable;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.util.function.BiConsumerWithException;

/**
 * Wakes a key when the first of its timers may be due: by the watermark, or by the wall clock. The timers are in the
 * key's state, and {@code runtime/runs/timers.py} decides which of them fire. Callers set the current key.
 */
final class Alarms implements Triggerable<String, VoidNamespace> {
    private final InternalTimeServiceManager<?> manager;
    private final InternalTimerService<VoidNamespace> service;
    private final ValueState<Long> eventDue;
    private final Timers wallClock;

    /** Takes a key, and the watermark or {@link Protocol#NO_TIMESTAMP}. */
    private final BiConsumerWithException<String, Long, Exception> wake;

    private long watermark = Long.MIN_VALUE;
    private boolean woke;

    Alarms(
            AgentState state,
            InternalTimeServiceManager<?> manager,
            BiFunction<String, Alarms, InternalTimerService<VoidNamespace>> services,
            BiConsumerWithException<String, Long, Exception> wake) {
        this.manager = manager;
        this.wake = wake;
        service = services.apply("flink-memory.alarms", this);
        eventDue = state.eventAlarm;
        wallClock = new Timers(state.wallAlarm, service);
    }

    void set(long eventTime, long wallTime) throws Exception {
        wallClock.set(wallTime == Protocol.AT_ONCE ? Protocol.NO_TIMER : wallTime);
        if (eventTime == Protocol.SAME_TIMER) {
            return;
        }
        Long before = eventDue.value();
        if (before != null) {
            service.deleteEventTimeTimer(VoidNamespace.INSTANCE, before);
            eventDue.clear();
        }
        if (eventTime != Protocol.NO_TIMER) {
            service.registerEventTimeTimer(VoidNamespace.INSTANCE, eventTime);
            eventDue.update(eventTime);
        }
    }

    /**
     * Returns whether any key was woken. One key's mistyped year must not fire the timers of all, so a watermark
     * counts only up to the wall clock, unless it ends the input.
     */
    boolean pass(long mark) throws Exception {
        long counted = mark == Long.MAX_VALUE ? mark : Math.min(mark, System.currentTimeMillis());
        woke = false;
        watermark = Math.max(watermark, counted);
        manager.advanceWatermark(new Watermark(watermark));
        return woke;
    }

    @Override
    public void onEventTime(InternalTimer<String, VoidNamespace> timer) throws Exception {
        eventDue.clear();
        woke = true;
        wake.accept(timer.getKey(), watermark);
    }

    @Override
    public void onProcessingTime(InternalTimer<String, VoidNamespace> timer) throws Exception {
        if (wallClock.fired(timer.getTimestamp())) {
            wake.accept(timer.getKey(), Protocol.NO_TIMESTAMP);
        }
    }
}
