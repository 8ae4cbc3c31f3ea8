package io.flinkmemory.api;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.util.CloseableIterator;
import org.apache.flink.util.ExceptionUtils;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The operator's promises, for Java actions. The jobs run in this JVM, so they share its static fields. */
class RunsTest {
    @TempDir Path store;

    private static final CountDownLatch OTHERS_DONE = new CountDownLatch(40);

    @Test
    void aSlowKeyDelaysNoOtherAndEachKeyKeepsItsOrder() throws Exception {
        Jobs job = new Jobs();
        job.env.setParallelism(1);
        Agent agent =
                Jobs.onInput(
                        (event, ctx) -> {
                            if (ctx.getKey().equals("slow")) {
                                assertTrue(OTHERS_DONE.await(2, TimeUnit.MINUTES));
                            } else {
                                OTHERS_DONE.countDown();
                            }
                            ctx.sendEvent(new OutputEvent(InputEvent.fromEvent(event).getInput()));
                        });
        List<String> records = new ArrayList<>(List.of("slow/0", "slow/1"));
        IntStream.range(0, 40).forEach(n -> records.add("fast" + n % 2 + "/" + n));

        List<String> outputs =
                Jobs.collect(job.from(records.toArray(String[]::new)).apply(agent).toDataStream(String.class));

        assertEquals(byKey(records), byKey(outputs));
    }

    private static Map<String, List<String>> byKey(List<String> records) {
        return records.stream().collect(Collectors.groupingBy(record -> record.split("/")[0]));
    }

    private static final int KEYS = 10, RECORDS = 600;
    private static final AtomicBoolean HELD = new AtomicBoolean(), CRASHED = new AtomicBoolean();
    private static final AtomicInteger FIRST_RECORD_READS = new AtomicInteger();
    private static final CompletableFuture<Throwable> ZOMBIE = new CompletableFuture<>();

    /** Slows the input, then fails once: when checkpoints have completed while a run is held. */
    static class Crash implements MapFunction<Long, Long>, CheckpointListener {
        private int completed;

        @Override
        public Long map(Long n) throws InterruptedException {
            FIRST_RECORD_READS.addAndGet(n == 0 ? 1 : 0);
            if (!CRASHED.get()) {
                Thread.sleep(n < 40 ? 0 : 150);
                if (completed >= 3 && !CRASHED.getAndSet(true)) {
                    throw new IllegalStateException("The test's crash");
                }
            }
            return n;
        }

        @Override
        public void notifyCheckpointComplete(long checkpoint) {
            completed += HELD.get() ? 1 : 0;
        }
    }

    private static void count(Event event, RunnerContext ctx) {
        long n = (Long) InputEvent.fromEvent(event).getInput();
        MemorySet log = ctx.getLongTermMemory().getMemorySet("log", new SetOptions().infer(false));
        long counted = ctx.getShortTermMemory().get("count", 0L);
        ctx.sendEvent(new OutputEvent(n + " saw " + log.size() + " and " + counted));
        log.add("record " + n);
        ctx.getShortTermMemory().set("count", counted + 1);
        if (n == 23 && !HELD.getAndSet(true)) {
            assertThrows(InterruptedException.class, () -> Thread.sleep(Long.MAX_VALUE));
            CompletableFuture.runAsync(() -> log.add("from a zombie"))
                    .whenComplete((none, failure) -> ZOMBIE.complete(failure));
        }
    }

    @Test
    void aJobIsExactAfterAFailoverWithWorkInFlight() throws Exception {
        Jobs job =
                new Jobs(
                                Map.of(
                                        "execution.checkpointing.interval", "300 ms",
                                        "restart-strategy.type", "fixed-delay",
                                        "restart-strategy.fixed-delay.attempts", "1",
                                        "restart-strategy.fixed-delay.delay", "0 s"))
                        .withMemory(store);
        DataStream<Long> numbers =
                job.env.fromSequence(0, RECORDS - 1).setParallelism(1).map(new Crash()).setParallelism(1);

        List<String> outputs =
                Jobs.collect(job.agents.fromDataStream(numbers, n -> n % KEYS)
                        .apply(Jobs.onInput(RunsTest::count)).toDataStream(String.class));

        assertTrue(CRASHED.get());
        assertEquals(1, FIRST_RECORD_READS.get(), "the job went on from a checkpoint");
        assertEquals(
                IntStream.range(0, RECORDS)
                        .mapToObj(n -> n + " saw " + n / KEYS + " and " + n / KEYS).sorted().toList(),
                outputs.stream().sorted().toList());
        assertInstanceOf(RunClosedException.class, ZOMBIE.get(1, TimeUnit.MINUTES).getCause());

        Jobs reader = new Jobs().withMemory(store);
        Agent dump =
                Jobs.onInput(
                        (event, ctx) ->
                                Jobs.values(ctx.getLongTermMemory().getMemorySet("log").get())
                                        .forEach(value -> ctx.sendEvent(new OutputEvent(ctx.getKey() + ": " + value))));
        List<String> stored =
                Jobs.collect(reader.agents.fromDataStream(reader.env.fromSequence(0, KEYS - 1), Long::intValue)
                        .apply(dump).toDataStream(String.class));
        assertEquals(
                IntStream.range(0, RECORDS).mapToObj(n -> n % KEYS + ": record " + n).sorted().toList(),
                stored.stream().sorted().toList());
        while (Thread.getAllStackTraces()
                .keySet().stream().anyMatch(thread -> thread.getName().startsWith("flink-memory"))) {
            Thread.sleep(50); // The test's time limit fails a leak.
        }
    }

