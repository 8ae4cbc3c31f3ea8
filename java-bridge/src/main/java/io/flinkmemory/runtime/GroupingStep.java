package io.flinkmemory.runtime;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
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

    /** The groups whose batch has begun and not ended. */
    private final HashSet<Object> open = new HashSet<>();

    GroupingStep(StreamOperatorFactory<Object> planned, TypeSerializer<Object> serializer, int bit) {
        super(planned);
        this.serializer = serializer;
        this.bit = bit;
    }

    @Override
    void enter(StreamRecord<Object> record) throws Exception {
        Object group = operator.getCurrentKey();
        boolean more = BatchingStep.hasMore(record, bit);
        open.add(group);
        operator.processElement(record);
        if (!more) {
            if (held.containsKey(group)) {
                endMiniBatch();
            }
            open.remove(group);
            release(group);
        }
    }

    /** A mini-batch emits whenever it ends, for any of its groups. */
    @Override
    void leave(StreamRecord<Object> record) throws Exception {
        Object group = operator.getCurrentKey();
        RowData row = (RowData) serializer.copy(record.getValue());
        held.computeIfAbsent(group, any -> new RowData[] {row, row})[1] = row;
        if (!open.contains(group) && row.getRowKind() != RowKind.UPDATE_BEFORE) {
            release(group);
        }
    }

    private void release(Object group) throws Exception {
        RowData[] outputs = held.remove(group);
        if (outputs != null) {
            Batch.of(() -> net(outputs[0], outputs[1]).forEach(row -> output.collect(new StreamRecord<>(row))));
        }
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
