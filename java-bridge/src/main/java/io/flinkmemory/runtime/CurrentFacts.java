package io.flinkmemory.runtime;

import java.io.IOException;
import java.time.Instant;
import java.util.ArrayList;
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
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.Collector;

/**
 * Folds the change feed into a changelog of current facts. It keeps the row that announced each, because a
 * retraction must repeat its values, and an erasure has none.
 */
final class CurrentFacts extends KeyedProcessFunction<String, byte[], Row> {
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

    /** By set and id. Each value is a row of the feed, and so has its version. */
    private transient MapState<String, byte[]> current;

    static String keyOf(byte[] change) throws IOException {
        return JSON.readTree(change).get("key").toString();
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
    public void processElement(byte[] json, Context context, Collector<Row> out) throws Exception {
        JsonNode change = JSON.readTree(json);
        if (change.get("id").isNull()) {
            String prefix = change.get("set").isNull() ? "" : change.get("set").toString();
            List<String> erased = new ArrayList<>();
            for (Map.Entry<String, byte[]> fact : current.entries()) {
                if (fact.getKey().startsWith(prefix)) {
                    erased.add(fact.getKey());
                }
            }
            for (String name : erased) {
                remove(name, RowKind.DELETE, out);
            }
            return;
        }
        String name = nameOf(change, "id");
        boolean holds = !change.get("value").isNull() && !change.get("subject").isNull();
        boolean replaces = remove(name, holds ? RowKind.UPDATE_BEFORE : RowKind.DELETE, out);
        if (!change.get("previous_id").isNull()) {
            replaces |= remove(nameOf(change, "previous_id"), holds ? RowKind.UPDATE_BEFORE : RowKind.DELETE, out);
        }
        if (holds) {
            current.put(name, json);
            out.collect(row(replaces ? RowKind.UPDATE_AFTER : RowKind.INSERT, change));
        }
    }

    private boolean remove(String name, RowKind kind, Collector<Row> out) throws Exception {
        byte[] announced = current.get(name);
        if (announced != null) {
            current.remove(name);
            out.collect(row(kind, JSON.readTree(announced)));
        }
        return announced != null;
    }

    /** The set's name is in quotes, so it is the start of no other set's. */
    private static String nameOf(JsonNode change, String id) {
        return change.get("set").toString() + change.get(id).textValue();
    }

    private static Row row(RowKind kind, JsonNode change) {
        JsonNode key = change.get("key");
        List<String> parts = new ArrayList<>();
        (key.isArray() ? key : List.of(key)).forEach(part -> parts.add(text(part)));
        return Row.ofKind(
                kind,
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
