package io.flinkmemory.api;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Marks a method of {@code (event, RunnerContext)}, static or not, that runs for each matching event. The actions that
 * one event starts run one after another, in the order of their names.
 *
 * <pre><code>
 * &#64;Action(listenEvents = InputEvent.class)
 * public static void echo(InputEvent event, RunnerContext ctx) {
 *     ctx.sendEvent(new OutputEvent(event.getInput()));
 * }
 * </code></pre>
 */
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface Action {
    /** {@return the classes of the events that start the action} Their subclasses start it too. */
    Class<? extends Event>[] listenEvents() default {};

    /** {@return the types of the events that start the action, such as {@link InputEvent#EVENT_TYPE}} */
    String[] listenEventTypes() default {};
}
