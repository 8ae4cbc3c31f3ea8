package io.flinkmemory.runtime;

import static java.time.format.DateTimeFormatter.ISO_LOCAL_DATE_TIME;
import static java.time.format.DateTimeFormatter.ISO_LOCAL_TIME;

import java.io.IOException;
import java.io.StringWriter;
import java.lang.reflect.Array;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.ZoneOffset;
import java.util.Map;
import java.util.TreeMap;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonGenerator;
import org.apache.flink.types.Row;

/** A value of any SQL type as JSON. It is spelt as {@code JSON_OBJECT} spells the types that this function has. */
final class RowJson {
    private static final JsonFactory JSON = new JsonFactory();

    /** How many significant digits a double is sure to keep. */
    private static final int DOUBLE_DIGITS = 15;

    private final boolean longDecimalsAsText;

    private RowJson(boolean longDecimalsAsText) {
        this.longDecimalsAsText = longDecimalsAsText;
    }

    /** The value is of its type's default Java class. */
    static String of(Object value) throws IOException {
        return new RowJson(false).text(value);
    }

    /** An action gets a number with a fraction as a double, so a decimal that this could round goes as text. */
    static String forAction(Object value) throws IOException {
        return new RowJson(true).text(value);
    }

    private String text(Object value) throws IOException {
        StringWriter text = new StringWriter();
        try (JsonGenerator out = JSON.createGenerator(text)) {
            write(value, out);
        }
        return text.toString();
    }

    private void write(Object value, JsonGenerator out) throws IOException {
        if (value instanceof Row row) {
            Map<String, Object> fields = new TreeMap<>();
            row.getFieldNames(true).forEach(name -> fields.put(name, row.getField(name)));
            writeObject(fields, out);
        } else if (value instanceof Map<?, ?> map) {
            Map<String, Object> fields = new TreeMap<>();
            for (Map.Entry<?, ?> entry : map.entrySet()) {
                String name = of(entry.getKey());
                fields.put(name.startsWith("\"") ? unquoted(name) : name, entry.getValue());
            }
            writeObject(fields, out);
        } else if (value instanceof BigDecimal decimal) {
            if (longDecimalsAsText && decimal.scale() > 0 && decimal.stripTrailingZeros().precision() > DOUBLE_DIGITS) {
                out.writeString(decimal.toPlainString());
            } else {
                out.writeNumber(decimal.toPlainString());
            }
        } else if (value == null || value instanceof Number || value instanceof Boolean || value instanceof byte[]) {
            out.writeObject(value);
        } else if (value.getClass().isArray()) {
            out.writeStartArray();
            for (int i = 0; i < Array.getLength(value); i++) {
                write(Array.get(value, i), out);
            }
            out.writeEndArray();
        } else if (value instanceof Instant instant) {
            out.writeString(ISO_LOCAL_DATE_TIME.format(instant.atOffset(ZoneOffset.UTC)) + "Z");
        } else if (value instanceof LocalDateTime time) {
            out.writeString(ISO_LOCAL_DATE_TIME.format(time));
        } else if (value instanceof LocalTime time) {
            out.writeString(ISO_LOCAL_TIME.format(time));
        } else if (value.getClass().getPackageName().equals("org.apache.flink.types.variant")) {
            // Flink 1.20 has no such class. Its text is its JSON.
            out.writeRawValue(value.toString());
        } else {
            out.writeString(value.toString());
        }
    }

    private void writeObject(Map<String, Object> fields, JsonGenerator out) throws IOException {
        out.writeStartObject();
        for (Map.Entry<String, Object> field : fields.entrySet()) {
            out.writeFieldName(field.getKey());
            write(field.getValue(), out);
        }
        out.writeEndObject();
    }

    private static String unquoted(String json) throws IOException {
        try (var parser = JSON.createParser(json)) {
            return parser.nextTextValue();
        }
    }
}
