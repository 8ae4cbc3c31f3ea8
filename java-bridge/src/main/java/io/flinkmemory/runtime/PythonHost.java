package io.flinkmemory.runtime;

import java.nio.ByteBuffer;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import org.apache.flink.util.concurrent.ExecutorThreadFactory;
import pemja.core.PythonInterpreterConfig;

/**
 * One subtask's connection to {@code runtime/host.py}. The mailbox thread never enters Python, so it
 * never queues for the interpreter lock: one thread makes the calls, and another collects the results.
 */
final class PythonHost implements AutoCloseable {
    private static final byte[] NOTHING = new byte[0];
    private static final long CLOSE_SECONDS = 60;

    /** Hosts of other class loaders share the Python process, so ids start anywhere. */
    private static final AtomicLong IDS = new AtomicLong(System.nanoTime());

    private final long id = IDS.incrementAndGet();
    private final ExecutorService caller = thread("flink-memory-caller");
    private final ExecutorService collector = thread("flink-memory-collector");
    private final Queue<byte[]> requests = new ConcurrentLinkedQueue<>();
    private final AtomicBoolean sending = new AtomicBoolean();
    private final Consumer<Throwable> onFailure;
    private Interpreter interpreter;
    private RuntimeException startFailure;
    private volatile boolean closing;

    PythonHost(PythonInterpreterConfig config, Consumer<ByteBuffer> onMessages, Consumer<Throwable> onFailure) {
        this.onFailure = onFailure;
        caller.execute(
                () -> {
                    try {
                        interpreter = new Interpreter(config, id);
                        interpreter.call("create", NOTHING);
                        collector.execute(() -> collect(config, onMessages));
                    } catch (RuntimeException failure) {
                        startFailure = failure;
                    }
                });
    }

    /** Calls an operation of the host, and waits for its result. */
    ByteBuffer call(String operation, Wire arguments) throws InterruptedException {
        try {
            return caller.submit(
                            () -> {
                                if (startFailure != null) {
                                    throw startFailure;
                                }
                                return interpreter.call(operation, arguments.bytes());
                            })
                    .get();
        } catch (ExecutionException failure) {
            throw causeOf(failure);
        }
    }

    static RuntimeException causeOf(ExecutionException failure) {
        return failure.getCause() instanceof RuntimeException cause
                ? cause
                : new AgentFailure("The call to Python failed: " + failure.getCause(), failure.getCause());
    }

    /** Starts a run. Requests that pile up while Python is busy cross together. */
    void submit(long ticket, long watermark, String key, byte[] state, byte[] entry) {
        requests.add(new Wire().number(ticket).number(watermark).text(key).blob(state).blob(entry).bytes());
        if (sending.compareAndSet(false, true)) {
            caller.execute(this::send);
        }
    }

    private void send() {
        sending.set(false);
        Wire batch = new Wire();
        for (byte[] request = requests.poll(); request != null; request = requests.poll()) {
            batch.raw(request);
        }
        try {
            if (batch.size() > 0 && !closing) {
                interpreter.call("submit", batch.bytes());
            }
        } catch (RuntimeException | Error failure) {
            onFailure.accept(failure);
        }
    }

    private void collect(PythonInterpreterConfig config, Consumer<ByteBuffer> onMessages) {
        try (Interpreter own = new Interpreter(config, id)) {
            while (!closing) {
                ByteBuffer messages = own.call("take", NOTHING);
                if (messages.hasRemaining()) {
                    onMessages.accept(messages);
                }
            }
            own.call("interrupt", NOTHING);
        } catch (RuntimeException | Error failure) {
            onFailure.accept(failure);
        }
    }

    @Override
    public void close() throws ExecutionException, TimeoutException {
        closing = true;
        Future<?> closed =
                caller.submit(
                        () -> {
                            collector.shutdown();
                            collector.awaitTermination(CLOSE_SECONDS, TimeUnit.SECONDS);
                            try (Interpreter own = interpreter) {
                                return startFailure == null ? own.call("close", NOTHING) : null;
                            }
                        });
        caller.shutdown();
        // A cancelled task is interrupted, but the next attempt needs the store to be closed properly.
        boolean interrupted = Thread.interrupted();
        try {
            closed.get(CLOSE_SECONDS, TimeUnit.SECONDS);
        } catch (InterruptedException again) {
            interrupted = true;
        } finally {
            if (interrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    private static ExecutorService thread(String name) {
        return Executors.newSingleThreadExecutor(new ExecutorThreadFactory(name));
    }
}
