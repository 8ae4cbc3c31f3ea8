package io.flinkmemory.runtime;

import java.io.IOException;
import java.io.Serializable;
import java.nio.charset.StandardCharsets;
import java.util.List;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.catalog.ResolvedSchema;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.conversion.DataStructureConverter;
import org.apache.flink.table.data.conversion.DataStructureConverters;
import org.apache.flink.table.types.logical.LogicalTypeFamily;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.VarCharType;

/**
 * What a table's connector would fail on, or cut off, after Flink has passed it. Users do not call this.
 *
 * <p>Flink cuts a text to its column's length, so that one key could get another's row. {@code connectors/sql.py}
 * therefore makes such a column longer than it is here.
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
        List<RowType.RowField> fields = columns.getFields();
        for (int i = 0; i < fields.size(); i++) {
            if (fields.get(i).getType().is(LogicalTypeFamily.CHARACTER_STRING) && !row.isNullAt(i)) {
                check(fields.get(i), row.getString(i).toString());
            }
        }
        if (messageBytes > 0 && sizeOf(row) > messageBytes - Math.min(ENVELOPE_BYTES, messageBytes / 8)) {
            throw new IllegalArgumentException("Its topic takes messages of at most " + messageBytes + " bytes.");
        }
    }

    private void check(RowType.RowField column, String text) {
        if (column.getType() instanceof VarCharType type && text.codePointCount(0, text.length()) > type.getLength()) {
            throw new IllegalArgumentException(
                    "Column '" + column.getName() + "' takes at most " + type.getLength() + " characters.");
        }
        if (!takesNul && text.indexOf(0) >= 0) {
            throw new IllegalArgumentException("Column '" + column.getName() + "' takes no character U+0000.");
        }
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
