package io.flinkmemory.api;

import java.util.List;

/**
 * What became of the items that were {@linkplain MemorySet#addWithOutcomes added}.
 *
 * @param ids the ids of what is new
 * @param outcomes for each item, in order, one of {@code added}, {@code queued}, {@code ended}, {@code erased},
 *     {@code not-allowed}, {@code already-known}, {@code masked} and {@code nothing-stated}
 */
public record AddResult(List<String> ids, List<String> outcomes) {}
