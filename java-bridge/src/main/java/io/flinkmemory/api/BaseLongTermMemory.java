package io.flinkmemory.api;

import java.util.List;

/**
 * All the sets of one key. Changes belong to the run: it reads them at once, and keeps all of them or none.
 *
 * <p>Every method throws {@link ConfigException} if the agent has no long-term memory, {@link StoreException} if the
 * store fails, and {@link RunClosedException} once the run has ended.
 *
 * <pre>{@code
 * BaseLongTermMemory memory = ctx.getLongTermMemory();
 * MemorySet notes = memory.getMemorySet("notes", new SetOptions().infer(false));
 * notes.add("Plays the oud");
 * }</pre>
 */
public interface BaseLongTermMemory {
    /**
     * Gets a set, or makes it with the options that the job gives it. By default its {@code add} extracts facts.
     *
     * @param name the set's name
     * @return the set, for the length of this run
     * @throws InputException if the name is empty, or is longer than 256 characters
     */
    default MemorySet getMemorySet(String name) {
        return getMemorySet(name, new SetOptions());
    }

    /**
     * Gets a set, or makes it. The settings that are given apply from then on, and the others keep their stored values.
     *
     * @param name the set's name
     * @param options its settings, which win over those that the job gives it
     * @return the set, for the length of this run
     * @throws InputException if the name is empty or is longer than 256 characters, or a shared set is given a capacity
     * @throws ConfigException if a setting is wrong
     */
    MemorySet getMemorySet(String name, SetOptions options);

    /**
     * Gets a set, or makes one that stores items as given, and summarises them on reaching its capacity.
     *
     * @param name the set's name
     * @param itemType {@code String.class} or {@code ChatMessage.class}
     * @param capacity the number of items at which the set is summarised. It must be above the number of summaries
     * @param compactionConfig how it is summarised, or null for one summary by the memory's chat model
     * @return the set, for the length of this run
     * @throws InputException if the name is empty, or is longer than 256 characters
     * @throws ConfigException if a setting is wrong
     */
    default MemorySet getOrCreateMemorySet(
            String name, Class<?> itemType, int capacity, CompactionConfig compactionConfig) {
        return getMemorySet(
                name, new SetOptions().asGiven().itemType(itemType).capacity(capacity).compaction(compactionConfig));
    }

    /**
     * Erases one of the key's sets, with its settings.
     *
     * @param name the set's name
     * @return whether there was such a set
     * @throws ReadOnlyException if the job's options make the set read-only
     */
    boolean deleteMemorySet(String name);

    /** {@return the names of the key's sets, sorted} */
    List<String> listMemorySets();

    /** {@return the names of the sets that all keys share, sorted} */
    List<String> listSharedMemorySets();

    /** Erases all that the key has: sets, short-term and chat memory, and its writes to shared sets. */
    void forget();
}
