package io.flinkmemory.runtime;

import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.apache.flink.api.common.JobExecutionResult;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.dag.Transformation;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.graph.StreamEdge;
import org.apache.flink.streaming.api.graph.StreamGraph;
import org.apache.flink.streaming.api.graph.StreamGraphHasherV2;
import org.apache.flink.streaming.api.graph.StreamNode;
import org.apache.flink.streaming.api.operators.KeyedProcessOperator;
import org.apache.flink.streaming.api.operators.SimpleOperatorFactory;
import org.apache.flink.streaming.api.operators.StreamOperatorFactory;
import org.apache.flink.streaming.api.transformations.OneInputTransformation;
import org.apache.flink.table.catalog.ResolvedSchema;
import org.apache.flink.table.catalog.UniqueConstraint;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.DataTypeQueryable;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.util.OutputTag;
import org.apache.flink.util.StringUtils;

/**
 * Puts {@link SqlStep}s in place of operators that Flink SQL has planned behind an agent. It adds no operator, because
 * Flink makes the ids of SQL's operators from the shape of the graph, and savepoints depend on those. Users do not call
 * this.
 */
public final class SqlGraph {
    static final List<String> STATELESS = List.of("Calc", "ConstraintEnforcer", "Correlate");

    /** The steps that pass rows on as they are. A connector's have no name. */
    private static final List<String> KEEP_ROWS =
            List.of("", "Sink", "NeverIdle", "DataStreamToTable", "TableSourceScan", "MiniBatchAssigner");

    private final Map<Integer, TypeInformation<?>> inputTypes = new HashMap<>();
    private final Map<Integer, RowType> outputTypes = new HashMap<>();
    private final List<RemovalPaths.Table> tables = new ArrayList<>();
    private Map<String, TableLimits> limits;
    private StreamGraph graph;

    /**
     * Notes what the graph will no longer say.
     *
     * @param env a job that is whole, and whose graph has yet to be made
     */
    public SqlGraph(StreamExecutionEnvironment env) {
        for (Transformation<?> last : env.getTransformations()) {
            for (Transformation<?> step : last.getTransitivePredecessors()) {
                if (step instanceof OneInputTransformation<?, ?> one) {
                    inputTypes.put(one.getId(), one.getInputType());
                    if (one.getOutputType() instanceof InternalTypeInfo<?> rows
                            && rows.toLogicalType() instanceof RowType type) {
                        outputTypes.put(one.getId(), type);
                    }
                }
            }
        }
    }

    /**
     * Notes a table that the job writes, since the graph has neither its name nor its primary key.
     *
     * @param name the table's name
     * @param schema its columns
     * @param sink its last step
     */
    public void noteTable(String name, ResolvedSchema schema, Transformation<?> sink) {
        List<String> columns = DataType.getFieldNames(schema.toPhysicalRowDataType());
        List<String> key = schema.getPrimaryKey().map(UniqueConstraint::getColumns).orElse(List.of());
        Set<Integer> steps = new LinkedHashSet<>();
        sink.getTransitivePredecessors().forEach(step -> steps.add(step.getId()));
        tables.add(new RemovalPaths.Table(name, steps, key.stream().map(columns::indexOf).toList()));
    }

    /**
     * Runs a Java program's job.
     *
     * @param env a job that is whole
     * @param name the job's name, or null
     * @return Flink's result
     * @throws Exception if the job fails
     */
    public static JobExecutionResult execute(StreamExecutionEnvironment env, String name) throws Exception {
        if (env.getTransformations().stream().noneMatch(step -> step.getName().equals(CurrentFacts.NAME))) {
            return env.execute(name);
        }
        SqlGraph sql = new SqlGraph(env);
        StreamGraph graph = env.getStreamGraph();
        sql.keepRunsWhole(graph);
        if (name != null) {
            graph.setJobName(name);
        }
        return env.execute(graph);
    }

    /**
     * Does all that a job file's tables need.
     *
     * @param graph the job's graph
     * @param queries the text of the queries over the view {@code facts}
     * @param deadLetters whether an output that its table cannot take is set aside, as a row of the feed is
     * @param limits by the tables' names
     * @throws ReflectiveOperationException if this release of Flink is not supported
     */
    public void adapt(StreamGraph graph, String queries, boolean deadLetters, Map<String, TableLimits> limits)
            throws ReflectiveOperationException {
        this.graph = graph;
        this.limits = limits;
        pinIds(queries);
        setUnfitRowsAside(deadLetters);
        keepRunsWhole(graph);
    }

