package io.flinkmemory.runtime;

import static io.flinkmemory.runtime.SqlGraph.STATELESS;
import static io.flinkmemory.runtime.SqlGraph.factory;
import static io.flinkmemory.runtime.SqlGraph.isOneOf;
import static io.flinkmemory.runtime.SqlGraph.next;
import static io.flinkmemory.runtime.SqlGraph.replace;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.functions.NullByteKeySelector;
import org.apache.flink.streaming.api.graph.StreamGraph;
import org.apache.flink.streaming.api.graph.StreamNode;
import org.apache.flink.streaming.api.operators.KeyedProcessOperator;
import org.apache.flink.streaming.api.operators.SimpleOperatorFactory;
import org.apache.flink.streaming.runtime.partitioner.ForwardPartitioner;
import org.apache.flink.table.runtime.operators.bundle.KeyedMapBundleOperator;

/** Puts in the steps that keep a {@link Batch} together, from the view {@code facts} to each {@code GROUP BY}. */
final class BatchPaths {
    private static final List<String> LOCAL_GROUPING = List.of("LocalGroupAggregate");
    private static final List<String> GROUPING =
            List.of("GroupAggregate", "LocalGroupAggregate", "GlobalGroupAggregate");

    /** The steps that give the right result whether a new row comes before or after the old one's retraction. */
    private static final List<String> ORDERLESS =
            List.of("GroupAggregate", "LocalGroupAggregate", "Rank", "SinkMaterializer");

    /** By their descriptions. The first is {@code _never_idle} in {@code connectors/sql.py}. */
    private static final List<String> ONE_TO_ONE =
            List.of("NeverIdle", "DataStreamToTable", "TableSourceScan", "MiniBatchAssigner");

    private final StreamGraph graph;

    /** Their rows have no key by which Flink could take a late retraction for one of the new row. */
    private final Set<StreamNode> keyless;

    BatchPaths(StreamGraph graph, Set<StreamNode> keyless) {
        this.graph = graph;
        this.keyless = keyless;
    }

    /** Each of the {@code nodes} comes after those that feed it. */
    @SuppressWarnings("unchecked")
    void follow(Set<StreamNode> nodes) throws ReflectiveOperationException {
        List<StreamNode> relayed = new ArrayList<>();
        for (StreamNode node : nodes) {
            List<StreamNode> next = next(graph, node);
            boolean grouped = !next.isEmpty() && next.stream().allMatch(step -> isOneOf(GROUPING, step));
            boolean sorts = isOneOf(STATELESS, node) && (grouped || keyless.contains(node) && endsOrderless(node));
            List<KeySelector<Object, ?>> groups = new ArrayList<>();
            if (grouped && passesOn(node) && next.size() < Long.SIZE && next.stream().allMatch(this::sumsByKey)) {
                for (StreamNode step : next) {
                    replace(step, new GroupingStep(factory(step), serializer(step), groups.size()));
                    groups.add((KeySelector<Object, ?>) step.getStatePartitioners()[0]);
                    step.getInEdges().get(0).setSupportsUnalignedCheckpoints(false);
                }
            } else if (needsRelay(node, next)) {
                groups.add(new NullByteKeySelector<>());
                relayed.addAll(next);
            }
            if (sorts || !groups.isEmpty()) {
                replace(node, new BatchingStep(factory(node), serializer(node), groups, sorts));
            }
        }
        for (StreamNode node : relayed) {
            replace(node, new RelayStep(factory(node)));
        }
    }

    private boolean needsRelay(StreamNode node, List<StreamNode> next) {
        boolean opens = node.getOperatorName().equals(CurrentFacts.NAME) || factory(node) instanceof GroupingStep;
        return !graph.isChainingEnabled()
                && (opens || passesOn(node))
                && !next.isEmpty()
                && next.stream().allMatch(this::passesOn)
                && SqlGraph.rowEdges(node).allMatch(edge -> edge.getPartitioner() instanceof ForwardPartitioner);
    }

    /** Whether a step has one input and no state. */
    private boolean passesOn(StreamNode step) {
        boolean known = isOneOf(STATELESS, step) || isOneOf(LOCAL_GROUPING, step);
        return step.getInEdges().size() == 1 && (known || ONE_TO_ONE.contains(RemovalPaths.nameOf(step)));
    }

    private boolean sumsByKey(StreamNode step) {
        return step.getInEdges().size() == 1
                && step.getOperatorFactory() instanceof SimpleOperatorFactory<?> simple
                && List.of(KeyedProcessOperator.class, KeyedMapBundleOperator.class)
                        .contains(simple.getOperator().getClass());
    }

    /** A log of changes must have a retraction ahead of the row that replaces it. */
    private boolean endsOrderless(StreamNode node) {
        List<StreamNode> next = next(graph, node);
        return isOneOf(ORDERLESS, node) || !next.isEmpty() && next.stream().allMatch(this::endsOrderless);
    }

    @SuppressWarnings("unchecked")
    private static TypeSerializer<Object> serializer(StreamNode node) {
        return (TypeSerializer<Object>) node.getTypeSerializerOut();
    }
}
