package io.flinkmemory.api;

import java.time.Instant;
import java.util.Collections;
import java.util.List;
import java.util.Map;

/**
 * One named set of one key, for the length of a run. It takes Strings, {@link ChatMessage}s and {@link Fact}s.
 *
 * <p>A method that reads or changes items throws {@link StoreException} if the store fails, and
 * {@link RunClosedException} once the run has ended.
 *
 * <pre>{@code
 * MemorySet profile = ctx.getLongTermMemory().getMemorySet("profile");
 * profile.add(new Fact("city", "Pune"));
 * profile.add(new Fact("city", "Berlin"));
 * String city = profile.search("Where do I live?", 1).get(0).getFactValue(); // Berlin
 * }</pre>
 */
public interface MemorySet extends MemoryView {
    /**
     * Adds a text. The set's settings decide whether facts are extracted from it, or it is stored as given.
     *
     * @param text the text, of at most 100,000 characters
     * @return the ids of what is new
     * @throws InputException if an item is malformed, does not suit the set, or is past a limit
     * @throws ReadOnlyException if the set was opened as read-only
     * @throws ConfigException if facts are to be extracted, and the memory has no chat model
     * @throws ModelException if a model fails, or its reply cannot be read
     */
    default List<String> add(String text) {
        return add(Collections.singletonList(text));
    }

    /**
     * Adds a message. A set that extracts facts passes over every message but a user's.
     *
     * @param message the message
     * @return the ids of what is new
     * @throws InputException if an item is malformed, does not suit the set, or is past a limit
     * @throws ReadOnlyException if the set was opened as read-only
     * @throws ConfigException if facts are to be extracted, and the memory has no chat model
     * @throws ModelException if a model fails, or its reply cannot be read
     */
    default List<String> add(ChatMessage message) {
        return add(Collections.singletonList(message));
    }

    /**
     * Adds a fact, without calling a chat model.
     *
     * @param fact the fact
     * @return the ids of what is new
     * @throws InputException if the fact is malformed, or is past a limit
     * @throws ReadOnlyException if the set was opened as read-only
     * @throws ModelException if the embedding model fails
     */
    default List<String> add(Fact fact) {
        return add(Collections.singletonList(fact));
    }

    /**
     * Adds all of the items, or none.
     *
     * @param items Strings, {@link ChatMessage}s or {@link Fact}s
     * @return the ids of what is new
     * @throws InputException if an item is malformed, does not suit the set, or is past a limit
     * @throws ReadOnlyException if the set was opened as read-only
     * @throws ConfigException if facts are to be extracted, and the memory has no chat model
     * @throws ModelException if a model fails, or its reply cannot be read
     */
    default List<String> add(List<?> items) {
        return addWith(items, new AddOptions());
    }

    /**
     * Adds all of the items, each with its metadata, or none of them.
     *
     * @param items Strings, {@link ChatMessage}s or {@link Fact}s
     * @param metadatas one map for each item, or null
     * @return the ids of what is new
     * @throws InputException if an item is malformed, does not suit the set, or is past a limit
     * @throws ReadOnlyException if the set was opened as read-only
     * @throws ConfigException if facts are to be extracted, and the memory has no chat model
     * @throws ModelException if a model fails, or its reply cannot be read
     */
    default List<String> add(List<?> items, List<? extends Map<String, ?>> metadatas) {
        return add(items, null, metadatas);
    }

    /**
     * Adds all of the items, each with its id and metadata, or none of them.
     *
     * @param items Strings, {@link ChatMessage}s or {@link Fact}s
     * @param ids one id for each item, as for {@link AddOptions#ids}, or null
     * @param metadatas one map for each item, or null
     * @return the ids of what is new
     * @throws InputException if an item is malformed, does not suit the set, or is past a limit
     * @throws ReadOnlyException if the set was opened as read-only
     * @throws ConfigException if facts are to be extracted, and the memory has no chat model
     * @throws ModelException if a model fails, or its reply cannot be read
     */
    default List<String> add(List<?> items, List<String> ids, List<? extends Map<String, ?>> metadatas) {
        return addWith(items, new AddOptions().ids(ids).metadatas(metadatas));
    }

    /**
     * Adds all of the items, or none, with options.
     *
     * @param items Strings, {@link ChatMessage}s or {@link Fact}s
     * @param options their metadata, their event time, and how they are added
     * @return the ids of what is new. For a text that is extracted in the background, the id of that text
     * @throws InputException if an item is malformed, does not suit the set, or is past a limit
     * @throws ReadOnlyException if the set was opened as read-only
     * @throws ConfigException if facts are to be extracted, and the memory has no chat model
     * @throws ModelException if a model fails, or its reply cannot be read
     */
    List<String> addWith(List<?> items, AddOptions options);

