package io.flinkmemory.api;

import java.util.Collections;

/** Sends its value downstream when the run finishes. */
public class OutputEvent extends Event {
    /** The type of every output event. */
    public static final String EVENT_TYPE = "_output_event";

    /**
     * Makes an output event.
     *
     * @param output the value. It must be of the class that {@code toDataStream} was given, and not null
     */
    public OutputEvent(Object output) {
        super(EVENT_TYPE, Collections.singletonMap("output", output));
    }

    /**
     * Sees an event as this class.
     *
     * @param event an event with the attribute {@code output}
     * @return the event itself if it is an output event, and otherwise a new one with the same output
     * @throws InputException if the event has no such attribute
     */
    public static OutputEvent fromEvent(Event event) {
        if (event instanceof OutputEvent same) {
            return same;
        }
        if (!event.getAttributes().containsKey("output")) {
            throw new InputException("An event of type " + event.getType() + " has no output.");
        }
        return new OutputEvent(event.getAttr("output"));
    }

    /** {@return the value that goes downstream} */
    public Object getOutput() {
        return getAttr("output");
    }
}
