import io.flinkmemory.api.Action;
import io.flinkmemory.api.AddOptions;
import io.flinkmemory.api.AgentsExecutionEnvironment;
import io.flinkmemory.api.Fact;
import io.flinkmemory.api.InputEvent;
import io.flinkmemory.api.MemorySet;
import io.flinkmemory.api.MemorySetItem;
import io.flinkmemory.api.OutputEvent;
import io.flinkmemory.api.RunnerContext;
import java.io.IOException;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Prints what each key's set holds, then adds to it. Arguments: the job file, and the Python to run it. */
public class Exchange {
    private static final List<Object> KEYS =
            List.of("🧠 ada", 1, "1", true, new byte[] {0, -1}, new UUID(1, 2), Tuple2.of("a\"\n", 7L));

    @Action(listenEvents = InputEvent.class)
    static void exchange(InputEvent event, RunnerContext ctx) throws IOException {
        MemorySet profile = ctx.getLongTermMemory().getMemorySet("profile");
        for (MemorySetItem item : profile.get()) {
            Object seen =
                    List.of(event.getInput(), item.getValue(), item.getAdditionalMetadata(), "" + item.getValidFrom());
            ctx.sendEvent(new OutputEvent(new ObjectMapper().writeValueAsBytes(seen)));
        }
        profile.addWith(
                List.of(new Fact("java", "𠮷 " + event.getInput())),
                new AddOptions()
                        .metadata(Map.of("nested", Map.of("list", Arrays.asList(null, 1.5, "🧠"))))
                        .at(Instant.parse("2021-03-10T01:02:03.000456Z")));
    }

    public static void main(String[] args) throws Exception {
        Configuration flink = Configuration.fromMap(Map.of("python.executable", args[1]));
        StreamExecutionEnvironment env = StreamExecutionEnvironment.createLocalEnvironment(2, flink);
        DataStream<byte[]> lines =
                AgentsExecutionEnvironment.getExecutionEnvironment(env)
                        .loadYaml(args[0])
                        .fromDataStream(env.fromSequence(0, KEYS.size() - 1), n -> KEYS.get(n.intValue()))
                        .apply(Exchange.class)
                        .toDataStream(byte[].class);
        for (byte[] line : lines.executeAndCollect(100)) {
            System.out.writeBytes(line);
            System.out.println();
        }
    }
}
