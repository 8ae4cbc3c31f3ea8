package io.flinkmemory.api;

/** A model is down, or over its rate limit. Let this leave the action: the run then waits, and starts again. */
public class ModelUnavailableException extends ModelException {
    private static final long serialVersionUID = 1L;

    /**
     * Makes the exception.
     *
     * @param message what went wrong and what to do about it, without any memory text
     */
    public ModelUnavailableException(String message) {
        super(message);
    }
}
