package io.flinkmemory.api;

import java.util.Collections;

/** Starts a run, and holds its record. */
public class InputEvent extends Event {
    /** The type of every input event. */
    public static final String EVENT_TYPE = "_input_event";

    /**
     * Makes an input event. The job sends one for each record.
     *
     * @param input the record
     */
    public InputEvent(Object input) {
        super(EVENT_TYPE, Collections.singletonMap("input", input));
    }

    /**
     * Sees an event as this class.
     *
     * @param event an event with the attribute {@code input}
     * @return the event itself if it is an input event, and otherwise a new one with the same input
     * @throws InputException if the event has no such attribute
     */
    public static InputEvent fromEvent(Event event) {
        if (event instanceof InputEvent same) {
            return same;
        }
        if (!event.getAttributes().containsKey("input")) {
            throw new InputException("An event of type " + event.getType() + " has no input.");
        }
        return new InputEvent(event.getAttr("input"));
    }

    /** {@return the record, as the input stream gave it} */
    public Object getInput() {
        return getAttr("input");
    }
}
