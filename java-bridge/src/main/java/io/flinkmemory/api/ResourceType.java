package io.flinkmemory.api;

/** The kinds of resource. Each kind has its own names. */
public enum ResourceType {
    /** A chat model. */
    CHAT_MODEL,
    /** Arguments that several chat models share. */
    CHAT_MODEL_CONNECTION,
    /** An embedding model. */
    EMBEDDING_MODEL,
    /** A reranker. */
    RERANKER,
    /** A store. */
    VECTOR_STORE
}
