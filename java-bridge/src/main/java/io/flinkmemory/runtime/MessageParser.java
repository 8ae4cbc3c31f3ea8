package io.flinkmemory.runtime;

import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParseException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonToken;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.json.JsonReadFeature;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.util.JsonParserDelegate;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.DeserializationFeature;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonMappingException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.NullNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.types.Row;

/**
 * Makes a record of a JSON message, as {@code inputs/records.py} does of a file's line. This is in Java
 * because a Python operator in front of the agent would hold barriers back under a backlog.
 */
public final class MessageParser implements Serializable {
    /** A canonical key, a payload as in {@code runtime/formats/payloads.py}, and an event time. */
    static final TypeInformation<Row> TYPE = Types.ROW(Types.STRING, Types.PRIMITIVE_ARRAY(Types.BYTE), Types.LONG);

    private static final long serialVersionUID = 1L;
    private static final int MAX_BYTES = 1 << 20, MAX_DEPTH = 32, MAX_KEY_LENGTH = 1024, MAX_DIGITS = 1000;

    /** Schema Registry's serializers write a zero byte, with which no JSON starts, and the schema's id. */
    private static final int FRAME_BYTES = 1 + Integer.BYTES;

    /** A day before the end of the year 9999, where Python's times end. */
    private static final long LAST_MILLIS = 253_402_214_399_999L;

    /** How much of a malformed message is quoted. Its place says where the whole is. */
    private static final int QUOTED_BYTES = 1 << 16;

