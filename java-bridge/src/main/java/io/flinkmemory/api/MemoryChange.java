package io.flinkmemory.api;

/** One row of the change feed. The manual's reference explains the rows and how to fold them. A Flink POJO. */
public class MemoryChange {
    /** The version of the row's format. */
    public int version;

    /** The key: text as it is, and any other type as JSON. */
    public String key;

    /** The set's name. Null if the whole key was erased. */
    public String set;

    /** The item's id. Null if a whole set or key was erased. */
    public String id;

    /** One of added, replaced, kept, ended and erased. */
    public String kind;

    /** Whom a fact is about. Null for an item that is stored as given, and in an erasure. */
    public String subject;

    /** A fact's attribute, or null. */
    public String attribute;

    /** The value that is current now. Null if the item has ended or was erased. */
    public String value;

    /** The id of the item that this one replaces, or null. */
    public String previousId;

    /** The value that was replaced or has ended, or null. */
    public String previousValue;

    /** When the change took effect, in milliseconds since 1970. */
    public long eventTime;

    /** One of action, extraction, compaction, expiry, schedule and outside. */
    public String cause;

    /** A number that rises with each of a key's rows. */
    public long sequence;

    /** Makes an empty row, as Flink's serialiser needs to. */
    public MemoryChange() {}

    /** Leaves the values out: they are users' text, and rows end up in logs. */
    @Override
    public String toString() {
        return "MemoryChange(key=" + key + ", set=" + set + ", id=" + id + ", kind=" + kind + ")";
    }
}
