package io.flinkmemory.api;

/** Another process holds the embedded store. */
public class StoreInUseException extends StoreException {
    private static final long serialVersionUID = 1L;

    /**
     * Makes the exception.
     *
     * @param message what went wrong and what to do about it, without any memory text
     */
    public StoreInUseException(String message) {
        super(message);
    }
}
