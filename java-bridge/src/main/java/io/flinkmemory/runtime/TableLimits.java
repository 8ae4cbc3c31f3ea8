package io.flinkmemory.runtime;

import java.io.IOException;
import java.io.Serializable;
import java.nio.charset.StandardCharsets;
import java.util.List;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.catalog.ResolvedSchema;
import org.apache.flink.table.data.ArrayData;
import org.apache.flink.table.data.MapData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.conversion.DataStructureConverter;
import org.apache.flink.table.data.conversion.DataStructureConverters;
import org.apache.flink.table.types.logical.ArrayType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeFamily;
import org.apache.flink.table.types.logical.MapType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;

/**
 * What a table's connector would fail on, or cut off, after Flink has passed it. Users do not call this.
 *
 * <p>Flink cuts a text to its column's length, so that one key could get another's row. {@code connectors/sql.py}
 * therefore makes such a column a longer {@code VARCHAR} than it is here.
 */
public final class TableLimits implements Serializable {
    private static final long serialVersionUID = 1L;

    /** Room for a message's key, and for what a format puts around the row. */
    private static final int ENVELOPE_BYTES = 16 << 10;

    private final RowType columns;
    private final boolean takesNul;
    private final int messageBytes;
    private transient DataStructureConverter<Object, Object> converter;

    /**
     * Notes a table's limits.
     *
     * @param schema its columns, as its statement gives them
     * @param takesNul whether its texts may have the character U+0000
     * @param messageBytes the most that a row may take as JSON, or 0 for any size
     */
    public TableLimits(ResolvedSchema schema, boolean takesNul, int messageBytes) {
        this.columns = (RowType) schema.toPhysicalRowDataType().getLogicalType();
        this.takesNul = takesNul;
        this.messageBytes = messageBytes;
    }

    boolean requires(int column) {
        return column < columns.getFieldCount() && !columns.getTypeAt(column).isNullable();
    }

    /** Throws unless the table takes the row, whose first fields are its columns. */
    void check(RowData row) throws IOException {
        for (int i = 0; i < columns.getFieldCount(); i++) {
            check(fieldOf(row, columns, i), columns.getTypeAt(i), columns.getFields().get(i).getName());
        }
        if (messageBytes > 0 && sizeOf(row) > messageBytes - Math.min(ENVELOPE_BYTES, messageBytes / 8)) {
            throw new IllegalArgumentException("Its topic takes messages of at most " + messageBytes + " bytes.");
        }
    }

    private void check(Object value, LogicalType type, String column) {
        List<LogicalType> parts = type.getChildren();
        if (value instanceof StringData data) {
            String text = data.toString();
            int length = LogicalTypeChecks.getLength(type);
            if (text.codePointCount(0, text.length()) > length) {
                throw new IllegalArgumentException("Column '" + column + "' takes at most " + length + " characters.");
            }
            if (!takesNul && text.indexOf(0) >= 0) {
                throw new IllegalArgumentException("Column '" + column + "' takes no character U+0000.");
            }
        } else if (value instanceof RowData row && type instanceof RowType fields) {
            for (int i = 0; i < parts.size(); i++) {
                check(fieldOf(row, fields, i), parts.get(i), column);
            }
        } else if (value instanceof ArrayData array) {
            ArrayData.ElementGetter elements = ArrayData.createElementGetter(parts.get(0).copy(true));
            for (int i = 0; i < array.size(); i++) {
                check(elements.getElementOrNull(array, i), parts.get(0), column);
            }
        } else if (value instanceof MapData map && type instanceof MapType) {
            check(map.keyArray(), new ArrayType(parts.get(0)), column);
            check(map.valueArray(), new ArrayType(parts.get(1)), column);
        }
    }

    /** Null too where the field can hold no text. */
    private static Object fieldOf(RowData row, RowType type, int i) {
        LogicalType field = type.getTypeAt(i);
        boolean hasText = LogicalTypeChecks.hasNested(field, part -> part.is(LogicalTypeFamily.CHARACTER_STRING));
        return hasText && !row.isNullAt(i) ? RowData.createFieldGetter(field, i).getFieldOrNull(row) : null;
    }

    /** Flink's JSON has six bytes for each half of a surrogate pair, where UTF-8 has two. */
    private long sizeOf(RowData row) throws IOException {
        if (converter == null) {
            converter = DataStructureConverters.getConverter(DataTypes.of(columns));
            converter.open(getClass().getClassLoader());
        }
        String json = RowJson.of(converter.toExternal(row));
        long pairs = json.length() - json.codePointCount(0, json.length());
        return json.getBytes(StandardCharsets.UTF_8).length + 8 * pairs;
    }
}
