package io.flinkmemory.api;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/**
 * The settings of a set. Those that are given apply from then on, to a set that exists too, and the others keep their
 * stored values. Each setter returns a copy, and the settings are checked when they are used.
 *
 * <pre>{@code new SetOptions().attributes(new Attribute("city")).retention(null, Duration.ofDays(90))}</pre>
 */
public final class SetOptions extends Arguments {
    private static final long serialVersionUID = 1L;

    /** Which added texts stay searchable beside their facts. */
    public enum Sources {
        /** Those that gave a new fact. */
        WITH_FACTS,
        /** All of them. */
        ALL,
        /** None of them. */
        NONE,
        /** Those that gave a new fact, and every text of the user's that a small model read. This is the default. */
        AUTO
    }

    /** Makes the default settings. */
    public SetOptions() {
        this(Map.of());
    }

    private SetOptions(Map<String, Object> values) {
        super(values);
    }

    /** A new set stores items as given, unless its configuration says otherwise. */
    SetOptions asGiven() {
        return new SetOptions(plus("as_given", true));
    }

    /**
     * Makes it a shared set: one append-only set for all keys. Other keys see a write once it is committed.
     *
     * @return a copy with this setting
     */
    public SetOptions agentScope() {
        return new SetOptions(plus("scope", "agent"));
    }

    /**
     * Declares what the set expects to learn. A small model extracts only these.
     *
     * @param attributes the attributes, with distinct names
     * @return a copy with this setting
     */
    public SetOptions attributes(Attribute... attributes) {
        return new SetOptions(plus("attributes", List.of(attributes)));
    }

    /**
     * Chooses whether extraction keeps only the facts whose attribute is declared.
     *
     * @param only true to drop the others. The default is false
     * @return a copy with this setting
     */
    public SetOptions onlyDeclared(boolean only) {
        return new SetOptions(plus("only_declared", only));
    }

    /**
     * Tells the chat model what to extract, and what to leave.
     *
     * @param instructions at most 4,000 characters
     * @return a copy with this setting
     */
    public SetOptions instructions(String instructions) {
        return new SetOptions(plus("instructions", instructions));
    }

    /**
     * Sets how long items last after their event time. A duration is above zero, and at most 100 years.
     *
     * @param facts the retention of facts, or null for ever
     * @param transcripts the retention of texts that are kept as given, and of a fact's quote, or null for ever
     * @return a copy with this setting
     */
    public SetOptions retention(Duration facts, Duration transcripts) {
        return retention(facts, transcripts, null);
    }

    /**
     * Sets how long items last, with a period of its own for the source text that a fact quotes.
     *
     * @param facts the retention of facts, or null for ever
     * @param transcripts the retention of texts that are kept as given, or null for ever
     * @param quotes how long a fact quotes its source text, or null for as long as {@code transcripts}
     * @return a copy with this setting
     */
    public SetOptions retention(Duration facts, Duration transcripts, Duration quotes) {
        Map<String, Object> retention = new LinkedHashMap<>();
        retention.put("facts", facts);
        retention.put("transcripts", transcripts);
        retention.put("quotes", quotes);
        return new SetOptions(plus("retention", retention));
    }

    /**
     * Lets a newer value stand beside the older one, and not supersede it.
     *
     * @return a copy with this setting
     */
    public SetOptions appendOnConflict() {
        return new SetOptions(plus("on_conflict", "append"));
    }

    /**
     * Drops facts of low reusability as they are added, unless they are pinned.
     *
     * @param least the lowest reusability that is kept, from 0, the default, to 10
     * @return a copy with this setting
     */
    public SetOptions minReusability(int least) {
        return new SetOptions(plus("min_reusability", least));
    }

    /**
     * Chooses which added texts stay searchable beside their facts.
     *
     * @param sources the choice. The default is {@link Sources#AUTO}
     * @return a copy with this setting
     */
    public SetOptions keepSources(Sources sources) {
        return new SetOptions(plus("keep_sources", sources.name().toLowerCase(Locale.ROOT).replace('_', '-')));
    }

    /**
     * Chooses whether {@code add} extracts facts, unless a call says otherwise.
     *
     * @param infer true, the default, to extract facts from a text; or false to store it as given
     * @return a copy with this setting
     */
    public SetOptions infer(boolean infer) {
        return new SetOptions(plus("infer", infer));
    }

    /**
     * Holds the messages of a conversation, and extracts from them in one model call when it is over.
     *
     * @param idle the gap in event time that ends a conversation, of at most 30 days; or null for no gap
     * @param messages how many of the user's messages end one, from 1 to 256; or null for 256
     * @return a copy with this setting
     */
    public SetOptions extractAfter(Duration idle, Integer messages) {
        Map<String, Object> rule = new LinkedHashMap<>();
        rule.put("idle", idle);
        rule.put("messages", messages);
        return new SetOptions(plus("extract_after", rule));
    }

    /**
     * Sets the type of the items of a set that stores them as given.
     *
     * @param type {@code String.class}, the default, or {@code ChatMessage.class}
     * @return a copy with this setting
     * @throws ConfigException if it is another class
     */
    public SetOptions itemType(Class<?> type) {
        if (type != String.class && type != ChatMessage.class) {
            throw new ConfigException("A set's item type is String.class or ChatMessage.class.");
        }
        return new SetOptions(plus("item_type", type == String.class ? "str" : "ChatMessage"));
    }

    /**
     * Has the set summarised when it is full. A shared set cannot have a capacity.
     *
     * @param capacity the number of items at which that happens. It must be above the number of summaries
     * @return a copy with this setting
     */
    public SetOptions capacity(int capacity) {
        return new SetOptions(plus("capacity", capacity));
    }

    /**
     * Chooses how a full set is summarised.
     *
     * @param config the chat model, and the most summaries. The default is one summary by the memory's own model
     * @return a copy with this setting
     */
    public SetOptions compaction(CompactionConfig config) {
        return new SetOptions(plus("compaction_config", config));
    }

    /**
     * Masks contact details before a model or the store sees a text.
     *
     * @return a copy with this setting
     */
    public SetOptions redact() {
        return new SetOptions(plus("redact", true));
    }

    /**
     * Masks each text with a function of your own, before a model or the store sees it.
     *
     * @param pythonFunction a Python function from text to text, named as {@code module:function}
     * @return a copy with this setting
     */
    public SetOptions redact(String pythonFunction) {
        return new SetOptions(plus("redact", pythonFunction));
    }

    /**
     * Opens the set as read-only, so that a change through it throws {@link ReadOnlyException}. This is not stored with
     * the set.
     *
     * @return a copy with this setting
     */
    public SetOptions readOnly() {
        return new SetOptions(plus("read_only", true));
    }
}
