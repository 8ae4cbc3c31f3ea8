package io.flinkmemory.api;

import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import org.apache.flink.configuration.Configuration;

/**
 * What an action can reach. It is bound to one run of one key, as is all that it gives.
 *
 * <p>Calls block only this run, and any thread may make them. Once the run has ended they throw
 * {@link RunClosedException}. A run that passes its deadline also has its thread interrupted.
 *
 * <pre>{@code
 * int seen = ctx.getShortTermMemory().get("seen", 0) + 1;
 * ctx.getShortTermMemory().set("seen", seen);
 * ctx.sendEvent(new OutputEvent(ctx.getKey() + ": " + seen));
 * }</pre>
 */
public interface RunnerContext {
    /** {@return the key, as the key selector gave it} */
    Object getKey();

    /** {@return the event time of the record or the timer in milliseconds since 1970, or null if it has none} */
    Long getTimestamp();

    /**
     * Sends an event to the actions that listen to it. They start after this action has returned. The value of an
     * {@link OutputEvent} goes downstream when the run finishes.
     *
     * @param event an {@link OutputEvent}, or an event of your own
     * @throws InputException if an output is null, or is not of the class that {@code toDataStream} was given
     * @throws RunClosedException if the run has ended
     */
    void sendEvent(Event event);

    /**
     * Has a {@link TimerEvent} start a run of this key after a wait. It follows event time, and on a quiet stream the
     * wall clock. It fires once, crashes included.
     *
     * @param name the timer's name. It replaces the key's timer of the same name
     * @param after how long after this run's time it is due
     * @param payload a value for the event, of a type that short-term memory keeps and of at most 14 KiB; or null
     * @throws InputException if the time is not after this run's, or the key has 1,000 timers
     * @throws ConfigException if no action listens to timers
     */
    default void setTimer(String name, Duration after, Object payload) {
        throw new UnsupportedOperationException();
    }

    /**
     * Has a {@link TimerEvent} start a run of this key at an event time.
     *
     * @param name the timer's name. It replaces the key's timer of the same name
     * @param at when it is due
     * @param payload a value for the event, of a type that short-term memory keeps and of at most 14 KiB; or null
     * @throws InputException if the time is not after this run's, or the key has 1,000 timers
     * @throws ConfigException if no action listens to timers
     */
    default void setTimer(String name, Instant at, Object payload) {
        throw new UnsupportedOperationException();
    }

    /**
     * Deletes one of the key's timers.
     *
     * @param name the name that {@code setTimer} was given
     * @return whether there was such a timer
     */
    default boolean cancelTimer(String name) {
        throw new UnsupportedOperationException();
    }

    /** {@return the key's memory sets} */
    BaseLongTermMemory getLongTermMemory();

    /**
     * {@return the values that last from one of the key's runs to the next, in Flink's state} They may be null, text,
     * booleans, numbers, {@code byte[]}, UUIDs, {@code java.time} instants, dates, date-times and durations,
     * {@link ChatMessage}s, {@link Fact}s, and lists, sets and maps of those.
     */
    MemoryObject getShortTermMemory();

    /** {@return the objects that the actions of this run share} They are never saved, so they can be of any type. */
    MemoryObject getSensoryMemory();

    /**
     * Opens the key's chat history.
     *
     * @param sessionId the session, or null for the key's default session
     * @param tokenLimit how many tokens of history to keep, by estimate
     * @return the history of that session
     */
    ChatMemory getChatMemory(String sessionId, int tokenLimit);

    /**
     * Gets a declared chat model.
     *
     * @param name the name under which it was declared. It is looked up when the model is called
     * @return the model
     */
    ChatModel getChatModel(String name);

    /**
     * Gets a declared embedding model.
     *
     * @param name the name under which it was declared. It is looked up when the model is called
     * @return the model
     */
    EmbeddingModel getEmbeddingModel(String name);

    /** {@return a copy of the agent's options, with any keys of your own} */
    Configuration getConfig();

    /** {@return the running action's {@code config} from its job file, or an empty map} */
    Map<String, Object> getActionConfig();
}
