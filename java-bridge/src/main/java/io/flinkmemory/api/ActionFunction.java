package io.flinkmemory.api;

import java.io.Serializable;

/** An action as a lambda, for {@link Agent#addAction}. */
@FunctionalInterface
public interface ActionFunction extends Serializable {
    /**
     * Handles one event.
     *
     * @param event the event that started the action
     * @param ctx the run's context
     * @throws Exception if the action fails. The run then leaves no change, and is tried again up to
     *     {@link AgentConfigOptions#MAX_RETRIES} times
     */
    void run(Event event, RunnerContext ctx) throws Exception;
}
