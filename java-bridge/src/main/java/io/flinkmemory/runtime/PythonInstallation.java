package io.flinkmemory.runtime;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import pemja.core.PythonInterpreterConfig;

/** Asks the Python executable where it lives. Embedded, it would not find its virtual environment. */
final class PythonInstallation {
    private static final String PROBE =
            """
            import importlib.util, os, sys
            print(sys.base_prefix)
            pemja = importlib.util.find_spec('pemja') or sys.exit('it lacks the package apache-flink')
            print(os.path.dirname(os.path.dirname(pemja.origin)))
            """;

    private PythonInstallation() {}

    static PythonInterpreterConfig complete(PythonInterpreterConfig given) throws InterruptedException {
        List<String> places = probe(given.getPythonExec());
        var builder =
                PythonInterpreterConfig.newBuilder()
                        .setExcType(given.getExecType())
                        .setPythonExec(given.getPythonExec())
                        .addPythonPaths(given.getPaths())
                        .addPythonPaths(places.get(1));
        try {
            builder.setPythonHome(given.getPythonHome() == null ? places.get(0) : given.getPythonHome());
        } catch (NoSuchMethodError beforePemja05) {
            // Python then starts from PYTHONHOME, or from where it was built to be installed.
        }
        return builder.build();
    }

    private static List<String> probe(String executable) throws InterruptedException {
        String problem;
        try {
            Process python = new ProcessBuilder(executable, "-c", PROBE).redirectErrorStream(true).start();
            List<String> lines =
                    new String(python.getInputStream().readAllBytes(), StandardCharsets.UTF_8).lines().toList();
            if (python.waitFor() == 0) {
                return lines.subList(lines.size() - 2, lines.size());
            }
            problem = lines.isEmpty() ? "it printed nothing" : lines.get(lines.size() - 1);
        } catch (IOException failure) {
            problem = failure.getMessage();
        }
        throw Interpreter.unusable(executable, problem);
    }
}
