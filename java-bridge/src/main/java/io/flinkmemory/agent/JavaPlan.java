package io.flinkmemory.agent;

import io.flinkmemory.api.AgentConfigOptions;
import io.flinkmemory.api.ConfigException;
import io.flinkmemory.api.LongTermMemoryOptions;
import io.flinkmemory.api.ResourceDescriptor;
import io.flinkmemory.api.ResourceType;
import io.flinkmemory.runtime.Versions;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.python.PythonOptions;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.slf4j.LoggerFactory;

/** An agent's resources and options, as the JSON that {@code runtime/java_plan.py} checks and loads. */
public final class JavaPlan {
    /** The version of the plan, and of the messages between Java and Python. */
    private static final int FORMAT = 1;

    private static final String FLINK_PREFIX = "agent.";
    private static final String RESOLVE =
            """
            from flink_memory.flink import preflight
            from flink_memory.runtime import java_plan
            java_plan.main(lambda plan: preflight.local_job(plan).downloads)
            """;

    /** A declared resource. */
    public record Resource(String name, ResourceType type, ResourceDescriptor descriptor) {
        public Resource {
            if (name == null || type == null || descriptor == null) {
                throw new ConfigException("A resource needs a name, a type and a descriptor.");
            }
        }

        Map<String, Object> json() {
            return Json.map(
                    "type", type.name().toLowerCase(Locale.ROOT),
                    "name", name,
                    "clazz", descriptor.getClazz(),
                    "arguments", descriptor.getArguments());
        }
    }

    private final Map<String, Object> json;

    private JavaPlan(Map<String, Object> json) {
        this.json = json;
    }

    /**
     * Has this machine's Python check the plan, and read the job files. A job for a cluster that has no job
     * file can do without: its subtasks make the same checks as they start.
     */
    public static JavaPlan of(
            StreamExecutionEnvironment env,
            String name,
            Configuration options,
            List<Resource> resources,
            List<Path> files,
            String declared) {
        Configuration flink = PythonSetup.configOf(env);
        boolean local = PythonSetup.isLocal(flink);
        Map<String, Object> given =
                Json.map(
                        "format", FORMAT,
                        "name", name,
                        "local", local,
                        "flink", agentOptions(flink),
                        "config", options.toMap(),
                        "resources", resources.stream().map(Resource::json).toList(),
                        "files", files.stream().map(Path::toString).toList(),
                        "declared", declared,
                        "python_paths", PythonSetup.importPaths(flink));
        String python = PythonSetup.clientExecutable(flink);
        Optional<String> problem = Versions.problemWith(python);
        if (problem.isEmpty()) {
            Map<String, Object> resolved = resolve(python, given);
            if (local) {
                flink.set(PythonOptions.PYTHON_EXECUTABLE, (String) resolved.get("python"));
            }
            Json.<List<String>>cast(resolved.get("downloads"))
                    .forEach(download -> System.err.println("flink-memory will download " + download));
            return new JavaPlan(resolved);
        }
        if (local || !files.isEmpty() || declared != null) {
            throw new ConfigException(
                    "%s Set %s to a Python with flink-memory, or activate its virtual environment."
                            .formatted(problem.get(), local ? "python.executable" : "python.client.executable"));
        }
        LoggerFactory.getLogger(JavaPlan.class).info("{} The plan will be checked when the job starts.", problem.get());
        return new JavaPlan(given);
    }

    private static Map<String, Object> agentOptions(Configuration flink) {
        Map<String, Object> options = new LinkedHashMap<>();
        flink.toMap().forEach(
                (key, value) -> {
                    if (key.startsWith(FLINK_PREFIX)) {
                        options.put(key.substring(FLINK_PREFIX.length()), value);
                    }
                });
        return options;
    }

    private static Map<String, Object> resolve(String python, Map<String, Object> given) {
        try {
            Process process =
                    new ProcessBuilder(python, "-c", RESOLVE).redirectError(ProcessBuilder.Redirect.INHERIT).start();
            try (OutputStream in = process.getOutputStream()) {
                in.write(Json.write(given));
            }
            Map<String, Map<String, Object>> reply = Json.read(process.getInputStream().readAllBytes());
            if (reply.containsKey("error")) {
                throw Errors.fromPython(reply.get("error"));
            }
            return reply.get("plan");
        } catch (IOException | UncheckedIOException failure) {
            throw new ConfigException("The Python " + python + " failed to check the plan. Its output is above.");
        }
    }

    /** The actions of the job file's agent. */
    public List<Actions.Entry> declaredActions() {
        return Json.<List<Map<String, Object>>>cast(json.get("actions")).stream()
                .map(
                        action ->
                                new Actions.Entry(
                                        (String) action.get("name"),
                                        List.of(),
                                        Json.cast(action.get("listen_to")),
                                        Actions.named((String) action.get("function")),
                                        Collections.unmodifiableMap(Json.cast(action.get("config")))))
                .toList();
    }

    public boolean hasMemory() {
        return options().keySet().stream().anyMatch(key -> key.startsWith("long-term-memory."));
    }

    /** Null if it is not set. */
    public String job() {
        return options().getOptional(AgentConfigOptions.JOB_IDENTIFIER).orElse(name());
    }

    boolean hasDeadLetters() {
        return options().getString(AgentConfigOptions.ERROR_HANDLING_STRATEGY.key(), "").matches("(?i)dead.letter");
    }

    String name() {
        return (String) json.get("name");
    }

    /** Lists and maps are JSON, which Flink reads as YAML. */
    Configuration options() {
        Configuration options = new Configuration();
        for (String layer : List.of("flink", "config")) {
            Json.<Map<String, Object>>cast(json.getOrDefault(layer, Map.of()))
                    .forEach((key, value) -> options.setString(
                            key, value instanceof String text ? text : Json.text(value)));
        }
        // Flink finds an enum's constant by its name alone, and a job file spells it with hyphens.
        for (var choice : List.of(AgentConfigOptions.ERROR_HANDLING_STRATEGY, LongTermMemoryOptions.BACKEND)) {
            if (options.contains(choice)) {
                options.setString(choice.key(), options.getString(choice.key(), "").replace('-', '_'));
            }
        }
        return options;
    }

    byte[] bytes() {
        return Json.write(json);
    }
}
