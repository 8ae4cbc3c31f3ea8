package io.flinkmemory.api;

import io.flinkmemory.agent.Actions;
import io.flinkmemory.agent.JavaAgentJob;
import io.flinkmemory.agent.JavaPlan;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.types.Row;

/**
 * One agent's place in a job: its input, then {@code apply}, then its outputs. The options are read, and the agent is
 * checked, at the first call of {@code toDataStream} or {@code failures}.
 *
 * <pre>{@code
 * agents.getConfig().set(AgentConfigOptions.ERROR_HANDLING_STRATEGY, ErrorHandlingStrategy.DEAD_LETTER);
 * AgentBuilder<Message> assistant = agents.fromDataStream(messages, Message::user).apply(new Assistant());
 * assistant.toDataStream(String.class).print();
 * assistant.failures().print("failed");
 * }</pre>
 *
 * @param <T> the type of the input
 */
public final class AgentBuilder<T> {
    private final AgentsExecutionEnvironment agents;
    private final DataStream<T> input;
    private final KeySelector<T, ?> keySelector;
    private Object agent;
    private String declared;
    private String uid;
    private JavaAgentJob<T> job;

    AgentBuilder(AgentsExecutionEnvironment agents, DataStream<T> input, KeySelector<T, ?> keySelector) {
        this.agents = agents;
        this.input = input;
        this.keySelector = keySelector;
    }

    /**
     * Chooses the agent that runs on this input. If the job files have one agent, its resources and options apply.
     *
     * @param agent an {@link Agent}, or any object or class with {@link Action} methods
     * @return this builder
     * @throws ConfigException if the input has an agent already
     */
    public AgentBuilder<T> apply(Object agent) {
        return agent instanceof String name ? apply(name) : apply(null, Objects.requireNonNull(agent, "agent"));
    }

    /**
     * Runs a job file's agent, whose actions name Java methods: {@code function: "com.acme.Support:reply"}.
     *
     * @param name the agent's name in a file given to {@link AgentsExecutionEnvironment#loadYaml(String)}
     * @return this builder
     * @throws ConfigException if the input has an agent already
     */
    public AgentBuilder<T> apply(String name) {
        return apply(Objects.requireNonNull(name, "name"), null);
    }

    /**
     * Runs an object's actions, with the resources and options of a job file's agent.
     *
     * @param name the agent's name in a file given to {@link AgentsExecutionEnvironment#loadYaml(String)}
     * @param agent an {@link Agent}, or any object or class with {@link Action} methods
     * @return this builder
     * @throws ConfigException if the input has an agent already
     */
    public AgentBuilder<T> apply(String name, Object agent) {
        if (this.agent != null || declared != null) {
            throw new ConfigException("This input has an agent already. Call fromDataStream() again for another.");
        }
        this.declared = name;
        this.agent = agent;
        return this;
    }

    /**
     * Sets the operator's id, by which a savepoint finds the agent's state.
     *
     * @param uid the id. The default is made from the job identifier, or without one from the agent's name
     * @return this builder
     * @throws ConfigException if the outputs or the failures have been taken already
     */
    public AgentBuilder<T> uid(String uid) {
        if (job != null) {
            throw new ConfigException("Call uid() before toDataStream() and failures().");
        }
        this.uid = uid;
        return this;
    }

    /**
     * Takes the outputs as objects of any class, serialised with Kryo.
     *
     * @return the value of each {@link OutputEvent}, with the timestamp of the record that caused it
     * @throws ConfigException if there is no agent; if the agent, an option or a resource is wrong; if another agent
     *     has the same job identifier; or if the outputs have been taken as another type
     */
    public DataStream<Object> toDataStream() {
        return toDataStream(Types.GENERIC(Object.class));
    }

    /**
     * Takes the outputs, which are all of one class.
     *
     * @param <O> the type of the outputs
     * @param type their class. An output of another class fails its run
     * @return the value of each {@link OutputEvent}, with the timestamp of the record that caused it
     * @throws ConfigException if there is no agent; if the agent, an option or a resource is wrong; if another agent
     *     has the same job identifier; or if the outputs have been taken as another type
     */
    public <O> DataStream<O> toDataStream(Class<O> type) {
        return toDataStream(TypeInformation.of(type));
    }

    /**
     * Takes the outputs, which are all of one type.
     *
     * @param <O> the type of the outputs
     * @param type how Flink serialises them. An output of another class fails its run
     * @return the value of each {@link OutputEvent}, with the timestamp of the record that caused it
     * @throws ConfigException if there is no agent; if the agent, an option or a resource is wrong; if another agent
     *     has the same job identifier; or if the outputs have been taken as another type
     */
    public <O> DataStream<O> toDataStream(TypeInformation<O> type) {
        return job().outputs(type);
    }

    /**
     * Takes the failure output. With {@link ErrorHandlingStrategy#DEAD_LETTER}, a job must do so.
     *
     * @return the records that are set aside, and the background tasks that failed
     * @throws ConfigException if there is no agent; if the agent, an option or a resource is wrong; or if another agent
     *     has the same job identifier
     */
    public DataStream<Failure<T>> failures() {
        return job().failures();
    }

    /**
     * Takes the change feed: a row for each change to a key's own sets, exactly once and in order for each key.
     *
     * @return the rows, with those for the corrections and erasures that are made outside the job
     * @throws ConfigException if there is no agent; if the agent, an option or a resource is wrong; or if another agent
     *     has the same job identifier
     */
    public DataStream<MemoryChange> changes() {
        return job().changes();
    }

    /**
     * Takes the current facts of all keys, folded from the change feed. For Flink SQL, give the result to
     * {@code StreamTableEnvironment.fromChangelogStream}.
     *
     * @return a changelog with the fields key, key_parts, set, id, subject, attribute, value and event_time
     * @throws ConfigException if there is no agent; if the agent, an option or a resource is wrong; or if another agent
     *     has the same job identifier
     */
    public DataStream<Row> facts() {
        return job().facts();
    }

    void finish() {
        job().checkFailuresAreRead();
    }

    private JavaAgentJob<T> job() {
        if (job != null) {
            return job;
        }
        if (agent == null && declared == null) {
            throw new ConfigException("This input has no agent. Call apply(agent) first.");
        }
        List<Actions.Entry> actions = new ArrayList<>();
        List<JavaPlan.Resource> resources = new ArrayList<>(agents.resources);
        if (agent != null) {
            actions.addAll(Actions.annotated(agent));
            resources.addAll(Actions.resources(agent));
        }
        if (agent instanceof Agent added) {
            actions.addAll(added.addedActions);
            resources.addAll(added.addedResources);
        }
        String name = declared != null ? declared : Actions.nameOf(agent);
        JavaPlan plan =
                JavaPlan.of(
                        input.getExecutionEnvironment(), name, agents.getConfig(), resources, agents.files, declared);
        Actions checked = new Actions(name, agent == null ? plan.declaredActions() : actions);
        if (plan.hasMemory()) {
            agents.claim(plan.job());
        }
        job = new JavaAgentJob<>(input, keySelector, checked, plan, uid);
        return job;
    }
}