    /**
     * The view and the queries over it must have their state together or not at all, so their ids change together. They
     * are then filled from the store. A restore first looks for the ids that Flink would have made up.
     */
    private void pinIds(String queries) throws ReflectiveOperationException {
        Map<Integer, byte[]> ids = operatorIds();
        Map<StreamNode, String> ofView = new LinkedHashMap<>();
        StringBuilder shape = new StringBuilder(queries);
        for (StreamNode node : behind(edges(edge -> isTagged(edge, AgentStream.FACTS.getId())), any -> true)) {
            ofView.put(node, StringUtils.byteToHexString(ids.get(node.getId())));
        }
        ofView.keySet().stream().filter(SqlGraph::isKeyed).map(ofView::get).sorted().forEach(shape::append);
        String version = UUID.nameUUIDFromBytes(shape.toString().getBytes(StandardCharsets.UTF_8)).toString();
        graph.getJobConfiguration().setString(TakeUp.VIEW, version);
        for (StreamNode node : graph.getStreamNodes()) {
            boolean versioned = ofView.containsKey(node) && isKeyed(node);
            if (versioned || node.getTransformationUID() == null) {
                node.setUserHash(StringUtils.byteToHexString(ids.get(node.getId())));
                if (ofView.containsKey(node)) {
                    set(node, "transformationUID", "flink-memory." + ofView.get(node) + (versioned ? version : ""));
                }
            }
        }
    }

    /** The edges that this adds would change the ids, if those were not pinned. */
    private void setUnfitRowsAside(boolean ofOutputs) throws ReflectiveOperationException {
        List<StreamEdge> toFailures = edges(edge -> isTagged(edge, AgentStream.FAILURES));
        Predicate<StreamEdge> ofFeed =
                edge -> isTagged(edge, AgentStream.FACTS.getId()) || isTagged(edge, AgentStream.CHANGES.getId());
        Predicate<StreamEdge> ofAgent = edge -> isAgent(graph.getSourceVertex(edge)) && edge.getOutputTag() == null;
        OutputTag<byte[]> tag = new OutputTag<>(AgentStream.FAILURES, AgentStream.CHANGES.getTypeInfo());
        for (StreamNode node : behind(edges(ofOutputs ? ofFeed.or(ofAgent) : ofFeed), any -> true)) {
            String name = node.getOperatorName();
            if (!isOneOf(STATELESS, node) && !name.equals(SqlTables.TO_ROWS)) {
                continue;
            }
            RowType type =
                    inputTypes.get(node.getId()) instanceof DataTypeQueryable rows
                            ? (RowType) rows.getDataType().getLogicalType()
                            : null;
            String description = node.getOperatorDescription();
            List<String> to = tables.stream().filter(t -> t.leadsThrough(node)).map(RemovalPaths.Table::name).toList();
            replace(node, new GuardedStep(factory(node), name, description, to, type, limitsBehind(node), tag));
            for (StreamEdge edge : toFailures) {
                int side = Transformation.getNewNodeId();
                graph.addVirtualSideOutputNode(node.getId(), side, tag);
                graph.addEdge(side, edge.getTargetId(), 0);
            }
        }
    }

    /**
     * Makes the queries over the view {@code facts} take each run's changes as one, and retract what earlier jobs
     * wrote.
     *
     * @param graph the job's graph
     * @throws ReflectiveOperationException if this release of Flink is not supported
     */
    public void keepRunsWhole(StreamGraph graph) throws ReflectiveOperationException {
        this.graph = graph;
        List<StreamEdge> toView = edges(edge -> isTagged(edge, AgentStream.FACTS.getId()));
        List<StreamEdge> fromView =
                toView.stream().flatMap(e -> graph.getTargetVertex(e).getOutEdges().stream()).toList();
        if (behind(fromView, any -> true).stream().anyMatch(node -> node.getOperatorFactory() instanceof RemovalStep)) {
            return; // A program that calls facts() twice gets here twice.
        }
        new BatchPaths(graph, behind(fromView, node -> !isKeyed(node))).follow(behind(toView, any -> true));
        deliverRemovals(toView);
    }

