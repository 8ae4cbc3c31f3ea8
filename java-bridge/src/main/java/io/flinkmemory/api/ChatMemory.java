package io.flinkmemory.api;

import java.util.List;

/**
 * One session's chat history. It is part of the key's long-term memory.
 *
 * <p>Every method throws {@link ConfigException} if the agent has no long-term memory or the token limit is below 1,
 * {@link StoreException} if the store fails, and {@link RunClosedException} once the run has ended.
 *
 * <pre>{@code
 * ChatMemory history = ctx.getChatMemory("session-1", 4000);
 * history.put(ChatMessage.user(text));
 * history.put(ctx.getChatModel("chat").chat(history.get()));
 * }</pre>
 */
public interface ChatMemory {
    /**
     * Adds a message to the end of the history.
     *
     * @param message the message
     * @throws InputException if it is past a limit of size
     */
    default void put(ChatMessage message) {
        putMessages(List.of(message));
    }

    /**
     * Adds all of the messages to the end of the history, or none of them.
     *
     * @param messages the messages, oldest first
     * @throws InputException if one is past a limit of size
     */
    void putMessages(List<ChatMessage> messages);

    /** {@return the latest messages that fit the token limit, oldest first} */
    List<ChatMessage> get();

    /** Erases the session's history. */
    void reset();
}
