package io.flinkmemory.runtime;

import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * The mark on a row that retracts a fact which a table got from an earlier job. No step of this job has seen the fact,
 * so none may take the row for an ordinary retraction. The mark is a set of bits, and travels in the row's timestamp.
 */
final class Removal {
    /** What the row lacks. It always lacks {@code THE_REST}, which is whatever follows from other facts. */
    static final int VALUE = 1, SUBJECT = 2, THE_REST = 4;

    /**
     * The view sends each row before the key's current facts, and again after them. A step with state waits for the
     * late one, so as to delete no row that is still filled. Any other table needs the early one, for the same reason.
     */
    static final int LATE = 8;

    private Removal() {}

    static long timestamp(int mark) {
        return Long.MIN_VALUE + mark;
    }

    /** Zero for an ordinary row. */
    static int markOf(StreamRecord<?> record) {
        return record.getTimestamp() < timestamp(2 * LATE) ? (int) (record.getTimestamp() - Long.MIN_VALUE) : 0;
    }
}
