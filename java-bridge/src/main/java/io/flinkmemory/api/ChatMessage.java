package io.flinkmemory.api;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;

/**
 * One turn of a conversation.
 *
 * <pre>{@code List.of(ChatMessage.system("Be brief."), ChatMessage.user("Where do I live?"))}</pre>
 */
public final class ChatMessage implements Serializable {
    private static final long serialVersionUID = 1L;

    /** Who speaks. */
    private final MessageRole role;
    /** What is said. */
    private final String content;
    /** The calls that the model asks for. */
    private final ArrayList<Map<String, Object>> toolCalls;
    /** Further values by name. */
    private final LinkedHashMap<String, Object> extraArgs;

    /**
     * Makes a plain message.
     *
     * @param role who speaks
     * @param content what is said
     * @throws NullPointerException if an argument is null
     */
    public ChatMessage(MessageRole role, String content) {
        this(role, content, List.of(), Map.of());
    }

    /**
     * Makes a message that asks for tools, or gives a tool's result.
     *
     * @param role who speaks
     * @param content what is said, which may be empty
     * @param toolCalls the calls that the model asks for, in OpenAI's form
     * @param extraArgs further values, such as the {@code tool_call_id} of a tool's result
     * @throws NullPointerException if an argument is null
     */
    public ChatMessage(
            MessageRole role, String content, List<Map<String, Object>> toolCalls, Map<String, ?> extraArgs) {
        this.role = Objects.requireNonNull(role, "role");
        this.content = Objects.requireNonNull(content, "content");
        this.toolCalls = new ArrayList<>(toolCalls);
        this.extraArgs = new LinkedHashMap<>(extraArgs);
    }

    /**
     * Makes a message that instructs the model.
     *
     * @param content what is said
     * @return a message with the role {@link MessageRole#SYSTEM}
     */
    public static ChatMessage system(String content) {
        return new ChatMessage(MessageRole.SYSTEM, content);
    }

    /**
     * Makes a message from the user.
     *
     * @param content what is said
     * @return a message with the role {@link MessageRole#USER}
     */
    public static ChatMessage user(String content) {
        return new ChatMessage(MessageRole.USER, content);
    }

    /**
     * Makes a message from the model.
     *
     * @param content what is said
     * @return a message with the role {@link MessageRole#ASSISTANT}
     */
    public static ChatMessage assistant(String content) {
        return new ChatMessage(MessageRole.ASSISTANT, content);
    }

    /** {@return who speaks} */
    public MessageRole getRole() {
        return role;
    }

    /** {@return what is said} */
    public String getContent() {
        return content;
    }

    /** {@return the calls that the model asks for, in OpenAI's form} */
    public List<Map<String, Object>> getToolCalls() {
        return Collections.unmodifiableList(toolCalls);
    }

    /**
     * {@return further values by name} A reply has {@code finish_reason} and counts of tokens, and a tool's result has
     * {@code tool_call_id}.
     */
    public Map<String, Object> getExtraArgs() {
        return Collections.unmodifiableMap(extraArgs);
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof ChatMessage that
                && role == that.role
                && content.equals(that.content)
                && toolCalls.equals(that.toolCalls)
                && extraArgs.equals(that.extraArgs);
    }

    @Override
    public int hashCode() {
        return Objects.hash(role, content, toolCalls, extraArgs);
    }

    @Override
    public String toString() {
        return role.name().toLowerCase(Locale.ROOT) + ": " + content;
    }
}
