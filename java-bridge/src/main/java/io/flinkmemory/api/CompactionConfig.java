package io.flinkmemory.api;

import java.util.Map;

/** How a set that reaches its capacity is summarised. */
public final class CompactionConfig extends Arguments {
    private static final long serialVersionUID = 1L;

    /**
     * Asks for one summary.
     *
     * @param model the name of the chat model that writes it, or null for the memory's own
     */
    public CompactionConfig(String model) {
        this(model, 1);
    }

    /**
     * Asks for up to a number of summaries.
     *
     * @param model the name of the chat model that writes them, or null for the memory's own
     * @param limit the most summaries: 1 or more, and below the set's capacity
     */
    public CompactionConfig(String model, int limit) {
        super(model == null ? Map.of("limit", limit) : Map.of("model", model, "limit", limit));
    }

    /** {@return the name of the chat model that writes the summaries, or null for the memory's own} */
    public String getModel() {
        return (String) toMap().get("model");
    }

    /** {@return the most summaries that one compaction may write} */
    public int getLimit() {
        return (Integer) toMap().get("limit");
    }
}
