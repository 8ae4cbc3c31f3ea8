package io.flinkmemory.runtime;

import java.util.HexFormat;
import java.util.List;
import java.util.stream.Collectors;

/** The canonical form of a composite key, as in {@code memory/types/keys.py}. */
public final class TupleKeys {
    private TupleKeys() {}

    /**
     * Joins the parts of a key.
     *
     * @param parts each part's own canonical form
     * @return that of the whole
     */
    public static String of(List<String> parts) {
        return parts.stream().map(TupleKeys::quoted).collect(Collectors.joining(",", "t:[", "]"));
    }

    /** Not Jackson's, whose hex digits and escapes change between its versions. */
    private static String quoted(String text) {
        StringBuilder json = new StringBuilder("\"");
        for (char c : text.toCharArray()) {
            int named = "\"\\\b\f\n\r\t".indexOf(c);
            if (named >= 0) {
                json.append('\\').append("\"\\bfnrt".charAt(named));
            } else if (c < ' ') {
                json.append("\\u").append(HexFormat.of().toHexDigits(c));
            } else {
                json.append(c);
            }
        }
        return json.append('"').toString();
    }
}
