package io.flinkmemory.runtime;

import static io.flinkmemory.runtime.SqlGraph.next;

import io.flinkmemory.runtime.RemovalStep.Kind;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.apache.flink.streaming.api.graph.StreamGraph;
import org.apache.flink.streaming.api.graph.StreamNode;
import org.apache.flink.streaming.api.operators.SimpleOperatorFactory;
import org.apache.flink.table.types.logical.RowType;

/**
 * Works out what a {@link Removal} must know in order to find its row in each table, and puts {@link RemovalStep}s on
 * its way. It follows the columns {@code value} and {@code subject} through the descriptions of the planned steps. A
 * step that it cannot follow, such as a join, needs {@link Removal#THE_REST}, and so gets no such row.
 */
final class RemovalPaths {
    /** Stands for the name of a stream, or of a table that the job was not told of. */
    static final String UNNAMED = "a reader of facts";

    private static final Pattern STEP = Pattern.compile("(?s)(?:\\[\\d+]:)?(\\w+)(?:\\(|\\[[A-Z]).*");
    private static final Map<String, Kind> KINDS =
            Map.of(
                    "DataStreamToTable", Kind.PLAIN,
                    "TableSourceScan", Kind.PLAIN,
                    "MiniBatchAssigner", Kind.PLAIN,
                    "Calc", Kind.PLAIN,
                    "ConstraintEnforcer", Kind.ENFORCER,
                    "LocalGroupAggregate", Kind.LOCAL_GROUPING,
                    "GlobalGroupAggregate", Kind.GROUPING,
                    "GroupAggregate", Kind.GROUPING,
                    "SinkMaterializer", Kind.MATERIALIZER);

    /** {@code steps} has the ids of all the nodes that lead to it, and {@code key} is empty with no primary key. */
    record Table(String name, Set<Integer> steps, List<Integer> key) {
        boolean leadsThrough(StreamNode node) {
            return steps.contains(node.getId());
        }
    }

    /** The rows that leave a step: what each field is made from, and what the steps so far have needed. */
    private record Rows(RowType type, int[] origins, int needs, boolean late, boolean grouped) {}

    /** By the table's name. */
    final Map<String, Integer> needs = new TreeMap<>();

    /** What is to take each node's place. */
    final Map<StreamNode, RemovalStep> steps = new HashMap<>();

    private final StreamGraph graph;
    private final Map<Integer, RowType> types;
    private final List<Table> tables;

    RemovalPaths(StreamGraph graph, Map<Integer, RowType> types, List<Table> tables) {
        this.graph = graph;
        this.types = types;
        this.tables = tables;
    }

    /** Returns whether the view may send removals at all. */
    boolean follow(StreamNode view) {
        return goOn(view, new Rows(null, null, 0, false, false)) == 0;
    }

    /** Returns what a row needs if it is to leave this node. The next ones are all given the same rows. */
    private int goOn(StreamNode node, Rows rows) {
        List<StreamNode> next = next(graph, node);
        List<StreamNode> ends = next.stream().filter(step -> kindOf(step) == null).toList();
        int needed = rows.needs | (ends.isEmpty() || ends.size() == next.size() ? 0 : Removal.THE_REST);
        for (StreamNode end : ends) {
            needed |= neededBy(end, rows);
        }
        for (StreamNode step : next) {
            if (ends.contains(step)) {
                List<String> names = tablesBehind(step).stream().map(Table::name).toList();
                for (String name : names.isEmpty() ? List.of(UNNAMED) : names) {
                    needs.merge(name, needed, (one, other) -> one | other);
                }
            } else {
                Rows out = through(step, new Rows(rows.type, rows.origins, needed, rows.late, rows.grouped));
                boolean last = next(graph, step).stream().allMatch(after -> kindOf(after) == null);
                int gate = goOn(step, out);
                var planned = SqlGraph.factory(step);
                steps.put(step, new RemovalStep(planned, kindOf(step), out.type, out.origins, gate, out.late, last));
            }
        }
        return needed;
    }

    /** A table finds a row by its primary key, or else by all its columns. A stream has its group as its key. */
    private int neededBy(StreamNode end, Rows rows) {
        String name = nameOf(end);
        List<Table> behind = tablesBehind(end);
        if (rows.type == null || !List.of("", "Sink", "TableToDataStream").contains(name)) {
            return Removal.THE_REST;
        }
        if (behind.isEmpty()) {
            return rows.grouped && name.equals("TableToDataStream") ? 0 : Removal.THE_REST;
        }
        return IntStream.range(0, rows.origins.length)
                .filter(i -> behind.stream().anyMatch(table -> table.key.isEmpty() || table.key.contains(i)))
                .reduce(0, (needed, i) -> needed | rows.origins[i]);
    }

