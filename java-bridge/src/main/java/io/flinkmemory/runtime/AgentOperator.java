package io.flinkmemory.runtime;

import io.flinkmemory.runtime.Inbox.Lane;
import io.flinkmemory.runtime.Inbox.Slot;
import io.flinkmemory.runtime.Progress.Count;
import io.flinkmemory.runtime.Protocol.Finished;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.RejectedExecutionException;
import java.util.function.DoubleConsumer;
import org.apache.flink.api.common.operators.MailboxExecutor;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.checkpoint.CheckpointOptions;
import org.apache.flink.runtime.checkpoint.SavepointType;
import org.apache.flink.runtime.state.CheckpointStreamFactory;
import org.apache.flink.runtime.state.StateInitializationContext;
import org.apache.flink.runtime.state.StateSnapshotContext;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.InternalTimer;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.operators.OperatorSnapshotFutures;
import org.apache.flink.streaming.api.operators.StreamOperatorParameters;
import org.apache.flink.streaming.api.operators.Triggerable;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamElement;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.mailbox.TaskMailbox;
import org.apache.flink.streaming.runtime.watermarkstatus.WatermarkStatus;
import org.apache.flink.types.Row;
import org.apache.flink.util.ExceptionUtils;
import org.apache.flink.util.OutputTag;
import org.apache.flink.util.function.ThrowingRunnable;

/**
 * Runs an agent, many keys at once and each key in order. It holds no memory logic.
 *
 * <ol>
 *   <li>{@link #processElement} puts a record in its key's inbox, and {@link #startRuns} starts the head.
 *   <li>The run executes in Python, where its changes collect in a transaction.
 *   <li>{@link #finishRun} pops the inbox, saves state and changes, and emits, in one mailbox step.
 *   <li>{@link #notifyCheckpointComplete} sends the journal to the store, up to that checkpoint.
 *   <li>{@link #open} applies a restored journal again, and starts the head of each inbox again.
 * </ol>
 *
 * <p>A record is a row of its canonical key and its bytes, as in {@code runtime/formats/payloads.py}.
 */
