package io.flinkmemory.runtime;

import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;

/** Finds out whether all the subtasks of an operator are in this process, as an embedded store needs. */
final class Neighbours implements AutoCloseable {
    private static final Duration PATIENCE = Duration.ofSeconds(30);
    private static final Map<String, Neighbours> GROUPS = new HashMap<>();

    private final String operator;
    private final Set<Integer> seen = new HashSet<>();
    private int open;

    private Neighbours(String operator) {
        this.operator = operator;
    }

    static Neighbours join(String operator, int subtask) {
        synchronized (GROUPS) {
            Neighbours group = GROUPS.computeIfAbsent(operator, Neighbours::new);
            group.seen.add(subtask);
            group.open++;
            GROUPS.notifyAll();
            return group;
        }
    }

    void requireAll(int parallelism) throws InterruptedException {
        long deadline = System.nanoTime() + PATIENCE.toNanos();
        synchronized (GROUPS) {
            while (seen.size() < parallelism) {
                if (System.nanoTime() > deadline) {
                    throw AgentFailure.forGood(
                            "An embedded store lives in one process, but this job's subtasks are in several"
                                    + " TaskManagers. Use a store on a server, or run the job"
                                    + " in one TaskManager with "
                                    + parallelism
                                    + " slots.");
                }
                GROUPS.wait(500);
            }
        }
    }

    @Override
    public void close() {
        synchronized (GROUPS) {
            if (--open == 0) {
                GROUPS.remove(operator);
            }
        }
    }
}