    private static final Map<String, Integer> ATTEMPTS = new ConcurrentHashMap<>();

    private static void misbehave(Event event, RunnerContext ctx) throws Exception {
        String record = (String) InputEvent.fromEvent(event).getInput();
        int attempt = ATTEMPTS.merge(record, 1, Integer::sum);
        MemorySet notes = ctx.getLongTermMemory().getMemorySet("notes", new SetOptions().infer(false));
        notes.add(record);
        ctx.sendEvent(new OutputEvent(record + " left " + notes.size()));
        switch (record) {
            case "a/throws" -> throw new IOException("no luck 🧠", new ArithmeticException("the root"));
            case "b/malformed" -> CompletableFuture.runAsync(() -> notes.add(List.of(7))).join();
            case "c/hangs" -> Thread.sleep(attempt == 1 ? Long.MAX_VALUE : 0);
            default -> {}
        }
    }

    @Test
    void aRunWaitsForAModelThatIsDown() throws Exception {
        Jobs job = new Jobs().withChat("chat", "down_at_first");
        Agent agent =
                Jobs.onInput(
                        (event, ctx) -> {
                            ChatModel chat = ctx.getChatModel("chat");
                            ctx.sendEvent(new OutputEvent(chat.chat(List.of(ChatMessage.user("hi"))).getContent()));
                        });
        assertEquals(List.of("up again"), Jobs.collect(job.from("a").apply(agent).toDataStream(String.class)));
    }

    @Test
    void aFailedRunLeavesNothingAndItsRecordGoesToTheFailureOutput() throws Exception {
        Jobs job = new Jobs().withMemory(store);
        job.agents.getConfig()
                .set(AgentConfigOptions.ERROR_HANDLING_STRATEGY, ErrorHandlingStrategy.DEAD_LETTER)
                .set(AgentConfigOptions.MAX_RETRIES, 1)
                .set(AgentConfigOptions.RUN_TIMEOUT, Duration.ofSeconds(8));
        AgentBuilder<String> agent =
                job.from("a/throws", "a/fine", "b/malformed", "c/hangs", "/").apply(Jobs.onInput(RunsTest::misbehave));
        CloseableIterator<String> outputs = agent.toDataStream(String.class).collectAsync();
        assertThrows(ConfigException.class, job.agents::execute);
        CloseableIterator<Failure<String>> failed = agent.failures().collectAsync();
        job.env.executeAsync();
        Set<String> seen = new HashSet<>();
        var reading = CompletableFuture.runAsync(() -> outputs.forEachRemaining(seen::add));
        Map<String, Failure<String>> failures = new HashMap<>();
        failed.forEachRemaining(failure -> failures.put(failure.record, failure));
        reading.join();

        assertEquals(Set.of("a/fine left 1", "c/hangs left 1"), seen);
        assertEquals(Map.of("a/throws", 2, "a/fine", 1, "b/malformed", 1, "c/hangs", 2), ATTEMPTS);
        assertEquals(Set.of("a/throws", "b/malformed", "/"), failures.keySet());
        Failure<String> thrown = failures.get("a/throws");
        assertEquals(List.of("a", "java.io.IOException: no luck 🧠"), List.of(thrown.key, thrown.error));
        assertTrue(thrown.traceback.contains("Caused by: java.lang.ArithmeticException: the root"), thrown.traceback);
        assertTrue(failures.get("/").error.contains("The key selector failed"));
    }

    @Test
    void anActionsOwnTraceLeadsTheJobsFailure() {
        Agent agent = Jobs.onInput(RunsTest::divide);
        Exception failure =
                assertThrows(Exception.class, () -> Jobs.collect(new Jobs().from("ada").apply(agent).toDataStream()));
        String expected =
                "java.lang.ArithmeticException: / by zero\n\tat io.flinkmemory.api.RunsTest.divide(RunsTest.java:";
        String trace = ExceptionUtils.stringifyException(failure);
        assertTrue(trace.contains("AgentFailure: " + expected), trace);
    }

    private static void divide(Event event, RunnerContext ctx) {
        ctx.sendEvent(new OutputEvent(1 / ctx.getActionConfig().size()));
    }
}
