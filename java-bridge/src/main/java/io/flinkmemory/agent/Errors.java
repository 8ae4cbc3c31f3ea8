package io.flinkmemory.agent;

import io.flinkmemory.api.ConfigException;
import io.flinkmemory.api.ExtractionException;
import io.flinkmemory.api.FlinkMemoryException;
import io.flinkmemory.api.InputException;
import io.flinkmemory.api.ModelException;
import io.flinkmemory.api.ModelUnavailableException;
import io.flinkmemory.api.PythonException;
import io.flinkmemory.api.ReadOnlyException;
import io.flinkmemory.api.RunClosedException;
import io.flinkmemory.api.StoreException;
import io.flinkmemory.api.StoreInUseException;
import io.flinkmemory.api.StoreUnavailableException;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.flink.util.ExceptionUtils;

/** Python's errors as Java's exceptions, and back. {@code runtime/java_values.py} is the other half. */
final class Errors {
    private record Kind<E extends FlinkMemoryException>(String python, Class<E> type, Function<String, E> maker) {}

    /** A subclass comes before its base. */
    private static final List<Kind<?>> KINDS =
            List.of(
                    new Kind<>("ConfigError", ConfigException.class, ConfigException::new),
                    new Kind<>("InputError", InputException.class, InputException::new),
                    new Kind<>("ExtractionError", ExtractionException.class, ExtractionException::new),
                    new Kind<>(
                            "ModelUnavailableError", ModelUnavailableException.class, ModelUnavailableException::new),
                    new Kind<>("ModelError", ModelException.class, ModelException::new),
                    new Kind<>("StoreInUseError", StoreInUseException.class, StoreInUseException::new),
                    new Kind<>(
                            "StoreUnavailableError", StoreUnavailableException.class, StoreUnavailableException::new),
                    new Kind<>("StoreError", StoreException.class, StoreException::new),
                    new Kind<>("ReadOnlyError", ReadOnlyException.class, ReadOnlyException::new),
                    new Kind<>("RunClosedError", RunClosedException.class, RunClosedException::new));

    private static final Pattern PLUMBING =
            Pattern.compile(
                    "(?m)^\\s+(at (io\\.flinkmemory\\.agent\\.|java\\.base/(jdk\\.internal|java\\.lang)\\.reflect\\.).*"
                            + "|at java\\.base/java\\.(util\\.concurrent\\.ThreadPoolExecutor|lang\\.Thread\\.run).*"
                            + "|\\.\\.\\. \\d+ more)\\R");

    private static final int MAX_CAUSES = 32;

    private Errors() {}

    static FlinkMemoryException fromPython(Map<String, Object> described) {
        List<Map<String, Object>> chain = Json.cast(described.get("chain"));
        PythonException cause = null;
        for (int i = chain.size() - 1; i >= 0; i--) {
            PythonException link = link(chain.get(i));
            link.initCause(cause);
            cause = link;
        }
        Object kind = described.get("kind");
        String message = kind == null ? cause.getMessage() : cause.getPythonMessage();
        FlinkMemoryException failure = new FlinkMemoryException(message);
        for (Kind<?> known : KINDS) {
            if (known.python.equals(kind)) {
                failure = known.maker.apply(message);
            }
        }
        failure.initCause(cause);
        return failure;
    }

    private static PythonException link(Map<String, Object> link) {
        var exception =
                new PythonException(
                        (String) link.get("type"), (String) link.get("message"), (Boolean) link.get("printable"));
        exception.setStackTrace(
                Json.<List<List<Object>>>cast(link.get("frames")).stream()
                        .map(f -> new StackTraceElement(
                                "python", (String) f.get(0), (String) f.get(1), (Integer) f.get(2)))
                        .toArray(StackTraceElement[]::new));
        return exception;
    }

    /** The Python error that decides whether a run is tried again. Java code wraps freely, so causes count. */
    static String kindOf(Throwable failure) {
        return Stream.iterate(failure, Objects::nonNull, Throwable::getCause)
                .limit(MAX_CAUSES)
                .flatMap(link -> KINDS.stream().filter(kind -> kind.type.isInstance(link)))
                .map(Kind::python)
                .findFirst()
                .orElse(null);
    }

    /** A stack trace without our own frames, and without the class's name that starts it. */
    static String traceOf(Throwable failure) {
        String trace = PLUMBING.matcher(ExceptionUtils.stringifyException(failure)).replaceAll("");
        return trace.replaceFirst("^" + Pattern.quote(failure.getClass().getName()) + "(: )?", "").stripTrailing();
    }
}
