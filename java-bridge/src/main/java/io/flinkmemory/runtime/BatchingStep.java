package io.flinkmemory.runtime;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.streaming.api.operators.StreamOperatorFactory;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.util.RowDataUtil;

/**
 * Passes on a {@link Batch} at its end. If the next steps are in other tasks, a row's timestamp has a bit for each,
 * which says that more of its group is to come.
 */
final class BatchingStep extends SqlStep {
    private static final long serialVersionUID = 1L;

    private final TypeSerializer<Object> serializer;
    private final ArrayList<KeySelector<Object, ?>> groupings;

    /** So that no old value goes before the new one has come. */
    private final boolean retractionsLast;

    private final ArrayList<Object> held = new ArrayList<>();

    BatchingStep(
            StreamOperatorFactory<Object> planned,
            TypeSerializer<Object> serializer,
            List<KeySelector<Object, ?>> groupings,
            boolean retractionsLast) {
        super(planned);
        this.serializer = serializer;
        this.groupings = new ArrayList<>(groupings);
        this.retractionsLast = retractionsLast;
    }

    static boolean hasMore(StreamRecord<?> record, int bit) {
        return record.hasTimestamp() && (record.getTimestamp() >> bit & 1) != 0;
    }

    @Override
    void enter(StreamRecord<Object> record) throws Exception {
        operator.processElement(record);
    }

    @Override
    void leave(StreamRecord<Object> record) {
        if (!Batch.isOpen()) {
            output.collect(Removal.markOf(record) == 0 ? new StreamRecord<>(record.getValue()) : record);
            return;
        }
        if (held.isEmpty()) {
            Batch.atEnd(this::release);
        }
        held.add(serializer.copy(record.getValue()));
    }

    private void release() throws Exception {
        if (!(planned instanceof GroupingStep)) {
            endMiniBatch(); // One that filled up within the batch has left the rest of it for the next.
        }
        if (retractionsLast) {
            held.sort(Comparator.comparing(row -> RowDataUtil.isRetractMsg((RowData) row)));
        }
        long[] more = new long[held.size()];
        for (int bit = 0; bit < groupings.size(); bit++) {
            Set<Object> later = new HashSet<>();
            for (int i = more.length - 1; i >= 0; i--) {
                more[i] |= later.add(groupings.get(bit).getKey(held.get(i))) ? 0 : 1L << bit;
            }
        }
        for (int i = 0; i < more.length; i++) {
            output.collect(more[i] == 0 ? new StreamRecord<>(held.get(i)) : new StreamRecord<>(held.get(i), more[i]));
        }
        held.clear();
    }
}
