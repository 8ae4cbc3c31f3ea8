package io.flinkmemory.api;

import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;

/** Options of long-term memory. Most of them name a resource. */
public final class LongTermMemoryOptions {
    /** The chat model that extracts and summarises. */
    public static final ConfigOption<String> CHAT_MODEL_SETUP = name("chat-model-setup");

    /** The embedding model. */
    public static final ConfigOption<String> EMBEDDING_MODEL_SETUP = name("embedding-model-setup");

    /** The store. */
    public static final ConfigOption<String> VECTOR_STORE = name("vector-store");

    /** An optional reranker for searches. */
    public static final ConfigOption<String> RERANKER = name("reranker");

    /** Whether a full set is summarised beside the key's later runs, and not inside {@code add}. */
    public static final ConfigOption<Boolean> ASYNC_COMPACTION =
            ConfigOptions.key("long-term-memory.async-compaction").booleanType().defaultValue(true);

    /** Accepted for programs written for Flink Agents 0.2. There is one backend. */
    public static final ConfigOption<LongTermMemoryBackend> BACKEND =
            ConfigOptions.key("long-term-memory.backend").enumType(LongTermMemoryBackend.class).noDefaultValue();

    /** {@link #VECTOR_STORE}, as Flink Agents 0.2 spells it. The store may name its {@code embedding_model}. */
    public static final ConfigOption<String> EXTERNAL_VECTOR_STORE_NAME = VECTOR_STORE;

    /** The same options, as Flink Agents 0.3 spells them. */
    public static final class Mem0 {
        /** The same as {@link LongTermMemoryOptions#CHAT_MODEL_SETUP}. */
        public static final ConfigOption<String> CHAT_MODEL_SETUP = LongTermMemoryOptions.CHAT_MODEL_SETUP;
        /** The same as {@link LongTermMemoryOptions#EMBEDDING_MODEL_SETUP}. */
        public static final ConfigOption<String> EMBEDDING_MODEL_SETUP = LongTermMemoryOptions.EMBEDDING_MODEL_SETUP;
        /** The same as {@link LongTermMemoryOptions#VECTOR_STORE}. */
        public static final ConfigOption<String> VECTOR_STORE = LongTermMemoryOptions.VECTOR_STORE;

        private Mem0() {}
    }

    private LongTermMemoryOptions() {}

    private static ConfigOption<String> name(String key) {
        return ConfigOptions.key("long-term-memory." + key).stringType().noDefaultValue();
    }
}
