package io.flinkmemory.api;

/** Who speaks in a {@link ChatMessage}. */
public enum MessageRole {
    /** The application, which instructs the model. */
    SYSTEM,
    /** The user. */
    USER,
    /** The model. */
    ASSISTANT,
    /** A tool, with the result of a call that the model asked for. */
    TOOL
}
