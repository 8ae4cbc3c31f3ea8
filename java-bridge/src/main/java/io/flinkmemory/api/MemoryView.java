package io.flinkmemory.api;

import java.util.List;
import java.util.Map;

/**
 * The reads of a set, as it is or {@linkplain MemorySet#asOf as it was}.
 *
 * <p>A filter on metadata is a map such as {@code Map.of("topic", "work")} or {@code Map.of("rank",
 * Map.of("gte", 2))}. Its operators are {@code eq ne in nin gt gte lt lte exists}; {@code AND}, {@code OR}
 * and {@code NOT} take lists of filters. A name such as {@code created_at} or {@code attribute} means the item's own
 * field, unless the set's metadata uses that name too. {@code $created_at} then means the field.
 */
public interface MemoryView {
    /** {@return all the items that hold, oldest first} */
    default List<MemorySetItem> get() {
        return get(null, null, null);
    }

    /**
     * Reads items by their ids.
     *
     * @param ids the ids, or null for all. Unknown ids are left out
     * @return the items that hold, oldest first
     */
    default List<MemorySetItem> get(List<String> ids) {
        return get(ids, null, null);
    }

    /**
     * Reads the items that match.
     *
     * @param ids the ids, or null for all. Unknown ids are left out
     * @param filters a filter on metadata, or null
     * @param limit the most items to return, or null for all
     * @return the items that hold, oldest first
     * @throws InputException if the filter is malformed, or the limit is negative
     */
    List<MemorySetItem> get(List<String> ids, Map<String, ?> filters, Integer limit);

    /**
     * Reads one page of the items that match.
     *
     * @param ids the ids, or null for all. Unknown ids are left out
     * @param filters a filter, or null
     * @param limit the most items to return, or null for all
     * @param options null, or any of {@code order} ({@code "oldest"} or {@code "newest"}, for which items come first)
     *     and {@code offset} (an Integer: how many items to pass over)
     * @return the items that hold, in that order
     * @throws InputException if the filter or an option is malformed, or the limit is negative
     */
    default List<MemorySetItem> get(List<String> ids, Map<String, ?> filters, Integer limit, Map<String, ?> options) {
        // A default, so that a program's own implementation of this interface still compiles.
        throw new UnsupportedOperationException(getClass().getName() + " does not implement get with options.");
    }

    /**
     * Searches by meaning and by keyword.
     *
     * @param query what to look for
     * @param limit the most items to return
     * @return the matches, best first, each with its {@linkplain MemorySetItem#getScore() score}
     * @throws InputException if an argument is malformed, or is past a limit
     * @throws ModelException if the embedding model or the reranker fails
     */
    default List<MemorySetItem> search(String query, int limit) {
        return search(query, limit, null, null);
    }

    /**
     * Searches by meaning and by keyword, among the items that pass a filter.
     *
     * @param query what to look for
     * @param limit the most items to return
     * @param filters a filter on metadata, or null
     * @return the matches, best first, each with its {@linkplain MemorySetItem#getScore() score}
     * @throws InputException if an argument is malformed, or is past a limit
     * @throws ModelException if the embedding model or the reranker fails
     */
    default List<MemorySetItem> search(String query, int limit, Map<String, ?> filters) {
        return search(query, limit, filters, null);
    }

    /**
     * Searches by meaning and by keyword, with options.
     *
     * @param query what to look for
     * @param limit the most items to return
     * @param filters a filter on metadata, or null
     * @param options null, or any of {@code min_reusability} (an Integer from 0 to 10), {@code min_similarity} (a
     *     Double: the lowest {@linkplain MemorySetItem#getSimilarity() similarity}) and {@code as_of} (an Instant)
     * @return the matches, best first, each with its {@linkplain MemorySetItem#getScore() score}
     * @throws InputException if an argument is malformed, or is past a limit
     * @throws ModelException if the embedding model or the reranker fails
     */
    List<MemorySetItem> search(String query, int limit, Map<String, ?> filters, Map<String, ?> options);
}