    /**
     * Adds as {@link #addWith} does, and tells what became of each item.
     *
     * @param items Strings, {@link ChatMessage}s or {@link Fact}s
     * @param options their metadata, their event time, and how they are added
     * @return the ids of what is new, and one outcome for each item
     * @throws InputException if an item is malformed, does not suit the set, or is past a limit
     * @throws ReadOnlyException if the set was opened as read-only
     * @throws ConfigException if facts are to be extracted, and the memory has no chat model
     * @throws ModelException if a model fails, or its reply cannot be read
     */
    default AddResult addWithOutcomes(List<?> items, AddOptions options) {
        // A default, so that a program's own implementation of this interface still compiles.
        throw new UnsupportedOperationException(getClass().getName() + " does not implement addWithOutcomes.");
    }

    /**
     * Looks at the set as it was.
     *
     * @param time an event time, or null for the present
     * @return a view of what held at that time
     */
    MemoryView asOf(Instant time);

    /**
     * Writes what the set knows as lines for a prompt: every pinned fact, then the best matches that fit.
     *
     * @param query what to look for
     * @param tokenLimit the most tokens, by estimate. Pinned facts are included even past it
     * @return the lines, each of which ends with its date, or an empty string if there are none
     * @throws InputException if the limit is negative, or the query is too long
     * @throws ModelException if the embedding model or the reranker fails
     */
    String context(String query, int tokenLimit);

    /**
     * Lists every version of an item, and every value that its attribute has had.
     *
     * @param id the item's id
     * @return the versions, oldest first
     */
    List<MemorySetItem> history(String id);

    /**
     * Changes an item under its id. The old value goes into its history.
     *
     * @param id the item's id
     * @param value a String or a {@link ChatMessage}, or null to keep the value
     * @param metadata what to merge into its metadata, or null
     * @return the item as it is afterwards
     * @throws InputException if the set has no item with that id, or an argument is malformed
     * @throws ReadOnlyException if the set is shared, or was opened as read-only
     */
    MemorySetItem update(String id, Object value, Map<String, ?> metadata);

    /**
     * Pins or unpins an item. A pinned item never expires, is never summarised, and is in every {@link #context}.
     *
     * @param id the item's id
     * @param pinned whether it is to be pinned
     * @return the item as it is afterwards
     * @throws InputException if the set has no item with that id, or an argument is malformed
     * @throws ReadOnlyException if the set is shared, or was opened as read-only
     */
    MemorySetItem setPinned(String id, boolean pinned);

    /**
     * Ends all the user's values of an attribute, and keeps their history.
     *
     * @param attribute the attribute's name
     * @return the ids of the facts that ended
     * @throws InputException if a name is empty, or is longer than 256 characters
     * @throws ReadOnlyException if the set was opened as read-only
     */
    default List<String> retract(String attribute) {
        return retract(attribute, null);
    }

    /**
     * Ends one of the user's values of an attribute, and keeps its history.
     *
     * @param attribute the attribute's name
     * @param value the value that has ended, or null for all
     * @return the ids of the facts that ended
     * @throws InputException if a name is empty, or is longer than 256 characters
     * @throws ReadOnlyException if the set was opened as read-only
     */
    default List<String> retract(String attribute, String value) {
        return retract(attribute, value, "user", null);
    }

    /**
     * Ends values of a subject's attribute at a time, and keeps their history.
     *
     * @param attribute the attribute's name
     * @param value the value that has ended, or null for all
     * @param subject whom the facts are about, such as {@code user}
     * @param at when they ended, or null for the record's event time
     * @return the ids of the facts that ended
     * @throws InputException if a name is empty, or is longer than 256 characters
     * @throws ReadOnlyException if the set was opened as read-only
     */
    List<String> retract(String attribute, String value, String subject, Instant at);

    /**
     * Erases items, with their history and their source texts. In a shared set, it erases only the key's own.
     *
     * @param ids the items' ids. Null erases all, and an empty list nothing
     * @throws ReadOnlyException if the set was opened as read-only
     */
    void delete(List<String> ids);

    /** {@return how many items {@link #get()} would return} */
    int size();

    /** {@return the set's name} */
    String getName();

    /** {@return the size at which the set is summarised, or {@link Integer#MAX_VALUE} if it never is} */
    int getCapacity();

    /** {@return the type of the items that it stores as given: {@code String.class} or {@code ChatMessage.class}} */
    Class<?> getItemType();

    /** {@return how the set is summarised, or null if it was made without that setting} */
    CompactionConfig getCompactionConfig();

    /** {@return whether all keys share the set} */
    boolean isShared();

    /** {@return whether the set was opened as read-only} */
    boolean isReadOnly();
}
