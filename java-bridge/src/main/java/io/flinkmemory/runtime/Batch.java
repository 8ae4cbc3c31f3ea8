package io.flinkmemory.runtime;

import java.util.ArrayList;
import java.util.List;
import org.apache.flink.util.function.RunnableWithException;

/** Rows that belong together, on their way through the operators that are chained to the one that emits them. */
final class Batch {
    private static final ThreadLocal<Batch> OPEN = new ThreadLocal<>();

    private final List<RunnableWithException> atEnd = new ArrayList<>();

    private Batch() {}

    static void of(RunnableWithException emit) throws Exception {
        Batch batch = new Batch();
        Batch outer = OPEN.get();
        OPEN.set(batch);
        try {
            emit.run();
            // What one step releases may reach another, which then asks too.
            for (int i = 0; i < batch.atEnd.size(); i++) {
                batch.atEnd.get(i).run();
            }
        } finally {
            OPEN.set(outer);
        }
    }

    static boolean isOpen() {
        return OPEN.get() != null;
    }

    static void atEnd(RunnableWithException release) {
        OPEN.get().atEnd.add(release);
    }
}
