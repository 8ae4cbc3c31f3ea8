package io.flinkmemory.runtime;

import java.nio.ByteBuffer;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.TimeUnit;
import pemja.core.PythonInterpreterConfig;

/**
 * A thread that reads messages with {@code runtime/messages.py}. Kafka's deserializer can neither find the
 * job's Python nor close it, so the operator after the source keeps the thread, and the two meet at a queue.
 * A request carries its source's settings, so any such thread in the process can answer it.
 */
public final class PythonReader implements AutoCloseable {
    private static final long WAIT_MINUTES = 10, POLL_MILLIS = 100, CLOSE_SECONDS = 60;
    private static final SynchronousQueue<Request> REQUESTS = new SynchronousQueue<>();

    private final CompletableFuture<Void> started = new CompletableFuture<>(), ended = new CompletableFuture<>();
    private volatile boolean closing;

    private record Request(String operation, byte[] arguments, CompletableFuture<ByteBuffer> reply) {}

    /**
     * Starts the thread.
     *
     * @param python the job's Python
     * @throws InterruptedException if the task is cancelled
     */
    public PythonReader(PythonInterpreterConfig python) throws InterruptedException {
        PythonInterpreterConfig config = PythonInstallation.complete(python);
        Thread thread = new Thread(() -> serve(config), "flink-memory-messages");
        thread.setDaemon(true);
        thread.start();
    }

    void awaitStart() throws InterruptedException {
        await(started);
    }

    /** Python's reply. If Python fails, so does the job: the message is not at fault. */
    static ByteBuffer read(String operation, Wire arguments) throws InterruptedException {
        Request request = new Request(operation, arguments.bytes(), new CompletableFuture<>());
        if (!REQUESTS.offer(request, WAIT_MINUTES, TimeUnit.MINUTES)) {
            throw new AgentFailure(
                    "No Python in this TaskManager reads the Kafka source's messages."
                            + " Give the operators 'input' and 'records' the same parallelism.");
        }
        return await(request.reply());
    }

    private void serve(PythonInterpreterConfig config) {
        try (Interpreter python = new Interpreter(config, 0)) {
            started.complete(null);
            // Not ended by an interrupt, which could leave pemja half started for the whole process.
            while (!closing) {
                Request request = REQUESTS.poll(POLL_MILLIS, TimeUnit.MILLISECONDS);
                if (request != null) {
                    request.reply()
                            .completeAsync(() -> python.call(request.operation(), request.arguments()), Runnable::run);
                }
            }
        } catch (InterruptedException | RuntimeException | Error failure) {
            started.completeExceptionally(failure);
        } finally {
            ended.complete(null);
        }
    }

    private static <T> T await(CompletableFuture<T> result) throws InterruptedException {
        try {
            return result.get();
        } catch (ExecutionException failure) {
            throw PythonHost.causeOf(failure);
        }
    }

    /** Waits even in a cancelled task: Flink may delete Python's files only after the interpreter has closed. */
    @Override
    public void close() {
        closing = true;
        ended.completeOnTimeout(null, CLOSE_SECONDS, TimeUnit.SECONDS).join();
    }
}
