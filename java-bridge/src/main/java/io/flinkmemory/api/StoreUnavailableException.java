package io.flinkmemory.api;

/** The server did not answer. Let this leave the action: the run then waits for the store, and starts again. */
public class StoreUnavailableException extends StoreException {
    private static final long serialVersionUID = 1L;

    /**
     * Makes the exception.
     *
     * @param message what went wrong and what to do about it, without any memory text
     */
    public StoreUnavailableException(String message) {
        super(message);
    }
}
