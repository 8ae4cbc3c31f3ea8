package io.flinkmemory.runtime;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/**
 * A record's place in its input. It travels in front of the record's payload as far as the inbox, and then in front
 * of its run's journal entry.
 *
 * @param partition a part of the input that is read in order: a file, or a partition of a topic
 * @param offset the record's place in that
 */
record Position(String partition, long offset) {
    private static final byte MARK = 'O', TABLE_ROW = 'R';

    /** The first or second record of a Kafka message, which has two if it moves a row to another key. */
    static Position ofMessage(String input, int partition, long offset, int record) {
        return new Position(input + "/" + partition, 2 * offset + record);
    }

    /** The position at {@code start}, or null if a payload without one begins there. */
    static Position read(byte[] data, int start) {
        if (start == data.length || data[start] != MARK) {
            return null;
        }
        ByteBuffer in = ByteBuffer.wrap(data).position(start + 1);
        return new Position(Wire.readText(in), in.getLong());
    }

    /** How many bytes the position at {@code start} takes: 0 if there is none. */
    static int size(byte[] data, int start) {
        boolean marked = start < data.length && data[start] == MARK;
        return marked ? 1 + Integer.BYTES + ByteBuffer.wrap(data).getInt(start + 1) + Long.BYTES : 0;
    }

    byte[] before(byte[] payload) {
        return prefixed(MARK, partition, offset, payload);
    }

    /** A table's row has a hash in place of a position, which only {@code runtime/standing/rows.py} reads. */
    static byte[] ofTableRow(String table, long hash, byte[] payload) {
        return prefixed(TABLE_ROW, table, hash, payload);
    }

    private static byte[] prefixed(byte mark, String input, long number, byte[] payload) {
        byte[] name = input.getBytes(StandardCharsets.UTF_8);
        return ByteBuffer.allocate(1 + Integer.BYTES + name.length + Long.BYTES + payload.length)
                .put(mark)
                .putInt(name.length)
                .put(name)
                .putLong(number)
                .put(payload)
                .array();
    }
}
