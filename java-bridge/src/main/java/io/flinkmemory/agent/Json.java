package io.flinkmemory.agent;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.StreamReadConstraints;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.json.JsonWriteFeature;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;

/** Plain JSON: maps, lists, text, numbers, booleans and null. */
final class Json {
    private static final ObjectMapper MAPPER =
            new ObjectMapper(JsonFactory.builder().enable(JsonWriteFeature.ESCAPE_NON_ASCII).build());

    static {
        try {
            // The operator limits a record's size, and names the one that is too large.
            var unlimited = StreamReadConstraints.builder().maxStringLength(Integer.MAX_VALUE).build();
            MAPPER.getFactory().setStreamReadConstraints(unlimited);
        } catch (NoClassDefFoundError inFlink120) {
            // That Jackson has no limit.
        }
    }

    private Json() {}

    static byte[] write(Object value) {
        try {
            return MAPPER.writeValueAsBytes(value);
        } catch (IOException impossible) {
            throw new UncheckedIOException(impossible);
        }
    }

    static String text(Object value) {
        return new String(write(value), StandardCharsets.UTF_8);
    }

    static <T> T read(byte[] json) {
        try {
            return cast(MAPPER.readValue(json, Object.class));
        } catch (IOException malformed) {
            throw new UncheckedIOException(malformed);
        }
    }

    /** A map of names and values in turn, any of which may be null. */
    static Map<String, Object> map(Object... members) {
        Map<String, Object> map = new LinkedHashMap<>();
        for (int i = 0; i < members.length; i += 2) {
            map.put((String) members[i], members[i + 1]);
        }
        return map;
    }

    @SuppressWarnings("unchecked")
    static <T> T cast(Object value) {
        return (T) value;
    }
}
