package io.flinkmemory.api;

/**
 * What {@link ErrorHandlingStrategy#DEAD_LETTER} sets aside, or a background task that failed. A Flink POJO.
 *
 * @param <T> the type of the agent's input
 */
public class Failure<T> {
    /** The key: text as it is, and any other type as JSON. Null if the key selector failed. */
    public String key;

    /** The record whose run failed. Null for a background task. */
    public T record;

    /** The record's event time in milliseconds since 1970, or null. */
    public Long timestamp;

    /** The exception's class and message. */
    public String error;

    /** The action's stack trace, with its causes. */
    public String traceback;

    /** Makes an empty entry, as Flink's serialiser needs to. */
    public Failure() {}

    @Override
    public String toString() {
        return "Failure(key=" + key + ", error=" + error + ")";
    }
}
