import io.flinkmemory.api.Action;
import io.flinkmemory.api.Agent;
import io.flinkmemory.api.AgentsExecutionEnvironment;
import io.flinkmemory.api.InputEvent;
import io.flinkmemory.api.MemorySet;
import io.flinkmemory.api.MemorySetItem;
import io.flinkmemory.api.OutputEvent;
import io.flinkmemory.api.ResourceDescriptor;
import io.flinkmemory.api.ResourceType;
import io.flinkmemory.api.RunnerContext;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.CloseableIterator;

/**
 * The example assistant in Java: `make demo-java`. It takes its models and its set from a job file, learns from
 * each message, and prints what it recalls for the last one.
 *
 * <p>Arguments: the job file, the conversations as JSON Lines, and a folder for the store.
 */
public class Assistant extends Agent {
    public record Message(String user, long time, String session, String text) {}

    public record Turn(Message message, String recalled, String learned) {}

    @Action(listenEvents = InputEvent.class)
    public static void remember(InputEvent event, RunnerContext ctx) {
        Message message = (Message) event.getInput();
        MemorySet profile = ctx.getLongTermMemory().getMemorySet("profile");

        // These are the lines that an assistant would put in its prompt before it replies.
        String recalled = profile.context(message.text(), 150);
        List<String> ids = profile.add(List.of(message.text()), List.of(Map.of("session", message.session())));

        String learned = profile.get(ids).stream().map(MemorySetItem::getValue).collect(Collectors.joining("; "));
        ctx.sendEvent(new OutputEvent(new Turn(message, recalled, learned)));
    }

    public static void main(String[] args) throws Exception {
        List<Message> messages = read(Path.of(args[1]));
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
        env.setParallelism(2).enableCheckpointing(5000);
        env.configure(Configuration.fromMap(Map.of("restart-strategy.type", "none")));

        AgentsExecutionEnvironment agents = AgentsExecutionEnvironment.getExecutionEnvironment(env);
        agents.loadYaml(args[0]);
        agents.addResource("store", ResourceType.VECTOR_STORE, ResourceDescriptor.of("qdrant").with("path", args[2]));

        DataStream<Message> input =
                env.fromData(messages)
                        .assignTimestampsAndWatermarks(
                                WatermarkStrategy.<Message>forMonotonousTimestamps()
                                        .withTimestampAssigner((message, none) -> message.time()));
        DataStream<Turn> turns =
                agents.fromDataStream(input, Message::user).apply(new Assistant()).toDataStream(Turn.class);

        System.err.println("Starting Flink and loading the models.");
        List<Turn> seen = new ArrayList<>();
        try (CloseableIterator<Turn> results = turns.executeAndCollect("assistant")) {
            while (results.hasNext()) {
                Turn turn = results.next();
                seen.add(turn);
                Message said = turn.message();
                System.out.printf("day %3d  %-6s %s%n", day(said, messages), said.user(), said.text());
                if (!turn.learned().isEmpty()) {
                    System.out.printf("%16slearned %s%n", "", turn.learned());
                }
            }
        }
        Turn last = Collections.max(seen, Comparator.comparingLong(turn -> turn.message().time()));
        System.out.printf(
                "%nOn day %d, %s says \"%s\" The assistant recalls:%n%s%n",
                day(last.message(), messages), last.message().user(), last.message().text(), last.recalled());
    }

    /** The first message is on day 1. */
    private static long day(Message message, List<Message> messages) {
        long length = Duration.ofDays(1).toMillis();
        return message.time() / length - messages.get(0).time() / length + 1;
    }

    private static List<Message> read(Path file) throws IOException {
        return new ObjectMapper()
                .readerFor(JsonNode.class).<JsonNode>readValues(file.toFile()).readAll().stream()
                        .map(
                                line ->
                                        new Message(
                                                line.get("user").asText(),
                                                Instant.parse(line.get("time").asText()).toEpochMilli(),
                                                line.get("session").asText(),
                                                line.get("text").asText()))
                        .toList();
    }
}
