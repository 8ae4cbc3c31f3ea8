package io.flinkmemory.api;

import java.time.Instant;
import java.time.OffsetDateTime;
import java.util.List;
import java.util.Map;

/**
 * The options of {@link MemorySet#addWith}. Each setter returns a copy.
 *
 * <pre>{@code profile.addWith(List.of(text), new AddOptions().metadata(Map.of("topic", "work")).background());}</pre>
 */
public final class AddOptions extends Arguments {
    private static final long serialVersionUID = 1L;

    /** Makes the default options. */
    public AddOptions() {
        this(Map.of());
    }

    private AddOptions(Map<String, Object> values) {
        super(values);
    }

    /**
     * Gives every item the same metadata.
     *
     * @param metadata values that filters can test, of at most 16 KiB
     * @return a copy with this setting
     */
    public AddOptions metadata(Map<String, ?> metadata) {
        return new AddOptions(plus("metadatas", metadata));
    }

    /**
     * Gives each item its own metadata.
     *
     * @param metadatas one map for each item, in their order
     * @return a copy with this setting
     */
    public AddOptions metadatas(List<? extends Map<String, ?>> metadatas) {
        return new AddOptions(plus("metadatas", metadatas));
    }

    /**
     * Names the items, which are then stored as given. An id that is in use gets a new version. Facts, and the items of
     * a shared set, cannot be named.
     *
     * @param ids one id for each item, in their order
     * @return a copy with this setting
     */
    public AddOptions ids(List<String> ids) {
        return new AddOptions(plus("ids", ids));
    }

    /**
     * Chooses whether to extract facts. By default the set decides.
     *
     * @param infer true to extract facts from a text, or false to store it as given
     * @return a copy with this setting
     */
    public AddOptions infer(boolean infer) {
        return new AddOptions(plus("infer", infer));
    }

    /**
     * Sets when the items became true. The default is the record's event time, or else now.
     *
     * @param time the event time, which is kept to the microsecond
     * @return a copy with this setting
     */
    public AddOptions at(Instant time) {
        return new AddOptions(plus("at", time));
    }

    /**
     * Sets when the items became true, with the offset from UTC by which words such as "tomorrow" are read.
     *
     * @param time the event time, which is kept to the microsecond
     * @return a copy with this setting
     */
    public AddOptions at(OffsetDateTime time) {
        return new AddOptions(plus("at", time));
    }

    /**
     * Makes the call return before facts are extracted. They are extracted beside the key's later runs, and that work
     * survives a crash. A shared set refuses this.
     *
     * @return a copy with this setting
     */
    public AddOptions background() {
        return new AddOptions(plus("background", true));
    }

    /**
     * Makes the call safe to repeat. A later call with the same key adds nothing, and returns what this one did.
     *
     * @param key a name for the call, such as the record's id
     * @return a copy with this setting
     */
    public AddOptions idempotencyKey(String key) {
        return new AddOptions(plus("idempotency_key", key));
    }
}
