package io.flinkmemory.agent;

import io.flinkmemory.api.InputException;
import io.flinkmemory.runtime.TupleKeys;
import java.math.BigInteger;
import java.util.HexFormat;
import java.util.List;
import java.util.UUID;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.flink.api.java.tuple.Tuple;
import org.apache.flink.types.Row;

/** The one string that stands for a key. It must equal that of {@code memory/types/keys.py}, to the character. */
final class Keys {
    private static final int MAX_LENGTH = 1024;

    private Keys() {}

    static String canonical(Object key) {
        String text = tagged(key);
        if (text.codePointCount(0, text.length()) > MAX_LENGTH + 2) {
            throw new InputException(
                    "A key is at most " + MAX_LENGTH + " characters long. Use a shorter id, or a hash.");
        }
        if (text.codePoints().anyMatch(point -> Character.getType(point) == Character.SURROGATE)) {
            throw new InputException(
                    "A key holds half of a surrogate pair, as when an emoji is cut in two. Remove it.");
        }
        return text;
    }

    private static String tagged(Object key) {
        if (key instanceof String text) {
            return "s:" + text;
        } else if (key instanceof Boolean) {
            return "b:" + key;
        } else if (key instanceof Integer
                || key instanceof Long
                || key instanceof Short
                || key instanceof Byte
                || key instanceof BigInteger) {
            return "i:" + key;
        } else if (key instanceof byte[] bytes) {
            return "x:" + HexFormat.of().formatHex(bytes);
        } else if (key instanceof UUID) {
            return "u:" + key;
        } else if (key instanceof List<?> parts) {
            return tuple(parts.stream());
        } else if (key instanceof Tuple parts) {
            return tuple(IntStream.range(0, parts.getArity()).mapToObj(parts::getField));
        } else if (key instanceof Row parts) {
            return tuple(IntStream.range(0, parts.getArity()).mapToObj(parts::getField));
        }
        throw new InputException(
                "A key cannot be %s. Use a String, a whole number, a Boolean, a byte[], a UUID, or a Tuple of those."
                        .formatted(key == null ? "null" : "of type " + key.getClass().getName()));
    }

    private static String tuple(Stream<?> parts) {
        return TupleKeys.of(parts.map(Keys::canonical).toList());
    }
}
