package io.flinkmemory.api;

/** Where long-term memory lives. */
public enum LongTermMemoryBackend {
    /** In a store. There is no other backend. */
    EXTERNAL_VECTOR_STORE
}