    private static final ObjectMapper JSON =
            new ObjectMapper(JsonFactory.builder().enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS).build())
                    .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS);
    private static final Pattern SPACES = Pattern.compile("(?U)\\s+");
    private static final Pattern SEPARATORS = Pattern.compile("(?U)[\\s_\\ufeff-]");
    private static final Pattern CAMEL_CASE = Pattern.compile("[a-z][A-Z]");
    private static final Pattern WHOLE_NUMBER = Pattern.compile("0|-?[1-9][0-9]{0,999}");

    /** A pattern reads by code points, so a whole pair never matches. */
    private static final Pattern HALF_A_PAIR = Pattern.compile("\\p{Cs}");

    /** A long number as a spreadsheet shortens it: 4.91512E+12 or 5E+15, but not a hexadecimal id such as 5e15. */
    private static final Pattern ROUNDED = Pattern.compile("[-+]?[0-9]([.,][0-9]+[Ee]\\+?|[Ee]\\+)[0-9]{2,3}");

    /** The source's name in {@code sources:}, or null. */
    final String name;

    private final List<String> keyFields;
    private final List<String> keyTypes;
    private final String timeField;
    private final MessageTimes times;
    private final boolean changes;

    /** The key's fields and the time's. */
    private final List<String> declared;

    /**
     * A parser for one source.
     *
     * @param name the source's name, or null
     * @param keyFields the fields that say whose record it is. Several make a composite key
     * @param keyTypes the {@code key-type} of each of those, or an empty list
     * @param timeField the field with the event time, or null
     * @param times how that is spelt
     * @param changes whether the messages are Debezium's change events
     */
    public MessageParser(
            String name,
            List<String> keyFields,
            List<String> keyTypes,
            String timeField,
            MessageTimes times,
            boolean changes) {
        this.name = name;
        this.keyFields = List.copyOf(keyFields);
        this.keyTypes = List.copyOf(keyTypes);
        this.timeField = timeField;
        this.times = times;
        this.changes = changes;
        declared = Stream.concat(keyFields.stream(), Stream.ofNullable(timeField)).toList();
    }

    /** For rows of {@link #TYPE}. A disorder of -1 means no watermarks, and an idle time of 0 never. */
    static WatermarkStrategy<Row> watermarks(long disorderMillis, long idleMillis) {
        WatermarkStrategy<Row> times =
                disorderMillis < 0
                        ? WatermarkStrategy.noWatermarks()
                        : WatermarkStrategy.forBoundedOutOfOrderness(Duration.ofMillis(disorderMillis));
        times = times.withTimestampAssigner((row, own) -> row.<Long>getFieldAs(2));
        return idleMillis > 0 ? times.withIdleness(Duration.ofMillis(idleMillis)) : times;
    }

    boolean readsTimes() {
        return timeField != null;
    }

    boolean readsChanges() {
        return changes;
    }

    /**
     * Reads a message that has no timestamp of its own.
     *
     * @param message the message's value, or null
     * @param where names the message
     * @return as {@link #parse(byte[], String, long)} does
     * @throws InterruptedException if the task is cancelled while Python reads the time
     */
    public List<Row> parse(byte[] message, String where) throws InterruptedException {
        return parse(message, where, Protocol.NO_TIMESTAMP);
    }

    /**
     * What cannot be read becomes a malformed record, which the agent's error handling decides on.
     *
     * @param message the message's value, or null for a tombstone, which only tells Kafka what to compact
     * @param where names the message
     * @param timestamp the message's own, which dates a record that states no time. Kafka gives -1 for none
     * @return rows of key, payload and event time: none for a tombstone, and two for a change of a row's key
     * @throws InterruptedException if the task is cancelled while Python reads the time
     */
    public List<Row> parse(byte[] message, String where, long timestamp) throws InterruptedException {
        if (message == null) {
            return List.of();
        }
        long sent = timestamp < 0 || timestamp > LAST_MILLIS ? Protocol.NO_TIMESTAMP : timestamp;
        try {
            ObjectNode value = object(message);
            if (changes) {
                boolean tombstone = !value.has("op") && value.path("payload").isNull();
                if (tombstone) {
                    return List.of();
                }
                return changes(ChangeEvents.hasEncodings(value) ? decoded(value) : ChangeEvents.unwrap(value), sent);
            }
            ObjectNode record = named(value);
            return List.of(row(key(record), record, timeField == null ? sent : time(record)));
        } catch (BadMessage problem) {
            String text = new String(message, 0, Math.min(message.length, QUOTED_BYTES), StandardCharsets.UTF_8);
            ObjectNode failure =
                    JSON.createObjectNode().put("where", where).put("problem", problem.getMessage()).put("text", text);
            return List.of(Row.of("s:", ("B" + failure).getBytes(StandardCharsets.UTF_8), Protocol.NO_TIMESTAMP));
        }
    }

    private static ObjectNode decoded(ObjectNode event) throws BadMessage, InterruptedException {
        // Half of a surrogate pair travels as its escape, so that a key with one is still refused.
        Matcher halves = HALF_A_PAIR.matcher(event.toString());
        String text = halves.replaceAll(half -> "\\\\u%x".formatted(half.group().codePointAt(0)));
        ByteBuffer reply = PythonReader.read("read_change", new Wire().raw(text.getBytes(StandardCharsets.UTF_8)));
        byte[] change = Wire.readBlob(reply);
        if (change == null) {
            throw new BadMessage(Wire.readText(reply));
        }
        return object(ByteBuffer.wrap(change));
    }

    private List<Row> changes(ObjectNode change, long sent) throws BadMessage, InterruptedException {
        for (String side : List.of("before", "after")) {
            if (change.get(side) instanceof ObjectNode fields) {
                change.set(side, named(fields));
            }
        }
        // A deleted row's own time is that of its last update.
        boolean dated = !change.get("ts_ms").isNull() && (timeField == null || change.get("after").isNull());
        long timestamp =
                dated
                        ? change.get("ts_ms").asLong()
                        : timeField == null ? sent : time(ChangeEvents.row(change));
        String key = key(ChangeEvents.row(change));
        if (change.get("before") instanceof ObjectNode before && hasKey(before) && !key(before).equals(key)) {
            List<ObjectNode> halves = ChangeEvents.split(change);
            return List.of(row(key(before), halves.get(0), timestamp), row(key, halves.get(1), timestamp));
        }
        return List.of(row(key, change, timestamp));
    }

    private Row row(String key, ObjectNode record, long timestamp) {
        String payload = (name == null ? "" : "N" + name + "\0") + "J" + record;
        payload = HALF_A_PAIR.matcher(payload).replaceAll("\ufffd");
        return Row.of(key, payload.getBytes(StandardCharsets.UTF_8), timestamp);
    }

    /** Also respells the field, in ISO 8601. */
    private long time(ObjectNode record) throws BadMessage, InterruptedException {
        Field time = required(record, "time", timeField);
        MessageTimes.Time read = times.read(time.value().asText());
        time.holder().put(time.name(), read.iso());
        return read.millis();
    }

    private static ObjectNode object(byte[] message) throws BadMessage {
        int start = message.length >= FRAME_BYTES && message[0] == 0 ? FRAME_BYTES : 0;
        if (message.length - start > MAX_BYTES) {
            throw new BadMessage("The record is larger than 1 MiB. Split its text over several records.");
        }
        try {
            return object(ByteBuffer.wrap(message, start, message.length - start));
        } catch (BadMessage problem) {
            if (start == 0 || message.length > start && message[start] == '{') {
                throw problem;
            }
            throw new BadMessage(
                    "The message has Schema Registry's frame, and no JSON object in it. To read Avro or Protobuf, make"
                            + " the source a 'table' with such a format as 'avro-confluent'.");
        }
    }

    private static ObjectNode object(ByteBuffer json) throws BadMessage {
        try {
            String text = StandardCharsets.UTF_8.newDecoder().decode(json).toString();
            text = text.startsWith("\ufeff") ? text.substring(1) : text;
            JsonNode tree;
            try (JsonParser tokens = new Limited(JSON.createParser(text))) {
                tree = JSON.readTree(tokens);
            }
            if (tree instanceof ObjectNode object) {
                return text.contains("NaN") ? (ObjectNode) withoutNaN(object) : object;
            }
            throw new BadMessage("A record must be a JSON object, in braces.");
        } catch (CharacterCodingException notText) {
            throw new BadMessage("The text is not UTF-8.");
        } catch (JsonParseException | JsonMappingException broken) {
            String place = broken.getLocation() == null ? "" : ", at column " + broken.getLocation().getColumnNr();
            throw new BadMessage("This is not valid JSON" + place + ".");
        } catch (IOException pastALimit) {
            throw new BadMessage(
                    "The record is nested more than " + MAX_DEPTH + " levels deep, or has an endless name or number.");
        }
    }

    /** Checks each token as the tree is built. The Jackson of Flink 1.20 has no limits of its own. */
    private static final class Limited extends JsonParserDelegate {
        private int depth;

        Limited(JsonParser tokens) {
            super(tokens);
        }

        @Override
        public JsonToken nextToken() throws IOException {
            JsonToken token = super.nextToken();
            if (token != null) {
                depth += token.isStructStart() ? 1 : token.isStructEnd() ? -1 : 0;
                if (depth > MAX_DEPTH || token.isNumeric() && getTextLength() > MAX_DIGITS) {
                    throw new IOException();
                }
                if (token == JsonToken.VALUE_NUMBER_FLOAT && Double.isInfinite(getDoubleValue())) {
                    throw new JsonParseException(this, "An infinite number");
                }
            }
            return token;
        }
    }

    private static Iterable<Map.Entry<String, JsonNode>> entries(ObjectNode object) {
        List<Map.Entry<String, JsonNode>> entries = new ArrayList<>();
        object.fieldNames().forEachRemaining(name -> entries.add(Map.entry(name, object.get(name))));
        return entries;
    }

    /** {@code NaN} is how pandas spells a missing value, so it becomes null. */
    private static JsonNode withoutNaN(JsonNode value) {
        if (value instanceof ObjectNode object) {
            for (Map.Entry<String, JsonNode> field : entries(object)) {
                object.set(field.getKey(), withoutNaN(field.getValue()));
            }
        } else if (value instanceof ArrayNode list) {
            for (int at = 0; at < list.size(); at++) {
                list.set(at, withoutNaN(list.get(at)));
            }
        }
        return value.isDouble() && Double.isNaN(value.doubleValue()) ? NullNode.getInstance() : value;
    }

    /** A field, by the object that holds it and its name there. */
    private record Field(ObjectNode holder, String name) {
        JsonNode value() {
            return holder.get(name);
        }
    }

    /** The path {@code user.id} is the field of that very name if there is one, or else id inside user. */
    private static Field find(ObjectNode fields, String path) {
        Field found = spelling(fields, path);
        for (int dot = path.indexOf('.'); found == null && dot >= 0; dot = path.indexOf('.', dot + 1)) {
            Field outer = spelling(fields, path.substring(0, dot));
            if (outer != null && outer.value() instanceof ObjectNode inner) {
                found = find(inner, path.substring(dot + 1));
            }
        }
        return found;
    }

    private static Field spelling(ObjectNode fields, String name) {
        if (fields.has(name)) {
            return new Field(fields, name);
        }
        String wanted = loose(name);
        for (Map.Entry<String, JsonNode> field : entries(fields)) {
            if (loose(field.getKey()).equals(wanted)) {
                return new Field(fields, field.getKey());
            }
        }
        return null;
    }

    private static Field required(ObjectNode record, String role, String name) throws BadMessage {
        Field field = find(record, name);
        if (isEmpty(field)) {
            throw new BadMessage("The " + role + " field '" + name + "' is missing or empty.");
        }
        return field;
    }

    private static boolean isEmpty(Field field) {
        return field == null || field.value().isNull() || "".equals(field.value().textValue());
    }

    private boolean hasKey(ObjectNode record) {
        return keyFields.stream().noneMatch(field -> isEmpty(find(record, field)));
    }

    /** As in {@code memory/types/keys.py}. */
    private String key(ObjectNode record) throws BadMessage {
        List<String> parts = new ArrayList<>();
        for (String field : keyFields) {
            String type = keyTypes.isEmpty() ? "as-is" : keyTypes.get(parts.size());
            parts.add(keyPart(field, type, required(record, "key", field).value()));
        }
        String key = parts.size() > 1 ? TupleKeys.of(parts) : parts.get(0);
        if (key.codePoints().count() > MAX_KEY_LENGTH + 2) {
            throw new BadMessage(
                    "A key is at most " + MAX_KEY_LENGTH + " characters long. Use a shorter id, or a hash.");
        }
        return key;
    }

    private String keyPart(String keyField, String type, JsonNode value) throws BadMessage {
        if (value.isIntegralNumber()) {
            return (type.equals("text") ? "s:" : "i:") + value.asText();
        }
        if (!value.isTextual()) {
            throw new BadMessage("The key field '" + keyField + "' must be text or a whole number.");
        }
        if (HALF_A_PAIR.matcher(value.textValue()).find()) {
            throw new BadMessage(
                    "The key field '" + keyField + "' holds half of a surrogate pair, as when an emoji is cut in two."
                            + " Remove it.");
        }
        if (ROUNDED.matcher(value.textValue()).matches()) {
            throw new BadMessage(
                    "The key field '" + keyField + "' holds a number that a spreadsheet rounded, in the form 1.23E+12,"
                            + " so different keys may have become one. Export the data again with that column as text.");
        }
        boolean number = type.equals("number") && WHOLE_NUMBER.matcher(value.textValue()).matches();
        return (number ? "i:" : "s:") + value.textValue();
    }

    /** The fields under their normal names. One whose normal name is taken keeps its own. */
    private ObjectNode named(ObjectNode fields) {
        ObjectNode named = JSON.createObjectNode();
        for (Map.Entry<String, JsonNode> field : entries(fields)) {
            String name = field.getKey();
            String normal = name.length() <= 200 ? normal(name) : name;
            named.set(fields.has(normal) || named.has(normal) ? name : normal, field.getValue());
        }
        return named;
    }

    private String normal(String name) {
        if (declared.contains(name)) {
            return name;
        }
        for (String field : declared) {
            if (loose(name).equals(loose(field))) {
                return field;
            }
        }
        String[] words = SPACES.splitAsStream(name).filter(word -> !word.isEmpty()).toArray(String[]::new);
        return words.length == 1 && CAMEL_CASE.matcher(name).find()
                ? words[0]
                : String.join("_", words).toLowerCase(Locale.ROOT);
    }

    private static String loose(String name) {
        return SEPARATORS.matcher(name).replaceAll("").toLowerCase(Locale.ROOT);
    }
}
