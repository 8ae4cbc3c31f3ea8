import io.flinkmemory.api.Action;
import io.flinkmemory.api.AgentsExecutionEnvironment;
import io.flinkmemory.api.Fact;
import io.flinkmemory.api.InputEvent;
import io.flinkmemory.api.MemorySet;
import io.flinkmemory.api.OutputEvent;
import io.flinkmemory.api.RunnerContext;
import io.flinkmemory.api.SetOptions;
import io.flinkmemory.api.TimerEvent;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Prints changes, facts and a timer's output. Arguments: the job file, and the Python to run it. */
public class Streams {
    private static final long START = Instant.parse("2021-01-01T00:00:00Z").toEpochMilli();

    @Action(listenEvents = InputEvent.class)
    static void hear(InputEvent event, RunnerContext ctx) {
        MemorySet profile =
                ctx.getLongTermMemory()
                        .getMemorySet("profile", new SetOptions().extractAfter(Duration.ofMinutes(5), null));
        profile.add(new Fact("city", (String) event.getInput()));
        profile.add("My cat likes " + event.getInput() + ".");
        ctx.setTimer("silence", Duration.ofDays(3), event.getInput());
    }

    @Action(listenEvents = TimerEvent.class)
    static void remind(TimerEvent event, RunnerContext ctx) {
        ctx.sendEvent(new OutputEvent(event.getName() + " " + event.getPayload() + " " + event.getTime()));
    }

    public static void main(String[] args) throws Exception {
        Configuration flink = Configuration.fromMap(Map.of("python.executable", args[1]));
        StreamExecutionEnvironment env = StreamExecutionEnvironment.createLocalEnvironment(1, flink);
        var times = WatermarkStrategy.<String>forMonotonousTimestamps();
        DataStream<String> cities =
                env.fromData("Porto", "Graz")
                        .assignTimestampsAndWatermarks(
                                times.withTimestampAssigner((city, none) -> START + (city.equals("Graz") ? 1000 : 0)));
        AgentsExecutionEnvironment agents = AgentsExecutionEnvironment.getExecutionEnvironment(env);
        var agent = agents.loadYaml(args[0]).fromDataStream(cities, city -> "ada").apply(Streams.class);
        agent.toDataStream(String.class).map(output -> "o " + output).print();
        agent.changes()
                .map(c -> "c " + c.attribute + " " + c.value + " " + c.previousValue + " " + c.cause)
                .print();
        agent.facts().map(row -> "f " + row.getKind().shortString() + " " + row.getField("value")).print();
        agents.execute();
    }
}
