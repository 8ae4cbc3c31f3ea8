package io.flinkmemory.api;

/** The memory set does not allow this change. */
public class ReadOnlyException extends FlinkMemoryException {
    private static final long serialVersionUID = 1L;

    /**
     * Makes the exception.
     *
     * @param message what went wrong and what to do about it, without any memory text
     */
    public ReadOnlyException(String message) {
        super(message);
    }
}
