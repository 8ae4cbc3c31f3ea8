package io.flinkmemory.runtime;

import java.io.IOException;
import java.io.ObjectOutputStream;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ExecutionOptions;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.operators.AbstractStreamOperatorFactory;
import org.apache.flink.streaming.api.operators.ChainingStrategy;
import org.apache.flink.streaming.api.operators.OneInputStreamOperatorFactory;
import org.apache.flink.streaming.api.operators.StreamOperator;
import org.apache.flink.streaming.api.operators.StreamOperatorParameters;
import org.apache.flink.types.Row;
import org.apache.flink.util.OutputTag;

/** An agent in a job's graph. The Python and Java environments build jobs with it; users do not. */
public final class AgentStream {
    /** A canonical key, and a record's bytes. */
    public static final TypeInformation<Row> RECORD_TYPE = Types.ROW(Types.STRING, Types.PRIMITIVE_ARRAY(Types.BYTE));

    static final String FAILURES = "failures";

    static final OutputTag<byte[]> CHANGES =
            new OutputTag<>("changes", PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO);

    /** What {@link CurrentFacts} reads: the rows of one run at a time. */
    static final OutputTag<byte[]> FACTS =
            new OutputTag<>("facts", PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO);

    private final AgentSpec spec;
    private final String uid;
    private DataStream<Row> facts;
    private final SingleOutputStreamOperator<byte[]> outputs;
    private final OutputTag<byte[]> failures;
    private final Factory factory;

    /**
     * Adds an agent to a job.
     *
     * @param records rows of {@link #RECORD_TYPE}
     * @param launch the plan, as {@code runtime/launch.py} writes it
     * @param name the operator's name
     * @param uid what a savepoint knows the operator by
     * @param outputType how Flink is to see the bytes of outputs and failures
     */
    public AgentStream(
            DataStream<Row> records, byte[] launch, String name, String uid, TypeInformation<byte[]> outputType) {
        this(records, launch, null, name, uid, outputType);
    }

    /**
     * Adds a Java agent to a job. Its outputs and failures are JSON.
     *
     * @param records rows of {@link #RECORD_TYPE}
     * @param plan as {@code runtime/java_plan.py} reads it
     * @param java the actions
     * @param name the operator's name
     * @param uid what a savepoint knows the operator by
     * @return the agent
     */
    public static AgentStream ofJava(
            DataStream<Row> records, byte[] plan, Channel.PeerFactory java, String name, String uid) {
        return new AgentStream(records, plan, java, name, uid, PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO);
    }

    private AgentStream(
            DataStream<Row> records,
            byte[] launch,
            Channel.PeerFactory java,
            String name,
            String uid,
            TypeInformation<byte[]> outputType) {
        Configuration config = (Configuration) records.getExecutionEnvironment().getConfiguration();
        if (config.get(ExecutionOptions.RUNTIME_MODE) == RuntimeExecutionMode.BATCH) {
            throw new AgentFailure(JobChecks.NO_BATCH);
        }
        Defaults.fillIn(config);
        failures = new OutputTag<>(FAILURES, outputType);
        spec = new AgentSpec(launch, java, config);
        spec.endless = Checkpoints.setDefaults(records);
        this.uid = uid;
        factory = new Factory(spec, failures);
        outputs =
                records.keyBy(row -> row.<String>getFieldAs(0), Types.STRING)
                        .transform(name, outputType, factory)
                        .uid(uid);
        Alignment.choose(records.getExecutionEnvironment());
    }

    /**
     * The agent's outputs.
     *
     * @return a stream whose elements carry their record's timestamp
     */
    public SingleOutputStreamOperator<byte[]> outputs() {
        return outputs;
    }

    /**
     * The failure output.
     *
     * @return the records whose runs failed, each with its cause
     */
    public DataStream<byte[]> failures() {
        factory.refusal = null;
        spec.failuresAreRead = true;
        return unreadFailures();
    }

    /**
     * The failure output, for a sink that drops it.
     *
     * @return as {@link #failures} does
     */
    public DataStream<byte[]> unreadFailures() {
        return outputs.getSideOutput(failures);
    }

    /**
     * Refuses the job, however it is started, unless {@link #failures} is called before that.
     *
     * @param refusal the error's message
     */
    public void requireFailures(String refusal) {
        factory.refusal = refusal;
    }

    /**
     * The JSON outputs that were sent to one sink, as {@code runtime/formats/payloads.py} marks them.
     *
     * @param sink the sink's name, or null for the outputs that name none
     * @return those outputs, without the name
     */
    public DataStream<byte[]> outputsFor(String sink) {
        byte[] mark = (sink == null ? "" : "\0" + sink + "\0").getBytes(StandardCharsets.UTF_8);
        return outputs.filter(
                        json -> mark.length == 0
                                ? json[0] != 0
                                : Arrays.equals(json, 0, Math.min(mark.length, json.length), mark, 0, mark.length))
                .name("for " + (sink == null ? "the sink" : sink))
                .map(json -> Arrays.copyOfRange(json, mark.length, json.length), outputs.getType())
                .name("outputs");
    }

    /**
     * The change feed, which this call switches on.
     *
     * @return its rows as JSON, in order for each key
     */
    public DataStream<byte[]> changes() {
        spec.hasFeed = true;
        return outputs.getSideOutput(CHANGES);
    }

    /**
     * The current facts, folded from the change feed.
     *
     * @return a changelog, in which an update retracts the old row
     */
    public DataStream<Row> facts() {
        if (facts == null) {
            spec.hasFeed = spec.hasView = true;
            facts =
                    outputs.getSideOutput(FACTS)
                            .keyBy(CurrentFacts::keyOf, Types.STRING)
                            .process(new CurrentFacts(), CurrentFacts.TYPE)
                            .name(CurrentFacts.NAME)
                            .uid(uid + ".facts");
        }
        return facts;
    }

    /**
     * Decodes JSON outputs.
     *
     * @param json outputs or failures of an agent that writes JSON
     * @return the same, as text
     */
    public static DataStream<String> asText(DataStream<byte[]> json) {
        return json.map(bytes -> new String(bytes, StandardCharsets.UTF_8), Types.STRING).name("to text");
    }

    static final class Factory extends AbstractStreamOperatorFactory<byte[]>
            implements OneInputStreamOperatorFactory<Row, byte[]> {
        private static final long serialVersionUID = 1L;

        private final AgentSpec spec;
        private final OutputTag<byte[]> failures;
        private transient String refusal;

        Factory(AgentSpec spec, OutputTag<byte[]> failures) {
            this.spec = spec;
            this.failures = failures;
            setChainingStrategy(ChainingStrategy.HEAD);
        }

        private void writeObject(ObjectOutputStream out) throws IOException {
            if (refusal != null) {
                throw new AgentFailure(refusal);
            }
            out.defaultWriteObject();
        }

        @Override
        @SuppressWarnings("unchecked")
        public <T extends StreamOperator<byte[]>> T createStreamOperator(StreamOperatorParameters<byte[]> parameters) {
            Versions.checkTaskManager(spec.flinkVersion);
            return (T) new AgentOperator(parameters, spec, failures);
        }

        @Override
        @SuppressWarnings("rawtypes")
        public Class<? extends StreamOperator> getStreamOperatorClass(ClassLoader classLoader) {
            return AgentOperator.class;
        }
    }
}
