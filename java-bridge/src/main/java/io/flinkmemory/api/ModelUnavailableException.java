package io.flinkmemory.api;

/** A model is down, or over its rate limit. Let this leave the action: the run then waits, and starts again. */
public class ModelUnavailableException extends ModelException {
    private static final long serialVersionUID = 1L;

    public ModelUnavailableException(String message) {
        super(message);
    }
}
