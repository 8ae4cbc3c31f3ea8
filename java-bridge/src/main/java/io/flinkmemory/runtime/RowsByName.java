package io.flinkmemory.runtime;

import static java.time.format.DateTimeFormatter.ISO_DATE_TIME;
import static java.time.format.DateTimeFormatter.ISO_LOCAL_DATE_TIME;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.VARCHAR;

import java.io.IOException;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.time.Instant;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.DeserializationFeature;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.table.types.logical.DecimalType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;

/**
 * Reads a table's columns from the JSON fields of the same names. Flink's format alone would read no offset of a time,
 * and would make another value of one that does not fit: NULL of a large number, false of "yes", the key 1 of 1.4.
 */
final class RowsByName<T> extends RichMapFunction<byte[], T> {
    private static final long serialVersionUID = 1L;
    private static final ObjectMapper JSON =
            new ObjectMapper().enable(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS);
    private static final Set<String> TRUTHS = Set.of("true", "false");
    private static final int MAX_EXPONENT = 1000;

    private final DeserializationSchema<T> format;
    private final List<RowType.RowField> checked;
    private final List<String> key;

    RowsByName(DeserializationSchema<T> format, RowType columns, List<String> key) {
        this.format = format;
        this.checked = columns.getFields().stream().filter(field -> !field.getType().is(VARCHAR)).toList();
        this.key = List.copyOf(key);
    }

    @Override
    public void open(OpenContext unused) throws Exception {
        format.open(null);
    }

    @Override
    public T map(byte[] json) {
        String column = null;
        try {
            ObjectNode row = checked.isEmpty() ? null : (ObjectNode) JSON.readTree(json);
            boolean respelt = false;
            for (RowType.RowField field : checked) {
                column = field.getName();
                respelt |= row.hasNonNull(column) && respell(row, column, field.getType());
            }
            column = null;
            return format.deserialize(respelt ? JSON.writeValueAsBytes(row) : json);
        } catch (IOException | RuntimeException misfit) {
            // The cause's own message would put the row's text in Flink's log.
            throw new AgentFailure(
                    "A row does not fit the columns of its sink's table. It must be an object whose fields have the"
                            + " columns' types, with times in ISO 8601."
                            + (column == null ? "" : " Column '" + column + "' cannot hold its value."));
        }
    }

    /** Returns whether it has changed the field, and throws if the column cannot hold it. */
    private boolean respell(ObjectNode row, String column, LogicalType type) {
        JsonNode value = row.get(column);
        switch (type.getTypeRoot()) {
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE ->
                    row.put(column, Instant.from(ISO_DATE_TIME.parse(value.asText())).toString());
            case TIMESTAMP_WITHOUT_TIME_ZONE ->
                    row.put(column, ISO_LOCAL_DATE_TIME.format(ISO_DATE_TIME.parse(value.asText())));
            case INTEGER -> number(value, column, 10, 0, RoundingMode.DOWN).intValueExact();
            case BIGINT -> number(value, column, 19, 0, RoundingMode.DOWN).longValueExact();
            case DECIMAL -> {
                DecimalType decimal = (DecimalType) type;
                number(value, column, decimal.getPrecision(), decimal.getScale(), RoundingMode.HALF_UP);
            }
            case BOOLEAN -> require(TRUTHS.contains(value.asText().trim().toLowerCase(Locale.ROOT)));
            default -> {}
        }
        return row.get(column) != value;
    }

    /** As SQL's cast gives it, except that a key is never rounded, since it could become another row's. */
    private BigDecimal number(JsonNode value, String column, int precision, int scale, RoundingMode rounding) {
        BigDecimal given = value.isNumber() ? value.decimalValue() : new BigDecimal(value.asText().trim());
        // Rounding would write out all the digits of a number such as 1e999999999.
        require(Math.abs((long) given.scale()) <= MAX_EXPONENT);
        BigDecimal held = given.setScale(scale, key.contains(column) ? RoundingMode.UNNECESSARY : rounding);
        require(held.precision() <= precision);
        return held;
    }

    private static void require(boolean fits) {
        if (!fits) {
            throw new IllegalArgumentException();
        }
    }
}
