package io.flinkmemory.api;

import java.time.Instant;

/** Starts a run when a timer from {@link RunnerContext#setTimer} is due. */
public class TimerEvent extends Event {
    /** The type of every timer event. */
    public static final String EVENT_TYPE = "_timer_event";

    /**
     * Makes a timer event. The job sends one for each timer that is due.
     *
     * @param name the timer's name
     * @param time the event time for which it was set
     * @param payload the value that was set with it, or null
     */
    public TimerEvent(String name, Instant time, Object payload) {
        super(EVENT_TYPE);
        setAttr("name", name);
        setAttr("time", time);
        setAttr("payload", payload);
    }

    /** {@return the timer's name} */
    public String getName() {
        return (String) getAttr("name");
    }

    /** {@return the event time for which the timer was set} */
    public Instant getTime() {
        return (Instant) getAttr("time");
    }

    /** {@return the value that was set with the timer, or null} */
    public Object getPayload() {
        return getAttr("payload");
    }
}
