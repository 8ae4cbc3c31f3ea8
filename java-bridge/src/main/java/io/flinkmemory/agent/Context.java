package io.flinkmemory.agent;

import io.flinkmemory.api.BaseLongTermMemory;
import io.flinkmemory.api.ChatMemory;
import io.flinkmemory.api.ChatMessage;
import io.flinkmemory.api.ChatModel;
import io.flinkmemory.api.ConfigException;
import io.flinkmemory.api.EmbeddingModel;
import io.flinkmemory.api.Event;
import io.flinkmemory.api.InputEvent;
import io.flinkmemory.api.InputException;
import io.flinkmemory.api.MemoryObject;
import io.flinkmemory.api.OutputEvent;
import io.flinkmemory.api.RunnerContext;
import io.flinkmemory.api.TimerEvent;
import io.flinkmemory.runtime.Secrets;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.Base64;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.util.InstantiationUtil;

/** What the actions of one run are given. Events and sensory memory stay in Java; all else is a call. */
final class Context implements RunnerContext {
    private final Program<?> program;
    private final Run run;
    private final Object key;
    private final Queue<Event> events = new ConcurrentLinkedQueue<>();
    private final Queue<String> outputs = new ConcurrentLinkedQueue<>();
    private final Map<String, Object> sensory = Collections.synchronizedMap(new LinkedHashMap<>());
    private volatile Map<String, Object> actionConfig = Map.of();

    private Context(Program<?> program, Run run, Object key) {
        this.program = program;
        this.run = run;
        this.key = key;
    }

    static <T> List<String> ofRecord(Program<T> program, Run run, String text, ClassLoader classes) throws Exception {
        T record = program.records.read(text, classes);
        return new Context(program, run, program.keyOf(record)).dispatch(new InputEvent(record));
    }

    /** {@code timer} is its name, its time, and the two parts that {@link #setTimer} gave it. */
    static List<String> ofTimer(Program<?> program, Run run, List<Object> timer, ClassLoader classes) throws Exception {
        Object key = InstantiationUtil.deserializeObject(Base64.getDecoder().decode((String) timer.get(2)), classes);
        Object payload = Values.decode(Json.read(((String) timer.get(3)).getBytes(StandardCharsets.UTF_8)));
        Event event = new TimerEvent((String) timer.get(0), (Instant) timer.get(1), payload);
        return new Context(program, run, key).dispatch(event);
    }

    /** Runs the actions, one at a time, until no event is left. Returns the outputs. */
    private List<String> dispatch(Event first) throws Exception {
        for (Event event = first; event != null; event = events.poll()) {
            for (Actions.Entry action : program.actions.entries) {
                if (action.listensTo(event)) {
                    run.checkOpen();
                    actionConfig = action.config();
                    action.function().run(event, this);
                }
            }
        }
        return List.copyOf(outputs);
    }

    @Override
    public void setTimer(String name, Duration after, Object payload) {
        setTimer(Json.map("name", name, "after", after), payload);
    }

    @Override
    public void setTimer(String name, Instant at, Object payload) {
        setTimer(Json.map("name", name, "at", at), payload);
    }

    /** A timer's run has no record to take the key from, so the timer keeps it, with its class. */
    private void setTimer(Map<String, Object> arguments, Object payload) {
        if (program.actions.entries.stream().noneMatch(action -> action.listensTo(new TimerEvent("", null, null)))) {
            throw new ConfigException("No action listens to timers. Give one @Action(listenEvents = TimerEvent.class).");
        }
        try {
            String keptKey = Base64.getEncoder().encodeToString(InstantiationUtil.serializeObject(key));
            arguments.put("payload", List.of(keptKey, Json.text(Values.encode(payload))));
        } catch (IOException notSerializable) {
            throw new InputException("A key that sets timers must be Serializable.");
        }
        run.call("timers", "set_timer", arguments);
    }

    @Override
    public boolean cancelTimer(String name) {
        return run.call("timers", "cancel_timer", Json.map("name", name));
    }

    @Override
    public void sendEvent(Event event) {
        run.checkOpen();
        if (event.getType().equals(OutputEvent.EVENT_TYPE) && program.outputs != null) {
            Object output = OutputEvent.fromEvent(event).getOutput();
            Class<?> type = program.outputs.type();
            if (output == null || !(type.isPrimitive() || type.isInstance(output))) {
                throw new InputException(
                        "This agent's outputs are of type %s, not %s."
                                .formatted(type.getName(), output == null ? "null" : output.getClass().getName()));
            }
            try {
                outputs.add(program.outputs.write(output));
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
        }
        events.add(event);
    }

    @Override
    public Object getKey() {
        return key;
    }

    @Override
    public Long getTimestamp() {
        return run.timestamp;
    }

    @Override
    public BaseLongTermMemory getLongTermMemory() {
        return new LongTermCalls(run, sensory::clear);
    }

    @Override
    public MemoryObject getShortTermMemory() {
        return new NamedValues.ShortTerm(run);
    }

    @Override
    public MemoryObject getSensoryMemory() {
        return new NamedValues.Sensory(run, sensory);
    }

    @Override
    public ChatMemory getChatMemory(String sessionId, int tokenLimit) {
        return new ChatMemory() {
            @Override
            public void putMessages(List<ChatMessage> messages) {
                call("put_messages", Json.map("messages", messages));
            }

            @Override
            public List<ChatMessage> get() {
                return call("get", Json.map());
            }

            @Override
            public void reset() {
                call("reset", Json.map());
            }

            private <T> T call(String method, Map<String, Object> arguments) {
                arguments.putAll(Json.map("session_id", sessionId, "token_limit", tokenLimit));
                return run.call("chat_memory", method, arguments);
            }
        };
    }

    @Override
    public ChatModel getChatModel(String name) {
        return (messages, options) -> {
            Map<String, Object> arguments = checked(options, List.of("schema", "tools", "max_tokens"));
            arguments.putAll(Json.map("name", name, "type", "chat_model", "messages", messages));
            return run.call("model", "chat", arguments);
        };
    }

    @Override
    public EmbeddingModel getEmbeddingModel(String name) {
        return texts -> {
            List<List<Number>> rows =
                    run.call("model", "embed", Json.map("name", name, "type", "embedding_model", "text", texts));
            return rows.stream().map(Context::vector).toList();
        };
    }

    @Override
    public Configuration getConfig() {
        return new Configuration(program.options);
    }

    @Override
    public Map<String, Object> getActionConfig() {
        return Json.cast(Secrets.filled(actionConfig));
    }

    /** A copy of a call's options, which may be null. */
    static Map<String, Object> checked(Map<String, ?> options, List<String> known) {
        Map<String, Object> copy = new LinkedHashMap<>(options == null ? Map.of() : options);
        for (String name : copy.keySet()) {
            if (!known.contains(name)) {
                throw new InputException(
                        "Unknown option '%s'. Choose from: %s.".formatted(name, String.join(", ", known)));
            }
        }
        return copy;
    }

    private static float[] vector(List<Number> row) {
        float[] vector = new float[row.size()];
        for (int i = 0; i < vector.length; i++) {
            vector[i] = row.get(i).floatValue();
        }
        return vector;
    }
}
