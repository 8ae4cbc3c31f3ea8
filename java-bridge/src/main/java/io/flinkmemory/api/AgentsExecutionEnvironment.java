package io.flinkmemory.api;

import io.flinkmemory.agent.JavaPlan;
import io.flinkmemory.agent.PythonSetup;
import io.flinkmemory.runtime.Alignment;
import io.flinkmemory.runtime.SqlGraph;
import io.flinkmemory.runtime.Versions;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.flink.api.common.JobExecutionResult;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * Holds options and resources for the agents of one job.
 *
 * <pre>{@code
 * AgentsExecutionEnvironment agents = AgentsExecutionEnvironment.getExecutionEnvironment(env);
 * agents.loadYaml("conf/assistant.yaml");
 * agents.fromDataStream(messages, Message::user).apply(new Assistant()).toDataStream(String.class).print();
 * agents.execute();
 * }</pre>
 */
public final class AgentsExecutionEnvironment {
    private final StreamExecutionEnvironment env;
    private final Configuration config = new Configuration();
    private final List<AgentBuilder<?>> builders = new ArrayList<>();
    final List<JavaPlan.Resource> resources = new ArrayList<>();
    final List<Path> files = new ArrayList<>();
    private final Set<String> writers = new HashSet<>();

    private AgentsExecutionEnvironment(StreamExecutionEnvironment env) {
        this.env = env;
    }

    /**
     * Makes the environment for one job's agents, on Flink's default environment.
     *
     * @return a new environment, with no options or resources yet
     * @throws ConfigException if this Flink cannot run agents
     */
    public static AgentsExecutionEnvironment getExecutionEnvironment() {
        return getExecutionEnvironment(StreamExecutionEnvironment.getExecutionEnvironment());
    }

    /**
     * Makes the environment for one job's agents.
     *
     * @param env the job's environment
     * @return a new environment, with no options or resources yet
     * @throws ConfigException if this Flink cannot run agents
     */
    public static AgentsExecutionEnvironment getExecutionEnvironment(StreamExecutionEnvironment env) {
        Versions.checkFlink();
        return new AgentsExecutionEnvironment(env);
    }

    /** {@return the Flink environment that the agents run on} */
    public StreamExecutionEnvironment getStreamExecutionEnvironment() {
        return env;
    }

    /**
     * Gets the agents' options: {@link AgentConfigOptions}, {@link LongTermMemoryOptions} and keys of your own. They
     * win over those of a job file, and over the {@code agent.*} keys of Flink's configuration.
     *
     * @return the options that are set in code, to read or to change
     */
    public Configuration getConfig() {
        return config;
    }

    /**
     * Declares a resource that every agent can name. It wins over a job file's of the same name.
     *
     * @param name the name by which options and actions find it
     * @param type the kind of resource
     * @param descriptor how to build it
     * @return this environment
     */
    public AgentsExecutionEnvironment addResource(String name, ResourceType type, ResourceDescriptor descriptor) {
        resources.add(new JavaPlan.Resource(name, type, descriptor));
        return this;
    }

    /**
     * Takes the agents, resources and {@code agent:} options of a job file. Python on this machine reads it, when an
     * agent's outputs are first taken.
     *
     * @param file the job file
     * @return this environment
     * @throws ConfigException if there is no such file
     */
    public AgentsExecutionEnvironment loadYaml(Path file) {
        if (!Files.isRegularFile(file)) {
            throw new ConfigException("There is no job file " + file.toAbsolutePath() + ".");
        }
        files.add(file.toAbsolutePath());
        return this;
    }

    /**
     * Takes the agents, resources and {@code agent:} options of a job file, as {@link #loadYaml(Path)} does.
     *
     * @param file the job file's path
     * @return this environment
     * @throws ConfigException if there is no such file
     */
    public AgentsExecutionEnvironment loadYaml(String file) {
        return loadYaml(Path.of(file));
    }

    /**
     * Ships a Python module, or a folder of them, for resources to name. It is added to {@code python.files}.
     *
     * @param file the module or the folder
     * @return this environment
     * @throws ConfigException if there is no such file or folder
     */
    public AgentsExecutionEnvironment addPythonFile(Path file) {
        PythonSetup.addFile(env, file);
        return this;
    }

    /**
     * Uses a stream as an agent's input.
     *
     * @param <T> the type of the records
     * @param <K> the type of the keys
     * @param input the records. A record's timestamp is the event time of what the agent remembers
     * @param keySelector says whose memory a record belongs to: a String, a whole number, a Boolean, a {@code byte[]},
     *     a UUID, or a Tuple, List or Row of those
     * @return a builder, on which to call {@code apply}
     * @throws ConfigException if the stream belongs to another Flink environment
     */
    public <T, K> AgentBuilder<T> fromDataStream(DataStream<T> input, KeySelector<T, K> keySelector) {
        if (input.getExecutionEnvironment() != env) {
            throw new ConfigException(
                    "This stream belongs to another environment. Pass that one to getExecutionEnvironment(env).");
        }
        AgentBuilder<T> builder = new AgentBuilder<>(this, input, env.clean(keySelector));
        builders.add(builder);
        return builder;
    }

    /**
     * Uses a keyed stream as an agent's input. Its key says whose memory a record belongs to.
     *
     * @param <T> the type of the records
     * @param <K> the type of the keys
     * @param input the records
     * @return a builder, on which to call {@code apply}
     * @throws ConfigException if the stream belongs to another Flink environment
     */
    public <T, K> AgentBuilder<T> fromDataStream(KeyedStream<T, K> input) {
        return fromDataStream(input, input.getKeySelector());
    }

    /**
     * Runs the job to its end.
     *
     * @return Flink's result of the job
     * @throws ConfigException if an agent is missing or wrong, or uses {@link ErrorHandlingStrategy#DEAD_LETTER} and
     *     nothing takes its {@link AgentBuilder#failures()}
     * @throws Exception if the job fails
     */
    public JobExecutionResult execute() throws Exception {
        return execute(null);
    }

    /**
     * Runs the job to its end, under a name.
     *
     * @param jobName the name that Flink shows for the job. It is not the job identifier
     * @return Flink's result of the job
     * @throws ConfigException if an agent is missing or wrong, or uses {@link ErrorHandlingStrategy#DEAD_LETTER} and
     *     nothing takes its {@link AgentBuilder#failures()}
     * @throws Exception if the job fails
     */
    public JobExecutionResult execute(String jobName) throws Exception {
        builders.forEach(AgentBuilder::finish);
        builders.clear();
        writers.clear();
        Alignment.choose(env);
        return SqlGraph.execute(env, jobName);
    }

    void claim(String identifier) {
        if (!writers.add(identifier)) {
            throw new ConfigException(
                    "Two agents of one job need two job identifiers, because a key's memory has one writer."
                            + " Set AgentConfigOptions.JOB_IDENTIFIER anew before the second agent's toDataStream().");
        }
    }
}
