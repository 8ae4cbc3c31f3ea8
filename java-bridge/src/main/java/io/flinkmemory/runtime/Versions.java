package io.flinkmemory.runtime;

import io.flinkmemory.api.ConfigException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Optional;
import org.apache.flink.runtime.util.EnvironmentInformation;

/** Refuses a Flink or a pemja on which an agent cannot run, before either is used. */
public final class Versions {
    /** As in {@code flink/versions.py}. */
    private static final List<String> SUPPORTED = List.of("1.20", "2.0", "2.1", "2.2", "2.3");

    private static final String PEMJA =
            "Java agents need pemja 0.5.7 or a later 0.5.x, which comes with the latest patch release of each Flink.";

    private static final String PROBE =
            """
            from importlib import metadata
            import sys
            try:
                metadata.version('flink-memory')
                print(metadata.version('pemja'))
            except metadata.PackageNotFoundError as missing:
                sys.exit('it lacks the package %s' % missing.name)
            """;

    private Versions() {}

    public static void checkFlink() {
        problemWithFlink(EnvironmentInformation.getVersion())
                .ifPresent(
                        problem -> {
                            throw new ConfigException(problem);
                        });
        try {
            Class.forName("pemja.core.PythonInterpreter", false, Versions.class.getClassLoader());
        } catch (ClassNotFoundException missing) {
            throw new ConfigException(
                    "Java agents need flink-python on the class path. Copy opt/flink-python-*.jar into Flink's lib/;"
                            + " for a local job, depend on flink-python and flink-table-api-java.");
        }
    }

    /** A TaskManager may have another Flink than the client that built the job. */
    static void checkTaskManager(String clientVersion) {
        String own = EnvironmentInformation.getVersion();
        if (!series(own).equals(series(clientVersion))) {
            throw AgentFailure.forGood(
                    "The cluster runs Flink %s, and the job was built with %s. Submit it with the cluster's version."
                            .formatted(own, clientVersion));
        }
    }

    static void checkPython(String python) {
        problemWith(python)
                .ifPresent(
                        problem -> {
                            throw AgentFailure.forGood(problem + " Check python.executable.");
                        });
    }

    static Optional<String> problemWithFlink(String version) {
        return SUPPORTED.contains(series(version))
                ? Optional.empty()
                : Optional.of("This is Flink " + version + ". Agents run on " + String.join(", ", SUPPORTED) + ".");
    }

    private static String series(String version) {
        return version.replaceFirst("^(\\d+\\.\\d+).*", "$1");
    }

    /** Why this Python cannot serve a Java agent. Another process finds out: a wrong pemja can crash the JVM. */
    public static Optional<String> problemWith(String python) {
        String problem;
        try {
            Process probe = new ProcessBuilder(python, "-c", PROBE).redirectErrorStream(true).start();
            String printed = new String(probe.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
            String last = printed.lines().reduce("it printed nothing", (earlier, later) -> later);
            if (probe.onExit().join().exitValue() != 0) {
                problem = last + ".";
            } else if (last.matches("0\\.5\\.([7-9]|[1-9]\\d+)(\\D.*)?")) {
                return Optional.empty();
            } else {
                problem = "it has pemja " + last + ". " + PEMJA;
            }
        } catch (IOException failure) {
            problem = failure.getMessage() + ".";
        }
        return Optional.of("The Python " + python + " cannot be used: " + problem);
    }
}
