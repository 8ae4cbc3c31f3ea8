package io.flinkmemory.api;

import java.io.File;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;

/**
 * A recipe for a model or a store, which Python builds. The names and arguments are those of a job file.
 *
 * <pre>{@code ResourceDescriptor.of("litellm").with("model", "openai/gpt-6-luna")}</pre>
 */
public final class ResourceDescriptor {
    private final String clazz;
    private final Map<String, Object> arguments = new LinkedHashMap<>();

    /**
     * Makes a descriptor with all its arguments.
     *
     * @param clazz a short name such as {@code litellm}, or a Python class such as {@code my_module.MyEmbedder}; null
     *     in a chat setup that leaves it to its {@code connection}
     * @param arguments text, numbers, booleans, lists and maps; a {@link Path} counts as text, and a {@link Duration}
     *     as seconds
     * @throws ConfigException if an argument is of another type
     */
    public ResourceDescriptor(String clazz, Map<String, ?> arguments) {
        this.clazz = clazz;
        arguments.forEach((name, value) -> this.arguments.put(name, plain(name, value)));
    }

    /**
     * Makes a descriptor with no arguments yet.
     *
     * @param clazz a short name or a Python class, as for the constructor
     * @return the descriptor
     */
    public static ResourceDescriptor of(String clazz) {
        return new ResourceDescriptor(clazz, Map.of());
    }

    /**
     * Adds or replaces one argument.
     *
     * @param name the argument's name, as Python spells it, such as {@code api_key}
     * @param value a value of one of the types that the constructor takes
     * @return a copy with that argument
     * @throws ConfigException if the value is of another type
     */
    public ResourceDescriptor with(String name, Object value) {
        Map<String, Object> more = new LinkedHashMap<>(arguments);
        more.put(name, value);
        return new ResourceDescriptor(clazz, more);
    }

    /** {@return the short name or the Python class, or null} */
    public String getClazz() {
        return clazz;
    }

    /** {@return the arguments by name} The map cannot be changed. */
    public Map<String, Object> getArguments() {
        return Collections.unmodifiableMap(arguments);
    }

    private static Object plain(String name, Object value) {
        if (value == null || value instanceof String || value instanceof Number || value instanceof Boolean) {
            return value;
        } else if (value instanceof Path || value instanceof File) {
            return value.toString();
        } else if (value instanceof Duration duration) {
            return duration.toMillis() / 1000.0;
        } else if (value instanceof Collection<?> elements) {
            return elements.stream().map(element -> plain(name, element)).toList();
        } else if (value instanceof Map<?, ?> members) {
            Map<String, Object> copy = new LinkedHashMap<>();
            members.forEach((key, member) -> copy.put(String.valueOf(key), plain(name, member)));
            return copy;
        }
        throw new ConfigException(
                "The argument '%s' holds a %s. Use text, numbers, booleans, lists or maps."
                        .formatted(name, value.getClass().getName()));
    }

    /** Leaves the values out: one of them may be an API key. */
    @Override
    public String toString() {
        return "ResourceDescriptor(clazz=" + clazz + ", arguments=" + arguments.keySet() + ")";
    }
}
