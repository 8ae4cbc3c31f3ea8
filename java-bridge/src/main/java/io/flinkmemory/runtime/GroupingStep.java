package io.flinkmemory.runtime;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.streaming.api.operators.StreamOperatorFactory;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.util.RowDataUtil;
import org.apache.flink.types.RowKind;

/**
 * A {@code GROUP BY} that emits a group's row once for each batch, and none of the states in between. What it holds
 * back is in no checkpoint: its input is aligned, so a barrier never falls inside a batch.
 */
final class GroupingStep extends SqlStep {
    private static final long serialVersionUID = 1L;

    private final TypeSerializer<Object> serializer;

    /** Its place among the groupings of its {@link BatchingStep}. */
    private final int bit;

    /** The first and the latest output of each group whose batch has not ended. */
    private final HashMap<Object, RowData[]> held = new HashMap<>();

    GroupingStep(StreamOperatorFactory<Object> planned, TypeSerializer<Object> serializer, int bit) {
        super(planned);
        this.serializer = serializer;
        this.bit = bit;
    }

    @Override
    void enter(StreamRecord<Object> record) throws Exception {
        boolean more = record.hasTimestamp() && (record.getTimestamp() >> bit & 1) != 0;
        operator.processElement(record);
        RowData[] outputs = more ? null : held.remove(operator.getCurrentKey());
        if (outputs != null) {
            Batch.of(() -> net(outputs[0], outputs[1]).forEach(row -> output.collect(new StreamRecord<>(row))));
        }
    }

    @Override
    void leave(StreamRecord<Object> record) {
        RowData row = (RowData) serializer.copy(record.getValue());
        held.computeIfAbsent(operator.getCurrentKey(), group -> new RowData[] {row, row})[1] = row;
    }

    private static List<Object> net(RowData first, RowData last) {
        RowKind began = first.getRowKind();
        List<Object> rows = new ArrayList<>(2);
        if (RowDataUtil.isRetractMsg(first)) {
            rows.add(first);
        }
        if (RowDataUtil.isAccumulateMsg(last)) {
            last.setRowKind(began == RowKind.INSERT || began == RowKind.DELETE ? RowKind.INSERT : RowKind.UPDATE_AFTER);
            rows.add(last);
        } else if (began == RowKind.UPDATE_AFTER) {
            rows.add(last);
        } else {
            first.setRowKind(RowKind.DELETE);
        }
        return rows;
    }
}
