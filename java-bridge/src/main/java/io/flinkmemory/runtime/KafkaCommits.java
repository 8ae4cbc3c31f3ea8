package io.flinkmemory.runtime;

import io.flinkmemory.runtime.KafkaTopics.Place;
import java.io.IOException;
import java.util.Collection;
import java.util.List;
import java.util.Locale;
import java.util.Properties;
import org.apache.flink.api.connector.sink2.Committer;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.core.memory.DataInputDeserializer;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Commits a Kafka sink's transactions, and fails the job if one was aborted.
 *
 * <p>The connector only logs a commit that Kafka refuses, because it cannot tell two cases apart. The transaction may
 * have timed out or been fenced, and then its messages are lost. Or it was committed before a restore, and its id has
 * since been reused or forgotten. The topic can tell: the transaction's first message is either visible or not.
 */
@SuppressWarnings("try")
final class KafkaCommits implements Committer<KafkaCommits.Transaction> {
    /**
     * The sink's property that lets a job go on. A value excuses only what was written under another, so it cannot hide
     * a later loss, however long it stays set.
     */
    private static final String ALLOW_LOSS = "flink-memory.allow-lost-transactions";

    private static final Logger LOG = LoggerFactory.getLogger(KafkaCommits.class);

    /**
     * The connector's committable, the message that Kafka acknowledged first, and the {@link #excuse} that was set as
     * it was written. A checkpoint of the connector alone lacks the message.
     */
    record Transaction(Object committable, Place first, String excuse) {}

    private final Committer<Object> connector;
    private final Properties producer;

    KafkaCommits(Committer<Object> connector, Properties producer) {
        this.connector = connector;
        this.producer = producer;
    }

    /** The value of {@link #ALLOW_LOSS}, which is empty for none. */
    static String excuse(Properties producer) {
        String value = producer.getProperty(ALLOW_LOSS, "").strip().toLowerCase(Locale.ROOT);
        return value.equals("true") || value.equals("again") ? value : "";
    }

    @Override
    public void commit(Collection<CommitRequest<Transaction>> requests) throws IOException, InterruptedException {
        List<Request> watched = requests.stream().map(Request::new).toList();
        connector.commit(List.copyOf(watched));
        for (Request request : watched) {
            if (request.refused) {
                check(request.flink.getCommittable());
                request.flink.signalAlreadyCommitted();
            }
        }
    }

    private void check(Transaction transaction) throws IOException {
        Place first = transaction.first();
        if (first == null) {
            LOG.warn("Kafka refused a transaction of an earlier release's checkpoint. It may have been committed.");
        } else if (new KafkaTopics(producer).isAborted(first)) {
            String loss =
                    "Kafka has aborted a transaction that a checkpoint had completed, so consumers of the topic "
                            + first.topic() + " miss its messages. It was open for longer than transaction.timeout.ms,"
                            + " or another start of the job took the sink over. One of them is in partition "
                            + first.partition() + " at offset " + first.offset() + ". The checkpoint may have lost"
                            + " others before and after that one, and in any partition. They are among the messages"
                            + " that a consumer finds with isolation.level read_uncommitted and not with"
                            + " read_committed, as are those that the job writes again after a restart.";
            String excuse = excuse(producer);
            if (excuse.isEmpty() || excuse.equals(transaction.excuse())) {
                throw AgentFailure.forGood(
                        loss + " To go on without them, restore the job with the sink's Kafka property " + ALLOW_LOSS
                                + ": " + (transaction.excuse().equals("true") ? "again" : "true") + ".");
            }
            LOG.error(loss);
        }
    }

    @Override
    public void close() throws Exception {
        connector.close();
    }

    /** Holds back the connector's report of a refusal. */
    private static final class Request implements CommitRequest<Object> {
        final CommitRequest<Transaction> flink;
        boolean refused;

        Request(CommitRequest<Transaction> flink) {
            this.flink = flink;
        }

        @Override
        public void signalFailedWithKnownReason(Throwable reason) {
            refused = true;
        }

        @Override
        public void signalFailedWithUnknownReason(Throwable reason) {
            // By default, a broker forgets an id that has not been used for a week.
            for (Throwable cause = reason; cause != null; cause = cause.getCause()) {
                refused |= cause.getClass().getSimpleName().matches("Invalid(PidMapping|ProducerEpoch)Exception");
            }
            if (!refused) {
                flink.signalFailedWithUnknownReason(reason);
            }
        }

        @Override
        public Object getCommittable() {
            return flink.getCommittable().committable();
        }

        @Override
        public int getNumberOfRetries() {
            return flink.getNumberOfRetries();
        }

        @Override
        public void retryLater() {
            flink.retryLater();
        }

        @Override
        public void updateAndRetryLater(Object committable) {
            Transaction old = flink.getCommittable();
            flink.updateAndRetryLater(new Transaction(committable, old.first(), old.excuse()));
        }

        @Override
        public void signalAlreadyCommitted() {
            flink.signalAlreadyCommitted();
        }

        /** For the connector's log. */
        @Override
        public String toString() {
            return flink.getCommittable().toString();
        }
    }

    /** Also reads what the connector alone has written, whose versions are below ours. */
    record Serializer(SimpleVersionedSerializer<Object> connector) implements SimpleVersionedSerializer<Transaction> {
        private static final int VERSION = 1001;

        @Override
        public int getVersion() {
            return VERSION;
        }

        @Override
        public byte[] serialize(Transaction transaction) throws IOException {
            DataOutputSerializer out = new DataOutputSerializer(256);
            Place first = transaction.first();
            out.writeBoolean(first != null);
            if (first != null) {
                out.writeUTF(first.topic());
                out.writeInt(first.partition());
                out.writeLong(first.offset());
            }
            out.writeUTF(transaction.excuse());
            out.writeInt(connector.getVersion());
            out.write(connector.serialize(transaction.committable()));
            return out.getCopyOfBuffer();
        }

        @Override
        public Transaction deserialize(int version, byte[] data) throws IOException {
            if (version < VERSION) {
                return new Transaction(connector.deserialize(version, data), null, "");
            }
            if (version > VERSION) {
                throw AgentFailure.forGood("This checkpoint is from a later flink-memory. Upgrade to it.");
            }
            DataInputDeserializer in = new DataInputDeserializer(data);
            Place first = in.readBoolean() ? new Place(in.readUTF(), in.readInt(), in.readLong()) : null;
            String excuse = in.readUTF();
            int theirs = in.readInt();
            byte[] committable = new byte[in.available()];
            in.readFully(committable);
            return new Transaction(connector.deserialize(theirs, committable), first, excuse);
        }
    }
}
