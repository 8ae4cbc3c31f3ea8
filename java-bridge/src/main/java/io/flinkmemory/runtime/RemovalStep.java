package io.flinkmemory.runtime;

import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.base.VoidSerializer;
import org.apache.flink.core.memory.MemorySegmentFactory;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.StreamOperatorFactory;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.binary.BinaryRowData;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.DecimalType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;

/** Takes a {@link Removal} through one step, and leaves the step's state as it was. Other rows pass untouched. */
final class RemovalStep extends SqlStep {
    private static final long serialVersionUID = 1L;

    enum Kind {
        PLAIN,
        /** Checks a table's {@code NOT NULL} columns. */
        ENFORCER,
        /** The half of a mini-batch's {@code GROUP BY} that has no state. */
        LOCAL_GROUPING,
        GROUPING,
        /** Keeps the rows of each primary key. */
        MATERIALIZER
    }

    private final Kind kind;

    /** Of the rows that leave, and for each of their fields, what it is made from. Null outside SQL. */
    private final RowType type;

    private final int[] origins;

    /** A row that lacks any of this stops here. */
    private final int needs;

    /** Whether this step or an earlier one has state. */
    private final boolean late;

    /** Whether the next step is a table's own, which gets a plain delete. */
    private final boolean last;

    private transient List<Object> caught;

    /** The group that the last row has deleted. Each of its facts would do so again. */
    private transient Object emptied;

    RemovalStep(
            StreamOperatorFactory<Object> planned,
            Kind kind,
            RowType type,
            int[] origins,
            int needs,
            boolean late,
            boolean last) {
        super(planned);
        this.kind = kind;
        this.type = type;
        this.origins = origins;
        this.needs = needs;
        this.late = late;
        this.last = last;
    }

    @Override
    void enter(StreamRecord<Object> record) throws Exception {
        int mark = Removal.markOf(record);
        if (mark == 0) {
            emptied = null;
            operator.processElement(record);
        } else if ((mark & needs) == 0 && (!late && !last || late == ((mark & Removal.LATE) != 0))) {
            for (Object row : through(record.getValue(), mark)) {
                output.collect(last ? new StreamRecord<>(row) : new StreamRecord<>(row, Removal.timestamp(mark)));
            }
        }
    }

    @Override
    void leave(StreamRecord<Object> record) {
        if (caught == null) {
            output.collect(record);
        } else {
            caught.add(record.getValue());
        }
    }

    private List<Object> through(Object row, int mark) throws Exception {
        return switch (kind) {
            case PLAIN -> outputsFor(row);
            case ENFORCER -> outputsFor(filled((RowData) row, mark));
            case LOCAL_GROUPING -> {
                endMiniBatch();
                yield outputsFor(row);
            }
            case GROUPING -> emptyGroup(row);
            case MATERIALIZER -> {
                RowData added = new RowDataSerializer(type).copy((RowData) row);
                added.setRowKind(RowKind.INSERT);
                boolean isAlone =
                        outputsFor(added).stream().anyMatch(out -> ((RowData) out).getRowKind() == RowKind.INSERT);
                List<Object> deleted = outputsFor(row);
                yield isAlone ? deleted : List.of();
            }
        };
    }

    private List<Object> outputsFor(Object row) throws Exception {
        List<Object> outputs = caught = new ArrayList<>();
        operator.processElement(new StreamRecord<>(row));
        endMiniBatch();
        caught = null;
        return outputs;
    }

    /** A group that has facts is written whole by them. One that has none is deleted by its key. */
    private List<Object> emptyGroup(Object row) throws Exception {
        endMiniBatch();
        operator.setKeyContextElement(new StreamRecord<>(row));
        // The operator has made this state, so the descriptor only names it.
        var state = new ValueStateDescriptor<>("accState", VoidSerializer.INSTANCE);
        var backend = ((AbstractStreamOperator<?>) innermost()).getKeyedStateBackend();
        ValueState<?> sums =
                backend.getPartitionedState(VoidNamespace.INSTANCE, VoidNamespaceSerializer.INSTANCE, state);
        RowData key = (RowData) operator.getCurrentKey();
        if (sums.value() != null || key.equals(emptied)) {
            return List.of();
        }
        emptied = key;
        GenericRowData deleted = new GenericRowData(RowKind.DELETE, type.getFieldCount());
        for (int i = 0; i < deleted.getArity(); i++) {
            LogicalType field = type.getTypeAt(i);
            deleted.setField(i, i < key.getArity() ? fieldOf(key, i) : field.isNullable() ? null : blank(field));
        }
        return List.of(deleted);
    }

    /** A delete needs only the primary key, but must not fail for a NULL that stands for what it lacks. */
    private RowData filled(RowData row, int mark) {
        GenericRowData filled = new GenericRowData(row.getRowKind(), row.getArity());
        for (int i = 0; i < row.getArity(); i++) {
            boolean lacking = row.isNullAt(i) && (origins[i] & mark) != 0;
            filled.setField(i, lacking ? blank(type.getTypeAt(i)) : fieldOf(row, i));
        }
        return filled;
    }

    private Object fieldOf(RowData row, int i) {
        return RowData.createFieldGetter(type.getTypeAt(i).copy(true), i).getFieldOrNull(row);
    }

    /** Zero or empty, which is what a row of zero bytes holds. */
    private static Object blank(LogicalType type) {
        if (type instanceof DecimalType decimal) {
            return DecimalData.zero(decimal.getPrecision(), decimal.getScale());
        }
        BinaryRowData zeros = new BinaryRowData(1);
        zeros.pointTo(MemorySegmentFactory.wrap(new byte[1024]), 0, zeros.getFixedLengthPartSize());
        return RowData.createFieldGetter(type, 0).getFieldOrNull(zeros);
    }
}
