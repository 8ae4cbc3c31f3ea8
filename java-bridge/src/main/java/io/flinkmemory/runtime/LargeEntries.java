package io.flinkmemory.runtime;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Comparator;
import java.util.List;
import java.util.UUID;
import java.util.zip.GZIPOutputStream;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.util.Collector;

/**
 * Fits a failure or a row of the change feed into Kafka's messages. One that is too large has its longest fields cut
 * short, and carries its whole self, compressed, in the field {@code overflow}: in one message if it can, or in parts.
 */
public final class LargeEntries implements Serializable {
    private static final long serialVersionUID = 1L;
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final int KEPT_CHARACTERS = 200;

    /** What {@code overflow} takes beside its data, at most. */
    private static final int OVERFLOW_BYTES = 128;

    private final int room;
    private final String keyField;

    /**
     * For one sink.
     *
     * @param room the bytes that a message's key and value may have together
     * @param keyField the field that becomes the key, or null
     */
    public LargeEntries(int room, String keyField) {
        this.room = room;
        this.keyField = keyField;
    }

    /**
     * The messages for one entry.
     *
     * @param entry a JSON object
     * @return the entry itself, if it fits
     * @throws IOException if it is not JSON
     */
    public List<byte[]> split(byte[] entry) throws IOException {
        // The key is a part of the entry.
        if (2L * entry.length <= room || size(entry) <= room) {
            return List.of(entry);
        }
        ObjectNode fields = shortened((ObjectNode) JSON.readTree(entry));
        // Each part is then valid Base64 by itself.
        int slice = (room - size(JSON.writeValueAsBytes(fields)) - OVERFLOW_BYTES) / 4 * 4;
        if (slice <= 0) {
            throw new AgentFailure("A topic takes only " + room + " bytes a message. Raise its max.message.bytes.");
        }
        String data = compressed(entry), id = UUID.randomUUID().toString();
        int parts = (data.length() - 1) / slice + 1;
        List<byte[]> messages = new ArrayList<>();
        for (int part = 0; part < parts; part++) {
            fields.putObject("overflow")
                    .put("id", id)
                    .put("part", part + 1)
                    .put("parts", parts)
                    .put("data", data.substring(part * slice, Math.min(data.length(), (part + 1) * slice)));
            messages.add(JSON.writeValueAsBytes(fields));
        }
        return messages;
    }

    /**
     * Keeps what is too large out of a table on Kafka.
     *
     * @param <T> the type of a row
     * @param format makes the rows
     * @param cuts whether each of an entry's messages becomes a row. If not, it is a row that the table cannot take
     * @return a format for the same rows
     */
    public <T> DeserializationSchema<T> before(DeserializationSchema<T> format, boolean cuts) {
        return new Fitting<>(this, format, cuts);
    }

    private record Fitting<T>(LargeEntries large, DeserializationSchema<T> format, boolean cuts)
            implements DeserializationSchema<T> {
        @Override
        public void open(InitializationContext context) throws Exception {
            format.open(context);
        }

        @Override
        public T deserialize(byte[] message) throws IOException {
            return format.deserialize(message);
        }

        @Override
        public void deserialize(byte[] entry, Collector<T> out) throws IOException {
            if (!cuts && entry.length > large.room) {
                throw new IOException("It has more than the " + large.room + " bytes that the topic takes.");
            }
            for (byte[] message : large.split(entry)) {
                out.collect(deserialize(message));
            }
        }

        @Override
        public boolean isEndOfStream(T row) {
            return false;
        }

        @Override
        public TypeInformation<T> getProducedType() {
            return format.getProducedType();
        }
    }

    private int size(byte[] entry) {
        byte[] key = keyField == null ? null : new KafkaRecords.Key(keyField).serialize(entry);
        return entry.length + (key == null ? 0 : key.length);
    }

    /** The longest first, until most of a message is free. The memory's key stays, to keep its entries in order. */
    private ObjectNode shortened(ObjectNode fields) throws IOException {
        List<String> names = new ArrayList<>();
        fields.fieldNames().forEachRemaining(names::add);
        names.remove("key");
        names.sort(Comparator.comparing(name -> -fields.get(name).toString().length()));
        for (String name : names) {
            if (size(JSON.writeValueAsBytes(fields)) <= room / 8) {
                break;
            }
            JsonNode value = fields.get(name);
            if (value.isContainerNode()) {
                fields.putNull(name);
            } else if (value.isTextual() && value.textValue().codePoints().count() > KEPT_CHARACTERS) {
                String text = value.textValue();
                fields.put(name, text.substring(0, text.offsetByCodePoints(0, KEPT_CHARACTERS)) + "\u2026");
            }
        }
        return fields;
    }

    private static String compressed(byte[] entry) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (OutputStream gzip = new GZIPOutputStream(bytes)) {
            gzip.write(entry);
        }
        return Base64.getEncoder().encodeToString(bytes.toByteArray());
    }
}
