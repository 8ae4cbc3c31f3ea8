package io.flinkmemory.runtime;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.MatchResult;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reads secrets where the job runs, as {@code config/secrets.py} does. */
public final class Secrets {
    private static final Pattern REFERENCE = Pattern.compile("\\$(\\$?)\\{secret:([A-Za-z_]\\w*|/[^{}:\\n]+)}");

    private Secrets() {}

    /**
     * Puts this machine's secrets in place of the references.
     *
     * @param value a text, or lists and maps with texts in them
     * @return a copy
     */
    public static Object filled(Object value) {
        if (value instanceof Map<?, ?> map) {
            Map<Object, Object> copy = new LinkedHashMap<>();
            map.forEach((key, part) -> copy.put(key, filled(part)));
            return Collections.unmodifiableMap(copy);
        }
        if (value instanceof List<?> list) {
            return list.stream().map(Secrets::filled).toList();
        }
        return value instanceof String text ? REFERENCE.matcher(text).replaceAll(Secrets::replacement) : value;
    }

    private static String replacement(MatchResult found) {
        return Matcher.quoteReplacement(found.group(1).isEmpty() ? read(found.group(2)) : found.group().substring(1));
    }

    /** An environment variable, or a file without its last line break. */
    static String read(String name) {
        try {
            String secret =
                    name.startsWith("/")
                            ? Files.readString(Path.of(name)).replaceFirst("[\\r\\n]+\\z", "")
                            : System.getenv(name);
            if (secret != null && !secret.isEmpty()) {
                return secret;
            }
        } catch (IOException unreadable) {
            throw new AgentFailure("The secret " + name + " cannot be read where the job runs. Put that file there.");
        }
        throw new AgentFailure(
                "The secret " + name + " is not set where the job runs. Set it for the JobManager and each TaskManager.");
    }
}
