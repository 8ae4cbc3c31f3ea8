package io.flinkmemory.api;

import java.util.List;
import java.util.Map;

/**
 * A declared chat model, from {@link RunnerContext#getChatModel}. A call throws {@link ConfigException} if no model has
 * that name, or if the model is not set up for the call.
 *
 * <pre>{@code String reply = ctx.getChatModel("chat").chat(List.of(ChatMessage.user(text))).getContent();}</pre>
 */
public interface ChatModel {
    /**
     * Gets the model's next turn in a conversation.
     *
     * @param messages the conversation so far, oldest first
     * @return the reply, with the role {@link MessageRole#ASSISTANT}
     * @throws ModelUnavailableException if the model is down, is over its rate limit, or refuses the key
     * @throws ModelException if the call fails for another reason
     */
    default ChatMessage chat(List<ChatMessage> messages) {
        return chat(messages, Map.of());
    }

    /**
     * Gets the model's next turn in a conversation, with options.
     *
     * @param messages the conversation so far, oldest first
     * @param options null, or any of {@code schema} (a JSON schema for the reply), {@code tools} (function schemas in
     *     OpenAI's form) and {@code max_tokens}
     * @return the reply, with the role {@link MessageRole#ASSISTANT}
     * @throws ModelUnavailableException if the model is down, is over its rate limit, or refuses the key
     * @throws ModelException if the call fails for another reason
     * @throws InputException if an option is unknown
     */
    ChatMessage chat(List<ChatMessage> messages, Map<String, ?> options);
}
