package io.flinkmemory.runtime;

import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.DoubleConsumer;
import org.apache.flink.api.common.accumulators.LongCounter;
import org.apache.flink.api.common.functions.RuntimeContext;

/**
 * What the job has done, as accumulators that {@code cli/progress.py} reads. Unlike metrics, the counts are
 * checkpointed, so a record that runs again after a crash counts once.
 */
final class Progress {
    /** Savepoints hold the counts in this order, so a new one goes at the end. */
    enum Count {
        RECORDS,
        OUTPUTS,
        SET_ASIDE,
        FAILED_TASKS,
        MODEL_CALLS,
        CHANGES,
        PASSED_OVER
    }

    private static final String PREFIX = "flink-memory.";

    private final AgentState state;
    private final RuntimeContext context;
    private final LongCounter[] counters;
    private final Map<String, LongCounter> usage = new HashMap<>();

    Progress(AgentState state, RuntimeContext context) throws Exception {
        this.state = state;
        this.context = context;
        counters = Arrays.stream(Count.values()).map(count -> counter(count.name())).toArray(LongCounter[]::new);
        for (long[] saved : state.counts.get()) {
            for (int i = 0; i < Math.min(saved.length, counters.length); i++) {
                counters[i].add(saved[i]);
            }
        }
        for (String saved : state.usage.get()) {
            String[] parts = saved.split(" ", 2);
            addUsage(parts[1], Long.parseLong(parts[0]));
        }
    }

    /** {@code name} is that of a metric under {@code usage}. */
    void addUsage(String name, long amount) {
        usage.computeIfAbsent(name, unused -> context.getLongCounter(PREFIX + name)).add(amount);
    }

    void add(Count count, long amount) {
        counters[count.ordinal()].add(amount);
    }

    /** A number that goes up and down, and is not saved. */
    DoubleConsumer level(String name) {
        LongCounter counter = counter(name);
        return value -> counter.add((long) value - counter.getLocalValuePrimitive());
    }

    void save() throws Exception {
        long[] counts = Arrays.stream(counters).mapToLong(LongCounter::getLocalValuePrimitive).toArray();
        state.counts.update(List.of(counts));
        state.usage.update(
                usage.entrySet().stream().map(one -> one.getValue().getLocalValue() + " " + one.getKey()).toList());
    }

    private LongCounter counter(String name) {
        return context.getLongCounter(PREFIX + name.toLowerCase(Locale.ROOT));
    }
}
