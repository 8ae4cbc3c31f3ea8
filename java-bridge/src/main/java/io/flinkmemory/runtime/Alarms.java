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
 * Wakes a key when one of its timers may be due: by the wall clock, or at the end of the input. The timers are in the
 * key's state, and {@code runtime/runs/timers.py} decides which of them fire. Callers set the current key.
 */
final class Alarms implements Triggerable<String, VoidNamespace> {
    final WatermarkHold hold = new WatermarkHold();

    private final InternalTimeServiceManager<?> manager;
    private final InternalTimerService<VoidNamespace> service;
    private final ValueState<Long> eventDue;
    private final Timers wallClock;

    /** Takes a key, and {@link Protocol#NO_TIMESTAMP} or the last watermark. */
    private final BiConsumerWithException<String, Long, Exception> wake;

    private boolean woke;

    Alarms(
            AgentState state,
            InternalTimeServiceManager<?> manager,
            BiFunction<String, Alarms, InternalTimerService<VoidNamespace>> services,
            BiConsumerWithException<String, Long, Exception> wake)
            throws Exception {
        this.manager = manager;
        this.wake = wake;
        service = services.apply("flink-memory.alarms", this);
        eventDue = state.eventAlarm;
        wallClock = new Timers(state.wallAlarm, service);
        service.forEachEventTimeTimer((namespace, time) -> hold.add(time));
    }

    void set(long eventTime, long wallTime) throws Exception {
        wallClock.set(wallTime == Protocol.AT_ONCE ? Protocol.NO_TIMER : wallTime);
        if (eventTime == Protocol.SAME_TIMER) {
            return;
        }
        Long before = eventDue.value();
        if (before != null) {
            service.deleteEventTimeTimer(VoidNamespace.INSTANCE, before);
            hold.remove(before);
            eventDue.clear();
        }
        if (eventTime != Protocol.NO_TIMER) {
            service.registerEventTimeTimer(VoidNamespace.INSTANCE, eventTime);
            hold.add(eventTime);
            eventDue.update(eventTime);
        }
    }

    /**
     * Returns whether any key was woken. Only the last watermark wakes one: the others come from the records of all
     * keys, so one key's mistyped year would fire the timers of all.
     */
    boolean pass(long mark) throws Exception {
        woke = false;
        if (mark == Long.MAX_VALUE) {
            manager.advanceWatermark(Watermark.MAX_WATERMARK);
        }
        return woke;
    }

    @Override
    public void onEventTime(InternalTimer<String, VoidNamespace> timer) throws Exception {
        // The hold stays, since the timer has yet to run. The last watermark waits for that, and then lifts it.
        eventDue.clear();
        woke = true;
        wake.accept(timer.getKey(), Long.MAX_VALUE);
    }

    @Override
    public void onProcessingTime(InternalTimer<String, VoidNamespace> timer) throws Exception {
        if (wallClock.fired(timer.getTimestamp())) {
            wake.accept(timer.getKey(), Protocol.NO_TIMESTAMP);
        }
    }
}