    private Rows through(StreamNode step, Rows in) {
        RowType type = types.get(step.getId());
        Kind kind = kindOf(step);
        boolean late = in.late || kind != Kind.PLAIN && kind != Kind.ENFORCER;
        if (type == null) {
            return in;
        }
        int[] origins = new int[type.getFieldCount()];
        int needed = in.needs;
        if (in.type == null) {
            Map<String, Integer> ofView = Map.of("value", Removal.VALUE, "subject", Removal.SUBJECT);
            origins = type.getFieldNames().stream().mapToInt(name -> ofView.getOrDefault(name, 0)).toArray();
        } else if (nameOf(step).equals("Calc")) {
            List<String> columns = listed(step, "select");
            needed |= originOf(String.join(",", listed(step, "where")), in);
            needed |= columns.size() == origins.length ? 0 : Removal.THE_REST;
            for (int i = 0; i < Math.min(columns.size(), origins.length); i++) {
                origins[i] = originOf(columns.get(i).replaceFirst(" AS [^()]*$", ""), in);
            }
        } else if (kind == Kind.GROUPING || kind == Kind.LOCAL_GROUPING) {
            List<String> key = listed(step, "groupBy");
            needed |= originOf(String.join(",", key), in);
            for (int i = key.size(); i < origins.length; i++) {
                origins[i] = Removal.THE_REST;
            }
        } else {
            origins = in.origins;
        }
        return new Rows(type, origins, needed, late, in.grouped || kind == Kind.GROUPING);
    }

    /** What the fields that an expression names are made from. */
    private static int originOf(String expression, Rows in) {
        int origin = 0;
        // A subject that a row lacks is never "user", so this much is known of it.
        String unknown = expression.replaceAll("\\(subject (=|<>) 'user'\\)", "");
        for (int i = 0; i < in.origins.length; i++) {
            var name = Pattern.compile("(?<![\\w$])" + Pattern.quote(in.type.getFieldNames().get(i)) + "(?![\\w$])");
            origin |= name.matcher(in.origins[i] == Removal.SUBJECT ? unknown : expression).find() ? in.origins[i] : 0;
        }
        return origin;
    }

    /** The parts of a list such as {@code select=[a, f(b, 'c') AS d]}, with no quoted text but {@code user}. */
    private static List<String> listed(StreamNode step, String name) {
        String text = step.getOperatorDescription().replaceAll("'(?:(user)|[^']*)'", "'$1'");
        List<String> parts = new ArrayList<>();
        int start = text.indexOf(name + "=[");
        if (start < 0) {
            return parts;
        }
        start += name.length() + 2;
        for (int i = start, depth = 0; depth >= 0 && i < text.length(); i++) {
            char c = text.charAt(i);
            depth += c == '(' || c == '[' ? 1 : c == ')' || c == ']' ? -1 : 0;
            if (depth < 0 || depth == 0 && c == ',') {
                parts.add(text.substring(start, i));
                start = i + 1;
            }
        }
        return parts;
    }

    /** Null for a step that no removal can pass. */
    private Kind kindOf(StreamNode step) {
        boolean hasAsyncState =
                step.getOperatorFactory() instanceof SimpleOperatorFactory<?> simple
                        && simple.getOperator().getClass().getName().contains("Async");
        if (step.getInEdges().size() != 1 || hasAsyncState) {
            return null;
        }
        return step.getOperatorName().equals("Timestamps/Watermarks") ? Kind.PLAIN : KINDS.get(nameOf(step));
    }

    /** Empty for a step that SQL has not planned, such as a connector's. Flink 1.20 misspells a name. */
    static String nameOf(StreamNode step) {
        Matcher planned = STEP.matcher(String.valueOf(step.getOperatorDescription()));
        return planned.matches() ? planned.group(1).replace("Steam", "Stream") : "";
    }

    /** Flink gives some sinks new ids in the graph. Those are known by the last step that has kept its own. */
    private List<Table> tablesBehind(StreamNode end) {
        List<Table> found = tables.stream().filter(table -> table.leadsThrough(end)).toList();
        StreamNode before = graph.getSourceVertex(end.getInEdges().get(0));
        return !found.isEmpty()
                ? found
                : tables.stream()
                        .filter(table -> table.leadsThrough(before))
                        .filter(table -> next(graph, before).stream().noneMatch(table::leadsThrough))
                        .toList();
    }
}
