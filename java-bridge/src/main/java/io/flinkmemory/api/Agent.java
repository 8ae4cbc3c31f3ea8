package io.flinkmemory.api;

import io.flinkmemory.agent.Actions;
import io.flinkmemory.agent.JavaPlan;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/**
 * A group of actions, and the resources that they use. Annotate methods in a subclass, or add actions and resources to
 * an instance.
 *
 * <p>Many keys use a subtask's copy of the agent at once, and Flink does not checkpoint it. Keep state in the
 * {@link RunnerContext}.
 *
 * <pre><code>
 * public class Assistant extends Agent {
 *     &#64;Action(listenEvents = InputEvent.class)
 *     public static void reply(InputEvent event, RunnerContext ctx) {
 *         String text = (String) event.getInput();
 *         MemorySet profile = ctx.getLongTermMemory().getMemorySet("profile");
 *         String known = profile.context(text, 500);
 *         profile.add(text);
 *         ctx.sendEvent(new OutputEvent(known));
 *     }
 * }
 * </code></pre>
 */
public class Agent implements Serializable {
    private static final long serialVersionUID = 1L;

    final transient List<Actions.Entry> addedActions = new ArrayList<>();
    final transient List<JavaPlan.Resource> addedResources = new ArrayList<>();

    /** Makes an agent with only the actions and resources that its class declares. */
    public Agent() {}

    /**
     * Runs a function for each event of this type.
     *
     * @param name the action's name, which must be unique within the agent
     * @param eventType the type, such as {@link InputEvent#EVENT_TYPE}
     * @param function the action. Whatever it captures must be serialisable
     * @return this agent
     */
    public Agent addAction(String name, String eventType, ActionFunction function) {
        addedActions.add(new Actions.Entry(name, List.of(), List.of(eventType), function, Map.of()));
        return this;
    }

    /**
     * Runs a function for each event of this class.
     *
     * @param name the action's name, which must be unique within the agent
     * @param eventClass the class. Its subclasses start the action too
     * @param function the action. Whatever it captures must be serialisable
     * @return this agent
     */
    public Agent addAction(String name, Class<? extends Event> eventClass, ActionFunction function) {
        addedActions.add(new Actions.Entry(name, List.of(eventClass), List.of(), function, Map.of()));
        return this;
    }

    /**
     * Declares a resource for this agent alone.
     *
     * @param name the name by which options and actions find it
     * @param type the kind of resource
     * @param descriptor how to build it
     * @return this agent
     */
    public Agent addResource(String name, ResourceType type, ResourceDescriptor descriptor) {
        addedResources.add(new JavaPlan.Resource(name, type, descriptor));
        return this;
    }
}