    /** Of the tables that get the rows just as they leave a step. Flink shares a step between like queries. */
    private List<TableLimits> limitsBehind(StreamNode node) {
        return tables.stream()
                .filter(table -> table.leadsThrough(node) && isLast(node, table))
                .map(table -> limits.get(table.name()))
                .toList();
    }

    private boolean isLast(StreamNode node, RemovalPaths.Table table) {
        return isOneOf(List.of("ConstraintEnforcer"), node)
                || next(graph, node).stream()
                        .filter(table::leadsThrough)
                        .allMatch(step -> KEEP_ROWS.contains(RemovalPaths.nameOf(step)) && isLast(step, table));
    }

    /** These steps are the outermost, so that the others never see a removal's mark. */
    private void deliverRemovals(List<StreamEdge> toView) throws ReflectiveOperationException {
        RemovalPaths paths = new RemovalPaths(graph, outputTypes, tables);
        for (StreamEdge edge : toView) {
            StreamNode node = graph.getTargetVertex(edge);
            var planned = factory(node) instanceof SqlStep step ? step.planned : factory(node);
            var view = (KeyedProcessOperator<?, ?, ?>) ((SimpleOperatorFactory<?>) planned).getOperator();
            ((CurrentFacts) view.getUserFunction()).sendsRemovals = paths.follow(node);
        }
        for (Map.Entry<StreamNode, RemovalStep> step : paths.steps.entrySet()) {
            replace(step.getKey(), step.getValue());
        }
        graph.getJobConfiguration().setString(TakeUp.NEEDS, TakeUp.json(paths.needs));
    }

    private Map<Integer, byte[]> operatorIds() throws ReflectiveOperationException {
        Map<Integer, byte[]> ids = new StreamGraphHasherV2().traverseStreamGraphAndGenerateHashes(graph);
        // That fills a cache of Flink 2, which would be submitted, and read without the job's classes.
        for (Field field : StreamGraph.class.getDeclaredFields()) {
            if (field.getName().equals("nodeToHeadOperatorCache")) {
                field.setAccessible(true);
                ((Map<?, ?>) field.get(graph)).clear();
            }
        }
        return ids;
    }

    /** The nodes that rows reach from some edges, through those that pass a test. */
    private Set<StreamNode> behind(List<StreamEdge> edges, Predicate<StreamNode> passes) {
        Set<StreamNode> found = new LinkedHashSet<>();
        Deque<StreamEdge> open = new ArrayDeque<>(edges);
        while (!open.isEmpty()) {
            StreamNode node = graph.getTargetVertex(open.removeFirst());
            if (passes.test(node) && found.add(node)) {
                rowEdges(node).forEach(open::add);
            }
        }
        return found;
    }

    private List<StreamEdge> edges(Predicate<StreamEdge> test) {
        return graph.getStreamNodes().stream().flatMap(node -> node.getOutEdges().stream()).filter(test).toList();
    }

    static List<StreamNode> next(StreamGraph graph, StreamNode node) {
        return rowEdges(node).map(graph::getTargetVertex).toList();
    }

    static Stream<StreamEdge> rowEdges(StreamNode node) {
        return node.getOutEdges().stream().filter(edge -> edge.getOutputTag() == null);
    }

    private boolean isTagged(StreamEdge edge, String tag) {
        return edge.getOutputTag() != null
                && edge.getOutputTag().getId().equals(tag)
                && isAgent(graph.getSourceVertex(edge));
    }

    private static boolean isAgent(StreamNode node) {
        return node.getOperatorFactory() instanceof AgentStream.Factory;
    }

    static boolean isOneOf(List<String> kinds, StreamNode node) {
        return kinds.contains(node.getOperatorName().split("[\\[(]", 2)[0]);
    }

    @SuppressWarnings("unchecked")
    static StreamOperatorFactory<Object> factory(StreamNode node) {
        return (StreamOperatorFactory<Object>) node.getOperatorFactory();
    }

    private static boolean isKeyed(StreamNode node) {
        return node.getStateKeySerializer() != null;
    }

    static void replace(StreamNode node, SqlStep step) throws ReflectiveOperationException {
        set(node, "operatorFactory", step);
    }

    /** Flink 1.20 has no public setters for these. */
    private static void set(StreamNode node, String name, Object value) throws ReflectiveOperationException {
        Field field = StreamNode.class.getDeclaredField(name);
        field.setAccessible(true);
        field.set(node, value);
    }
}
