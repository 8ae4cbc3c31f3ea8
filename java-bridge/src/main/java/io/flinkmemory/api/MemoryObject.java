package io.flinkmemory.api;

import java.util.List;

/**
 * Named values: a key's short-term memory, or a run's sensory memory. Every method throws {@link RunClosedException}
 * once the run has ended.
 *
 * <pre>{@code
 * MemoryObject memory = ctx.getShortTermMemory();
 * memory.set("seen", memory.get("seen", 0) + 1);
 * }</pre>
 */
public interface MemoryObject {
    /**
     * Reads a value. Short-term memory gives a copy, so to keep a change, set the value again.
     *
     * @param name the value's name
     * @return the value, or null if there is none
     */
    Object get(String name);

    /**
     * Reads a value, with a default.
     *
     * @param <T> the value's type, which is not checked here
     * @param name the value's name
     * @param otherwise what to return if there is no such value, or it is null
     * @return the value, or {@code otherwise}
     */
    @SuppressWarnings("unchecked")
    default <T> T get(String name, T otherwise) {
        Object value = get(name);
        return value == null ? otherwise : (T) value;
    }

    /**
     * Adds or replaces a value.
     *
     * @param name the value's name
     * @param value for sensory memory any object, and for short-term memory one of the types that
     *     {@link RunnerContext#getShortTermMemory()} lists
     * @throws InputException if short-term memory cannot keep the value, or the key's values would take more than 4 MiB
     *     together
     */
    void set(String name, Object value);

    /**
     * Finds out whether a value is set.
     *
     * @param name the value's name
     * @return true if it is set, even to null
     */
    boolean isExist(String name);

    /**
     * Removes a value, if it is set.
     *
     * @param name the value's name
     */
    void remove(String name);

    /** {@return the names of the values, in the order in which they were added} */
    List<String> getFieldNames();
}
