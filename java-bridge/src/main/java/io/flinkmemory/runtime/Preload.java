package io.flinkmemory.runtime;

import org.slf4j.LoggerFactory;
import pemja.core.PythonInterpreterConfig;

/** Loads a local job's models into this JVM's Python while Flink is still starting. Users do not call it. */
public final class Preload {
    private Preload() {}

    /**
     * Returns at once. A failure is left for the job's own subtasks to meet and to explain.
     *
     * @param executable the Python that the job's subtasks will embed
     * @param models as {@code runtime/preload.py} reads them
     */
    public static void start(String executable, byte[] models) {
        Thread thread = new Thread(() -> load(executable, models), "flink-memory-preload");
        thread.setDaemon(true);
        thread.start();
    }

    private static void load(String executable, byte[] models) {
        try {
            var given = PythonInterpreterConfig.newBuilder().setPythonExec(executable).build();
            try (Interpreter python = new Interpreter(PythonInstallation.complete(given), 0)) {
                python.call("preload", models);
            }
        } catch (InterruptedException | RuntimeException | LinkageError failure) {
            LoggerFactory.getLogger(Preload.class).debug("The models were not loaded ahead of the job.", failure);
        }
    }
}
