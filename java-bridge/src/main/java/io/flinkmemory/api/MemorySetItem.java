package io.flinkmemory.api;

import java.io.Serializable;
import java.time.Instant;
import java.time.ZoneOffset;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.flink.annotation.Internal;

/** A fact, a text or a summary, as it was when it was read from a set. */
public final class MemorySetItem implements Serializable {
    private static final long serialVersionUID = 1L;

    /**
     * When an item was made. Only a summary's start and end differ.
     *
     * @param start the event time of the item, or of the oldest one that a summary covers
     * @param end the event time of the item, or of the newest one that a summary covers
     */
    public record TimeRange(Instant start, Instant end) {
        @Override
        public String toString() {
            return start.equals(end) ? start.toString() : start + "/" + end;
        }
    }

    /**
     * Where a fact came from.
     *
     * @param text the source text. It is null for a fact that was given as such, or whose text is erased
     * @param session the value of {@code session} in the fact's metadata, or null
     * @param id the id of the source text, or null
     */
    public record Source(String text, Object session, String id) {}

    /** The fields, under the names that the Python API uses. */
    private final LinkedHashMap<String, Object> fields;

    /**
     * Makes an item from its fields. This is for the library's own use.
     *
     * @param fields the fields, under the names that the Python API uses
     */
    @Internal
    public MemorySetItem(Map<String, Object> fields) {
        this.fields = new LinkedHashMap<>(fields);
    }

    /** {@return the item as readable text} For a fact it contains the value, as in {@code city: Berlin}. */
    public String getValue() {
        return getMessage() == null ? field("value") : getMessage().getContent();
    }

    /** {@return the message, if one was stored as given, and otherwise null} */
    public ChatMessage getMessage() {
        return fields.get("value") instanceof ChatMessage message ? message : null;
    }

    /**
     * {@return where a fact came from, or null for any other item} In a shared set, only the key that wrote a fact sees
     * its source.
     */
    public Source getSource() {
        Map<String, Object> source = field("source");
        return source == null
                ? null
                : new Source((String) source.get("text"), source.get("session"), (String) source.get("id"));
    }

    /** {@return what kind of fact this is} */
    public Fact.Kind getKind() {
        return Fact.Kind.valueOf(this.<String>field("kind").toUpperCase(Locale.ROOT));
    }

    /** {@return the time that the item covers} For any item but a summary, both ends are {@link #getCreatedAt()}. */
    public TimeRange getCreatedTime() {
        return fields.get("created_time") instanceof List<?> range
                ? new TimeRange((Instant) range.get(0), (Instant) range.get(1))
                : new TimeRange(getCreatedAt(), getCreatedAt());
    }

    /** {@return the name of the item's set} */
    public String getMemorySetName() {
        return field("memory_set_name");
    }

    /** {@return the id by which its set knows the item} */
    public String getId() {
        return field("id");
    }

    /** {@return the event time at which the item was added} */
    public Instant getCreatedAt() {
        return field("created_at");
    }

    /** {@return the offset from UTC with which the item's event time was given} */
    public ZoneOffset getUtcOffset() {
        return ZoneOffset.ofTotalSeconds((Integer) fields.getOrDefault("utc_offset", 0));
    }

    /** {@return when the item was last changed, or else when it was added} */
    public Instant getUpdatedAt() {
        return field("updated_at");
    }

    /** {@return when the item was last read, or else when it was added} Only a set with a capacity notes reads. */
    public Instant getLastAccessedTime() {
        return field("last_accessed_time");
    }

    /**
     * {@return the item's metadata} A whole number is an Integer if it fits one, and else a Long. Any other number is a
     * Double.
     */
    public Map<String, Object> getAdditionalMetadata() {
        return field("additional_metadata");
    }

    /**
     * {@return how well the item matched a search, or null if it did not come from one} Higher is better. Scores can be
     * compared only within one result.
     */
    public Double getScore() {
        return field("score");
    }

    /**
     * {@return the cosine between the embeddings of the item and the query, or null if it did not come from a search}
     * Unlike the score, it does not depend on the other items.
     */
    public Double getSimilarity() {
        return field("similarity");
    }

    /** {@return a fact's attribute, or null} */
    public String getAttribute() {
        return field("attribute");
    }

    /** {@return whom a fact is about, or null for any other item} */
    public String getSubject() {
        return field("subject");
    }

    /** {@return a fact's bare value, such as {@code Berlin}, or null for any other item} */
    public String getFactValue() {
        return field("fact_value");
    }

    /** {@return the event time from which the item holds} */
    public Instant getValidFrom() {
        return field("valid_from");
    }

    /** {@return when the item was superseded or retracted, or null if it still holds} */
    public Instant getValidTo() {
        return field("valid_to");
    }

    /** {@return when the item expires, or null if it never does} */
    public Instant getExpiresAt() {
        return field("expires_at");
    }

    /** {@return how likely a fact is to matter again, from 0 to 10, or null if that was not judged} */
    public Integer getReusability() {
        return field("reusability");
    }

    /** {@return whether the values of the fact's attribute stand side by side} */
    public boolean isMany() {
        return field("many");
    }

    /** {@return whether the item is {@linkplain MemorySet#setPinned pinned}} */
    public boolean isPinned() {
        return field("pinned");
    }

    /** {@return whether this is a summary} */
    public boolean isCompacted() {
        return field("compacted");
    }

    /** {@return whether this is a source text, which facts were extracted from} Those appear only in searches. */
    public boolean isSource() {
        return field("is_source");
    }

    @SuppressWarnings("unchecked")
    private <T> T field(String name) {
        return (T) fields.get(name);
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof MemorySetItem that && fields.equals(that.fields);
    }

    @Override
    public int hashCode() {
        return fields.hashCode();
    }

    /** Leaves the value out: it is a user's text, and items end up in logs. */
    @Override
    public String toString() {
        return "MemorySetItem(set=" + getMemorySetName() + ", id=" + getId() + ")";
    }
}
