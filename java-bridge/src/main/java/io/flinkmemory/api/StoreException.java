package io.flinkmemory.api;

/** The store cannot be opened, read or written. */
public class StoreException extends FlinkMemoryException {
    private static final long serialVersionUID = 1L;

    /**
     * Makes the exception.
     *
     * @param message what went wrong and what to do about it, without any memory text
     */
    public StoreException(String message) {
        super(message);
    }
}
