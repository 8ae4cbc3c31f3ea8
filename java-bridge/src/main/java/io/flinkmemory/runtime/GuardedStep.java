package io.flinkmemory.runtime;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.flink.api.common.functions.RuntimeContext;
import org.apache.flink.metrics.Counter;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.StreamOperatorFactory;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.conversion.DataStructureConverters;
import org.apache.flink.table.data.util.RowDataUtil;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.OutputTag;
import org.slf4j.LoggerFactory;

/**
 * A step without state, which reports a row that it cannot take in the failure output, and goes on. A row fails in the
 * same way when it is retracted, so the steps behind this one stay consistent.
 */
final class GuardedStep extends SqlStep {
    private static final long serialVersionUID = 1L;

    /** While a step passes on a row with NULL for what failed: why chained steps left it out, by their tables. */
    private static final ThreadLocal<Map<String, String>> REFUSALS = new ThreadLocal<>();

    private final String name;
    private final String description;

    /** The names of all the tables that it leads to. */
    private final List<String> tables;

    /** Of the rows that enter, or null if they are JSON. */
    private final RowType type;

    /** Whether to go on with NULL for the values that fail. Otherwise a row would be stuck with its old values. */
    private final boolean nullsValues;

    /** Of the tables for which this is the last such step. */
    private final List<TableLimits> limits;

    private final OutputTag<byte[]> failures;
    private transient boolean trying;
    private transient boolean passedFilter;
    private transient boolean failedFurtherOn;
    private transient Counter unfit;

    GuardedStep(
            StreamOperatorFactory<Object> planned,
            String name,
            String description,
            List<String> tables,
            RowType type,
            List<TableLimits> limits,
            OutputTag<byte[]> failures) {
        super(planned);
        this.name = name;
        this.description = description + ", on the way to " + String.join(", ", tables);
        this.tables = tables;
        this.type = type;
        this.nullsValues = name.startsWith("Calc") || type != null && !limits.isEmpty();
        this.limits = limits;
        this.failures = failures;
    }

    @Override
    void enter(StreamRecord<Object> record) throws Exception {
        Object row = record.getValue();
        try {
            operator.processElement(record);
        } catch (Exception cause) {
            if (failedFurtherOn) {
                throw cause;
            }
            RowData rest = nullsValues ? withoutFailingValues((RowData) row) : null;
            // Flink goes on to recommend an option that would drop such rows unseen.
            String problem = String.valueOf(cause.getMessage()).split(" You can set job configuration")[0];
            if (rest == null && REFUSALS.get() != null) {
                tables.forEach(table -> REFUSALS.get().put(table, problem));
                return;
            }
            String outcome = rest == null ? "It was left out. " + problem : passOn(rest, problem);
            if (type == null || RowDataUtil.isAccumulateMsg((RowData) row)) {
                report(row, outcome);
            }
        }
    }

    /** Returns what became of the row. Only this step still has its values, so it speaks for the later ones. */
    private String passOn(RowData rest, String problem) throws Exception {
        Map<String, String> outer = REFUSALS.get();
        Map<String, String> refusals = new TreeMap<>();
        REFUSALS.set(refusals);
        try {
            operator.processElement(new StreamRecord<>(rest));
        } finally {
            REFUSALS.set(outer);
        }
        if (refusals.isEmpty()) {
            return "It went on with NULL for what did not fit. " + problem;
        }
        String where = refusals.size() == tables.size() ? "" : " of " + String.join(", ", refusals.keySet());
        String why = String.join(" ", new LinkedHashSet<>(refusals.values()));
        return problem + " With NULL in its place, the row was left out" + where + ". " + why;
    }

    @Override
    void leave(StreamRecord<Object> record) throws Exception {
        for (TableLimits table : limits) {
            table.check((RowData) record.getValue());
        }
        passedFilter = true;
        if (!trying) {
            failedFurtherOn = true;
            output.collect(record);
            failedFurtherOn = false;
        }
    }

    /** Starts from NULL in every field that may be so, and puts back each value that does no harm. */
    private RowData withoutFailingValues(RowData row) {
        Object[] values = new Object[row.getArity()];
        Arrays.setAll(values, i -> RowData.createFieldGetter(type.getTypeAt(i), i).getFieldOrNull(row));
        GenericRowData rest = GenericRowData.ofKind(row.getRowKind(), values);
        for (int i = 0; i < values.length; i++) {
            if (type.getTypeAt(i).isNullable() && !isRequired(row.getRowKind(), values, i)) {
                rest.setField(i, null);
            }
        }
        if (!fits(rest)) {
            return null;
        }
        for (int i = 0; i < values.length; i++) {
            rest.setField(i, values[i]);
            if (!fits(rest)) {
                rest.setField(i, null);
            }
        }
        return rest;
    }

    /** A row that a {@code WHERE} drops for a NULL fails nowhere, which would hide the value that is at fault. */
    private boolean isRequired(RowKind kind, Object[] values, int field) {
        if (!name.startsWith("Calc")) {
            return limits.get(0).requires(field);
        }
        GenericRowData without = GenericRowData.ofKind(kind, values);
        without.setField(field, null);
        passedFilter = false;
        return fits(without) && !passedFilter;
    }

    private boolean fits(RowData row) {
        trying = true;
        try {
            operator.processElement(new StreamRecord<>(row));
            return true;
        } catch (Exception misfit) {
            return false;
        } finally {
            trying = false;
        }
    }

    /** The cause may quote the row, so the log has neither. */
    private void report(Object row, String outcome) throws Exception {
        RuntimeContext context = ((AbstractStreamOperator<?>) operator).getRuntimeContext();
        if (unfit == null) {
            unfit = context.getMetricGroup().addGroup("memory").counter("table.unfit_rows");
            LoggerFactory.getLogger(GuardedStep.class)
                    .warn("The SQL step {} cannot take a row. Such rows go to the failure output.", name);
        }
        unfit.inc();
        context.getLongCounter("flink-memory.unfit_rows").add(1);
        String record;
        if (type == null) {
            record = new String((byte[]) row, StandardCharsets.UTF_8);
        } else {
            var converter = DataStructureConverters.getConverter(DataTypes.of(type));
            converter.open(context.getUserCodeClassLoader());
            record = RowJson.of(converter.toExternal(row));
        }
        String failure =
                "{\"key\":null,\"record\":%s,\"timestamp\":null,\"error\":%s,\"traceback\":%s}"
                        .formatted(
                                record,
                                RowJson.of("A table cannot take this row. " + outcome),
                                RowJson.of(description));
        output.collect(failures, new StreamRecord<>(failure.getBytes(StandardCharsets.UTF_8)));
    }
}
