package io.flinkmemory.runtime;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.operators.TimestampedCollector;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.Collector;

/**
 * Folds the change feed into a changelog of current facts. It keeps the row that announced each, because a
 * retraction must repeat its values, and an erasure has none. Each record is the rows of one run, of which it emits
 * the net effect as one {@link Batch}.
 */
final class CurrentFacts extends KeyedProcessFunction<String, byte[], Row> {
    static final String NAME = "current facts";

    static final TypeInformation<Row> TYPE =
            Types.ROW_NAMED(
                    new String[] {"key", "key_parts", "set", "id", "subject", "attribute", "value", "event_time"},
                    Types.STRING,
                    Types.OBJECT_ARRAY(Types.STRING),
                    Types.STRING,
                    Types.STRING,
                    Types.STRING,
                    Types.STRING,
                    Types.STRING,
                    Types.INSTANT);

    private static final long serialVersionUID = 1L;
    private static final ObjectMapper JSON = new ObjectMapper();

    /** Whether the next steps know what to do with a {@link Removal}. */
    boolean sendsRemovals;

    /** By set and id. Each value is a row of the feed, and so has its version. */
    private transient MapState<String, byte[]> current;

    static byte[] joined(List<byte[]> rows) {
        ByteArrayOutputStream list = new ByteArrayOutputStream();
        for (byte[] row : rows) {
            list.write(list.size() == 0 ? '[' : ',');
            list.writeBytes(row);
        }
        list.write(']');
        return list.toByteArray();
    }

    static boolean erasesKey(byte[] row) throws IOException {
        return JSON.readTree(row).get("set").isNull();
    }

    static String keyOf(byte[] run) throws IOException {
        return changes(run).get(0).get("key").toString();
    }

    /** An unaligned checkpoint of an earlier release holds single rows. */
    private static JsonNode changes(byte[] run) throws IOException {
        JsonNode rows = JSON.readTree(run);
        return rows.isArray() ? rows : JSON.createArrayNode().add(rows);
    }

    @Override
    public void open(OpenContext unused) {
        current =
                getRuntimeContext()
                        .getMapState(
                                new MapStateDescriptor<>(
                                        "flink-memory.facts",
                                        StringSerializer.INSTANCE,
                                        BytePrimitiveArraySerializer.INSTANCE));
    }

    @Override
    public void processElement(byte[] run, Context context, Collector<Row> out) throws Exception {
        // By name: the row that the view had, and the change that states the fact now.
        Map<String, Row> gone = new LinkedHashMap<>();
        Map<String, JsonNode> come = new LinkedHashMap<>();
        List<JsonNode> removed = new ArrayList<>();
        for (JsonNode change : changes(run)) {
            if (change.has("lacks")) {
                removed.add(change);
                continue;
            }
            for (String name : endedBy(change, come)) {
                come.remove(name);
                byte[] announced = current.get(name);
                if (announced != null) {
                    current.remove(name);
                    gone.put(name, row(JSON.readTree(announced)));
                }
            }
            if (!change.get("value").isNull() && !change.get("subject").isNull()) {
                come.put(nameOf(change, "id"), change);
            }
        }
        removed.removeIf(change -> !sendsRemovals || gone.containsKey(nameOf(change, "id")));
        List<Row> rows = new ArrayList<>();
        for (Map.Entry<String, JsonNode> fact : come.entrySet()) {
            JsonNode change = fact.getValue();
            current.put(fact.getKey(), JSON.writeValueAsBytes(change));
            Row after = row(change);
            Row before = gone.remove(fact.getKey());
            if (after.equals(before)) {
                continue;
            }
            if (before == null && !change.get("previous_id").isNull()) {
                String previous = nameOf(change, "previous_id");
                before = come.containsKey(previous) ? null : gone.remove(previous);
            }
            if (before != null) {
                before.setKind(RowKind.UPDATE_BEFORE);
                after.setKind(RowKind.UPDATE_AFTER);
                rows.add(before);
            }
            rows.add(after);
        }
        gone.values().forEach(row -> row.setKind(RowKind.DELETE));
        rows.addAll(0, gone.values());
        send(removed, 0, (TimestampedCollector<Row>) out);
        Batch.of(() -> rows.forEach(out::collect));
        send(removed, Removal.LATE, (TimestampedCollector<Row>) out);
    }

    /** These are facts that a client removed while no job held them in this state. */
    private static void send(List<JsonNode> removed, int when, TimestampedCollector<Row> out) {
        for (JsonNode change : removed) {
            Row row = row(change);
            row.setKind(RowKind.DELETE);
            row.setField(4, change.get("subject").asText(""));
            out.setAbsoluteTimestamp(Removal.timestamp(change.get("lacks").intValue() | when));
            out.collect(row);
            out.eraseTimestamp();
        }
    }

    /** The facts that a change takes away or states anew, among those in the state and in {@code come}. */
    private List<String> endedBy(JsonNode change, Map<String, JsonNode> come) throws Exception {
        if (!change.get("id").isNull()) {
            String name = nameOf(change, "id");
            return change.get("previous_id").isNull() ? List.of(name) : List.of(name, nameOf(change, "previous_id"));
        }
        String prefix = change.get("set").isNull() ? "" : change.get("set").toString();
        List<String> names = new ArrayList<>(come.keySet());
        current.keys().forEach(names::add);
        names.removeIf(name -> !name.startsWith(prefix));
        return names;
    }

    /** The set's name is in quotes, so it is the start of no other set's. */
    private static String nameOf(JsonNode change, String id) {
        return change.get("set").toString() + change.get(id).textValue();
    }

    private static Row row(JsonNode change) {
        JsonNode key = change.get("key");
        List<String> parts = new ArrayList<>();
        (key.isArray() ? key : List.of(key)).forEach(part -> parts.add(text(part)));
        return Row.of(
                text(key),
                parts.toArray(String[]::new),
                change.get("set").textValue(),
                change.get("id").textValue(),
                change.get("subject").textValue(),
                change.get("attribute").textValue(),
                change.get("value").textValue(),
                Instant.parse(change.get("event_time").textValue()));
    }

    private static String text(JsonNode value) {
        return value.isTextual() ? value.textValue() : value.toString();
    }
}
