package io.flinkmemory.api;

import java.util.LinkedHashMap;
import java.util.Map;

/**
 * A message between the actions of one run. It never leaves the JVM, so it may hold any objects. Use this class with a
 * type of your own, or write a subclass with fields.
 *
 * <pre>{@code ctx.sendEvent(new Event("ranked", Map.of("best", 3)));}</pre>
 */
public class Event {
    private final String type;
    private final Map<String, Object> attributes = new LinkedHashMap<>();

    /** For a subclass, whose type is then the name of its class. */
    protected Event() {
        type = getClass().getName();
    }

    /**
     * Makes an event with no attributes.
     *
     * @param type the string that decides which actions it starts
     * @throws InputException if the type is null or empty
     */
    public Event(String type) {
        this(type, Map.of());
    }

    /**
     * Makes an event with attributes.
     *
     * @param type the string that decides which actions it starts
     * @param attributes its values by name. The map is copied
     * @throws InputException if the type is null or empty
     */
    public Event(String type, Map<String, ?> attributes) {
        if (type == null || type.isEmpty()) {
            throw new InputException("An event needs a type, as in new Event(\"ranked\").");
        }
        this.type = type;
        this.attributes.putAll(attributes);
    }

    /** {@return the string that decides which actions the event starts} */
    public String getType() {
        return type;
    }

    /** {@return the event's values by name} A change to this map changes the event. */
    public Map<String, Object> getAttributes() {
        return attributes;
    }

    /**
     * Reads one attribute.
     *
     * @param name the attribute's name
     * @return its value, or null if the event has no such attribute
     */
    public Object getAttr(String name) {
        return attributes.get(name);
    }

    /**
     * Adds or replaces one attribute.
     *
     * @param name the attribute's name
     * @param value any object
     */
    public void setAttr(String name, Object value) {
        attributes.put(name, value);
    }

    /** Leaves the values out: they are users' text, and events end up in logs. */
    @Override
    public String toString() {
        return "Event(type=" + type + ", attributes=" + attributes.keySet() + ")";
    }
}