final class AgentOperator extends AbstractStreamOperator<byte[]>
        implements OneInputStreamOperator<Row, byte[]>, BoundedOneInput, Triggerable<String, VoidNamespace> {
    private static final long serialVersionUID = 1L;
    private static final byte[] NOTHING = new byte[0];

    private final AgentSpec spec;
    private final OutputTag<byte[]> failures;
    private final transient MailboxExecutor mailbox;

    /** Yielding to this runs every mail of the task. The operator's own executor would leave barriers waiting. */
    private final transient MailboxExecutor taskMailbox;

    private final transient Watermarks watermarks = new Watermarks();
    private final transient Dispatch runs = new Dispatch();
    private final transient Dispatch work = new Dispatch();
    private transient AgentState state;
    private transient Inbox inbox;
    private transient Journal journal;
    private transient Positions positions;
    private transient Subtask subtask;
    private transient HostMetrics metrics;
    private transient DoubleConsumer heldBack;
    private transient Progress progress;
    private transient Timers expiries;
    private transient Alarms alarms;
    private transient TakeUp takeUp;
    private transient boolean checkpointing;
    private transient long lastSnapshot;
    private transient long tickets;

    /** After the last run of a bounded input, nothing more may start. */
    private transient boolean ended;

    /** After the barrier of a stop-with-savepoint, whatever is unfinished belongs to the next job. */
    private transient boolean stopped;

    /** Keys that wait for their turn in Python, and those that are there. */
    private static final class Dispatch {
        final Deque<Lane> waiting = new ArrayDeque<>();
        final Map<Long, Lane> started = new HashMap<>();
    }

    AgentOperator(StreamOperatorParameters<byte[]> parameters, AgentSpec spec, OutputTag<byte[]> failures) {
        // Flink 1.20 has no constructor that does this.
        setup(parameters.getContainingTask(), parameters.getStreamConfig(), parameters.getOutput());
        processingTimeService = parameters.getProcessingTimeService();
        setMailboxExecutor(parameters.getMailboxExecutor());
        this.spec = spec;
        this.failures = failures;
        this.mailbox = parameters.getMailboxExecutor();
        this.taskMailbox =
                parameters.getContainingTask().getMailboxExecutorFactory().createExecutor(TaskMailbox.MIN_PRIORITY);
    }

    @Override
    public void initializeState(StateInitializationContext context) throws Exception {
        super.initializeState(context);
        Configuration job = getContainingTask().getJobConfiguration();
        checkpointing = JobChecks.check(job, getKeyedStateBackend());
        state = new AgentState(context, getKeyedStateBackend());
        takeUp = new TakeUp(context, getKeyedStateBackend(), spec.hasView, job);
        inbox = new Inbox(state.inbox, watermarks);
        journal = new Journal(state.journal, JobChecks.checkpointInterval(job));
        positions = new Positions(getRuntimeContext().getTaskInfo().getMaxNumberOfParallelSubtasks());
        lastSnapshot = state.restored;
    }

    @Override
    public void open() throws Exception {
        super.open();
        progress = new Progress(state, getRuntimeContext());
        registerMetrics();
        var namespace = VoidNamespaceSerializer.INSTANCE;
        expiries = new Timers(state.timer, getInternalTimerService("flink-memory.timers", namespace, this));
        expiries.migrate(getInternalTimerService("flink-memory.expiry", namespace, this), this);
        alarms =
                new Alarms(
                        state,
                        getTimeServiceManager().orElseThrow(),
                        (name, target) -> getInternalTimerService(name, namespace, target),
                        (key, watermark) -> wake(key, Protocol.ALARM, watermark));
        subtask = new Subtask(spec, getContainingTask().getEnvironment(), getRuntimeContext());
        subtask.start(
                state,
                messages -> post(() -> receive(messages)),
                failure -> post(() -> ExceptionUtils.rethrowException(failure)));

        state.recoverJournal(subtask.host, positions);
        takeUp.enqueue(subtask.host, state, getRuntimeContext().getTaskInfo());
        for (String key : state.keysWithInbox()) {
            setCurrentKey(key);
            runs.waiting.add(inbox.restore(key));
        }
        for (String key : state.keysWithTasks(positions::noteState)) {
            askForWork(inbox.lane(key));
        }
        positions.open(subtask.host, state.restored, inbox);
        startRuns();
    }

    @Override
    public void processElement(StreamRecord<Row> record) throws Exception {
        Row row = record.getValue();
        if (!positions.receive(row.getFieldAs(0), Position.read(row.getFieldAs(1), 0))) {
            progress.add(Count.PASSED_OVER, 1);
            return;
        }
        long timestamp = record.hasTimestamp() ? record.getTimestamp() : Protocol.NO_TIMESTAMP;
        enqueue(row.getFieldAs(0), Protocol.entry(Protocol.RECORD, timestamp, row.getFieldAs(1)));
        startRuns();
        // The record is in keyed state now, so a checkpoint can be taken while the input is held back.
        // But none is taken until a restored task has read what was in Flink's buffers, so that is never held.
        while (inboxIsFull() && getContainingTask().isRunning()) {
            taskMailbox.yield();
        }
    }

    private boolean inboxIsFull() {
        return inbox.depth() + work.waiting.size() >= subtask.maxInbox || inbox.bytes() >= subtask.maxInboxBytes;
    }

    private void enqueue(String key, byte[] entry) throws Exception {
        Lane lane = inbox.lane(key);
        if (lane.slots.isEmpty()) {
            runs.waiting.add(lane);
        }
        setCurrentKey(key);
        inbox.add(lane, entry);
    }

    private void askForWork(Lane lane) {
        if (!lane.working) {
            lane.working = true;
            work.waiting.add(lane);
        }
    }

    private void startRuns() throws Exception {
        boolean full = journal.isFull(subtask.maxJournalBytes);
        heldBack.accept(full ? runs.waiting.size() : 0);
        if (!full && !stopped) {
            start(runs);
            start(work);
        }
    }

    private void start(Dispatch dispatch) throws Exception {
        while (!dispatch.waiting.isEmpty() && dispatch.started.size() < subtask.maxInFlight) {
            Lane lane = dispatch.waiting.removeFirst();
            setCurrentKey(lane.key);
            byte[] entry =
                    dispatch == runs ? inbox.head(lane) : Protocol.entry(Protocol.WORK, Protocol.NO_TIMESTAMP, NOTHING);
            dispatch.started.put(++tickets, lane);
            // The watermark says nothing of the records that wait behind this one.
            long watermark = lane.slots.size() == 1 ? watermarks.received() : Protocol.NO_TIMESTAMP;
            subtask.host.submit(tickets, watermark, lane.key, state.keyState.value(), entry);
        }
    }

    private void post(ThrowingRunnable<Exception> mail) {
        try {
            mailbox.execute(mail, "flink-memory results");
        } catch (RejectedExecutionException closed) {
            LOG.debug("The task has ended, and takes no more results.");
        }
    }

    private void receive(ByteBuffer messages) throws Exception {
        while (messages.hasRemaining() && !stopped) {
            switch (messages.get()) {
                case Protocol.FINISHED -> finishRun(Finished.read(messages));
                case Protocol.WORKED -> enqueue(
                        work.started.remove(messages.getLong()).key,
                        Protocol.entry(Protocol.OUTCOME, Protocol.NO_TIMESTAMP, Wire.readBlob(messages)));
                case Protocol.METRIC -> metrics.read(messages);
                case Protocol.FORGOTTEN -> {
                    for (String key : state.forgottenKeys(subtask.host, inbox.keys())) {
                        wake(key, Protocol.EXPIRY, Protocol.NO_TIMESTAMP);
                    }
                }
                case Protocol.EDITED -> {
                    for (byte[] key : Protocol.readBlobs(messages)) {
                        announceEdits(new String(key, StandardCharsets.UTF_8));
                    }
                }
                case Protocol.FATAL -> {
                    boolean lasting = messages.get() != 0;
                    String cause = Wire.readText(messages);
                    commitIfUnprotected();
                    throw lasting ? AgentFailure.forGood(cause) : new AgentFailure(cause);
                }
                default -> throw new IllegalStateException("The jar and the Python package are of different releases.");
            }
        }
        releaseWatermarks();
        commitIfUnprotected();
        startRuns();
    }

    private void finishRun(Finished run) throws Exception {
        Lane lane = runs.started.remove(run.ticket());
        setCurrentKey(lane.key);
        Slot slot = run.ofTimer() ? lane.slots.getFirst() : inbox.pop(lane);
        boolean fillsView = spec.hasView && slot.kind() == Protocol.TAKE_UP && !run.ofTimer();
        if (fillsView && run.failure() != null && !spec.failuresAreRead) {
            throw AgentFailure.forGood(TakeUp.UNREPORTED);
        }
        if (run.state() != null) {
            state.keyState.update(run.state().length == 0 ? null : run.state());
            positions.noteState(run.state());
        }
        if (run.journalEntry() != null) {
            byte[] entry = run.journalEntry();
            journal.add(lane.key, run.entryNumber(), slot.position() == null ? entry : slot.position().before(entry));
        }
        expiries.set(run.timer());
        alarms.set(run.eventAlarm(), run.wallAlarm());
        if (slot.kind() == Protocol.OUTCOME) {
            lane.working = false;
        }
        if (Protocol.hasTasks(slot.kind() == Protocol.OUTCOME ? state.keyState.value() : run.state())) {
            askForWork(lane);
        }
        if (!lane.slots.isEmpty()) {
            runs.waiting.add(lane);
        } else if (run.wallAlarm() == Protocol.AT_ONCE) {
            enqueue(lane.key, Protocol.entry(Protocol.ALARM, Protocol.NO_TIMESTAMP, NOTHING));
        }
        inbox.dropIfIdle(lane);
        takeUp.tellView(run, output);
        emit(run, !run.ofTimer() && slot.kind() == Protocol.RECORD, run.ofTimer() ? run.timestamp() : slot.timestamp());
    }

    private void emit(Finished run, boolean ofRecord, long timestamp) {
        progress.add(run.passedOver() ? Count.PASSED_OVER : Count.RECORDS, ofRecord ? 1 : 0);
        progress.add(Count.OUTPUTS, run.outputs().size());
        progress.add(Count.CHANGES, run.changes().size());
        if (!run.outputs().isEmpty() || !run.changes().isEmpty() || run.failure() != null) {
            positions.noteOutput();
        }
        for (byte[] value : run.outputs()) {
            output.collect(stamped(value, timestamp));
        }
        // A row has its own event time. A timestamp would often be behind the watermark, and so get it dropped.
        for (byte[] row : run.changes()) {
            output.collect(AgentStream.CHANGES, new StreamRecord<>(row));
        }
        if (run.failure() != null) {
            progress.add(ofRecord ? Count.SET_ASIDE : Count.FAILED_TASKS, 1);
            output.collect(failures, stamped(run.failure(), timestamp));
        }
    }

    private static StreamRecord<byte[]> stamped(byte[] value, long timestamp) {
        return timestamp == Protocol.NO_TIMESTAMP ? new StreamRecord<>(value) : new StreamRecord<>(value, timestamp);
    }

    @Override
    public OperatorSnapshotFutures snapshotState(
            long checkpoint, long timestamp, CheckpointOptions options, CheckpointStreamFactory factory)
            throws Exception {
        journal.stamp(checkpoint);
        lastSnapshot = checkpoint;
        stopped |= options.getCheckpointType() instanceof SavepointType savepoint && savepoint.isSynchronous();
        positions.stamp(checkpoint, inbox, ended, stopped);
        return super.snapshotState(checkpoint, timestamp, options, factory);
    }

    @Override
    public void snapshotState(StateSnapshotContext context) throws Exception {
        super.snapshotState(context);
        progress.save();
    }

    /**
     * The chained sinks have just tried to commit, and Flink calls this even if one has failed. So this only tells the
     * store that a commit has begun. The rest is a mail, which a failing task drops, and which a task that finishes or
     * stops still runs before it closes.
     */
    @Override
    public void notifyCheckpointComplete(long checkpoint) throws Exception {
        super.notifyCheckpointComplete(checkpoint);
        long through = journal.stampedBy(checkpoint);
        Wire request = commitRequest(through, checkpoint);
        subtask.host.call("announce", request);
        try {
            mailbox.execute(
                    () -> {
                        commit(through, request);
                        startRuns();
                    },
                    "flink-memory commit");
        } catch (RejectedExecutionException closing) {
            // An earlier checkpoint was the task's last, so the sinks had nothing left.
            commit(through, request);
        }
    }

    /** Without checkpoints there is nothing to wait for. The commit counts as later than any savepoint so far. */
    private void commitIfUnprotected() throws Exception {
        if (!checkpointing && journal.entries() > 0) {
            commit(journal.last(), commitRequest(journal.last(), lastSnapshot + 1));
        }
    }

    private Wire commitRequest(long through, long checkpoint) {
        Wire request = new Wire().number(through).number(checkpoint).number(checkpointing ? 1 : 0);
        return request.blob(positions.stampedBy(checkpoint));
    }

    /** Returns only once the store has acknowledged: the task may close right after its last checkpoint. */
    private void commit(long through, Wire request) throws Exception {
        state.keepIdentity(subtask.host.call("commit", request));
        journal.release(through, this::setCurrentKey);
    }

    @Override
    public void processWatermark(Watermark mark) throws Exception {
        watermarks.hold(mark);
        releaseWatermarks();
    }

    @Override
    public void processWatermarkStatus(WatermarkStatus status) throws Exception {
        watermarks.hold(status);
        releaseWatermarks();
    }

    private void releaseWatermarks() throws Exception {
        for (StreamElement next; (next = watermarks.release(alarms::pass)) != null; ) {
            if (next.isWatermark()) {
                alarms.hold.reach(next.asWatermark().getTimestamp());
            } else {
                emitWatermark();
                super.processWatermarkStatus(next.asWatermarkStatus());
            }
        }
        emitWatermark();
    }

    private void emitWatermark() {
        alarms.hold.advance(time -> output.emitWatermark(new Watermark(time)));
    }

    @Override
    public void onEventTime(InternalTimer<String, VoidNamespace> timer) {
        // Expiry has none: a watermark comes from the records of all keys, and must not end any key's memory.
    }

    @Override
    public void onProcessingTime(InternalTimer<String, VoidNamespace> timer) throws Exception {
        if (expiries.fired(timer.getTimestamp())) {
            wake(timer.getKey(), Protocol.EXPIRY, System.currentTimeMillis());
        }
    }

    private void wake(String key, byte kind, long timestamp) throws Exception {
        if (!ended) {
            enqueue(key, Protocol.entry(kind, timestamp, NOTHING));
            startRuns();
        }
    }

    /** A key that is passed over is named again at the next look. Edits have room beside a full inbox. */
    private void announceEdits(String key) throws Exception {
        boolean room = inbox.depth() / 2 < subtask.maxInbox;
        if (room && !ended && AgentState.owns(getRuntimeContext().getTaskInfo(), key) && !inbox.lane(key).catchingUp) {
            inbox.lane(key).catchingUp = true;
            wake(key, Protocol.EXPIRY, Protocol.NO_TIMESTAMP);
        }
    }

    @Override
    public void endInput() throws Exception {
        awaitIdle();
        if (spec.hasFeed) {
            receive(subtask.host.call("edited", new Wire()));
        }
        // The last watermark has done this already, unless the job was restored after it.
        alarms.pass(Long.MAX_VALUE);
        awaitIdle();
        ended = true;
        if (!checkpointing) {
            subtask.host.call("end", new Wire());
        }
    }

    private void awaitIdle() throws InterruptedException {
        while (!inbox.isIdle()) {
            taskMailbox.yield();
        }
    }

    @Override
    public void close() throws Exception {
        try {
            if (subtask != null) {
                subtask.close();
            }
        } finally {
            super.close();
        }
    }

    private void registerMetrics() {
        metrics = new HostMetrics(getMetricGroup().addGroup("memory"), progress);
        metrics.gauge("runs.in_flight", runs.started::size);
        heldBack = metrics.gauge("runs.waiting_for_checkpoint");
        metrics.gauge("background.in_flight", work.started::size);
        metrics.gauge("inbox.depth", inbox::depth);
        metrics.gauge("inbox.age_ms", watermarks::oldestAgeMillis);
        metrics.gauge("journal.entries", journal::entries);
        metrics.gauge("journal.bytes", journal::bytes);
        metrics.gauge("commit.lag_ms", journal::lagMillis);
    }
}
