package io.flinkmemory.runtime;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** The entries that go to Python and the messages that come back, as in {@code runtime/formats/wire.py}. */
final class Protocol {
    /** The version of an inbox entry, as written by this release. */
    static final byte INBOX_FORMAT = 1;

    static final long NO_TIMESTAMP = Long.MIN_VALUE;

    /** In place of a time for a key's timer: leave it as it is, or delete it. */
    static final long SAME_TIMER = Long.MIN_VALUE, NO_TIMER = Long.MAX_VALUE;

    /** In place of the wall-clock time of an alarm. */
    static final long AT_ONCE = 0;

    /** Kinds of entry. {@code WORK} asks for a key's background work, and is never in an inbox. */
    static final byte RECORD = 0, OUTCOME = 1, EXPIRY = 2, WORK = 3, ALARM = 4, TAKE_UP = 5;

    /** Kinds of message. */
    static final byte FINISHED = 0, WORKED = 1, FATAL = 2, METRIC = 3, FORGOTTEN = 4, EDITED = 5;

    private static final int HEADER_BYTES = 2 + 2 * Long.BYTES;

    private Protocol() {}

    static byte[] entry(byte kind, long timestamp, byte[] payload) {
        return ByteBuffer.allocate(HEADER_BYTES + payload.length)
                .put(INBOX_FORMAT)
                .put(kind)
                .putLong(timestamp)
                .putLong(System.currentTimeMillis())
                .put(payload)
                .array();
    }

    /** Null unless the entry is a record that has one. */
    static Position position(byte[] entry) {
        return kind(entry) == RECORD ? Position.read(entry, HEADER_BYTES) : null;
    }

    static byte kind(byte[] entry) {
        return entry[1];
    }

    static long timestamp(byte[] entry) {
        return ByteBuffer.wrap(entry).getLong(2);
    }

    static long arrival(byte[] entry) {
        return ByteBuffer.wrap(entry).getLong(2 + Long.BYTES);
    }

    /** Whether a key's state, which is otherwise Python's business, has background tasks. */
    static boolean hasTasks(byte[] state) {
        return state != null && state.length > 1 && (state[1] & 1) != 0;
    }

    /** Whether it holds what an action has set, which the store cannot give back. */
    static boolean isActions(byte[] state) {
        return state != null && state.length > 1 && (state[1] & 4) == 0;
    }

    static List<byte[]> readBlobs(ByteBuffer in) {
        List<byte[]> blobs = new ArrayList<>();
        for (int left = in.getInt(); left > 0; left--) {
            blobs.add(Wire.readBlob(in));
        }
        return blobs;
    }

    /**
     * The end of a run. {@code state} is null if it is unchanged, and empty if there is none. The run of a timer has
     * its own {@code timestamp}, and leaves the head of the inbox still to run. The rows in {@code restated} are for
     * the view {@code facts}, and not for the feed.
     */
    record Finished(
            long ticket,
            long entryNumber,
            long timer,
            long eventAlarm,
            long wallAlarm,
            boolean ofTimer,
            boolean passedOver,
            long timestamp,
            byte[] state,
            byte[] journalEntry,
            byte[] failure,
            List<byte[]> outputs,
            List<byte[]> changes,
            List<byte[]> restated) {

        static Finished read(ByteBuffer in) {
            return new Finished(
                    in.getLong(),
                    in.getLong(),
                    in.getLong(),
                    in.getLong(),
                    in.getLong(),
                    in.get() != 0,
                    in.get() != 0,
                    in.getLong(),
                    Wire.readBlob(in),
                    Wire.readBlob(in),
                    Wire.readBlob(in),
                    readBlobs(in),
                    readBlobs(in),
                    readBlobs(in));
        }
    }
}
