package io.flinkmemory.runtime;

import static java.time.format.DateTimeFormatter.ISO_DATE_TIME;
import static java.time.format.DateTimeFormatter.ISO_LOCAL_DATE_TIME;
import static java.time.temporal.ChronoField.OFFSET_SECONDS;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.FLOAT;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.TIMESTAMP_WITHOUT_TIME_ZONE;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.TIMESTAMP_WITH_LOCAL_TIME_ZONE;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.VARCHAR;

import java.io.IOException;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.time.Instant;
import java.time.temporal.TemporalAccessor;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.functions.util.ListCollector;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.DeserializationFeature;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.table.types.logical.DecimalType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.util.Collector;

/**
 * Reads a table's columns from the JSON fields of the same names. Flink's format alone would read no offset of a time,
 * and would make another value of one that does not fit: NULL of a large number, false of "yes", the key 1 of 1.4.
 */
final class RowsByName<T> extends RichFlatMapFunction<byte[], T> {
    private static final long serialVersionUID = 1L;
    private static final ObjectMapper JSON =
            new ObjectMapper().enable(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS);
    private static final Set<String> TRUTHS = Set.of("true", "false");
    private static final Set<String> NOT_FINITE = Set.of("NaN", "Infinity", "-Infinity");
    private static final int MAX_EXPONENT = 1000;

    private final DeserializationSchema<T> format;
    private final List<RowType.RowField> checked;
    private final List<String> key;
    private final String section;

    RowsByName(DeserializationSchema<T> format, RowType columns, List<String> key, String section) {
        this.format = format;
        this.checked = columns.getFields().stream().filter(field -> !field.getType().is(VARCHAR)).toList();
        this.key = List.copyOf(key);
        this.section = section;
    }

    @Override
    public void open(OpenContext unused) throws Exception {
        format.open(null);
    }

    @Override
    public void flatMap(byte[] json, Collector<T> out) {
        rowsOf(json).forEach(out::collect);
    }

    private List<T> rowsOf(byte[] json) {
        String column = null;
        try {
            ObjectNode row = checked.isEmpty() ? null : (ObjectNode) JSON.readTree(json);
            boolean respelt = false;
            for (RowType.RowField field : checked) {
                column = field.getName();
                check(row.get(column), field.getType(), key.contains(column));
                respelt |= row.hasNonNull(column) && respell(row, column, field.getType(), key.contains(column));
            }
            column = null;
            List<T> rows = new ArrayList<>(1);
            format.deserialize(respelt ? JSON.writeValueAsBytes(row) : json, new ListCollector<>(rows));
            return rows;
        } catch (IOException | RuntimeException misfit) {
            // The cause's own message would put the row's text in Flink's log.
            throw new AgentFailure(
                    "A row does not fit the columns of the table in '%s:'.".formatted(section)
                            + " It must be an object whose fields have the columns' types, with times in ISO 8601."
                            + (column == null ? "" : " Column '" + column + "' cannot hold its value."));
        }
    }

    /** Returns whether the field is a time, which it has then spelt as the format wants it. */
    private static boolean respell(ObjectNode row, String column, LogicalType type, boolean isKey) {
        boolean isInstant = type.is(TIMESTAMP_WITH_LOCAL_TIME_ZONE);
        if (!isInstant && !type.is(TIMESTAMP_WITHOUT_TIME_ZONE)) {
            return false;
        }
        TemporalAccessor time = ISO_DATE_TIME.parse(row.get(column).asText());
        // Without its offset, a key could become another row's.
        require(!isKey || isInstant || !time.isSupported(OFFSET_SECONDS) || time.get(OFFSET_SECONDS) == 0);
        row.put(column, isInstant ? Instant.from(time).toString() : ISO_LOCAL_DATE_TIME.format(time));
        return true;
    }

    /** Throws if the type cannot hold the value. A key is never rounded, since it could become another row's. */
    private static void check(JsonNode value, LogicalType type, boolean isKey) {
        if (value == null || value.isNull()) {
            return;
        }
        List<LogicalType> parts = type.getChildren();
        switch (type.getTypeRoot()) {
            case TINYINT -> rounded(value, 0, RoundingMode.DOWN, isKey).byteValueExact();
            case SMALLINT -> rounded(value, 0, RoundingMode.DOWN, isKey).shortValueExact();
            case INTEGER -> rounded(value, 0, RoundingMode.DOWN, isKey).intValueExact();
            case BIGINT -> rounded(value, 0, RoundingMode.DOWN, isKey).longValueExact();
            case DECIMAL -> {
                DecimalType decimal = (DecimalType) type;
                BigDecimal held = rounded(value, decimal.getScale(), RoundingMode.HALF_UP, isKey);
                require(held.precision() <= decimal.getPrecision());
            }
            case FLOAT, DOUBLE -> {
                if (!NOT_FINITE.contains(value.asText())) {
                    BigDecimal given = number(value);
                    // An infinity has no decimal form, and throws here.
                    var held = new BigDecimal(type.is(FLOAT) ? given.floatValue() : given.doubleValue());
                    require(!isKey || held.subtract(given).abs().compareTo(given.ulp()) < 0);
                }
            }
            case BOOLEAN -> require(TRUTHS.contains(value.asText().trim().toLowerCase(Locale.ROOT)));
            // The format counts the days of a year with a sign, which is outside SQL's range, in too few bits.
            case DATE, TIMESTAMP_WITHOUT_TIME_ZONE, TIMESTAMP_WITH_LOCAL_TIME_ZONE ->
                    require(Character.isDigit(value.asText().charAt(0)));
            case ARRAY, MAP -> value.forEach(part -> check(part, parts.get(parts.size() - 1), isKey));
            case ROW ->
                    ((RowType) type)
                            .getFields()
                            .forEach(field -> check(value.get(field.getName()), field.getType(), isKey));
            default -> {}
        }
    }

    private static BigDecimal rounded(JsonNode value, int scale, RoundingMode rounding, boolean isKey) {
        return number(value).setScale(scale, isKey ? RoundingMode.UNNECESSARY : rounding);
    }

    private static BigDecimal number(JsonNode value) {
        BigDecimal given = value.isNumber() ? value.decimalValue() : new BigDecimal(value.asText().trim());
        // Arithmetic would write out all the digits of a number such as 1e999999999.
        require(Math.abs((long) given.scale()) <= MAX_EXPONENT);
        return given;
    }

    private static void require(boolean fits) {
        if (!fits) {
            throw new IllegalArgumentException();
        }
    }
}
