package io.flinkmemory.runtime;

import java.util.List;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;

/** Reads Debezium's change events, as {@code inputs/debezium.py} does. */
final class ChangeEvents {
    private ChangeEvents() {}

    /** Whether the event's schema gives a column a named type. Only Python decodes those. */
    static boolean hasEncodings(ObjectNode message) {
        for (JsonNode part : message.path("schema").path("fields")) {
            boolean isRow = List.of("before", "after").contains(part.path("field").asText());
            if (isRow && part.path("fields").findValue("name") != null) {
                return true;
            }
        }
        return false;
    }

    /** Only {@code op}, {@code before}, {@code after} and {@code ts_ms}: when the database made the change. */
    static ObjectNode unwrap(ObjectNode message) throws BadMessage {
        JsonNode event = !message.has("op") && message.get("payload") instanceof ObjectNode inner ? inner : message;
        String op = event.path("op").asText();
        if (!List.of("c", "r", "u", "d").contains(op) || !event.path(op.equals("d") ? "before" : "after").isObject()) {
            throw new BadMessage(
                    "This is not a Debezium change of one row: it needs an op of c, r, u or d, and that row in after"
                            + " or before.");
        }
        ObjectNode change = message.objectNode().put("op", op);
        change.set("before", event.path("before").isObject() ? event.get("before") : null);
        change.set("after", op.equals("d") ? null : event.get("after"));
        JsonNode made = event.path("source").path("ts_ms");
        JsonNode time = made.isIntegralNumber() && made.asLong() > 0 ? made : event.path("ts_ms");
        change.set("ts_ms", time.isIntegralNumber() && time.canConvertToLong() ? time : null);
        return change;
    }

    /** The row that has the key. */
    static ObjectNode row(ObjectNode change) {
        return (ObjectNode) change.get(change.get("after").isNull() ? "before" : "after");
    }

    /** An update that moves a row to another key, as a delete for the one and an insert for the other. */
    static List<ObjectNode> split(ObjectNode update) {
        return List.of(
                update.deepCopy().put("op", "d").putNull("after"), update.deepCopy().put("op", "c").putNull("before"));
    }
}
