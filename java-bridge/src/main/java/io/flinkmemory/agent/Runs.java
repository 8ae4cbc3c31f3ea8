package io.flinkmemory.agent;

import io.flinkmemory.api.FlinkMemoryException;
import io.flinkmemory.runtime.Channel;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.apache.flink.util.concurrent.ExecutorThreadFactory;

/** A subtask's Java runs, each on a thread. The messages are those of {@code runtime/java_agent.py}. */
final class Runs implements Channel.Peer {
    private final Program<?> program;
    private final Consumer<byte[]> toPython;
    private final ClassLoader classes;
    private final ThreadPoolExecutor pool;
    private final Map<Long, Run> running = new ConcurrentHashMap<>();

    Runs(Program<?> program, Consumer<byte[]> toPython, int maxInFlight, ClassLoader classes) {
        this.program = program;
        this.toPython = toPython;
        this.classes = classes;
        // A thread that is past its deadline may ignore its interrupt, so there is room for some beside the live ones.
        int threads = (int) Math.min(4L * maxInFlight + 64, Integer.MAX_VALUE);
        pool =
                new ThreadPoolExecutor(
                        0,
                        threads,
                        1,
                        TimeUnit.MINUTES,
                        new SynchronousQueue<>(),
                        new ExecutorThreadFactory("flink-memory-action"));
    }

    @Override
    public void receive(byte[] line) {
        List<Object> message = Json.read(line);
        long handle = ((Number) message.get(1)).longValue();
        Run run = running.get(handle);
        if (message.get(0).equals("run")) {
            start(handle, message);
        } else if (run != null && message.get(0).equals("stop")) {
            run.stop();
        } else if (run != null) {
            run.answer((Integer) message.get(2), message);
        }
    }

    private void start(long handle, List<Object> message) {
        Run run = new Run(handle, message.get(3) instanceof Number time ? time.longValue() : null, toPython);
        running.put(handle, run);
        try {
            pool.execute(() -> execute(run, (String) message.get(2), Json.cast(Values.decode(message.get(4)))));
        } catch (RejectedExecutionException full) {
            String problem =
                    "No thread is free: too many actions go on after their run-timeout. Let them end when interrupted.";
            finish(run, failed(run, new FlinkMemoryException(problem)));
        }
    }

    private void execute(Run run, String record, List<Object> timer) {
        Thread.currentThread().setContextClassLoader(classes);
        List<Object> ending;
        try {
            run.enter();
            List<String> outputs =
                    timer == null
                            ? Context.ofRecord(program, run, record, classes)
                            : Context.ofTimer(program, run, timer, classes);
            ending = List.of("done", run.handle, outputs);
        } catch (Throwable failure) {
            ending = failed(run, failure);
        }
        finish(run, ending);
    }

    private void finish(Run run, List<Object> ending) {
        run.end();
        running.remove(run.handle);
        toPython.accept(Json.write(ending));
    }

    private static List<Object> failed(Run run, Throwable failure) {
        return Arrays.asList(
                "failed", run.handle, Errors.kindOf(failure), failure.getClass().getName(), Errors.traceOf(failure));
    }

    @Override
    public void close() {
        running.values().forEach(Run::stop);
        pool.shutdownNow();
    }
}
