package io.flinkmemory.runtime;

import java.io.IOException;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParseException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonProcessingException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonToken;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.json.JsonReadFeature;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.DeserializationFeature;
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

    /** How much of a malformed message is quoted. Escaped, it must still fit in a message of Kafka's. */
    private static final int QUOTED_BYTES = 1 << 16;

    private static final ObjectMapper JSON =
            new ObjectMapper(JsonFactory.builder().enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS).build())
                    .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS);
    private static final Pattern SPACES = Pattern.compile("(?U)\\s+");
    private static final Pattern SEPARATORS = Pattern.compile("(?U)[\\s_\\ufeff-]");
    private static final Pattern CAMEL_CASE = Pattern.compile("[a-z][A-Z]");

    /** A pattern reads by code points, so a whole pair never matches. */
    private static final Pattern HALF_A_PAIR = Pattern.compile("\\p{Cs}");

    /** A long number as a spreadsheet shortens it: 4.91512E+12 or 5E+15, but not a hexadecimal id such as 5e15. */
    private static final Pattern ROUNDED = Pattern.compile("[-+]?[0-9]([.,][0-9]+[Ee]\\+?|[Ee]\\+)[0-9]{2,3}");

    private final String keyField;
    private final String timeField;
    private final MessageTimes times;

    /**
     * A parser for one source.
     *
     * @param keyField the field that says whose record it is
     * @param timeField the field with the event time, or null
     * @param times how that is spelt
     */
    public MessageParser(String keyField, String timeField, MessageTimes times) {
        this.keyField = keyField;
        this.timeField = timeField;
        this.times = times;
    }

    /**
     * What cannot be read becomes a malformed record, which the agent's error handling decides on.
     *
     * @param message the message's value, or null
     * @param where names the message
     * @return a row of key, payload and event time
     * @throws InterruptedException if the task is cancelled while Python reads the time
     */
    public Row parse(byte[] message, String where) throws InterruptedException {
        try {
            ObjectNode record = named(object(message));
            String key = key(required(record, "key", keyField).value());
            long timestamp = Protocol.NO_TIMESTAMP;
            if (timeField != null) {
                Field time = required(record, "time", timeField);
                MessageTimes.Time read = times.read(time.value().asText());
                time.holder().put(time.name(), read.iso());
                timestamp = read.millis();
            }
            String payload = HALF_A_PAIR.matcher("J" + record).replaceAll("\ufffd");
            return Row.of(key, payload.getBytes(StandardCharsets.UTF_8), timestamp);
        } catch (BadMessage problem) {
            String text =
                    message == null
                            ? ""
                            : new String(message, 0, Math.min(message.length, QUOTED_BYTES), StandardCharsets.UTF_8);
            ObjectNode failure =
                    JSON.createObjectNode().put("where", where).put("problem", problem.getMessage()).put("text", text);
            return Row.of("s:", ("B" + failure).getBytes(StandardCharsets.UTF_8), Protocol.NO_TIMESTAMP);
        }
    }

    private static ObjectNode object(byte[] message) throws BadMessage {
        if (message == null) {
            throw new BadMessage("The message has no value.");
        }
        if (message.length > MAX_BYTES) {
            throw new BadMessage("The record is larger than 1 MiB. Split its text over several records.");
        }
        try {
            String text = StandardCharsets.UTF_8.newDecoder().decode(ByteBuffer.wrap(message)).toString();
            text = text.startsWith("\ufeff") ? text.substring(1) : text;
            if (!isWithinLimits(text)) {
                throw new BadMessage(
                        "The record is nested more than "
                                + MAX_DEPTH
                                + " levels deep, or has an endless name or number.");
            }
            if (JSON.readTree(text) instanceof ObjectNode object) {
                return (ObjectNode) withoutNaN(object);
            }
            throw new BadMessage("A record must be a JSON object, in braces.");
        } catch (CharacterCodingException notText) {
            throw new BadMessage("The text is not UTF-8.");
        } catch (JsonProcessingException broken) {
            String place = broken.getLocation() == null ? "" : ", at column " + broken.getLocation().getColumnNr();
            throw new BadMessage("This is not valid JSON" + place + ".");
        }
    }

    /** The Jackson of Flink 1.20 has no limits of its own. Malformed text is left for the real parse to explain. */
    private static boolean isWithinLimits(String text) {
        try (JsonParser tokens = JSON.createParser(text)) {
            int depth = 0;
            for (JsonToken token = tokens.nextToken(); token != null; token = tokens.nextToken()) {
                depth += token.isStructStart() ? 1 : token.isStructEnd() ? -1 : 0;
                if (depth > MAX_DEPTH || token.isNumeric() && tokens.getTextLength() > MAX_DIGITS) {
                    return false;
                }
            }
            return true;
        } catch (JsonParseException malformed) {
            return true;
        } catch (IOException pastALimitOfJacksons) {
            return false;
        }
    }

    private static Iterable<Map.Entry<String, JsonNode>> entries(ObjectNode object) {
        List<Map.Entry<String, JsonNode>> entries = new ArrayList<>();
        object.fieldNames().forEachRemaining(name -> entries.add(Map.entry(name, object.get(name))));
        return entries;
    }

    /** {@code NaN} is how pandas spells a missing value, so it becomes null. */
    private static JsonNode withoutNaN(JsonNode value) throws BadMessage {
        if (value instanceof ObjectNode object) {
            for (Map.Entry<String, JsonNode> field : entries(object)) {
                object.set(field.getKey(), withoutNaN(field.getValue()));
            }
        } else if (value instanceof ArrayNode list) {
            for (int at = 0; at < list.size(); at++) {
                list.set(at, withoutNaN(list.get(at)));
            }
        } else if (value.isDouble() && Double.isInfinite(value.doubleValue())) {
            throw new BadMessage("This is not valid JSON: it holds an infinite number.");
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
        if (field == null || field.value().isNull() || "".equals(field.value().textValue())) {
            throw new BadMessage("The " + role + " field '" + name + "' is missing or empty.");
        }
        return field;
    }

    /** As in {@code memory/types/keys.py}. The parser admits no number that is too long for a key. */
    private String key(JsonNode value) throws BadMessage {
        if (value.isIntegralNumber()) {
            return "i:" + value.asText();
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
        if (value.textValue().codePoints().count() > MAX_KEY_LENGTH) {
            throw new BadMessage(
                    "A key is at most " + MAX_KEY_LENGTH + " characters long. Use a shorter id, or a hash.");
        }
        return "s:" + value.textValue();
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
        if (name.equals(keyField) || name.equals(timeField)) {
            return name;
        }
        for (String declared : new String[] {keyField, timeField}) {
            if (declared != null && loose(name).equals(loose(declared))) {
                return declared;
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
