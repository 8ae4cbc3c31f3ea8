package io.flinkmemory.runtime;

import java.io.IOException;
import java.io.Serializable;
import java.nio.charset.StandardCharsets;
import java.util.List;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.catalog.ResolvedSchema;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.UpdatableRowData;
import org.apache.flink.table.data.conversion.DataStructureConverter;
import org.apache.flink.table.data.conversion.DataStructureConverters;
import org.apache.flink.table.types.logical.CharType;
import org.apache.flink.table.types.logical.LogicalTypeFamily;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;

/**
 * What a table's connector would fail on, or cut off, after Flink has passed it. Users do not call this.
 *
 * <p>Flink cuts a text to its column's length, so that one key could get another's row. {@code connectors/sql.py}
 * therefore makes such a column a longer {@code VARCHAR} than it is here, and this class pads a {@code CHAR}.
 */
public final class TableLimits implements Serializable {
    private static final long serialVersionUID = 1L;

    /** Room for a message's key, and for what a format puts around the row. */
    private static final int ENVELOPE_BYTES = 16 << 10;

    private final RowType columns;
    private final boolean takesNul;
    private final int messageBytes;
    private final boolean pads;
    private transient DataStructureConverter<Object, Object> converter;

    /**
     * Notes a table's limits.
     *
     * @param schema its columns, as its statement gives them
     * @param takesNul whether its texts may have the character U+0000
     * @param messageBytes the most that a row may take as JSON, or 0 for any size
     * @param pads whether SQL would have filled its {@code CHAR} columns with spaces, as for a query's rows
     */
    public TableLimits(ResolvedSchema schema, boolean takesNul, int messageBytes, boolean pads) {
        this.columns = (RowType) schema.toPhysicalRowDataType().getLogicalType();
        this.takesNul = takesNul;
        this.messageBytes = messageBytes;
        this.pads = pads && columns.getChildren().stream().anyMatch(type -> type instanceof CharType);
    }

    boolean requires(int column) {
        return column < columns.getFieldCount() && !columns.getTypeAt(column).isNullable();
    }

    /** The row as the table is to get it. Its first fields are the columns. Throws if the table cannot take it. */
    RowData fit(RowData row) throws IOException {
        List<RowType.RowField> fields = columns.getFields();
        UpdatableRowData padded = pads ? new UpdatableRowData(row, row.getArity()) : null;
        for (int i = 0; i < fields.size(); i++) {
            if (fields.get(i).getType().is(LogicalTypeFamily.CHARACTER_STRING) && !row.isNullAt(i)) {
                String text = row.getString(i).toString();
                int room = roomBeside(text, fields.get(i));
                if (pads && fields.get(i).getType() instanceof CharType) {
                    padded.setField(i, StringData.fromString(text + " ".repeat(room)));
                }
            }
        }
        RowData fitted = pads ? padded : row;
        if (messageBytes > 0 && sizeOf(fitted) > messageBytes - Math.min(ENVELOPE_BYTES, messageBytes / 8)) {
            throw new IllegalArgumentException("Its topic takes messages of at most " + messageBytes + " bytes.");
        }
        return fitted;
    }

    private int roomBeside(String text, RowType.RowField column) {
        int length = LogicalTypeChecks.getLength(column.getType());
        int room = length - text.codePointCount(0, text.length());
        if (room < 0) {
            throw new IllegalArgumentException(
                    "Column '" + column.getName() + "' takes at most " + length + " characters.");
        }
        if (!takesNul && text.indexOf(0) >= 0) {
            throw new IllegalArgumentException("Column '" + column.getName() + "' takes no character U+0000.");
        }
        return room;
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
